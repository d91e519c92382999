"""The layers of networks, where a length is known only as the code runs. See `dynamic.py` for the convention.

A convolution's result is channels-last in memory, and the steps after it keep that order.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import _native, _opdef, core
from megaops.compiler.control import folds
from megaops.compiler.control.affine import Int
from megaops.compiler.control.block import Block
from megaops.compiler.control.dynamic import handles, not_negative, on_each_element, require_equal
from megaops.compiler.control.routines import call_routine, in_memory
from megaops.compiler.control.values import Memory, Positions, Value
from megaops.compiler.cpu.products import choose_product
from megaops.core import Node
from megaops.core.convolution import Slide, convolve, is_depthwise, phases
from megaops.core.node import FLOAT32, FLOAT64, ROUTINE, Fault
from megaops.lowering import Context
from megaops.lowering.convolution import axes_of, grouped_filter
from megaops.lowering.padding import filling, padded_axes

# For a routine's description, in place of a length that is not known.
_TYPICAL = 64


def _applied(block: Block, ufunc: np.ufunc, *operands: Value) -> Value:
    return on_each_element(block, _opdef.Ufunc(ufunc), operands)[0]


@handles(_opdef.Softmax)
def _softmax(block: Block, op: Any, result: Node, x: Value) -> Value:
    elements, axes = block.elements, [op.axis % len(x.shape)]
    if x.dtype not in (FLOAT32, FLOAT64) or block.code.range_of(x.shape[axes[0]])[0] < 1:
        return None
    x = in_memory(block, x)
    peaks = folds.fold(elements, np.maximum, x, axes)
    weights = elements.copied(_applied(block, np.exp, _applied(block, np.subtract, x, peaks)))
    factors = _applied(block, np.reciprocal, folds.fold(elements, np.add, weights, axes))
    return _applied(block, np.multiply, weights, factors)


def _fill(block: Block, target: Memory, value: Any) -> None:
    block.elements.fill(target, block.elements.full(target.shape, value, target.dtype))


@handles(_opdef.Padding)
def _pad(block: Block, op: Any, result: Node, x: Value) -> Value:
    if op.padding_mode.name != "CONSTANT":
        return None
    elements, shape, value = block.elements, [*x.shape], Context().known(filling(op.padding_val, result))
    for axis, front, back in padded_axes(op):
        shape[axis] += front + back
    inside = whole = elements.empty(tuple(shape), x.dtype)
    for axis, front, back in padded_axes(op):
        for start, count in (0, front), (front + x.shape[axis], back):
            _fill(block, elements.sliced(inside, axis, start, count), value)
        inside = elements.sliced(inside, axis, front, x.shape[axis])
    elements.fill(inside, x)
    return whole


def _image_axes(op: Any, rank: int) -> list[int | None]:
    """Which axes are the batch, the height, the width and the channels."""
    spatial, channels = ([1, 2], rank - 1) if op.format.name == "NHWC" else ([2, 3], 1)
    return [0, spatial[0], spatial[1] if rank == 4 else None, channels]


def _constant_filter(block: Block, op: Any, result: Node, x: Value, w: Value) -> Node | None:
    """As (G, O, KH, KW, C), if our routines can take it as it is."""
    array = block.elements.known(w)
    if (
        array is None
        or not array.size
        or not x.dtype == w.dtype == result.dtype
        or x.dtype not in (FLOAT32, FLOAT64)
    ):
        return None
    node = core.const(array)
    if len(x.shape) == 3:
        node = core.expand_dims(node, [node.ndim - (op.format.name == "NHWC")])
    return grouped_filter(op, node)


def _in_groups(block: Block, x: Value, groups: int, size: int) -> Value:
    leading = [(0, ((axis, 1),)) for axis in range(3)]
    return block.elements.view(x, (*x.shape[:3], groups, size), [*leading, (0, ((3, size), (4, 1)))])


def _images(block: Block, op: Any, x: Value, groups: int, size: int) -> Memory:
    """As (N, H, W, G, C)."""
    last = block.elements.rearranged(x, _image_axes(op, len(x.shape)))
    require_equal(
        block,
        last.shape[3],
        groups * size,
        "the images have {value} channels, where the filter needs {limit}",
    )
    return _in_groups(block, in_memory(block, last, is_contiguous=groups * size > 1), groups, size)


def _convolve_into(block: Block, y: Memory, x: Memory, w: Node, slides: Sequence[Slide]) -> None:
    """The routine is chosen as for images of a typical size."""
    elements, (groups, outputs, taps_h, taps_w, inputs) = block.elements, w.shape
    typical = [_TYPICAL if type(n) is not int else max(n, 1) for n in (*x.shape[:3], *y.shape[1:3])]
    node = convolve(
        core.placeholder((*typical[:3], groups, inputs), x.dtype),
        w,
        [slide._replace(windows=n) for slide, n in zip(slides, typical[3:], strict=True)],
        keep_layout=inputs < _native.SHORTEST_RUN,
    )
    node = node if node.kind == ROUTINE else node.args[0]
    node = (block.unit.options.own_products and choose_product(block.unit.options.isa, node)) or node
    filters = block.segment.without_launch(node.args[1])
    y = elements.rearranged(y, [0, 1, 2, 4, 3]) if is_depthwise(groups, outputs) else y
    starts = [Positions(slide.start, [slide.stride], (slide.windows,)) for slide in slides]
    lengths = (*x.shape[1:], outputs, taps_h, taps_w, *y.shape[1:3])
    work = block.code.times(elements.size_of(y.shape[:3]), core.size_of(w.shape) // 3 + 1)
    call_routine(block, node.routine, [x, filters, *starts], x.shape[:1], lengths, work, [y])


def _result(block: Block, op: Any, y: Memory, rank: int) -> Value:
    axes = _image_axes(op, rank)
    return block.elements.rearranged(y, [axes.index(axis) for axis in range(rank)])


def _is_awkward(groups: int, outputs: int) -> bool:
    """The depthwise routine would leave several outputs of a group apart in memory."""
    return is_depthwise(groups, outputs) and outputs > 1


@handles(_opdef.Convolution)
def _convolve(block: Block, op: Any, result: Node, x: Value, w: Value) -> Value:
    code, filters = block.code, _constant_filter(block, op, result, x, w)
    if filters is None or _is_awkward(*filters.shape[:2]):
        return None
    groups, outputs, *taps, inputs = filters.shape
    images, slides = _images(block, op, x, groups, inputs), []
    for length, n, (pad, stride, dilation, side) in zip(images.shape[1:3], taps, axes_of(op), strict=True):
        room = length + 2 * pad - (n - 1) * dilation - 1
        code.check(
            code.less_equal(0, room),
            Fault(ValueError, f"a window does not fit in a {side} of {{value}}"),
            length,
        )
        slides.append(Slide(code.maximum(code.floor_divide(room, stride) + 1, 0), -pad, stride, dilation))
    y = block.elements.empty(
        (images.shape[0], slides[0].windows, slides[1].windows, groups * outputs), x.dtype
    )
    _convolve_into(block, _in_groups(block, y, groups, outputs), images, filters, slides)
    return _result(block, op, y, len(x.shape))


@handles(_opdef.ConvolutionBackwardData)
def _convolve_back(
    block: Block, op: Any, result: Node, w: Value, dy: Value, shape: Value | None = None
) -> Value:
    code, elements, filters = block.code, block.elements, _constant_filter(block, op, result, dy, w)
    if filters is None or shape is not None or _is_awkward(filters.shape[0], filters.shape[4]):
        return None
    groups, outputs, *taps, inputs = filters.shape
    images, size, sides = _images(block, op, dy, groups, outputs), list[Int](), []
    for count, n, (pad, stride, dilation, _) in zip(images.shape[1:3], taps, axes_of(op), strict=True):
        code.check(code.less(0, count), Fault(ValueError, "dy has no pixels"))
        size.append(not_negative(block, (count - 1) * stride + (n - 1) * dilation + 1 - 2 * pad))
        sides.append([*phases(Slide(0, -pad, stride, dilation), _TYPICAL, n)])
    dx = elements.empty((images.shape[0], *size, groups * inputs), dy.dtype)
    if (len(sides[0]), len(sides[1])) != (op.stride_h, op.stride_w):
        _fill(block, dx, 0)
    swapped, whole = core.transpose(filters, (0, 4, 2, 3, 1)), slice(None)
    for pair in itertools.product(*sides):
        places, own_taps, slides = zip(*pair, strict=True)
        counts = [
            code.floor_divide(n + place.step - 1 - place.start, place.step)
            for n, place in zip(size, places, strict=True)
        ]
        index_map = [
            (0, ((0, 1),)),
            *((p.start, ((axis, p.step),)) for axis, p in enumerate(places, 1)),
            (0, ((3, 1),)),
        ]
        part = _in_groups(
            block, elements.view(dx, (dx.shape[0], *counts, dx.shape[3]), index_map), groups, inputs
        )
        slides = tuple(slide._replace(windows=n) for slide, n in zip(slides, counts, strict=True))
        _convolve_into(block, part, images, core.index(swapped, (whole, whole, *own_taps)), slides)
    return _result(block, op, dx, len(dy.shape))
