"""NumPy's commonest functions, on values. A length is an int if it is fixed, and otherwise a 0-d value."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx.values import Value, apply, as_value, record, selection

WHOLE = slice(None)
# A repeated constant of more elements than this is made when the model runs, where it may need no memory.
_LARGE = 1 << 12


def as_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def known(x: Any) -> Any:
    """A constant as a Python number or list. Anything else stays as it is."""
    return x.constant.tolist() if isinstance(x, Value) and x.constant is not None else x


def is_known(x: Any) -> bool:
    return not isinstance(known(x), Value)


def items_of(vector: Any) -> list[Any]:
    """Of a list, or of a value whose length is fixed."""
    if is_known(vector):
        return np.ravel(known(vector)).tolist()
    vector = flat(vector)
    if vector.shape[0] is None:
        raise ValueError("a list of lengths, axes or bounds must have a fixed number of items")
    fixed = vector.known_items or [None] * vector.shape[0]
    return [vector[position] if item is None else item for position, item in enumerate(fixed)]


def scalar(x: Any) -> Any:
    """The only element, in the dtype that it has."""
    return reshape(x, []) if x.ndim else x


def vector_of(items: Any) -> Any:
    if isinstance(items, Value):
        return items
    pieces = []
    for is_fixed, group in itertools.groupby(map(known, items), is_known):
        run = [*group]
        pieces += [np.array(run, np.int64)] if is_fixed else [item.astype(np.int64)[None] for item in run]
    return concatenate([*map(as_value, pieces or [np.zeros(0, np.int64)])], 0)


def shape_of(x: Any) -> Any:
    if None not in x.shape:
        return as_value(np.array(x.shape, np.int64))
    shape = apply(ops.GetVarShape(), x).astype(np.int64)
    shape.known_items = x.shape
    return shape


def length(x: Any, axis: int) -> Any:
    return shape_of(x)[axis] if x.shape[axis] is None else x.shape[axis]


def lengths(x: Any, axes: slice = WHOLE) -> list[Any]:
    shape = shape_of(x) if None in x.shape[axes] else None
    return [shape[axis] if x.shape[axis] is None else x.shape[axis] for axis in range(x.ndim)[axes]]  # type: ignore[index]


def product(factors: Iterable[Any]) -> Any:
    return functools.reduce(operator.mul, [*factors] or [1])


def reshape(x: Any, shape: Any) -> Any:
    if x.constant is not None and is_known(shape := vector_of(shape)):
        return as_value(x.constant.reshape(shape.constant))
    return apply(ops.Reshape(), x, vector_of(shape))


def flat(x: Any) -> Any:
    return x if x.ndim == 1 else reshape(x, [product(lengths(x))])


def broadcast_to(x: Any, shape: Any) -> Any:
    shape = vector_of(shape)
    is_large = is_known(shape) and product(known(shape)) > _LARGE
    return record(ops.Broadcast(), x, shape)[0] if is_large else apply(ops.Broadcast(), x, shape)


def full(shape: Any, value: Any, dtype: Any) -> Any:
    return broadcast_to(cast(value, dtype), shape)


def cast(x: Any, dtype: Any) -> Any:
    return as_value(x).astype(dtype) if isinstance(x, Value) else as_value(np.array(x, dtype))


def widened(x: Any) -> Any:
    """For sums, which would overflow in float16."""
    return x.astype(np.promote_types(x.dtype, np.float32))


def concatenate(pieces: Sequence[Any], axis: int) -> Any:
    if all(piece.constant is not None for piece in pieces):
        return as_value(np.concatenate([piece.constant for piece in pieces], axis))
    return apply(ops.Concat(axis), *pieces) if len(pieces) > 1 else pieces[0]


def stack(pieces: Sequence[Any], axis: int) -> Any:
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis)


def expand_dims(x: Any, *axes: int) -> Any:
    return apply(ops.AddAxis(sorted(as_axis(axis, x.ndim + len(axes)) for axis in axes)), x) if axes else x


def squeeze(x: Any, *axes: int) -> Any:
    return apply(ops.RemoveAxis(sorted({as_axis(axis, x.ndim) for axis in axes})[::-1]), x) if axes else x


def aligned(x: Any, axis: int, rank: int) -> Any:
    """For broadcasting with an array of this rank, so that the axes of `x` start at its `axis`."""
    return expand_dims(x, *range(x.ndim, rank - as_axis(axis, rank))) if x.ndim else x


def move_axis(x: Any, source: int, destination: int) -> Any:
    axes = [axis for axis in range(x.ndim) if axis != as_axis(source, x.ndim)]
    axes.insert(as_axis(destination, x.ndim), source % x.ndim)
    return x.transpose(*axes)


def along(x: Any, axis: int, index: Any) -> Any:
    return x[(*[WHOLE] * as_axis(axis, x.ndim), index)]


def with_items(x: Any, index: Sequence[Any], values: Any, combine: np.ufunc | None = None) -> Any:
    """`x` after `x[index] = values`, or after `combine.at`."""
    flags, bounds = selection(index)
    if combine is not None:
        return apply(ops.UfuncAt(combine, flags), x, values, *bounds)
    kind = ops.SetSubtensor if all(isinstance(item, slice) for item in index) else ops.IndexingSetMultiAxisVec
    return apply(kind(flags), x, values, *bounds)


def where(condition: Any, x: Any, y: Any) -> Any:
    return apply(ops.Where(), condition, x, y)


def arange(count: Any) -> Any:
    return as_value(np.arange(known(count))) if is_known(count) else apply(ops.Arange(), count)


def fold(function: np.ufunc, x: Any, axes: Iterable[int]) -> Any:
    """The axes stay, with length 1."""
    return apply(ops.Fold(function, sorted({as_axis(axis, x.ndim) for axis in axes})), x)


def elementwise(mode: str, *operands: Any) -> Any:
    return apply(ops.Elemwise(mode), *operands)


def required(x: Any, ok: Any, message: str) -> Any:
    if is_known(ok) and not np.all(known(ok)):
        raise ValueError(message)
    return x if is_known(ok) else apply(ops.Require(message=message), x, ok)


# For axes that only a run knows


def marked_axes(axes: Any, rank: int) -> Any:
    """For each axis, whether it is among these."""
    axes = flat(axes)
    axes = required(axes, (axes >= -rank) & (axes < rank), f"an axis is out of range for {rank} axes")
    return squeeze(fold(np.logical_or, arange(rank)[:, None] == axes % max(rank, 1), [1]), 1)


def without_marked(x: Any, is_marked: Any, count: int) -> Any:
    """Drops `count` axes, each of length 1."""
    return reshape(x, shape_of(x)[apply(ops.Sort(indices=True), is_marked)[: x.ndim - count]])


def by_axis(items: Any, axes: Any, rank: int, default: Any) -> list[Any]:
    """Spreads an item for each of `axes` over all of the axes."""
    if is_known(axes):
        found = dict(zip((as_axis(axis, rank) for axis in items_of(axes)), items, strict=True))
        return [found.get(axis, default) for axis in range(rank)]
    return items_of(with_items(full([rank], default, np.int64), [flat(axes)], vector_of(items)))


def around(x: Any, axis: Any) -> tuple[Any, Any]:
    """`x` with three axes, of which the second is this one; and `marked_axes` for it."""
    shape, is_marked, axes = shape_of(x), marked_axes(axis, x.ndim), arange(x.ndim)
    parts = axes < scalar(axis) % x.ndim, is_marked, axes > scalar(axis) % x.ndim
    return reshape(
        x, concatenate([fold(np.multiply, where(part, shape, 1), [0]) for part in parts], 0)
    ), is_marked
