"""The densities and probabilities of `scipy.stats`, and more of the normal distribution."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.stats
from scipy import special

from megaops._opdef import Cholesky, StopGradient, TriangularSolve, Where
from megaops.numpy_api.functions.common import if_finite
from megaops.scipy_api.densities import CONTINUOUS, DISCRETE, LOG_ROOT_TWO_PI, times_log
from megaops.trace.array import apply, lift, require
from megaops.trace.refusals import refusal

# SciPy takes a covariance for singular if an eigenvalue is this share of the largest, or less.
_LEAST_EIGENVALUE = 1e6 * np.finfo(float).eps
# From the standard value, for each method of `norm` that is no density.
_OF_THE_NORMAL: dict[str, Callable[[Any], Any]] = {
    "cdf": special.ndtr,
    "logcdf": special.log_ndtr,
    "sf": lambda z: special.ndtr(-z),
    "logsf": lambda z: special.log_ndtr(-z),
}


def _wide(x: Any) -> Any:
    return lift(x).astype(np.float64, casting="safe")


def _parameter(value: Any) -> Any:
    if (x := lift(value)).dtype.kind in "bu" or x.dtype.itemsize < 4:
        raise refusal("SciPy's arithmetic on a parameter of this dtype may wrap, or round coarsely")
    return _wide(x)


def _chosen(condition: Any, yes: Any, no: Any) -> Any:
    return yes if condition is True else apply(Where(), condition, yes, no)


def _dirichlet(x: Any, alpha: Any) -> Any:
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(x) not in (len(alpha) - 1, len(alpha)):
        raise refusal("it is traced for points that are a vector, or the columns of a matrix")
    x = x if len(x) == len(alpha) else np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    powers = (alpha - 1).reshape(-1, *[1] * (x.ndim - 1))
    is_sound = np.all((x >= 0) & (x <= 1) & ((x > 0) | (powers >= 0))) & np.all(abs(x.sum(0) - 1) <= 1e-9)
    x = require(
        x, is_sound & np.all(alpha > 0), ValueError, "x must lie in the simplex, and alpha be above 0"
    )
    return np.squeeze(
        times_log(powers, x).sum(0) + special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    )[()]


def _multinomial(x: Any, n: Any, p: Any) -> Any:
    p = np.concatenate([p[..., :-1], 1 - p[..., :-1].sum(-1, keepdims=True)], -1)
    x = x.reshape(*x.shape[:-1], p.shape[-1])
    result = special.gammaln(n + 1) + np.sum(times_log(x, p) - special.gammaln(x + 1), -1)
    is_inside = np.all((x >= 0) & (x == np.floor(x)), -1) & (x.sum(-1) == n)
    return _chosen(np.all((p >= 0) & (p <= 1), -1) & (n >= 0), _chosen(is_inside, result, -np.inf), np.nan)


def _by_columns(x: Any, mean: Any, size: Any, whiten: Callable[[Any], Any], log_determinant: Any) -> Any:
    """The log density of a multivariate normal."""
    x = x[..., None] if not x.ndim or (x.ndim == 1 and size == 1) else x
    offsets = x if mean is None else x - mean.reshape(size)
    squares = np.sum(np.square(whiten(offsets.reshape(-1, offsets.shape[-1]).T)), 0)
    result = -squares / 2 - (log_determinant / 2 + size * LOG_ROOT_TWO_PI)
    return np.squeeze(result.reshape(offsets.shape[:-1]))[()]


def _multivariate_normal(x: Any, mean: Any = None, cov: Any = 1.0) -> Any:
    cov = _wide(cov)
    size = np.size(mean) if mean is not None else len(cov) if cov.ndim else 1
    cov = cov if cov.ndim == 2 else np.eye(size) * cov.reshape(size if cov.ndim else ())
    cov = if_finite(cov.reshape(size, size), np.isfinite(cov).all())
    factor: Any = apply(Cholesky(), cov)
    # The pivots lie between the extreme eigenvalues, so this is true only where SciPy's test is.
    is_singular = np.square(np.diagonal(factor).min()) <= _LEAST_EIGENVALUE * np.diagonal(cov).max()
    one = np.linalg.cholesky(np.where(is_singular, 0.0, 1.0)[None, None])[0]  # or LinAlgError
    whiten = functools.partial(apply, TriangularSolve(), factor)
    return _by_columns(x, mean, size, whiten, 2 * np.sum(np.log(np.diagonal(factor) * one)))


def _factorised_normal(x: Any, mean: Any, whitener: Any, log_determinant: Any) -> Any:
    return _by_columns(x, mean, len(whitener), whitener.T.__matmul__, log_determinant)


# Each with the name of its density.
MULTIVARIATE: dict[str, tuple[Callable[..., Any], str]] = {
    "dirichlet": (_dirichlet, "pdf"),
    "multinomial": (_multinomial, "pmf"),
    "multivariate_normal": (_multivariate_normal, "pdf"),
}
NAMES = [*CONTINUOUS, *DISCRETE, *MULTIVARIATE]
# A frozen one keeps the factors of the covariance as it was then.
_FORMS = {**MULTIVARIATE, "factorised_normal": (_factorised_normal, "pdf")}


def methods_of(name: str) -> list[str]:
    density = _FORMS[name][1] if name in _FORMS else "pdf" if name in CONTINUOUS else "pmf"
    return [density, f"log{density}", *([*_OF_THE_NORMAL, "ppf"] if name == "norm" else [])]


def name_of(distribution: Any) -> str | None:
    return next((name for name in NAMES if getattr(scipy.stats, name) is distribution), None)


@functools.cache
def frozen_class_of(name: str) -> type:
    if name in MULTIVARIATE:
        return getattr(scipy.stats._multivariate, f"{name}_frozen")
    return type(scipy.stats.norm() if name in CONTINUOUS else scipy.stats.poisson(1))


def parameters_of_frozen(real: Any, frozen: Any) -> tuple[str, Sequence[Any], dict[str, Any]] | None:
    """The name and the arguments of a frozen distribution, as its stand-in `frozen` gives them."""
    if type(real) is frozen_class_of("multivariate_normal"):
        cov = frozen.cov_object
        if cov.__class__.__name__ != "CovViaPSD" or not hasattr(cov, "_LP") or cov._rank != frozen.dim:
            return None
        return "factorised_normal", [frozen.mean, cov._LP, cov._log_pdet], {}
    for name in MULTIVARIATE:
        if type(real) is frozen_class_of(name):
            return name, [getattr(frozen, own) for own in [*_signature_of(name).parameters]], {}
    family: Any = vars(real).get("dist") if isinstance(real, frozen_class_of("norm").__base__) else None  # type: ignore[arg-type]
    for name in [*CONTINUOUS, *DISCRETE] if family else ():
        own = getattr(scipy.stats, name)
        if (
            type(family) is type(own)
            and (family.name, family.a, family.b) == (name, own.a, own.b)
            and frozen.dist.name == name
        ):
            return name, frozen.args, dict(frozen.kwds)
    return None


@functools.cache
def _signature_of(name: str) -> inspect.Signature:
    """Of the distribution's parameters."""
    if name in _FORMS:
        return inspect.Signature([*inspect.signature(_FORMS[name][0]).parameters.values()][1:])
    shapes, kind = getattr(scipy.stats, name).shapes or "", inspect.Parameter.POSITIONAL_OR_KEYWORD
    defaults = {**dict.fromkeys(shapes.replace(",", " ").split(), inspect.Parameter.empty), "loc": 0.0}
    defaults.update({"scale": 1.0} if name in CONTINUOUS else {})
    return inspect.Signature([inspect.Parameter(own, kind, default=value) for own, value in defaults.items()])


def _bound_parameters(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    bound = _signature_of(name).bind(*args, **kwargs)
    bound.apply_defaults()
    return [*bound.args]


def kept_by_freezing(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """A frozen distribution sees later writes to its parameters, but for those that it works out at once."""
    parameters = zip(_signature_of(name).parameters, _bound_parameters(name, args, kwargs), strict=True)
    return [copy.copy(x) if name == "multinomial" or own == "cov" else x for own, x in parameters]


def evaluate(name: str, method: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    """As in SciPy, the result is NaN for a bad parameter, and that of a zero density outside the support."""
    x = _wide(x)
    parameters: Any = [None if it is None else _parameter(it) for it in _bound_parameters(name, args, kwargs)]
    if name in _FORMS:
        result = _FORMS[name][0](x, *parameters)
        return result if method.startswith("log") else np.exp(result)
    family = CONTINUOUS.get(name) or DISCRETE[name]
    *shapes, loc, scale = parameters if name in CONTINUOUS else (*parameters, _wide(1))
    conditions = [family.is_valid(*shapes)] if family.is_valid else [shape > 0 for shape in shapes]
    is_valid, z = functools.reduce(operator.and_, conditions, scale > 0), (x - loc) / scale
    if method == "ppf":
        return _chosen(is_valid, special.ndtri(x) * scale + loc, np.nan)
    if method in _OF_THE_NORMAL:
        # An infinite bound stays where it is, whatever the scale.
        z = _chosen(np.isinf(x), apply(StopGradient(), z), z)
        return _chosen(is_valid, _OF_THE_NORMAL[method](z), np.nan)
    is_inside = family.is_inside(z, *shapes) & (z == np.floor(z) if name in DISCRETE else True)
    result = family.log_density(z, *shapes) - np.log(scale)
    result = _chosen(is_valid & (z == z), _chosen(is_inside, result, -np.inf), np.nan)
    if method.startswith("log"):
        return result
    # Where a density vanishes, its logarithm has no slope to multiply by.
    return _chosen(name in DISCRETE or result != -np.inf, np.exp(result), 0.0)
