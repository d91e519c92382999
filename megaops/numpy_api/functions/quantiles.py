"""Quantiles, by each of Hyndman and Fan's definitions and NumPy's own."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Sort, Where
from megaops.core.dims import is_concrete
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import ABSENT, axes_of
from megaops.numpy_api.functions.attributes import example_of
from megaops.numpy_api.functions.common import deliver_whole, permuted, product_of, recorded_copy
from megaops.trace.array import apply, cast, lengths_of, lift, require, reshaped
from megaops.trace.refusals import refusal

# The k-th of n values is at the quantile (k - alpha) / (n + 1 - alpha - beta).
_ALPHA_AND_BETA = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS: dict[str, Any] = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
_PICKING = (*_ROUNDINGS, "inverted_cdf", "closest_observation")


def _position(n: Any, q: Any, method: str) -> Any:
    """Among the sorted values. It may lie between two, or beyond the ends."""
    if method in _ALPHA_AND_BETA:
        alpha, beta = _ALPHA_AND_BETA[method]
        return n * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "inverted_cdf":
        return np.ceil(n * q - 1)
    if method == "averaged_inverted_cdf":
        return (np.ceil(n * q - 1) + np.floor(n * q)) / 2
    if method == "closest_observation":
        return np.rint(n * q) - 1
    even = (n - 1) * q
    if method == "midpoint":
        return (np.floor(even) + np.ceil(even)) / 2
    return even if method == "linear" else _ROUNDINGS[method](even)


def _quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    x, skips_nan, whole = lift(a), "nan" in function.__name__, 100 if "percent" in function.__name__ else 1
    if x.dtype.kind not in "iuf" or 0 in lengths_of(x) or np.ndim(q) > 1:
        raise refusal("a quantile is traced for some real numbers")
    example = (
        q
        if type(q) in (int, float)
        else np.ones(np.ndim(q) * (1,), lift(q).dtype)
        if np.ndim(q)
        else example_of(q)
    )
    dtype = function(np.ones(2, x.dtype), example, method=method).dtype
    shares: Any = cast(lift(q), float) / whole
    shares = require(
        shares, (shares >= 0) & (shares <= 1), ValueError, f"q must be in the range [0, {whole}]"
    )

    axes, shape = axes_of(x, axis), x.shape
    kept = [other for other in range(x.ndim) if other not in axes]
    count = product_of(shape[own] for own in axes)
    rows: Any = reshaped(permuted(x, [*kept, *axes]), (*(shape[own] for own in kept), count))
    if skips_nan and x.dtype.kind == "f" and not is_concrete(lengths_of(rows)[-1:]):
        # It may have no values, and then gives NaN.
        rows = np.pad(rows, [*[(0, 0)] * len(kept), (0, 1)], constant_values=np.nan)
    is_number = rows == rows
    if skips_nan:
        count = np.maximum(np.sum(is_number, -1, keepdims=True), 1)
    position = _position(count, reshaped(shares, (*[1] * len(kept), -1)), method)
    position = np.where(position < 0, 0, np.where(position > count - 1, count - 1, position))
    below: Any = cast(position, np.intp)
    last = np.minimum(np.max(below, initial=0) + 1, rows.shape[-1] - 1)
    rows = apply(Sort(len(kept)), rows, np.min(below, initial=rows.shape[-1]), last)
    result = cast(np.take_along_axis(rows, below, -1), dtype)
    if method not in _PICKING:
        high, share = (
            cast(np.take_along_axis(rows, np.minimum(below + 1, count - 1), -1), dtype),
            position - below,
        )
        # From the nearer end, which keeps it monotonic.
        result = cast(
            np.where(share < 0.5, result + (high - result) * share, high - (high - result) * (1 - share)),
            dtype,
        )
    if not skips_nan and x.dtype.kind == "f":
        result = apply(Where(), is_number.all(-1, keepdims=True), result, np.array(np.nan, dtype))
    result = np.moveaxis(result, -1, 0)  # type: ignore[type-var]
    if keepdims and keepdims is not ABSENT:
        result = apply(AddAxis([own + 1 for own in sorted(axes)]), result)
    return deliver_whole(recorded_copy(result if np.ndim(q) else result[0]), out)


for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    implements(_function, defers_errors=True)(functools.partial(_quantile, _function))


@implements(np.nanmedian, defers_errors=True)
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    if lift(a).dtype.kind in "biu":
        return np.median(a, axis, out, keepdims=keepdims is not ABSENT and keepdims)
    low, high = (
        _quantile(np.nanquantile, a, 0.5, axis, method=it, keepdims=keepdims) for it in ("lower", "higher")
    )
    # The sum may be too large for float16.
    total = cast(low, np.promote_types(low.dtype, np.float32)) + high
    return deliver_whole(np.where(low == high, low, cast(total / 2, low.dtype)), out)
