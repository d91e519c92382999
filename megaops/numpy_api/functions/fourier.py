"""`numpy.fft`. A transform of several axes is one transform after another."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops._opdef import Concat, Fourier
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import as_axes, as_axis, axes_of, check_device
from megaops.numpy_api.functions.common import along, counting, deliver_whole
from megaops.trace.array import Traced, apply, as_length, cast, lift
from megaops.trace.refusals import refusal

# The power of the number of points that the forward transform is divided by.
_NORMS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def power_for(norm: Any, is_inverse: bool) -> float:
    if norm not in _NORMS:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return 1 - _NORMS[norm] if is_inverse else _NORMS[norm]


def with_points(x: Traced, axis: int, count: Any) -> Any:
    """Cut short, or padded with zeros."""
    missing = count - x.shape[axis]
    if type(missing) is int and missing <= 0:
        return along(x, axis, slice(count)) if missing else x
    widths = [(0, missing * (missing > 0) if other == axis else 0) for other in range(x.ndim)]
    return along(np.pad(x, widths), axis, slice(count))  # type: ignore[call-overload]


def _transform(mode: str, a: Any, n: Any, axis: Any, power: float) -> Any:
    x = lift(a)
    axis, dtype = as_axis(axis, x.ndim), np.result_type(x.dtype, 1j)
    if x.dtype == np.float16 or (mode == "RFFT" and x.dtype.kind == "c"):
        raise refusal(f"a transform of {x.dtype} is not traced")
    length = x.shape[axis]
    points = as_length(n) if n is not None else 2 * (length - 1) if mode == "IRFFT" else length
    if type(points) is int and points < 1:
        raise ValueError(f"Invalid number of FFT data points ({points}) specified.")
    if n is not None:
        x = with_points(x, axis, points // 2 + 1 if mode == "IRFFT" else points)
    factor = 1 / points if power == 1 else 1 / np.sqrt(points) if power else 1.0
    if mode == "IRFFT" or x.dtype.kind == "c":
        return apply(Fourier(mode, axis), cast(x, dtype), points, factor)
    half: Any = apply(Fourier("RFFT", axis), cast(x, np.finfo(dtype).dtype), points, factor)
    if mode == "RFFT":
        return half
    # The other frequencies of real values are the conjugates of these.
    rest = np.flip(along(half, axis, slice(1, (points + 1) // 2)), axis)
    return apply(Concat(axis), *((half, rest.conj()) if mode == "FFT" else (half.conj(), rest)))


def _along_one_axis(
    name: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
) -> Any:
    power = power_for(norm, name.startswith("i"))
    if name == "hfft":
        result = _transform("IRFFT", np.conjugate(a), n, axis, power)
    else:
        result = _transform("RFFT" if name == "ihfft" else name.upper(), a, n, axis, power)
    return deliver_whole(result.conj() if name == "ihfft" else result, out, "same_kind")


def lengths_and_axes(x: Traced, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """A length is None where it is left as it is."""
    axes = range(x.ndim) if axes is None else as_axes(tuple(axes), x.ndim, allow_duplicate=True)
    lengths = [None] * len(axes) if s is None else [*map(as_length, s)]
    return [
        (x.shape[axis] if type(n) is int and n == -1 else n, axis)
        for n, axis in zip(lengths, axes, strict=True)
    ]


def _along_several_axes(
    name: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> Any:
    """`name` is that of the transform along the last of them."""
    x = lift(a)
    if s is not None and axes is None:
        raise refusal("NumPy warns of lengths without axes")
    *others, last = lengths_and_axes(x, s, axes)
    if "r" in name and any(axis == last[1] for _, axis in others):
        raise refusal("a real transform is traced for a last axis that is not repeated")
    steps: Any = [(name, *last), *((name.replace("r", ""), *pair) for pair in reversed(others))]
    for own, n, axis in steps[::-1] if name == "irfft" else steps:
        x = _along_one_axis(own, x, n, axis, norm)
    return deliver_whole(x, out, "same_kind")


def _along_two_axes(
    name: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
) -> Any:
    return _along_several_axes(name, a, s, axes, norm, out)


def _register(name: str, function: Callable[..., Any], first: Any) -> None:
    implements(getattr(np.fft, name), defers_errors=True)(functools.partial(function, first))


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    x = lift(x)
    axes = axes_of(x, tuple(axes) if isinstance(axes, list) else axes)
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


def _frequencies(is_real: bool, n: Any, d: Any = 1.0, device: Any = None) -> Any:
    check_device(device)
    n = as_length(n)
    numbers = counting(n // 2 + 1) if is_real else (counting(n) + n // 2) % n - n // 2
    return numbers * (1.0 / (n * d))


for _name in ("fft", "ifft", "rfft", "irfft"):
    _register(f"{_name}2", _along_two_axes, _name)
    _register(f"{_name}n", _along_several_axes, _name)
for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register(_name, _along_one_axis, _name)
_register("fftshift", _shifted, 1)
_register("ifftshift", _shifted, -1)
_register("fftfreq", _frequencies, False)
_register("rfftfreq", _frequencies, True)
