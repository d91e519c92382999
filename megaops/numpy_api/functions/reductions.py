"""Sums, products, extremes and truth tests over axes, whole or running."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from megaops._opdef import Concat, PythonArithmetic, Where
from megaops.numpy_api.dispatch import from_later_numpy, implements
from megaops.numpy_api.functions.arguments import ABSENT, flat_if_none
from megaops.numpy_api.functions.common import deliver_whole, slab
from megaops.numpy_api.functions.folding import accumulate, reduce
from megaops.trace.array import Traced, apply, cast, lift

# So it is before NumPy 2.3, and it shows in the dtype of `x / np.count_nonzero(x)`.
_COUNTS_ARE_PYTHON_INTS = type(np.count_nonzero([1])) is int


def without_nan(a: Any, value: float) -> Traced:
    x = lift(a)
    return apply(Where(), np.isnan(x), value, x) if x.dtype.kind in "fc" else x


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reduce(ufunc, a, axis, *args, **kwargs)


def _nan_total(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reduce(ufunc, without_nan(a, ufunc.identity), axis, *args, **kwargs)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reduce(ufunc, a, axis, None, out, *args, **kwargs)


def _truth(
    ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    return reduce(ufunc, a, axis, bool, out, keepdims, where=where)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return accumulate(ufunc, *flat_if_none(a, axis), dtype, out)


def _nan_running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _running(ufunc, without_nan(a, ufunc.identity), axis, dtype, out)


def _cumulative(
    ufunc: np.ufunc,
    x: Any,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: Any = False,
) -> Any:
    if axis is None and lift(x).ndim > 1:
        raise ValueError("an array with more than one axis needs the axis argument")
    x, axis = flat_if_none(x, axis)
    if not include_initial:
        return accumulate(ufunc, x, axis, dtype, out)
    totals = accumulate(ufunc, x, axis, dtype)
    first = slab(np.array(ufunc.identity, totals.dtype), totals, axis)
    return deliver_whole(apply(Concat(axis), first, totals), out)


for _form, _ufunc, _names in (
    (_total, np.add, "sum"),
    (_total, np.multiply, "prod"),
    (_nan_total, np.add, "nansum"),
    (_nan_total, np.multiply, "nanprod"),
    (_extreme, np.maximum, "max amax"),
    (_extreme, np.minimum, "min amin"),
    (_extreme, np.fmax, "nanmax"),
    (_extreme, np.fmin, "nanmin"),
    (_truth, np.logical_or, "any"),
    (_truth, np.logical_and, "all"),
    (_running, np.add, "cumsum"),
    (_running, np.multiply, "cumprod"),
    (_nan_running, np.add, "nancumsum"),
    (_nan_running, np.multiply, "nancumprod"),
    (_cumulative, np.add, "cumulative_sum"),
    (_cumulative, np.multiply, "cumulative_prod"),
):
    for _name in _names.split():
        _method = _name if hasattr(np.ndarray, _name) else ""
        implements(*from_later_numpy(_name), method=_method)(functools.partial(_form, _ufunc))  # type: ignore[arg-type]


@implements(*from_later_numpy("minmax"))
def minmax(a: Any, axis: Any = None, out: Any = None, *args: Any, **kwargs: Any) -> Any:
    if out is not None and (type(out) is not tuple or len(out) != 2):
        raise TypeError("out must be a tuple of two arrays")
    x, pairs = lift(a), zip((np.minimum, np.maximum), out or (None, None), strict=True)
    return tuple(_extreme(ufunc, x, axis, into, *args, **kwargs) for ufunc, into in pairs)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = ABSENT) -> Any:
    high, low = (reduce(ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return deliver_whole(high - low, out, "same_kind")


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = reduce(np.add, cast(a, bool), axis, np.intp, keepdims=keepdims)
    if _COUNTS_ARE_PYTHON_INTS and axis is None and not keepdims:
        count = apply(PythonArithmetic(np.positive), count)
    return count
