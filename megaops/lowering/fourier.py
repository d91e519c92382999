"""Fourier transforms, by the loops behind `numpy.fft`."""

from __future__ import annotations

import math

import numpy as np

from megaops import core
from megaops._opdef import Fourier
from megaops.core import Node, Shape
from megaops.core.dims import is_concrete
from megaops.core.node import DType
from megaops.core.routines import Division, Routine, call
from megaops.core.views import moved
from megaops.lowering.registry import Context, rule

# Each call of the loop makes its plan again, and takes rows in vectors.
_LEAST_ROWS = 8


def transforming(mode: str, points: int, batch: Shape, lengths: Shape, dtype: DType) -> Routine:
    """It takes rows and a factor. `lengths` are those of a row and of its transform."""
    from numpy.fft import _pocketfft_umath  # type: ignore[attr-defined]

    loop = getattr(
        _pocketfft_umath, mode.lower() + (("_n_even", "_n_odd")[points % 2] if mode == "RFFT" else "")
    )
    divisions, cost = (Division(-1, least=_LEAST_ROWS),), 10 * (1 + math.log2(points)) / points
    return Routine(loop, batch, lengths, ((0,), (), (1,)), (dtype,), divisions, cost, contiguous=())


@rule(Fourier, inputs=3)
def fourier(op: Fourier, context: Context, x: Node, count: Node, factor: Node) -> Node:
    mode, axis, points = op.mode.name, core.normalize_axis(op.axis, x.ndim), context.integer(count)
    if x.dtype.char not in ("fd" if mode == "RFFT" else "FD"):
        raise TypeError(
            f"{mode} takes {'float32 or float64' if mode == 'RFFT' else 'complex'} values, not {x.dtype}"
        )
    if factor.dtype.kind == "c":
        raise TypeError(f"the factor must be real, not {factor.dtype}")
    if not core.may_equal(core.size_of(factor.shape), 1):
        raise ValueError(f"the factor must have one element, not shape {factor.shape}")
    if is_concrete([points]) and points < 1:
        raise ValueError(f"Invalid number of FFT data points ({points}) specified.")
    if not core.may_equal(x.shape[axis], points // 2 + 1 if mode == "IRFFT" else points):
        raise ValueError(f"{mode} of {points} points cannot take axis {axis} of shape {x.shape}")
    real = np.finfo(x.dtype).dtype
    dtype = real if mode == "IRFFT" else np.promote_types(real, np.complex64)
    length = {"RFFT": points // 2 + 1, "IRFFT": points}.get(mode, x.shape[axis])
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    if not is_concrete((points, *x.shape, *factor.shape)):
        return core.placeholder(shape, dtype)
    if 0 in shape:
        return core.full(shape, 0, dtype)
    rows = moved(x, axis, x.ndim - 1)
    routine = transforming(mode, points, rows.shape[:-1], (rows.shape[-1], length), dtype)
    return moved(call(routine, rows, core.reshape(core.cast(factor, real), ()))[0], x.ndim - 1, axis)
