"""Helpers for the gradients of ops that read or write a selection."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import (
    Arange,
    Broadcast,
    IncrSubtensor,
    IndexingIncrMultiAxisVec,
    IndexingMultiAxisVec,
    IndexingSetMultiAxisVec,
    Padding,
    Sort,
    Subtensor,
)
from megaops.autodiff.cotangents import Added
from megaops.autodiff.helpers import Shaped
from megaops.autodiff.helpers.scans import along, doublings
from megaops.autodiff.helpers.shapes import spread, unused
from megaops.lowering.padding import padded_axes
from megaops.trace.array import Traced, apply, cast, reshaped, shape_operand

# What stands in `slice_items` for a begin, an end and a step that are not given.
_NOT_GIVEN = (-2147483648, 2147483647, 2147483647)


def _indexed(*axes: int) -> list[tuple[int, bool, bool, bool, bool]]:
    return [(axis, False, False, False, True) for axis in axes]


def _numbered(x: Shaped) -> Traced:
    """Each element's position in C order."""
    return reshaped(apply(Arange(), math.prod(x.shape)), x.shape)


def picked(op: Any, x: Traced, bounds: Sequence[Traced]) -> Traced:
    """The elements of `x` that `op` writes to."""
    return apply(IndexingMultiAxisVec(op.items), x, *bounds)


def added_to_slice(op: Subtensor, g: Traced, bounds: Sequence[Traced]) -> Added:
    if not op.slice_items:
        return Added(IncrSubtensor(op.items), (g, *bounds))
    items: list[Any] = []
    numbers: list[int] = []
    for (axis, *flags), stated in zip(op.items, op.slice_items, strict=True):
        parts = zip(flags, stated, (*_NOT_GIVEN, None), strict=True)
        given = [bool(flag and n != no) for flag, n, no in parts]
        items.append((axis, *given))
        numbers += [n for flag, n in zip(given, stated, strict=True) if flag]
    return Added(IncrSubtensor(items), (g, *numbers))


def last_writes(op: Any, g: Traced, bounds: Sequence[Traced]) -> Any:
    """The gradient of the values written. Where an index repeats, only the last of them remains."""
    selection = picked(op, g, bounds)
    writes = _numbered(selection)
    winners = apply(IndexingSetMultiAxisVec(op.items), spread(np.int64(0), g), writes, *bounds)
    return np.where(picked(op, winners, bounds) == writes, selection, unused())


def shared_at(op: Any, g: Traced, kept: Any, taken: Any, bounds: Sequence[Traced]) -> Traced:
    """`g` divided by how many elements tie for each extreme: the one `kept`, and the values `taken`."""
    counts = apply(IndexingIncrMultiAxisVec(op.items), cast(kept, np.int32), taken, *bounds)
    return g / cast(np.maximum(counts, 1), np.promote_types(g.dtype, np.float32))


def other_factors_at(op: Any, values: Traced, x: Shaped, bounds: Sequence[Traced]) -> Traced:
    """For each value, the product of the others that go to the same element. It never divides."""
    targets = picked(op, _numbered(x), bounds)
    flat = [math.prod(targets.shape)]
    order = apply(Sort(0, True), reshaped(targets, flat))
    keys, factors = (reshaped(spread(item, targets), flat)[order] for item in (targets, values))
    ones = spread(np.ones((), x.dtype), keys)
    others = ones
    for step in (1, -1):
        key, factor = keys[::step], cast(factors, x.dtype)[::step]
        before = along(ones, 0, 1, None, np.where(key[1:] == key[:-1], factor[:-1], 1))
        for n in doublings(keys.shape[0]):
            before = along(before, 0, n, None, before[n:] * np.where(key[n:] == key[:-n], before[:-n], 1))
        others = others * before[::step]
    return reshaped(others[apply(Sort(0, True), order)], targets.shape)


def added_along(g: Traced, positions: Traced, axis: int) -> Added:
    """Adds each element back where `np.take_along_axis` took it from."""
    indices = [
        reshaped(apply(Arange(), n), (n, *[1] * (g.ndim - 1 - other))) for other, n in enumerate(g.shape)
    ]
    indices[axis] = positions
    return Added(IndexingIncrMultiAxisVec(_indexed(*range(g.ndim))), (g, *indices))


def unsorted(g: Traced, x: Traced, axis: int, places: Sequence[Traced]) -> Added:
    return added_along(g, apply(Sort(axis, True), x, *places), axis)


def placed_in_flat(g: Traced, positions: Traced, x: Shaped) -> Traced:
    zeros = apply(Broadcast(), np.array(unused(), g.dtype), shape_operand([math.prod(x.shape)]))
    return reshaped(apply(IndexingIncrMultiAxisVec(_indexed(0)), zeros, g, positions), x.shape)


def unpadded(op: Padding, g: Traced, x: Shaped) -> Traced:
    for axis, front, back in padded_axes(op):
        if op.padding_mode.name == "CONSTANT":
            g = along(g, axis, front, -back or None)
        else:
            # Padding the positions themselves tells where each element came from.
            line = Padding(front_offset_dim0=front, back_offset_dim0=back, padding_mode=op.padding_mode)
            sources = apply(line, apply(Arange(), x.shape[axis]))
            shape = shape_operand([*g.shape[:axis], x.shape[axis], *g.shape[axis + 1 :]])
            zeros = apply(Broadcast(), np.zeros((), g.dtype), shape)
            g = apply(IndexingIncrMultiAxisVec(_indexed(axis)), zeros, g, sources)
    return g
