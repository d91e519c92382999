"""Convolution and its two transposes, all as one routine on channels-last images.

Images are (N, H, W, G, C) and filters (G, O, KH, KW, C), for G groups of C input and O output channels.
These are views, so the memory may be in any order. Padding is never stored: the routine is told where each
window starts, and reads zeros outside the image. All lengths here are known.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from megaops import _native
from megaops.core.dims import Shape, check_shape
from megaops.core.node import INT64, Node, const
from megaops.core.reduction import reduce
from megaops.core.routines import Division, Routine, call
from megaops.core.views import concat, expand_dims, full, index, reshape, transpose, update, view

# The routine's lengths.
_HEIGHT, _WIDTH, _GROUPS, _INPUTS, _OUTPUTS, _TAPS_H, _TAPS_W, _ROWS, _COLS = range(9)
_INPUT_AXES = (
    (_HEIGHT, _WIDTH, _GROUPS, _INPUTS),
    (_GROUPS, _OUTPUTS, _TAPS_H, _TAPS_W, _INPUTS),
    (_ROWS,),
    (_COLS,),
)
# A group with no more outputs than this would leave most of a panel empty.
_NARROW_GROUP = 4
# With fewer outputs, a copy of the images would cost more than it saves.
_MANY_OUTPUTS = 8


class Slide(NamedTuple):
    """Along one axis, tap `k` of window `i` is at `start + i * stride + k * dilation`."""

    windows: int
    start: int
    stride: int
    dilation: int


def _pixel_divisions(lengths: Shape, pixels: int) -> list[Division]:
    """Parts of an image may be half as large, since a single image has to keep the threads level."""
    rows, cols = lengths[_ROWS], lengths[_COLS]
    return [
        Division(axis, least=-(-pixels // others))
        for axis, others in ((-1, rows * cols), (_ROWS, 2 * cols), (_COLS, 2 * rows))
    ]


def divisions(lengths: Shape, by_tap: bool, panel: int | None = None) -> tuple[Division, ...]:
    """How to cut the product. `panel` is the width in which the filter is packed, if it is.

    A tile of pixels reads, or even packs, the whole filter; a tile of outputs finds or gathers all patches.
    """
    found = [*_pixel_divisions(lengths, 96 if panel else 192), Division(_GROUPS)]
    granule = panel or 16
    if lengths[_OUTPUTS] % granule == 0:
        found.append(Division(_OUTPUTS, least=32 if by_tap else 64, granule=granule))
    return tuple(found)


def is_depthwise(groups: int, outputs: int) -> bool:
    return outputs <= _NARROW_GROUP and groups > outputs


def _with_rows_as_channels(x: Node, w: Node, across: Slide) -> tuple[Node, Node, Slide]:
    """In channels-last memory, a row of taps is one run. The zeros at its ends have to be stored for that."""
    (batch, height, width, _, inputs), (_, outputs, taps_h, taps_w, _) = x.shape, w.shape
    ends = -across.start, max(across.start + (across.windows - 1) * across.stride + taps_w - width, 0)
    before, after = (full((batch, height, n, 1, inputs), 0, x.dtype) for n in ends)
    lines = reshape(concat([before, x, after], 2), (batch, height, -1))
    shape = (batch, height, across.windows, 1, taps_w * inputs)
    terms = [((0, 1),), ((1, 1),), ((2, across.stride * inputs), (4, 1))]
    runs = view(lines, shape, tuple((0, tuple(term for term in own if shape[term[0]] != 1)) for own in terms))
    return runs, reshape(w, (1, outputs, taps_h, 1, -1)), Slide(across.windows, 0, 1, 1)


def convolve(x: Node, w: Node, slides: Sequence[Slide], keep_layout: bool = False) -> Node:
    """Images of shape (N, rows, cols, G, O). With `keep_layout`, x is not worth making channels-last.

    If it is depthwise, there may be further leading axes, which x and w share.
    """
    *batch, height, width, groups, inputs = x.shape
    (outputs, taps_h, taps_w, _), (down, across) = w.shape[-4:], slides
    shape = (*batch, down.windows, across.windows, groups, outputs)
    check_shape(shape)
    if 0 in shape + x.shape + w.shape:
        return full(shape, 0, x.dtype)
    has_runs = groups == across.dilation == 1 and across.start <= 0 and outputs >= _MANY_OUTPUTS
    if has_runs and not keep_layout and inputs < _native.SHORTEST_RUN <= taps_w * inputs:
        x, w, across = _with_rows_as_channels(x, w, across)
        return convolve(x, w, (down, across))
    lengths = (height, width, groups, inputs, outputs, taps_h, taps_w, down.windows, across.windows)
    starts = [const(slide.start + slide.stride * np.arange(slide.windows, dtype=INT64)) for slide in slides]
    # The image's own lengths are among the routine's, but add no work.
    cost = x.dtype.itemsize / 12 / (height * width)
    if is_depthwise(groups, outputs):
        routine = Routine(
            f"depthwise.{x.dtype.str[1:]}",
            tuple(batch),
            lengths,
            (*_INPUT_AXES, (_ROWS, _COLS, _OUTPUTS, _GROUPS)),
            (x.dtype,),
            divisions=(*_pixel_divisions(lengths, 1)[1:], Division(_GROUPS, 32, math.gcd(groups, 32))),
            cost=4 * cost * max(8 / groups, 1),
            parameters=(down.dilation, across.dilation, 0, 0),
            contiguous=((0, _GROUPS), (1, _GROUPS)),
        )
        (y,) = call(routine, x, w, *starts)
        return transpose(y, (*range(y.ndim - 2), y.ndim - 1, y.ndim - 2))
    by_tap = inputs >= _native.SHORTEST_RUN and not keep_layout
    routine = Routine(
        f"convolution.{x.dtype.str[1:]}",
        tuple(batch),
        lengths,
        (*_INPUT_AXES, (_ROWS, _COLS, _GROUPS, _OUTPUTS)),
        (x.dtype,),
        divisions=divisions(lengths, by_tap),
        cost=cost * (1 + (4 if by_tap else 24) / outputs),
        parameters=(down.dilation, across.dilation, int(by_tap), 0),
        scratch_bytes=_native.CONVOLUTION_BYTES,
        contiguous=((0, _INPUTS),) if by_tap else (),
    )
    return call(routine, x, w, *starts)[0]


def phases(slide: Slide, length: int, taps: int) -> Iterator[tuple[slice, slice, Slide]]:
    """Positions a stride apart meet the same taps. Gives each such set, its taps and its windows."""
    common = math.gcd(slide.stride, slide.dilation)
    period = slide.stride // common
    for tap in range(min(period, taps)):
        shift, first = divmod(slide.start + tap * slide.dilation, slide.stride)
        count = len(range(first, length, slide.stride))
        windows = Slide(count, -shift, 1, -slide.dilation // common)
        yield slice(first, None, slide.stride), slice(tap, None, period), windows


def convolve_back(dy: Node, w: Node, slides: Sequence[Slide], size: Shape) -> Node:
    """The transpose of `convolve` in x, whose images have this `size`."""
    groups, _, taps_h, taps_w, inputs = w.shape
    swapped, everything = transpose(w, (0, 4, 2, 3, 1)), slice(None)
    dx = full((dy.shape[0], *size, groups, inputs), 0, dy.dtype)
    for rows, row_taps, down in phases(slides[0], size[0], taps_h):
        for cols, col_taps, across in phases(slides[1], size[1], taps_w):
            part = convolve(dy, index(swapped, (everything, everything, row_taps, col_taps)), (down, across))
            dx = update(dx, (everything, rows, cols), part)
    return dx


def correlate(x: Node, dy: Node, slides: Sequence[Slide], taps: Shape) -> Node:
    """The transpose of `convolve` in w. It slides dy over x, with images and channels changing places."""
    swapped = [Slide(n, s.start, s.dilation, s.stride) for n, s in zip(taps, slides, strict=True)]
    if is_depthwise(*dy.shape[3:]):
        # Image by image, so that a tile needs only its own images channels-last.
        images = expand_dims(transpose(x, (0, 4, 1, 2, 3)), [5])
        filters = expand_dims(transpose(dy, (0, 3, 4, 1, 2)), [1, 6])
        dw = index(reduce(np.add, convolve(images, filters, swapped), [0]), [0])
    else:
        dw = convolve(
            transpose(x, (4, 1, 2, 3, 0)), transpose(dy, (3, 4, 1, 2, 0)), swapped, keep_layout=True
        )
    return transpose(dw, (3, 4, 1, 2, 0))
