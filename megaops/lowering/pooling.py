"""Pooling, as arithmetic on strided views, which fuses with its neighbours."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from megaops import core
from megaops._opdef import AdaptivePooling, Pooling, PoolingDerivative
from megaops.core import Node, Shape, ufunc
from megaops.core.dims import check_shape, is_concrete
from megaops.core.index_map import IndexMap
from megaops.core.node import DType
from megaops.core.views import view
from megaops.lowering.images import count_windows, from_channels_last, to_channels_last
from megaops.lowering.promotion import real_float, widened
from megaops.lowering.registry import Context, rule

# Up to this many taps, a window is one expression and not a reduction.
_FEW_TAPS = 16
# With fewer channels than this, a temporary keeps its rows contiguous instead.
_MANY_CHANNELS = 8


class Axis(NamedTuple):
    """`windows` windows of `taps` elements, along `length` elements with `pad` more at each end."""

    length: int
    windows: int
    taps: int
    stride: int
    pad: int = 0


def stated_axes(op: Pooling | PoolingDerivative, x: Node) -> list[Axis]:
    axes = []
    for length, taps, stride, pad, side in (
        (x.shape[1], op.window_h, op.stride_h, op.pad_h, "height"),
        (x.shape[2], op.window_w, op.stride_w, op.pad_w, "width"),
    ):
        if pad >= taps:
            raise ValueError(f"the padding must be less than the window's {side} of {taps}, not {pad}")
        if length == 0:
            raise ValueError(f"the images must have a {side} of at least 1, not 0")
        axes.append(Axis(length, count_windows(length, taps, pad, stride, side), taps, stride, pad))
    return axes


def adaptive_axes(x: Node, size: Shape) -> list[Axis]:
    if len(size) != 2:
        raise ValueError(f"the output's size must be a height and a width, not {size}")
    axes = []
    for length, windows in zip(x.shape[1:3], size, strict=True):
        if is_concrete([windows]) and (windows < 1 or (is_concrete([length]) and windows > length)):
            raise ValueError(
                f"the output's size must be from (1, 1) to the input's {x.shape[1:3]}, not {size}"
            )
        stride = length // windows
        axes.append(Axis(length, windows, length - (windows - 1) * stride, stride))
    return axes


def stored_order(x: Node) -> tuple[tuple[int, ...], list[int]]:
    """A good order of axes for a join or an update, which is stored in C order; and its inverse."""
    order = (0, 1, 2, 3) if x.shape[3] >= _MANY_CHANNELS else (0, 3, 1, 2)
    return order, [order.index(axis) for axis in range(4)]


def _real_taps(axis: Axis, window: int) -> range:
    start = window * axis.stride - axis.pad
    return range(max(-start, 0), min(axis.taps, axis.length - start))


def _runs(axis: Axis) -> Iterator[range]:
    """The windows that lie wholly inside together, and each of the others by itself."""
    first = min(-(-axis.pad // axis.stride), axis.windows)
    end = max((axis.length + axis.pad - axis.taps) // axis.stride + 1, first)
    yield from (range(window, window + 1) for window in range(first))
    if first < end:
        yield range(first, end)
    yield from (range(window, window + 1) for window in range(end, axis.windows))


def _fold_axis(function: np.ufunc, x: Node, position: int, axis: Axis) -> Node:
    pieces = []
    for run in _runs(axis):
        taps = _real_taps(axis, run.start)
        shape = (len(taps), *x.shape[:position], len(run), *x.shape[position + 1 :])
        entries = [(0, [(i + 1, 1)]) for i in range(4)]
        entries[position] = (
            run.start * axis.stride - axis.pad + taps.start,
            [(0, 1), (position + 1, axis.stride)],
        )
        pieces.append(fold_taps(function, 1, core.strong, view(x, shape, window_map(shape, entries))))
    return core.concat(pieces, position)


def _fold_windows(function: np.ufunc, x: Node, axes: Sequence[Axis]) -> Node:
    """Down and then across. Windows at the edges have fewer taps, so nothing is padded."""
    if all(axis.taps == axis.length and not axis.pad for axis in axes):
        return core.reduce(function, x, (1, 2))
    order, back = stored_order(x)
    x = core.transpose(x, order)
    for position, axis in zip(back[1:3], axes, strict=True):
        x = _fold_axis(function, x, position, axis)
    return core.transpose(x, back)


def window_map(shape: Shape, entries: Sequence[tuple[int, list[tuple[int, int]]]]) -> IndexMap:
    check_shape(shape)
    return tuple((start, tuple(term for term in terms if shape[term[0]] != 1)) for start, terms in entries)


def fold_taps(function: np.ufunc, rank: int, term: Callable[..., Node], *windows: Node) -> Node:
    """Combines `term(*windows)` over the taps, which are the first `rank` axes."""
    taps = windows[0].shape[:rank]
    if core.size_of(taps) > _FEW_TAPS:
        return core.index(core.reduce(function, term(*windows), range(rank)), [0] * rank)
    terms = (term(*(core.index(item, tap) for item in windows)) for tap in np.ndindex(taps))
    return functools.reduce(lambda a, b: ufunc(function, a, b), terms)


def divisor(mode: str, axes: Sequence[Axis], dtype: DType) -> Node | int:
    if mode == "AVERAGE" or not any(axis.pad for axis in axes):
        return axes[0].taps * axes[1].taps
    down, across = (
        np.concatenate([np.full(len(run), len(_real_taps(axis, run.start))) for run in _runs(axis)])
        for axis in axes
    )
    return core.const(down[:, None, None], dtype) * core.const(across[:, None], dtype)


def average(mode: str, x: Node, axes: Sequence[Axis]) -> Node:
    return _fold_windows(np.add, x, axes) / divisor(mode, axes, x.dtype)


def _pool(op: Pooling | AdaptivePooling, x: Node, axes: Sequence[Axis]) -> Node:
    mode, floating = op.mode.name, real_float(x)
    dtype = x.dtype if mode == "MAX" else floating
    shape = (x.shape[0], axes[0].windows, axes[1].windows, x.shape[3])
    if not is_concrete(x.shape + shape):
        y = core.placeholder(shape, dtype)
    elif 0 in shape:
        y = core.full(shape, 0, dtype)
    elif mode == "MAX":
        y = _fold_windows(np.maximum, x, axes)
    else:
        y = core.cast(average(mode, widened(x, dtype), axes), dtype)
    return from_channels_last(op, y)


@rule(Pooling)
def pooling(op: Pooling, context: Context, x: Node) -> Node:
    x = to_channels_last(op, x)
    return _pool(op, x, stated_axes(op, x))


@rule(AdaptivePooling, inputs=(1, 2))
def adaptive_pooling(op: AdaptivePooling, context: Context, x: Node, size: Node | None = None) -> Node:
    x = to_channels_last(op, x)
    return _pool(op, x, adaptive_axes(x, tuple(op.shape) if size is None else context.integers(size)))
