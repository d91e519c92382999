"""Reductions and running totals with any ufunc, and the small ops that NumPy's statistics need besides."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import ComplexPart, Cumsum, Fold, Require, RequireInRange, Scan
from megaops.core import Node
from megaops.core.dims import is_concrete
from megaops.lowering.promotion import INT32, widened
from megaops.lowering.registry import Context, rule

_NO_AXIS = 2147483647


@rule(Fold)
def fold(op: Fold, context: Context, x: Node) -> Node:
    return core.reduce(op.ufunc, x, [core.normalize_axis(axis, x.ndim) for axis in op.axes])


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


@rule(ComplexPart)
def complex_part(op: ComplexPart, context: Context, x: Node) -> Node:
    if x.dtype.kind != "c":
        raise TypeError(f"takes a complex array, not {x.dtype}")
    return core.own_function("imag" if op.imaginary else "real", core.strong(x), np.finfo(x.dtype).dtype)


@rule(Require, inputs=2)
def require(op: Require, context: Context, x: Node, ok: Node) -> Node:
    error = ZeroDivisionError if op.division else ValueError
    return core.checked(core.strong(x), core.cast(ok, bool), error, op.message)


@rule(RequireInRange, inputs=2)
def require_in_range(op: RequireInRange, context: Context, x: Node, ok: Node) -> Node:
    return core.checked(core.strong(x), core.cast(ok, bool), OverflowError, op.message)
