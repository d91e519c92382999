"""Ops that hold a subgraph. They are inlined before any rule runs, so they only have counts."""

from __future__ import annotations

from typing import NoReturn

from megaops.core import Node
from megaops.graph.subgraph import GraphHolder
from megaops.lowering.registry import Context, rule


@rule(GraphHolder, inputs=lambda op: op._graph.input_count, outputs=lambda op, _: len(op._graph.outputs))
def nested(op: GraphHolder, context: Context, *inputs: Node) -> NoReturn:
    raise AssertionError("subgraphs are inlined first")
