"""Operators that combine the elements along axes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import along, fold, is_known, items_of, length, product, reshape, shape_of, where
from megaops.onnx.operators.shapes import flatten, padded
from megaops.onnx.operators.table import operator
from megaops.onnx.values import apply

_MODES: dict[np.ufunc, str] = {np.add: "SUM", np.multiply: "PRODUCT", np.maximum: "MAX", np.minimum: "MIN"}


def lowest(dtype: np.dtype[Any]) -> Any:
    return dtype.type(-np.inf if dtype.kind == "f" else np.iinfo(dtype).min if dtype.kind in "iu" else False)


def _identity_of(function: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if function is np.minimum:
        return -lowest(dtype) if dtype.kind == "f" else ~lowest(dtype)
    return lowest(dtype) if function is np.maximum else function.identity


class _Axes:
    """Those of `x` to reduce, which only a run may know."""

    def __init__(self, x: Any, axes: Any) -> None:
        self._x, self._items = x, [*range(x.ndim)] if axes is None else items_of(axes)
        self._is_marked = None if is_known(axes) else arrays.marked_axes(axes, x.ndim)

    def _marks(self) -> Any:
        is_static = self._is_marked is None
        return (
            arrays.marked_axes(arrays.vector_of(self._items), self._x.ndim) if is_static else self._is_marked
        )

    def _filled(self, function: np.ufunc, x: Any) -> Any:
        """An open axis that turns out to be empty gets one element, which is the result."""
        for axis in (axis for axis in self._items if x.shape[arrays.as_axis(axis, x.ndim)] is None):
            shape = arrays.lengths(x)
            shape[axis] = 1 - np.minimum(shape[axis], 1)
            x = arrays.concatenate(
                [x, arrays.full(shape, _identity_of(function, x.dtype), x.dtype)], axis % x.ndim
            )
        return x

    def fold(self, function: np.ufunc, x: Any) -> Any:
        if self._is_marked is None and 0 not in x.shape:
            return fold(
                function, x if function.identity is not None else self._filled(function, x), self._items
            )
        shape = where(self._marks(), 1, shape_of(x))
        if 0 in x.shape:
            return arrays.full(shape, _identity_of(function, x.dtype), x.dtype)
        return apply(ops.Reduce(_MODES[function]), x, shape)

    def count(self) -> Any:
        if self._is_marked is None:
            return product(length(self._x, axis) for axis in {axis % self._x.ndim for axis in self._items})
        return fold(np.multiply, where(self._is_marked, shape_of(self._x), 1), [0])[0]

    def dropped_from(self, y: Any) -> Any:
        if self._is_marked is None:
            return arrays.squeeze(y, *self._items)
        return arrays.without_marked(y, self._is_marked, len(self._items))


def _floats(x: Any) -> Any:
    return arrays.widened(x) if x.dtype.kind == "f" else x.astype(np.float64)


def _peak_and_excess(x: Any, axes: _Axes) -> tuple[Any, Any]:
    """Their sum is log(sum(exp(x))). The peak's own term is kept out, or it would swamp the others."""
    peak = apply(ops.StopGradient(), axes.fold(np.maximum, x))
    peak = where(np.isfinite(peak), peak, 0)
    is_peak = (x == peak).astype(x.dtype)
    return peak, np.log1p(axes.fold(np.add, np.exp(x - peak) - is_peak) + (axes.fold(np.add, is_peak) - 1))


def _log_sum_exp(x: Any, axes: _Axes) -> Any:
    return np.add(*_peak_and_excess(_floats(x), axes))


def _norm(x: Any, axes: _Axes) -> Any:
    root = np.sqrt(axes.fold(np.add, np.square(_floats(x))))
    return where(root != 0, root, 0)  # so that its gradient at 0 is 0


def _mean(x: Any, axes: _Axes) -> Any:
    total = axes.fold(np.add, _floats(x))
    return total / arrays.cast(axes.count(), total.dtype)


_REDUCTIONS: dict[str, Callable[[Any, _Axes], Any]] = {
    "L1": lambda x, axes: axes.fold(np.add, abs(x)),
    "L2": _norm,
    "LogSum": lambda x, axes: np.log(axes.fold(np.add, _floats(x))),
    "LogSumExp": _log_sum_exp,
    "Max": lambda x, axes: axes.fold(np.maximum, x),
    "Mean": _mean,
    "Min": lambda x, axes: axes.fold(np.minimum, x),
    "Prod": lambda x, axes: axes.fold(np.multiply, x),
    "Sum": lambda x, axes: axes.fold(np.add, x),
    "SumSquare": lambda x, axes: axes.fold(np.add, x * x),
}


def reduce(name: str, x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    if axes is None or not items_of(axes):
        axes = [] if noop_with_empty_axes else None
    chosen = _Axes(x, axes)
    y = _REDUCTIONS[name](x, chosen).astype(x.dtype)
    y = y if keepdims else chosen.dropped_from(y)
    if name == "Sum" and x.exponent is not None and y is not x:
        y.logarithm = lambda: reduce(
            "LogSumExp", x.exponent, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes
        )
    return y


@operator("Exp")
def exponential(x: Any) -> Any:
    y = np.exp(x)
    y.exponent = x
    return y


@operator("Log")
def logarithm(x: Any) -> Any:
    return np.log(x) if x.logarithm is None else x.logarithm()


def _find_extreme(largest: bool, x: Any, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
    found = apply(
        ops.ArgExtreme(axis, largest), along(x, axis, slice(None, None, -1)) if select_last_index else x
    )
    found = length(x, axis) - 1 - found if select_last_index else found
    return found if keepdims else arrays.squeeze(found, axis)


def _accumulate(function: np.ufunc, x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
    if not is_known(axis):
        lines = _accumulate(function, arrays.around(x, axis)[0], 1, exclusive=exclusive, reverse=reverse)
        return reshape(lines, shape_of(x))
    axis, order = arrays.as_axis(items_of(axis)[0], x.ndim), slice(None, None, -1 if reverse else None)
    totals = apply(ops.Scan(function, axis), along(x, axis, order))
    if exclusive:
        first = [int(other == axis) for other in range(x.ndim)]
        totals = along(padded(totals, first, [0] * x.ndim, function.identity), axis, slice(-1))
    return along(totals, axis, order)


def _log_softmax(x: Any, axis: int) -> Any:
    peak, excess = _peak_and_excess(_floats(x), _Axes(x, [axis]))
    return (x - peak - excess).astype(x.dtype)


def _softmax(x: Any, axis: int) -> Any:
    if x.dtype != np.float16:
        return apply(ops.Softmax(axis), x)
    # ONNX's definition rounds each step. The sum is spared that where it would overflow.
    weights = np.exp(x - _Axes(x, [axis]).fold(np.maximum, x))
    total = fold(np.add, arrays.widened(weights), [axis])
    return (weights / where(total > np.finfo(x.dtype).max, total, total.astype(x.dtype))).astype(x.dtype)


def _hardmax(x: Any, axis: int) -> Any:
    places = arrays.aligned(arrays.arange(length(x, axis)), axis, x.ndim)
    return (places == apply(ops.ArgExtreme(axis), x)).astype(x.dtype)


def _normalise(function: Callable[[Any, int], Any], x: Any, *, axis: int, version: int) -> Any:
    """Before opset 13, all axes from this one on counted as one."""
    if version >= 13 or arrays.as_axis(axis, x.ndim) == x.ndim - 1:
        return function(x, axis)
    return reshape(function(flatten(x, axis=axis), 1), shape_of(x))


_FAMILIES: dict[Callable[..., Any], dict[str, Any]] = {
    reduce: {f"Reduce{name}": name for name in _REDUCTIONS},
    _find_extreme: {"ArgMax": True, "ArgMin": False},
    _accumulate: {"CumSum": np.add, "CumProd": np.multiply},
    _normalise: {
        "Softmax": _softmax,
        "LogSoftmax": _log_softmax,
        "Hardmax": _hardmax,
    },
}
for _family, _members in _FAMILIES.items():
    for _name, _choice in _members.items():
        operator(_name)(functools.partial(_family, _choice))
