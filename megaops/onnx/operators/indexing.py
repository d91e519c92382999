"""Operators that read or write by index, and that find indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import (
    aligned,
    along,
    arange,
    as_axis,
    by_axis,
    is_known,
    items_of,
    known,
    length,
    lengths,
    scalar,
    where,
    with_items,
)
from megaops.onnx.operators.table import one_of, operator
from megaops.onnx.values import apply, apply_all, as_value, traced

# Exporters write a bound of at least this size for "to the end".
_ENDLESS = (1 << 31) - 1
_COMBINERS = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _from_shape(x: Any, index: Any) -> Any:
    """If it picks only fixed lengths from a shape, those as a constant."""
    if x.known_items is None or None in (picked := np.array(x.known_items, object)[index, ...]):
        return None
    return as_value(picked.astype(np.int64))


def _slice(x: Any, axis: int, start: Any, end: Any, step: Any) -> slice:
    is_forwards = is_known(step) and step > 0
    if not is_forwards and not (is_known(start) and start >= -1):
        start = np.maximum(as_value(start), -length(x, axis))  # where Python would select nothing
    is_endless = is_known(end) and is_known(step) and (end >= _ENDLESS if is_forwards else end <= -_ENDLESS)
    is_from_start = is_forwards and is_known(start) and known(start) == 0
    return slice(
        None if is_from_start else known(start),
        None if is_endless else end,
        None if is_forwards and step == 1 else step,
    )


@operator("Slice")
def select(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    starts, ends = items_of(starts), items_of(ends)
    axes, steps = (
        range(len(starts)) if axes is None else axes,
        [1] * len(starts) if steps is None else items_of(steps),
    )
    bounds = [
        by_axis(items, axes, x.ndim, default)
        for items, default in ((starts, 0), (ends, _ENDLESS), (steps, 1))
    ]
    index = tuple(_slice(x, axis, *own) for axis, own in enumerate(zip(*bounds, strict=True)))
    fixed = _from_shape(x, index[0]) if x.ndim == 1 and all(is_known(part[0]) for part in bounds) else None
    return x[index] if fixed is None else fixed


@operator("Gather")
def gather(x: Any, indices: Any, *, axis: int) -> Any:
    if indices.constant is None:
        return along(x, axis, indices)
    return along(x, axis, indices.constant) if (fixed := _from_shape(x, indices.constant)) is None else fixed


def _index_along(indices: Any, axis: int) -> tuple[Any, ...]:
    axis, rank = as_axis(axis, indices.ndim), indices.ndim
    return tuple(
        indices if other == axis else aligned(arange(length(indices, other)), other, rank)
        for other in range(rank)
    )


@operator("GatherElements")
def gather_elements(x: Any, indices: Any, *, axis: int) -> Any:
    return x[_index_along(indices, axis)]


def _scattered(x: Any, index: Sequence[Any], updates: Any, reduction: str) -> Any:
    if reduction != "mean":
        return with_items(x, index, updates, one_of(_COMBINERS, "reduction", reduction))
    wide = np.float64 if x.dtype.kind == "f" else np.uint64 if x.dtype.kind == "u" else np.int64
    totals = with_items(x.astype(wide), index, updates.astype(wide), np.add)
    counts = with_items(arrays.full(lengths(x), 1, wide), index, wide(1), np.add)
    return (totals / counts if x.dtype.kind == "f" else totals // counts).astype(x.dtype)


@operator("Scatter", "ScatterElements")
def scatter_elements(x: Any, indices: Any, updates: Any, *, axis: int, reduction: str = "none") -> Any:
    return _scattered(x, _index_along(indices, axis), updates, reduction)


def _coordinates(indices: Any, count: int | None = None) -> list[Any]:
    if (count := indices.shape[-1] if count is None else count) is None:
        raise ValueError("the last axis of the indices must have a fixed length")
    return [along(indices, -1, n) for n in range(count)]


@operator("GatherND")
def gather_points(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    batch = [aligned(arange(length(x, axis)), axis, indices.ndim - 1) for axis in range(batch_dims)]
    return x[(*batch, *_coordinates(indices))]


@operator("ScatterND")
def scatter_points(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    index = _coordinates(indices, x.ndim + indices.ndim - 1 - updates.ndim)
    return _scattered(x, index, updates, reduction)


@operator("TensorScatter")
def write_to_cache(cache: Any, update: Any, starts: Any = None, *, mode: str, axis: int) -> Any:
    cache, update = (arrays.move_axis(x, axis, 1) for x in (cache, update))
    places = arange(length(update, 1)) + (0 if starts is None else starts[:, None])
    places = (
        places % length(cache, 1) if one_of({"linear": False, "circular": True}, "mode", mode) else places
    )
    return arrays.move_axis(with_items(cache, [arange(length(cache, 0))[:, None], places], update), 1, axis)


@operator("ReverseSequence")
def reverse_sequences(x: Any, counts: Any, *, batch_axis: int, time_axis: int) -> Any:
    x = arrays.move_axis(x, time_axis, 0)
    steps = arange(length(x, 0))[:, None]
    return arrays.move_axis(
        x[where(steps < counts, counts - 1 - steps, steps), arange(length(x, 1))], 0, time_axis
    )


@operator("OneHot")
def one_hot(indices: Any, depth: Any, values: Any, *, axis: int, version: int) -> Any:
    depth, indices = scalar(depth).astype(np.int64), arrays.expand_dims(indices.astype(np.int64), axis)
    indices = where(indices < 0, indices + depth, indices) if version >= 11 else indices
    return where(indices == aligned(arange(depth), axis, indices.ndim), values[1], values[0])


@operator("NonZero")
def nonzero(x: Any) -> Any:
    rest, coordinates = apply(ops.Nonzero(), x.astype(bool)), []
    for n in lengths(x, slice(1, None))[::-1]:
        coordinates.append(rest % n)
        rest = rest // n
    return arrays.stack([rest, *coordinates[::-1]], 0)[: None if x.ndim else 0]


@operator("Compress")
def compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    return along(arrays.flat(x) if axis is None else x, axis or 0, apply(ops.Nonzero(), condition))


@operator("TopK")
def top(x: Any, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Any, Any]:
    (k,), rows = items_of(k), arrays.move_axis(x, axis, -1)
    rows = arrays.required(rows, (k >= 0) & (k <= length(x, axis)), "k is out of range")
    values, places = apply_all(ops.TopK("VALUE_IDX_SORTED"), rows, -k if largest else k)
    return arrays.move_axis(values, -1, axis), arrays.move_axis(places.astype(np.int64), -1, axis)


@operator("Unique")
@traced
def unique(x: Any, *, sorted: int, axis: int | None = None) -> Sequence[Any]:
    x, axis = (np.ravel(x), None) if axis is None else (x, axis)
    _, first, inverse, counts = np.unique(
        x, return_index=True, return_inverse=True, return_counts=True, axis=axis
    )
    inverse = np.ravel(inverse)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return np.take(x, first, axis), first, inverse, counts
