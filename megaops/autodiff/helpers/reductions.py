"""Helpers for the gradients of reductions, and of the ops made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Fold, LayerNorm, Reduce
from megaops.autodiff.helpers import Shaped
from megaops.autodiff.helpers.scans import product_before
from megaops.lowering.reductions import EVERY_AXIS
from megaops.trace.array import Traced, apply, cast, lengths_of, shape_operand


def _widened(x: Any) -> Traced:
    """Counts do not fit in float16."""
    return cast(x, np.promote_types(x.dtype, np.float32))


def aligned(op: Reduce, y: Traced) -> Traced:
    """A result of `op`, or its gradient, in a shape that broadcasts with the input."""
    return y if op.keepdim or op.axis == EVERY_AXIS else apply(AddAxis([op.axis]), y)


def averaged(g: Traced, x: Shaped) -> Traced:
    """`g` divided by how many elements of `x` each of its own stands for."""
    g = _widened(g)
    return g / cast(np.divide(math.prod(x.shape), np.maximum(math.prod(g.shape), 1)), g.dtype)


def shared_by_ties(g: Traced, x: Traced, extreme: Traced, mode: Any = None) -> Any:
    shape = shape_operand(extreme.shape)
    if extreme.dtype != x.dtype:
        # The result was rounded, and so may equal no element, or too many.
        extreme = apply(Reduce(mode), x, shape)
    g, ties = _widened(g), x == extreme
    count = apply(Reduce("sum"), cast(ties, g.dtype), shape)
    return np.where(ties, g / np.maximum(count, 1), 0)


def times_other_factors(g: Traced, x: Any) -> Traced:
    """`g` times the product of all elements but each one, along the axes where `g` has length 1."""
    lengths = (1,) * (x.ndim - g.ndim) + lengths_of(g)
    shape = (1,) * (x.ndim - g.ndim) + g.shape
    for axis, (kept, length) in enumerate(zip(lengths, lengths_of(x), strict=True)):
        if kept == length:
            continue
        others = product_before(x, axis) * np.flip(product_before(np.flip(x, axis), axis), axis)
        product: Any = apply(Fold(np.multiply, [axis]), x)
        if kept != 1:
            # An open length may yet turn out to be 1.
            reduced = shape[axis] == 1
            others, product = np.where(reduced, others, 1), np.where(reduced, product, x)  # type: ignore[assignment]
        g, x = g * others, product
    return g


def per_row(op: LayerNorm, statistic: Traced) -> Traced:
    return apply(AddAxis([-1] * op.normalized_dim), statistic)


def layer_norm_by_input(
    op: LayerNorm, gradients: Sequence[Any], normalized: Traced, scale: Traced, affine: Sequence[Traced]
) -> Any:
    """Each output adds a constant and a multiple of `normalized` to a row, so these are summed by row."""
    g, g_mean, g_scale = gradients
    axes = tuple(range(normalized.ndim - op.normalized_dim, normalized.ndim))
    scale = per_row(op, scale)
    offset = 0 if g_mean is None else per_row(op, g_mean)
    slope = 0 if g_scale is None else per_row(op, g_scale) * scale * scale
    if g is not None:
        g = _widened(g) * affine[0] if affine else _widened(g)
        offset = offset - scale * np.sum(g, axes, keepdims=True)
        slope = slope + scale * np.sum(g * normalized, axes, keepdims=True)
    size = max(op.normalized_size, 1)
    correction = offset / size - normalized * (slope / size)
    return correction if g is None else g * scale + correction
