"""Inverses, determinants and factorisations. Like NumPy, they work in double precision and round after."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from megaops import core
from megaops._opdef import (
    QR,
    SVD,
    BandedSolve,
    Cholesky,
    Cofactors,
    Determinant,
    Eig,
    Eigh,
    LeastSquares,
    LogDeterminant,
    MatrixInverse,
    PseudoInverse,
    Solve,
    TriangularSolve,
)
from megaops.core import Dim, Node, lapack, scipy_lapack, triangular
from megaops.core.dims import is_concrete
from megaops.core.index_map import broadcast_map
from megaops.core.node import FLOAT64, INT64
from megaops.core.reduction import all_true
from megaops.core.views import moved, view
from megaops.lowering.promotion import promote_to_float
from megaops.lowering.registry import Context, rule

# Up to this, a determinant and an inverse agree to ten digits even if they come from different factors.
_WORST_CONDITION = 1e6


def _in_double(function: Callable[..., Node | Sequence[Node]], *operands: Node) -> list[Node]:
    dtype = promote_to_float(operands)
    results = function(*(core.cast(x, np.promote_types(dtype, FLOAT64)) for x in operands))
    by_kind = {"c": np.promote_types(dtype, np.complex64), "f": np.finfo(dtype).dtype}
    return [
        core.cast(y, by_kind.get(y.dtype.kind, y.dtype))
        for y in ([results] if isinstance(results, Node) else results)
    ]


@rule(MatrixInverse)
def inverse(op: MatrixInverse, context: Context, x: Node) -> list[Node]:
    return _in_double(lapack.inverse, x)


@rule(Solve, inputs=2)
def solve(op: Solve, context: Context, a: Node, b: Node) -> list[Node]:
    return _in_double(lapack.solve, a, b)


@rule(Cholesky)
def cholesky(op: Cholesky, context: Context, x: Node) -> list[Node]:
    return _in_double(lambda x: lapack.cholesky(x, op.upper), x)


@rule(Determinant)
def determinant(op: Determinant, context: Context, x: Node) -> list[Node]:
    return _in_double(lapack.determinant, x)


@rule(LogDeterminant, outputs=2)
def log_determinant(op: LogDeterminant, context: Context, x: Node) -> list[Node]:
    return _in_double(lapack.log_determinant, x)


@rule(Eigh, outputs=lambda op, input_count: 2 if op.vectors else 1)
def eigh(op: Eigh, context: Context, x: Node) -> list[Node]:
    if op.mrrr and op.vectors and x.dtype.char in "fdFD" and is_concrete(x.shape) and 0 not in x.shape:
        return [*scipy_lapack.eigh_by_mrrr(core.strong(x), op.upper)]
    return _in_double(lambda x: lapack.eigh(x, op.upper, op.vectors), x)


@rule(SVD, outputs=lambda op, input_count: 3 if op.compute_uv else 1)
def svd(op: SVD, context: Context, x: Node) -> list[Node]:
    return _in_double(lambda x: lapack.svd(x, op.compute_uv, op.full_matrices), x)


@rule(QR, outputs=2)
def qr(op: QR, context: Context, x: Node) -> list[Node]:
    return _in_double(lambda x: lapack.qr(x, op.complete), x)


@rule(Eig, outputs=lambda op, input_count: 2 if op.vectors else 1)
def eig(op: Eig, context: Context, x: Node) -> list[Node]:
    return _in_double(lambda x: lapack.eig(x, op.vectors), x)


def _check_cutoff(cutoff: Node) -> None:
    if cutoff.dtype.kind == "c":
        raise TypeError(f"the cutoff must be real, not {cutoff.dtype}")


@rule(LeastSquares, inputs=3, outputs=3)
def least_squares(op: LeastSquares, context: Context, a: Node, b: Node, cutoff: Node) -> list[Node]:
    if a.ndim != 2 or b.ndim != 2 or cutoff.ndim:
        raise ValueError(
            f"takes two matrices and a number, not shapes {a.shape}, {b.shape} and {cutoff.shape}"
        )
    _check_cutoff(cutoff)
    return _in_double(lambda a, b: lapack.least_squares(a, b, cutoff), a, b)


def _conjugate(x: Node) -> Node:
    return core.ufunc(np.conjugate, x) if x.dtype.kind == "c" else x


def _adjoint(x: Node) -> Node:
    return moved(_conjugate(x), x.ndim - 1, x.ndim - 2)


@rule(PseudoInverse, inputs=2)
def pseudo_inverse(op: PseudoInverse, context: Context, x: Node, cutoff: Node) -> Node:
    _check_cutoff(cutoff)
    pairs = zip(cutoff.shape[::-1], x.shape[-3::-1], strict=False)
    if cutoff.ndim > len(x.shape[:-2]) or not all(
        core.may_equal(n, 1) or core.may_equal(n, m) for n, m in pairs
    ):
        raise ValueError(
            f"cutoffs of shape {cutoff.shape} do not broadcast to a stack of shape {x.shape[:-2]}"
        )
    if op.hermitian:
        values, u = _in_double(lambda x: lapack.eigh(x, upper=False, vectors=True), x)
        v = u
    else:
        u, values, vh = _in_double(lapack.svd, x)
        v = _adjoint(vh)
    if 0 in x.shape:
        return core.matmul(v, _adjoint(u))
    values = core.expand_dims(values, [values.ndim])
    sizes = core.ufunc(np.absolute, values)
    is_kept = sizes > _per_matrix(cutoff) * core.reduce(np.maximum, sizes, [values.ndim - 2])
    return core.matmul(v, core.where(is_kept, 1 / values, 0) * _adjoint(u))


@rule(TriangularSolve, inputs=2)
def triangular_solve(op: TriangularSolve, context: Context, a: Node, b: Node) -> Node:
    dtype = promote_to_float([a, b])
    a, b = (core.cast(x, np.promote_types(dtype, np.float32)) for x in (a, b))
    x = triangular.solve_triangular(a, b, op.upper, op.unit)
    if op.checked and not op.unit and is_concrete(a.shape) and 0 not in a.shape:
        rows = broadcast_map(a.shape[:-1], a.ndim - 1)
        diagonal = view(a, a.shape[:-1], (*rows, rows[-1]))
        x = core.checked(x, all_true(diagonal), *lapack.SINGULAR)
    return core.cast(x, dtype)


@rule(BandedSolve, inputs=2)
def banded_solve(op: BandedSolve, context: Context, diagonals: Node, b: Node) -> list[Node]:
    return _in_double(lambda ab, b: scipy_lapack.solve_banded(ab, b, op.lower, op.upper), diagonals, b)


def _per_matrix(numbers: Node) -> Node:
    return core.reshape(numbers, (*numbers.shape, 1, 1))


def _cofactors_by_svd(x: Node) -> Node:
    """Those of a diagonal matrix are the products of its other entries, and they turn with the matrix."""
    last, order = x.ndim - 1, x.shape[-1]
    finite = core.reduce(np.logical_and, core.ufunc(np.isfinite, x), (last - 1, last))
    u, s, vh = lapack.svd(core.where(finite, x, 0))
    # Logarithms keep a product of the large values from overflowing before it meets the small ones.
    logarithms = core.where(core.eye(order, order, bool), 0, core.ufunc(np.log, core.expand_dims(s, [last])))
    others = core.ufunc(np.exp, core.reduce(np.add, logarithms, (last - 1,)))
    sign = _per_matrix(lapack.log_determinant(core.matmul(u, vh))[0])
    return core.where(finite, sign * _conjugate(core.matmul(u * others, vh)), np.nan)


def _cofactors(context: Context, x: Node) -> Node:
    """det * inv.T, or where that cannot be trusted the SVD, which runs only if a matrix needs it."""
    scale, last = _per_matrix(lapack.determinant(x)), x.ndim - 1
    inverse = moved(lapack.inverse(x, raises=False), last, last - 1)
    # How much rounding the elements can change the determinant, however rows and columns are scaled.
    condition = core.reduce(np.add, core.ufunc(np.abs, x * inverse), (last - 1, last))
    size = core.ufunc(np.abs, scale)
    regular = (condition < _WORST_CONDITION) & (size >= np.finfo(FLOAT64).tiny) & (size < np.inf)
    suffices = context.integer(core.cast(all_true(regular), INT64))
    if isinstance(suffices, Dim):
        return core.placeholder(x.shape, x.dtype)
    result = scale * inverse
    return result if suffices else core.where(regular, result, _cofactors_by_svd(x))


@rule(Cofactors)
def cofactors(op: Cofactors, context: Context, x: Node) -> list[Node]:
    return _in_double(lambda x: _cofactors(context, x), x)
