"""Which ops do more than compute their outputs: they draw random numbers, or call Python."""

from __future__ import annotations

from megaops._opdef import OpDef
from megaops.graph.subgraph import nested_graph
from megaops.lowering.registry import rule_for
from megaops.python_ops.base import passes_through


def has_effects(op: OpDef) -> bool:
    """For a step of a flat graph: whether running it twice, or not at all, could be noticed."""
    return rule_for(op).effects and not passes_through(op)


def must_be_recorded(op: OpDef) -> bool:
    """Whether a trace needs it even if its inputs are constants. A hook counts, for its gradient's sake."""
    graph = nested_graph(op)
    return rule_for(op).effects if graph is None else any(must_be_recorded(step.op) for step in graph.steps)
