"""The suppression of boxes that overlap, and pooling over regions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import along, arange, fold, length, scalar, where
from megaops.onnx.loops import ALWAYS, loop
from megaops.onnx.operators.indexing import nonzero
from megaops.onnx.operators.table import operator
from megaops.onnx.values import apply


@operator("MaxRoiPool")
def pool_regions(x: Any, regions: Any, *, pooled_shape: Sequence[int], spatial_scale: float) -> Any:
    return apply(ops.ROIPooling(scale=spatial_scale), x, regions, np.array(pooled_shape))


@operator("NonMaxSuppression")
def suppress(
    boxes: Any,
    scores: Any,
    most: Any = None,
    overlap: Any = None,
    least: Any = None,
    *,
    center_point_box: int,
) -> Any:
    """Each turn picks the best box that is left of every class of every image."""
    boxes, scores = (apply(ops.StopGradient(), x) for x in (boxes, scores))
    first, second = boxes[:, :, :2], boxes[:, :, 2:]
    first, second = (first - second / 2, first + second / 2) if center_point_box else (first, second)
    low, high = np.minimum(first, second), np.maximum(first, second)
    images, places, limit = (
        arange(length(boxes, 0))[:, None, None],
        arange(length(boxes, 1)),
        0 if overlap is None else scalar(overlap),
    )

    def area(sides: Any) -> Any:
        return along(sides, -1, 0) * along(sides, -1, 1)

    def any_of(flags: Any, *axes: int) -> Any:
        return arrays.squeeze(fold(np.logical_or, flags, axes), *axes)

    def pick(turn: Any, alive: Any) -> list[Any]:
        best = apply(ops.ArgExtreme(2), where(alive, np.maximum(scores, np.finfo(scores.dtype).min), -np.inf))
        own_low, own_high = low[images, best], high[images, best]
        shared = area(np.maximum(np.minimum(own_high, high[:, None]) - np.maximum(own_low, low[:, None]), 0))
        union = area(own_high - own_low) + area(high - low)[:, None] - shared
        left = alive & ~(shared / union > limit) & (places != best)
        return [any_of(left, 0, 1, 2), left, where(any_of(alive, 2), best[:, :, 0], -1)]

    alive = scores == scores if least is None else scores > scalar(least)
    count = 0 if most is None else np.maximum(scalar(most), 0)
    picked = loop(count, ALWAYS & any_of(alive, 0, 1, 2), [alive], pick)[1].transpose(1, 2, 0)
    image, kind, turn = (arrays.along(found, 0, n) for found in [nonzero(picked >= 0)] for n in range(3))
    return arrays.stack([image, kind, picked[image, kind, turn]], 1)
