"""Carries the sharding of a call's inputs forward through its steps, at their global shapes.

Shape arithmetic folds to constants on the way, so no task ever mistakes its chunk's length for the array's.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from megaops import core
from megaops._opdef import OpDef
from megaops.core import Node
from megaops.distributed.axes import axes_for
from megaops.distributed.rewrites import rewrite
from megaops.distributed.values import ShardedStep, Value
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.lowering import Context, lower_op
from megaops.lowering.errors import BAD_INPUT, with_origin

# Light steps are run again by later partitions, but a loop's whole history must not be.
_MAX_REPEATED_PHASES = 3


def _constant(value: Any) -> Value:
    return Value.whole(core.const(value), constant=value)


def _choose_patterns(step: ShardedStep) -> None:
    """Where operands disagree, the largest stays as it is."""
    sharded = [(x, labels) for x, labels in step.labelled_inputs() if any(x.patterns)]
    for x, labels in sorted(sharded, key=lambda item: -core.size_of(item[0].shape)):
        for label, pattern in zip(labels, x.patterns, strict=True):
            if pattern and label not in step.patterns and step.can_cut(label, pattern):
                step.patterns[label] = pattern
    step.is_partial = any(label not in step.axes.outputs[0] for label in step.patterns)


def _place_in_time(step: ShardedStep) -> None:
    for x, labels in step.labelled_inputs():
        moves = x.step is not None and any(
            pattern and pattern != step.patterns.get(label)
            for label, pattern in zip(labels, x.patterns, strict=True)
        )
        step.phase = max(step.phase, x.phase + moves)
    starts = [x.step.repeated_from for x in step.inputs if x.step and x.step.repeated_from is not None]
    start = min(starts, default=step.phase)
    if step.axes.light and step.phase - start <= _MAX_REPEATED_PHASES:
        step.repeated_from = start


def _add_outputs(step: ShardedStep, results: Sequence[Node]) -> None:
    varying = {
        label
        for x, labels in step.labelled_inputs()
        for axis, label in enumerate(labels)
        if x.measure is None and axis not in x.repeats
    } | {None}
    for node, labels in zip(results, step.axes.outputs, strict=True):
        repeats = frozenset(axis for axis, label in enumerate(labels) if label not in varying)
        step.outputs.append(Value(node, tuple(map(step.patterns.get, labels)), step=step, repeats=repeats))


class _Propagation:
    def __init__(self) -> None:
        self._context, self._numbers = Context(), itertools.count()

    def _emit(self, origin: FlatStep, op: OpDef, *operands: Any) -> Value:
        return self.apply(origin, op, [x if isinstance(x, Value) else _constant(x) for x in operands])[0]

    def _without_a_step(self, node: Node, inputs: Sequence[Value]) -> Value | None:
        for x in inputs:
            if x.node is node:
                return x
        known = self._context.known(node)
        if known is None or known.dtype == object:
            return None
        return Value.whole(node, constant=node.weak(known) if node.weak else known)

    def apply(self, origin: FlatStep, op: OpDef, inputs: Sequence[Value]) -> Sequence[Value]:
        self._context.output_count = len(origin.outputs)
        results = lower_op(op, self._context, [x.node for x in inputs])
        settled = [value for node in results if (value := self._without_a_step(node, inputs))]
        if len(settled) == len(results):
            return settled
        if rewritten := rewrite(functools.partial(self._emit, origin), op, inputs, results[0]):
            return [rewritten]
        axes = axes_for(op, inputs, results)
        step = ShardedStep(next(self._numbers), origin, *(axes.local or (op, inputs)), axes)
        _choose_patterns(step)
        _place_in_time(step)
        _add_outputs(step, results)
        return step.outputs


def propagate(graph: FlatGraph, inputs: Sequence[Value]) -> list[Value]:
    """The outputs of a graph that has no effects."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    values.update((variable, _constant(value)) for variable, value in graph.constants.items())
    propagation = _Propagation()
    for step in graph.steps:
        try:
            outputs = propagation.apply(step, step.op, [values[variable] for variable in step.inputs])
        except BAD_INPUT as error:
            raise with_origin(error, step) from None
        values.update(zip(step.outputs, outputs, strict=True))
    return [values[variable] for variable in graph.outputs]
