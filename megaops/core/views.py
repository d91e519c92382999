"""Nodes that move elements without computing: views, reshapes, joins and updates.

Chains are put in canonical form as they are built: a view of a view is one view, and an update made
through a view is an update of the base, so it touches only the elements assigned.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from megaops.core.dims import (
    Dim,
    Length,
    Shape,
    check_shape,
    contiguous_strides,
    is_concrete,
    joined_length,
    may_equal,
    normalize_axis,
    size_of,
    unify,
)
from megaops.core.index_map import IndexMap, apply_to_strides, broadcast_map, compose
from megaops.core.node import (
    CONCAT,
    MAP,
    RESHAPE,
    ROUTINE,
    UPDATE,
    VIEW,
    Node,
    arange,
    cast,
    checked,
    overwrites,
    placeholder,
    strong,
    ufunc,
)


def view(x: Node, shape: Shape, index_map: IndexMap) -> Node:
    x = strong(x)
    if not is_concrete(shape) or not is_concrete(x.shape):
        return placeholder(shape, x.dtype)
    if x.kind == VIEW:
        x, index_map = x.args[0], compose(x.index_map, index_map)
    if shape == x.shape and index_map == broadcast_map(shape, len(shape)):
        return x
    if overwrites(x):
        seen, whole = x.args[0], broadcast_map(shape, len(shape))
        if seen.kind == VIEW and seen.args[0].shape == shape and size_of(seen.shape) == size_of(shape):
            if compose(seen.index_map, index_map) == whole:
                return _redirect(x, seen.args[0], seen.index_map)
    return Node(VIEW, (x,), index_map, shape, x.dtype)


def _along(
    axis: int, length: Length, start: int = 0, step: int = 1
) -> tuple[int, tuple[tuple[int, int], ...]]:
    return start, ((axis, step),) if length != 1 else ()


def transpose(x: Node, axes: Sequence[int]) -> Node:
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"axes {list(axes)} are not a permutation of those of an array of rank {x.ndim}")
    index_map = tuple(_along(axes.index(axis), n) for axis, n in enumerate(x.shape))
    return view(x, tuple(x.shape[axis] for axis in axes), index_map)


def moved(x: Node, source: int, destination: int) -> Node:
    axes = [axis for axis in range(x.ndim) if axis != source]
    return transpose(x, [*axes[:destination], source, *axes[destination:]])


def broadcast_to(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return strong(x)
    check_shape(shape)
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or not all(m == 1 or may_equal(m, n) for m, n in pairs):
        raise ValueError(f"cannot broadcast shape {x.shape} to {shape}")
    return view(x, shape, broadcast_map(x.shape, len(shape)))


def full(shape: Shape, value: Any, dtype: Any) -> Node:
    return broadcast_to(cast(value, dtype), shape)


def expand_dims(x: Node, axes: Iterable[int]) -> Node:
    """Inserts axes of length 1, at these non-negative positions of the result."""
    new, lengths = set(axes), iter(x.shape)
    return reshape(x, tuple(1 if axis in new else next(lengths) for axis in range(x.ndim + len(new))))


def squeeze(x: Node, axes: Iterable[int]) -> Node:
    gone = {normalize_axis(axis, x.ndim) for axis in axes}
    for axis in gone:
        if not may_equal(x.shape[axis], 1):
            raise ValueError(f"axis {axis} of shape {x.shape} must have length 1 to be removed")
    shape = tuple(n for axis, n in enumerate(x.shape) if axis not in gone)
    return reshape(x, shape) if is_concrete(x.shape) else placeholder(shape, x.dtype)


@functools.lru_cache(maxsize=4096)
def _count(n: Length, *bounds: Length | None) -> Dim:
    """Equal slices of equal axes have equal lengths."""
    return Dim(origin=(slice(*bounds), n) if is_concrete(bounds) else None)


def _region(shape: Shape, items: Sequence[Length | slice]) -> tuple[Shape, IndexMap]:
    if len(items) > len(shape):
        raise IndexError(f"too many indices: the array has rank {len(shape)}, but {len(items)} were given")
    lengths: list[Length] = []
    index_map = []
    for axis, n in enumerate(shape):
        item = items[axis] if axis < len(items) else slice(None)
        length: Length
        if isinstance(item, slice):
            if item.step == 0:
                raise ValueError("a slice's step must not be zero")
            if is_concrete((n, item.start, item.stop, item.step)):
                picked = range(n)[item]
                start, step, length = picked.start if picked else 0, picked.step, len(picked)
            else:
                whole = item.start in (None, 0) and item.stop is None and item.step in (None, 1)
                whole = whole or item == slice(None, None, -1)
                start, step, length = 0, 0, n if whole else _count(n, item.start, item.stop, item.step)
            index_map.append(_along(len(lengths), length, start, step))
            lengths.append(length)
        elif not is_concrete((n, item)):
            index_map.append((Dim(), ()))  # type: ignore[arg-type]
        elif -n <= item < n:
            index_map.append((item % n, ()))
        else:
            raise IndexError(f"index {item} is out of bounds for axis {axis} of length {n}")
    return tuple(lengths), tuple(index_map)


def index(x: Node, items: Sequence[Length | slice]) -> Node:
    """NumPy's basic indexing, with an int or a slice for each leading axis."""
    shape, index_map = _region(x.shape, items)
    if not is_concrete(start for start, _ in index_map):
        return placeholder(shape, x.dtype)
    return view(x, shape, index_map)


def _splitting_map(shape: Shape, new_shape: Shape) -> IndexMap | None:
    """The map of a reshape that only splits axes, and adds or drops those of length 1."""
    axes = ((axis, n) for axis, n in enumerate(new_shape) if n != 1)
    index_map = []
    for left in shape:
        terms = []
        while left != 1:
            axis, n = next(axes)
            if left % n:
                return None
            left //= n
            terms.append((axis, left))
        index_map.append((0, tuple(terms)))
    return tuple(index_map)


def _unflatten(index_map: IndexMap, shape: Shape, region: Shape, base: Shape) -> IndexMap | None:
    """Turns the map of a region of `shape` into one of `base`, its reshape, if that is affine too."""
    offset, strides = apply_to_strides(index_map, contiguous_strides(shape), len(region))
    entries = []
    for n, unit in zip(base, contiguous_strides(base), strict=True):
        start, offset = divmod(offset, unit) if unit else (0, offset)
        terms, low, high = [], start, start
        for axis, stride in enumerate(strides):
            step = (abs(stride) // unit) * (1 if stride > 0 else -1) if unit else 0
            if step:
                strides[axis] -= step * unit
                terms.append((axis, step))
                reach = step * (region[axis] - 1)
                low, high = low + min(reach, 0), high + max(reach, 0)
        if low < 0 or high >= n:
            return None
        entries.append((start, tuple(terms)))
    return tuple(entries)


def reshape(x: Node, shape: Shape) -> Node:
    """As NumPy's, in C order. One length may be -1."""
    size = size_of(x.shape)
    if -1 in shape:
        position = shape.index(-1)
        rest = shape[:position] + shape[position + 1 :]
        check_shape(rest)
        if size_of(rest) == 0 or not may_equal(size % size_of(rest), 0):
            raise ValueError(f"cannot reshape shape {x.shape} to {shape}")
        shape = (*rest[:position], size // size_of(rest), *rest[position:])
    if shape == x.shape:
        return strong(x)
    check_shape(shape)
    if not may_equal(size, size_of(shape)):
        raise ValueError(f"cannot reshape shape {x.shape} to {shape}")
    if not is_concrete(shape + x.shape):
        return placeholder(shape, x.dtype)
    if size == 0:
        return full(shape, 0, x.dtype)
    if x.kind == RESHAPE:
        return reshape(x.args[0], shape)
    if x.kind == UPDATE and x.args[0].kind in (RESHAPE, VIEW):
        seen, value = x.args
        base = reshape(seen, shape)
        if (
            base is seen.args[0]
            and (region := _unflatten(x.index_map, x.shape, value.shape, shape)) is not None
        ):
            return update_region(base, region, value)
    if x.kind == VIEW and x.index_map == _reshaping_map(x.args[0].shape, x.shape):
        return reshape(x.args[0], shape)
    index_map = _splitting_map(x.shape, shape)
    if index_map is None:
        return Node(RESHAPE, (x,), None, shape, x.dtype)
    return view(x, shape, index_map)


def _reshaping_map(shape: Shape, new_shape: Shape) -> IndexMap | None:
    return _splitting_map(shape, new_shape) if size_of(shape) == size_of(new_shape) != 0 else None


def strip_reshapes(x: Node) -> Node:
    """The earliest node that has the same elements in the same C order."""
    while x.kind == RESHAPE or (x.kind == VIEW and x.index_map == _reshaping_map(x.args[0].shape, x.shape)):
        x = x.args[0]
    return x


def concat(pieces: Sequence[Node], axis: int) -> Node:
    """Joins arrays of one dtype."""
    first = pieces[0]
    axis = normalize_axis(axis, first.ndim)
    others: Shape | None = first.shape[:axis] + first.shape[axis + 1 :]
    for piece in pieces:
        assert others is not None and piece.dtype == first.dtype
        others = (
            unify(others, piece.shape[:axis] + piece.shape[axis + 1 :]) if piece.ndim == first.ndim else None
        )
        if others is None:
            raise ValueError(f"shapes {first.shape} and {piece.shape} must match except along axis {axis}")
    assert others is not None
    shape = (
        *others[:axis],
        functools.reduce(joined_length, (piece.shape[axis] for piece in pieces)),
        *others[axis:],
    )
    pieces = [piece for piece in pieces if piece.shape[axis] != 0] or [first]
    return pieces[0] if len(pieces) == 1 else Node(CONCAT, tuple(pieces), axis, shape, first.dtype)


def _redirect(write: Node, x: Node, region: IndexMap) -> Node:
    """Turns an update of, or a scatter into, a region of `x` into one of `x` itself."""
    if write.kind == UPDATE:
        return update_region(x, compose(region, write.index_map), write.args[1])
    routine = write.routine._replace(target=compose(region, write.routine.target))
    return Node(ROUTINE, (x, *write.args[1:]), routine, x.shape, x.dtype)


def update_region(x: Node, region: IndexMap, value: Node) -> Node:
    if 0 in value.shape and value.kind == MAP and value.function.fault and not value.args[1].shape:
        # Nothing is written, but the check on where it would have gone still stands.
        return checked(x, value.args[1], *value.function.fault)
    if 0 in value.shape or (value.kind == VIEW and value.args[0] is x and value.index_map == region):
        return x
    if overwrites(value):
        seen = value.args[0]
        if seen.kind == VIEW and (seen.args[0], seen.index_map) == (
            (x.args[0], compose(x.index_map, region)) if x.kind == VIEW else (x, region)
        ):
            return _redirect(value, x, region)
    if value.shape == x.shape and region == broadcast_map(x.shape, x.ndim):
        return value
    return Node(UPDATE, (x, value), region, x.shape, x.dtype)


def update(x: Node, items: Sequence[Length | slice], value: Node) -> Node:
    """`x` after `x[items] = value`, for items as in `index`. The value is cast and broadcast."""
    x = strong(x)
    shape, region = _region(x.shape, items)
    value = broadcast_to(cast(value, x.dtype), shape)
    if not is_concrete((*x.shape, *shape, *(start for start, _ in region))):
        return placeholder(x.shape, x.dtype)
    return update_region(x, region, value)


def along(x: Node, axis: int, item: Length | slice) -> Node:
    """Indexes one non-negative axis."""
    return index(x, [*[slice(None)] * axis, item])


def flip(x: Node, axis: int) -> Node:
    return along(x, axis, slice(None, None, -1))


def eye(rows: Length, columns: Length, dtype: Any, diagonal: int = 0) -> Node:
    check_shape((rows, columns))
    return cast(ufunc(np.equal, expand_dims(arange(rows), [1]) + diagonal, arange(columns)), dtype)
