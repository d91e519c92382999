"""Lowers a `Map` to nodes that work on the whole batch at once, where its body allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from megaops import core
from megaops.compiler.passes.simplify import live_nodes
from megaops.core import Node
from megaops.core.batching import Batch
from megaops.core.node import RESHAPE, VIEW, append_new
from megaops.core.views import moved
from megaops.graph.control import Map
from megaops.graph.inline import FlatStep, flatten
from megaops.lowering import Context, lower_op
from megaops.lowering.control import batch_axes, batch_size, check_total, element_of
from megaops.lowering.errors import BAD_INPUT, with_origin

# A batch with a temporary of more bytes than the first is cut into chunks that have about the second.
_MAX_BYTES, _CHUNK_BYTES = 1 << 25, 1 << 22


def _lower_body(step: FlatStep, context: Context, inputs: Sequence[Node], nodes: list[Node]) -> list[Node]:
    graph = flatten(step.op._graphs[0], step)  # type: ignore[attr-defined]
    values = {variable: core.const(value) for variable, value in graph.constants.items()}
    values.update(zip(graph.inputs, inputs, strict=True))
    for inner in graph.steps:
        operands, context.output_count = [values[variable] for variable in inner.inputs], len(inner.outputs)
        append_new(operands, nodes, inner)
        try:
            results: Sequence[Node] = (
                lower_map(inner, context, operands, nodes)
                if type(inner.op) is Map
                else lower_op(inner.op, context, operands)
            )
        except BAD_INPUT as error:
            raise with_origin(error, inner) from None
        append_new(results, nodes, inner)
        values.update(zip(inner.outputs, results, strict=True))
    outputs = [core.strong(values[variable]) for variable in graph.outputs]
    append_new(outputs, nodes, step)
    return outputs


def lower_map(step: FlatStep, context: Context, operands: Sequence[Node], nodes: list[Node]) -> list[Node]:
    """Adds to `nodes`, each with the step of the body that it comes from. The operands are listed already."""
    op: Any = step.op
    axes = batch_axes(op, [x.ndim for x in operands])
    count, totals = batch_size(axes, operands), operands[len(axes) :]
    inputs = [x if axis is None else element_of(x, axis) for x, axis in zip(operands, axes, strict=False)]
    batch = Batch(
        count, {inputs[n]: moved(operands[n], axis, 0) for n, axis in enumerate(axes) if axis is not None}
    )
    append_new(batch.batched.values(), nodes, step)
    body: list[Node] = []
    outputs = _lower_body(step, context, inputs, body)
    stacked, terms = outputs[: op._stacked], outputs[op._stacked :]
    for pair in zip(totals, terms, strict=True):
        check_total(*pair)
    for node in body:
        if any(x in batch.batched for x in node.args):
            if count:
                append_new([batch.add(node)], nodes, node.origin)
            else:
                batch.batched[node] = node
        elif node not in batch.batched:
            nodes.append(node)
    if not count:
        return [*(core.full((0, *y.shape), 0, y.dtype) for y in stacked), *totals]
    summed = {*terms}
    for node in reversed(body):
        if node in summed and node in batch.batched:
            summed.update(batch.linear_args(node))
    for node in body:
        if node in summed and node in batch.batched:
            append_new([batch.add_sum(node)], nodes, node.origin)
    return [*map(batch.whole, stacked), *(x + batch.sum_of(y) for x, y in zip(totals, terms, strict=True))]


def chunk_length(count: int, nodes: list[Node], results: Sequence[Node]) -> int:
    """How many elements to take at a time, going by the nodes for all of them."""
    sizes = [
        math.prod(node.shape) * node.dtype.itemsize
        for node in live_nodes(nodes, results)
        if node.args and node.kind not in (VIEW, RESHAPE)
    ]
    # What the results need anyway is not worth saving.
    allowed = max([_MAX_BYTES, *(math.prod(y.shape) * y.dtype.itemsize for y in results)])
    if (largest := max(sizes, default=0)) <= allowed:
        return count
    most = max(count * _CHUNK_BYTES // largest, 1)
    return next((n for n in range(most, most // 2, -1) if count % n == 0), most)
