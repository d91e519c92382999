"""Functions that build a new array out of pieces, or out of repeats and parts of one array."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import Concat
from megaops.core import unify
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import as_axes, as_axis, as_shape, is_single
from megaops.numpy_api.functions.attributes import check_cast, example_of
from megaops.numpy_api.functions.axes import atleast_1d, atleast_2d, atleast_3d, expand_dims, moveaxis
from megaops.numpy_api.functions.common import along, copied, counting
from megaops.numpy_api.functions.creation import array
from megaops.numpy_api.functions.shapes import flattened, stretched
from megaops.numpy_api.ufuncs import deliver
from megaops.trace.array import (
    Traced,
    apply,
    as_length,
    cast,
    is_python_number,
    known_array,
    layout_like,
    lengths_of,
    lift,
    require,
    reshaped,
)
from megaops.trace.concrete import can_be_real, made_real
from megaops.trace.numbers import as_python_number
from megaops.trace.refusals import refusal

_FEW_RUNS = 8


def with_length(shape: Sequence[Any], axis: int, length: Any) -> tuple[Any, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def array_and_axis(x: Any, axis: Any) -> tuple[Traced, int]:
    """With no axis, a function works on the flattened array."""
    x = flattened(x) if axis is None else atleast_1d(x)
    return x, 0 if axis is None else as_axis(axis, x.ndim)


def deliver_exactly(result: Traced, out: Any, casting: Any = "same_kind") -> Any:
    """As `deliver`, for functions that do not broadcast their result to fit `out`."""
    if type(out) is Traced and lengths_of(out) != lengths_of(result):
        if unify(lengths_of(out), lengths_of(result)) is None:
            raise ValueError(f"out must have shape {lengths_of(result)}, not {lengths_of(out)}")
        result = reshaped(result, out.shape)
    return deliver(result, out, casting)


@implements(np.concatenate, np.concat)
def concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    given = list(arrays)
    pieces = [flattened(x) if axis is None else lift(x) for x in given]
    if not pieces:
        raise ValueError("need at least one array to concatenate")
    if not all(piece.ndim for piece in pieces):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    if out is not None and dtype is not None:
        raise TypeError("concatenate takes out or dtype, not both")
    if type(out) is Traced and any(piece._storage is out._storage for piece in map(lift, given)):
        raise refusal("np.concatenate cannot be traced into an array that it also reads; assign the result")
    types = [example_of(x) if is_python_number(x) else p.dtype for x, p in zip(given, pieces, strict=True)]
    if dtype is None:
        dtype = np.result_type(*types) if out is None else out.dtype
    for kind in types:
        check_cast(np.result_type(kind, dtype) if is_python_number(kind) else kind, dtype, casting)
    axis = 0 if axis is None else as_axis(axis, pieces[0].ndim)
    return deliver_exactly(apply(Concat(axis), *(cast(piece, dtype) for piece in pieces)), out)


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = [expand_dims(x, operator.index(axis)) for x in arrays]
    return concatenate(pieces, axis, out, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return concatenate(map(atleast_2d, tup), 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    pieces = [atleast_1d(x) for x in tup]
    return concatenate(pieces, int(bool(pieces) and pieces[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate(map(atleast_3d, tup), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate((x if x.ndim > 1 else expand_dims(x, 1) for x in map(atleast_1d, tup)), 1)


def _leaves(blocks: Any, depth: int = 0) -> list[tuple[int, Traced]]:
    if type(blocks) is tuple:
        raise TypeError("np.block takes nested lists, not tuples")
    if type(blocks) is not list:
        return [(depth, lift(blocks))]
    if not blocks:
        raise ValueError("np.block's lists must not be empty")
    return [leaf for item in blocks for leaf in _leaves(item, depth + 1)]


@implements(np.block)
def block(arrays: Any) -> Traced:
    depths, leaves = zip(*_leaves(arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"np.block's lists must all nest equally deep, not {sorted(set(depths))}")
    rank, remaining = max(depths[0], *(leaf.ndim for leaf in leaves)), iter(leaves)

    def join(blocks: Any, axis: int) -> Any:
        if type(blocks) is list:
            return concatenate([join(item, axis + 1) for item in blocks], axis)
        return array(next(remaining), ndmin=rank)

    return join(arrays, -depths[0])


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((lift(arr), lift(values)), axis)


def _rolled(x: Traced, shift: Any, axis: int) -> Traced:
    length = x.shape[axis]
    if type(shift) is Traced and shift._kind is not int and not can_be_real(shift):
        return along(x, axis, (counting(length) - cast(shift, np.int64)) % length)
    back = -(as_length(shift) if type(shift) is Traced else int(shift))
    cut = np.remainder(back, length) if type(length) is Traced else back % max(length, 1)
    result = apply(Concat(axis), along(x, axis, slice(cut, None)), along(x, axis, slice(cut)))
    return result if lengths_of(result) == lengths_of(x) else reshaped(result, x.shape)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Traced:
    a = lift(a)
    if axis is None:
        return copied(reshaped(roll(flattened(a), shift, 0), a.shape))
    shifts, axes = [shift] if is_single(shift) else list(shift), as_axes(axis, a.ndim, allow_duplicate=True)
    (count,) = np.broadcast_shapes(len(shifts), len(axes))
    result = a
    for i in range(count):
        result = _rolled(result, shifts[i % len(shifts)], axes[i % len(axes)])
    return copied(result, layout_like([a]))


def _repeated_positions(counts: Any) -> Any:
    if (known := known_array(counts)) is not None:
        return np.repeat(np.arange(len(known)), known)
    counts = counts.astype(np.intp, casting="safe")
    counts = require(counts, counts >= 0, ValueError, "repeats may not contain negative values")
    ended: Any = stretched(np.intp(0), (as_python_number(lift(counts.sum())) + 1,))
    np.add.at(ended, np.cumsum(counts), 1)
    return np.cumsum(ended[:-1])


@implements(np.resize, defers_errors=True)
def resize(a: Any, new_shape: Any) -> Traced:
    row, shape = flattened(a), [*map(operator.index, as_shape(new_shape))]
    if min(shape, default=0) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    if not len(row) * (size := math.prod(shape)):
        return stretched(np.zeros((), row.dtype), shape)
    return copied(reshaped(tile(row, -(-size // len(row)))[:size], shape))


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Traced:
    a, axis = array_and_axis(a, axis)
    shape = a.shape
    if not is_single(repeats) and len(repeats) != 1:
        positions = _repeated_positions(lift(repeats))
        return copied(along(reshaped(a, with_length(shape, axis, len(repeats))), axis, positions))
    count = as_length(repeats if is_single(repeats) else repeats[0])
    spread = stretched(expand_dims(a, axis + 1), (*shape[: axis + 1], count, *shape[axis + 1 :]))
    return reshaped(spread, with_length(shape, axis, shape[axis] * count))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Traced:
    counts = as_shape(reps)
    x = array(A, ndmin=len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    spread = stretched(expand_dims(x, tuple(range(0, 2 * x.ndim, 2))), [n for pair in pairs for n in pair])
    return copied(reshaped(spread, [count * length for count, length in pairs]), layout_like([x]))


def _joined_in_order(pieces: Sequence[Traced], axis: int, positions: Any) -> Traced:
    """These positions of one or two pieces laid end to end. A few runs are copied as slices."""
    length = pieces[0].shape[axis]
    runs = np.flatnonzero((np.diff(positions, prepend=-2) != 1) | (positions == length))
    if not 0 < len(runs) <= _FEW_RUNS:
        return along(apply(Concat(axis), *pieces), axis, positions)
    slices = []
    for start, count in zip(
        positions[runs].tolist(), np.diff(runs, append=len(positions)).tolist(), strict=True
    ):
        piece, first = (pieces[0], start) if start < length else (pieces[1], start - length)
        slices.append(along(piece, axis, slice(first, first + count)))
    return apply(Concat(axis), *slices)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Traced:
    arr, axis = array_and_axis(arr, axis)
    kept = np.delete(np.arange(operator.index(arr.shape[axis])), made_real(obj, "np.delete's positions"))
    return _joined_in_order([arr], axis, kept)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Traced:
    arr, axis = array_and_axis(arr, axis)
    length, obj = operator.index(arr.shape[axis]), made_real(obj, "np.insert's positions")
    values = array(values, arr.dtype, ndmin=arr.ndim)
    count = len(np.insert(np.arange(length), obj, 0)) - length
    if count == 1:
        # At a single position go as many slices as there are in the values.
        values = moveaxis(values, 0, axis) if type(obj) is not slice and is_single(obj) else values
        count = operator.index(values.shape[axis])
    pieces = [arr, stretched(values, with_length(arr.shape, axis, count))]
    return _joined_in_order(pieces, axis, np.insert(np.arange(length), obj, length + np.arange(count)))
