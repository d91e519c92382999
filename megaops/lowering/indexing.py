"""Reading, setting and adding to a selection: the Subtensor and MultiAxisVec ops.

A selection has two parts. Slices, and indices known while compiling, make a view. The other indices
gather from that view or scatter into it, so their values never decide which program runs. With `i` an
input, `x[2, 1:, i]` is the view `x[2, 1:, :]` and then a gather from its axis 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops import core
from megaops._opdef import (
    IncrSubtensor,
    IndexingIncrMultiAxisVec,
    IndexingMultiAxisVec,
    IndexingSetMultiAxisVec,
    SetSubtensor,
    Subtensor,
)
from megaops.core import Length, Node
from megaops.core.node import INT64
from megaops.lowering.promotion import kind_rank
from megaops.lowering.registry import Context, rule

_WHOLE = slice(None)
# What stands in `slice_items` for a begin, an end and a step that are not given.
_UNUSED = (-2147483648, 2147483647, 2147483647)


class Selection(NamedTuple):
    view: list[Length | slice]
    # The axes of the view that `indices` pick from, and where the indices' own axes go.
    axes: list[int]
    indices: list[Node]
    position: int


def count_bounds(op: Any) -> int:
    return sum(sum(item[1:]) for item in op.items)


def axes_of(items: Sequence[tuple[int, ...]], rank: int) -> list[int]:
    axes: list[int] = []
    for axis, begin, end, step, index in items:
        axis = core.normalize_axis(axis, rank)
        if axes and axis <= axes[-1]:
            raise ValueError(f"items must be in rising order of axis, not {[item[0] for item in items]}")
        if index and (begin or end or step):
            raise ValueError(f"the item for axis {axis} must be an index or a slice, not both")
        axes.append(axis)
    return axes


def checked_index(index: Node, single: bool) -> Node:
    if kind_rank(index) != 1:
        raise TypeError(f"an index must be an integer, not {index.dtype}")
    if index.weak and index.dtype != INT64:
        raise IndexError("an index that does not fit in int64 is out of bounds")
    if not single or not index.shape:
        return index
    if not core.may_equal(core.size_of(index.shape), 1):
        raise ValueError(f"an index must have one element, not shape {index.shape}")
    return core.reshape(index, ())


def _slice(context: Context, flags: Sequence[bool], bounds: Iterator[Node]) -> slice:
    return slice(*[context.integer(next(bounds)) if flag else None for flag in flags])


def select(op: Any, context: Context, x: Node, bounds: Sequence[Node]) -> Selection:
    single = isinstance(op, (Subtensor, SetSubtensor, IncrSubtensor))
    items, remaining = op.items, iter(bounds)
    view: list[Length | slice] = [_WHOLE] * x.ndim
    indices = {}
    for axis, item in zip(axes_of(items, x.ndim), items, strict=True):
        if item[4]:
            indices[axis] = checked_index(next(remaining), single)
        else:
            view[axis] = _slice(context, item[1:4], remaining)
    if any(index.shape for index in indices.values()):
        # Beside an index array, NumPy treats a scalar as one too, which decides the order of the axes.
        axes = list(indices)
        adjacent = axes[-1] - axes[0] == len(axes) - 1
        return Selection(view, axes, list(indices.values()), axes[0] if adjacent else 0)
    selection, dropped = Selection(view, [], [], 0), 0
    for axis, index in indices.items():
        if known := context.known_integers(index):
            view[axis] = known[0]
            dropped += 1
        else:
            selection.axes.append(axis - dropped)
            selection.indices.append(index)
    return selection


def _stated_view(op: Subtensor, x: Node) -> list[Length | slice]:
    items, numbers = op.items, op.slice_items
    if len(numbers) != len(items):
        raise ValueError(f"slice_items needs an entry for each of the {len(items)} items, not {len(numbers)}")
    view: list[Length | slice] = [_WHOLE] * x.ndim
    for axis, item, entry in zip(axes_of(items, x.ndim), items, numbers, strict=True):
        parts = zip(item[1:4], entry[:3], _UNUSED, strict=True)
        view[axis] = (
            entry[3] if item[4] else slice(*[n if flag and n != no else None for flag, n, no in parts])
        )
    return view


@rule(IndexingMultiAxisVec, inputs=lambda op: 1 + count_bounds(op))
def read(op: Subtensor | IndexingMultiAxisVec, context: Context, x: Node, *bounds: Node) -> Node:
    view, axes, indices, position = select(op, context, x, bounds)
    region = core.index(x, view)
    return core.gather(region, axes, indices, position) if axes else region


@rule(Subtensor, inputs=lambda op: 1 if op.slice_items else 1 + count_bounds(op))
def subtensor(op: Subtensor, context: Context, x: Node, *bounds: Node) -> Node:
    if bounds or not op.slice_items:
        return read(op, context, x, *bounds)
    return core.index(x, _stated_view(op, x))


def write(x: Node, selection: Selection, value: Node, combine: np.ufunc | None) -> Node:
    view, axes, indices, position = selection
    region = core.index(x, view)
    value = core.cast(value, region.dtype)
    # As in NumPy, the value may have leading axes of length 1 that the selection lacks.
    rank = region.ndim - len(axes) + max((index.ndim for index in indices), default=0)
    if value.ndim > rank:
        value = core.squeeze(value, range(value.ndim - rank))
    if axes:
        value = core.scatter(region, axes, indices, position, value, combine)
    elif combine is not None:
        value = core.ufunc(combine, region, core.broadcast_to(value, region.shape))
    return core.update(x, view, value)


@rule(SetSubtensor, inputs=lambda op: 2 + count_bounds(op))
@rule(IndexingSetMultiAxisVec, inputs=lambda op: 2 + count_bounds(op))
def assign(
    op: SetSubtensor | IndexingSetMultiAxisVec, context: Context, x: Node, value: Node, *bounds: Node
) -> Node:
    return write(x, select(op, context, x, bounds), value, None)


@rule(IncrSubtensor, inputs=lambda op: 2 + count_bounds(op))
@rule(IndexingIncrMultiAxisVec, inputs=lambda op: 2 + count_bounds(op))
def increment(
    op: IncrSubtensor | IndexingIncrMultiAxisVec, context: Context, x: Node, value: Node, *bounds: Node
) -> Node:
    if kind_rank(value) > kind_rank(x):
        given = value.weak.__name__ if value.weak else value.dtype
        raise TypeError(f"cannot add {given} values to an array of {x.dtype}, which could not hold the sums")
    return write(x, select(op, context, x, bounds), value, np.add)
