"""Extremes' positions, sorting, searching and medians. Ties are always in the order of a stable sort."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, ArgExtreme, SearchSorted, Sort, Where
from megaops.numpy_api.dispatch import from_later_numpy, implements
from megaops.numpy_api.functions.arguments import ABSENT, as_axis, axes_of, flat_if_none
from megaops.numpy_api.functions.common import along, deliver_whole, permuted, product_of, without_axes
from megaops.numpy_api.functions.folding import reduce
from megaops.numpy_api.functions.reductions import without_nan
from megaops.numpy_api.functions.statistics import mean
from megaops.trace.array import Traced, apply, assign, cast, lift, require, reshaped
from megaops.trace.refusals import refusal


def _arg_extreme(
    largest: bool, skips_nan: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    whole = lift(a)
    x, position = flat_if_none(whole, axis)
    if skips_nan and x.dtype.kind in "fc":
        found = apply(ArgExtreme(position, largest), without_nan(x, -np.inf if largest else np.inf))
        has_number = reduce(np.logical_or, ~np.isnan(x), position, keepdims=True)
        found = require(found, has_number, ValueError, "All-NaN slice encountered")
    else:
        found = apply(ArgExtreme(position, largest), x)
    if x.ndim != whole.ndim and keepdims and keepdims is not ABSENT:
        found = reshaped(found, (1,) * whole.ndim)
    if out is not None and not np.can_cast(getattr(out, "dtype", object), np.intp):
        raise TypeError("out must be an array of integers that fit in int64")
    return deliver_whole(without_axes(found, (position,), keepdims), out)


implements(np.argmax, method="argmax")(functools.partial(_arg_extreme, True, False))
implements(np.argmin, method="argmin")(functools.partial(_arg_extreme, False, False))
implements(np.nanargmax)(functools.partial(_arg_extreme, True, True))
implements(np.nanargmin)(functools.partial(_arg_extreme, False, True))


def _asks_for_stable(kind: Any, order: Any, stable: Any) -> bool:
    np.empty(0).sort(kind=kind, order=order, stable=stable if stable is None else bool(stable))  # checks them
    return bool(stable) or (kind is not None and kind[0].lower() in "sm")


def _sorted(x: Traced, axis: int, indices: bool, descending: Any, *places: Any) -> Traced:
    """NaN comes last in either direction."""
    if descending is not None:
        # An older NumPy refuses it.
        np.empty(0).sort(descending=bool(descending))  # type: ignore[call-arg]
    if not descending:
        return apply(Sort(axis, indices), x, *places)
    reverse: Any = np.negative if x.dtype.kind in "fc" else np.invert
    found = apply(Sort(axis, indices), reverse(x), *places)
    return found if indices else reverse(found)


@implements(np.sort)
def sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: Any = None
) -> Any:
    x = reshaped(a, (-1,)) if axis is None else lift(a)
    axis = as_axis(-1 if axis is None else axis, x.ndim)
    if _asks_for_stable(kind, order, stable) and x.dtype.kind in "fc":
        # Only the order of 0.0 and -0.0 can tell a stable sort of values from another.
        return np.take_along_axis(x, _sorted(x, axis, True, descending), axis)  # type: ignore[arg-type]
    return _sorted(x, axis, False, descending)


@implements(method="sort", aliases=True)
def sort_in_place(x: Traced, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> None:
    assign(x, lift(np.sort(x, as_axis(axis, x.ndim), kind, order, **options)))


@implements(np.argsort, method="argsort")
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: Any = None
) -> Any:
    _asks_for_stable(kind, order, stable)
    return _sorted(*flat_if_none(a, axis), True, descending)


def _partitioned(indices: bool, a: Any, kth: Any, axis: Any = -1, *rest: Any, **options: Any) -> Any:
    """All from the first of `kth` to the last is put in order."""
    np.partition(np.empty(1), 0, -1, *rest, **options)  # checks them
    descending = dict(zip(("kind", "order", "descending"), rest, strict=False), **options).get("descending")
    x, axis = flat_if_none(a, axis) if indices or axis is None else (lift(a), as_axis(axis, lift(a).ndim))
    kth, length = lift(kth), x.shape[axis]
    if kth.dtype.kind not in "iu":
        raise (ValueError if kth.dtype == bool else TypeError)(f"kth must be an integer, not {kth.dtype}")
    if kth.ndim > 1:
        raise ValueError(f"kth must be a number or a vector, not an array of rank {kth.ndim}")
    fits = np.all((kth >= -length) & (kth < length)) | (np.size(x) == 0)
    places = cast(kth, np.intp)
    places = np.where(places < 0, places + length, places)  # type: ignore[assignment]
    first = require(np.min(places, initial=length), fits, ValueError, "kth is out of bounds")
    return _sorted(x, axis, indices, descending, first, np.max(places, initial=0))


implements(np.partition)(functools.partial(_partitioned, False))
implements(np.argpartition, method="argpartition")(functools.partial(_partitioned, True))


@implements(method="partition", aliases=True)
def partition_in_place(x: Traced, kth: Any, axis: Any = -1, *rest: Any, **options: Any) -> None:
    assign(x, lift(np.partition(x, kth, as_axis(axis, x.ndim), *rest, **options)))


@implements(*from_later_numpy("top_k"))
def top_k(a: Any, k: Any, /, *, axis: Any = -1, mode: Any = "largest", sorted: Any = True) -> Any:
    if mode not in ("largest", "smallest"):
        raise ValueError(f"mode must be 'largest' or 'smallest', not {mode!r}")
    (x, axis), k = flat_if_none(a, axis), operator.index(k)
    last = require(lift(k - 1), lift((k >= 0) & (k <= x.shape[axis])), ValueError, "k is out of bounds")
    indices = along(_sorted(x, axis, True, mode == "largest", 0, np.maximum(last, 0)), axis, slice(k))
    return np.take_along_axis(x, indices, axis), indices  # type: ignore[arg-type]


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    np.empty(0).searchsorted(0, side)  # checks it
    table, values = lift(a), lift(v)
    dtype = np.result_type(table.dtype, values.dtype)
    if dtype.kind == "c":
        raise refusal("np.searchsorted cannot be traced on complex numbers; search their parts instead")
    if sorter is not None:
        sorter = lift(sorter)
        if sorter.dtype.kind not in "iu":
            raise TypeError(f"sorter must hold integers, not {sorter.dtype}")
        inside = (sorter >= 0) & (sorter < np.size(table))
        table = table[reshaped(require(sorter, inside, ValueError, "sorter is out of bounds"), table.shape)]
    return apply(SearchSorted(side == "right"), cast(table, dtype), cast(values, dtype))


@implements(np.median)
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    x = lift(a)
    axes, shape = axes_of(x, axis), x.shape
    kept = [other for other in range(x.ndim) if other not in axes]
    rows, last, count = permuted(x, [*kept, *axes]), len(kept), product_of(shape[i] for i in axes)
    if len(axes) != 1:
        rows = reshaped(rows, (*(shape[i] for i in kept), count))
    low, high = (count - 1) // 2, count // 2
    result = mean(along(apply(Sort(last), rows, low, high), last, slice(low, high + 1)), last)
    if x.dtype.kind in "fc":
        result = apply(
            Where(), reduce(np.logical_or, np.isnan(rows), last), np.array(np.nan, x.dtype), result
        )
    return deliver_whole(apply(AddAxis(sorted(axes)), result) if keepdims else result, out)
