"""Reductions and running totals with any ufunc."""

from __future__ import annotations

import functools

import numpy as np

from megaops import core
from megaops._opdef import Cumsum, Fold, Scan
from megaops.core import Node
from megaops.core.dims import is_concrete
from megaops.core.node import DType
from megaops.core.ordering import check_combines
from megaops.lowering.promotion import INT32, widened
from megaops.lowering.registry import Context, rule

_NO_AXIS = 2147483647


@functools.lru_cache(maxsize=256)
def _is_reorderable(function: np.ufunc, dtype: DType) -> bool:
    """NumPy knows, but tells only by refusing to reduce several axes."""
    try:
        function.reduce(np.ones((1, 1), dtype), (0, 1), dtype)
    except ValueError:
        return False
    return True


@rule(Fold)
def fold(op: Fold, context: Context, x: Node) -> Node:
    function, x = op.ufunc, core.strong(x)
    check_combines(function, x.dtype)
    if not _is_reorderable(function, x.dtype):
        raise ValueError(
            f"takes a ufunc that NumPy may apply in any order, not {function.__name__}; use Scan"
        )
    axes = [core.normalize_axis(axis, x.ndim) for axis in op.axes]
    if len(set(axes)) < len(axes):
        raise ValueError(f"the axes must all differ, not be {axes}")
    if function in (np.hypot, np.gcd) and all(x.shape[axis] == 1 for axis in axes):
        # A lone element loses its sign against the identity.
        return core.ufunc(np.absolute, x)
    return core.reduce(function, x, axes)


@rule(Scan)
def scan(op: Scan, context: Context, x: Node) -> Node:
    return core.scan(op.ufunc, x, core.normalize_axis(op.axis, x.ndim))


@rule(Cumsum)
def cumsum(op: Cumsum, context: Context, x: Node) -> Node:
    if op.axis == _NO_AXIS:
        raise ValueError("needs an axis, but none was given")
    axis, dtype = core.normalize_axis(op.axis, x.ndim), INT32 if x.dtype == bool else x.dtype
    if not is_concrete(x.shape):
        return core.placeholder(x.shape, dtype)
    terms = widened(core.flip(x, axis) if op.reverse else x, dtype)
    sums = core.scan(np.add, core.along(terms, axis, slice(-1 if op.exclusive else None)), axis)
    if op.exclusive:
        sums = core.concat([core.full(core.along(x, axis, slice(1)).shape, 0, sums.dtype), sums], axis)
    return core.cast(core.flip(sums, axis) if op.reverse else sums, dtype)
