"""Fourier transforms, on arrays whose last axis holds a real part and perhaps an imaginary one."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops.onnx import arrays
from megaops.onnx.arrays import arange, is_known, items_of, known, length, scalar, shape_of, where
from megaops.onnx.operators.resampling import counting
from megaops.onnx.operators.table import operator
from megaops.onnx.tensors import dtype_of
from megaops.onnx.values import traced


@traced
def _transform(x: Any, count: Any, *, axis: int, inverse: int, onesided: int) -> Any:
    signal = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
    count = None if count is None else int(count) if type(count) is np.ndarray else count.item()
    if inverse and onesided:
        return np.fft.irfft(signal, count, axis)[..., None].astype(x.dtype)
    y = (np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft)(signal, count, axis)
    return np.stack([y.real, y.imag], -1).astype(x.dtype)


@operator("DFT")
def fourier(x: Any, count: Any = None, axis: Any = None, *, inverse: int, onesided: int) -> Any:
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis must have the fixed length 1 or 2, not {x.shape[-1]}")
    options, count = {"inverse": inverse, "onesided": onesided}, None if count is None else scalar(count)
    if is_known(axis):
        return _transform(
            x, count, axis=arrays.as_axis(-2 if axis is None else items_of(axis)[0], x.ndim), **options
        )
    lines, is_marked = arrays.around(x, axis)
    parts = arrays.reshape(
        lines, [*arrays.lengths(lines, slice(2)), length(lines, 2) // x.shape[-1], x.shape[-1]]
    )
    y = _transform(parts, count, axis=1, **options)
    return arrays.reshape(
        y, arrays.vector_of([*items_of(where(is_marked, length(y, 1), shape_of(x))[:-1]), y.shape[-1]])
    )


@operator("STFT")
def short_time_fourier(signal: Any, step: Any, window: Any = None, size: Any = None, *, onesided: int) -> Any:
    size = (
        known(scalar(size))
        if size is not None
        else length(signal, 1)
        if window is None
        else length(window, 0)
    )
    signal, step = signal if signal.ndim == 3 else signal[:, :, None], scalar(step)
    frames = signal[:, (arange((length(signal, 1) - size) // step + 1) * step)[:, None] + arange(size)]
    # Vocoders take the phase of every bin, and float32 rounds the faint ones to 0 / 0.
    wide = (frames if window is None else frames * window[:, None]).astype(np.float64)
    return fourier(wide, inverse=0, onesided=onesided).astype(signal.dtype)


@operator("MelWeightMatrix")
@traced
def mel_weights(bins: Any, size: Any, rate: Any, low: Any, high: Any, *, output_datatype: int) -> Any:
    low, high = (2595 * np.log10(1 + edge / 700) for edge in (low, high))
    hertz = 700 * (10 ** ((low + counting(bins + 2) * ((high - low) / (bins + 2))) / 2595) - 1)
    edges, lines = (size + 1) * hertz // rate, counting(size // 2 + 1)[:, None]
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (lines - left) / (peak - left), (right - lines) / (right - peak)
    weights = np.where(
        lines == peak,
        1,
        np.where((lines > left) & (lines < right), np.where(lines < peak, rising, falling), 0),
    )
    return weights.astype(dtype_of(output_datatype))
