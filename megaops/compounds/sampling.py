"""Reads images between their pixels. A pixel's centre is at its index."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from megaops.compounds.definition import checked, float_dtypes, only, with_rank
from megaops.core.node import INT64
from megaops.trace.array import cast

BORDERS = ("REPLICATE", "REFLECT", "REFLECT_101", "WRAP", "CONSTANT")
# The slope of Keys's cubic at 1, as in OpenCV and PyTorch.
_CUBIC_SLOPE = -0.75
# How many pixels count on each side.
_REACH = {"CUBIC": 2, "LANCZOS4": 4}
# No image is this long, and an index of this size cannot overflow.
_FAR = 2.0**30
_MANY_CHANNELS = 8


def total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def as_index(whole: Any) -> Any:
    return np.clip(whole, -_FAR, _FAR).astype(np.int32)


def _weights(distance: Any, mode: str) -> Any:
    if mode == "CUBIC":
        a = _CUBIC_SLOPE
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        return np.where(distance <= 1, near, ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a)
    weights = np.sinc(distance) * np.sinc(distance / 4)
    return weights / weights.sum(-1, keepdims=True)


def taps_at(place: Any, mode: str) -> list[tuple[Any, Any]]:
    """The index and the weight of each pixel that counts, along one axis.

    Where there are many, there is one entry, with the taps along a new last axis.
    """
    if mode == "NEAREST":
        return [(as_index(np.rint(place)), 1)]
    before = np.floor(place)
    index, part = as_index(before), place - before
    if mode == "LINEAR":
        return [(index, 1 - part), (index + 1, part)]
    steps = np.arange(1 - _REACH[mode], 1 + _REACH[mode], dtype=np.int32)
    return [(index[..., None] + steps, _weights(abs(part[..., None] - steps.astype(part.dtype)), mode))]


def within(index: Any, length: Any, border: str) -> Any:
    if border == "WRAP":
        return index % length
    if not border.startswith("REFLECT"):
        return np.clip(index, 0, length - 1)
    repeats_edge = int(border == "REFLECT")
    period = 2 * (length - 1 + repeats_edge)
    phase = index % (period + (period == 0))
    return np.minimum(phase, period - repeats_edge - phase)


def sample(images: Any, which: Any, y: Any, x: Any, mode: str, border: str, fill: float = 0) -> Any:
    """`images[which, y, x]`, for channels-last images and places that are floats."""
    batch, height, width, channels = images.shape
    images = checked(images, height * width > 0, "the images have no pixels")
    if mode in _REACH:
        which, y, x = which[..., None, None], y[..., None], x[..., None]
    rows, columns = (
        [
            (within(index, length, border), (index >= 0) & (index < length), weight)
            for index, weight in taps_at(place, mode)
        ]
        for place, length in ((y, height), (x, width))
    )
    if mode in _REACH:
        rows = [tuple(part.mT for part in rows[0])]
    # A gather is quickest with one index, and along a long axis: the channels, or else the places.
    by_planes, count = type(channels) is int and channels < _MANY_CHANNELS, batch * height * width
    pixels = (
        np.moveaxis(images, -1, 0).reshape(channels, count) if by_planes else images.reshape(count, channels)
    )
    spread, terms = (None,) if by_planes else (..., None), []
    for (row, has_row, down), (column, has_column, across) in itertools.product(rows, columns):
        index = (cast(which, INT64) * height + row) * width + column
        found = pixels[:, index] if by_planes else pixels[index]
        if border == "CONSTANT":
            found = np.where((has_row & has_column)[spread], found, fill)
        terms.append(found if mode == "NEAREST" else found * (down * across)[spread])
    values = np.moveaxis(total(terms), 0, -1) if by_planes else total(terms)
    return values.sum((-3, -2)) if mode in _REACH else values


def channels_last(op: Any, x: Any, name: str = "x") -> Any:
    x = with_rank(x, name, 4)
    return x if only(op, "format", "NCHW", "NHWC") == "NHWC" else x.transpose(0, 2, 3, 1)


def in_format(op: Any, y: Any) -> Any:
    return y if op.format.name == "NHWC" else y.transpose(0, 3, 1, 2)


def as_floats(pixels: Any) -> Any:
    if pixels.dtype.kind not in "iuf":
        raise TypeError(f"pixels must be integers or floats, not {pixels.dtype}")
    return cast(pixels, float_dtypes(pixels)[1])


def as_pixels(values: Any, dtype: np.dtype[Any]) -> Any:
    """Integers are rounded, and kept within their range."""
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        highest = np.nextafter(values.dtype.type(limits.max + 1), values.dtype.type(0))
        values = np.clip(np.floor(values + 0.5), values.dtype.type(limits.min), np.floor(highest))
    return cast(values, dtype)
