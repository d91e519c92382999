"""Integers that stand for reals. Their products are taken in float64, where they are exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops.onnx.arrays import aligned, along, arange, length, scalar, widened
from megaops.onnx.operators.convolution import convolve
from megaops.onnx.operators.elementwise import clip
from megaops.onnx.operators.table import operator
from megaops.onnx.tensors import dtype_of


def _for_each_element(parameter: Any, x: Any, axis: int, block_size: int = 0) -> Any:
    if block_size:
        return along(parameter, axis, arange(length(x, axis)) // block_size)
    return (
        scalar(parameter)
        if parameter.shape in ((), (1,))
        else aligned(parameter, axis, x.ndim)
        if parameter.ndim == 1
        else parameter
    )


def _centred(x: Any, zero: Any, dtype: Any, axis: int, block_size: int = 0) -> Any:
    return (
        x.astype(dtype)
        if zero is None
        else x.astype(dtype) - _for_each_element(zero, x, axis, block_size).astype(dtype)
    )


def _levels(scaled: Any, zero: Any, dtype: np.dtype[Any]) -> Any:
    levels = widened(np.rint(scaled))
    levels = levels if zero is None else levels + zero.astype(levels.dtype)
    return clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@operator("QuantizeLinear")
def quantise(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Any:
    dtype = dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8) if zero is None else zero.dtype
    working = dtype_of(precision) if precision else scale.dtype
    scaled = x.astype(working) / _for_each_element(scale, x, axis, block_size).astype(working)
    return _levels(scaled, None if zero is None else _for_each_element(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear")
def dequantise(
    x: Any, scale: Any, zero: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Any:
    y = _centred(x, zero, np.float32, axis, block_size) * _for_each_element(scale, x, axis, block_size)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("MatMulInteger")
def multiply_integers(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    return (
        (_centred(a, a_zero, np.float64, -2) @ _centred(b, b_zero, np.float64, -1))
        .astype(np.int64)
        .astype(np.int32)
    )


@operator("ConvInteger")
def convolve_integers(x: Any, w: Any, x_zero: Any = None, w_zero: Any = None, **attributes: Any) -> Any:
    y = convolve(_centred(x, x_zero, np.float64, 1), _centred(w, w_zero, np.float64, 0), **attributes)
    return y.astype(np.int64).astype(np.int32)


@operator("QLinearMatMul")
def multiply_quantised(
    a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any
) -> Any:
    y = multiply_integers(a, b, a_zero, b_zero)
    factor = (
        _for_each_element(a_scale, y, -2)
        * _for_each_element(b_scale, y, -1)
        / _for_each_element(scale, y, -2)
    )
    return _levels(y * factor, _for_each_element(zero, y, -2), zero.dtype)


@operator("QLinearConv")
def convolve_quantised(
    x: Any,
    x_scale: Any,
    x_zero: Any,
    w: Any,
    w_scale: Any,
    w_zero: Any,
    scale: Any,
    zero: Any,
    bias: Any = None,
    **attributes: Any,
) -> Any:
    y = convolve_integers(x, w, x_zero, w_zero, **attributes)
    y = y if bias is None else y + aligned(bias, 1, y.ndim)
    return _levels(
        y * (scalar(x_scale) * _for_each_element(w_scale, y, 1) / scalar(scale)), scalar(zero), zero.dtype
    )
