"""Which ops do more than compute their outputs: they draw random numbers, raise, or call Python."""

from __future__ import annotations

from megaops._opdef import OpDef
from megaops.graph.control import Map, Raise
from megaops.graph.subgraph import ControlOp, Subgraph, inner_graphs
from megaops.lowering.registry import rule_for
from megaops.python_ops.base import passes_through
from megaops.python_ops.library_call import LibraryCall


def _graphs_run_by(op: OpDef) -> tuple[Subgraph, ...]:
    return op._running_graphs if isinstance(op, ControlOp) else inner_graphs(op)


def has_effects(op: OpDef) -> bool:
    """Whether running it twice, or not at all, could be noticed."""
    if graphs := _graphs_run_by(op):
        return any(has_effects(step.op) for graph in graphs for step in graph.steps)
    return rule_for(op).has_effects(op) and not passes_through(op)


def must_be_recorded(op: OpDef) -> bool:
    """Whether a trace needs it even if its inputs are constants. A hook counts, for its gradient's sake."""
    if graphs := _graphs_run_by(op):
        return any(must_be_recorded(step.op) for graph in graphs for step in graph.steps)
    return rule_for(op).has_effects(op)


def is_repeatable(op: OpDef) -> bool:
    """Whether it can run again unnoticed, once it has run without an error."""
    if graphs := _graphs_run_by(op):
        return all(is_repeatable(step.op) for graph in graphs for step in graph.steps)
    only_raises = type(op) is Raise or (type(op) is LibraryCall and op.raises and not op.needs_frame)
    return only_raises or not has_effects(op)


def needs_control(op: OpDef) -> bool:
    """Whether only control code can run it."""
    return isinstance(op, (ControlOp, Raise)) or rule_for(op).loops


def is_straight(op: OpDef) -> bool:
    """Whether it has no effect, loop or branch, so that it can work on a whole batch at once."""
    if needs_control(op) and type(op) is not Map:
        return False
    if graphs := inner_graphs(op):
        return all(is_straight(step.op) for graph in graphs for step in graph.steps)
    return not has_effects(op)
