"""The solvers, determinants and factorisations of `numpy.linalg`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SlogdetResult, SVDResult

from megaops._opdef import (
    QR,
    SVD,
    Cholesky,
    Determinant,
    Eig,
    Eigh,
    LeastSquares,
    LogDeterminant,
    MatrixInverse,
    PseudoInverse,
    Solve,
    Where,
)
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import ABSENT
from megaops.numpy_api.functions.common import without_axes
from megaops.trace.array import Traced, apply, apply_all, cast, lengths_of, lift, reshaped
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal


def in_one_dtype(*operands: Any) -> list[Traced]:
    """The operands in the dtype of the result, for which any integer counts as float64."""
    arrays = [lift(x) for x in operands]
    if any(x.dtype == np.float16 for x in arrays):
        raise TypeError("numpy.linalg does not take float16; cast to float32 first")
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else np.float64 for x in arrays))
    return [cast(x, dtype) for x in arrays]


@implements(np.linalg.inv)
def inv(a: Any) -> Traced:
    return apply(MatrixInverse(), *in_one_dtype(a))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Traced:
    a, b = in_one_dtype(a, b)
    if b.ndim != 1:
        return apply(Solve(), a, b)
    columns = apply(Solve(), a, b[:, None])
    return without_axes(columns, [columns.ndim - 1])


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Traced:
    return apply(Cholesky(bool(upper)), *in_one_dtype(a))


@implements(np.linalg.det)
def det(a: Any) -> Traced:
    return apply(Determinant(), *in_one_dtype(a))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*apply_all(LogDeterminant(), *in_one_dtype(a)))


def _is_upper(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    return triangle.upper() == "U"


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    return EighResult._make(apply_all(Eigh(_is_upper(UPLO)), *in_one_dtype(a)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Traced:
    return apply(Eigh(_is_upper(UPLO), vectors=False), *in_one_dtype(a))


def _hermitian_svd(a: Any) -> SVDResult:
    """The singular values are the eigenvalues' sizes, and the signs go to the right-hand vectors."""
    values, vectors = eigh(a)
    order = np.flip(np.argsort(abs(values)), -1)
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), np.conj(u * np.copysign(1, values)[..., None, :]).mT)


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else np.flip(np.sort(abs(eigvalsh(a))), -1)
    return (
        SVDResult._make(apply_all(SVD(bool(full_matrices)), *in_one_dtype(a))) if compute_uv else svdvals(a)
    )


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Traced:
    return apply(SVD(compute_uv=False), *in_one_dtype(x))


@implements(np.linalg.qr, defers_errors=True)
def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise refusal(f"np.linalg.qr is not traced in mode {mode!r}")
    q, r = apply_all(QR(mode == "complete"), *in_one_dtype(a))
    return r if mode == "r" else QRResult._make((q, r))


def _eig(a: Any, vectors: bool) -> list[Any]:
    """Up to 2.4, NumPy gives real arrays if all the values of a real matrix are real."""
    (x,) = in_one_dtype(a)
    results: Any = apply_all(Eig(vectors), x)
    if x.dtype.kind == "c" or np.iscomplexobj(np.linalg.eigvals(np.ones((1, 1)))):
        return results
    is_real = current_recorder().environment.truth_of(np.all(results[0].imag == 0))
    return [y.real.copy() for y in results] if is_real else results


@implements(np.linalg.eig, defers_errors=True)
def eig(a: Any) -> EigResult:
    return EigResult(*_eig(a, vectors=True))


@implements(np.linalg.eigvals, defers_errors=True)
def eigvals(a: Any) -> Any:
    return _eig(a, vectors=False)[0]


def _longer_side(x: Traced) -> Any:
    m, n = x.shape[-2:]
    return m + (n - m) * (n > m)


@implements(np.linalg.pinv, defers_errors=True)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = ABSENT) -> Traced:
    x: Any = in_one_dtype(a)[0]
    if rcond is not None and rtol is not ABSENT:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = (
            1e-15
            if rtol is ABSENT
            else _longer_side(x) * np.finfo(lift(a).dtype).eps
            if rtol is None
            else rtol
        )
    if hermitian:
        x = np.tril(x) + np.tril(x, -1).conj().mT
    return apply(PseudoInverse(bool(hermitian)), x, lift(rcond))


@implements(np.linalg.lstsq, defers_errors=True)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = in_one_dtype(a, b)
    columns, eps = b[:, None] if b.ndim == 1 else b, np.finfo(np.float64).eps
    # LAPACK takes a negative one for its own precision.
    cutoff = eps * _longer_side(a) if rcond is None else np.where(np.less(rcond, 0), eps / 2, rcond)
    x, rank, values = apply_all(LeastSquares(), a, columns, cast(cutoff, np.float64))
    (m, n), misfit = a.shape, columns - a @ x
    residuals = np.sum((misfit * misfit.conj()).real, 0)
    # There are none unless the columns are independent, and fewer than the rows.
    count = 0 if (m > n) is False else residuals.shape[0] * cast((rank == n) & (m > n), np.intp)
    return x[:, 0].copy() if b.ndim == 1 else x, residuals[:count], rank, values


@implements(np.linalg.matrix_rank, defers_errors=True)
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    x = lift(A)
    if x.ndim < 2 or 0 in lengths_of(x) or (tol is not None and rtol is not None):
        raise refusal("np.linalg.matrix_rank is traced for matrices, and one tolerance")
    values = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        share = _longer_side(x) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = values[..., 0] * share
    return np.sum(values > lift(tol)[..., None], -1)


@implements(np.linalg.cond, defers_errors=True)
def cond(x: Any, p: Any = None) -> Any:
    x = lift(x)
    if 0 in lengths_of(x):
        raise ValueError("cond is not defined on empty arrays")
    if p is None or p in (2, -2):
        values = svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        (x,) = in_one_dtype(x)
        # A singular matrix has the condition infinity, and must not reach the inverse.
        is_regular = np.isfinite(slogdet(x)[1])
        inverse = inv(np.where(is_regular[..., None, None], x, np.eye(x.shape[-1], dtype=x.dtype)))
        sizes = [np.linalg.norm(matrix, p, (-2, -1)) for matrix in (x, inverse)]
        ratio = apply(Where(), is_regular, sizes[0] * sizes[1], np.nan)
    return apply(Where(), np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)


@implements(np.linalg.tensorinv, defers_errors=True)
def tensorinv(a: Any, ind: Any = 2) -> Traced:
    shape = lift(a).shape
    if ind < 1:
        raise ValueError("Invalid ind argument.")
    return reshaped(inv(reshaped(a, (math.prod(shape[ind:]), -1))), shape[ind:] + shape[:ind])


@implements(np.linalg.tensorsolve, defers_errors=True)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Traced:
    a, b = lift(a), lift(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    size = math.prod(shape := a.shape[b.ndim :])
    return reshaped(solve(reshaped(a, (size, size)), reshaped(b, (-1,))), shape)
