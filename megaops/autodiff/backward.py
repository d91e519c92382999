"""The backward pass: one loop over steps in reverse, which records the steps of their gradients.

Rules are written with ordinary ops, so what this records can be differentiated again. Forward mode is
the same pass applied twice: a backward pass is linear in its incoming gradient, so the gradient with
respect to that is the forward derivative.

On the tape, the gradient of a complex `z = x + iy` is `df/dx - i df/dy`. A holomorphic step then has the rule
of its real form. Users give and get the conjugate, which is the direction of ascent.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from megaops._opdef import (
    Concat,
    IndexingSetMultiAxisVec,
    OpDef,
    SetSubtensor,
    Split,
    StopGradient,
    Subtensor,
)
from megaops.autodiff.control.first_order import rule_of
from megaops.autodiff.control.maps import active_outputs_of_map, pull_map
from megaops.autodiff.control.replays import add_replayable
from megaops.autodiff.control.tangents import pull_control_gradient
from megaops.autodiff.cotangents import (
    Cleared,
    InView,
    Marked,
    Masked,
    Part,
    add_part,
    conjugated,
    dense,
    fitted,
    fresh_variable,
    is_sparse,
    retyped,
    total,
    with_marks,
    zeros_like,
)
from megaops.autodiff.rules import find_rule
from megaops.autodiff.singularities import Singularities
from megaops.autodiff.state import gradient_state, marking
from megaops.autodiff.usage import is_harmless, pull_used, restricted
from megaops.autodiff.user_rules.choice import rule_for_gradient
from megaops.graph.control import Branch, ControlGradient, Loop, Map
from megaops.graph.slicing import VIEWS, dependent_steps
from megaops.graph.subgraph import Step, all_steps_of, describe_op, inner_graphs
from megaops.trace.array import Traced, apply, lengths_of, reshaped, variable_of, wrap
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import NoGradient
from megaops.trace.scopes import Scope, Variable

# The gradient of the first input of these is the incoming one, with a part cleared.
_OVERWRITING = (SetSubtensor, IndexingSetMultiAxisVec)
# The gradients that these give have the lengths of their inputs.
_REARRANGING = (Concat, Split)
_RULES_WITH_TAPES: dict[type, Any] = {ControlGradient: pull_control_gradient, Map: pull_map}


class NotLinear(TypeError):
    """A custom backward half is not linear in its gradients, so no forward derivative goes with it."""


@contextlib.contextmanager
def differentiating(orders: int = 1) -> Iterator[None]:
    """Counts how many times the steps being recorded may yet be differentiated."""
    recorder = current_recorder()
    recorder.gradient_orders += orders
    recorder.add_replayable = add_replayable
    try:
        yield
    finally:
        recorder.gradient_orders -= orders


def _fail(step: Step, reason: str) -> TypeError:
    place = " at {}:{}".format(*step.source) if step.source else ""
    return NoGradient(f"cannot differentiate {describe_op(step.op)}{place}: {reason}")


def _ops_in(op: OpDef) -> list[OpDef]:
    return [op, *(step.op for graph in inner_graphs(op) for step in all_steps_of(graph))]


def _in_view(op: Any, x: Traced, bounds: Sequence[Traced], parts: Sequence[Part]) -> InView:
    def write(whole: Traced, view: Traced) -> Traced:
        if type(op) is Subtensor:
            return apply(SetSubtensor(op.items), whole, view, *bounds)
        return find_rule(op)(op, [x, *bounds], [view], [view], [True, *[False] * len(bounds)])[0]

    return InView(lambda whole: apply(op, whole, *bounds), write, parts)


def _active_outputs(step: Step, active: set[int]) -> Sequence[int]:
    if isinstance(step.op, (Loop, Branch)):
        return rule_of(step, Tape).active_outputs(active)
    return active_outputs_of_map(step, active) if type(step.op) is Map else step.outputs


class Tape:
    """Recorded steps, as a function from `inputs` to `outputs`.

    The tape of a body is told which of its inputs are `exposed`, in the sense of `usage.py`.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Sequence[Traced],
        outputs: Sequence[Traced],
        exposed: Iterable[Variable] = (),
    ) -> None:
        self._recorder = recorder = current_recorder()
        self._user_rules = gradient_state().user_rules
        self._inputs, self._outputs = [*map(variable_of, inputs)], [*map(variable_of, outputs)]
        # The variables that depend on the inputs, and the steps that read them.
        self._active = active = {
            variable.number for variable in self._inputs
        } | gradient_state().always_active
        self._may_mark, self._exposed = True, {variable.number for variable in exposed}
        self._singularities, self._saturation_masks = Singularities(), dict[int, Traced]()
        self._steps, replays = [], gradient_state().replays
        for step in steps:
            step = replays[id(step.op)][1] if id(step.op) in replays else step
            if not active.isdisjoint(step.inputs) and type(step.op) is not StopGradient:
                self._steps.append(step := self._singularities.note(step))
                is_exposed = not (is_harmless(step.op) and self._exposed.isdisjoint(step.inputs))
                for number in _active_outputs(step, active):
                    if recorder.variables[number].node.dtype.kind in "fc":
                        active.add(number)
                        self._exposed.update([number] * is_exposed)

    def is_active(self, variable: Variable) -> bool:
        return variable.number in self._active

    def reached_from(self, outputs: Iterable[Variable]) -> set[int]:
        """The variables that a gradient of these would get to."""
        reached = {variable.number for variable in outputs} & self._active
        for step in reversed(self._steps):
            if not reached.isdisjoint(step.outputs):
                is_control = isinstance(step.op, (Loop, Branch))
                inputs = (
                    rule_of(step, Tape).reached_inputs(self._active, reached) if is_control else step.inputs
                )
                reached.update(self._active.intersection(inputs))
        return reached

    def pull(self, gradients: Sequence[Any]) -> list[Traced]:
        """The gradient of each input, given that of each output, or None for zeros."""
        # Rules hand one array to several inputs, and the caller may write to each.
        with marking(self._may_mark):
            return [wrap(variable_of(dense(gradient))) for gradient in self.pull_with_usage(gradients)]

    def pull_for_user(self, gradients: Sequence[Any]) -> list[Traced]:
        return [*map(conjugated, self.pull([*map(conjugated, gradients)]))]

    def pull_with_usage(self, gradients: Sequence[Any]) -> list[Any]:
        """Gradients may come `Marked`, and those of exposed inputs may say where they are used."""
        if current_recorder() is not self._recorder:
            raise TypeError("a pullback that was made inside a trace cannot be called in another")
        parts: dict[int, list[Any]] = {}
        for output, gradient in zip(self._outputs, gradients, strict=True):
            if gradient is not None and output.number in self._active:
                seed, y = wrap(variable_of(dense(gradient))), wrap(output)
                # Open lengths can only be checked by the program, which a reshape does.
                seed = seed if lengths_of(seed) == output.node.shape else reshaped(seed, y.shape)
                self.add(parts, output, Marked(seed) if type(gradient) is Marked else seed)
        waiting = parts.keys()
        for step in reversed(self._steps):
            if not waiting.isdisjoint(step.outputs):
                with self._recorder.attributed_to(step):
                    self._pull_step(step, parts)
        return [self.total(parts.get(source.number, ()), source) for source in self._inputs]

    def keeps_marks(self, variable: Variable) -> bool:
        return variable.number in self._exposed and gradient_state().may_mark

    def add(self, parts: dict[int, list[Any]], variable: Variable, gradient: Any) -> None:
        gradient = gradient if variable.number in self._exposed else dense(gradient)
        add_part(parts.setdefault(variable.number, []), fitted(gradient, wrap(variable)))

    def total(self, parts: Sequence[Part], variable: Variable) -> Any:
        return total(parts, wrap(variable), self.keeps_marks(variable))

    def _pull_step(self, step: Step, parts: dict[int, list[Any]]) -> None:
        op, variables = step.op, self._recorder.variables
        if isinstance(op, (Loop, Branch)):
            rule_of(step, Tape).pull(self, self._active, parts)
            return
        if (
            isinstance(op, VIEWS)
            and is_sparse(parts[step.outputs[0]])
            and not getattr(op, "slice_items", None)
        ):
            x, *bounds = (wrap(variables[number]) for number in step.inputs)
            add_part(
                parts.setdefault(step.inputs[0], []), _in_view(op, x, bounds, parts.pop(step.outputs[0]))
            )
            return
        inputs = [wrap(variables[number]) for number in step.inputs]
        outputs = [wrap(variables[number]) for number in step.outputs]
        wanted = [number in self._active for number in step.inputs]
        arriving = [self.total(parts.pop(n), variables[n]) if n in parts else None for n in step.outputs]
        if type(op) in _RULES_WITH_TAPES:
            keeps_marks = [self.keeps_marks(variables[number]) for number in step.inputs]
            gradients = _RULES_WITH_TAPES[type(op)](Tape, op, inputs, arriving, wanted, keeps_marks)
        elif isinstance(rule := self._singularities.rules.get(step.outputs) or rule_for_gradient(op), str):
            raise _fail(step, rule)
        elif id(op) in self._user_rules:
            given = [conjugated(dense(gradient)) for gradient in arriving]
            gradients = [*map(conjugated, rule(op, inputs, outputs, given, wanted))]
        else:
            gradients = self._by_schema(step, rule, inputs, outputs, arriving, wanted)
        for number, gradient, is_wanted in zip(step.inputs, gradients, wanted, strict=True):
            if is_wanted and gradient is not None:
                self.add(parts, variables[number], gradient)

    def _by_schema(
        self,
        step: Step,
        rule: Any,
        inputs: list[Traced],
        outputs: list[Traced],
        arriving: list[Any],
        wanted: list[bool],
    ) -> list[Any]:
        op, is_exposed = step.op, [number in self._exposed for number in step.inputs]
        if type(op) is SetSubtensor and type(arriving[0]) is Masked:
            arriving = [Marked(with_marks(arriving[0])) if gradient_state().may_mark else dense(arriving[0])]

        def pull(operands: list[Traced], given: list[Any]) -> list[Any]:
            if not (isinstance(op, _OVERWRITING) and wanted[0]):
                found = rule(op, operands, outputs, given, wanted)
                return [*map(retyped, found, inputs)] if isinstance(op, _REARRANGING) else found
            # That part is read first, so that it can be cleared in place and not in a copy of the whole.
            found = rule(op, operands, outputs, given, [False, *wanted[1:]])
            if type(op) is SetSubtensor:
                return [Cleared(op, arriving[0], (*inputs[2:],)), *found[1:]]
            return [rule(op, operands, outputs, given, [True] + [False] * (len(wanted) - 1))[0], *found[1:]]

        gradients = pull_used(op, pull, inputs, outputs, arriving, is_exposed, wanted)
        if id(getattr(arriving[0], "mask", None)) in self._saturation_masks:
            # Beyond the exponential, such a mask would only cost time.
            gradients = [*map(dense, gradients)] if self._singularities.is_exponential(step) else gradients
        masks = self._singularities.unsaturated(step)
        self._saturation_masks.update((id(mask), mask) for mask in masks if mask is not None)
        return [*map(restricted, gradients, masks)]

    def transposed(self) -> Tape:
        """The tape whose `pull` takes the tangents of this one's inputs to those of its outputs."""
        probes = [wrap(fresh_variable(zeros_like(wrap(output)))) for output in self._outputs]
        with self._recorder.scope(Scope) as scope, differentiating(), marking(False):
            pulled = self.pull(probes)
        for op in (op for step in self._steps for op in _ops_in(step.op)) if self._user_rules else ():
            if (rule := self._user_rules.get(id(op))) is not None and not rule.is_linear:
                # Unused steps do no harm, unless they call Python on the probes.
                scope.keep(dependent_steps(scope.steps, [variable_of(x).number for x in probes])[1])
                raise NotLinear(
                    f"cannot differentiate {rule.name} in forward mode: its backward half is not linear in "
                    "the gradients, or passes them to Python or stop_gradient; use grad or vjp"
                )
        scope.keep(scope.steps)
        transposed = Tape(scope.steps, probes, pulled)
        # A tangent that is dropped is simply gone, so forward mode needs none.
        transposed._may_mark = False
        return transposed
