"""Convolution, and its gradients with respect to the images and the filter."""

from __future__ import annotations

from typing import TypeAlias

from megaops import core
from megaops._opdef import Convolution, ConvolutionBackwardData, ConvolutionBackwardFilter
from megaops.core import Node, Shape
from megaops.core.convolution import Slide, convolve, convolve_back, correlate
from megaops.core.dims import check_shape, is_concrete
from megaops.lowering.images import count_windows, from_channels_last, to_channels_last
from megaops.lowering.promotion import real_float, widened
from megaops.lowering.registry import Context, rule

AnyConvolution: TypeAlias = Convolution | ConvolutionBackwardData | ConvolutionBackwardFilter


def _flipped(op: AnyConvolution, w: Node) -> Node:
    step = -1 if op.mode.name == "CONVOLUTION" else 1
    return core.index(w, [slice(None)] * 2 + [slice(None, None, step)] * 2)


def grouped_filter(op: AnyConvolution, w: Node) -> Node:
    """The filter as (G, O, KH, KW, C)."""
    is_dense = op.sparse.name == "DENSE"
    if w.ndim != 5 - is_dense:
        raise ValueError(f"a {op.sparse.name} filter must have {5 - is_dense} axes, not shape {w.shape}")
    grouped = core.expand_dims(w, [0]) if is_dense else w
    if op.format.name == "NCHW":
        grouped = core.transpose(grouped, (0, 1, 3, 4, 2))
    if 0 in grouped.shape[2:4]:
        raise ValueError(f"a filter must have a height and a width of at least 1, not shape {w.shape}")
    return _flipped(op, grouped)


def _in_groups(x: Node, groups: int, channels: int, name: str) -> Node:
    if not core.may_equal(x.shape[3], groups * channels):
        raise ValueError(f"the filter needs {name} to have {groups * channels} channels, not {x.shape[3]}")
    return core.reshape(x, (*x.shape[:3], groups, channels))


def _ungrouped(op: AnyConvolution, y: Node) -> Node:
    return from_channels_last(op, core.reshape(y, (*y.shape[:3], y.shape[3] * y.shape[4])))


def axes_of(op: AnyConvolution) -> tuple[tuple[int, int, int, str], ...]:
    return (op.pad_h, op.stride_h, op.dilate_h, "height"), (op.pad_w, op.stride_w, op.dilate_w, "width")


def _slides(op: AnyConvolution, size: Shape, taps: Shape) -> list[Slide]:
    return [
        Slide(count_windows(length, (n - 1) * dilation + 1, pad, stride, side), -pad, stride, dilation)
        for length, n, (pad, stride, dilation, side) in zip(size, taps, axes_of(op), strict=True)
    ]


def _check_gradient(dy: Node, x_shape: Shape, slides: list[Slide]) -> None:
    wanted = (x_shape[0], slides[0].windows, slides[1].windows)
    if core.unify(dy.shape[:3], wanted) is None:
        raise ValueError(
            f"images of (batch, height, width) {x_shape[:3]} give {wanted}, but dy has {dy.shape[:3]}"
        )


def _width_axis(op: AnyConvolution, rank: int) -> int:
    """Where signals, or their filter, get a width of 1 so that they are images."""
    if op.pad_w:
        raise ValueError(f"signals of 3 axes have no width to pad, but pad_w is {op.pad_w}")
    return rank - (op.format.name == "NHWC")


def _as_images(op: AnyConvolution, x: Node) -> Node:
    return core.expand_dims(x, [_width_axis(op, x.ndim)])


def _with_width(op: AnyConvolution, context: Context, shape: Node) -> Node:
    lengths = [*context.integers(shape)]
    lengths.insert(_width_axis(op, len(lengths)), 1)
    return core.const(lengths)


def _as_signals(op: AnyConvolution, y: Node) -> Node:
    return core.squeeze(y, [_width_axis(op, y.ndim - 1)])


def _is_for_signals(op: AnyConvolution, x: Node, w: Node) -> bool:
    return x.ndim == 3 and w.ndim == 3 + (op.sparse.name == "GROUP")


@rule(Convolution, inputs=2)
def convolution(op: Convolution, context: Context, x: Node, w: Node) -> Node:
    if _is_for_signals(op, x, w):
        return _as_signals(op, convolution(op, context, _as_images(op, x), _as_images(op, w)))
    dtype = real_float(x, w)
    x, w = to_channels_last(op, widened(x, dtype)), grouped_filter(op, widened(w, dtype))
    groups, outputs, *taps, inputs = w.shape
    x, slides = _in_groups(x, groups, inputs, "x"), _slides(op, x.shape[1:3], tuple(taps))
    if is_concrete(x.shape + w.shape):
        y = convolve(x, w, slides)
    else:
        y = core.placeholder((x.shape[0], slides[0].windows, slides[1].windows, groups, outputs), x.dtype)
    return core.cast(_ungrouped(op, y), dtype)


def _smallest_size(op: AnyConvolution, counts: Shape, taps: Shape) -> Shape:
    size = tuple(
        (count - 1) * stride + (n - 1) * dilation + 1 - 2 * pad
        for count, n, (pad, stride, dilation, _) in zip(counts, taps, axes_of(op), strict=True)
    )
    if is_concrete(size) and min(size) < 0:
        raise ValueError(f"the padding leaves the result a height and width of {size}")
    return size


@rule(ConvolutionBackwardData, inputs=(2, 3))
def backward_data(
    op: ConvolutionBackwardData, context: Context, w: Node, dy: Node, shape: Node | None = None
) -> Node:
    if _is_for_signals(op, dy, w):
        shape = shape and _with_width(op, context, shape)
        return _as_signals(op, backward_data(op, context, _as_images(op, w), _as_images(op, dy), shape))
    dtype = real_float(w, dy)
    dy, w = to_channels_last(op, widened(dy, dtype), "dy"), grouped_filter(op, widened(w, dtype))
    (groups, outputs, _, _, inputs), taps = w.shape, w.shape[2:4]
    dy = _in_groups(dy, groups, outputs, "dy")
    if shape is None:
        result = (dy.shape[0], *_smallest_size(op, dy.shape[1:3], taps), groups, inputs)
    else:
        check_shape(lengths := context.integers(shape))
        stated = to_channels_last(op, core.placeholder(lengths, dtype), "the result")
        result = _in_groups(stated, groups, inputs, "the result").shape
    slides = _slides(op, result[1:3], taps)
    _check_gradient(dy, result, slides)
    if is_concrete(result + dy.shape + w.shape):
        dx = convolve_back(dy, w, slides, result[1:3])
    else:
        dx = core.placeholder(result, dy.dtype)
    return core.cast(_ungrouped(op, dx), dtype if op.dtype is None else op.dtype)


@rule(ConvolutionBackwardFilter, inputs=3)
def backward_filter(op: ConvolutionBackwardFilter, context: Context, x: Node, dy: Node, shape: Node) -> Node:
    if x.ndim == dy.ndim == 3:
        images = _as_images(op, x), _as_images(op, dy)
        return _as_signals(op, backward_filter(op, context, *images, _with_width(op, context, shape)))
    dtype = real_float(x, dy)
    x, dy = to_channels_last(op, widened(x, dtype)), to_channels_last(op, widened(dy, dtype), "dy")
    check_shape(lengths := context.integers(shape))
    stated = core.placeholder(lengths, dtype)
    groups, outputs, taps_h, taps_w, inputs = grouped_filter(op, stated).shape
    x, dy = _in_groups(x, groups, inputs, "x"), _in_groups(dy, groups, outputs, "dy")
    slides = _slides(op, x.shape[1:3], (taps_h, taps_w))
    _check_gradient(dy, x.shape, slides)
    if not is_concrete(lengths + x.shape + dy.shape):
        return stated
    dw = _flipped(op, correlate(x, dy, slides, (taps_h, taps_w)))
    if op.format.name == "NCHW":
        dw = core.transpose(dw, (0, 1, 4, 2, 3))
    return core.cast(core.reshape(dw, lengths), dtype)
