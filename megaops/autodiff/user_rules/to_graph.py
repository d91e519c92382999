"""Gradients of the user's own that outlive their trace.

The rule of a `custom_vjp`, or of an `InsertGradientOf` that the traced function made, is Python code that
holds the trace's stand-ins. When the function has returned, each such rule is speculated, and its step gives
way to a `CustomBackward`, which carries what the rule recorded.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from megaops.autodiff.cotangents import zeros_like
from megaops.autodiff.state import UserRule, gradient_state
from megaops.autodiff.user_rules.linearity import is_linear
from megaops.autodiff.user_rules.python_ops import PythonRule
from megaops.autodiff.user_rules.speculate import leaving_alone, may_speculate, speculate
from megaops.core import placeholder
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.slicing import extract, free_variables, needed_steps
from megaops.graph.subgraph import Step
from megaops.lowering.effects import has_effects
from megaops.python_ops.base import InternalPythonOp
from megaops.trace.array import Traced, cast, variable_of, wrap
from megaops.trace.recorder import current_recorder


def refuse_captured(name: str, wanted: Sequence[bool]) -> None:
    if any(wanted):
        raise TypeError(f"{name} uses a differentiated value that is not one of its arguments; pass it in")


class GraphRule:
    def __init__(self, op: CustomBackward) -> None:
        self.op, self.name, self.is_linear = op, op.backward.name, True

    def __call__(
        self,
        op: CustomBackward,
        inputs: list[Traced],
        outputs: list[Traced],
        gradients: list[Any],
        wanted: list[bool],
    ) -> list[Any]:
        refuse_captured(self.name, [wanted[position] for position in op.captured])
        recorder = current_recorder()
        given = [
            zeros_like(y) if g is None else cast(g, y.dtype) for y, g in zip(outputs, gradients, strict=True)
        ]
        operands = [*map(variable_of, (*inputs, *outputs, *given))]
        start = recorder.bookmark()
        found = dict(
            zip(op.targets, map(wrap, recorder.inline(op.backward, operands, op.scope)), strict=True)
        )
        self.is_linear &= is_linear(start, given, [*found.values()])
        return [*map(found.get, range(len(inputs)))]


@contextlib.contextmanager
def _reopened(steps: Sequence[Step]) -> Iterator[None]:
    """So that a loop or a branch of the backward half may read what these steps have made."""
    variables = current_recorder().variables
    closed = {variables[n].scope for step in steps for n in step.outputs if not variables[n].scope.is_open}
    for scope in closed:
        scope.is_open = True
    try:
        yield
    finally:
        for scope in closed:
            scope.is_open = False


def _with_graph(step: Step, rule: UserRule, forward: Sequence[Step], captured: Sequence[int]) -> Step:
    """`forward` has the steps that make the residuals, unless those are in the trace."""
    recorder = current_recorder()
    with _reopened(forward), speculate() as backward, recorder.attributed_to(step):
        inputs, outputs = (
            [wrap(recorder.variables[n]) for n in part] for part in (step.inputs, step.outputs)
        )
        nodes = [recorder.variables[number].node for number in step.outputs]
        seeds = [recorder.new_variable(placeholder(node.shape, node.dtype)) for node in nodes]
        wanted = [position not in captured for position in range(len(inputs))]
        found = rule(step.op, inputs, outputs, [*map(wrap, seeds)], wanted)
        results = {position: variable_of(g).number for position, g in enumerate(found) if g is not None}
        forward, recorded = rules_to_graphs(forward), rules_to_graphs(tuple(backward.steps))
    steps = needed_steps(recorded, results.values(), has_effects)
    repeated = needed_steps(forward, free_variables(steps, results.values()))
    if any(has_effects(inner.op) for inner in repeated):
        return step  # the backward pass would have to repeat a draw or a callback

    given = [*step.outputs, *(seed.number for seed in seeds)]
    graph, further = extract(
        rule.name, repeated + steps, results.values(), recorder.constants, step.inputs, given
    )
    later = {number for number in further if number > step.outputs[0]}
    if later and later - recorder.environment.input_variables():
        return step  # the rule reads what the function computes after this step
    operands = (*step.inputs, *further)
    return step._replace(op=CustomBackward(graph, len(outputs), [*results], captured), inputs=operands)


def rules_to_graphs(steps: Sequence[Step]) -> list[Step]:
    """These steps, with a `CustomBackward` wherever one can replace a rule that only this trace has."""
    recorder = current_recorder()
    if not may_speculate():
        return list(steps)
    replaced, user_rules = [], gradient_state().user_rules
    for step in steps:
        rule: Any = user_rules.get(id(step.op))
        if isinstance(step.op, InternalPythonOp) and step.op._holds_only_in(recorder) and step.outputs:
            step = _with_graph(step, PythonRule(step.op), (), ())
        elif getattr(rule, "forward_steps", None) is not None:
            step = _with_graph(step, rule, rule.forward_steps, range(rule.first_captured, len(step.inputs)))
        replaced.append(step)
    return replaced


def finish_rules(steps: Sequence[Step], returned: Any) -> list[Step]:
    with leaving_alone(returned):
        return rules_to_graphs(steps)
