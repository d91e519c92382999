"""The backward pass: one loop over steps in reverse, which records the steps of their gradients.

Rules are written with ordinary ops, so what this records can be differentiated again. Forward mode is
the same pass applied twice: a backward pass is linear in its incoming gradient, so the gradient with
respect to that is the forward derivative.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from megaops._opdef import (
    Concat,
    Elemwise,
    Identity,
    IndexingSetMultiAxisVec,
    OpDef,
    PythonArithmetic,
    SetSubtensor,
    Split,
    StopGradient,
    Subtensor,
    TypeCvt,
    Ufunc,
    Where,
)
from megaops.autodiff.control.first_order import rule_of
from megaops.autodiff.control.maps import MapRule, active_outputs_of_map
from megaops.autodiff.control.replays import add_replayable
from megaops.autodiff.control.tangents import GradientRule
from megaops.autodiff.cotangents import (
    Cleared,
    InView,
    Masked,
    Part,
    add_part,
    dense,
    fitted,
    fresh_variable,
    is_sparse,
    retyped,
    total,
    zeros_like,
)
from megaops.autodiff.rules import find_rule
from megaops.autodiff.state import gradient_state
from megaops.autodiff.user_rules.choice import rule_for_gradient
from megaops.graph.control import Branch, ControlGradient, Loop, Map
from megaops.graph.slicing import VIEWS, dependent_steps
from megaops.graph.subgraph import Step, all_steps_of, describe_op, inner_graphs
from megaops.python_ops.library_call import LibraryCall
from megaops.trace.array import Traced, apply, lengths_of, reshaped, variable_of, wrap
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import NoGradient
from megaops.trace.scopes import Scope, Variable

# A mask from `where` is carried back through these.
_ELEMENTWISE = (Ufunc, Elemwise, PythonArithmetic, TypeCvt, Identity, Where)
# The gradient of the first input of these is the incoming one, with a part cleared.
_OVERWRITING = (SetSubtensor, IndexingSetMultiAxisVec)
# The gradients that these give have the lengths of their inputs.
_REARRANGING = (Concat, Split)
# These make tapes of their own.
_NESTING_RULES: dict[type, Any] = {ControlGradient: GradientRule, Map: MapRule}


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
    """Recorded steps, as a function from `inputs` to `outputs`."""

    def __init__(self, steps: Sequence[Step], inputs: Sequence[Traced], outputs: Sequence[Traced]) -> None:
        self._recorder = recorder = current_recorder()
        self._user_rules = gradient_state().user_rules
        self._inputs, self._outputs = [*map(variable_of, inputs)], [*map(variable_of, outputs)]
        # The variables that depend on the inputs, and the steps that read them.
        self._active = active = {
            variable.number for variable in self._inputs
        } | gradient_state().always_active
        self._complex: set[int] = set()
        self._steps, replays = [], gradient_state().replays
        for step in steps:
            step = replays[id(step.op)][1] if id(step.op) in replays else step
            if not active.isdisjoint(step.inputs) and type(step.op) is not StopGradient:
                self._steps.append(step)
                for number in _active_outputs(step, active):
                    kind = recorder.variables[number].node.dtype.kind
                    if kind in "fc":
                        active.add(number)
                    if kind == "c":
                        self._complex.add(number)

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
        if current_recorder() is not self._recorder:
            raise TypeError("a pullback that was made inside a trace cannot be called in another")
        parts: dict[int, list[Any]] = {}
        for output, gradient in zip(self._outputs, gradients, strict=True):
            if gradient is not None and output.number in self._active:
                seed, y = wrap(variable_of(gradient)), wrap(output)
                # Open lengths can only be checked by the program, which a reshape does.
                seed = seed if lengths_of(seed) == output.node.shape else reshaped(seed, y.shape)
                parts.setdefault(output.number, []).append(fitted(seed, y))
        waiting = parts.keys()
        for step in reversed(self._steps):
            if not waiting.isdisjoint(step.outputs):
                with self._recorder.attributed_to(step):
                    self._pull_step(step, parts)
        found = []
        for source in self._inputs:
            x = wrap(source)
            gradient = dense(total(parts[source.number], x)) if source.number in parts else zeros_like(x)
            # Rules hand one array to several inputs, and the caller may write to each.
            found.append(wrap(variable_of(gradient)))
        return found

    def _pull_step(self, step: Step, parts: dict[int, list[Any]]) -> None:
        op, variables = step.op, self._recorder.variables
        if self._complex and not self._complex.isdisjoint(step.inputs) and type(op) is not LibraryCall:
            raise _fail(step, "there are no rules for complex numbers")
        if isinstance(op, (Loop, Branch)):
            rule_of(step, Tape).pull(self._active, parts)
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
        rule = _NESTING_RULES[type(op)](Tape) if type(op) in _NESTING_RULES else rule_for_gradient(op)
        if isinstance(rule, str):
            raise _fail(step, rule)
        inputs = [wrap(variables[number]) for number in step.inputs]
        outputs = [wrap(variables[number]) for number in step.outputs]
        wanted = [number in self._active for number in step.inputs]
        arriving: list[Any] = [
            total(parts.pop(number), y) if number in parts else None
            for number, y in zip(step.outputs, outputs, strict=True)
        ]
        reached = [gradient for gradient in arriving if gradient is not None]
        mask = None
        if len(reached) == 1 and type(reached[0]) is Masked and isinstance(op, _ELEMENTWISE):
            value, mask = reached[0]
            arriving = [None if gradient is None else value for gradient in arriving]
        elif isinstance(op, _ELEMENTWISE) and all(type(gradient) is Masked for gradient in reached):
            mask = reached[0].mask | reached[1].mask
        arriving = [*map(dense, arriving)]
        if isinstance(op, _OVERWRITING) and wanted[0]:
            # That part is read first, so that it can be cleared in place and not in a copy of the whole.
            gradients = rule(op, inputs, outputs, arriving, [False, *wanted[1:]])
            if type(op) is SetSubtensor:
                gradients[0] = Cleared(op, arriving[0], (*inputs[2:],))
            else:
                gradients[0] = rule(op, inputs, outputs, arriving, [True] + [False] * (len(wanted) - 1))[0]
        else:
            gradients = rule(op, inputs, outputs, arriving, wanted)
        for number, x, gradient, is_wanted in zip(step.inputs, inputs, gradients, wanted, strict=True):
            if is_wanted and gradient is not None:
                if mask is not None:
                    own = type(gradient) is Masked
                    gradient = Masked(gradient.value, gradient.mask & mask) if own else Masked(gradient, mask)
                elif isinstance(op, _REARRANGING):
                    gradient = retyped(gradient, x)
                add_part(parts.setdefault(number, []), fitted(gradient, x))

    def transposed(self) -> Tape:
        """The tape whose `pull` takes the tangents of this one's inputs to those of its outputs."""
        probes = [wrap(fresh_variable(zeros_like(wrap(output)))) for output in self._outputs]
        with self._recorder.scope(Scope) as scope, differentiating():
            pulled = self.pull(probes)
        for op in (op for step in self._steps for op in _ops_in(step.op)) if self._user_rules else ():
            if (rule := self._user_rules.get(id(op))) is not None and not rule.is_linear:
                # Unused steps do no harm, unless they call Python on the probes.
                scope.keep(dependent_steps(scope.steps, [variable_of(x).number for x in probes])[1])
                raise NotLinear(
                    f"cannot differentiate {rule.name} in forward mode: its backward half is not linear in "
                    "the gradients, or passes them to Python; use grad or vjp"
                )
        scope.keep(scope.steps)
        return Tape(scope.steps, probes, pulled)
