"""BatchNorm, as a composition that relies on fusion."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import BatchNorm
from megaops.core import Dim, Node, ufunc
from megaops.lowering.promotion import real_float, widened
from megaops.lowering.registry import Context, rule

_NAMES = ("the scale", "the bias", "the running mean", "the running variance")


def averaged_axes(op: BatchNorm) -> tuple[int, ...]:
    return tuple(axis for axis, letter in enumerate(op.param_dim.name.removeprefix("DIM_")) if letter == "1")


def _count_outputs(op: BatchNorm, input_count: int) -> int:
    if input_count == 4:
        raise ValueError("takes 3 or 5 inputs, not 4")
    return 6 if input_count == 5 and op.fwd_mode.name == "TRAINING" else 4


@rule(BatchNorm, inputs=lambda op: (3, 5) if op.fwd_mode.name == "TRAINING" else 5, outputs=_count_outputs)
def batch_norm(op: BatchNorm, context: Context, x: Node, *parameters: Node) -> list[Node]:
    if not 2 <= x.ndim <= 4:
        raise ValueError(f"x must have 2 to 4 axes, not shape {x.shape}")
    added = range(x.ndim, 4)
    x = core.expand_dims(x, added)
    axes = averaged_axes(op)
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    for name, item in zip(_NAMES, parameters, strict=False):
        if core.unify(item.shape, shape) is None:
            raise ValueError(
                f"with param_dim {op.param_dim.name}, {name} must have shape {shape}, not {item.shape}"
            )
    dtype = real_float(x, *parameters)
    # Half-precision images usually come with float32 parameters, and stay as they are.
    result_dtype = x.dtype if (x.dtype, dtype) == (np.float16, np.float32) else dtype
    x, weight, shift, *running = (widened(item, dtype) for item in (x, *parameters))
    updated = []
    if op.fwd_mode.name == "INFERENCE":
        mean, variance = running
        centred = x - mean
    else:
        count = core.size_of(x.shape[axis] for axis in axes)
        mean = core.reduce(np.add, x, axes) / count
        centred = x - mean
        squares = core.reduce(np.add, centred * centred, axes)
        variance = squares / count
        unbiased = squares / (count if isinstance(count, Dim) else max(count - 1, 0))
        updated = [
            old * (1 - op.avg_factor) + new * op.avg_factor
            for old, new in zip(running, (mean, unbiased), strict=False)
        ]
    scale = 1 / ufunc(np.sqrt, variance + op.epsilon)
    y = core.squeeze(core.cast(centred * (scale * weight) + shift, result_dtype), added)
    # The statistics of float16 stay in float32, where the scale cannot overflow.
    return [*updated, mean, scale, core.full((0,), 0, np.uint8), y]
