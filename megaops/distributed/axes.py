"""For each op, which axes it can work on chunk by chunk. An op that is not here needs its inputs whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.core import Node, Shape, normalize_axis
from megaops.core.dims import is_concrete
from megaops.distributed.selections import reading, writing
from megaops.distributed.values import Axes, Labels, Measure, Value


def whole(inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    return Axes([[None] * x.ndim for x in inputs], [[None] * y.ndim for y in results])


def _elementwise(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    return Axes([range(-x.ndim, 0) for x in inputs], [range(-y.ndim, 0) for y in results], light=True)


def _broadcast(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    operands = [inputs[0], Value.whole(results[0], measure=Measure.SHAPE)]
    return _elementwise(op, operands, results)._replace(local=(ops.Broadcast(), operands))


def _by_elements_before(shape: Shape) -> Labels:
    return [math.prod(shape[:axis]) for axis in range(len(shape))]


def _reshape(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes | None:
    """Two axes start at the same elements if the axes before them have the same size."""
    x, y = inputs[0], results[0]
    if 0 in y.shape:
        return None
    old, new = _by_elements_before(x.shape), _by_elements_before(y.shape)
    shared = [label if label in old else None for label in new]
    operands = [x, Value.whole(y, measure=Measure.SHAPE)]
    return Axes([old, shared], [shared], light=True, local=(ops.Reshape(), operands))


def _dimshuffle(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    return Axes([range(inputs[0].ndim)], [op.pattern], light=True)


def _all_but(axis: int, rank: int) -> list[int | None]:
    return [None if other == normalize_axis(axis, rank) else other for other in range(rank)]


def _along_axis(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    """The first input is needed whole along `op.axis`. The results may have further axes at the end."""
    labels = _all_but(op.axis, inputs[0].ndim)
    return Axes(
        [labels, *whole(inputs[1:], ()).inputs],
        [labels + [None] * (y.ndim - len(labels)) for y in results],
        light=isinstance(op, (ops.Split, ops.Windows)),
    )


def _concat(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    labels = _all_but(op.axis, results[0].ndim)
    return Axes([labels] * len(inputs), [labels], light=True)


def _stacked(rank: int) -> Callable[[Any, Sequence[Value], Sequence[Node]], Axes]:
    """For an op that treats the last `rank` axes of its first input, and only repeats along the others."""

    def rule(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
        stack = range(inputs[0].ndim - rank)
        first, *outputs = ([*stack, *[None] * (x.ndim - len(stack))] for x in (inputs[0].node, *results))
        return Axes([first, *whole(inputs[1:], ()).inputs], outputs)

    return rule


def _layer_norm(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    return _stacked(op.normalized_dim)(op, inputs, results)


def _fold(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    axes = range(inputs[0].ndim)
    return Axes([axes], [[None if axis in op.axes else axis for axis in axes]], op.ufunc)


def _product(op: Any, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    def labels(x: Value, last: list[str], transposed: bool) -> Labels:
        return ["inner"] if x.ndim == 1 else [*range(2 - x.ndim, 0), *(last[::-1] if transposed else last)]

    a, b = inputs
    kept = ["rows"] * (a.ndim > 1) + ["columns"] * (b.ndim > 1)
    operands = [labels(a, ["rows", "inner"], op.transposeA), labels(b, ["inner", "columns"], op.transposeB)]
    return Axes(operands, [[*range(len(kept) - results[0].ndim, 0), *kept]], np.add)


_RULES: dict[type, Callable[[Any, Sequence[Value], Sequence[Node]], Axes | None]] = {
    **dict.fromkeys((ops.Ufunc, ops.Elemwise, ops.ElemwiseMultiType, ops.TypeCvt, ops.Where), _elementwise),
    **dict.fromkeys((ops.Identity, ops.Copy, ops.ComplexPart, ops.Require, ops.RequireInRange), _elementwise),
    # These two come here only with Python numbers.
    **dict.fromkeys((ops.Expect, ops.PythonArithmetic), _elementwise),
    ops.IsUsed: _elementwise,
    ops.Broadcast: _broadcast,
    **dict.fromkeys((ops.Reshape, ops.AddAxis, ops.RemoveAxis), _reshape),
    ops.Dimshuffle: _dimshuffle,
    ops.Concat: _concat,
    **dict.fromkeys((ops.Split, ops.Windows, ops.Scan, ops.Sort, ops.ArgExtreme, ops.Softmax), _along_axis),
    **dict.fromkeys((ops.Argmax, ops.Argmin, ops.Cumsum, ops.Fourier), _along_axis),
    **dict.fromkeys((ops.Argsort, ops.TopK), _stacked(1)),
    **dict.fromkeys((ops.MatrixInverse, ops.SVD, ops.Cholesky, ops.Eigh, ops.Determinant), _stacked(2)),
    **dict.fromkeys((ops.Convolution, ops.Pooling, ops.AdaptivePooling), _stacked(3)),
    **dict.fromkeys((ops.QR, ops.Eig), _stacked(2)),
    ops.LayerNorm: _layer_norm,
    ops.Fold: _fold,
    **dict.fromkeys((ops.MatrixMul, ops.BatchedMatrixMul), _product),
    **dict.fromkeys((ops.Subtensor, ops.IndexingMultiAxisVec), reading),
    **dict.fromkeys((ops.SetSubtensor, ops.IncrSubtensor, ops.UfuncAt), writing),
    **dict.fromkeys((ops.IndexingSetMultiAxisVec, ops.IndexingIncrMultiAxisVec), writing),
}


def axes_for(op: ops.OpDef, inputs: Sequence[Value], results: Sequence[Node]) -> Axes:
    rule = _RULES.get(type(op))
    # A length that depends on data is known only to the one task that has all of that data.
    concrete = all(is_concrete(x.shape) for x in inputs) and all(is_concrete(y.shape) for y in results)
    axes = rule(op, inputs, results) if rule and concrete else None
    if axes is None:
        return whole(inputs, results)

    def long(shape: Shape, labels: Labels) -> Labels:
        """An axis of length 1 broadcasts, and so matches no chunks."""
        return [None if n == 1 else label for n, label in zip(shape, labels, strict=True)]

    outputs = [long(y.shape, labels) for y, labels in zip(results, axes.outputs, strict=True)]
    operands = [
        [label if axes.combine or label in outputs[0] else None for label in long(x.shape, labels)]
        for x, labels in zip(axes.local[1] if axes.local else inputs, axes.inputs, strict=True)
    ]
    return axes._replace(inputs=operands, outputs=outputs)
