"""Growing an array at its edges."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import Padding
from megaops.core import Node
from megaops.core.dims import check_shape, is_concrete
from megaops.lowering.promotion import check_holds
from megaops.lowering.registry import Context, rule

_AXES_WITH_OFFSETS = 7


def padded_axes(op: Padding) -> list[tuple[int, int, int]]:
    """Each axis that grows, with how much at the front and at the back."""
    offsets = [
        (axis, getattr(op, f"front_offset_dim{axis}"), getattr(op, f"back_offset_dim{axis}"))
        for axis in range(_AXES_WITH_OFFSETS)
    ]
    return [(axis, front, back) for axis, front, back in offsets if front or back]


def filling(value: float, x: Node) -> Node:
    check_holds(x.dtype, "padding_val", value)
    return core.cast(value, x.dtype)


def _reflected(x: Node, axis: int, front: int, back: int) -> Node:
    length = x.shape[axis]
    if max(front, back) < length:
        before, after = slice(1, front + 1), slice(length - 1 - back, length - 1)
        left, right = (core.flip(core.along(x, axis, part), axis) for part in (before, after))
        return core.concat([left, x, right], axis)
    # The reflection is reflected in turn, so the positions rise and fall.
    period = 2 * (length - 1)
    phase = core.ufunc(np.remainder, core.arange(front + length + back) - front, period)
    return core.gather(x, [axis], [core.ufunc(np.minimum, phase, period - phase)], axis)


def _padded(op: Padding, x: Node, axis: int, front: int, back: int) -> Node:
    mode, length = op.padding_mode.name, x.shape[axis]
    before, after, whole = (
        (*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (front, back, front + length + back)
    )
    check_shape(whole)
    if mode == "CONSTANT":
        first = last = filling(op.padding_val, x)
    elif length == 0:
        raise ValueError(f"{mode} needs an element to copy, but axis {axis} is empty")
    else:
        first, last = core.along(x, axis, slice(1)), core.along(x, axis, slice(-1, None))
    if not is_concrete(whole):
        return core.placeholder(whole, x.dtype)
    if mode == "REFLECT" and length > 1:
        return _reflected(x, axis, front, back)
    return core.concat([core.broadcast_to(first, before), x, core.broadcast_to(last, after)], axis)


@rule(Padding)
def pad(op: Padding, context: Context, x: Node) -> Node:
    offsets = padded_axes(op)
    if offsets and offsets[-1][0] >= x.ndim:
        raise ValueError(f"axis {offsets[-1][0]} has an offset, but x has shape {x.shape}")
    for axis, front, back in offsets:
        x = _padded(op, x, axis, front, back)
    return core.strong(x)
