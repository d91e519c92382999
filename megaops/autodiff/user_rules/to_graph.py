"""Gradients of the user's own that outlive their trace.

The rule of a `custom_vjp`, or of an `InsertGradientOf` that the traced function made, is Python code that
holds the trace's stand-ins. When the function has returned, each such rule is speculated, and its step gives
way to a `CustomBackward`, which carries what the rule recorded.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megaops.autodiff.cotangents import zeros_like
from megaops.autodiff.user_rules.linearity import is_linear
from megaops.autodiff.user_rules.python_ops import PythonRule
from megaops.autodiff.user_rules.speculate import may_speculate, speculate
from megaops.core import placeholder
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.subgraph import Step, Subgraph
from megaops.lowering import rule_for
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
        start = len(recorder.steps)
        found = dict(
            zip(op.targets, map(wrap, recorder.inline(op.backward, operands, op.scope)), strict=True)
        )
        self.is_linear &= is_linear(recorder.steps[start:], given)
        return [*map(found.get, range(len(inputs)))]


def _has_effects(step: Step) -> bool:
    return rule_for(step.op).effects and not (
        isinstance(step.op, InternalPythonOp) and step.op._passes_through
    )


def _needed(results: Sequence[int], forward: Sequence[Step], backward: Sequence[Step]) -> list[Step] | None:
    """None if the backward pass would have to repeat a draw or a callback of the forward half."""
    needed, found = set(results), []
    for steps in (backward, forward):
        for step in reversed(steps):
            if not needed.isdisjoint(step.outputs) or (steps is backward and _has_effects(step)):
                if steps is forward and _has_effects(step):
                    return None
                needed.update(step.inputs)
                found.append(step)
    return found[::-1]


def _with_graph(step: Step, rule: Any, forward: Sequence[Step], captured: Sequence[int]) -> Step:
    """`forward` has the steps that make the residuals, unless those are in the trace."""
    recorder = current_recorder()
    with speculate() as backward, recorder.attributed_to(step):
        inputs, outputs = (
            [wrap(recorder.variables[n]) for n in part] for part in (step.inputs, step.outputs)
        )
        nodes = [recorder.variables[number].node for number in step.outputs]
        seeds = [recorder.new_variable(placeholder(node.shape, node.dtype)) for node in nodes]
        wanted = [position not in captured for position in range(len(inputs))]
        found = rule(step.op, inputs, outputs, [*map(wrap, seeds)], wanted)
        results = {position: variable_of(g).number for position, g in enumerate(found) if g is not None}
        forward, recorded = rules_to_graphs(forward), rules_to_graphs(recorder.steps[backward.start :])
    if (steps := _needed([*results.values()], forward, recorded)) is None:
        return step

    given = [*step.outputs, *(seed.number for seed in seeds)]
    own = {*step.inputs, *given}.union(*(inner.outputs for inner in steps))
    used = dict.fromkeys([*(number for inner in steps for number in inner.inputs), *results.values()])
    constants = {number: recorder.constants[number] for number in used if number in recorder.constants}
    further = [number for number in used if number not in own and number not in constants]
    later = {number for number in further if number > step.outputs[0]}
    if later and later - {entry.variable.number for entry in recorder.environment.inputs}:
        return step  # the rule reads what the function computes after this step
    operands = (*step.inputs, *further)
    graph = Subgraph.from_variables(rule.name, [*operands, *given], constants, steps, results.values())
    return step._replace(op=CustomBackward(graph, len(outputs), [*results], captured), inputs=operands)


def rules_to_graphs(steps: Sequence[Step]) -> list[Step]:
    """These steps, with a `CustomBackward` wherever one can replace a rule that only this trace has."""
    recorder = current_recorder()
    if not may_speculate():
        return list(steps)
    replaced = []
    for step in steps:
        rule = recorder.custom_rules.get(id(step.op))
        if isinstance(step.op, InternalPythonOp) and step.op._holds_only_in(recorder) and step.outputs:
            step = _with_graph(step, PythonRule(step.op), (), ())
        elif getattr(rule, "forward_steps", None) is not None:
            step = _with_graph(step, rule, rule.forward_steps, range(rule.first_captured, len(step.inputs)))  # type: ignore[union-attr]
        replaced.append(step)
    return replaced
