"""The `math` and `cmath` modules on traced scalars, with Python's types and Python's errors."""

from __future__ import annotations

import cmath
import functools
import importlib.util
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops import locks
from megaops._opdef import Elemwise
from megaops.numpy_api.scalars import called, is_scalar, to_complex, to_float, to_whole
from megaops.trace.array import Traced, apply, cast, lift, require
from megaops.trace.concrete import is_data, stand_ins_in
from megaops.trace.copies import without_gradient
from megaops.trace.numbers import as_python_number, call_math, free_number
from megaops.trace.opaque import is_opaque

_DOMAIN, _RANGE = "math domain error", "math range error"
_NUMPYS_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "fabs": "absolute"}
_NUMPYS_NAMES |= {"asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh"}


def _ufunc(name: str) -> np.ufunc:
    return getattr(np, _NUMPYS_NAMES.get(name, name))


def _all(function: Callable[[Any], Any], operands: Any) -> Any:
    return functools.reduce(np.logical_and, map(function, operands))


def _checked(result: Any, operands: Any, overflows: bool) -> Traced:
    """CPython's rule: a NaN from numbers is a domain error. An infinity from finite ones may be, too."""
    from_numbers, from_finite = _all(lambda x: ~np.isnan(x), operands), _all(np.isfinite, operands)
    result = require(result, ~(np.isnan(result) & from_numbers), ValueError, _DOMAIN)
    error = (OverflowError, _RANGE) if overflows else (ValueError, _DOMAIN)
    return as_python_number(require(result, ~(np.isinf(result) & from_finite), *error))


def _total(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: as_python_number(function(*operands))


def _partial(function: Callable[..., Any], overflows: bool = False) -> Callable[..., Any]:
    return lambda *operands: _checked(function(*operands), operands, overflows)


def _log(x: Any, base: Any = None) -> Any:
    natural = _partial(np.log)(x) if type(x) is Traced else math.log(x)
    return natural if base is None else natural / _log(base)


def _pow(x: Any, y: Any) -> Traced:
    is_defined = np.not_equal(x, 0) | ~np.less(y, 0)
    if sys.version_info >= (3, 11):
        is_defined = is_defined | np.isinf(y)
    power = require(np.power(x, y), is_defined, ValueError, _DOMAIN)
    return _checked(power, (x, y), overflows=True)


def _hypot(*parts: Any) -> Traced:
    return as_python_number(functools.reduce(np.hypot, parts) if len(parts) > 1 else np.absolute(parts[0]))


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Traced:
    math.isclose(0, 0, rel_tol=rel_tol, abs_tol=abs_tol)  # it checks the tolerances
    allowed = np.maximum(rel_tol * np.maximum(np.absolute(a), np.absolute(b)), abs_tol)
    near = _all(np.isfinite, (a, b)) & (np.absolute(np.subtract(a, b)) <= allowed)
    return as_python_number(near | np.equal(a, b))


def _log_gamma(x: Traced) -> Any:
    """SciPy's ufunc, or None without SciPy."""
    if importlib.util.find_spec("scipy") is None:
        return None
    with locks.loading:
        from scipy.special import gammaln

    return gammaln(x)


def _lgamma(x: Traced) -> Any:
    result = _log_gamma(x)
    return (
        called(math.lgamma, x)
        if result is None
        else _checked(np.where(np.isinf(x), np.inf, result), [x], False)
    )


def _nothing_but_the_slope(x: Any) -> Any:
    """Zero, with the gradient of `x`."""
    return np.where(np.isfinite(x), x - without_gradient(x), 0.0)


def _gamma(x: Traced) -> Any:
    if (logarithm := _log_gamma(x)) is None:
        return called(math.gamma, x)
    return as_python_number(
        called(math.gamma, without_gradient(x)) * np.exp(_nothing_but_the_slope(logarithm))
    )


def _fsum(items: Any) -> Any:
    """Python's is exact, which a sum of ours is not."""
    terms = cast(lift(items), np.float64)
    return as_python_number(called(math.fsum, without_gradient(terms)) + _nothing_but_the_slope(terms.sum()))


def _dist(p: Any, q: Any) -> Traced:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return _hypot(*(to_float(a) - to_float(b) for a, b in zip(p, q, strict=True)))


def _complex_log(z: Any, base: Any = None) -> Any:
    natural = _partial(np.log)(z) if type(z) is Traced else cmath.log(z)
    return natural if base is None else natural / _complex_log(base)


# Each takes Python floats, of which some are traced.
_REAL: dict[str, Callable[..., Any]] = {
    **{
        name: _total(_ufunc(name))
        for name in "atan atan2 tanh asinh cbrt fabs copysign degrees radians".split()
    },
    **{name: _total(_ufunc(name)) for name in ("isnan", "isinf", "isfinite")},
    **{name: _total(functools.partial(apply, Elemwise(name))) for name in ("erf", "erfc")},
    **{name: _partial(_ufunc(name)) for name in "sqrt sin cos tan asin acos acosh atanh fmod".split()},
    **{name: _partial(_ufunc(name)) for name in ("log2", "log10", "log1p")},
    **{name: _partial(_ufunc(name), overflows=True) for name in "exp exp2 expm1 sinh cosh".split()},
    "modf": lambda x: tuple(map(as_python_number, np.modf(x))),
    **{function.__name__[1:]: function for function in (_log, _pow, _hypot, _isclose, _lgamma, _gamma)},
}
# Each takes Python complex numbers.
_COMPLEX: dict[str, Callable[..., Any]] = {
    **{name: _partial(_ufunc(name), overflows=True) for name in "exp sin cos tan sinh cosh tanh".split()},
    **{name: _partial(_ufunc(name)) for name in "sqrt log10 asin acos atan asinh acosh atanh".split()},
    **{name: _total(_ufunc(name)) for name in ("isnan", "isinf", "isfinite")},
    "log": _complex_log,
    "phase": _total(np.angle),
    "polar": lambda z: (abs(z), as_python_number(np.angle(z))),
}


def _compiled(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    if function is cmath.rect and len(args) == 2 and all(map(is_scalar, args)):
        radius, angle = map(to_float, args)
        return to_complex(radius * call(math.cos, [angle], {}), radius * call(math.sin, [angle], {}))
    if function.__module__ == "cmath":
        if name in _COMPLEX and all(is_scalar(x, "biufc") for x in args):
            return _COMPLEX[name](*map(to_complex, args), **kwargs)
    elif function in (math.fsum, math.dist):
        return (_fsum if function is math.fsum else _dist)(*args, **kwargs)
    elif all(map(is_scalar, args)):
        if name in ("floor", "ceil", "trunc") and len(args) == 1:
            return to_whole(args[0], name)
        if name in ("gcd", "lcm") and len(args) == 2 and all(is_scalar(x, "iu") for x in args):
            a, b = (as_python_number(cast(x, np.int64)) for x in args)
            divisor = as_python_number(np.gcd(a, b))
            return divisor if name == "gcd" else abs(a // as_python_number(np.maximum(divisor, 1)) * b)
        if name in _REAL:
            return _REAL[name](*map(to_float, args), **kwargs)
    return called(function, *args, **kwargs)


def call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if function is math.prod:
        return function(*args, **kwargs)  # it only multiplies
    if function in (math.fsum, math.dist):
        args = [x if type(x) is Traced or is_opaque(x) else list(x) for x in args]
    operands = list(stand_ins_in((args, kwargs)))
    if any(map(is_opaque, operands)):
        return called(function, *args, **kwargs)
    # With one number from outside, the guards compute the result, which can then steer control flow.
    is_free = len(args) > 1 and function.__name__ in _REAL and any(_is_free_float(x) for x in operands)
    if is_free or any(map(is_data, operands)):
        return _compiled(function, args, kwargs)
    return call_math(function, args, kwargs)


def _is_free_float(x: Traced) -> bool:
    return free_number(x) is not None and x.dtype.kind == "f"
