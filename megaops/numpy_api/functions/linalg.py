"""The solvers, determinants and factorisations of `numpy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, SlogdetResult, SVDResult

from megaops._opdef import SVD, Cholesky, Determinant, Eigh, LogDeterminant, MatrixInverse, Solve
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.common import without_axes
from megaops.trace.array import Traced, apply, apply_all, cast, lift


def _inexact(*operands: Any) -> list[Traced]:
    """The operands in the dtype of the result, for which any integer counts as float64."""
    arrays = [lift(x) for x in operands]
    if any(x.dtype == np.float16 for x in arrays):
        raise TypeError("numpy.linalg does not take float16; cast to float32 first")
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else np.float64 for x in arrays))
    return [cast(x, dtype) for x in arrays]


@implements(np.linalg.inv)
def inv(a: Any) -> Traced:
    return apply(MatrixInverse(), *_inexact(a))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Traced:
    a, b = _inexact(a, b)
    if b.ndim != 1:
        return apply(Solve(), a, b)
    columns = apply(Solve(), a, b[:, None])
    return without_axes(columns, [columns.ndim - 1])


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Traced:
    return apply(Cholesky(bool(upper)), *_inexact(a))


@implements(np.linalg.det)
def det(a: Any) -> Traced:
    return apply(Determinant(), *_inexact(a))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*apply_all(LogDeterminant(), *_inexact(a)))


def _is_upper(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    return triangle.upper() == "U"


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    return EighResult._make(apply_all(Eigh(_is_upper(UPLO)), *_inexact(a)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Traced:
    return apply(Eigh(_is_upper(UPLO), vectors=False), *_inexact(a))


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
    return SVDResult._make(apply_all(SVD(bool(full_matrices)), *_inexact(a))) if compute_uv else svdvals(a)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Traced:
    return apply(SVD(compute_uv=False), *_inexact(x))
