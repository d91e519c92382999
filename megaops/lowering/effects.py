"""Which ops do more than compute their outputs: they draw random numbers, raise, or call Python."""

from __future__ import annotations

from megaops._opdef import OpDef
from megaops.graph.subgraph import inner_graphs
from megaops.lowering.registry import rule_for
from megaops.python_ops.base import passes_through


def has_effects(op: OpDef) -> bool:
    """Whether running it twice, or not at all, could be noticed."""
    if graphs := inner_graphs(op):
        return any(has_effects(step.op) for graph in graphs for step in graph.steps)
    return rule_for(op).effects and not passes_through(op)


def must_be_recorded(op: OpDef) -> bool:
    """Whether a trace needs it even if its inputs are constants. A hook counts, for its gradient's sake."""
    if graphs := inner_graphs(op):
        return any(must_be_recorded(step.op) for graph in graphs for step in graph.steps)
    return rule_for(op).effects
