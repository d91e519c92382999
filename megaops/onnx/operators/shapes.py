"""Operators that make, measure, rearrange, join and pad arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import (
    along,
    arange,
    as_axis,
    by_axis,
    cast,
    full,
    is_known,
    items_of,
    known,
    length,
    lengths,
    product,
    reshape,
    scalar,
    shape_of,
    where,
)
from megaops.onnx.operators.table import one_of, operator
from megaops.onnx.tensors import dtype_of
from megaops.onnx.values import apply, apply_all, as_value

_PADDED_AXES = 7


@operator("Constant")
def constant(**attributes: Any) -> Any:
    ((name, value),) = attributes.items()
    if "string" in name:
        raise ValueError("megaops does not support the dtype STRING")
    return as_value(np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None))


@operator("ConstantOfShape")
def filled(shape: Any, *, value: Any = None) -> Any:
    return arrays.broadcast_to(as_value(np.float32(0) if value is None else value.reshape(())), shape)


@operator("Range")
def counting(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    dtype = start.dtype
    # The distance between the ends may not fit in their own dtype.
    wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else np.int64
    start, limit, delta = (scalar(x).astype(wide) for x in (start, limit, delta))
    count = (
        np.ceil((limit - start) / delta).astype(np.int64)
        if dtype.kind == "f"
        else -((start - limit) // delta)
    )
    return (start + arange(count).astype(wide) * delta).astype(dtype)


@operator("EyeLike")
def eye(x: Any, *, k: int, dtype: int | None = None) -> Any:
    return apply(ops.Eye(k, x.dtype if dtype is None else dtype_of(dtype)), shape_of(x))


@operator("Shape")
def measure(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    if None not in x.shape[start:end]:
        return as_value(np.array(x.shape[start:end], np.int64))
    shape = shape_of(x)[start or None : end]
    shape.known_items = x.shape[start:end]
    return shape


@operator("Size")
def size(x: Any) -> Any:
    return cast(product(lengths(x)), np.int64)


@operator("Reshape")
def rearrange(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    """A length of 0 stands for the one that `x` has there."""
    if allowzero:
        return reshape(x, shape)
    if is_known(shape):
        return reshape(x, [n or length(x, axis) for axis, n in enumerate(items_of(shape))])
    # The builder may know some of the lengths, and a test for 0 would hide the open ones from it.
    if (count := shape.shape[0]) is None:
        raise ValueError("the shape must have a fixed number of items")
    own = arrays.concatenate([shape_of(x), as_value(np.zeros(count, np.int64))], 0)[:count]
    return reshape(x, shape + (shape == 0).astype(np.int64) * own)


@operator("Flatten")
def flatten(x: Any, *, axis: int) -> Any:
    return reshape(x, [product(lengths(x, slice(axis))), product(lengths(x, slice(axis, None)))])


@operator("Squeeze")
def squeeze(x: Any, axes: Any = None) -> Any:
    if axes is None:
        # The rank must be known now, so an open length may not turn out to be 1.
        for n in (length(x, axis) for axis, n in enumerate(x.shape) if n is None):
            x = arrays.required(
                x, n != 1, "Squeeze cannot drop an axis of open length; export it with its axes given"
            )
        axes = [axis for axis, n in enumerate(x.shape) if n == 1]
    if is_known(axes):
        return arrays.squeeze(x, *items_of(axes))
    return arrays.without_marked(x, arrays.marked_axes(axes, x.ndim), len(items_of(axes)))


@operator("Unsqueeze")
def unsqueeze(x: Any, axes: Any) -> Any:
    if is_known(axes):
        return arrays.expand_dims(x, *items_of(axes))
    is_new = arrays.marked_axes(axes, x.ndim + len(items_of(axes)))
    rank = apply(ops.Scan(np.add), (~is_new).astype(np.int64))
    return reshape(x, arrays.vector_of([1, *lengths(x)])[where(is_new, 0, rank)])


@operator("Transpose")
def transpose(x: Any, *, perm: Sequence[int] | None = None) -> Any:
    axes = range(x.ndim)[::-1] if perm is None else [as_axis(axis, x.ndim) for axis in perm]
    if len(axes) != x.ndim:
        raise ValueError(f"perm is {perm}, but the input has {x.ndim} axes")
    return x.transpose(*axes)


@operator("Expand")
def expand(x: Any, shape: Any) -> Any:
    count = shape.shape[0]
    if count is None:
        raise ValueError("the shape must have a fixed number of items")
    if x.ndim == 0:
        return arrays.broadcast_to(x, shape)
    # Either side may have the 1, as when two arrays broadcast together.
    return where(full(shape, True, bool), x, x)


@operator("Tile")
def tile(x: Any, repeats: Any, axis: Any = None) -> Any:
    counts = items_of(repeats.astype(np.int64))
    pairs = [
        *zip(
            counts if axis is None else by_axis(counts, axis.astype(np.int64), x.ndim, 1),
            lengths(x),
            strict=True,
        )
    ]
    spread = arrays.broadcast_to(
        arrays.expand_dims(x, *range(0, 2 * x.ndim, 2)), [n for pair in pairs for n in pair]
    )
    return reshape(spread, [count * n for count, n in pairs])


@operator("Concat")
def concatenate(*pieces: Any, axis: int = 1) -> Any:
    return arrays.concatenate(pieces, axis)


@operator("Split")
def cut(
    x: Any, split: Any = None, *, axis: int = 0, num_outputs: int = 0, wanted: Sequence[bool]
) -> tuple[Any, ...]:
    if split is None:
        total, count = length(x, axis), num_outputs or len(wanted)
        each = -(-total // count)
        return tuple(along(x, axis, slice(n * each, (n + 1) * each)) for n in range(count))
    return tuple(apply_all(ops.Split(axis), x, *items_of(split)))


@operator("DepthToSpace")
def depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (batch, channels, height, width), n = lengths(x), blocksize
    if one_of({"CRD": True, "DCR": False}, "mode", mode):
        return apply(ops.PixelShuffle(n), x)
    blocks = reshape(x, [batch, n, n, channels // (n * n), height, width]).transpose(0, 3, 4, 1, 5, 2)
    return reshape(blocks, [batch, channels // (n * n), height * n, width * n])


@operator("SpaceToDepth")
def space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (batch, channels, height, width), n = lengths(x), blocksize
    if one_of({"CRD": True, "DCR": False}, "mode", mode):
        return apply(ops.PixelShuffleBackward(n), x)
    blocks = reshape(x, [batch, channels, height // n, n, width // n, n]).transpose(0, 3, 5, 1, 2, 4)
    return reshape(blocks, [batch, channels * n * n, height // n, width // n])


def is_zero(n: Any) -> bool:
    return is_known(n) and known(n) == 0


def _at_least_zero(n: Any) -> Any:
    return max(n, 0) if isinstance(n, int) else np.maximum(n, 0)


def _cropped(x: Any, before: Sequence[Any], after: Sequence[Any]) -> Any:
    """By those of the paddings that are negative."""
    for axis, pair in enumerate(zip(before, after, strict=True)):
        start, cut = (_at_least_zero(-n) for n in pair)
        if not (is_zero(start) and is_zero(cut)):
            x = along(x, axis, slice(start, length(x, axis) - cut))
    return x


def padded(x: Any, before: Sequence[Any], after: Sequence[Any], value: Any = 0.0) -> Any:
    """Negative amounts crop."""
    return _cropped(
        _grown(x, [*map(_at_least_zero, before)], [*map(_at_least_zero, after)], value), before, after
    )


def _grown(x: Any, before: Sequence[Any], after: Sequence[Any], value: Any) -> Any:
    if all(map(is_zero, (*before, *after))):
        return x
    if (
        all(map(is_known, (*before, *after, value)))
        and x.ndim <= _PADDED_AXES
        and float(known(value)) == known(value)
    ):
        ends = {"front": before, "back": after}
        offsets = {
            f"{end}_offset_dim{axis}": n for end, amounts in ends.items() for axis, n in enumerate(amounts)
        }
        return apply(ops.Padding(**offsets, padding_val=float(known(value))), x)
    places = [slice(start, start + n) for start, n in zip(before, lengths(x), strict=True)]
    return arrays.with_items(
        full([place.stop + n for place, n in zip(places, after, strict=True)], value, x.dtype), places, x
    )


def _reflected(index: Any, n: Any) -> Any:
    period = np.maximum(2 * (n - 1), 1)
    return np.minimum(index % period, period - index % period)


_SOURCES = {
    "edge": lambda index, n: np.minimum(np.maximum(index, 0), n - 1),
    "reflect": _reflected,
    "wrap": np.remainder,
}


@operator("Pad")
def pad(
    x: Any, pads: Any = None, value: Any = None, axes: Any = None, *, mode: str, paddings: Any = None
) -> Any:
    amounts = items_of(paddings or pads)
    halves = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    before, after = (by_axis(half, range(x.ndim) if axes is None else axes, x.ndim, 0) for half in halves)
    if mode == "constant":
        return padded(x, before, after, 0 if value is None else scalar(cast(value, x.dtype)))
    source, x = one_of(_SOURCES, "mode", mode), _cropped(x, before, after)
    for axis, (front, back) in enumerate(
        zip(map(_at_least_zero, before), map(_at_least_zero, after), strict=True)
    ):
        if not (is_zero(front) and is_zero(back)):
            n = length(x, axis)
            x = along(x, axis, source(arange(front + n + back) - front, n))
    return x


@operator("Trilu")
def triangle(x: Any, k: Any = None, *, upper: int) -> Any:
    rows, columns = (arange(n) for n in lengths(x, slice(-2, None)))
    diagonal, first = columns - rows[:, None], 0 if k is None else scalar(k)
    return where(diagonal >= first if upper else diagonal <= first, x, np.zeros((), x.dtype))
