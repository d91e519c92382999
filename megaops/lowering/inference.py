"""Runs the rules of a whole graph, and of any op for its types alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megaops import core
from megaops._opdef import OpDef
from megaops.core import Node
from megaops.core.dims import none_as_open, open_as_none
from megaops.graph.arrays import as_input
from megaops.graph.inline import FlatGraph, inline
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph import describe_op, nested_graph
from megaops.lowering.errors import BAD_INPUT, with_origin
from megaops.lowering.registry import Context, count_outputs, lower_op


def lower_graph(graph: FlatGraph, context: Context, inputs: Sequence[Node]) -> list[Node]:
    nodes = {variable: core.const(value) for variable, value in graph.constants.items()}
    nodes.update(zip(graph.inputs, inputs, strict=True))
    for step in graph.steps:
        context.output_count = len(step.outputs)
        try:
            results = lower_op(step.op, context, [nodes[variable] for variable in step.inputs])
        except BAD_INPUT as error:
            raise with_origin(error, step) from None
        nodes.update(zip(step.outputs, results, strict=True))
    return [nodes[variable] for variable in graph.outputs]


def type_only(node: Node) -> Node:
    """Only what might be a shape keeps its history."""
    if node.dtype.kind in "iu" and node.ndim <= 1:
        return node
    return core.placeholder(node.shape, node.dtype, node.weak)


def infer_outputs(op: OpDef, context: Context, inputs: Sequence[Node]) -> list[Node]:
    """The types of the op's outputs. A Python op gives as many as its `infer` does."""
    if (graph := nested_graph(op)) is not None:
        return [*map(type_only, lower_graph(inline(op, len(inputs), len(graph.outputs)), context, inputs))]
    context.output_count = None
    return [*map(type_only, lower_op(op, context, inputs))]


def node_of(spec: InputSpec) -> Node:
    return core.placeholder(none_as_open(spec.shape), spec.dtype)


def spec_of(node: Node) -> InputSpec:
    return InputSpec(open_as_none(node.shape), node.dtype)


def infer_specs(op: OpDef, specs: Sequence[Any]) -> tuple[InputSpec, ...]:
    """`OpDef.infer`."""
    try:
        count_outputs(op, len(specs))
        if any(x is None for x in specs):
            raise TypeError("infer needs the type of each input, and was given None")
        inputs = [node_of(x) if isinstance(x, InputSpec) else core.const(as_input(x)) for x in specs]
        if nested_graph(op) is None:
            return tuple(map(spec_of, infer_outputs(op, Context(), inputs)))
    except BAD_INPUT as error:
        raise with_origin(error, describe_op(op)) from None
    return tuple(map(spec_of, infer_outputs(op, Context(), inputs)))  # each step names the subgraph
