"""Operators on each element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops.onnx.arrays import aligned, cast, elementwise, scalar, where, widened
from megaops.onnx.operators.table import one_of, operator
from megaops.onnx.tensors import dtype_of
from megaops.onnx.values import traced


def _divide(a: Any, b: Any) -> Any:
    """Integers round towards zero."""
    return a / b if a.dtype.kind in "fc" else (a - np.fmod(a, b)) // b


def _power(x: Any, y: Any) -> Any:
    if y.constant is not None and y.constant.size == 1 and y.ndim <= x.ndim and y.constant.item() in (2, 3):
        return x * x if y.constant.item() == 2 else x * x * x
    if x.dtype.kind != "f" and y.dtype.kind != "f":
        y = y.astype(x.dtype)
        # Of the integers, only 1 and -1 have negative powers that do not round to 0.
        return where((y < 0) & (abs(x) != 1), 0, x ** abs(y))
    return (x ** (y.astype(x.dtype) if x.dtype.kind == "f" and x.dtype != np.float16 else y)).astype(x.dtype)


def relu(x: Any) -> Any:
    """Unlike Elemwise's, it keeps NaN."""
    return where(x <= 0, 0, x)


def _in_own_dtype(mode: str) -> Callable[[Any], Any]:
    return lambda x: elementwise(mode, x).astype(x.dtype)


_UNARY: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name.lower()) for name in "Abs Ceil Cos Cosh Expm1 Floor Log1p Sign".split()},
    **{name: getattr(np, name.lower()) for name in "IsNaN Reciprocal Sin Sinh Sqrt Tan Tanh".split()},
    **{f"A{name}": getattr(np, f"arc{name}") for name in "cos cosh sin sinh tan tanh".split()},
    **{name: _in_own_dtype(name) for name in ("Erf", "Sigmoid", "Softplus")},
    "BitwiseNot": np.invert,
    "HardSwish": _in_own_dtype("H_SWISH"),
    "Identity": lambda x: x,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Relu": relu,
    "Round": np.rint,
}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Add", "Equal", "Greater", "Less")},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": getattr(np, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor")},
    "Div": _divide,
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Pow": _power,
    "Sub": np.subtract,
}


def _unary(function: Callable[[Any], Any], x: Any) -> Any:
    return function(x)


def _binary(
    function: Callable[[Any, Any], Any], a: Any, b: Any, *, axis: int | None = None, broadcast: int = 0
) -> Any:
    """Before opset 7, an attribute said where the axes of `b` lie."""
    return function(a, aligned(b, axis, a.ndim) if broadcast and axis is not None else b)


def _variadic(function: np.ufunc, *inputs: Any) -> Any:
    return functools.reduce(function, inputs)


for _kind, _table in (
    (_unary, _UNARY),
    (_binary, _BINARY),
    (_variadic, {"Max": np.maximum, "Min": np.minimum, "Sum": np.add}),
):
    for _name, _function in _table.items():
        operator(_name)(functools.partial(_kind, _function))  # type: ignore[arg-type]


@operator("Mean")
def mean(*inputs: Any) -> Any:
    return (functools.reduce(np.add, map(widened, inputs)) / len(inputs)).astype(inputs[0].dtype)


@operator("Mod")
def modulo(a: Any, b: Any, *, fmod: int) -> Any:
    return np.fmod(a, b) if fmod else a % b


@operator("BitShift")
def shift(x: Any, y: Any, *, direction: str) -> Any:
    return one_of({"LEFT": np.left_shift, "RIGHT": np.right_shift}, "direction", direction)(x, y)


@operator("IsInf")
def is_infinite(x: Any, *, detect_negative: int, detect_positive: int) -> Any:
    return np.isinf(x) & where(x > 0, np.bool_(detect_positive), np.bool_(detect_negative))


@operator("Where")
def choose(condition: Any, x: Any, y: Any) -> Any:
    return where(condition, x, y)


@operator("Cast")
def convert(x: Any, *, to: int | str) -> Any:
    return x.astype(dtype_of(to))


@operator("CastLike")
def convert_like(x: Any, other: Any) -> Any:
    return x.astype(other.dtype)


@operator("BitCast")
@traced
def reinterpret(x: Any, *, to: int) -> Any:
    if dtype_of(to).itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype_of(to)} differ in size")
    return x[None].view(dtype_of(to))[0]


@operator("Clip")
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    for function, bound in (np.maximum, min), (np.minimum, max):
        x = x if bound is None else function(x, scalar(cast(bound, x.dtype)))
    return x


@operator("LeakyRelu")
def leaky(x: Any, *, alpha: float) -> Any:
    return where(x > 0, x, x * alpha)


@operator("PRelu")
def leaky_by_channel(x: Any, slope: Any, *, version: int) -> Any:
    is_by_channel = version < 7 and slope.ndim == 1 and x.ndim > 1
    return where(x > 0, x, x * (aligned(slope, 1, x.ndim) if is_by_channel else slope))


@operator("Elu", "Selu")
def exponential_unit(x: Any, *, alpha: float, gamma: float = 1) -> Any:
    return gamma * where(x < 0, alpha * np.expm1(x), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Any, *, alpha: float, beta: float) -> Any:
    return clip(x * alpha + beta, 0, 1)


@operator("Gelu")
def gelu(x: Any, *, approximate: str) -> Any:
    if one_of({"none": True, "tanh": False}, "approximate", approximate):
        return elementwise("gelu", x)
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
