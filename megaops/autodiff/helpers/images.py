"""Helpers for the gradients of convolution, pooling and BatchNorm."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import (
    AdaptivePooling,
    BatchNorm,
    Convolution,
    ConvolutionBackwardData,
    ConvolutionBackwardFilter,
    Pooling,
    PoolingDerivative,
)
from megaops.autodiff.helpers import Shaped
from megaops.lowering.batch_norm import averaged_axes
from megaops.trace.array import Traced, apply, cast, shape_operand

_SLIDING = ("mode", "format", "pad_h", "pad_w", "stride_h", "stride_w")


def _parameters(op: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(op, name) for name in names}


def _convolving(op: Any) -> dict[str, Any]:
    return _parameters(op, *_SLIDING, "dilate_h", "dilate_w", "sparse")


def convolved(op: Any, x: Traced, w: Traced) -> Traced:
    return apply(Convolution(**_convolving(op)), x, w)


def convolved_back(op: Any, w: Traced, dy: Traced, x: Shaped) -> Traced:
    return apply(ConvolutionBackwardData(**_convolving(op)), w, dy, shape_operand(x.shape))


def correlated(op: Any, x: Traced, dy: Traced, w: Shaped) -> Traced:
    return apply(ConvolutionBackwardFilter(**_convolving(op)), x, dy, shape_operand(w.shape))


def unpooled(op: Pooling | AdaptivePooling, x: Traced, y: Traced, g: Traced) -> Traced:
    if isinstance(op, AdaptivePooling):
        return apply(PoolingDerivative(op.mode, format=op.format, adaptive=True, transposed=True), x, y, g)
    return apply(
        PoolingDerivative(**_parameters(op, *_SLIDING, "window_h", "window_w"), transposed=True), x, y, g
    )


def transpose_of(op: PoolingDerivative) -> PoolingDerivative:
    other = copy.copy(op)
    other.transposed = not op.transposed
    return other


def with_four_axes(x: Any) -> Any:
    return x if x is None or x.ndim == 4 else x[(..., *[None] * (4 - x.ndim))]


def with_axes_of(g: Any, x: Shaped) -> Any:
    return g if g is None or x.ndim == 4 else g[(..., *[0] * (4 - x.ndim))]


def _by_statistics(
    op: BatchNorm, gradients: Sequence[Any], normalized: Traced, scale: Traced, weight: Traced
) -> tuple[Any, Any]:
    """The gradients of the mean and the variance that BatchNorm normalised with."""
    *_, g_mean, g_scale, _, g = gradients
    by_mean = np.zeros_like(scale) if g_mean is None else g_mean
    by_log_scale = np.zeros_like(scale) if g_scale is None else g_scale * scale
    if g is not None:
        g, axes = cast(g, scale.dtype), averaged_axes(op)
        by_mean = by_mean - np.sum(g, axes, keepdims=True) * weight * scale
        by_log_scale = by_log_scale + np.sum(g * normalized, axes, keepdims=True) * weight
    return by_mean, by_log_scale * scale * scale * -0.5


def batch_norm_by_input(
    op: BatchNorm, gradients: Sequence[Any], normalized: Traced, scale: Traced, weight: Traced
) -> Any:
    direct = None if gradients[-1] is None else gradients[-1] * (scale * weight)
    if op.fwd_mode.name == "INFERENCE":
        return direct
    by_mean, by_variance = _by_statistics(op, gradients, normalized, scale, weight)
    count = math.prod(normalized.shape[axis] for axis in averaged_axes(op))
    by_squares = by_variance / count
    g_new_mean, g_new_variance = gradients[:-4] or (None, None)
    if g_new_mean is not None:
        by_mean = by_mean + g_new_mean * op.avg_factor
    if g_new_variance is not None:
        by_squares = by_squares + g_new_variance * op.avg_factor / (count - 1)
    indirect = by_mean / count + normalized * (2 * by_squares / scale)
    return indirect if direct is None else direct + indirect


def batch_norm_by_running(
    op: BatchNorm, gradients: Sequence[Any], normalized: Traced, scale: Traced, weight: Traced
) -> Sequence[Any]:
    if op.fwd_mode.name == "INFERENCE":
        return _by_statistics(op, gradients, normalized, scale, weight)
    return [None if g is None else g * (1 - op.avg_factor) for g in gradients[:-4]]
