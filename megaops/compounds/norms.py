"""Normalisation over groups of channels, over any run of axes, and over neighbouring channels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import EVERY, checked, compound, only, shaped, with_rank
from megaops.compounds.windows import Sliding, windows
from megaops.lowering.batch_norm import averaged_axes


def _moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """The mean, `x` less that, and the variance."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    return mean, centred, (centred * centred).mean(axes, keepdims=True)


def _count_inputs(op: Any) -> int:
    return 3 if op.affine else 1


@compound(ops.GroupNorm, inputs=_count_inputs, outputs=3, floats=EVERY)
@compound(ops.InstanceNorm, inputs=_count_inputs, outputs=3, floats=EVERY)
def group_norm(op: ops.GroupNorm | ops.InstanceNorm, x: Any, *affine: Any) -> tuple[Any, ...]:
    if x.ndim < 2:
        raise ValueError(f"x must have at least 2 axes, not {x.ndim}")
    is_last = only(op, "format", "NCHW", "NHWC") == "NHWC"
    x = np.moveaxis(x, -1, 1) if is_last else x
    batch, channels, *rest = x.shape
    groups, size = (op.group, channels // op.group) if type(op) is ops.GroupNorm else (channels, 1)
    x = checked(x, groups * size == channels, f"the number of channels must be a multiple of {op.group}")
    mean, centred, variance = _moments(x.reshape(batch, groups, size, *rest), tuple(range(2, x.ndim + 1)))
    scale = 1 / np.sqrt(variance + op.eps)
    if affine:
        weight, bias = (
            shaped(np.ravel(item), name, channels).reshape(groups, size, *[1] * len(rest))
            for item, name in zip(affine, ("the weight", "the bias"), strict=True)
        )
    y = (centred * (scale * weight) + bias if affine else centred * scale).reshape(x.shape)
    return (
        np.moveaxis(y, 1, -1) if is_last else y,
        mean.reshape(batch, groups),
        variance.reshape(batch, groups),
    )


@compound(ops.GeneralNorm, inputs=_count_inputs, outputs=3, floats=EVERY)
def general_norm(op: ops.GeneralNorm, x: Any, *affine: Any) -> tuple[Any, ...]:
    if not op.axis_start < op.axis_end <= x.ndim:
        raise ValueError(f"axes {op.axis_start} up to {op.axis_end} are not some of the {x.ndim} of x")
    axes = tuple(range(op.axis_start, op.axis_end))
    mean, centred, variance = _moments(x, axes)
    scale = 1 / np.sqrt(variance + op.eps)
    y, spread = centred * scale, (..., *[None] * (x.ndim - op.axis_end))
    if affine:
        lengths = x.shape[op.axis_start : op.axis_end]
        y = (
            y * shaped(affine[0], "the weight", *lengths)[spread]
            + shaped(affine[1], "the bias", *lengths)[spread]
        )
    return y, mean.squeeze(axes), scale.squeeze(axes)


@compound(ops.LRN, floats=EVERY)
def local_response(op: ops.LRN, x: Any) -> Any:
    if op.n % 2 == 0:
        raise ValueError(f"n must be odd, not {op.n}")
    if x.ndim < 2:
        raise ValueError(f"x must have at least 2 axes, not {x.ndim}")
    near = windows(x, 1, [Sliding(op.n, op.n // 2)])
    base = op.k + op.alpha * sum(near[..., tap] ** 2 for tap in range(op.n))
    # Nearly every network has this power, and two roots are quicker.
    return x / np.sqrt(base * np.sqrt(base)) if op.beta == 0.75 else x * base**-op.beta


@compound(ops.BatchNormBackward, inputs=(5, 6), outputs=3, floats=slice(5))
def batch_norm_backward(
    op: Any, x: Any, dy: Any, mean: Any, scale: Any, weight: Any, reserve: Any = None
) -> tuple[Any, ...]:
    axes, dy = averaged_axes(op), shaped(dy, "dy", *with_rank(x, "x", 4).shape)
    lengths = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    mean, scale, weight = (
        shaped(item, "each statistic and the scale", *lengths) for item in (mean, scale, weight)
    )
    normalized, count = (x - mean) * scale, math.prod(x.shape[axis] for axis in axes)
    by_weight, by_bias = (dy * normalized).sum(axes, keepdims=True), dy.sum(axes, keepdims=True)
    if op.fwd_mode.name == "TRAINING":
        dy = dy - (by_bias + normalized * by_weight) / count
    return by_weight, by_bias, dy * (scale * weight)
