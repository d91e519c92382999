"""Ops that make positions or work by them: counting, finding, sliding windows, bits and `ufunc.at`."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import Arange, Bits, Correlate, Nonzero, OverlapAdd, UfuncAt, Windows
from megaops.core import Dim, Node, Shape
from megaops.core.dims import is_concrete
from megaops.core.index_map import broadcast_map
from megaops.core.node import BOOL, FLOAT32, FLOAT64, INT64, DType
from megaops.core.ordering import check_combines, checked_exponents
from megaops.core.routines import Division, Routine, call
from megaops.core.views import moved, view
from megaops.lowering.indexing import checked_index, count_bounds, select, write
from megaops.lowering.promotion import kind_rank
from megaops.lowering.registry import Context, rule

_BYTE = np.dtype(np.uint8)


@rule(Arange)
def arange(op: Arange, context: Context, stop: Node) -> Node:
    length = context.integer(stop)
    return core.arange(length if isinstance(length, Dim) else max(length, 0))


def listing_true(length: int, count: int) -> Routine:
    return Routine(
        "nonzero", (), (length, count), ((0,), (1,)), (INT64,), cost=2 / count, contiguous=((0, 0),)
    )


def true_positions(context: Context, x: Node) -> Node:
    """As `np.flatnonzero`. The program ends a stage to learn how many there are."""
    mask = core.reshape(core.cast(x, BOOL), (core.size_of(x.shape),))
    count = context.integer(core.reduce(np.add, core.cast(mask, INT64), (0,)))
    if count == 0:
        return core.full((0,), 0, INT64)
    if not is_concrete((count, *mask.shape)):
        return core.placeholder((count,), INT64)
    return call(listing_true(mask.shape[0], count), mask)[0]


@rule(Nonzero)
def nonzero(op: Nonzero, context: Context, x: Node) -> Node:
    return true_positions(context, x)


@rule(UfuncAt, inputs=lambda op: 2 + count_bounds(op))
def ufunc_at(op: UfuncAt, context: Context, x: Node, value: Node, *bounds: Node) -> Node:
    function, x = op.ufunc, core.strong(x)
    check_combines(function, x.dtype)
    if kind_rank(value) > kind_rank(x):
        given = value.weak.__name__ if value.weak else value.dtype
        raise TypeError(f"cannot fold {given} values into an array of {x.dtype}, which could not hold them")
    if function is np.power and x.dtype.kind == "i":
        value = checked_exponents(core.cast(value, x.dtype))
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


def correlating(lengths: Shape, dtype: DType) -> Routine:
    """`lengths` are those of the vector, the weights and the result."""
    return Routine(
        f"correlate.{dtype.str[1:]}",
        (),
        lengths,
        ((0,), (1,), (), (2,)),
        (dtype,),
        (Division(2, least=256),),
        cost=dtype.itemsize / 8 * (1 + 4 / lengths[1]) / lengths[0],
        contiguous=((0, 0), (1, 1)),
    )


@rule(Correlate, inputs=4)
def correlate(op: Correlate, context: Context, x: Node, w: Node, start: Node, count: Node) -> Node:
    if x.dtype != w.dtype or x.dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"takes two vectors of float32 or of float64, not {x.dtype} and {w.dtype}")
    if x.ndim != 1 or w.ndim != 1:
        raise ValueError(f"takes two vectors, not shapes {x.shape} and {w.shape}")
    if start.dtype.kind == "u":
        # The gradient negates it.
        raise TypeError(f"start must be a signed integer, not {start.dtype}")
    start, lengths = (
        core.cast(checked_index(start, single=True), INT64),
        (*x.shape, *w.shape, context.integer(count)),
    )
    if not is_concrete(lengths):
        return core.placeholder(lengths[2:], x.dtype)
    return (
        call(correlating(lengths, x.dtype), x, w, start)[0]
        if min(lengths) > 0
        else core.full(lengths[2:], 0, x.dtype)
    )


def converting_bits(op: Bits, batch: Shape) -> Routine:
    name, axes = ("unpack_bits", ((), (0,))) if op.unpack else ("pack_bits", ((0,), ()))
    contiguous = () if op.unpack else ((0, 0),)
    return Routine(
        name, batch, (8,), axes, (_BYTE,), cost=0.4, parameters=(op.little,), contiguous=contiguous
    )


@rule(Bits)
def bits(op: Bits, context: Context, x: Node) -> Node:
    if x.dtype != (_BYTE if op.unpack else BOOL):
        raise TypeError(f"takes {'uint8' if op.unpack else 'bool'} values, not {x.dtype}")
    if not op.unpack and x.shape[-1:] != (8,):
        raise ValueError(f"the last axis must have length 8, but the shape is {x.shape}")
    routine = converting_bits(op, x.shape if op.unpack else x.shape[:-1])
    return call(routine, x)[0] if 0 not in x.shape else core.full(routine.shape_of(1), 0, _BYTE)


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
    axis, last = op.axis, x.ndim - 1
    if axis >= last:
        raise ValueError(
            f"axis {axis} counts the windows, so it must come before the last of shape {x.shape}"
        )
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
