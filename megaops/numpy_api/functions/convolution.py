"""Convolving and correlating vectors. Floats have an op for it, and the rest a sum over sliding windows."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from megaops._opdef import Correlate, Where, Windows
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.common import broadcast
from megaops.trace.array import Traced, apply, cast, lift, require, reshaped


def _vector(x: Traced, name: str) -> Traced:
    message = f"{name} must be a vector with at least one element"
    if x.ndim != 1 or (filled := x.shape[0] > 0) is False:
        raise ValueError(f"{message}, not of shape {x.shape}")
    return x if filled is True else require(x, filled, ValueError, message)


def _convolved(a: Traced, v: Traced, mode: Any, leans_right: Any = False) -> Traced:
    """`leans_right` says which way "same" goes when it cannot be centred."""
    # NumPy checks the mode and tells it by its result: of these lengths, 2 is valid, 3 same and 4 full.
    extent = len(np.convolve(np.ones(3), np.ones(2), mode))
    dtype, n, m = np.result_type(a.dtype, v.dtype), a.shape[0], v.shape[0]
    shorter = m + (n - m) * (n < m)
    longer = n + m - shorter
    start, count = {
        2: (shorter - 1, longer - shorter + 1),
        3: ((shorter - 1 + leans_right) // 2, longer),
        4: (0, n + m - 1),
    }[extent]
    wide = np.dtype("f4") if dtype == np.float16 else dtype
    if wide.kind == "f":
        if type(n) is type(m) is int and n < m:
            a, v, m = v, a, n
        return cast(apply(Correlate(), cast(a, wide), cast(v, wide)[::-1], start - m + 1, count), dtype)
    if type(m) is not int or (type(n) is int and n < m):
        a, v = v, a
    width = operator.index(v.shape[0])

    def windows(x: Traced) -> Traced:
        return apply(Windows(0, width), np.pad(x, width - 1)[start : start + count + width - 1])

    # The padding is masked, since an infinite weight would turn its zeros into NaN.
    products = windows(cast(a, dtype)) * cast(v, dtype)[::-1]
    terms = apply(Where(), windows(broadcast(np.True_, a.shape)), products, np.zeros((), dtype))
    return lift(np.sum(terms, -1, dtype))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Traced:
    a, v = (x if x.ndim else reshaped(x, (1,)) for x in (lift(a), lift(v)))
    return _convolved(_vector(a, "a"), _vector(v, "v"), mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Traced:
    a, v = _vector(lift(a), "a"), _vector(lift(v), "v")
    weights = lift(np.conj(v)) if v.dtype.kind == "c" else v
    return _convolved(a, weights[::-1], mode, leans_right=a.shape[0] < v.shape[0])
