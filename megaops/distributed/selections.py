"""Which axes the indexing ops carry: those that they leave alone, and those of their index arrays.

In `x[np.arange(len(x)), labels]` the first index only says "the same row", so a chunk of `x` meets its
chunk of `labels`, and counts its own rows from 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops import _opdef as ops
from megaops.core import Node, broadcast_shapes, normalize_axis
from megaops.core.node import CONST, VIEW
from megaops.core.views import strip_reshapes
from megaops.distributed.values import Axes, Labels, Measure, Value

_SINGLE = (ops.Subtensor, ops.SetSubtensor, ops.IncrSubtensor)


class _Selection(NamedTuple):
    array: Labels
    selected: Labels
    bounds: list[Value]
    bound_labels: list[Labels]


def _counts_up(index: Value, length: int) -> bool:
    node = strip_reshapes(index.node)
    if node.kind != CONST or [n for n in index.shape if n != 1] != [length]:
        return False
    return np.array_equal(node.array.reshape(-1), np.arange(length))


def _select(op: Any, x: Value, given: Sequence[Value]) -> _Selection:
    array: list[Any] = list(range(x.ndim))
    # For each axis that is indexed, the place of its index among the bounds.
    places, place = {}, 0
    for axis, *flags in op.items:
        axis = normalize_axis(axis, x.ndim)
        if any(flags):
            array[axis] = None
        if flags[3]:
            places[axis] = place
        place += sum(flags)
    selected = [label for axis, label in enumerate(array) if axis not in places]
    selection = _Selection(array, selected, list(given), [[None] * bound.ndim for bound in given])
    if isinstance(op, _SINGLE) or not places:
        return selection

    rank = len(broadcast_shapes(*(given[place].shape for place in places.values())))
    picked = [("index", axis) for axis in range(rank)]
    start = min(places) if max(places) - min(places) == len(places) - 1 else 0
    selected[start:start] = picked
    for axis, place in places.items():
        index = given[place]
        selection.bound_labels[place] = labels = picked[rank - index.ndim :]
        if _counts_up(index, x.shape[axis]):
            label = labels[index.shape.index(x.shape[axis])]
            if label not in array:
                array[axis] = label
                selection.bounds[place] = Value.whole(index.node, measure=Measure.POSITIONS)
    return selection


def reading(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    x, *given = inputs
    array, selected, bounds, labels = _select(op, x, given)
    return Axes([array, *labels], [selected], light=isinstance(op, _SINGLE), local=(op, [x, *bounds]))


def adds_at_indices(op: Any) -> bool:
    return isinstance(op, ops.IndexingIncrMultiAxisVec) or (
        isinstance(op, ops.UfuncAt) and op.ufunc is np.add
    )


def is_zero(x: Value) -> bool:
    node = x.node.args[0] if x.node.kind == VIEW else x.node
    return node.kind == CONST and not node.array.any()


def writing(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    """Chunks of the indices can each add to zeros of their own, as in the gradient of a table's rows."""
    x, value, *given = inputs
    array, selected, bounds, labels = _select(op, x, given)
    aligned = [*[None] * value.ndim, *selected][len(selected) :]
    combine = np.add if adds_at_indices(op) and is_zero(x) else None
    return Axes([array, aligned, *labels], [array], combine, local=(op, [x, value, *bounds]))
