"""Operators that read an array between its elements. They are NumPy functions, which the builder traces."""

from __future__ import annotations

import functools
import itertools
import math
import operator as python_operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx.operators.table import one_of, operator
from megaops.onnx.values import as_value, traced

_REACH = {"nearest": 0, "linear": 1, "cubic": 2}
_ROUNDINGS = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def counting(count: Any) -> Any:
    return np.arange(count) if type(count) in (int, np.int64) else ops.Arange()(count)


def as_index(whole: Any) -> Any:
    return np.clip(whole, -(2.0**40), 2.0**40).astype(np.int64)


def _weights(distance: Any, mode: str, a: float = -0.75) -> Any:
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near, far = (
        ((a + 2) * distance - (a + 3)) * distance**2 + 1,
        ((distance - 5) * distance + 8) * distance * a - 4 * a,
    )
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _places(transform: str, steps: Any, length: Any, size: Any, scale: Any, region: Sequence[Any]) -> Any:
    """Where in the input each of the `steps` along the output lies."""

    def unscaled(x: Any) -> Any:
        """A scale such as 0.8 is not exact, and its error must not tip a place into the next pixel."""
        return np.where(scale == np.rint(scale), x / scale, (x / scale).astype(np.float32))

    exact, centred = scale * length, unscaled(steps + 0.5) - 0.5
    spread = steps * (length - 1) / np.where(size > 1, size - 1, 1)
    formulas = {
        "half_pixel": lambda: centred,
        "half_pixel_symmetric": lambda: centred + length / 2 * (1 - size / exact),
        "pytorch_half_pixel": lambda: np.where(size > 1, centred, 0),
        "tf_half_pixel_for_nn": lambda: centred + 0.5,
        "asymmetric": lambda: unscaled(steps),
        "align_corners": lambda: spread,
        "tf_crop_and_resize": lambda: (
            region[0] * (length - 1) + (region[1] - region[0]) * np.where(size > 1, spread, (length - 1) / 2)
        ),
    }
    return one_of(formulas, "coordinate_transformation_mode", transform)()


def _sizes_and_scales(
    lengths: Sequence[Any], scales: Any, sizes: Any, policy: str
) -> tuple[list[Any], list[Any]]:
    if sizes is None:
        # The product is in float32, as in ONNX Runtime: 0.7 of 10 is 7.
        return [(scales[n] * x).astype(np.int64) for n, x in enumerate(lengths)], [
            scales[n].astype(np.float64) for n in range(len(lengths))
        ]
    ratios = [sizes[n] / x for n, x in enumerate(lengths)]
    choose = one_of(
        {"stretch": None, "not_larger": np.minimum, "not_smaller": np.maximum},
        "keep_aspect_ratio_policy",
        policy,
    )
    if choose is None:
        return [sizes[n] for n in range(len(lengths))], ratios
    scale = functools.reduce(choose, ratios)
    return [np.floor(scale * x + 0.5).astype(np.int64) for x in lengths], [scale] * len(lengths)


@traced
def _resized(
    x: Any,
    roi: Any,
    scales: Any,
    sizes: Any,
    *,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    axes: Sequence[int] | None = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Any:
    axes, reach = [axis % x.ndim for axis in axes or range(x.ndim)], one_of(_REACH, "mode", mode)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    lengths, dtype = [x.shape[axis] for axis in axes], x.dtype
    sizes, scales = _sizes_and_scales(lengths, scales, sizes, keep_aspect_ratio_policy)
    x, outside = x.astype(np.promote_types(dtype, np.float32)) if reach else x, []
    for n, (axis, length, size, scale) in enumerate(zip(axes, lengths, sizes, scales, strict=True)):
        if type(scale) is np.float64 and scale == 1 and not crops:
            continue
        region, spread = (
            (roi[n], roi[len(axes) + n]) if crops and roi is not None else (0, 1),
            (..., *[None] * (x.ndim - 1 - axis)),
        )
        places = _places(coordinate_transformation_mode, counting(size), length, size, scale, region)
        outside += [((places < 0) | (places > length - 1))[spread]] if crops else []
        if not reach:
            x = np.take(
                x,
                np.clip(as_index(one_of(_ROUNDINGS, "nearest_mode", nearest_mode)(places)), 0, length - 1),
                axis,
            )
            continue
        # Against aliasing, the kernel is stretched over all that an element of the output covers.
        shrink = np.minimum(scale, 1) if antialias else np.float64(1)
        half = np.ceil(reach / shrink).astype(np.int64)
        index = as_index(np.floor(places))[:, None] + (counting(2 * half) + 1 - half)
        weights = _weights(abs(index - places[:, None]) * shrink, mode, cubic_coeff_a)
        weights = np.where((index >= 0) & (index < length), weights, 0) if exclude_outside else weights
        weights = (weights / weights.sum(1, keepdims=True)).astype(x.dtype)
        x = (np.take(x, np.clip(index, 0, length - 1), axis) * weights[spread]).sum(axis + 1)
    for is_outside in outside:
        x = np.where(is_outside, x.dtype.type(extrapolation_value), x)
    if reach and dtype.kind in "iu":
        x = np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(dtype)


@operator("Resize")
def resize(x: Any, *inputs: Any, version: int, **attributes: Any) -> Any:
    given = [None if item is None or item.shape == (0,) else item for item in inputs]
    roi, scales, sizes = [*[None] * (version == 10), *given, None, None, None][:3]
    if (scales is None) == (sizes is None):
        raise ValueError("it needs either scales or sizes")
    return _resized(x, roi, scales, sizes, **attributes)


@operator("Upsample")
def upsample(
    x: Any, scales: Any = None, *, mode: str, height_scale: float = 1, width_scale: float = 1
) -> Any:
    scales = [1, 1, height_scale, width_scale] if scales is None else scales
    scales = as_value(np.array(scales, np.float32)) if isinstance(scales, list) else scales
    return _resized(x, None, scales, None, mode=mode.removeprefix("bi"))


@operator("AffineGrid")
@traced
def affine_grid(theta: Any, size: Any, *, align_corners: int) -> Any:
    rank = size.shape[0] - 2
    grid = theta[(slice(None), *[None] * rank, slice(None), rank)]
    for axis in range(rank):
        steps, n = counting(size[2 + axis]), size[2 + axis]
        places = (2 * steps / np.maximum(n - 1, 1) if align_corners else (2 * steps + 1) / n) - 1
        weights = theta[(slice(None), *[None] * rank, slice(None), rank - 1 - axis)]
        grid = grid + places.astype(theta.dtype)[(..., *[None] * (rank - axis))] * weights
    return grid


def _reflected(place: Any, low: float, high: Any) -> Any:
    span = high - low
    phase = (place - low) % (2 * span + (span == 0))
    return low + np.where(phase > span, 2 * span - phase, phase) * (span != 0)


@operator("GridSample")
@traced
def sample_grid(x: Any, grid: Any, *, align_corners: int, mode: str, padding_mode: str) -> Any:
    one_of(dict.fromkeys(["zeros", "border", "reflection"]), "padding_mode", padding_mode)
    mode, rank, dtype = mode.removeprefix("bi"), x.ndim - 2, np.promote_types(x.dtype, np.float32)
    reach, margin, taps = one_of(_REACH, "mode", mode), 0 if align_corners else 0.5, []
    for axis, length in enumerate(x.shape[2:]):
        # The grid gives the last axis first.
        place = (grid[..., rank - 1 - axis].astype(dtype) + 1) / 2 * (length - 1 + 2 * margin) - margin
        steps = np.arange(1 - reach, 1 + reach, dtype=dtype) if reach else np.zeros(1, dtype)
        whole = (np.floor(place) if reach else np.rint(place))[..., None] + steps
        weights = _weights(abs(whole - place[..., None]), mode) if reach else np.ones_like(whole)
        if padding_mode == "zeros":
            weights = np.where((whole >= 0) & (whole < length), weights, 0)
        elif padding_mode == "reflection":
            whole = _reflected(whole, -margin, length - 1 + margin)
        own = (..., *[None] * axis, slice(None), *[None] * (rank - 1 - axis))
        taps.append((np.clip(as_index(whole), 0, length - 1)[own], weights[own]))
    images = counting(x.shape[0])[(..., *[None] * 2 * rank)]
    values = np.moveaxis(x, 1, -1)[(images, *(index for index, _ in taps))]
    weights = math.prod(weights for _, weights in taps)[..., None]  # type: ignore[index]
    found = (
        np.where(weights != 0, values * weights, 0)
        if padding_mode == "zeros" and not reach
        else values * weights
    )
    return np.moveaxis(found.sum(tuple(range(-1 - rank, -1))), -1, 1).astype(x.dtype)


@operator("RoiAlign")
@traced
def align_regions(
    x: Any,
    regions: Any,
    images: Any,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Any:
    offset = one_of(
        {"half_pixel": 0.5, "output_half_pixel": 0},
        "coordinate_transformation_mode",
        coordinate_transformation_mode,
    )
    corners, sides, masks = regions * spatial_scale - offset, [], []
    for axis, bins in enumerate((output_height, output_width)):
        start, length = corners[:, 1 - axis, None, None], x.shape[2 + axis]
        extent = corners[:, 3 - axis, None, None] - start
        extent = (extent if offset else np.maximum(extent, 1)) / bins
        counts = np.full_like(extent, sampling_ratio) if sampling_ratio > 0 else np.ceil(extent)
        # Each region is read as if it were the largest.
        steps = counting(
            sampling_ratio if sampling_ratio > 0 else np.max(counts, initial=1).astype(np.int64)
        ).astype(x.dtype)
        place = start + extent * (
            np.arange(bins, dtype=x.dtype)[:, None] + (steps + 0.5) / np.maximum(counts, 1)
        )
        is_near, place = (place >= -1) & (place <= length), np.clip(place, 0, length - 1)
        low, part = as_index(np.floor(place)), place - np.floor(place)
        own = (
            slice(None),
            *(
                (slice(None), None, slice(None), None)
                if axis == 0
                else (None, slice(None), None, slice(None))
            ),
        )
        sides.append(
            [
                (low[own], (is_near * (1 - part))[own]),
                (np.minimum(low + 1, length - 1)[own], (is_near * part)[own]),
            ]
        )
        masks.append((steps < counts)[own])
    pixels, is_real = np.moveaxis(x, 1, -1), (masks[0] & masks[1])[..., None]
    terms = [
        pixels[images[:, None, None, None, None], row, column] * (down * across)[..., None]
        for (row, down), (column, across) in itertools.product(*sides)
    ]
    count = is_real.sum((3, 4)).astype(x.dtype)
    if one_of({"avg": True, "max": False}, "mode", mode):
        y = np.where(is_real, functools.reduce(python_operator.add, terms), 0).sum((3, 4)) / np.maximum(
            count, 1
        )
    else:
        y = np.where(
            count > 0, np.where(is_real, functools.reduce(np.maximum, terms), -np.inf).max((3, 4)), 0
        )
    return np.moveaxis(y, -1, 1)
