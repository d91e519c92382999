"""Ops that make an array from a few numbers."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import Eye, Linspace
from megaops.core import Dim, Node
from megaops.core.node import FLOAT32, FLOAT64, INT64
from megaops.lowering.promotion import promote_to_float
from megaops.lowering.registry import Context, rule


def _whole(count: Node, context: Context) -> Node:
    message, whole = f"a count of {count.dtype} must be a whole number", core.cast(count, INT64)
    is_whole = core.ufunc(np.equal, whole, count)
    if (known := context.known(is_whole)) is not None and not known.all():
        raise TypeError(f"{message}, not {context.known(count)}")
    return core.checked(whole, is_whole, TypeError, message)


@rule(Linspace, inputs=3)
def linspace(op: Linspace, context: Context, start: Node, stop: Node, count: Node) -> Node:
    for name, end in (("start", start), ("stop", stop)):
        if not core.may_equal(core.size_of(end.shape), 1):
            raise ValueError(f"{name} must have one element, not shape {end.shape}")
    dtype = promote_to_float([start, stop, core.placeholder((), FLOAT32)])
    if count.dtype.kind == "f" and count.weak is not int:
        count = _whole(count, context)
    length = context.integer(count)
    steps = core.arange(length)
    if isinstance(length, Dim):
        return core.placeholder(steps.shape, dtype)
    first, last = (
        core.reshape(core.cast(end, np.promote_types(dtype, FLOAT64)), ()) for end in (start, stop)
    )
    points = steps * ((last - first) / max(length - op.endpoint, 1)) + first
    if op.endpoint and length > 1:
        points = core.where(steps < length - 1, points, last)
    return core.cast(points, dtype)


@rule(Eye)
def eye(op: Eye, context: Context, shape: Node) -> Node:
    if op.dtype is None:
        raise TypeError("needs a dtype, not None")
    lengths = context.integers(shape)
    if len(lengths) not in (1, 2):
        raise ValueError(f"takes one length or two, not {len(lengths)}")
    return core.eye(lengths[0], lengths[-1], op.dtype, op.k)
