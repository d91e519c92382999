"""Whether a backward pass that the user wrote is linear in its gradients, as forward mode needs.

It is only if each step that they go through is known to be.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.graph.control import Branch, Loop, Map
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.subgraph import Step, Subgraph
from megaops.trace.array import Traced, variable_of
from megaops.trace.recorder import current_recorder
from megaops.trace.scopes import Bookmark

# These are linear in their first operand, or in their first two together. Any others say where or how.
_IN_FIRST = (
    *(
        ops.Identity,
        ops.Copy,
        ops.Expect,
        ops.Require,
        ops.ComplexPart,
        ops.Cumsum,
        ops.Windows,
        ops.OverlapAdd,
        ops.Fourier,
    ),
    *(ops.Reshape, ops.Broadcast, ops.Dimshuffle, ops.AddAxis, ops.RemoveAxis, ops.Split, ops.Subtensor),
    *(ops.IndexingMultiAxisVec, ops.IndexingOneHot, ops.CondTake),
)
_IN_FIRST_TWO = (
    ops.SetSubtensor,
    ops.IncrSubtensor,
    ops.IndexingSetMultiAxisVec,
    ops.IndexingIncrMultiAxisVec,
)
_PRODUCTS = (
    *(ops.MatrixMul, ops.BatchedMatrixMul, ops.Dot, ops.Correlate),
    *(ops.Convolution, ops.ConvolutionBackwardData, ops.ConvolutionBackwardFilter),
)
_CUSTOM = (ops.CustomGradient, CustomBackward)
_SUMS = {"add", "subtract", "negative", "positive", "conjugate", "ADD", "SUB", "NEGATE"}
_SCALINGS = {"multiply": ([0], [1]), "MUL": ([0], [1]), "divide": ([0],), "TRUE_DIV": ([0],), "ldexp": ([0],)}


def _linear_operands(op: Any, count: int) -> Sequence[Sequence[int]]:
    """Each group of operands that it is linear in, while the others stay fixed."""
    name = op.ufunc.__name__ if hasattr(op, "ufunc") else getattr(getattr(op, "mode", None), "name", None)
    if isinstance(op, (ops.Ufunc, ops.PythonArithmetic, ops.Elemwise)):
        return [range(count)] if name in _SUMS else _SCALINGS.get(name or "", ())
    if isinstance(op, (ops.Reduce, ops.Fold, ops.Scan, ops.Pooling, ops.AdaptivePooling)):
        return [[0]] if name in ("add", "SUM", "MEAN", "AVERAGE", "AVERAGE_COUNT_EXCLUDE_PADDING") else ()
    if type(op) is ops.TypeCvt:
        return [[0]] if np.dtype(op.dtype).kind in "fc" else ()
    if type(op) is ops.Padding:
        return () if op.padding_val else [[0]]
    if isinstance(op, _IN_FIRST_TWO) or (type(op) is ops.UfuncAt and name in _SUMS):
        return [[0, 1]]
    if type(op) in (ops.Concat, *_CUSTOM):
        return [range(count)] if type(op) is ops.Concat else [range(op.count)]
    if isinstance(op, (ops.Solve, ops.TriangularSolve, ops.BandedSolve)):
        return [[1]]
    groups = {ops.Where: [[1, 2]], ops.SparseProduct: [[0], [3]], ops.IndexingSetOneHot: [[0, 2]]}.get(
        type(op)
    )
    return groups or ([[0], [1]] if isinstance(op, _PRODUCTS) else [[0]] if isinstance(op, _IN_FIRST) else ())


class _NotLinear(Exception):
    pass


class _Linearity:
    """Sorts variables into those `varying` with the gradients, those that are `zero`, and the rest."""

    def __init__(self, constants: Any, varying: set[int], zero: set[int]) -> None:
        self._constants, self.varying, self._zero = constants, varying, zero

    def is_zero(self, number: int) -> bool:
        return number in self._zero or (number in self._constants and not np.any(self._constants[number]))

    def is_linear(self, number: int) -> bool:
        return number in self.varying or self.is_zero(number)

    def follow(self, steps: Sequence[Step]) -> None:
        # Forward mode differentiates these steps, so they may stop a gradient only to replace it.
        replaced = {n for step in steps if type(step.op) in _CUSTOM for n in step.inputs[: step.op.count]}  # type: ignore[attr-defined]
        for step in steps:
            op, inputs = step.op, step.inputs
            if isinstance(op, (Loop, Branch, Map)):
                self._follow_inside(step)
            elif type(op) is not ops.GetVarShape:
                is_replaced = type(op) is ops.StopGradient and step.outputs[0] in replaced
                groups = [[0]] if is_replaced else _linear_operands(op, len(inputs))
                varying = {n for n, number in enumerate(inputs) if number in self.varying}
                if type(op) in _CUSTOM:
                    varying &= {*groups[0]}
                if any(all(self.is_zero(inputs[n]) for n in group) for group in groups):
                    self._zero.update(step.outputs)
                elif any(
                    varying <= {*group} and all(self.is_linear(inputs[n]) for n in group) for group in groups
                ):
                    self.varying.update(step.outputs[:1] if type(op) is ops.CondTake else step.outputs)
                elif varying:
                    raise _NotLinear

    def _inside(self, graph: Subgraph, varying: set[int]) -> _Linearity:
        inner = _Linearity(dict(enumerate(graph.constants, graph.input_count)), {*varying}, set())
        inner.follow(graph.steps)
        return inner

    def _follow_inside(self, step: Step) -> None:
        op: Any = step.op
        inputs = step.inputs[type(op) is not Map :]
        varying = {n for n, number in enumerate(inputs) if number in self.varying}
        carried = range(1, op.carried + 1) if type(op) is Loop else ()
        while varying:
            sides = [(self._inside(graph, varying), graph.outputs) for graph in op._graphs]
            outputs = {n for inner, own in sides for n, number in enumerate(own) if number in inner.varying}
            outputs |= varying.intersection(carried)
            if varying >= outputs.intersection(carried):
                starts = [inputs[n] for n in outputs.intersection(carried)]
                starts += step.inputs[len(step.inputs) - getattr(op, "summed", 0) :]
                is_sound = all(inner.is_linear(own[n]) for inner, own in sides for n in outputs)
                if not (is_sound and all(map(self.is_linear, starts))):
                    raise _NotLinear
                self.varying.update(step.outputs[n] for n in outputs)
                return
            varying |= outputs.intersection(carried)


def is_linear(start: Bookmark, gradients: Sequence[Any], results: Sequence[Any]) -> bool:
    """Whether the steps since `start` only move, scale and add up the gradients. None stands for zeros."""
    given, found = (
        [variable_of(x).number for x in values if type(x) in (Traced, np.ndarray)]
        for values in (gradients, results)
    )
    linearity = _Linearity(current_recorder().constants, {*given}, set())
    try:
        linearity.follow(current_recorder().since(start))
    except _NotLinear:
        return False
    return all(map(linearity.is_linear, found))
