"""Means and variances. A variance takes two passes, as NumPy's does, so a large mean costs no accuracy."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from megaops._opdef import Dimshuffle, Where
from megaops.core import unify
from megaops.core.node import FLOAT32, FLOAT64
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import ABSENT, axes_of
from megaops.numpy_api.functions.common import broadcast, deliver_whole, mask_for, product_of, root_of
from megaops.numpy_api.functions.complex_parts import from_parts
from megaops.numpy_api.functions.folding import reduce
from megaops.trace.array import Traced, apply, cast, lengths_of, lift, require, reshaped, shape_operand
from megaops.trace.refusals import refusal


def _count(x: Traced, axes: tuple[int, ...], keepdims: Any, where: Any) -> Any:
    """How many elements go into each result."""
    if where is True or where is ABSENT:
        shape = x.shape
        return product_of(shape[axis] for axis in axes)
    return reduce(np.add, broadcast(mask_for(x, where), x.shape), axes, np.intp, keepdims=keepdims)


def _divided(total: Traced, count: Any) -> Traced:
    """The quotient in the dtype of `total`. A count may be too large for float16."""
    return cast(np.divide(cast(total, FLOAT32) if total.dtype == np.float16 else total, count), total.dtype)


def squared_magnitude(x: Any) -> Any:
    return np.square(x.real) + np.square(x.imag) if x.dtype.kind == "c" else np.square(x)


@implements(np.mean, method="mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    x = lift(a)
    axes, halves = axes_of(x, axis), dtype is None and x.dtype == np.float16
    if dtype is None:
        dtype = FLOAT64 if x.dtype.kind in "biu" else FLOAT32 if halves else x.dtype
        dtype = np.result_type(dtype, getattr(out, "dtype", dtype)) if x.dtype == dtype else dtype
    result = _divided(
        reduce(np.add, x, axes, dtype, None, keepdims, where=where), _count(x, axes, keepdims, where)
    )
    return deliver_whole(cast(result, x.dtype) if halves and out is None else result, out)


def _variance(
    skips_nan: bool,
    takes_root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = ABSENT,
    correction: Any = ABSENT,
) -> Any:
    if correction is not ABSENT:
        if ddof != 0:
            raise ValueError("ddof and correction cannot both be given")
        ddof = correction
    x = lift(a)
    axes, skips_nan = axes_of(x, axis), skips_nan and x.dtype.kind in "fc"
    if skips_nan:
        x, where = _masking_nan(x, where, dtype, out)
    if dtype is None and x.dtype.kind in "biu":
        dtype = FLOAT64
    if mean is ABSENT or mean is None:
        mean = _divided(reduce(np.add, x, axes, dtype, None, True, where=where), _count(x, axes, True, where))
    deviations = cast(x - mean, x.dtype) if skips_nan else x - mean
    total = reduce(np.add, squared_magnitude(deviations), axes, dtype, None, keepdims, where=where)
    freedom = _count(x, axes, keepdims, where)
    if type(ddof) is not int or ddof:
        freedom = freedom - ddof
        freedom = max(freedom, 0) if type(freedom) in (int, float) else np.maximum(freedom, 0)
    result = _divided(total, freedom)
    if skips_nan:
        result = apply(Where(), freedom > 0, result, np.nan)
    return deliver_whole(cast(root_of(result), result.dtype) if takes_root else result, out)


def _masking_nan(x: Traced, where: Any, dtype: Any, out: Any) -> tuple[Traced, Any]:
    """`x` with 0 for NaN, which keeps NaN out of gradients too, and the mask of what is to count."""
    for name, given in (("dtype", dtype), ("out", getattr(out, "dtype", None))):
        if given is not None and np.dtype(given).kind not in "fc":
            raise TypeError(f"if the array is inexact, then {name} must be inexact, not {np.dtype(given)}")
    present = ~np.isnan(x)
    return apply(Where(), present, x, 0), present if where is True or where is ABSENT else present & mask_for(
        x, where
    )


implements(np.var, method="var")(functools.partial(_variance, False, False))
implements(np.std, method="std")(functools.partial(_variance, False, True))
implements(np.nanvar)(functools.partial(_variance, True, False))
implements(np.nanstd)(functools.partial(_variance, True, True))


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    x = lift(a)
    if x.dtype.kind not in "fc":
        return mean(x, axis, dtype, out, keepdims, where=where)
    x, counted = _masking_nan(x, where, dtype, out)
    total = reduce(np.add, x, axis, dtype, None, keepdims, where=True if where is True else counted)
    return deliver_whole(_divided(total, _count(x, axes_of(x, axis), keepdims, counted)), out)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    x = lift(a)
    axes = axes_of(x, axis)
    if weights is None:
        result = mean(x, axes, keepdims=keepdims)
        scale = cast(_count(x, axes, keepdims, True), result.dtype) if returned else None
    else:
        weights = lift(weights)
        if unify(lengths_of(weights), lengths_of(x)) is None:
            if axis is None:
                raise TypeError("axis must be given when the shapes of the array and the weights differ")
            if unify(lengths_of(weights), tuple(lengths_of(x)[i] for i in axes)) is None:
                raise ValueError(
                    f"weights of shape {lengths_of(weights)} do not fit axes {axes} of {lengths_of(x)}"
                )
            weights = apply(Dimshuffle([axes.index(i) if i in axes else -1 for i in range(x.ndim)]), weights)
        elif lengths_of(weights) != lengths_of(x):
            # Only the program can compare open lengths, and a length of 1 must not be broadcast.
            alike = (shape_operand(weights.shape) == shape_operand(x.shape)).all()
            weights = require(weights, alike, ValueError, "the shapes of the array and the weights differ")
        dtype = np.result_type(x.dtype, weights.dtype, *([FLOAT64] if x.dtype.kind in "biu" else []))
        scale = reduce(np.add, weights, axes, dtype, keepdims=keepdims)
        scale = require(scale, scale != 0, ZeroDivisionError, "the weights sum to zero")
        result = reduce(np.add, cast(x, dtype) * cast(weights, dtype), axes, keepdims=keepdims) / scale
    return (result, broadcast(scale, result.shape)) if returned else result


@implements(np.cov, defers_errors=True)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    arrays = [lift(x) for x in (m, y) if x is not None]
    if any(
        x.ndim > 2 or 0 in lengths_of(x) or (not rowvar and lengths_of(x) == (1, x.shape[-1])) for x in arrays
    ):
        raise refusal("np.cov is traced for vectors and matrices of some observations")
    dtype = np.result_type(*(x.dtype for x in arrays), FLOAT64) if dtype is None else dtype
    rows: Any = np.concatenate([np.atleast_2d(x if rowvar else x.T).astype(dtype) for x in arrays])
    lost = (0 if bias else 1) if ddof is None else operator.index(ddof)
    counts, reliability = (None if w is None else _weights_for(rows, w) for w in (fweights, aweights))
    if counts is not None:
        counts = require(counts, counts == np.rint(counts), ValueError, "fweights must be integer")
    weights = reliability if counts is None else counts if reliability is None else counts * reliability
    centre, total = average(rows, 1, weights, returned=True)
    centred, total = rows - cast(centre, dtype)[:, None], total[0].real
    freedom = total - lost * (1 if reliability is None else np.sum(weights * reliability) / total)
    products = centred @ (centred if weights is None else centred * weights).T.conj()
    return np.squeeze(cast(products * (1 / np.maximum(freedom, 0)), products.dtype))


def _weights_for(rows: Traced, weights: Any) -> Any:
    weights = cast(lift(weights), FLOAT64)
    if weights.ndim != 1:
        raise refusal("np.cov takes a weight for each observation")
    return require(
        reshaped(weights, rows.shape[1:]), ~(weights < 0), ValueError, "weights cannot be negative"
    )


@implements(np.corrcoef, defers_errors=True)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diag(covariance).real)
    scaled = covariance / deviations[:, None] / deviations
    # Only rounding takes it past 1, so the clipping is no kink.
    parts = [np.where(abs(part) > 1, np.sign(part), part) for part in (scaled.real, scaled.imag)]
    return from_parts(*parts) if scaled.dtype.kind == "c" else parts[0]
