"""Helpers for the gradients of matrix products. Transposes are left to the product, and never copied."""

from __future__ import annotations

import math
from typing import Any

from megaops._opdef import AddAxis, MatrixMul, RemoveAxis
from megaops.autodiff.helpers import Shaped
from megaops.trace.array import Traced, apply, cast, reshaped


def _product(a: Traced, transpose_a: bool, b: Traced, transpose_b: bool) -> Traced:
    return apply(MatrixMul(transpose_a, transpose_b), a, b)


def _rows(x: Traced) -> Traced:
    return reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _summed_product(a: Traced, transpose_a: bool, b: Traced, transpose_b: bool, rank: int) -> Traced:
    """The product of two stacks. If one matrix is wanted, their sum is a single, longer product."""
    if rank > 2 or a.ndim == 2:
        return _product(a, transpose_a, b, transpose_b)
    a = a if transpose_a else a.swapaxes(-1, -2)
    b = b.swapaxes(-1, -2) if transpose_b else b
    return _product(_rows(a), True, _rows(b), False)


def _with_axis(x: Traced, axis: int) -> Traced:
    return apply(AddAxis([axis]), x)


def _by_vector(g: Traced, matrix: Traced, transposed: bool) -> Traced:
    """The gradient of `v` in `matrix @ v`."""
    if matrix.ndim == 2:
        return _product(g, False, matrix, transposed)
    return apply(RemoveAxis([-2]), _product(_with_axis(g, -2), False, matrix, transposed))


def _outer(g: Traced, vector: Traced, transposed: bool) -> Traced:
    """The gradient of `m` in `m @ vector`."""
    return _with_axis(g, -2) * _with_axis(vector, -1) if transposed else _with_axis(g, -1) * vector


def product_by_left(op: Any, g: Traced, a: Shaped, b: Traced) -> Traced:
    b = cast(b, g.dtype)
    if b.ndim == 1:
        return g * b if a.ndim == 1 else _outer(g, b, op.transposeA)
    if a.ndim == 1:
        return _by_vector(g, b, not op.transposeB)
    if op.transposeA:
        return _summed_product(b, op.transposeB, g, True, a.ndim)
    return _summed_product(g, False, b, not op.transposeB, a.ndim)


def product_by_right(op: Any, g: Traced, a: Traced, b: Shaped) -> Traced:
    a = cast(a, g.dtype)
    if a.ndim == 1:
        return g * a if b.ndim == 1 else _outer(g, a, not op.transposeB)
    if b.ndim == 1:
        return _by_vector(g, a, op.transposeA)
    if op.transposeB:
        return _summed_product(g, True, a, op.transposeA, b.ndim)
    return _summed_product(a, not op.transposeA, g, False, b.ndim)
