"""The logarithms of the densities of `scipy.stats`, in their standard forms, and of its probabilities."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Family(NamedTuple):
    """Each function takes the shape parameters, after the value if it needs one."""

    log_density: Callable[..., Any]
    is_inside: Callable[..., Any] = lambda x, *shapes: True
    # If None, all must be positive.
    is_valid: Callable[..., Any] | None = None


def times_log(factor: Any, x: Any) -> Any:
    """As `special.xlogy`, in steps that have vector loops."""
    return factor * np.log(np.where((factor == 0) & ((x == 0) | (x == np.inf)), 1, x))


def _times_log1p(factor: Any, x: Any) -> Any:
    return factor * np.log1p(np.where((factor == 0) & (x == -1), 0, x))


def _from_zero(x: Any, *shapes: Any) -> Any:
    return x >= 0


def _above_zero(x: Any, *shapes: Any) -> Any:
    return x > 0


def _up_to_one(x: Any, *shapes: Any) -> Any:
    return (x >= 0) & (x <= 1)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


def _log_choose(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))


def _log_one_plus_square(x: Any) -> Any:
    """The square may overflow."""
    size = abs(x)
    return np.where(size < 1e150, np.log1p(x * x), 2 * np.log(size))


def _student(x: Any, df: Any) -> Any:
    front = np.log(special.poch(df / 2, 0.5)) - (np.log(df) + math.log(math.pi)) / 2
    return np.where(np.isinf(df), -x * x / 2 - LOG_ROOT_TWO_PI, front - (df + 1) / 2 * np.log1p(x * x / df))


def _truncated_normal(x: Any, a: Any, b: Any) -> Any:
    """The mass is taken from the left tail, where it does not cancel."""
    is_right = a > 0
    low, high = np.where(is_right, -b, a), np.where(is_right, -a, b)
    # An infinite bound has no gradient.
    below = np.where(np.isinf(low), -np.inf, special.log_ndtr(low))
    above = np.where(np.isinf(high), 0, special.log_ndtr(high))
    return -x * x / 2 - (LOG_ROOT_TWO_PI + above + np.log(-np.expm1(below - above)))


CONTINUOUS = {
    "beta": Family(
        lambda x, a, b: times_log(a - 1, x) + _times_log1p(b - 1, -x) - special.betaln(a, b), _up_to_one
    ),
    "cauchy": Family(lambda x: -math.log(math.pi) - _log_one_plus_square(x)),
    "chi2": Family(
        lambda x, df: times_log(df / 2 - 1, x) - x / 2 - (special.gammaln(df / 2) + math.log(2) * df / 2),
        _from_zero,
    ),
    "expon": Family(np.negative, _from_zero),
    "gamma": Family(lambda x, a: times_log(a - 1, x) - x - special.gammaln(a), _from_zero),
    "gennorm": Family(lambda x, beta: np.log(beta / 2) - special.gammaln(1 / beta) - abs(x) ** beta),
    "gumbel_l": Family(lambda x: x - np.exp(x)),
    "gumbel_r": Family(lambda x: -x - np.exp(-x)),
    "halfcauchy": Family(lambda x: math.log(2 / math.pi) - np.log1p(x * x), _from_zero),
    "halfnorm": Family(lambda x: math.log(2 / math.pi) / 2 - x * x / 2, _from_zero),
    "invgamma": Family(lambda x, a: -(a + 1) * np.log(x) - special.gammaln(a) - 1 / x, _above_zero),
    "laplace": Family(lambda x: -math.log(2) - abs(x)),
    "logistic": Family(lambda x: np.where(x > 0, -x - 2 * np.log1p(np.exp(-x)), x - 2 * np.log1p(np.exp(x)))),
    "lognorm": Family(
        lambda x, s: -np.square(np.log(x) / s) / 2 - np.log(x) - (np.log(s) + LOG_ROOT_TWO_PI), _above_zero
    ),
    "norm": Family(lambda x: -x * x / 2 - LOG_ROOT_TWO_PI),
    "pareto": Family(lambda x, b: np.log(b) - (b + 1) * np.log(x), lambda x, b: x >= 1),
    "t": Family(_student),
    "truncnorm": Family(_truncated_normal, lambda x, a, b: (x >= a) & (x <= b), np.less),
    "uniform": Family(np.zeros_like, _up_to_one),
    "vonmises": Family(
        lambda x, kappa: -2 * kappa * np.square(np.sin(x / 2)) - np.log(2 * math.pi * special.i0e(kappa)),
        is_valid=lambda kappa: kappa >= 0,
    ),
    "weibull_min": Family(lambda x, c: np.log(c) + times_log(c - 1, x) - x**c, _from_zero),
    "wrapcauchy": Family(
        lambda x, c: np.log((1 - c * c) / (2 * math.pi * (1 + c * c - 2 * c * np.cos(x)))),
        lambda x, c: (x >= 0) & (x <= 2 * math.pi),
        lambda c: (c > 0) & (c < 1),
    ),
}
DISCRETE = {
    "bernoulli": Family(lambda k, p: times_log(k, p) + _times_log1p(1 - k, -p), _up_to_one, _up_to_one),
    "betabinom": Family(
        lambda k, n, a, b: _log_choose(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b),
        lambda k, n, a, b: (k >= 0) & (k <= n),
        lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    ),
    "binom": Family(
        lambda k, n, p: _log_choose(n, k) + times_log(k, p) + _times_log1p(n - k, -p),
        lambda k, n, p: (k >= 0) & (k <= n),
        lambda n, p: _is_count(n) & _up_to_one(p),
    ),
    "geom": Family(
        lambda k, p: _times_log1p(k - 1, -p) + np.log(p), lambda k, p: k >= 1, lambda p: (p > 0) & (p <= 1)
    ),
    "nbinom": Family(
        lambda k, n, p: _log_choose(n + k - 1, k) + n * np.log(p) + _times_log1p(k, -p),
        _from_zero,
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "poisson": Family(lambda k, mu: times_log(k, mu) - special.gammaln(k + 1) - mu, _from_zero, _from_zero),
}
