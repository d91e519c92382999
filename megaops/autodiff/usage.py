"""Carries back through one step which elements the result uses. `cotangents.py` has the two ways to say it.

A variable is *exposed* if some step between it and the tape's inputs could turn a zero gradient into NaN.
No other variable needs to know, so slices of parameters cost nothing more.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from megaops import _opdef as ops
from megaops.autodiff.cotangents import UNUSED, Added, Marked, Masked, as_masked, dense, with_marks
from megaops.autodiff.helpers.shapes import spread
from megaops.autodiff.state import gradient_state
from megaops.graph.slicing import VIEWS
from megaops.trace.array import Traced

# From a step's operands and the gradients of its results to those of the operands.
Pull: TypeAlias = Callable[[list[Traced], list[Any]], list[Any]]

_PASSING = (ops.Identity, ops.TypeCvt, ops.Require, ops.RequireInRange)
_ELEMENTWISE = (*_PASSING, ops.Ufunc, ops.Elemwise, ops.PythonArithmetic, ops.Where, ops.ComplexPart)
# Their rules fill in zeros for elements that no result has.
_DROPPING = (ops.IndexingSetMultiAxisVec, ops.IndexingSetOneHot, ops.Split, ops.CondTake)
# Their rules only move gradients about, and add them up.
_MOVING = (
    *(*VIEWS, *_DROPPING, *_PASSING, ops.Copy, ops.Expect),
    *(ops.Broadcast, ops.Concat, ops.Windows, ops.OverlapAdd, ops.Padding, ops.Cumsum),
    *(ops.SetSubtensor, ops.IncrSubtensor, ops.IndexingMultiAxisVec, ops.IndexingIncrMultiAxisVec),
    *(ops.IndexingOneHot, ops.Sort, ops.Argsort, ops.TopK),
)
# Their rules look at the marks, since vectors whose values repeat have no derivative.
_READING_MARKS = (ops.Eigh, ops.SVD, ops.Eig)
# They treat each matrix of a stack apart.
_ON_STACKS = (*_READING_MARKS, ops.MatrixInverse, ops.Cholesky, ops.Determinant, ops.LogDeterminant, ops.QR)
# They treat each column of the second operand apart.
_SOLVING = (ops.Solve, ops.TriangularSolve, ops.BandedSolve)


def only_moves(op: Any) -> bool:
    return isinstance(op, _MOVING) or getattr(op, "ufunc", None) is np.add


def is_harmless(op: Any) -> bool:
    """Whether a zero gradient passes through it, whatever its operands hold."""
    return only_moves(op) or type(op) is ops.Where or getattr(op, "ufunc", None) in (np.subtract, np.negative)


def restricted(gradient: Any, mask: Traced | None) -> Any:
    if gradient is None or mask is None or (isinstance(gradient, tuple) and type(gradient) is not Masked):
        return gradient
    return (
        Masked(gradient.value, gradient.mask & mask) if type(gradient) is Masked else Masked(gradient, mask)
    )


def _as_marked(gradient: Any) -> Any:
    if type(gradient) is Added:
        return Added(gradient.op, (Marked(gradient.operands[0]), *gradient.operands[1:]))
    return Marked(gradient) if type(gradient) is Traced else gradient


def _with_marks(pull: Pull, inputs: list[Traced], arriving: Sequence[Any]) -> list[Any]:
    state = gradient_state()
    state.unused = UNUSED
    try:
        return pull(inputs, [None if g is None else with_marks(g) for g in arriving])
    finally:
        state.unused = 0.0


def _through_elementwise(pull: Pull, inputs: list[Traced], arriving: Sequence[Any]) -> list[Any]:
    reached = [as_masked(g) for g in arriving if g is not None]
    mask = functools.reduce(operator.or_, (g.mask for g in reached))
    values = [g and (g.value if len(reached) == 1 else dense(g)) for g in arriving]
    return [restricted(g, mask) for g in pull(inputs, values)]


def _through_product(
    op: Any, pull: Pull, inputs: list[Traced], out: Traced, g: Any, is_suspect: Sequence[bool]
) -> tuple[list[Any], list[Any]]:
    """An unused row of one factor must not meet the zeros that stand for it in the other's gradient."""
    (a, b), used = inputs, spread(as_masked(g).mask, out)
    used = used[..., None] if b.ndim == 1 else used
    used = used[..., None, :] if a.ndim == 1 else used
    masks = []
    for x, axis, is_transposed in (a, -1, op.transposeA), (b, -2, op.transposeB):
        mask = used.any((*range(used.ndim - max(x.ndim, 2)), axis), keepdims=True)
        mask = mask[(0,) * (used.ndim - x.ndim)]
        masks.append(mask.mT if is_transposed and x.ndim > 1 else mask)
    clean: Any = [
        np.where(mask, x, 0) if it else x for x, mask, it in zip(inputs, masks, is_suspect, strict=True)
    ]
    return pull(clean, [dense(g)]), masks


def _through_scan(op: Any, pull: Pull, x: Any, g: Any) -> list[Any]:
    """An element is used if a running total from it on is."""
    backwards = np.flip(spread(as_masked(g).mask, x), op.axis)
    used: Any = np.flip(np.logical_or.accumulate(backwards, op.axis), op.axis)
    clean: Any = np.where(used, x, 1)
    return [restricted(pull([clean], [dense(g)])[0], used)]


def _masks_for(op: Any, inputs: list[Traced], outputs: list[Traced], arriving: Sequence[Any]) -> list[Any]:
    """Where nothing finer is known, all elements of an operand are used if any of a result is."""
    masks = []
    for g, y in zip(arriving, outputs, strict=True):
        if g is not None:
            used = spread(as_masked(g).mask, y)
            if isinstance(op, _ON_STACKS):
                masks.append(used.any(tuple(range(inputs[0].ndim - 2, y.ndim)))[..., None, None])
            elif isinstance(op, _SOLVING) and y.ndim == 2:
                return [used.any(), used.any(0, keepdims=True)]
            else:
                masks.append(used.any(op.axis, keepdims=True) if type(op) is ops.Fourier else used.any())
    return [functools.reduce(operator.or_, masks)] * len(inputs)


def pull_used(
    op: Any,
    pull: Pull,
    inputs: list[Traced],
    outputs: list[Traced],
    arriving: Sequence[Any],
    is_exposed: Sequence[bool],
    is_active: Sequence[bool],
) -> list[Any]:
    """For an op of the schema. The gradient of an operand that is exposed says where it is used."""
    kinds, may_mark = {type(g) for g in arriving if g is not None}, gradient_state().may_mark
    if is_harmless(op) and not any(is_exposed):
        return pull(inputs, [*map(dense, arriving)])
    if may_mark and isinstance(op, _DROPPING):
        return [*map(_as_marked, _with_marks(pull, inputs, arriving))]
    is_elementwise = isinstance(op, _ELEMENTWISE) or (type(op) is ops.Fold and not only_moves(op))
    if Traced not in kinds and is_elementwise and not (kinds == {Marked} and only_moves(op)):
        return _through_elementwise(pull, inputs, arriving)
    if kinds == {Traced} or not may_mark:
        return pull(inputs, [*map(dense, arriving)])
    if only_moves(op):
        return [*map(_as_marked, _with_marks(pull, inputs, arriving))]
    if isinstance(op, (ops.MatrixMul, ops.BatchedMatrixMul)):
        # What is neither exposed nor data is a parameter, and a copy of it would only cost time.
        is_suspect = [exposed or not active for exposed, active in zip(is_exposed, is_active, strict=True)]
        gradients, masks = _through_product(op, pull, inputs, outputs[0], arriving[0], is_suspect)
        return [
            restricted(g, mask) if it else g for g, mask, it in zip(gradients, masks, is_exposed, strict=True)
        ]
    if type(op) is ops.Scan:
        return _through_scan(op, pull, inputs[0], arriving[0])
    if isinstance(op, _READING_MARKS):
        gradients = _with_marks(pull, inputs, arriving)
    else:
        gradients = pull(inputs, [*map(dense, arriving)])
    if Traced in kinds:
        return gradients
    return [*map(restricted, gradients, _masks_for(op, inputs, outputs, arriving))]
