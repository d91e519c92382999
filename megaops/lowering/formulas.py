"""The Elemwise modes that are not a single ufunc.

Operands share one dtype, which is never bool or float16. Each formula is arranged so that no step
overflows, cancels or meets `inf * 0` where the function itself has a value or a limit.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from megaops import core
from megaops.core import Node, ufunc, where
from megaops.core.node import INT64, UINT64


def clip(x: Node, low: Any, high: Any) -> Node:
    return ufunc(np.minimum, ufunc(np.maximum, x, low), high)


def _above_minus_infinity(x: Node) -> Node:
    return ufunc(np.maximum, x, float(np.finfo(x.dtype).min))


def relu(x: Node) -> Node:
    """NaN gives 0."""
    return where(x > 0, x, 0) if x.dtype.kind == "f" else ufunc(np.maximum, x, 0)


def sign(x: Node) -> Node:
    """NaN gives 0."""
    signs = ufunc(np.sign, x)
    return where(ufunc(np.isnan, x), 0, signs) if x.dtype.kind in "fc" else signs


def floor(x: Node) -> Node:
    return ufunc(np.floor, x) if x.dtype.kind == "f" else x


def ceil(x: Node) -> Node:
    return ufunc(np.ceil, x) if x.dtype.kind == "f" else x


def round_half_away(x: Node) -> Node:
    if x.dtype.kind != "f":
        return x
    # floor(x + 0.5) would round twice, and send the float just below a half to 1.
    whole = ufunc(np.trunc, x)
    return where(ufunc(np.absolute, x - whole) >= 0.5, whole + ufunc(np.sign, x), whole)


def mod(x: Node, y: Node) -> Node:
    """A float takes the dividend's sign, and an integer the divisor's."""
    return ufunc(np.fmod if x.dtype.kind == "f" else np.remainder, x, y)


def _one_plus_exp(x: Node) -> Node:
    return ufunc(np.exp, x) + 1


def sigmoid(x: Node) -> Node:
    return 1 / _one_plus_exp(-x)


def silu(x: Node) -> Node:
    return _above_minus_infinity(x) / _one_plus_exp(-x)


def silu_grad(x: Node, dy: Node) -> Node:
    # Past these bounds the slope is exactly 0 or 1, even in float64.
    x = clip(x, -800, 800)
    return (1 + x / _one_plus_exp(x)) / _one_plus_exp(-x) * dy


def _twice_normal_cdf(x: Node) -> Node:
    # 1 + erf would cancel for negative x.
    return core.own_function("erfc", x * -math.sqrt(0.5))


def gelu(x: Node) -> Node:
    return _above_minus_infinity(x * 0.5) * _twice_normal_cdf(x)


def gelu_grad(x: Node, dy: Node) -> Node:
    # Past these bounds the slope is exactly 0 or 1, even in float64.
    x = clip(x, -40, 40)
    density = ufunc(np.exp, x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return (_twice_normal_cdf(x) * 0.5 + x * density) * dy


def _softplus_excess(x: Node) -> Node:
    """How far softplus lies above max(x, 0)."""
    return ufunc(np.log1p, ufunc(np.exp, -ufunc(np.absolute, x)))


def softplus(x: Node) -> Node:
    return ufunc(np.maximum, x, 0) + _softplus_excess(x)


def log_sigmoid(x: Node) -> Node:
    return ufunc(np.minimum, x, 0) - _softplus_excess(x)


def log_sum_exp(x: Node, y: Node) -> Node:
    # Equal infinities have no difference.
    return ufunc(np.maximum, x, y) + _softplus_excess(where(ufunc(np.equal, x, y), 0, x - y))


def fast_tanh(x: Node) -> Node:
    """x (27 + x^2) / (27 + 9 x^2), divided out. It is close to tanh only between -3 and 3."""
    return x * ((8 / 3) / (x * x + 3) + 1 / 9)


def fast_tanh_grad(x: Node, dy: Node) -> Node:
    root = 4 / (x * x + 3) - 1 / 3
    return root * root * dy


def hard_sigmoid(x: Node) -> Node:
    return clip(x + 3, 0, 6) / 6


def hard_swish(x: Node) -> Node:
    return ufunc(np.maximum, x, -3) * hard_sigmoid(x)


def hard_swish_grad(x: Node, dy: Node) -> Node:
    return where(x < -3, 0, where(x > 3, dy, (x + 1.5) / 3 * dy))


def _high_product(x: Node, y: Node) -> Node:
    """The top half of the 128-bit product of two uint64s, by long multiplication in 32-bit digits."""

    def digits(value: Node) -> tuple[Node, Node]:
        return ufunc(np.right_shift, value, 32), value & 0xFFFFFFFF

    (x_high, x_low), (y_high, y_low) = digits(x), digits(y)
    carry, middle = digits(x_high * y_low + digits(x_low * y_low)[0])
    return x_high * y_high + carry + digits(x_low * y_high + middle)[0]


def rounded_high_product(x: Node, y: Node) -> Node:
    """The fixed-point product x y / (largest value + 1). Halves round up, and the result saturates."""
    limits = np.iinfo(x.dtype)
    bits = limits.max.bit_length()
    if x.dtype.itemsize < 8:
        wide = INT64 if limits.min else UINT64
        product = core.cast(x, wide) * core.cast(y, wide) + (1 << bits - 1)
        return ufunc(np.minimum, ufunc(np.right_shift, product, bits), limits.max)
    a, b = core.cast(x, UINT64), core.cast(y, UINT64)
    high, low = _high_product(a, b), a * b
    if x.dtype == UINT64:
        return high + ufunc(np.right_shift, low, 63)
    # Reading a negative factor as unsigned adds 2^64 times the other.
    high = high - where(x < 0, b, 0) - where(y < 0, a, 0)
    rounded = core.cast(high * 2 + ufunc(np.right_shift, ufunc(np.right_shift, low, 62) + 1, 1), INT64)
    return where(ufunc(np.equal, rounded, limits.min), limits.max, rounded)
