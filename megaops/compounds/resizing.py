"""Resizing, one axis after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import checked, compound, only, size_from, with_rank
from megaops.compounds.sampling import as_floats, as_pixels, taps_at, total
from megaops.numpy_api.functions.common import along, counting
from megaops.trace.array import cast


def _along_axis(values: Any, axis: int, x: Any) -> Any:
    return cast(values, x.dtype)[(..., *[None] * (x.ndim - 1 - axis))]


def _by_taps(x: Any, axis: int, taps: Sequence[tuple[Any, Any]]) -> Any:
    last = x.shape[axis] - 1
    if len(taps) == 1:
        ((index, weight),) = taps
        taps = [(index[:, n], weight[:, n]) for n in range(index.shape[1])]
    return total(
        along(x, axis, np.clip(index, 0, last)) * _along_axis(weight, axis, x) for index, weight in taps
    )


def _by_area(x: Any, axis: int, size: Any, shrinks: Any) -> Any:
    """Unless the image `shrinks` both ways, only two pixels count, as in OpenCV."""
    length = x.shape[axis]
    start, reach = counting(size)[:, None] * length, length // size + 2
    # In units of 1 / size, so that all of it is exact.
    index = start // size + counting(reach)
    shared = np.maximum(np.minimum((index + 1) * size, start + length) - np.maximum(index * size, start), 0)
    first = shared[:, :1] / length
    pair = np.where(counting(reach) == 0, first, np.where(counting(reach) == 1, 1 - first, 0))
    weights = _along_axis(np.where(shrinks, shared / length, pair), axis, x)
    return (along(x, axis, np.minimum(index, length - 1)) * weights).sum(axis + 1)


def _resized(x: Any, first_axis: int, sizes: Sequence[Any], mode: str, align_corners: bool = False) -> Any:
    lengths = x.shape[first_axis : first_axis + len(sizes)]
    for length in lengths:
        x = checked(x, length > 0, "the images have no pixels")
    y = x if mode == "NEAREST" else as_floats(x)
    # The last axis costs most for each pixel, so it goes first if the others grow.
    order = [*enumerate(zip(lengths, sizes, strict=True), first_axis)]
    grows = type(sizes[0]) is int and type(lengths[0]) is int and sizes[0] > lengths[0]
    for axis, (length, size) in order[:: -1 if grows else 1]:
        steps = counting(size)
        if mode == "NEAREST":
            y = along(y, axis, steps * length // size)
        elif mode == "AREA":
            y = _by_area(y, axis, size, (lengths[0] >= sizes[0]) & (lengths[1] >= sizes[1]))
        elif align_corners:
            y = _by_taps(y, axis, taps_at(steps * (length - 1) / (size - (size > 1)), mode))
        else:
            y = _by_taps(y, axis, taps_at((steps + 0.5) * length / size - 0.5, mode))
    return y if mode == "NEAREST" else as_pixels(y, x.dtype)


@compound(ops.Resize, inputs=2)
def resize(op: ops.Resize, x: Any, size: Any) -> Any:
    first_axis = 1 if only(op, "format", "NCHW", "NHWC") == "NHWC" else 2
    return _resized(with_rank(x, "x", 4), first_axis, size_from(size, 2), op.imode.name)


@compound(ops.Resize3D, inputs=2)
def resize_volumes(op: ops.Resize3D, x: Any, size: Any) -> Any:
    first_axis, mode = 1 if op.format.name == "NDHWC" else 2, only(op, "imode", "LINEAR")
    return _resized(with_rank(x, "x", 5), first_axis, size_from(size, 3), mode, op.align_corners)
