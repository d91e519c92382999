"""Reduce, and the ops made of reductions. Softmax and LayerNorm rely on fusion, and have no kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from megaops import core
from megaops._opdef import LayerNorm, Reduce, Softmax
from megaops.core import Node, Shape, ufunc
from megaops.core.dims import check_shape
from megaops.core.node import BOOL, FLOAT32, DType
from megaops.lowering.promotion import FLOAT16, INT32, promote_to_float, real_float, widened
from megaops.lowering.registry import Context, rule

EVERY_AXIS = 2147483647
FOLDS: dict[str, np.ufunc] = {"SUM": np.add, "PRODUCT": np.multiply, "MIN": np.minimum, "MAX": np.maximum}
_FLOAT_OUTPUTS = {"FLOAT_IO16xC32": FLOAT16, "FLOAT_O32xC32": FLOAT32, "FLOAT_O16xC32": FLOAT16}


def _mean(x: Node, axes: Sequence[int]) -> Node:
    return core.reduce(np.add, x, axes) / core.size_of(x.shape[axis] for axis in axes)


def reduction_dtypes(op: Reduce, x: Node) -> tuple[DType, DType]:
    """The dtype to compute in, and that of the result."""
    mode, data_type = op.mode.name, op.data_type.name
    if data_type in _FLOAT_OUTPUTS:
        return np.promote_types(real_float(x), FLOAT32), _FLOAT_OUTPUTS[data_type]
    if data_type != "DEFAULT":
        raise ValueError(f"data_type {data_type} is for quantised data, which is not supported")
    if mode == "MEAN":
        dtype = promote_to_float([x])
    else:
        dtype = INT32 if x.dtype == BOOL and mode not in ("MIN", "MAX") else x.dtype
    return FLOAT32 if dtype == FLOAT16 else dtype, dtype


def _fold(op: Reduce, x: Node, axes: Sequence[int]) -> Node:
    mode = op.mode.name
    working, dtype = reduction_dtypes(op, x)
    x = core.cast(x, working)
    if mode == "MEAN":
        return core.cast(_mean(x, axes), dtype)
    if mode == "SUM_SQR":
        return core.cast(core.reduce(np.add, x * x, axes), dtype)
    return core.cast(core.reduce(FOLDS[mode], x, axes), dtype)


def _fold_to_shape(op: Reduce, x: Node, shape: Shape) -> Node:
    check_shape(shape)
    aligned = (1,) * (x.ndim - len(shape)) + shape
    pairs = zip(aligned, x.shape, strict=False)
    if len(shape) > x.ndim or not all(wanted == 1 or core.may_equal(wanted, n) for wanted, n in pairs):
        raise ValueError(f"cannot reduce shape {x.shape} to {shape}")
    result = _fold(op, x, [axis for axis, wanted in enumerate(aligned) if wanted == 1])
    # An open length may yet turn out to be 1, and be reduced.
    return core.reshape(result, shape) if result.shape == aligned else core.placeholder(shape, result.dtype)


@rule(Reduce, inputs=(1, 2))
def reduce(op: Reduce, context: Context, x: Node, shape: Node | None = None) -> Node:
    x = core.strong(x)
    if op.axis == EVERY_AXIS:
        return _fold_to_shape(op, x, () if shape is None else context.integers(shape))
    if shape is not None:
        raise ValueError(f"takes an axis or a target shape, but got both axis {op.axis} and a shape")
    axes = [core.normalize_axis(op.axis, x.ndim)]
    result = _fold(op, x, axes)
    return result if op.keepdim else core.squeeze(result, axes)


@rule(Softmax)
def softmax(op: Softmax, context: Context, x: Node) -> Node:
    axes = [core.normalize_axis(op.axis, x.ndim)]
    dtype = real_float(x)
    if 0 in x.shape:
        return core.cast(x, dtype)
    x = widened(x, dtype)
    weights = ufunc(np.exp, x - core.reduce(np.maximum, x, axes))
    # One division for each row. The sum is at least 1, so its reciprocal cannot overflow.
    return core.cast(weights * (1 / core.reduce(np.add, weights, axes)), dtype)


@rule(LayerNorm, inputs=lambda op: 3 if op.affine else 1, outputs=3)
def layer_norm(op: LayerNorm, context: Context, x: Node, *affine: Node) -> tuple[Node, Node, Node]:
    if op.normalized_dim > x.ndim:
        raise ValueError(f"normalized_dim is {op.normalized_dim}, but shape {x.shape} has fewer axes")
    axes = range(x.ndim - op.normalized_dim, x.ndim)
    row = x.shape[axes.start :]
    if not core.may_equal(core.size_of(row), op.normalized_size):
        raise ValueError(f"normalized_size is {op.normalized_size}, but the last axes have shape {row}")
    dtype = real_float(x, *affine)
    x = widened(x, dtype)
    # Two passes, since mean(x^2) - mean(x)^2 cancels when the mean is large.
    mean = _mean(x, axes)
    centred = x - mean
    scale = 1 / ufunc(np.sqrt, _mean(centred * centred, axes) + op.eps)
    y = centred * scale
    if affine:
        weight, bias = (core.broadcast_to(widened(item, dtype), row) for item in affine)
        y = y * weight + bias
    # The statistics of float16 stay in float32, where the scale cannot overflow.
    return core.cast(y, dtype), core.squeeze(mean, axes), core.squeeze(scale, axes)
