"""Records loops and branches whose graphs are made by a transformation, and not by the user's statements.

A function here may read any variable that is at hand. The step takes those as further operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from megaops import core
from megaops._opdef import StopGradient
from megaops.core import Node
from megaops.core.node import INT64
from megaops.graph.control import Branch, Loop
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.subgraph import GraphHolder, Step, Subgraph
from megaops.lowering import lower_op, rule_for
from megaops.trace.recorder import Replace, current_recorder
from megaops.trace.regions import graphs_of
from megaops.trace.scopes import Scope, Variable

Variables: TypeAlias = Sequence[Variable]


def like(node: Node) -> Variable:
    """An input of the open scope."""
    return current_recorder().new_variable(core.placeholder(node.shape, node.dtype, node.weak))


def new_turn() -> Variable:
    return like(core.placeholder((), INT64, int))


def _add(op: Any, inputs: Variables) -> list[Variable]:
    recorder = current_recorder()
    return recorder.add_step(op, inputs, lower_op(op, recorder.context, [x.node for x in inputs]))


def add_loop(
    count: Variable, go: Variable, firsts: Variables, types: Sequence[Node], body: Callable[..., Variables]
) -> list[Variable]:
    """`body(turn, *carried)` gives the outputs of one turn, where `carried` have the `types`."""
    recorder = current_recorder()
    with recorder.scope(Scope) as scope:
        inputs = [new_turn(), *map(like, types)]
        outputs = body(*inputs)
    (graph,), shared = graphs_of(recorder, "loop", [(scope, outputs)], inputs)
    return _add(Loop(graph, len(firsts)), [count, go, *firsts, *shared])


def add_branch(condition: Variable, side: Callable[[int], Variables]) -> list[Variable]:
    """`side(0)` gives the results if the condition holds, and `side(1)` if it does not."""
    recorder, parts = current_recorder(), []
    for position in range(2):
        with recorder.scope(Scope) as scope:
            parts.append((scope, side(position)))
    (yes, no), shared = graphs_of(recorder, "branch", parts)
    return _add(Branch(yes, no), [condition, *shared])


def results_of(graph: Subgraph, inputs: Variables, replace: Replace | None = None) -> list[Variable]:
    """Records a body's steps, with the subgraphs and compound ops among them spelt out."""
    recorder = current_recorder()

    def spelt_out(step: Step, operands: list[Variable]) -> list[Variable] | None:
        if isinstance(step.op, GraphHolder) and type(step.op) is not CustomBackward:
            return results_of(step.op._graph, operands, replace)
        if (expand := rule_for(step.op).expand) is not None:
            return results_of(expand(step.op, [x.node for x in operands]), operands, replace)
        return replace(step, operands) if replace else None

    variables = recorder.retrace(graph, inputs, spelt_out)
    return [
        variables[number] if has_grad else recorder.emit(StopGradient(), [variables[number]])[0]
        for number, has_grad in zip(graph.outputs, graph.has_grad, strict=True)
    ]
