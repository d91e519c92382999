"""Lets a loop or a branch with effects run again without them, as its gradient needs.

The step that the call runs also adds what each effect gives to a *log*, of which there is one for each dtype.
Its *replay* reads them from there. If nothing is differentiated after all, the compiler drops the logs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import Concat, CustomGradient, OpDef
from megaops.autodiff.state import gradient_state
from megaops.autodiff.user_rules.choice import rule_for_gradient
from megaops.core import Dim, Node, placeholder
from megaops.core.node import INT64, DType
from megaops.graph.control import Branch, Loop, Map
from megaops.graph.draft import as_loop
from megaops.graph.subgraph import Step, describe_op
from megaops.lowering.effects import has_effects, is_repeatable
from megaops.trace.array import Traced, apply, reshaped, shape_operand, variable_of, wrap
from megaops.trace.bodies import add_branch, add_loop, results_of
from megaops.trace.numbers import as_python_number
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import NoGradient
from megaops.trace.scopes import Scope, Variable

# Given a step with effects and its operands, it gives the outputs.
OnEffect = Callable[[Step, list[Variable]], list[Variable]]


class _ReplayedRule:
    """For the step that stands for `op`. It takes what that gave, and then what it took."""

    def __init__(self, marker: CustomGradient, op: OpDef) -> None:
        self.marker, self.op, self.name = marker, op, describe_op(op)

    @property
    def is_linear(self) -> bool:
        return getattr(gradient_state().user_rules.get(id(self.op)), "is_linear", True)

    def __call__(
        self, op: Any, inputs: list[Traced], outputs: list[Traced], gradients: list[Any], wanted: list[bool]
    ) -> list[Any]:
        if isinstance(rule := rule_for_gradient(self.op), str):
            raise NoGradient(f"cannot differentiate {self.name}: {rule}")
        return [
            *[None] * op.count,
            *rule(self.op, inputs[op.count :], outputs, gradients, wanted[op.count :]),
        ]


class _Threading:
    """Records a graph again, and hands `state` through each loop and branch that has effects."""

    def __init__(self, state: list[Variable], types: Sequence[Node], on_effect: OnEffect) -> None:
        self.state, self._types, self._on_effect = state, types, on_effect

    def step(self, step: Step, operands: list[Variable]) -> list[Variable] | None:
        op = step.op
        if isinstance(op, (Loop, Branch, Map)) and is_repeatable(op):
            return None
        if isinstance(op, Map):
            return results_of(as_loop(op), operands, self.step)
        if isinstance(op, (Loop, Branch)):
            return self._loop(op, operands) if type(op) is Loop else self._branch(op, operands)
        return self._on_effect(step, operands) if has_effects(op) else None

    def _branch(self, op: Any, operands: list[Variable]) -> list[Variable]:
        before, count = self.state, len(op._graphs[0].outputs)

        def side(position: int) -> list[Variable]:
            self.state = [*before]
            return [*results_of(op._graphs[position], operands[1:], self.step), *self.state]

        results = add_branch(operands[0], side)
        self.state = results[count:]
        return results[:count]

    def _loop(self, op: Any, operands: list[Variable]) -> list[Variable]:
        end, count = op.carried + 1, len(self.state)

        def body(*own: Variable) -> list[Variable]:
            self.state = [*own[end:]]
            outputs = results_of(op._graphs[0], [*own[:end], *operands[end + 1 :]], self.step)
            return [*outputs[:end], *self.state, *outputs[end:]]

        types = [*_types_of(Step(op, (), ()), operands)[1:end], *self._types]
        results = add_loop(operands[0], operands[1], [*operands[2 : end + 1], *self.state], types, body)
        self.state = results[end : end + count]
        return [*results[:end], *results[end + count :]]


def _types_of(step: Step, operands: Sequence[Variable]) -> list[Node]:
    recorder = current_recorder()
    with recorder.scope(Scope):
        return [y.node for y in recorder.add_as_it_is(step, operands)]


def _dtypes_given(step: Step, operands: list[Variable]) -> list[DType]:
    """Open lengths are logged too."""
    recorder, found = current_recorder(), {INT64: None}

    def note(inner: Step, own: list[Variable]) -> list[Variable]:
        outputs = recorder.add_as_it_is(inner, own)
        found.update(dict.fromkeys(y.node.dtype for y in outputs))
        return outputs

    with recorder.scope(Scope):
        _Threading([], [], note).step(step, operands)
    return [*found]


def _add_logging(
    step: Step, operands: list[Variable], dtypes: list[DType]
) -> tuple[list[Variable], list[Variable]]:
    """The outputs, and the logs."""

    def write(x: Any) -> None:
        place = dtypes.index(x.dtype)
        threading.state[place] = variable_of(
            apply(Concat(0), wrap(threading.state[place]), reshaped(x, [-1]))
        )

    def logged(inner: Step, own: list[Variable]) -> list[Variable]:
        outputs = current_recorder().add_as_it_is(inner, own)
        for y in outputs:
            if open_axes := [axis for axis, n in enumerate(y.node.shape) if isinstance(n, Dim)]:
                write(shape_operand([wrap(y).shape[axis] for axis in open_axes]))
            write(wrap(y))
        return outputs

    types = [placeholder((Dim(),), dtype) for dtype in dtypes]
    threading = _Threading([variable_of(np.zeros(0, dtype)) for dtype in dtypes], types, logged)
    return threading.step(step, operands) or [], threading.state


def _add_replay(step: Step, operands: list[Variable], logs: dict[DType, Variable]) -> None:
    recorder = current_recorder()

    def read(dtype: DType, shape: Sequence[Any]) -> Traced:
        place = [*logs].index(dtype)
        start: Any = wrap(threading.state[place])
        threading.state[place] = variable_of(stop := start + math.prod(shape))
        return reshaped(wrap(logs[dtype])[start:stop], shape)

    def replayed(inner: Step, own: list[Variable]) -> list[Variable]:
        values = []
        for node in _types_of(inner, own):
            shape = [as_python_number(read(INT64, ())) if isinstance(n, Dim) else n for n in node.shape]
            values.append(variable_of(read(node.dtype, shape)))
        if not values:
            return []
        marker = CustomGradient(len(values))
        gradient_state().user_rules[id(marker)] = _ReplayedRule(marker, inner.op)
        return recorder.emit(marker, [*values, *own])

    threading = _Threading([variable_of(0)] * len(logs), [placeholder((), INT64, int)] * len(logs), replayed)
    threading.step(step, operands)


def add_replayable(op: Loop | Branch, operands: Sequence[Variable], types: Sequence[Node]) -> list[Variable]:
    recorder, step = current_recorder(), Step(op, (), ())
    dtypes = _dtypes_given(step, [*operands])
    outputs, logs = _add_logging(step, [*operands], dtypes)
    logging = recorder.current_scope.steps[-1]
    for variable, node in zip(outputs, types, strict=True):
        variable.node = node
    with recorder.scope(Scope):
        _add_replay(step, [*operands], dict(zip(dtypes, logs, strict=True)))
        replay = recorder.current_scope.steps[-1]
    # It has its cursors where the other has its logs.
    numbers = [
        own if number in {log.number for log in logs} else number
        for own, number in zip(replay.outputs, logging.outputs, strict=True)
    ]
    gradient_state().replays[id(logging.op)] = logging.op, replay._replace(outputs=tuple(numbers))
    return outputs
