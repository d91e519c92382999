"""The Jacobian of a pooling and its transpose, each of which is the gradient of the other."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from megaops import core
from megaops._opdef import PoolingDerivative
from megaops.core import Node, Shape, ufunc
from megaops.core.dims import is_concrete
from megaops.core.index_map import IndexMap
from megaops.core.views import update_region, view
from megaops.lowering.images import from_channels_last, to_channels_last
from megaops.lowering.pooling import (
    Axis,
    adaptive_axes,
    average,
    divisor,
    fold_taps,
    stated_axes,
    stored_order,
    window_map,
)
from megaops.lowering.promotion import real_float, widened
from megaops.lowering.registry import Context, rule

_ALL = slice(None)


def _canvas(like: Node, axes: Sequence[Axis], value: float) -> Node:
    """Padded images that hold only `value`, in their stored order."""
    shape = (like.shape[0], *(axis.length + 2 * axis.pad for axis in axes), like.shape[3])
    return core.full(tuple(shape[i] for i in stored_order(like)[0]), value, like.dtype)


def _unpadded(axes: Sequence[Axis]) -> list[slice]:
    return [_ALL, *(slice(axis.pad, axis.pad + axis.length) for axis in axes), _ALL]


def _padded(x: Node, axes: Sequence[Axis], value: float) -> Node:
    if not any(axis.pad for axis in axes):
        return x
    (order, back), inside = stored_order(x), _unpadded(axes)
    padded = core.update(_canvas(x, axes, value), [inside[i] for i in order], core.transpose(x, order))
    return core.transpose(padded, back)


def _region(like: Node, axes: Sequence[Axis], taps: Sequence[range]) -> tuple[Shape, IndexMap]:
    """These taps of every window, with shape (taps down, taps across, N, rows, cols, C)."""
    (down, across), (images, _, _, channels) = axes, like.shape
    shape = (len(taps[0]), len(taps[1]), images, down.windows, across.windows, channels)
    entries = (
        (0, [(2, 1)]),
        (taps[0].start, [(0, 1), (3, down.stride)]),
        (taps[1].start, [(1, 1), (4, across.stride)]),
        (0, [(5, 1)]),
    )
    return shape, window_map(shape, entries)


def _windows(x: Node, axes: Sequence[Axis], padding: float) -> Node:
    padded = _padded(x, axes, padding)
    return view(padded, *_region(padded, axes, [range(axis.taps) for axis in axes]))


def _spread(like: Node, axes: Sequence[Axis], term: Callable[..., Node], *windows: Node) -> Node:
    """Adds `term(*windows)` into the elements that the taps stand for.

    Within a stride's worth of taps no two windows overlap, so each such block is one update.
    """
    order, back = stored_order(like)
    total = zeros = _canvas(like, axes, 0)
    blocks = []
    for axis in axes:
        step = axis.stride if axis.windows > 1 else axis.taps
        blocks.append([range(first, min(first + step, axis.taps)) for first in range(0, axis.taps, step)])
    for taps in itertools.product(*blocks):
        shape, region = _region(like, axes, taps)
        region = tuple(region[i] for i in order)
        value = term(*(core.index(item, [slice(r.start, r.stop) for r in taps]) for item in windows))
        value = core.broadcast_to(value, shape) if total is zeros else view(total, shape, region) + value
        total = update_region(total, region, value)
    return core.index(core.transpose(total, back), _unpadded(axes))


def _derivative(op: PoolingDerivative, x: Node, y: Node, v: Node, axes: Sequence[Axis]) -> Node:
    mode = op.mode.name
    if mode != "MAX":
        if not op.transposed:
            return average(mode, v, axes)
        return _spread(x, axes, lambda: v / divisor(mode, axes, v.dtype))
    # NaN equals nothing, so padding never ties, even with a maximum of -inf.
    windows = _windows(x, axes, np.nan)

    def if_highest(tap: Node, value: Node) -> Node:
        return core.where(ufunc(np.equal, tap, y), value, 0)

    count = fold_taps(np.add, 2, lambda tap: core.cast(ufunc(np.equal, tap, y), v.dtype), windows)
    ties = ufunc(np.maximum, count, 1)
    if op.transposed:
        return _spread(x, axes, functools.partial(if_highest, value=v / ties), windows)
    return fold_taps(np.add, 2, if_highest, windows, _windows(v, axes, 0)) / ties


@rule(PoolingDerivative, inputs=3)
def pooling_derivative(op: PoolingDerivative, context: Context, *inputs: Node) -> Node:
    dtype = real_float(*inputs)
    x, y, v = (to_channels_last(op, widened(item, dtype)) for item in inputs)
    axes = adaptive_axes(x, y.shape[1:3]) if op.adaptive else stated_axes(op, x)
    pooled = (x.shape[0], axes[0].windows, axes[1].windows, x.shape[3])
    source, target = (pooled, x.shape) if op.transposed else (x.shape, y.shape)
    if core.unify(y.shape, pooled) is None or core.unify(v.shape, source) is None:
        raise ValueError(f"shapes {', '.join(str(item.shape) for item in inputs)} do not fit the pooling")
    if not is_concrete(x.shape + y.shape + v.shape):
        result = core.placeholder(target, dtype)
    elif 0 in target:
        result = core.full(target, 0, dtype)
    else:
        result = core.cast(_derivative(op, x, y, v, axes), dtype)
    return from_channels_last(op, result)
