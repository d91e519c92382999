"""Functions that read or write the elements at given positions, and those that find positions."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from megaops._opdef import Broadcast, Where
from megaops.core import may_equal
from megaops.numpy_api.dispatch import ATTRIBUTES, SETTERS, implements, run_now
from megaops.numpy_api.functions.arguments import as_axis
from megaops.numpy_api.functions.attributes import check_cast, size
from megaops.numpy_api.functions.axes import expand_dims
from megaops.numpy_api.functions.common import along, copied, counting
from megaops.numpy_api.functions.creation import array, diagonal_numbers
from megaops.numpy_api.functions.joining import array_and_axis, column_stack, deliver_exactly
from megaops.numpy_api.functions.pieces import diagonal, diagonal_positions
from megaops.numpy_api.functions.shapes import flattened, stretched
from megaops.numpy_api.indexing import all_known, destination, get_item, set_item, true_positions, ufunc_at
from megaops.trace.array import (
    ANY_ORDER,
    Traced,
    apply,
    as_length,
    assign,
    cast,
    is_python_number,
    known_array,
    lengths_of,
    lift,
    reshaped,
)
from megaops.trace.concrete import made_real
from megaops.trace.refusals import refusal


def _positions(indices: Any, length: Any, mode: Any) -> Traced:
    if mode not in ("raise", "wrap", "clip", None):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    indices = lift(indices)
    if 0 not in lengths_of(indices):
        check_cast(indices.dtype, np.intp, "same_kind")
    if mode in ("wrap", "clip") or indices.dtype.kind not in "iu":
        indices = cast(indices, np.intp)
    if mode == "clip":
        return lift(np.minimum(np.maximum(indices, 0), length - 1))
    return lift(indices % length if mode == "wrap" else indices)


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, axis = array_and_axis(a, axis)
    result = along(a, axis, _positions(indices, a.shape[axis], mode))
    return deliver_exactly(copied(result) if np.ndim(result) else result, out)


def _key_along(x: Traced, indices: Any, axis: int) -> tuple[Traced, ...]:
    indices = lift(indices)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    if indices.ndim != x.ndim:
        raise ValueError(f"indices must have the array's rank, {x.ndim}, not {indices.ndim}")
    return tuple(
        indices if i == axis else expand_dims(counting(n), tuple(range(1, x.ndim - i)))
        for i, n in enumerate(x.shape)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = array_and_axis(arr, axis)
    return get_item(arr, _key_along(arr, indices, axis))


@implements(np.put_along_axis, aliases=True)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    arr = destination(arr, "np.put_along_axis")
    if axis is None:
        raise refusal("np.put_along_axis cannot be traced with axis=None; use np.put")
    set_item(arr, _key_along(arr, indices, as_axis(axis, arr.ndim)), values)


def _cycled(values: Any, count: Any, dtype: Any) -> Any:
    """The values in a row, repeated or cut off to make `count`."""
    row = flattened(array(values, dtype))
    if lengths_of(row)[0] == 1 or (type(count) is int and lengths_of(row)[0] == count):
        return row
    return get_item(row, counting(count) % row.shape[0])


class FlatIterator:
    """What `x.flat` gives."""

    def __init__(self, base: Traced) -> None:
        self.base, self._is_started = base, False

    def __len__(self) -> int:
        return operator.index(size(self.base))

    def __iter__(self) -> Iterator[Any]:
        if self._is_started:
            raise refusal("`.flat` goes on from where it was left, which cannot be traced; use .ravel()")
        self._is_started = True
        return (self[position] for position in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(made_real(self.copy(), "using .flat as an array, in place of .ravel(),"), dtype)

    def copy(self) -> Traced:
        return flattened(self.base)

    def __eq__(self, other: Any) -> Any:
        return self.copy() == (other.copy() if type(other) is FlatIterator else other)

    def __ne__(self, other: Any) -> Any:
        return np.logical_not(self == other)

    def __getitem__(self, key: Any) -> Any:
        return get_item(self.copy(), key)

    def __setitem__(self, key: Any, values: Any) -> None:
        base = destination(self.base, "ndarray.flat")
        if all_known(base, key, values):
            made_real(base).flat[made_real(key)] = made_real(values)
            return
        row = self.copy()
        if lift(values).ndim:
            chosen = lift(get_item(row, key))
            values = _cycled(values, size(chosen), base.dtype)
            values = values if lengths_of(values) == (1,) else reshaped(values, chosen.shape)
        set_item(row, key, values)
        assign(base, reshaped(row, base.shape))


ATTRIBUTES["flat"] = lambda x: FlatIterator(lift(x))
SETTERS["flat"] = lambda x, values: FlatIterator(x).__setitem__(slice(None), values)


@implements(np.put, aliases=True)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    a = destination(a, "np.put")
    if all_known(a, ind, v):
        made_real(a).put(made_real(ind), made_real(v), mode)
    elif 0 not in lengths_of(lift(v)):
        FlatIterator(a)[flattened(_positions(ind, size(a), mode))] = v


@implements(method="put", aliases=True)
def _put_method(a: Traced, indices: Any, values: Any, mode: Any = "raise") -> None:
    put(a, indices, values, mode)


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[Traced, ...]:
    a = lift(a)
    if not a.ndim:
        raise ValueError("nonzero needs an array with at least one axis; use np.atleast_1d")
    return true_positions(a if known_array(a) is not None else cast(a, bool))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Traced:
    return nonzero(flattened(a))[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    a = lift(a)
    return copied(column_stack(nonzero(a)), ANY_ORDER) if a.ndim else argwhere(a[None])[:, :0]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    condition = lift(condition)
    if condition.ndim != 1:
        raise ValueError(f"the condition must have one axis, not {condition.ndim}")
    return take(a, flatnonzero(condition), axis, out)


@implements(method="compress")
def _compress_method(a: Traced, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, flatnonzero(condition))


def _triangle(m: Any, k: Any, keeps: np.ufunc) -> Traced:
    m = lift(m)
    if not m.ndim:
        raise TypeError("a triangle is taken from an array with at least one axis, not from a scalar")
    numbers = diagonal_numbers(m.shape[-min(m.ndim, 2)], m.shape[-1])
    return apply(Where(), keeps(numbers, k), m, np.zeros((), m.dtype))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Traced:
    return _triangle(m, k, np.greater_equal)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Traced:
    return _triangle(m, k, np.less_equal)


@implements(np.diag, aliases=True)
def diag(v: Any, k: Any = 0) -> Any:
    v, k = lift(v), operator.index(k)
    if v.ndim not in (1, 2):
        raise ValueError(f"np.diag needs an array with one or two axes, not {v.ndim}")
    if v.ndim == 2:
        return diagonal(v, k)
    if known_array(v) is not None:
        return run_now(np.diag, (v, k), {})
    steps = counting(v.shape[0])
    result = stretched(np.zeros((), v.dtype), (v.shape[0] + abs(k),) * 2)
    set_item(result, (steps + max(-k, 0), steps + max(k, 0)), v)
    return copied(result)


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(flattened(v), k)


@implements(np.fill_diagonal, aliases=True)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    a = destination(a, "np.fill_diagonal")
    lengths = lengths_of(a)
    if all_known(a, val):
        np.fill_diagonal(made_real(a), made_real(val), bool(wrap))
    elif a.ndim < 2 or (a.ndim > 2 and len(set(map(operator.index, a.shape))) > 1):
        raise ValueError(
            f"np.fill_diagonal needs a matrix, or more axes of equal length, not shape {lengths}"
        )
    elif wrap and a.ndim == 2:
        FlatIterator(a)[:: a.shape[1] + 1] = val
    else:
        steps = diagonal_positions(a, 0)[0]
        set_item(a, (steps,) * a.ndim, _cycled(val, steps.shape[0], a.dtype))


@implements(np.trace, method="trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.linalg.trace)
def _trace_of_matrices(x: Any, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Traced:
    x, minlength = lift(x), as_length(minlength)
    if x.ndim != 1:
        raise ValueError(f"np.bincount needs an array with one axis, not {x.ndim}")
    if type(minlength) is int and minlength < 0:
        raise ValueError(f"minlength must not be negative, but it is {minlength}")
    check_cast(x.dtype, np.intp, "same_kind")
    x, amounts = cast(x, np.intp), lift(1 if weights is None else weights)
    if weights is not None:
        check_cast(amounts.dtype, np.float64, "safe")
        if amounts.ndim != 1 or not may_equal(lengths_of(amounts)[0], lengths_of(x)[0]):
            raise ValueError(f"weights must have shape {lengths_of(x)}, not {lengths_of(amounts)}")
        amounts = reshaped(cast(amounts, np.float64), x.shape)
    # A negative element becomes the length, so the call fails with a ValueError as NumPy's does.
    least = np.min(x, initial=0)
    length = apply(Where(), least < 0, least, np.maximum(np.max(x, initial=-1) + 1, minlength))
    counts = apply(Broadcast(), np.zeros((), amounts.dtype), reshaped(length, (1,)))
    ufunc_at(np.add, counts, x, amounts)
    return copied(counts)


@implements(np.putmask, aliases=True, defers_errors=True)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    a = destination(a, "np.putmask")
    if type(values) in (Traced, np.ndarray) and not is_python_number(values):
        check_cast(values.dtype, a.dtype, "safe")
    if all_known(a, mask, values):
        np.putmask(*made_real((a, mask, values)))
    elif 0 not in lengths_of(lift(values)):
        row = stretched(_cycled(values, size(a), a.dtype), (size(a),))
        assign(a, apply(Where(), reshaped(mask, a.shape), reshaped(cast(row, a.dtype), a.shape), a))


@implements(np.place, aliases=True, defers_errors=True)
def place(arr: Any, mask: Any, vals: Any) -> None:
    arr = destination(arr, "np.place")
    if type(vals) in (Traced, np.ndarray) and not is_python_number(vals):
        check_cast(vals.dtype, arr.dtype, "safe")
    if all_known(arr, mask, vals):
        np.place(*made_real((arr, mask, vals)))
        return
    chosen, values = cast(reshaped(mask, arr.shape), bool), flattened(array(vals, arr.dtype))
    if not len(values):
        raise ValueError("Cannot insert from an empty array!")
    ranks = reshaped(np.cumsum(chosen) - 1, arr.shape)  # type: ignore[arg-type]
    assign(arr, apply(Where(), chosen, values[ranks % len(values)], arr))
