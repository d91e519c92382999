"""Ops that compare the elements along an axis."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import ArgExtreme, Argmax, Argmin, Argsort, SearchSorted, Sort, TopK
from megaops.core import Dim, Length, Node
from megaops.core.dims import is_concrete
from megaops.core.node import INT64
from megaops.lowering.promotion import int32_positions
from megaops.lowering.registry import Context, rule


@rule(ArgExtreme)
def arg_extreme(op: ArgExtreme, context: Context, x: Node) -> Node:
    return core.arg_extreme(x, core.normalize_axis(op.axis, x.ndim), op.largest)


@rule(Sort)
def sort(op: Sort, context: Context, x: Node) -> Node:
    return core.sort(x, core.normalize_axis(op.axis, x.ndim), op.indices)


@rule(Argmax)
@rule(Argmin)
def argmax_or_argmin(op: Argmax | Argmin, context: Context, x: Node) -> Node:
    axis = core.normalize_axis(op.axis, x.ndim)
    return int32_positions(core.arg_extreme(x, axis, isinstance(op, Argmax)), x.shape[axis])


def _row_length(x: Node) -> Length:
    if not x.ndim:
        raise ValueError("x must have at least one axis, not shape ()")
    return x.shape[-1]


def _values_and_positions(x: Node, positions: Node) -> tuple[Node, Node]:
    return core.take_along(x, positions, x.ndim - 1), int32_positions(positions, x.shape[-1])


@rule(Argsort, outputs=2)
def argsort(op: Argsort, context: Context, x: Node) -> tuple[Node, Node]:
    return _values_and_positions(x, core.top_k(x, _row_length(x), op.order.name == "DESCENDING"))


@rule(TopK, inputs=2, outputs=lambda op, input_count: 1 if op.mode.name == "KTH_ONLY" else 2)
def top_k(op: TopK, context: Context, x: Node, k: Node) -> Node | tuple[Node, Node]:
    length, wanted = _row_length(x), context.integer(k)
    if is_concrete((length, wanted)):
        positions = core.top_k(x, min(abs(wanted), length), largest=wanted < 0)
    else:
        positions = core.placeholder((*x.shape[:-1], Dim()), INT64)
    if op.mode.name != "KTH_ONLY":
        return _values_and_positions(x, positions)
    if 0 in (length, wanted):
        raise ValueError(f"KTH_ONLY needs an element to pick, but k is {wanted} and x has shape {x.shape}")
    last = x.ndim - 1
    return core.squeeze(core.take_along(x, core.along(positions, last, slice(-1, None)), last), [last])


def _sorts_before(a: Node, b: Node) -> Node:
    if a.dtype.kind != "f":
        return a < b
    return (a < b) | (core.ufunc(np.isnan, b) & ~core.ufunc(np.isnan, a))


@rule(SearchSorted, inputs=2)
def search_sorted(op: SearchSorted, context: Context, table: Node, values: Node) -> Node:
    if table.ndim != 1:
        raise ValueError(f"the sorted array must have one axis, not shape {table.shape}")
    if not is_concrete(table.shape + values.shape):
        return core.placeholder(values.shape, INT64)
    # All the values bisect in step. Each one's answer is from `low` to `low + span`.
    low, span = core.const(0, INT64), table.shape[0]
    while span:
        half = max(span // 2, 1)
        entry = core.gather(table, [0], [low + (half - 1)], 0)
        passed = ~_sorts_before(values, entry) if op.right else _sorts_before(entry, values)
        low, span = core.where(passed, low + half, low), span - half
    return core.broadcast_to(low, values.shape)
