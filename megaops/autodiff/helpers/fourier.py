"""Helpers for the gradients of Fourier transforms."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._opdef import Arange, Fourier
from megaops.autodiff.helpers import Shaped
from megaops.trace.array import Traced, apply, cast, reshaped


def transformed_back(op: Fourier, g: Any, x: Shaped, points: Traced, factor: Traced) -> Any:
    """The matrix of a complex transform is symmetric. In a real one, most frequencies stand for two."""
    mode, axis = op.mode.name, op.axis
    if mode in ("FFT", "IFFT"):
        return apply(op, g, points, factor)
    frequencies = reshaped(
        apply(Arange(), (g if mode == "RFFT" else x).shape[axis]), (-1, *[1] * (g.ndim - 1 - axis))
    )
    is_paired: Any = (frequencies != 0) & (2 * frequencies != points)
    counts = cast(is_paired, np.finfo(g.dtype).dtype) + 1
    if mode == "RFFT":
        return apply(Fourier("IRFFT", axis), np.conjugate(g) * (1 / counts), points, factor)
    return np.conjugate(apply(Fourier("RFFT", axis), g, points, factor)) * counts
