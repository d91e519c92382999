"""Operators that normalise."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx.arrays import aligned, along, as_axis, flat, length, reshape, shape_of, where, widened
from megaops.onnx.operators.reductions import reduce
from megaops.onnx.operators.shapes import padded
from megaops.onnx.operators.table import one_of, operator
from megaops.onnx.values import apply


def _moments(x: Any, axes: Iterable[int]) -> tuple[Any, Any]:
    mean = reduce("Mean", x, axes := [*axes])
    return mean, reduce("Mean", np.square(x - mean), axes)


@operator("LayerNormalization")
def layer_norm(
    x: Any, scale: Any, bias: Any = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Any, ...]:
    mean, variance = _moments(wide := widened(x), range(as_axis(axis, x.ndim), x.ndim))
    factor = 1 / np.sqrt(variance + epsilon)
    y = ((wide - mean) * factor).astype(x.dtype) * scale
    return y if bias is None else y + bias, mean.astype(np.float32), factor.astype(np.float32)


@operator("BatchNormalization")
def batch_norm(
    x: Any,
    *parameters: Any,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    is_test: int = 1,
    spatial: int = 1,
    wanted: Sequence[bool],
) -> tuple[Any, ...]:
    """Before opset 14, a node was for training if it had more than one output."""
    wide = widened(x)
    scale, bias, mean, variance = (aligned(item.astype(wide.dtype), 1, max(x.ndim, 2)) for item in parameters)
    statistics = []
    if training_mode or any(wanted[1:]):
        mean, variance = _moments(wide, [0, *range(2, x.ndim)] if spatial else [0])
        for old, new in zip(parameters[2:], (mean, variance), strict=True):
            statistics.append(old * momentum + reshape(new, shape_of(old)).astype(old.dtype) * (1 - momentum))
    factor = scale / np.sqrt(variance + epsilon)
    y = (wide - mean) * factor + bias if statistics else wide * factor + (bias - mean * factor)
    return y.astype(x.dtype), *statistics


@operator("InstanceNormalization")
def instance_norm(x: Any, scale: Any, bias: Any, *, epsilon: float) -> Any:
    return apply(ops.InstanceNorm(eps=epsilon), x, flat(scale), flat(bias))


@operator("LpNormalization")
def unit_length(x: Any, *, axis: int, p: int) -> Any:
    norm = reduce(one_of({1: "L1", 2: "L2"}, "p", p), x, [axis])
    return where(norm == 0, 0, x / norm)


@operator("LRN")
def local_response(x: Any, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    if size % 2:
        return apply(ops.LRN(size, bias, alpha / size, beta), x)
    before, after = ([0, n, *[0] * (x.ndim - 2)] for n in (size // 2 - 1, size // 2))
    squares, channels = padded(x * x, before, after), length(x, 1)
    return (
        x
        / (bias + alpha / size * sum(along(squares, 1, slice(n, n + channels)) for n in range(size))) ** beta
    )
