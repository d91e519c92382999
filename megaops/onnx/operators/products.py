"""Matrix products, and their relatives."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx.arrays import widened
from megaops.onnx.operators.table import operator
from megaops.onnx.values import apply, traced


@operator("MatMul")
def multiply(a: Any, b: Any) -> Any:
    return apply(ops.MatrixMul(), a, b)


@operator("Gemm")
def multiply_and_add(
    a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int, broadcast: int = 0
) -> Any:
    y = apply(ops.MatrixMul(bool(transA), bool(transB), dimB=2), a, b)
    y = y if alpha == 1 else y * alpha
    return (y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)).astype(a.dtype)


@operator("Einsum")
@traced
def contract(*inputs: Any, equation: str) -> Any:
    return np.einsum(equation.replace(" ", ""), *inputs)


@operator("Det")
def determinant(x: Any) -> Any:
    return apply(ops.Determinant(), widened(x)).astype(x.dtype)
