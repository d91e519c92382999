"""The solvers and factorisations of `scipy.linalg`. Leave to overwrite an argument is never taken up."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from megaops._opdef import BandedSolve, Cholesky, Eigh, OpDef, Solve, TriangularSolve
from megaops.numpy_api.functions.common import if_finite
from megaops.numpy_api.functions.creation import diagonal_numbers
from megaops.numpy_api.functions.linalg import in_one_dtype
from megaops.scipy_api.registry import implements
from megaops.trace.array import apply, apply_all, cast, lengths_of, lift
from megaops.trace.concrete import made_real
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal


def operands_of(*values: Any) -> list[Any]:
    """In the dtype of the result."""
    arrays = [*map(lift, values)]
    # SciPy's versions differ in what they make of the narrow dtypes, and of empty arrays.
    if any(x.dtype.itemsize < 4 or 0 in lengths_of(x) or not x.ndim for x in arrays):
        raise refusal("scipy.linalg is traced for arrays of some 32-bit or wider numbers")
    return in_one_dtype(*arrays)


def _finite(x: Any, check_finite: Any, *others: Any) -> Any:
    """`x`, unless it or one of the others holds a value that is not finite."""
    for ok in (np.isfinite(x), *(np.isfinite(other).all() for other in others)) if check_finite else ():
        x = if_finite(x, ok)
    return x


def _solved(op: OpDef, a: Any, b: Any) -> Any:
    return apply(op, a, b[:, None])[..., 0].copy() if b.ndim == 1 else apply(op, a, b)


def _adjoint(x: Any) -> Any:
    return x.conj().mT


def _mirrored(a: Any, lower: Any, conjugates: bool) -> Any:
    """The whole matrix that one triangle stands for."""
    other = _adjoint(a) if conjugates else a.mT
    whole = np.tril(a) + np.triu(other, 1) if lower else np.triu(a) + np.tril(other, -1)
    return (whole + _adjoint(whole)) / 2 if conjugates and a.dtype.kind == "c" else whole


@implements("linalg.cholesky")
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return apply(Cholesky(not lower), _finite(*operands_of(a), check_finite))


@functools.cache
def _scipys_own_factor() -> tuple[Any, Any]:
    """Before SciPy 1.18 the other triangle stays as it was, and the flag is not an array."""
    import scipy.linalg

    return scipy.linalg.cho_factor(np.eye(2) + 1)


@implements("linalg.cho_factor")
def cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> tuple[Any, Any]:
    (a,) = operands_of(a)
    if a.ndim != 2:
        raise refusal("cho_factor is traced for one matrix")
    factor, (sample, flag) = cholesky(a, lower, check_finite=check_finite), _scipys_own_factor()
    if sample[1, 0]:
        is_factor = (np.greater_equal if lower else np.less_equal)(0, diagonal_numbers(*a.shape))
        factor = np.where(is_factor, factor, a)
    return factor, lower if type(flag) is bool else lift(np.array(lower))


def _by_factor(factor: Any, b: Any, lower: Any) -> Any:
    first, second = (factor, _adjoint(factor)) if lower else (_adjoint(factor), factor)
    x = apply(
        TriangularSolve(upper=True), second, apply(TriangularSolve(), first, b[:, None] if b.ndim == 1 else b)
    )
    return x[..., 0].copy() if b.ndim == 1 else x


@implements("linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    (factor, b), lower = operands_of(c_and_lower[0], b), c_and_lower[1]
    return _by_factor(factor, _finite(b, check_finite, factor), lower)


@implements("linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    (a, b), way = operands_of(a, b), [0, 1, 2, "N", "T", "C"].index(made_real(trans)) % 3
    op = TriangularSolve(bool(lower) == bool(way), bool(unit_diagonal), checked=True)
    return _solved(op, a if way == 0 else a.mT if way == 1 else _adjoint(a), _finite(b, check_finite, a))


@implements("linalg.solve")
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    a, b = operands_of(a, b)
    if transposed and (a.dtype.kind == "c" or assume_a not in (None, "gen", "general")):
        raise refusal("transposed=True is traced for a real, general matrix")
    a = _finite(a, check_finite, b)
    if assume_a in ("pos", "positive definite"):
        return _by_factor(apply(Cholesky(not lower), a), b, lower)
    if assume_a in ("lower triangular", "upper triangular"):
        return _solved(TriangularSolve(assume_a.startswith("upper"), checked=True), a, b)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _mirrored(a, lower, conjugates=assume_a.startswith("her"))
    elif assume_a not in (None, "gen", "general"):
        raise refusal(f"assume_a={assume_a!r} is not traced")
    return _solved(Solve(), a.mT if transposed else a, b)


@implements("linalg.solve_banded")
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    ab, b = operands_of(ab, b)
    if lengths_of(ab)[-1] == 1:
        raise refusal("SciPy divides by a matrix of one element, even if that is zero")
    lower, upper = map(operator.index, l_and_u)
    return _solved(BandedSolve(lower, upper), ab, _finite(b, check_finite, ab))


@implements("linalg.inv")
def inv(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.inv(_finite(*operands_of(a), check_finite))


@implements("linalg.det")
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    (a,) = operands_of(a)
    result: Any = np.linalg.det(cast(a, np.promote_types(a.dtype, np.float64)))  # type: ignore[arg-type]
    # Checking the result spares a copy of the matrix.
    return if_finite(result, np.isfinite(a).all()) if check_finite else result


@implements("linalg.eigh")
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    a, *metric = operands_of(*(x for x in (a, b) if x is not None))
    if driver not in ((None, "gvd") if metric else (None, "evr", "evd")):
        raise refusal(f"the driver {driver!r} is not traced")
    if subset_by_index is not None and (driver is not None or not current_recorder().gradient_orders):
        raise refusal("SciPy is quicker for a few eigenvalues")
    is_mrrr = not metric and driver != "evd"
    if a.dtype.char in "fF" and not (is_mrrr or eigvals_only or current_recorder().gradient_orders):
        raise refusal("the vectors might have other signs than in SciPy's single precision")
    a = _finite(a, check_finite, *metric)
    if metric:
        factor = apply(Cholesky(), _mirrored(metric[0], lower, conjugates=True))
        a = _adjoint(apply(TriangularSolve(), factor, _mirrored(a, lower, conjugates=True)))
        a = apply(TriangularSolve(), factor, a)
    results: Any = apply_all(Eigh(not lower, not eigvals_only, is_mrrr), a)
    if metric and not eigvals_only:
        results[1] = apply(TriangularSolve(upper=True), _adjoint(factor), results[1])
    if subset_by_index is not None:
        first, last = map(operator.index, subset_by_index)
        if not 0 <= first <= last < a.shape[-1]:
            raise ValueError("Requested eigenvalue indices are not valid.")
        results = [y[..., first : last + 1] for y in results]
    return results[0] if eigvals_only else tuple(results)


@implements("linalg.eigvalsh")
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)
