"""Routines that walk along one axis: running totals, the position of an extreme, and sorting."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Sequence

import numpy as np

from megaops import _native
from megaops.core.dims import Length, Shape, is_concrete
from megaops.core.node import (
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    Fault,
    Node,
    arange,
    cast,
    checked,
    placeholder,
    strong,
)
from megaops.core.routines import Division, Routine, call
from megaops.core.views import along, expand_dims, flip, full, moved, reshape, transpose

_OUT_OF_MEMORY = Fault(MemoryError, "cannot allocate the memory to sort {value} elements")
# The scans that have a loop of their own, numbered as in ordering.c. Any other borrows the ufunc's.
_TYPED_SCANS = [(function, code) for function in (np.add, np.multiply) for code in ("f4", "f8", "i8")]
# As in sorting.h.
SORT_KINDS = {"f4": 1, "f8": 2, "i4": 3, "i8": 4}
# From this width on, it pays to scan the rows side by side.
_WIDE = 4
# The dtypes that top_k.c reads, in its order. Each real dtype fits in one of them.
_HEAP_DTYPES = (FLOAT32, FLOAT64, INT64, UINT64)
# A heap is used when it holds at most one in this many of a row's elements.
_HEAP_SHARE = 4


def check_combines(function: np.ufunc, dtype: DType) -> None:
    """Refuses a ufunc that could not be given its own result again."""
    with contextlib.suppress(TypeError):
        if (function.nin, function.nout) == (2, 1) and function.resolve_dtypes((dtype, dtype, None)) == (
            dtype,
        ) * 3:
            return
    raise TypeError(f"{function.__name__} does not combine two {dtype} values into a third")


def checked_exponents(x: Node, is_unused: Node | bool = False) -> Node:
    """For the integer loop of np.power, which would raise this where no routine can report it."""
    return checked(x, (x >= 0) | is_unused, ValueError, "integers to negative integer powers are not allowed")


def scan(function: np.ufunc, x: Node, axis: int) -> Node:
    """As `function.accumulate`, in the dtype of `x` and strictly in order, along a non-negative axis."""
    x = strong(x)
    check_combines(function, x.dtype)
    if not is_concrete(x.shape):
        return placeholder(x.shape, x.dtype)
    if 0 in x.shape or x.shape[axis] == 1:
        return x
    if function is np.power and x.dtype.kind == "i":
        x = checked_exponents(x, expand_dims(arange(x.shape[axis]), range(1, x.ndim - axis)) < 1)
    key = (function, x.dtype.str[1:])
    typed = _TYPED_SCANS.index(key) if key in _TYPED_SCANS else -1
    # The last axis is one of the loop's own if it is wide, so that the result stays in C order.
    side_by_side = axis < x.ndim - 1 and x.shape[-1] >= _WIDE
    own = [axis, x.ndim - 1] if side_by_side else [axis]
    order = [*(other for other in range(x.ndim) if other not in own), *own]
    rows, rank = transpose(x, order), x.ndim - len(own)
    routine = Routine(
        "scan_columns" if side_by_side else "scan",
        rows.shape[:rank],
        rows.shape[rank:],
        (tuple(range(len(own))),) * 2,
        (x.dtype,),
        divisions=(Division(1, least=256),) if side_by_side else (),
        cost=2.0 if side_by_side else 16.0,
        parameters=(typed, x.dtype.itemsize),
        combine=function,
    )
    return transpose(call(routine, rows)[0], [order.index(other) for other in range(x.ndim)])


def finding_extremes(shape: Shape, dtype: DType, largest: bool) -> Routine:
    """For the rows of an array of this shape."""
    return Routine(
        "arg_extreme",
        shape[:-1],
        shape[-1:],
        ((0,), ()),
        (INT64,),
        cost=2.0,
        parameters=(_native.find_array_function("argmax" if largest else "argmin", dtype), dtype.itemsize),
        scratch_bytes=min(shape[-1], _native.PIECE) * dtype.itemsize,
    )


def arg_extreme(x: Node, axis: int, largest: bool) -> Node:
    """As `np.argmax` or `np.argmin` along a non-negative axis, which stays with length 1."""
    x = strong(x)
    length, shape = x.shape[axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if length == 0:
        raise ValueError(f"attempt to get {'argmax' if largest else 'argmin'} of an empty sequence")
    if not is_concrete(x.shape):
        return placeholder(shape, INT64)
    if 0 in shape or length == 1:
        return full(shape, 0, INT64)
    rows = moved(x, axis, x.ndim - 1)
    return expand_dims(call(finding_extremes(rows.shape, x.dtype, largest), rows)[0], [axis])


def sorting(shape: Shape, dtype: DType, indices: bool, is_partial: bool) -> Routine:
    """For the rows of an array of this shape.

    A partial one also takes the first and the last place wanted.
    """
    functions = [("sort", dtype), ("argsort", dtype), ("sort", UINT64)]
    kind = SORT_KINDS.get(dtype.str[1:], 0)
    return Routine(
        "partition" if is_partial else "sort",
        shape[:-1],
        shape[-1:],
        ((0,), *[()] * (2 * is_partial), (0,)),
        (INT64 if indices else dtype,),
        cost=(8.0 if indices else 4.0) * math.log2(shape[-1]),
        parameters=(
            *itertools.starmap(_native.find_array_function, functions),
            dtype.itemsize,
            kind,
            indices,
        ),
        fault=_OUT_OF_MEMORY,
    )


def sort(x: Node, axis: int, indices: bool = False, places: Sequence[Node] = ()) -> Node:
    """As `np.sort`, or as a stable `np.argsort`, along a non-negative axis.

    Given a first and a last of `places`, it may leave those before and after them in any order.
    """
    x = strong(x)
    if not is_concrete(x.shape):
        return placeholder(x.shape, INT64 if indices else x.dtype)
    if 0 in x.shape or x.shape[axis] == 1:
        return full(x.shape, 0, INT64) if indices else x
    rows, bounds = moved(x, axis, x.ndim - 1), [reshape(cast(place, INT64), ()) for place in places]
    (result,) = call(sorting(rows.shape, x.dtype, indices, bool(places)), rows, *bounds)
    return moved(result, x.ndim - 1, axis)


def top_k(x: Node, count: Length, largest: bool) -> Node:
    """The positions of the `count` most extreme elements along the last axis, in order.

    Equal elements keep their order, and NaN is the largest. `count` is at most the axis's length.
    """
    x, last, length, shape = strong(x), x.ndim - 1, x.shape[-1], (*x.shape[:-1], count)
    if not is_concrete((*shape, length)):
        return placeholder(shape, INT64)
    if 0 in shape:
        return full(shape, 0, INT64)
    if x.dtype.kind == "c" or count * _HEAP_SHARE > length:
        order = length - 1 - flip(sort(flip(x, last), last, True), last) if largest else sort(x, last, True)
        return along(order, last, slice(count))
    if x.dtype not in _HEAP_DTYPES:
        x = cast(x, FLOAT32 if np.can_cast(x.dtype, FLOAT32) else INT64)
    routine = Routine(
        "top_k",
        shape[:-1],
        (length, count),
        ((0,), (1,)),
        (INT64,),
        cost=16.0 / count,
        parameters=(_HEAP_DTYPES.index(x.dtype), largest),
        scratch_bytes=16 * count,
    )
    return call(routine, x)[0]
