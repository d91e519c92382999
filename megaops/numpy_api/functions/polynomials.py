"""Polynomials as vectors of coefficients, with the highest power first."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.common import broadcast
from megaops.trace.array import cast, lift
from megaops.trace.refusals import refusal


def _vector(x: Any) -> Any:
    if (x := lift(x)).ndim != 1:
        raise refusal("a polynomial is traced as a vector")
    return x


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = lift(x)
    total = broadcast(np.zeros((), x.dtype), x.shape)
    for coefficient in lift(p):
        total = total * x + coefficient
    return total


def _combined(function: np.ufunc, a1: Any, a2: Any) -> Any:
    first, second = (_vector(np.atleast_1d(x)) for x in (a1, a2))
    length = max(len(first), len(second))
    return function(*(np.pad(x, (length - len(x), 0)) for x in (first, second)))


implements(np.polyadd, defers_errors=True)(functools.partial(_combined, np.add))
implements(np.polysub, defers_errors=True)(functools.partial(_combined, np.subtract))


@implements(np.polymul, defers_errors=True)
def polymul(a1: Any, a2: Any) -> Any:
    first, second = (_vector(np.atleast_1d(x)) for x in (a1, a2))
    dropped = sum(np.where(np.any(p != 0), np.argmax(p != 0), len(p) - 1) for p in (first, second))
    return np.convolve(first, second)[dropped:].copy()


@implements(np.polyder, defers_errors=True)
def polyder(p: Any, m: Any = 1) -> Any:
    p = _vector(p)
    if (m := operator.index(m)) < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint, defers_errors=True)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, m = _vector(p), operator.index(m)
    constants = np.zeros(m) if k is None else _vector(np.atleast_1d(k))
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m or m < 0:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for n in range(m):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[n : n + 1]])
    return p


@implements(np.poly, defers_errors=True)
def poly(seq_of_zeros: Any) -> Any:
    roots = _vector(np.atleast_1d(seq_of_zeros))
    if roots.dtype.kind == "c" or not len(roots):
        raise refusal("whether np.poly of complex roots is real depends on them")
    roots = cast(roots, np.mintypecode(roots.dtype.char))
    p = np.ones(1, roots.dtype)
    for root in roots:
        p = np.pad(p, (0, 1)) - np.pad(p * root, (1, 0))
    return p


@implements(np.vander, defers_errors=True)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = _vector(x)
    count, dtype = len(x) if N is None else operator.index(N), np.promote_types(x.dtype, int)
    if count < 1:
        raise refusal("np.vander is traced for at least one column")
    factors = [
        broadcast(np.ones((), dtype), (x.shape[0], 1)),
        broadcast(cast(x, dtype)[:, None], (x.shape[0], count - 1)),
    ]
    powers = np.cumprod(np.concatenate(factors, 1), 1)
    return powers if increasing else powers[:, ::-1].copy()


@implements(np.polyfit, defers_errors=True)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, count = _vector(x) + 0.0, lift(y) + 0.0, int(deg) + 1
    if y.ndim not in (1, 2) or x.shape[0] != y.shape[0] or x.shape[0] == 0:
        raise TypeError("expected x and y to have the same length, and not to be empty")
    rcond = x.shape[0] * np.finfo(x.dtype).eps if rcond is None else rcond
    design, column = vander(x, count), (slice(None), *[None] * (y.ndim - 1))
    if w is not None:
        w = _vector(w).reshape(x.shape) + 0.0
        design, y = cast(design * w[:, None], design.dtype), cast(y * w[column], y.dtype)
    # Columns of equal length are better conditioned.
    scale = np.sqrt(np.sum(design * design, 0))
    scaled, residuals, rank, values = np.linalg.lstsq(design := design / scale, y, rcond)
    coefficients = scaled / scale[column]
    if full:
        return coefficients, residuals, rank, values, rcond
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= count:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    unscaled = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    variance = 1 if cov == "unscaled" else residuals.reshape(y.shape[1:]) / (len(x) - count)
    return coefficients, (unscaled if y.ndim == 1 else unscaled[:, :, None]) * variance
