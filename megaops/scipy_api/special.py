"""The functions of `scipy.special` that are not ufuncs."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from megaops._opdef import StopGradient
from megaops.numpy_api.functions.common import as_inexact
from megaops.scipy_api.registry import implements
from megaops.trace.array import apply, cast, is_python_number, lengths_of, lift, require
from megaops.trace.refusals import refusal


def _real(x: Any) -> Any:
    if (x := lift(x)).dtype.char not in "efdlq" or 0 in lengths_of(x):
        raise refusal("it is traced for some floats, or 64-bit integers")
    return as_inexact(x)


def _largest(x: Any, axis: Any) -> Any:
    """The results do not depend on it, so it needs no gradient."""
    return apply(StopGradient(), np.max(x, axis, keepdims=True))


def _finite_or_zero(x: Any) -> Any:
    return np.where(np.isfinite(x), x, 0)


@implements("special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    if b is None:
        x = np.atleast_1d(_real(a))
        shift = _finite_or_zero(_largest(x, axis))
        # The largest term is 1. Leaving it out keeps the digits of a sum that is hardly more.
        is_largest = cast(x == shift, x.dtype)
        rest = np.sum(np.exp(x - shift) - is_largest, axis, keepdims=True)
        rest = rest + (np.sum(is_largest, axis, keepdims=True) - 1)  # type: ignore[call-overload]
        # Terms that are all -inf, as for a state that cannot be reached, pass back zero and not NaN.
        results = [np.where(rest == -1, -np.inf, np.log1p(rest) + shift), np.sign(rest + 1)]
    else:
        dtype = np.result_type(*(x if is_python_number(x) else lift(x) for x in (a, b)), 1.0)
        x, weights = np.broadcast_arrays(*(np.atleast_1d(_real(cast(lift(x), dtype))) for x in (a, b)))
        shift = _finite_or_zero(_largest(np.where(weights != 0, x, -np.inf), axis))
        factors = np.exp(x - shift)
        total = np.sum(
            weights * np.where((weights != 0) | np.isfinite(factors), factors, 0), axis, keepdims=True
        )
        results = [np.log(abs(total) if return_sign else total) + shift, np.sign(total)]
    results = [y if keepdims else np.squeeze(y, axis)[()] for y in results]
    return tuple(results) if return_sign else results[0]


@implements("special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = _real(x)
    weights = np.exp(x - _largest(x, axis))
    return weights / np.sum(weights, axis, keepdims=True)


@implements("special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _real(x)
    shifted = x - _finite_or_zero(_largest(x, axis))
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@implements("special.sinc")
def sinc(x: Any) -> Any:
    return np.sinc(x)


@implements("special.zeta")
def zeta(x: Any, q: Any = None) -> Any:
    from scipy.special import _ufuncs

    return _ufuncs._riemann_zeta(x) if q is None else _ufuncs._zeta(x, q)


@implements("special.polygamma")
def polygamma(n: Any, x: Any) -> Any:
    from scipy import special

    n, x = lift(n), lift(x)
    return np.where(n == 0, special.psi(x), (-1.0) ** (n + 1) * special.gamma(n + 1.0) * zeta(n + 1, x))


@implements("special.multigammaln")
def multigammaln(a: Any, d: Any) -> Any:
    from scipy import special

    d, x = operator.index(d), lift(a)
    x = require(x, ~(x <= (d - 1) / 2), ValueError, "condition a > 0.5 * (d-1) not met")
    return np.log(np.pi) * (d * (d - 1) / 4) + sum(special.gammaln(x - j / 2) for j in range(d))
