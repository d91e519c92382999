"""Sorting values into bins. A rule's name for the bins, such as "auto", is left to NumPy."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from megaops._opdef import Where
from megaops.core.dims import is_concrete
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import is_single
from megaops.numpy_api.functions.shapes import flattened, stretched
from megaops.trace.array import apply, cast, lengths_of, lift, require, reshaped
from megaops.trace.refusals import refusal


@implements(np.digitize, defers_errors=True)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges: Any = lift(bins)
    if edges.ndim != 1 or 0 in lengths_of(edges) or np.iscomplexobj(x):
        raise refusal("np.digitize is traced for real values and a vector of some edges")
    rises, falls = ~np.any(edges[1:] < edges[:-1]), ~np.any(edges[1:] > edges[:-1])
    edges = require(edges, rises | falls, ValueError, "bins must be monotonically increasing or decreasing")
    places = np.searchsorted(np.where(rises, edges, edges[::-1]), x, "left" if right else "right")
    return apply(Where(), rises, places, edges.shape[0] - places)


def _samples(a: Any) -> Any:
    x = flattened(a)
    if x.dtype.kind not in "iuf" or 0 in lengths_of(x):
        raise refusal("a histogram is traced for some real numbers")
    return x


def _range_of(x: Any) -> tuple[Any, Any]:
    """That of no values is from 0 to 1, and an open length may turn out to be 0."""
    if is_concrete(lengths_of(x)):
        return x.min(), x.max()
    bounds = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    is_empty = np.equal(x.shape[0], 0)
    return np.where(is_empty, 0, x.min(initial=bounds[1])), np.where(is_empty, 1, x.max(initial=bounds[0]))


def _edges(x: Any, bins: Any, limits: Any, is_typed_by_data: bool = True) -> Any:
    if isinstance(bins, str):
        raise refusal("the number of bins that a rule gives depends on the data")
    if np.ndim(bins):
        edges: Any = lift(bins)
        if edges.ndim != 1 or edges.shape[0] < 2:
            raise refusal("a histogram is traced for a vector of at least two edges")
        return require(
            edges, ~np.any(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically"
        )
    if (count := operator.index(bins)) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    low, high = _range_of(x) if limits is None else limits
    dtype: Any = np.result_type(low, high, x)
    dtype = None if not is_typed_by_data else dtype if dtype.kind == "f" else np.dtype(float)
    is_sound = np.isfinite(low) & np.isfinite(high) & np.less_equal(low, high)
    margin = 0.5 * require(
        np.equal(low, high), is_sound, ValueError, "the range must be finite, and in order"
    )
    working = np.result_type(low, high, 1.0)
    return np.linspace(cast(low - margin, working), cast(high + margin, working), count + 1, dtype=dtype)


def _bins_of(x: Any, edges: Any, is_even: bool) -> Any:
    """It is the number of bins for a value that is in none. The last one includes its right edge."""
    count, first, last = edges.shape[0] - 1, edges[0], edges[-1]
    is_inside = (x >= first) & (x <= last)
    if is_even:
        # Arithmetic fuses into one sweep, where a search takes several steps for each value.
        scaled = (cast(x, float) - first) * (count / (cast(last, float) - first))
        guess = cast(np.where(is_inside & (scaled < count - 1), scaled, count - 1), np.intp)
        # Rounding may have put it beside its bin.
        places = guess - (x < edges[guess]) + ((x >= edges[1:][guess]) & (guess < count - 1))
    else:
        places = np.searchsorted(edges[1:-1], x, "right")
    return np.where(is_inside, places, count)


def _past_repeated_edges(places: Any, edges: Any) -> Any:
    """Bins that are narrower than the dtype can tell have equal edges. The last of those takes the values."""
    return np.append(np.searchsorted(edges[1:-1], edges[:-1], "right"), edges.shape[0] - 1)[places]


def _totals(places: Any, count: Any, weights: Any, dtype: Any) -> Any:
    totals: Any = stretched(np.zeros((), dtype), (count,))
    np.add.at(totals, places, np.ones((), dtype) if weights is None else cast(weights, dtype))
    return totals


@functools.cache
def _refuses_repeated_edges() -> bool:
    """An older NumPy does not."""
    try:
        np.histogram_bin_edges([2.0**60], 2)
    except ValueError:
        return True
    return False


@implements(np.histogram_bin_edges, defers_errors=True)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    edges = _edges(_samples(a), bins, range)
    if np.ndim(bins) or not _refuses_repeated_edges():
        return edges
    return require(edges, np.all(edges[:-1] < edges[1:]), ValueError, "Too many bins for data range")


@implements(np.histogram, defers_errors=True)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x, edges = _samples(a), histogram_bin_edges(a, bins, range, weights)
    weights = None if weights is None else flattened(weights)
    dtype = np.dtype(np.intp) if weights is None else weights.dtype
    if dtype.kind == "b":
        raise refusal("a histogram is traced with numbers for weights")
    wide = np.promote_types(dtype, float) if dtype.kind in "fc" else dtype
    counts = cast(_totals(_bins_of(x, edges, not np.ndim(bins)), edges.shape[0], weights, wide)[:-1], dtype)
    return (counts / cast(np.diff(edges), float) / counts.sum() if density else counts.copy()), edges


@implements(np.histogramdd, defers_errors=True)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    points: Any = lift(sample)
    is_by_rows = points.ndim == 2 and not isinstance(sample, (list, tuple))
    columns = [*map(_samples, points.T if is_by_rows else np.atleast_2d(points))]
    rank, places, edges = len(columns), 0, []
    rules = [bins] * rank if is_single(bins) else bins
    for x, rule, limits in zip(columns, rules, [None] * rank if range is None else range, strict=True):
        edges.append(_edges(x, rule, limits, is_typed_by_data=False))
        is_even = not np.ndim(rule) and np.can_cast(x.dtype, edges[-1].dtype)
        found = _bins_of(x, edges[-1], is_even)
        places = places * edges[-1].shape[0] + (_past_repeated_edges(found, edges[-1]) if is_even else found)
    shape = [own.shape[0] for own in edges]
    if weights is not None:
        weights = reshaped(lift(weights).astype(float, casting="safe"), columns[0].shape)
    counts = reshaped(_totals(places, math.prod(shape), weights, float), shape)[(slice(-1),) * rank].copy()
    if density:
        counts = (
            counts / counts.sum() / math.prod(np.meshgrid(*map(np.diff, edges), indexing="ij", sparse=True))
        )
    return counts, edges


@implements(np.histogram2d, defers_errors=True)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if not is_single(bins) and len(bins) not in (1, 2):
        bins = [bins, bins]
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
