"""Spells ops out in terms of the few whose partial results can be combined.

A mean of chunks' means would be wrong for uneven chunks, so it becomes a sum and one division by the
global count. Sums of float16 are widened first, as they are on one machine.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from megaops import _opdef as ops
from megaops.core import Node, normalize_axis
from megaops.core.dims import is_concrete
from megaops.distributed.selections import adds_at_indices, is_zero, writing
from megaops.distributed.values import Value
from megaops.lowering.reductions import EVERY_AXIS, FOLDS, reduction_dtypes

# Adds a step on values or constants, and gives its output.
Emit: TypeAlias = Callable[..., Value]


def _reduce(emit: Emit, op: ops.Reduce, x: Value, result: Node) -> Value:
    if op.axis == EVERY_AXIS:
        aligned = (1,) * (x.ndim - result.ndim) + result.shape
        axes = [axis for axis, n in enumerate(aligned) if n == 1]
    else:
        axes = [normalize_axis(op.axis, x.ndim)]
    mode = op.mode.name
    terms = emit(ops.TypeCvt(reduction_dtypes(op, x.node)[0]), x)
    if mode == "SUM_SQR":
        terms = emit(ops.Ufunc(np.multiply), terms, terms)
    total = emit(ops.Fold(FOLDS.get(mode, np.add), axes), terms)
    if mode == "MEAN":
        total = emit(ops.Ufunc(np.divide), total, math.prod(x.shape[axis] for axis in axes))
    return emit(ops.Reshape(), emit(ops.TypeCvt(result.dtype), total), np.array(result.shape, np.int64))


def _softmax(emit: Emit, x: Value, axis: int, result: Node) -> Value:
    x = emit(ops.TypeCvt(np.promote_types(result.dtype, np.float32)), x)
    shifted = emit(ops.Ufunc(np.subtract), x, emit(ops.Fold(np.maximum, [axis]), x))
    weights = emit(ops.Ufunc(np.exp), shifted)
    shares = emit(ops.Ufunc(np.divide), weights, emit(ops.Fold(np.add, [axis]), weights))
    return emit(ops.TypeCvt(result.dtype), shares)


def _adds_from_chunks(op: Any, inputs: Sequence[Value], result: Node) -> bool:
    axes = writing(op, inputs, [result])
    return any(
        pattern and label is not None and label not in axes.outputs[0]
        for x, labels in zip(inputs, axes.inputs, strict=True)
        for pattern, label in zip(x.patterns, labels, strict=True)
    )


def _added_to_zeros(emit: Emit, op: Any, x: Value, *rest: Value) -> Value:
    # Only a negative zero leaves every number as it is.
    zero = np.array(complex(-0.0, -0.0) if x.node.dtype.kind == "c" else -0.0).astype(x.node.dtype)
    zeros = emit(ops.Broadcast(), zero, np.array(x.shape, np.int64))
    return emit(ops.Ufunc(np.add), x, emit(op, zeros, *rest))


def rewrite(emit: Emit, op: ops.OpDef, inputs: Sequence[Value], result: Node) -> Value | None:
    """The value of `result` by other steps, or None if the op is to stay."""
    if not inputs or not is_concrete(result.shape) or not all(is_concrete(x.shape) for x in inputs):
        return None
    x = inputs[0]
    if isinstance(op, ops.Reduce):
        return _reduce(emit, op, x, result)
    if isinstance(op, ops.Dot):
        return emit(ops.MatrixMul(), *inputs)
    if isinstance(op, ops.Softmax) and x.patterns[op.axis]:
        return _softmax(emit, x, normalize_axis(op.axis, x.ndim), result)
    if result.dtype == np.float16 and (
        isinstance(op, (ops.MatrixMul, ops.BatchedMatrixMul))
        or (isinstance(op, ops.Fold) and op.ufunc in (np.add, np.multiply))
    ):
        widened = [emit(ops.TypeCvt("float32"), operand) for operand in inputs]
        return emit(ops.TypeCvt("float16"), emit(op, *widened))
    if adds_at_indices(op) and not is_zero(x) and 0 not in x.shape and _adds_from_chunks(op, inputs, result):
        return _added_to_zeros(emit, op, *inputs)
    return None
