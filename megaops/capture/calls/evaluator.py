"""Works out what traced values are in the present call, for a library that must be given them."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from megaops.capture.inputs import Inputs
from megaops.compiler.stepwise import run_step
from megaops.core import Dim
from megaops.graph.control import Loop, Map
from megaops.graph.subgraph import Step
from megaops.lowering.effects import has_effects
from megaops.lowering.errors import BAD_INPUT
from megaops.python_ops.library_call import Frame, LibraryCall
from megaops.trace.active import paused
from megaops.trace.recorder import Recorder
from megaops.trace.scopes import Variable

# Past this, the oldest values that could be computed again are dropped.
_MAX_CACHED_BYTES = 1 << 28


class Evaluator:
    """It runs the steps so far one at a time. Those with effects run once, in order, by the frame's journal.

    In an inner scope, whose steps this call may never run, ones stand in for what has no value yet.
    """

    def __init__(self, recorder: Recorder, inputs: Inputs, frame: Frame) -> None:
        self._recorder, self._inputs, self._frame = recorder, inputs, frame
        self._makers: dict[int, Step] = {}
        self._indexed = 0
        self._done: set[int] = set()
        self._waiting: collections.deque[Step] = collections.deque()
        # What effects gave, and what can be computed again.
        self._given: dict[int, Any] = {}
        self._cached: dict[int, Any] = {}
        self._cached_bytes = 0

    def note_done(self, call: LibraryCall, outputs: Sequence[Variable], values: Sequence[Any]) -> None:
        """For a library call that the trace has made itself."""
        self._done.add(id(call))
        self._given.update((output.number, value) for output, value in zip(outputs, values, strict=True))

    def values_of(self, variables: Iterable[Variable]) -> list[Any]:
        self._catch_up()
        return [
            self._trial_value(x.number) if self._recorder.region else self._value_of(x.number)
            for x in variables
        ]

    def _trial_value(self, number: int) -> Any:
        """What it would be in a first turn. A run may never get here, so an error means nothing."""
        failure = self._recorder.failure
        try:
            return self._value_of(number)
        except (*BAD_INPUT, ArithmeticError):
            self._recorder.failure = failure
            return self._ones(number)

    def _ones(self, number: int) -> Any:
        node = self._recorder.variables[number].node
        return np.ones([1 if isinstance(n, Dim) else n for n in node.shape], node.dtype)

    def run_effects(self, including_sinks: bool) -> None:
        """Runs the steps with effects so far. A sink may wait, unless one that is not comes after it."""
        self._catch_up()
        while self._waiting and (including_sinks or not all(map(_is_sink, self._waiting))):
            step = self._waiting.popleft()
            self._given.update(zip(step.outputs, self._run(step), strict=True))

    def run_sinks(self) -> None:
        self._catch_up()
        if any(map(_is_sink, self._waiting)):
            self.run_effects(including_sinks=True)

    def _catch_up(self) -> None:
        steps = self._recorder.steps
        for step in steps[self._indexed :]:
            self._makers.update(dict.fromkeys(step.outputs, step))
            if has_effects(step.op) and id(step.op) not in self._done:
                self._waiting.append(step)
        self._indexed = len(steps)
        scope = self._recorder.current_scope
        while scope.parent is not None:
            self._makers.update((number, step) for step in scope.steps for number in step.outputs)
            scope = scope.parent
        self._given.update((given.variable.number, given.source.value) for given in self._inputs)

    def _at_hand(self, number: int) -> Any:
        for values in (self._given, self._cached, self._recorder.constants):
            if number in values:
                return values[number]
        variable, step = self._recorder.variables[number], self._makers.get(number)
        if (first := self._recorder.first_values.get(number)) is not None:
            return np.asarray(self._value_of(first.number), variable.node.dtype)
        # A loop that the call does not reach might never end.
        is_safe = step is not None and (
            not isinstance(step.op, (Loop, Map)) or variable.scope is self._recorder.root
        )
        return None if step is not None and is_safe and not has_effects(step.op) else self._ones(number)

    def _value_of(self, number: int) -> Any:
        pending = [number]
        while pending:
            if self._at_hand(pending[-1]) is not None:
                pending.pop()
                continue
            step = self._makers[pending[-1]]
            if missing := [operand for operand in step.inputs if self._at_hand(operand) is None]:
                pending += missing
                continue
            for output, value in zip(step.outputs, self._run(step), strict=True):
                self._cached[output] = value
                self._cached_bytes += np.asarray(value).nbytes
            self._drop_oldest(keep=step.outputs if len(pending) > 1 else (number,), pending=pending)
        return self._at_hand(number)

    def _drop_oldest(self, keep: Iterable[int], pending: list[int]) -> None:
        if self._cached_bytes > _MAX_CACHED_BYTES:
            steps = [self._makers[number] for number in pending if number in self._makers]
            wanted = {*keep, *pending, *(operand for step in steps for operand in step.inputs)}
            for number in [number for number in self._cached if number not in wanted]:
                if self._cached_bytes > _MAX_CACHED_BYTES // 2:
                    self._cached_bytes -= np.asarray(self._cached.pop(number)).nbytes

    def _run(self, step: Step) -> Sequence[Any]:
        operands = []
        for number in step.inputs:
            value, weak = self._value_of(number), self._recorder.variables[number].node.weak
            operands.append(weak(value) if weak else value)
        try:
            with paused(), self._frame.journal.unbounded():
                return run_step(step.op, operands, len(step.outputs), self._frame)
        except Exception as error:
            # It is an earlier line's error, which a `try` around this one must not catch.
            self._recorder.failure = self._recorder.failure or error
            raise


def _is_sink(step: Step) -> bool:
    return type(step.op) is LibraryCall and step.op.is_sink
