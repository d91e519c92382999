"""A pullback that outlives its trace: the backward pass as an op of its own, and the values that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import locks
from megaops._opdef import GetVarShape, apply
from megaops.autodiff.forward_pass import ForwardPass
from megaops.autodiff.nesting import Nesting
from megaops.core import placeholder
from megaops.graph.lazy import is_dask_array
from megaops.graph.slicing import extract, needed_steps
from megaops.graph.subgraph_op import CompiledOp
from megaops.lowering.effects import must_be_recorded
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, lengths_of, variable_of, wrap
from megaops.trace.recorder import current_recorder
from megaops.trace.scopes import Scope


class Backward:
    """What the trace of `vjp` leaves behind. `op` takes the residuals, then the results' gradients.

    It never changes and is compared by value, so a static function can return it as a constant.
    """

    def __init__(self, op: CompiledOp, arguments: Nesting) -> None:
        self.op, self.arguments = op, arguments

    def __eq__(self, other: object) -> bool:
        return type(other) is Backward and (self.op, self.arguments) == (other.op, other.arguments)

    def __hash__(self) -> int:
        return hash(self.op)


def split_off(forward: ForwardPass, level: int) -> tuple[Backward, list[Traced]]:
    """Records the backward pass as an op apart from the trace. Also gives the residuals."""
    recorder = current_recorder()
    with recorder.scope(Scope) as scope:
        seeds = [recorder.new_variable(placeholder(lengths_of(y), y.dtype)) for y in forward.outputs]
        results = [
            variable_of(gradient).number for gradient in forward.tape.pull_for_user([*map(wrap, seeds)])
        ]

    given = [seed.number for seed in seeds]
    own, steps = set(given), []
    for step in needed_steps(scope.steps, results, must_be_recorded):
        # A value of which only the shape is needed is measured now, and not kept.
        if type(step.op) is GetVarShape and own.isdisjoint(step.inputs):
            scope.keep([step])
        else:
            steps.append(step)
            own.update(step.outputs)
    graph, residuals = extract("pullback", steps, results, recorder.constants, last=given)
    backward = Backward(CompiledOp(graph, level), forward.arguments)
    return backward, [wrap(recorder.variables[number]) for number in residuals]


class Pullback:
    """Maps the gradients of a function's results to the tuple of those of its arguments."""

    def __init__(self, backward: Backward, residuals: Sequence[Any], value: Any) -> None:
        self._backward, self._residuals, self._results = backward, residuals, Nesting(value)

    def __call__(self, gradients: Any) -> Any:
        given = self._results.flatten(gradients, "the gradients")
        types: Any = filter(None, self._results.types)
        seeds = [
            np.broadcast_to(np.zeros((), wanted.dtype), wanted.shape) if gradient is None else gradient
            for gradient, wanted in zip(given, types, strict=True)
        ]
        op, operands = self._backward.op, (*self._residuals, *seeds)
        if any(map(is_dask_array, operands)) and active_recorder() is None:
            with locks.loading:
                from megaops.distributed.calls import LazyCall

            lazy = LazyCall(op, len(op._graph.outputs), [None] * len(operands))
            return self._backward.arguments.fill(lazy(operands))
        found = apply(op, *operands)
        return self._backward.arguments.fill(x if x.ndim else x[()] for x in found)
