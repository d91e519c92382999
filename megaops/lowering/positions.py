"""Ops that make positions or work by them: counting, finding, sliding windows and `ufunc.at`."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import Arange, Nonzero, OverlapAdd, UfuncAt, Windows
from megaops.core import Dim, Node
from megaops.core.batching import moved
from megaops.core.dims import is_concrete
from megaops.core.index_map import broadcast_map
from megaops.core.node import BOOL, INT64
from megaops.core.routines import Routine, call
from megaops.core.views import view
from megaops.lowering.indexing import count_bounds, select, write
from megaops.lowering.registry import Context, rule


@rule(Arange)
def arange(op: Arange, context: Context, stop: Node) -> Node:
    length = context.integer(stop)
    return core.arange(length if isinstance(length, Dim) else max(length, 0))


def true_positions(context: Context, x: Node) -> Node:
    """As `np.flatnonzero`. The program ends a stage to learn how many there are."""
    mask = core.reshape(core.cast(x, BOOL), (core.size_of(x.shape),))
    count = context.integer(core.reduce(np.add, core.cast(mask, INT64), (0,)))
    if isinstance(count, Dim):
        return core.placeholder((count,), INT64)
    if not count or not is_concrete(mask.shape):
        return core.placeholder((count,), INT64) if count else core.full((0,), 0, INT64)
    routine = Routine(
        "nonzero", (), (*mask.shape, count), ((0,), (1,)), (INT64,), cost=4 / count, contiguous=((0, 0),)
    )
    return call(routine, mask)[0]


@rule(Nonzero)
def nonzero(op: Nonzero, context: Context, x: Node) -> Node:
    return true_positions(context, x)


@rule(UfuncAt, inputs=lambda op: 2 + count_bounds(op))
def ufunc_at(op: UfuncAt, context: Context, x: Node, value: Node, *bounds: Node) -> Node:
    function, dtype = op.ufunc, x.dtype
    if (function.nin, function.nout) != (2, 1) or function.resolve_dtypes((dtype, dtype, None)) != (
        dtype,
    ) * 3:
        raise TypeError(f"{function.__name__} must take two values of {dtype} and give one")
    return write(x, select(op, context, x, bounds), value, function)


@rule(Windows)
def windows(op: Windows, context: Context, x: Node) -> Node:
    axis = core.normalize_axis(op.axis, x.ndim)
    count = x.shape[axis] - op.length + 1
    if not isinstance(count, Dim) and count < 1:
        raise ValueError(f"a window of {op.length} does not fit in axis {axis} of shape {x.shape}")
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :], op.length)
    if 0 in shape:
        return core.full(shape, 0, x.dtype)
    movers = [(i, x.ndim) if i == axis else (i,) for i in range(x.ndim)]
    return view(x, shape, tuple((0, tuple((i, 1) for i in axes if shape[i] != 1)) for axes in movers))


def _skewed_sums(x: Node, count: int) -> Node:
    """Element k of the last axis is the sum over j of `x[..., k + width - 1 - j, j]`."""
    *stack, _, width = x.shape
    rank, shape = len(stack), (*stack, count, width)
    rows = tuple((axis, step) for axis, step in ((rank, 1), (rank + 1, -1)) if shape[axis] != 1)
    *kept, _, columns = broadcast_map(shape, rank + 2)
    terms = view(x, shape, (*kept, (width - 1, rows), columns))
    return core.reshape(core.reduce(np.add, terms, [rank + 1]), shape[:-1])


@rule(OverlapAdd)
def overlap_add(op: OverlapAdd, context: Context, x: Node) -> Node:
    """Only the two ends are padded, so the windows need never be in memory."""
    axis, last = core.normalize_axis(op.axis, x.ndim - 1), x.ndim - 1
    shape = (*x.shape[:axis], x.shape[axis] + x.shape[last] - 1, *x.shape[axis + 1 : last])
    if not is_concrete(x.shape):
        return core.placeholder(shape, x.dtype)
    if 0 in x.shape:
        return core.full(shape, 0, x.dtype)
    longer_first = sorted((axis, last), key=lambda own: -x.shape[own])
    x = core.transpose(x, [*(other for other in range(last) if other != axis), *longer_first])
    count, width = x.shape[-2:]
    pieces = [_skewed_sums(x, count - width + 1)]
    if width > 1:
        zeros = core.full((*x.shape[:-2], width - 1, width), 0, x.dtype)
        front, back = (core.along(x, last - 1, part) for part in (slice(width - 1), slice(1 - width, None)))
        ends = [
            _skewed_sums(core.concat(pair, last - 1), width - 1) for pair in ((zeros, front), (back, zeros))
        ]
        pieces = [ends[0], *pieces, ends[1]]
    return moved(core.concat(pieces, last - 1), last - 1, axis)
