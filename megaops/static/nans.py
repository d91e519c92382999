"""Finds where a NaN comes from, for `debug_nans`.

The graph runs a step at a time. A step that makes a NaN from values with none is blamed, and the blame passes
to all that is computed from its result, until a step discards the NaNs. It must not reach an output.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megaops import _opdef, core
from megaops.compiler.stepwise import run_step
from megaops.graph.arrays import WEAK_TYPES
from megaops.graph.control import Branch, ControlGradient, Loop, Map
from megaops.graph.draft import as_loop
from megaops.graph.inline import FlatGraph, FlatStep, flatten
from megaops.graph.subgraph import BackwardLine, Subgraph, describe_op
from megaops.lowering import Context, lower_op
from megaops.lowering.effects import has_effects
from megaops.modes import is_debugging_nans, switched
from megaops.python_ops.library_call import Frame
from megaops.trace.refusals import located, users_line
from megaops.trace.trees import leaves

_DISCARDING_UFUNCS = (np.isnan, np.isfinite, np.isinf, np.fmax, np.fmin)
_DISCARDING_OPS = ("Where", "CondTake", "GetVarShape", "Split", "Subtensor", "SetSubtensor", "Indexing")


def _has_nan(value: Any) -> bool:
    is_inexact = isinstance(value, (float, complex)) or getattr(value, "dtype", np.dtype(int)).kind in "fc"
    return bool(is_inexact and np.isnan(np.asarray(value)).any())


def _may_discard(op: Any) -> bool:
    return type(op).__name__.startswith(_DISCARDING_OPS) or getattr(op, "ufunc", None) in _DISCARDING_UFUNCS


def _run(step: FlatStep, operands: Sequence[Any], frame: Frame) -> Sequence[Any]:
    results = run_step(step.op, operands, len(step.outputs), frame)
    if has_effects(step.op) or any(map(np.ndim, (*operands, *results))):
        return results
    # A result that stands for a Python number must take the dtype of the arrays that it meets.
    nodes = lower_op(
        step.op, Context(), [core.const(x if type(x) in WEAK_TYPES else np.asarray(x)) for x in operands]
    )
    return [node.weak(y) if node.weak else y for node, y in zip(nodes, results, strict=True)]


class _Blame(NamedTuple):
    """`order` counts the steps that have run. `turns` has that of each loop around, the outermost first."""

    order: int
    step: FlatStep
    turns: tuple[int, ...]


# A value, and the earliest step that is to blame for it.
_Value: TypeAlias = tuple[Any, "_Blame | None"]


def _blame(own: _Blame, operands: Sequence[_Value], result: Any) -> _Blame | None:
    values, blames = [x for x, _ in operands], [blame for _, blame in operands]
    if not _has_nan(result):
        blames = [] if _may_discard(own.step.op) else blames
    elif not any(map(_has_nan, values)):
        return own
    elif type(own.step.op) is _opdef.Where:
        chosen = (np.where(values[0], values[1], 0), np.where(values[0], 0, values[2]))
        blames = [blame for blame, x in zip(blames[1:], chosen, strict=True) if _has_nan(x)]
    return min(filter(None, blames), default=None, key=lambda blame: blame.order)


def _error(name: str, line: tuple[str, int] | None, turns: Sequence[int] = ()) -> FloatingPointError:
    direction = "backward" if type(line) is BackwardLine else "forward"
    place = "".join(f" of turn {turn}" for turn in reversed(turns)).replace(" of", ", in", 1)
    return FloatingPointError(
        located(f"{name} made a NaN from values with none, in the {direction} pass{place}", line)
    )


class _Stepper:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._order, self._flattened = frame, itertools.count(), functools.cache(flatten)

    def graph(self, graph: FlatGraph, inputs: Sequence[_Value], turns: tuple[int, ...]) -> list[_Value]:
        values: dict[int, _Value] = {number: (value, None) for number, value in graph.constants.items()}
        values.update(zip(graph.inputs, inputs, strict=True))
        readers = collections.Counter(
            [*(number for step in graph.steps for number in step.inputs), *graph.outputs]
        )
        for step in graph.steps:
            values.update(
                zip(step.outputs, self._step(step, [values[x] for x in step.inputs], turns), strict=True)
            )
            readers.subtract(step.inputs)
            for variable in {*step.inputs, *step.outputs}:
                if not readers[variable]:
                    del values[variable]
        return [values[number] for number in graph.outputs]

    def _step(self, step: FlatStep, operands: Sequence[_Value], turns: tuple[int, ...]) -> list[_Value]:
        if type(step.op) is Branch:
            return self.graph(self._flattened(step.op._graphs[not operands[0][0]]), operands[1:], turns)
        if type(step.op) is Loop:
            return self._loop(step.op, operands, turns)
        if type(step.op) is Map:
            return self.graph(self._flattened(as_loop(step.op, step.source)), operands, turns)
        if type(step.op) is ControlGradient:
            return self._gradient(step.op, operands, turns)
        own = _Blame(next(self._order), step, turns)
        return [(y, _blame(own, operands, y)) for y in _run(step, [x for x, _ in operands], self._frame)]

    def _loop(self, op: Loop, operands: Sequence[_Value], turns: tuple[int, ...]) -> list[_Value]:
        (count, _), (go, _), *inputs = operands
        body, turn, rows = self._flattened(op._graphs[0]), 0, []
        while go and turn != count:
            (go, _), *results = self.graph(body, [(turn, None), *inputs], (*turns, turn))
            inputs[: op.carried], turn = results[: op.carried], turn + 1
            rows.append(results[op.carried :])
        if not turn:
            return [(y, None) for y in run_step(op, [x for x, _ in operands], len(body.outputs), self._frame)]
        stacks = [
            (np.stack([y for y, _ in column]), next((blame for _, blame in column if blame), None))
            for column in zip(*rows, strict=True)
        ]
        return [(turn, None), *inputs[: op.carried], *stacks]

    def _gradient(
        self, op: ControlGradient, operands: Sequence[_Value], turns: tuple[int, ...]
    ) -> list[_Value]:
        """It keeps what each turn reads, whatever the budget."""
        (first, _), *inputs = operands[: op.operand_count]
        further, side = [*operands[op.operand_count :]], int(type(op.forward) is Branch and not first)
        graph, backward = op.forward._graphs[side], self._flattened(op.backward[side])
        outputs = [*graph.outputs, *op.reads[side]]
        forward = self._flattened(
            Subgraph(graph.name, graph.input_count, graph.constants, graph.steps, outputs)
        )
        if not isinstance(op.forward, Loop):
            return self.graph(
                backward, [*self.graph(forward, inputs, turns)[len(graph.outputs) :], *further], turns
            )
        ((go, _), *inputs), log, carried = inputs, list[list[_Value]](), op.forward.carried
        while go and len(log) != first:
            results = self.graph(forward, [(len(log), None), *inputs], (*turns, len(log)))
            go, inputs[:carried] = results[0][0], results[1 : carried + 1]
            log.append(results[len(graph.outputs) :])
        while log:
            reads = log.pop()
            further[: len(op.targets)] = self.graph(backward, [*reads, *further], (*turns, len(log)))
        return further[: len(op.targets)]


def check_for_nans(
    graph: FlatGraph, inputs: Sequence[Any], frame: Frame, written: Iterable[int] = ()
) -> None:
    """Steps with effects go into the frame's journal, so that the real run does not repeat them."""
    graph = graph._replace(outputs=[*graph.outputs, *written])
    with switched(is_debugging_nans, False), frame.journal.unbounded():
        outputs = _Stepper(frame).graph(graph, [(x, None) for x in inputs], ())
    if found := [blame for _, blame in outputs if blame]:
        _, step, turns = min(found, key=lambda blame: blame.order)
        name = step.op.ufunc.__name__ if type(step.op) is _opdef.Ufunc else describe_op(step.op)
        raise _error(name, step.source, turns)


def run_checking_for_nans(run: Callable[[], Any]) -> Any:
    """For a function that has fallen back. If it returns a NaN, the first that NumPy reported is blamed."""
    lines: list[tuple[str, int] | None] = []
    with np.errstate(invalid="call", call=lambda *_: lines.append(users_line())):
        result = run()
    if lines and any(map(_has_nan, leaves(result))):
        raise _error("NumPy", lines[0])
    return result
