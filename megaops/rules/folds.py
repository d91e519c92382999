"""Reductions and running totals with any ufunc, and the small ops that NumPy's statistics need besides."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import ComplexPart, Fold, Require, Scan
from megaops.core import Node
from megaops.rules.registry import Context, rule


@rule(Fold)
def fold(op: Fold, context: Context, x: Node) -> Node:
    return core.reduce(op.ufunc, x, [core.normalize_axis(axis, x.ndim) for axis in op.axes])


@rule(Scan)
def scan(op: Scan, context: Context, x: Node) -> Node:
    return core.scan(op.ufunc, x, core.normalize_axis(op.axis, x.ndim))


@rule(ComplexPart)
def complex_part(op: ComplexPart, context: Context, x: Node) -> Node:
    if x.dtype.kind != "c":
        raise TypeError(f"takes a complex array, not {x.dtype}")
    return core.own_function("imag" if op.imaginary else "real", core.strong(x), np.finfo(x.dtype).dtype)


@rule(Require, inputs=2)
def require(op: Require, context: Context, x: Node, ok: Node) -> Node:
    error = ZeroDivisionError if op.division else ValueError
    return core.checked(core.strong(x), core.cast(ok, bool), error, "".join(map(chr, op.message)))
