"""Ops that measure, rearrange, join and cut arrays without computing on their elements."""

from __future__ import annotations

import itertools

from megaops import core
from megaops._opdef import AddAxis, Broadcast, Concat, Dimshuffle, GetVarShape, RemoveAxis, Reshape, Split
from megaops.core import Dim, Length, Node, Shape
from megaops.core.dims import is_concrete
from megaops.lowering.promotion import INT32, promote
from megaops.lowering.registry import Context, rule

# MegEngine's arrays have at most seven axes, so its ops use 7 for "no axis".
NO_AXIS = 7


@rule(GetVarShape)
def measure(op: GetVarShape, context: Context, x: Node) -> Node:
    lengths = x.shape if op.axis == NO_AXIS else (x.shape[core.normalize_axis(op.axis, x.ndim)],)
    for n in lengths:
        if not isinstance(n, Dim) and n >= 1 << 31:
            raise OverflowError(f"the result is int32, which cannot hold the length {n}")
    return core.const(lengths, INT32)


def _target_shape(op: Reshape | Broadcast, context: Context, shape: Node | None) -> Shape:
    if shape is None:
        return tuple(op.shape)
    if op.shape:
        raise ValueError(f"takes a shape as a parameter or as an input, but got both {op.shape} and an input")
    return context.integers(shape)


@rule(Reshape, inputs=(1, 2))
def reshape(op: Reshape, context: Context, x: Node, shape: Node | None = None) -> Node:
    target = _target_shape(op, context, shape)
    if op.axis != NO_AXIS:
        axis = core.normalize_axis(op.axis, len(target))
        if not core.may_equal(target[axis], -1):
            raise ValueError(f"axis {op.axis} is to be inferred, so the shape needs -1 there, not {target}")
        target = (*target[:axis], -1, *target[axis + 1 :])
    if target.count(-1) > 1:
        raise ValueError(f"only one length can be inferred, but the shape is {target}")
    return core.reshape(x, target)


@rule(Broadcast, inputs=(1, 2))
def broadcast(op: Broadcast, context: Context, x: Node, shape: Node | None = None) -> Node:
    return core.broadcast_to(x, _target_shape(op, context, shape))


@rule(Dimshuffle)
def dimshuffle(op: Dimshuffle, context: Context, x: Node) -> Node:
    pattern = op.pattern
    kept = [axis for axis in pattern if axis != -1]
    if len(set(kept)) != len(kept) or not all(0 <= axis < x.ndim for axis in kept):
        raise ValueError(f"pattern must hold -1 or distinct axes of shape {x.shape}, not {list(pattern)}")
    x = core.squeeze(x, [axis for axis in range(x.ndim) if axis not in kept])
    x = core.transpose(x, [sorted(kept).index(axis) for axis in kept])
    return core.expand_dims(x, [position for position, axis in enumerate(pattern) if axis == -1])


@rule(AddAxis)
def add_axes(op: AddAxis, context: Context, x: Node) -> Node:
    for axis in op.axis:
        x = core.expand_dims(x, [core.normalize_axis(axis, x.ndim + 1)])
    return core.strong(x)


@rule(RemoveAxis)
def remove_axes(op: RemoveAxis, context: Context, x: Node) -> Node:
    for axis in op.axis:
        x = core.squeeze(x, [axis])
    return core.strong(x)


@rule(Concat, inputs=(1, None))
def concat(op: Concat, context: Context, *pieces: Node) -> Node:
    dtype = promote(pieces)
    return core.concat(
        [core.reshape(core.cast(piece, dtype), piece.shape or (1,)) for piece in pieces], op.axis
    )


def _even_lengths(total: Length, count: int) -> list[Length]:
    if isinstance(total, Dim):
        return [total // count for _ in range(count)]
    return [total // count + (i < total % count) for i in range(count)]


@rule(
    Split,
    inputs=lambda op: 1 if op.nsections else (2, None),
    outputs=lambda op, input_count: op.nsections or input_count - 1,
)
def split(op: Split, context: Context, x: Node, *sizes: Node) -> list[Node]:
    axis = core.normalize_axis(op.axis, x.ndim)
    total = x.shape[axis]
    lengths = [context.integer(size) for size in sizes] or _even_lengths(total, op.nsections)
    if any(not isinstance(n, Dim) and n < 0 for n in lengths) or not core.may_equal(sum(lengths), total):
        raise ValueError(f"lengths must be non-negative and add up to {total}, but they are {lengths}")
    if not is_concrete((total, *lengths)):
        return [core.placeholder((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype) for n in lengths]
    cuts = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [core.along(x, axis, slice(start, stop)) for start, stop in cuts]
