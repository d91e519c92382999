"""Pooling over regions of interest, and the suppression of boxes that overlap."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import EVERY, checked, compound, shaped, size_from, with_rank
from megaops.compounds.loops import loop
from megaops.compounds.sampling import as_index, channels_last, in_format, sample
from megaops.compounds.windows import zeros
from megaops.numpy_api.functions.common import counting
from megaops.trace.array import apply, cast


def _regions(regions: Any, images: Any) -> tuple[Any, Any]:
    """The image of each, and its corners as (R, start or end, y or x)."""
    regions = shaped(regions, "the regions", None, 5)
    which = as_index(regions[:, 0])
    which = checked(
        which, (which >= 0) & (which < images.shape[0]), "a region is of an image that is not in the batch"
    )
    return which, regions[:, 1:].reshape(regions.shape[0], 2, 2)[..., ::-1]


def _on_grid(y: Any, x: Any) -> tuple[Any, Any]:
    """From (R, bins, taps) each to the axes (R, bins down, bins across, taps down, taps across)."""
    return y[:, :, None, :, None], x[:, None, :, None, :]


def _first_largest(values: Any, labels: Any) -> Any:
    """The least label among the taps that have the largest value. `values` has channels after the taps."""
    is_top = (values == values.max((3, 4), keepdims=True)) | np.isnan(values)
    return np.where(is_top, labels[..., None], np.iinfo(np.int32).max).min((3, 4))


@compound(ops.ROIAlign, inputs=2, outputs=2, floats=EVERY)
def roi_align(op: ops.ROIAlign, x: Any, regions: Any) -> tuple[Any, Any]:
    images = channels_last(op, x)
    which, corners = _regions(regions, images)
    corners, places = corners * op.spatial_scale - op.offset, []
    for axis, (bins, taps) in enumerate(
        [(op.pooled_height, op.sample_height), (op.pooled_width, op.sample_width)]
    ):
        start, end = corners[:, 0, axis, None, None], corners[:, 1, axis, None, None]
        steps = (np.arange(bins)[:, None] + (np.arange(taps) + 0.5) / taps).astype(x.dtype)
        places.append(start + np.maximum(end - start, 0) / bins * steps)
    values = sample(images, which[:, None, None, None, None], *_on_grid(*places), "LINEAR", "CONSTANT")
    if op.mode.name == "AVERAGE":
        y = values.mean((3, 4))
        return in_format(op, y), in_format(op, zeros(y.shape, np.int32))
    labels = np.arange(op.sample_height * op.sample_width, dtype=np.int32).reshape(op.sample_height, -1)
    first = _first_largest(values, labels)
    y = np.where(labels[..., None] == first[:, :, :, None, None], values, 0).sum((3, 4))
    return in_format(op, y), in_format(op, first)


@compound(ops.ROIPooling, inputs=3, outputs=2, floats=slice(2))
def roi_pooling(op: ops.ROIPooling, x: Any, regions: Any, size: Any) -> tuple[Any, Any]:
    images = with_rank(x, "x", 4).transpose(0, 2, 3, 1)
    which, corners = _regions(regions, images)
    corners, places, masks = as_index(apply(ops.Elemwise("round"), corners * op.scale)), [], []
    for axis, bins in enumerate(size_from(size, 2)):
        start, length = corners[:, 0, axis, None], images.shape[1 + axis]
        extent = np.maximum(corners[:, 1, axis, None] - start + 1, 1)
        edges = cast(counting(bins + 1), x.dtype) * (cast(extent, x.dtype) / bins)
        low, high = (
            np.clip(as_index(part) + start, 0, length)
            for part in (np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))
        )
        # Every bin is read as if it were the longest. Few lengths come up, and each gets a program.
        taps = low[..., None] + cast(counting(np.max(high - low, initial=1)), np.int32)
        places.append(np.maximum(np.minimum(taps, high[..., None] - 1), 0))
        masks.append(taps < high[..., None])
    (rows, columns), is_inside = _on_grid(*places), np.logical_and(*_on_grid(*masks))
    values, has_any = images[which[:, None, None, None, None], rows, columns], is_inside[..., 0, 0, None]
    if op.mode.name == "AVERAGE":
        counts = cast(np.maximum(is_inside.sum((3, 4)), 1), x.dtype)[..., None]
        y, first = np.where(is_inside[..., None], values, 0).sum((3, 4)) / counts, None
    else:
        batch, height, width, channels = images.shape
        first = _first_largest(values, cast(rows * width + columns, np.int32))
        flat = x.reshape(batch, channels, height * width)
        y = np.where(has_any, flat[which[:, None, None, None], counting(channels), first], 0)
    positions = zeros(y.shape, np.int32) if first is None else np.where(has_any, first, -1)
    return y.transpose(0, 3, 1, 2), positions.transpose(0, 3, 1, 2)


@compound(ops.DeformablePSROIPooling, inputs=3, outputs=2, floats=EVERY)
def deformable_pooling(op: ops.DeformablePSROIPooling, x: Any, regions: Any, shifts: Any) -> tuple[Any, Any]:
    images, bins = with_rank(x, "x", 4).transpose(0, 2, 3, 1), (op.pooled_h, op.pooled_w)
    which, corners = _regions(regions, images)
    corners = (apply(ops.Elemwise("round"), corners) + np.array([[0], [1]], x.dtype)) * op.spatial_scale - 0.5
    if not op.no_trans:
        # MegEngine wants (R, 2, pooled_h, pooled_w), but reads it as (R, 2, part_size, part_size).
        count, parts = which.shape[0], op.part_size
        shifts = np.ravel(shaped(shifts, "the shifts", None, 2, None, None))
        shifts = checked(
            shifts, shifts.shape[0] >= count * 2 * parts**2, "there are too few shifts for part_size"
        )
        shifts = shifts[: count * 2 * parts**2].reshape(count, 2, parts, parts)
        down, across = (np.arange(n) * parts // n for n in bins)
        shifts = shifts[:, ::-1, down[:, None], across, None, None] * op.trans_std
    steps = [(np.arange(n)[:, None] + np.arange(op.sample_per_part) / op.sample_per_part) / n for n in bins]
    places, masks = [], []
    for axis, step in enumerate(_on_grid(*(step[None].astype(x.dtype) for step in steps))):
        start, end = (corners[:, side, axis, None, None, None, None] for side in (0, 1))
        place = start + np.maximum(end - start, 0.1) * (step if op.no_trans else step + shifts[:, axis])
        last = images.shape[1 + axis] - 1
        masks.append((place >= -0.5) & (place <= last + 0.5))
        places.append(np.clip(place, 0, last))
    is_inside = np.logical_and(*masks)[..., None]
    values = sample(images, which[:, None, None, None, None], places[0], places[1], "LINEAR", "REPLICATE")
    counts = cast(is_inside.sum((3, 4)), x.dtype)
    y = np.where(is_inside, values, 0).sum((3, 4)) / np.maximum(counts, 1)
    return y.transpose(0, 3, 1, 2), np.broadcast_to(counts, y.shape).transpose(0, 3, 1, 2)


@compound(ops.NMSKeep, outputs=2, floats=EVERY, loops=True)
def suppress(op: ops.NMSKeep, boxes: Any) -> tuple[Any, Any]:
    boxes = apply(ops.StopGradient(), shaped(boxes, "the boxes", None, None, 4))
    batch, count, _ = boxes.shape
    if not op.max_output:
        return zeros((batch, 0), np.int32), zeros([batch], np.int32)
    # One more box, which is never alive, so that there is always one to pick.
    sides = np.concatenate([boxes, zeros((batch, 1, 4), boxes.dtype)], 1).transpose(2, 0, 1).copy()
    areas, order, lines = (sides[2] - sides[0]) * (sides[3] - sides[1]), counting(count + 1), counting(batch)

    def keep_one(turn: Any, first: Any, alive: Any, kept: Any, counts: Any) -> tuple[Any, ...]:
        own, is_real = sides[:, lines, first][..., None], first < count
        width, height = (
            np.maximum(np.minimum(own[n + 2], sides[n + 2]) - np.maximum(own[n], sides[n]), 0) for n in (0, 1)
        )
        shared = width * height
        overlaps = shared > (areas[lines, first][:, None] + areas - shared) * op.iou_thresh
        alive = alive & ~overlaps & (order > first[:, None])
        kept[:, turn] = first
        first = np.where(alive, order, count).min(1)
        return (first < count).any(), first, alive, kept, counts + is_real

    alive = np.broadcast_to(order < count, areas.shape)
    firsts = (
        zeros([batch], np.int64),
        alive,
        zeros((batch, op.max_output), np.int32),
        zeros([batch], np.int32),
    )
    *_, kept, counts = loop(op.max_output, keep_one, firsts)
    last = np.where(counts > 0, kept[lines, counts - 1], 0)
    return np.where(np.arange(op.max_output) < counts[:, None], kept, last[:, None]), counts
