"""Functions that work element by element but are not ufuncs, and comparisons of whole arrays."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from megaops._opdef import Where
from megaops.core import unify
from megaops.numpy_api.dispatch import implements, run_now
from megaops.numpy_api.functions.arguments import ABSENT
from megaops.numpy_api.functions.common import as_inexact, deliver_whole, recorded_copy
from megaops.numpy_api.functions.complex_parts import from_parts
from megaops.numpy_api.functions.folding import reduce
from megaops.numpy_api.ufuncs import call_ufunc, deliver
from megaops.trace.array import Traced, apply, cast, is_python_number, known_array, lengths_of, lift, require
from megaops.trace.concrete import traced_in


def _operand(value: Any) -> Any:
    """An array, unless it is a Python number, which stays weak."""
    return value if is_python_number(value) else lift(value)


def _common_dtype(*operands: Any) -> Any:
    return np.result_type(*(x.__class__() if is_python_number(x) else x.dtype for x in operands))


@implements(np.where)
def where(condition: Any, x: Any = ABSENT, y: Any = ABSENT, /) -> Any:
    if x is ABSENT and y is ABSENT:
        return np.nonzero(condition)
    if x is ABSENT or y is ABSENT:
        raise ValueError("either both or neither of x and y should be given")
    return lift(apply(Where(), condition, x, y))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [lift(x) for x in condlist], [_operand(x) for x in (*choicelist, default)]
    if not conditions or len(conditions) != len(choices) - 1:
        raise ValueError(f"needs a choice for each condition, not {len(choices) - 1} for {len(conditions)}")
    dtype = _common_dtype(*choices)
    result = cast(choices.pop(), dtype)
    for condition in reversed(conditions):
        if condition.dtype != bool:
            raise TypeError(f"a condition must be a bool array, not {condition.dtype}")
        result = apply(Where(), condition, cast(choices.pop(), dtype), result)
    return lift(result)


def _bound_for(x: Traced, bound: Any, is_upper: bool) -> Any:
    """A Python int beyond the range of an integer array clips nothing, so it is drawn in to that range."""
    if bound.__class__ is not int or x.dtype.kind not in "iu":
        return _operand(bound)
    limit = np.iinfo(x.dtype).max if is_upper else np.iinfo(x.dtype).min
    if type(bound) is Traced and abs(limit) >= (1 << 63) - 1:
        return bound
    return bound + (limit - bound) * (bound > limit if is_upper else bound < limit)


@implements(method="clip")
def _clip(a: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    x = lift(a)
    steps = [
        (ufunc, _bound_for(x, bound, ufunc is np.minimum))
        for ufunc, bound in ((np.maximum, min), (np.minimum, max))
        if bound is not None
    ]
    if out is not None:
        options["out"] = out if isinstance(out, tuple) else (out,)
    if not steps:
        return call_ufunc(np.positive, x, **options)
    if len(steps) == 2:
        early = {name: options[name] for name in ("dtype", "casting") if name in options}
        x = np.maximum(cast(x, _common_dtype(x, steps[0][1], steps[1][1])), steps[0][1], **early)
    return call_ufunc(steps[-1][0], x, steps[-1][1], **options)


@implements(np.clip)
def clip(a: Any, a_min: Any = ABSENT, a_max: Any = ABSENT, out: Any = None, **options: Any) -> Any:
    if a_min is ABSENT and a_max is ABSENT:
        return _clip(a, out=out, **options)
    if a_min is ABSENT or a_max is ABSENT:
        raise TypeError("clip() needs both a_min and a_max, though either may be None")
    if "min" in options or "max" in options:
        raise ValueError("min and max cannot be given together with a_min and a_max")
    return _clip(a, a_min, a_max, out, **options)


def _rounded(x: Any, decimals: int) -> Any:
    if x.dtype.kind == "c":
        return from_parts(_rounded(x.real, decimals), _rounded(x.imag, decimals))
    if decimals >= 0 and x.dtype.kind in "iu":
        return recorded_copy(x)
    if decimals == 0:
        return np.rint(x)
    if x.dtype == bool:
        raise TypeError("a bool array can only be rounded to 0 decimals")
    # Repeated multiplication gives NumPy's very factor, and infinity in the end.
    factor = math.prod([10.0] * min(abs(decimals), 310))
    return cast(np.rint(x * factor) / factor if decimals > 0 else np.rint(x / factor) * factor, x.dtype)


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    return deliver_whole(_rounded(lift(a), operator.index(decimals)), out, "same_kind")


def _made_finite(x: Any, nan: Any, posinf: Any, neginf: Any) -> Traced:
    if x.dtype.kind == "c":
        return from_parts(*(_made_finite(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    result, largest = x, np.finfo(x.dtype).max
    for found, value in (
        (np.isnan(x), nan),
        (x == np.inf, largest if posinf is None else posinf),
        (x == -np.inf, -largest if neginf is None else neginf),
    ):
        result = apply(Where(), found, cast(value, x.dtype), result)
    return result


@implements(np.nan_to_num, aliases=True)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    arguments = (x, copy, nan, posinf, neginf)
    if copy and all(known_array(item) is not None for item in traced_in(arguments)):
        return run_now(np.nan_to_num, arguments, {})
    x = lift(x)
    if x.dtype.kind not in "fc":
        return recorded_copy(x) if copy or not x.ndim else x
    result = _made_finite(x, nan, posinf, neginf)
    if not copy:
        deliver(result, x)
    return result if copy or not x.ndim else x


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    x, y, rtol, atol = map(_operand, (a, b, rtol, atol))
    y = y * 1.0 if is_python_number(y) else cast(y, np.result_type(y.dtype, 1.0))
    close = np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y) | np.equal(x, y)
    return close | np.isnan(x) & np.isnan(y) if equal_nan else close


def _all_as_python_bool(x: Any) -> Traced:
    result: Traced = reduce(np.logical_and, x, None)
    result._kind = bool
    return result


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return _all_as_python_bool(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = lift(a1), lift(a2)
    # The last test asks for the values of open lengths, and so refuses those that may differ.
    if unify(lengths_of(x), lengths_of(y)) is None or (lengths_of(x) != lengths_of(y) and x.shape != y.shape):
        return False
    return _all_as_python_bool((x == y) | np.isnan(x) & np.isnan(y) if equal_nan else x == y)


def _is_infinity(x: Any, value: float, out: Any) -> Any:
    if x.dtype.kind == "c":
        raise TypeError(f"the sign of an infinity is ambiguous for {x.dtype}")
    return deliver(x == value, out)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return _is_infinity(recorded_copy(x), np.inf, out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return _is_infinity(recorded_copy(x), -np.inf, out)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return deliver(np.trunc(recorded_copy(x)), out)  # type: ignore[arg-type]


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle: Any = np.pi * lift(x)
    # The quotient's derivatives cancel near 0, where the series is as exact.
    is_near, square, series = abs(angle) < 0.5, angle * angle, 0.0
    for k in range(16, 0, -2):
        series = (series + (-1) ** (k // 2) / math.factorial(k + 1)) * square
    return apply(Where(), is_near, series + 1, np.sin(angle) / angle)


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return lift(x).imag == 0


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return lift(x).imag != 0


@implements(np.array_equiv, defers_errors=True)
def array_equiv(a1: Any, a2: Any) -> Any:
    return _all_as_python_bool(lift(a1) == lift(a2))


@implements(np.choose, defers_errors=True)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    picks: Any = lift(a)
    options = [*map(_operand, choices)]
    count, dtype = len(options), _common_dtype(*options)
    picks = picks.astype(np.intp, casting="safe")
    if mode == "raise":
        picks = require(picks, (picks >= 0) & (picks < count), ValueError, "invalid entry in choice array")
    else:
        picks = {"wrap": picks % count, "clip": np.clip(picks, 0, count - 1)}[mode]
    result = cast(options[0], dtype)
    for number, option in enumerate(options):
        result = apply(Where(), picks == number, cast(option, dtype), result)
    return deliver_whole(result, out)


@implements(method="choose", defers_errors=True)
def _choose_method(a: Traced, *choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    return choose(a, choices[0] if len(choices) == 1 else choices, out, mode)


@implements(np.piecewise, aliases=True, defers_errors=True)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """As in NumPy, a function gets only its own elements."""
    x = lift(x)
    if (
        not isinstance(condlist, (list, tuple))
        and lift(condlist).ndim <= x.ndim
        and (x.ndim or not np.ndim(condlist))
    ):
        condlist = [condlist]
    conditions = [lift(condition).astype(bool) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(lift(~functools.reduce(operator.or_, conditions)))
    result = np.zeros_like(recorded_copy(x))
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition], *args, **kw) if callable(piece) else piece
    return result


@implements(np.i0, defers_errors=True)
def i0(x: Any) -> Any:
    """By its power series, and for a large argument by the asymptotic one. All their terms are positive."""
    x = as_inexact(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    wide: Any = cast(x, np.float64)
    size, quarter, small, large = abs(wide), wide * wide / 4, 1.0, 1.0
    for k in range(40, 0, -1):
        small = 1 + small * quarter * (1 / k**2)
    inverse = 1 / size
    for k in range(24, 0, -1):
        large = 1 + large * inverse * ((2 * k - 1) ** 2 / (8 * k))
    return lift(cast(np.where(size < 20, small, np.exp(size) * large / np.sqrt(2 * np.pi * size)), x.dtype))


@implements(np.kaiser, defers_errors=True)
def kaiser(M: Any, beta: Any) -> Any:
    middle = (operator.index(M) - 1) / 2
    if middle <= 0:
        return run_now(np.kaiser, (M, 0), {})
    beta = cast(beta, np.float64)
    return i0(beta * np.sqrt(1 - (np.arange(operator.index(M)) / middle - 1) ** 2)) / i0(beta)
