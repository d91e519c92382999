"""A pullback that outlives its trace: the backward pass as an op of its own, and the values that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import GetVarShape, apply
from megaops.autodiff.evaluation import Evaluation, refill
from megaops.core import placeholder
from megaops.graph.arrays import WEAK_TYPES
from megaops.graph.subgraph import Subgraph
from megaops.graph.subgraph_op import CompiledOp
from megaops.trace.array import Traced, variable_of, wrap
from megaops.trace.recorder import current_recorder
from megaops.trace.trees import leaves_with_paths, map_leaves


class Backward:
    """What the trace of `vjp` leaves behind. `op` takes the residuals, then the results' gradients."""

    def __init__(self, op: CompiledOp, evaluation: Evaluation) -> None:
        self.op = op
        self.primals = map_leaves(lambda _: None, evaluation.primals)
        self.inputs = [x is not None for x in evaluation.inputs]
        self.outputs = [y is not None for y in evaluation.outputs]


def split_off(evaluation: Evaluation, level: int) -> tuple[Backward, list[Traced]]:
    """Records the backward pass, and takes it out of the trace again. Also gives the residuals."""
    recorder = current_recorder()
    start = len(recorder.steps)
    seeds = [
        None if y is None else wrap(recorder.new_variable(placeholder(variable_of(y).node.shape, y.dtype)))
        for y in evaluation.outputs
    ]
    results = [variable_of(gradient).number for gradient in evaluation.pull(seeds) if gradient is not None]
    given = [variable_of(seed).number for seed in seeds if seed is not None]
    own, steps = set(given), []
    recorded, recorder.steps[start:] = recorder.steps[start:], []
    for step in recorded:
        # A value of which only the shape is needed is measured now, and not kept.
        if type(step.op) is GetVarShape and own.isdisjoint(step.inputs):
            recorder.steps.append(step)
        else:
            steps.append(step)
            own.update(step.outputs)
    used = dict.fromkeys([*(number for step in steps for number in step.inputs), *results])
    constants = {number: recorder.constants[number] for number in used if number in recorder.constants}
    residuals = [number for number in used if number not in own and number not in constants]
    graph = Subgraph.from_variables("pullback", residuals + given, constants, steps, results)
    return Backward(CompiledOp(graph, level), evaluation), [
        wrap(recorder.variables[number]) for number in residuals
    ]


class Pullback:
    """Maps the gradients of a function's results to the tuple of those of its arguments."""

    def __init__(self, backward: Backward, residuals: Sequence[Any], value: Any) -> None:
        self._backward, self._residuals = backward, residuals
        self._results = [
            (path, np.shape(leaf), np.result_type(leaf)) if differentiable else (path, None, None)
            for (path, leaf), differentiable in zip(leaves_with_paths(value), backward.outputs, strict=True)
        ]

    def __call__(self, gradients: Any) -> Any:
        found = dict(leaves_with_paths(gradients))
        paths = [path for path, _, _ in self._results]
        if found.keys() != set(paths):
            raise TypeError(
                f"the gradients must be nested as the results are: expected leaves at {paths}, not {list(found)}"
            )
        seeds = [
            _checked(found[path], path, shape, dtype)
            for path, shape, dtype in self._results
            if dtype is not None
        ]
        results = iter(apply(self._backward.op, *self._residuals, *seeds))
        return refill(
            self._backward.primals,
            (_unwrapped(next(results)) if wanted else None for wanted in self._backward.inputs),
        )


def _unwrapped(array: Any) -> Any:
    return array if array.ndim else array[()]


def _checked(gradient: Any, path: tuple[Any, ...], shape: Any, dtype: Any) -> Any:
    name = "the gradients" + "".join(f"[{key!r}]" for key in path)
    if gradient is None:
        return np.broadcast_to(np.zeros((), dtype), shape)
    if type(gradient) is not Traced:
        gradient = np.asarray(gradient, dtype if type(gradient) in WEAK_TYPES else None)
    if gradient.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {gradient.shape}")
    if gradient.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"{name} must be {dtype}, not {gradient.dtype}")
    return gradient
