"""Distinct values, membership and sorting by several keys. The lengths of most results depend on the data."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib._arraysetops_impl import UniqueAllResult, UniqueCountsResult, UniqueInverseResult

from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import as_axis
from megaops.numpy_api.functions.common import counting
from megaops.numpy_api.functions.shapes import flattened
from megaops.trace.array import lengths_of, lift, reshaped
from megaops.trace.refusals import refusal


@implements(np.lexsort, defers_errors=True)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    first, *others = map(lift, keys)
    order = np.argsort(first, as_axis(axis, first.ndim), stable=True)
    for key in others:
        if lengths_of(key) != lengths_of(first):
            raise ValueError("all keys need to be the same shape")
        order = np.take_along_axis(
            order, np.argsort(np.take_along_axis(key, order, axis), axis, stable=True), axis
        )
    return order


@implements(np.sort_complex, defers_errors=True)
def sort_complex(a: Any) -> Any:
    x: Any = lift(a)
    return np.sort(x).astype(np.sort_complex(np.zeros(1, x.dtype)).dtype)


def _starts_of_runs(ordered: Any, equal_nan: Any) -> Any:
    """For sorted elements, or rows."""
    differs = ordered[1:] != ordered[:-1]
    if ordered.ndim > 1:
        differs = differs.any(1)
    elif equal_nan and ordered.dtype.kind in "fc":
        differs = differs & ~np.isnan(ordered[:-1])
    return np.concatenate([np.ones_like(ordered[:1].reshape(-1)[:1], bool), differs])


@implements(np.unique, defers_errors=True)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    whole: Any = lift(ar)
    if 0 in lengths_of(whole) or (return_inverse and np.lib.NumpyVersion(np.__version__) < "2.0.1"):
        raise refusal("np.unique of this has a shape that depends on NumPy's version")
    if axis is None or (as_axis(axis, whole.ndim), whole.ndim) == (0, 1):
        items: Any = flattened(whole)
        order = np.argsort(items, stable=True)
        ordered = items[order] if return_index or return_inverse else np.sort(items)
        is_start = _starts_of_runs(ordered, equal_nan)
        values = ordered[starts := np.flatnonzero(is_start)]
    else:
        items = np.moveaxis(whole, axis, 0)
        rows: Any = reshaped(items, (items.shape[0], -1))
        is_start = _starts_of_runs(rows[order := lexsort(rows.T[::-1])], False)
        values = np.moveaxis(items[order[starts := np.flatnonzero(is_start)]], 0, axis)
    results = [values, *([order[starts]] if return_index else [])]
    if return_inverse:
        inverse = np.zeros_like(order)
        inverse[order] = np.cumsum(is_start) - 1
        results.append(reshaped(inverse, whole.shape) if axis is None else inverse)
    if return_counts:
        results.append(np.diff(starts, append=items.shape[0]))
    return tuple(results) if len(results) > 1 else values


@implements(np.unique_values, defers_errors=True)
def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


@implements(np.unique_counts, defers_errors=True)
def unique_counts(x: Any) -> Any:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse, defers_errors=True)
def unique_inverse(x: Any) -> Any:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_all, defers_errors=True)
def unique_all(x: Any) -> Any:
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


# Up to this many values, comparing with each is quicker than a search.
_FEW = 24


@implements(np.isin, defers_errors=True)
def isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, *, kind: Any = None
) -> Any:
    x: Any = lift(element)
    table: Any = flattened(test_elements)
    np.isin(np.zeros(1, x.dtype), np.zeros(1, table.dtype), kind=kind)  # checks it
    if np.result_type(x.dtype, table.dtype).kind == "f" and x.dtype.kind != "f" != table.dtype.kind:
        raise refusal("np.isin of signed and unsigned 64-bit integers is not traced")
    if type(count := table.shape[0]) is int and count <= _FEW:
        found = functools.reduce(operator.or_, (x == value for value in table), np.zeros_like(x, bool))
    else:
        # One more entry keeps every place within the table, even an empty one.
        places = np.searchsorted(table := np.sort(table), x)
        found = (np.append(table, np.zeros(1, table.dtype))[places] == x) & (places < count)
    return lift(~found if invert else found)


def _distinct(x: Any, assume_unique: Any) -> Any:
    return flattened(x) if assume_unique else np.unique(x)


@implements(np.union1d, defers_errors=True)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate([ar1, ar2], None))


@implements(np.intersect1d, defers_errors=True)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    first: Any
    second: Any
    (first, first_places), (second, second_places) = (
        (flattened(x), counting(np.size(x))) if assume_unique else np.unique(x, True) for x in (ar1, ar2)
    )
    order = np.argsort(both := np.concatenate([first, second]), stable=True)
    ordered, places = both[order], np.concatenate([first_places, second_places])[order]
    pairs = np.flatnonzero(ordered[1:] == ordered[:-1])
    return (ordered[pairs], places[pairs], places[pairs + 1]) if return_indices else ordered[pairs]


@implements(np.setdiff1d, defers_errors=True)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    kept = _distinct(ar1, assume_unique)
    return kept[isin(kept, ar2, invert=True)]


@implements(np.setxor1d, defers_errors=True)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    ordered = np.sort(np.concatenate([_distinct(ar1, assume_unique), _distinct(ar2, assume_unique)]))
    differs = np.pad(ordered[1:] != ordered[:-1], 1, constant_values=True)
    return ordered[(differs[1:] & differs[:-1])[: ordered.shape[0]]]  # there may be no elements


@implements(np.trim_zeros, defers_errors=True)
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    x: Any = filt
    if x.__class__ is not np.ndarray or x.ndim != 1 or trim.lower() not in ("f", "b", "fb", "bf"):
        raise refusal("np.trim_zeros is traced for arrays with one axis")
    places, length = counting(x.shape[0]), x.shape[0]
    start, stop = np.min(places, where=x != 0, initial=length), np.max(places, where=x != 0, initial=-1) + 1
    return x[start if "f" in trim.lower() else None : stop if "b" in trim.lower() else None]
