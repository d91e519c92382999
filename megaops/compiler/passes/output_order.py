"""Finds the order in memory that NumPy would give a result, which follows that of its operands."""

from __future__ import annotations

from collections.abc import Sequence

from megaops import core
from megaops.compiler.options import Signature
from megaops.core import Node, size_of
from megaops.core.dims import contiguous_strides
from megaops.core.index_map import apply_to_strides
from megaops.core.node import CONCAT, INPUT, MAP, REDUCE, VIEW


def _order_of(strides: Sequence[int]) -> list[int]:
    """The axes from outermost to innermost. Those without a stride stay where they are."""
    moving = iter(sorted((axis for axis, n in enumerate(strides) if n), key=lambda axis: -abs(strides[axis])))
    return [next(moving) if n else axis for axis, n in enumerate(strides)]


def _is_c_order(strides: Sequence[int]) -> bool:
    return _order_of(strides) == [*range(len(strides))]


def _strides_in(order: Sequence[int], shape: Sequence[int]) -> Sequence[int]:
    strides = contiguous_strides(tuple(shape[axis] for axis in order))
    return [strides[order.index(axis)] for axis in range(len(shape))]


def memory_orders(
    nodes: Sequence[Node], outputs: Sequence[Node], signature: Signature
) -> dict[Node, list[int]]:
    """For the outputs that would not be in C order. While all arguments are in that, so is every result."""
    if all(_is_c_order(strides) for *_, strides in signature):
        return {}
    known: dict[Node, Sequence[int]] = {}
    for node in nodes:
        order = [*range(node.ndim)]
        if node.kind == INPUT:
            known[node] = signature[node.attr][3]
        elif node.kind == VIEW:
            known[node] = apply_to_strides(node.index_map, known[node.args[0]], node.ndim)[1]
        else:
            followed = node.args if node.kind in (MAP, CONCAT, REDUCE) else ()
            largest = max(
                (x for x in followed if x.ndim == node.ndim), key=lambda x: size_of(x.shape), default=None
            )
            order = order if largest is None else _order_of(known[largest])
            known[node] = _strides_in(order, node.shape)
    return {
        node: _order_of(known[node])
        for node in outputs
        if 0 not in node.shape and not _is_c_order(known[node])
    }


def in_order(x: Node, order: Sequence[int], depth: int = 8) -> Node:
    """Its transpose. A join is put together that way round, which saves turning it afterwards."""
    if x.kind != CONCAT or not depth:
        return core.transpose(x, order)
    return core.concat([in_order(piece, order, depth - 1) for piece in x.args], order.index(x.attr))
