"""Relatives of Convolution: in three dimensions, with a bias, or with filters or taps that vary by place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import (
    EVERY,
    checked,
    compound,
    float_dtypes,
    integer_array,
    only,
    shaped,
    with_rank,
)
from megaops.compounds.sampling import sample
from megaops.compounds.windows import Sliding, added_back, slidings_of, windows
from megaops.numpy_api.functions.common import counting
from megaops.trace.array import apply, cast

_PLANAR = ("pad_h", "pad_w", "stride_h", "stride_w", "dilate_h", "dilate_w")


def _parameters(op: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(op, name) for name in (*_PLANAR, *names)}


def _flipped(op: Any, w: Any, axes: Sequence[int]) -> Any:
    return np.flip(w, tuple(axes)) if op.mode.name == "CONVOLUTION" else w


def _in_groups(op: Any, w: Any, dense_rank: int) -> Any:
    is_dense = op.sparse.name == "DENSE"
    w = with_rank(w, f"a {op.sparse.name} filter", dense_rank + (not is_dense))
    return w[None] if is_dense else w


def _finished(op: Any, y: Any, addends: Sequence[Any]) -> Any:
    for addend in addends:
        y = y + np.broadcast_to(addend, y.shape)
    if op.dtype is not None and op.dtype.kind != "f":
        raise TypeError(f"dtype must be a float, not {op.dtype}, as quantised formats are not supported")
    return y if op.nonlineMode.name == "IDENTITY" else apply(ops.Elemwise(op.nonlineMode.name), y)


def _with_dtype(op: Any, define: Any, inputs: Sequence[Any]) -> Any:
    dtype, working = float_dtypes(*inputs)
    x, w, *addends = (cast(item, working) for item in inputs)
    return cast(_finished(op, define(x, w), addends), dtype if op.dtype is None else op.dtype)


@compound(ops.ConvBias, inputs=(2, 4))
def with_bias(op: ops.ConvBias, *inputs: Any) -> Any:
    plain = ops.Convolution(**_parameters(op, "mode", "sparse", "format"))
    return _with_dtype(op, lambda x, w: apply(plain, x, w), inputs)


@compound(ops.BatchConvBias, inputs=(2, 4))
def filter_for_each_image(op: ops.BatchConvBias, *inputs: Any) -> Any:
    only(op, "format", "NCHW")
    plain, is_dense = ops.Convolution(**_parameters(op, "mode"), sparse="GROUP"), op.sparse.name == "DENSE"

    def convolve(x: Any, w: Any) -> Any:
        """Each image is a group of channels."""
        batch, channels, *size = with_rank(x, "x", 4).shape
        w = shaped(w, "the filters", batch, *[None] * (5 - is_dense))
        w = w[:, None] if is_dense else w
        y = apply(plain, x.reshape(1, batch * channels, *size), w.reshape(batch * w.shape[1], *w.shape[2:]))
        return y.reshape(batch, w.shape[1] * w.shape[2], *y.shape[2:])

    return _with_dtype(op, convolve, inputs)


# Volumes. The taps along the depth count as channels, and each slice of the result as an image.


def _volume_filter(op: Any, w: Any) -> Any:
    """As (G, O, KH, KW, KD, C)."""
    w = _in_groups(op, w, 5)
    w = w.transpose(0, 1, 4, 5, 3, 2) if op.format.name == "NCDHW" else w.transpose(0, 1, 3, 4, 2, 5)
    return _flipped(op, w, (2, 3, 4))


def _volumes_last(op: Any, x: Any, name: str, channels: Any) -> Any:
    x = with_rank(x, name, 5)
    x = np.moveaxis(x, 1, -1) if op.format.name == "NCDHW" else x
    return checked(x, x.shape[4] == channels, f"{name} does not have as many channels as the filter needs")


def _in_volume_format(op: Any, y: Any) -> Any:
    return np.moveaxis(y, -1, 1) if op.format.name == "NCDHW" else y


@compound(ops.Convolution3D, inputs=2, floats=EVERY)
def convolve_volumes(op: ops.Convolution3D, x: Any, w: Any) -> Any:
    *kept, taps, inputs = (w := _volume_filter(op, w)).shape
    slabs = windows(_volumes_last(op, x, "x", kept[0] * inputs), 1, slidings_of(op, [taps], "d"))
    batch, depth, height, width = slabs.shape[:4]
    images = slabs.reshape(batch, depth, height, width, kept[0], inputs, taps).swapaxes(-1, -2)
    images = images.reshape(batch * depth, height, width, kept[0] * taps * inputs)
    y = apply(
        ops.Convolution(**_parameters(op), sparse="GROUP", format="NHWC"),
        images,
        w.reshape(*kept, taps * inputs),
    )
    return _in_volume_format(op, y.reshape(batch, depth, *y.shape[1:]))


@compound(ops.Convolution3DBackwardData, inputs=2, floats=EVERY)
def convolve_volumes_back(op: ops.Convolution3DBackwardData, w: Any, dy: Any) -> Any:
    *kept, taps, inputs = (w := _volume_filter(op, w)).shape
    batch, depth, *rest = (dy := _volumes_last(op, dy, "dy", kept[0] * kept[1])).shape
    planar = ops.ConvolutionBackwardData(**_parameters(op), sparse="GROUP", format="NHWC")
    images = apply(planar, w.reshape(*kept, taps * inputs), dy.reshape(batch * depth, *rest))
    size, (sliding,) = (batch, depth, *images.shape[1:3]), slidings_of(op, [taps], "d")
    slabs = images.reshape(*size, kept[0], taps, inputs).swapaxes(-1, -2)
    length = (depth - 1) * sliding.stride + sliding.span - 2 * sliding.pad
    dx = added_back(
        checked(slabs, length >= 0, "the padding leaves the result no depth"), 1, [sliding], [length]
    )
    return _in_volume_format(op, dx.reshape(*dx.shape[:4], kept[0] * inputs))


# These multiply each patch of the images, written out, by a filter.


def _patches(op: Any, x: Any, groups: Any, inputs: Any, taps: Sequence[Any]) -> Any:
    """Of shape (N, G, C, OH, OW, KH, KW)."""
    only(op, "format", "NCHW")
    found = windows(shaped(x, "x", None, groups * inputs, None, None), 2, slidings_of(op, taps))
    return found.reshape(found.shape[0], groups, inputs, *found.shape[2:])


def _without_groups(y: Any) -> Any:
    return y.reshape(y.shape[0], y.shape[1] * y.shape[2], *y.shape[3:])


@compound(ops.GroupLocal, inputs=2, floats=EVERY)
def filter_for_each_place(op: ops.GroupLocal, x: Any, w: Any) -> Any:
    groups, _, _, inputs, *taps, _ = with_rank(w, "the filter", 7).shape
    patches = _patches(op, x, groups, inputs, taps)
    w = _flipped(op, shaped(w, "the filter", None, *patches.shape[3:5], *[None] * 4), (4, 5))
    return _without_groups(np.einsum("ngcyxrs,gyxcrso->ngoyx", patches, w))


def _same_region(op: Any, of_inputs: Any, of_outputs: Any, batch: Any, taps: Sequence[Any]) -> Any:
    """Of shape (N, 1, 1, OH, OW, KH, KW)."""
    of_inputs = shaped(integer_array(of_inputs, "the regions"), "the regions of x", batch, None, None)
    seen = windows(of_inputs, 1, slidings_of(op, taps))
    of_outputs = shaped(
        integer_array(of_outputs, "the regions"), "the regions of the output", *seen.shape[:3]
    )
    return (seen == of_outputs[..., None, None])[:, None, None]


@compound(ops.RegionRestrictedConvolution, inputs=4, floats=slice(2))
def within_regions(op: Any, x: Any, w: Any, of_inputs: Any, of_outputs: Any) -> Any:
    groups, _, inputs, *taps = (w := _flipped(op, _in_groups(op, w, 4), (3, 4))).shape
    patches = _patches(op, x, groups, inputs, taps)
    of_inputs = shaped(of_inputs, "the regions of x", None, *x.shape[2:])
    patches = np.where(_same_region(op, of_inputs, of_outputs, x.shape[0], taps), patches, 0)
    return _without_groups(np.einsum("ngcyxrs,gocrs->ngoyx", patches, w))


@compound(ops.RegionRestrictedConvolutionBackwardData, inputs=4, floats=slice(2))
def within_regions_back(op: Any, w: Any, dy: Any, of_inputs: Any, of_outputs: Any) -> Any:
    only(op, "format", "NCHW")
    groups, outputs, _, *taps = (w := _flipped(op, _in_groups(op, w, 4), (3, 4))).shape
    is_same = _same_region(op, of_inputs, of_outputs, with_rank(dy, "dy", 4).shape[0], taps)
    dy = shaped(dy, "dy", None, groups * outputs, *of_outputs.shape[1:])
    patches = np.einsum("ngoyx,gocrs->ngcyxrs", dy.reshape(dy.shape[0], groups, outputs, *dy.shape[2:]), w)
    return _without_groups(
        added_back(np.where(is_same, patches, 0), 3, slidings_of(op, taps), of_inputs.shape[1:])
    )


@compound(ops.DeformableConv, inputs=4, floats=EVERY)
def deformable(op: ops.DeformableConv, x: Any, w: Any, offsets: Any, mask: Any) -> Any:
    only(op, "format", "NCHW")
    groups, _, inputs, *taps = (w := _flipped(op, _in_groups(op, w, 4), (3, 4))).shape
    batch, channels, height, width = (x := shaped(x, "x", None, groups * inputs, None, None)).shape
    (down, across), count = slidings_of(op, taps), taps[0] * taps[1]
    size = down.count_in(height), across.count_in(width)
    # Each of these parts of the channels has offsets of its own.
    parts = with_rank(mask, "the mask", 4).shape[1] // count
    share = channels // (parts + (parts == 0))
    x = checked(
        x,
        parts * share == channels,
        "the mask must have a channel for each tap, in parts that divide those of x",
    )
    mask = shaped(mask, "the mask", batch, parts * count, *size).reshape(batch, parts, *taps, *size)
    offsets = shaped(offsets, "the offsets", batch, 2 * parts * count, *size).reshape(
        batch, parts, *taps, 2, *size
    )
    # From here on the axes are (N, OH, OW, KH, KW, parts).
    mask, offsets = mask.transpose(0, 4, 5, 2, 3, 1), offsets.transpose(4, 0, 5, 6, 2, 3, 1)
    rows = cast(down.places(size[0]) - down.pad, x.dtype)[:, None, :, None, None] + offsets[0]
    columns = cast(across.places(size[1]) - across.pad, x.dtype)[:, None, :, None] + offsets[1]
    images = (
        x.reshape(batch, parts, share, height * width)
        .swapaxes(2, 3)
        .reshape(batch * parts, height, width, share)
    )
    which = counting(batch * parts).reshape(batch, 1, 1, 1, 1, parts)
    patches = sample(images, which, rows, columns, "LINEAR", "CONSTANT") * mask[..., None]
    patches = patches.reshape(batch, *size, *taps, groups, inputs)
    return _without_groups(np.einsum("nyxrsgc,gocrs->ngoyx", patches, w))


@compound(ops.Correlation, inputs=2, floats=EVERY)
def correlation(op: ops.Correlation, first: Any, second: Any) -> Any:
    only(op, "format", "NCHW")
    if op.kernel_size % 2 == 0:
        raise ValueError(f"kernel_size must be odd, not {op.kernel_size}")
    batch, channels, *_ = with_rank(first, "the first input", 4).shape
    radius = op.max_displacement // op.stride2
    moves, unused = Sliding(2 * radius + 1, op.pad_size, 1, op.stride2), op.max_displacement % op.stride2
    # Both have the axes (N, C, y, x, down, across).
    moved = windows(shaped(second, "the second input", *first.shape), 2, [moves] * 2)
    still = windows(first, 2, [moves] * 2)[..., radius, radius, None, None]
    terms = (still * moved if op.is_multiply else abs(still - moved)).sum(1).transpose(0, 3, 4, 1, 2)
    inner = slice(unused, -unused or None)
    sums = windows(terms[..., inner, inner], 3, [Sliding(op.kernel_size, 0, op.stride1)] * 2).sum((-2, -1))
    return sums.reshape(batch, moves.taps**2, *sums.shape[3:]) / (channels * op.kernel_size**2)
