"""`scipy.fft`. The number of `workers`, and leave to overwrite the input, change no result."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from megaops.numpy_api.functions.arguments import as_axes
from megaops.numpy_api.functions.common import as_inexact
from megaops.numpy_api.functions.complex_parts import from_parts
from megaops.numpy_api.functions.fourier import lengths_and_axes, power_for, with_points
from megaops.scipy_api.registry import implements
from megaops.trace.array import cast
from megaops.trace.concrete import made_real
from megaops.trace.refusals import refusal


def _operand(x: Any, workers: Any) -> Any:
    if made_real(workers) == 0:
        raise ValueError("workers must not be zero")
    x = as_inexact(x)
    return cast(x, np.promote_types(x.dtype, np.float32))


def _axes_for(x: Any, s: Any, axes: Any) -> tuple[Any, tuple[int, ...]]:
    """The lengths too. Each may be one number."""
    s = s if s is None or np.iterable(s) else [s]
    axes = as_axes(range(x.ndim)[-len(s) if s is not None else 0 :] if axes is None else axes, x.ndim)
    return s, axes


def _along_one_axis(
    name: str,
    x: Any,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
) -> Any:
    return getattr(np.fft, name)(_operand(x, workers), n, axis, norm)


def _along_several_axes(
    name: str,
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
) -> Any:
    x = _operand(x, workers)
    return getattr(np.fft, f"{name}n")(x, *_axes_for(x, s, axes), norm)


def _along_two_axes(name: str, x: Any, s: Any = None, axes: Any = (-2, -1), *args: Any, **kwargs: Any) -> Any:
    return _along_several_axes(name, x, s, axes, *args, **kwargs)


for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(f"fft.{_name}2")(functools.partial(_along_two_axes, _name))
    implements(f"fft.{_name}n")(functools.partial(_along_several_axes, _name))
for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(f"fft.{_name}")(functools.partial(_along_one_axis, _name))
implements("fft.fftshift")(lambda x, axes=None: np.fft.fftshift(x, axes))
implements("fft.ifftshift")(lambda x, axes=None: np.fft.ifftshift(x, axes))
implements("fft.fftfreq")(lambda n, d=1.0: np.fft.fftfreq(n, d))
implements("fft.rfftfreq")(lambda n, d=1.0: np.fft.rfftfreq(n, d))


def _turns(x: Any, angles: Any) -> Any:
    return np.exp(1j * np.pi * angles).astype(np.result_type(x.dtype, 1j))


def _cosine_sums(x: Any, kind: int) -> Any:
    """Along the last axis, with no factor. Types 2 and 3 are by Makhoul's reordering."""
    n = x.shape[-1]
    half = np.arange(n // 2 + 1)
    if kind == 1:
        return np.fft.rfft(np.concatenate([x, x[..., -2:0:-1]], -1)).real
    if kind == 2:
        spectrum = np.fft.rfft(np.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1)) * (
            2 * _turns(x, -half / (2 * n))
        )
        return np.concatenate([spectrum.real, -spectrum.imag[..., 1 : (n + 1) // 2][..., ::-1]], -1)
    if kind == 3:
        mirrored = np.concatenate([np.zeros_like(x[..., :1]), x[..., ::-1][..., : n // 2]], -1)
        mixed = np.fft.irfft(
            (x[..., : n // 2 + 1] - 1j * mirrored) * _turns(x, half / (2 * n)), n, norm="forward"
        )
        result = np.empty_like(mixed)
        result[..., ::2], result[..., 1::2] = mixed[..., : (n + 1) // 2], mixed[..., ::-1][..., : n // 2]
        return result
    # The odd frequencies of twice as many points.
    return _cosine_sums(np.concatenate([x, np.zeros_like(x)], -1), 2)[..., 1::2]


def _cosine_transform(x: Any, kind: int, power: float, orthogonalize: bool) -> Any:
    n = operator.index(x.shape[-1])
    if n < 1 + (kind == 1):
        raise ValueError("too few points")
    before, after = np.ones(n, x.dtype), np.full(n, (2 * (n - (kind == 1))) ** -power, x.dtype)
    if orthogonalize:
        before[{1: [0, -1], 3: [0]}.get(kind, [])] *= math.sqrt(2)
        after[{1: [0, -1], 2: [0]}.get(kind, [])] /= math.sqrt(2)
    return _cosine_sums(x * before if orthogonalize and kind in (1, 3) else x, kind) * after


def _dctn(
    is_inverse: bool,
    x: Any,
    type: Any = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    x, kind = _operand(x, workers), operator.index(type)
    if kind not in (1, 2, 3, 4):
        raise ValueError("invalid DCT type")
    if x.dtype.kind == "c" and orthogonalize is not None:
        raise refusal("SciPy treats `orthogonalize` in its own way for complex values")
    kind = 5 - kind if is_inverse and kind in (2, 3) else kind
    options = (
        kind,
        power_for(norm, is_inverse),
        norm == "ortho" if orthogonalize is None else bool(orthogonalize),
    )
    for n, axis in lengths_and_axes(x, *_axes_for(x, s, axes)):
        rows: Any = np.moveaxis(x if n is None else with_points(x, axis, max(n, 0)), axis, -1)
        parts = [
            _cosine_transform(part, *options) for part in (rows.real, rows.imag)[: 1 + (x.dtype.kind == "c")]
        ]
        rows = from_parts(*parts) if len(parts) == 2 else parts[0]
        x = np.moveaxis(rows, -1, axis)
    return x


def _dct(
    is_inverse: bool, x: Any, type: Any = 2, n: Any = None, axis: Any = -1, *args: Any, **kwargs: Any
) -> Any:
    return _dctn(
        is_inverse, x, type, n if n is None else [max(operator.index(n), 0)], [axis], *args, **kwargs
    )


for _prefix in ("", "i"):
    implements(f"fft.{_prefix}dct")(functools.partial(_dct, bool(_prefix)))
    implements(f"fft.{_prefix}dctn")(functools.partial(_dctn, bool(_prefix)))
