"""NumPy's own function for some ops, for lengths that only a run knows.

It runs the loops that a program would, with nothing to compile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from megaops import _opdef


def _least_squares(op: Any, a: Any, b: Any, cutoff: Any) -> Any:
    x, _, rank, values = np.linalg.lstsq(a, b, cutoff)
    return x, rank, values


def _eigh(op: Any, x: Any) -> Any:
    return (np.linalg.eigh if op.vectors else np.linalg.eigvalsh)(x, "U" if op.upper else "L")


_LINALG: dict[type, Callable[..., Any]] = {
    _opdef.MatrixInverse: lambda op, x: np.linalg.inv(x),
    _opdef.Solve: lambda op, a, b: np.linalg.solve(a, b),
    _opdef.Cholesky: lambda op, x: np.linalg.cholesky(x, upper=op.upper),
    _opdef.Determinant: lambda op, x: np.linalg.det(x),
    _opdef.LogDeterminant: lambda op, x: np.linalg.slogdet(x),
    _opdef.Eigh: _eigh,
    _opdef.Eig: lambda op, x: np.linalg.eig(x) if op.vectors else np.linalg.eigvals(x),
    _opdef.SVD: lambda op, x: np.linalg.svd(x, op.full_matrices, op.compute_uv),
    _opdef.QR: lambda op, x: np.linalg.qr(x, "complete" if op.complete else "reduced"),
    _opdef.PseudoInverse: lambda op, x, cutoff: np.linalg.pinv(x, cutoff, op.hermitian),
    _opdef.LeastSquares: _least_squares,
}


_FOLDS: dict[type, Callable[..., Any]] = {
    _opdef.Fold: lambda op, x: op.ufunc.reduce(x, tuple(op.axes), x.dtype, keepdims=True),
    _opdef.Scan: lambda op, x: op.ufunc.accumulate(x, op.axis, x.dtype),
}


def numpy_function_for(op: Any) -> Callable[..., Any] | None:
    """Linear algebra works in double precision, and leaves the rounding to the caller."""
    function = _LINALG.get(type(op)) or _FOLDS.get(type(op))
    if function is None or getattr(op, "mrrr", False):
        return None

    def run(*operands: Any) -> Any:
        if type(op) in _LINALG:
            operands = tuple(np.asarray(x, np.result_type(x, np.float64)) for x in operands)
        with np.errstate(all="ignore"):
            results = function(op, *operands)
        return results if isinstance(results, tuple) else (results,)

    return run
