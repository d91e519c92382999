"""Ops that make, stack, pack and pick from arrays without computing on their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import checked, compound, integer_array, shaped, with_rank
from megaops.compounds.windows import added_back, slidings_of, windows, zeros
from megaops.core import normalize_axis
from megaops.lowering.indexing import axes_of, count_bounds
from megaops.lowering.promotion import check_holds
from megaops.numpy_api.functions.common import broadcast, counting
from megaops.trace.array import apply, cast, lift


def _filling(value: float, dtype: np.dtype[Any]) -> Any:
    check_holds(dtype, "value", value)
    return np.array(value).astype(dtype)


@compound(ops.Fill)
def fill(op: ops.Fill, shape: Any) -> Any:
    if op.dtype is None:
        raise TypeError("needs a dtype, not None")
    return apply(ops.Broadcast(), _filling(op.value, op.dtype), shape)


@compound(ops.FillLike)
def fill_like(op: ops.FillLike, x: Any) -> Any:
    return broadcast(_filling(op.value, x.dtype), x.shape)


@compound(ops.MaskedFill, inputs=2)
def masked_fill(op: ops.MaskedFill, x: Any, mask: Any) -> Any:
    if mask.dtype != bool:
        raise TypeError(f"the mask must be bool, not {mask.dtype}")
    mask = lift(shaped(mask, "the mask", *x.shape[: mask.ndim]))
    return np.where(mask[(..., *[None] * (x.ndim - mask.ndim))], _filling(op.value, x.dtype), x)


@compound(ops.Borrow)
@compound(ops.FastpathCopy)
def copy(op: ops.OpDef, x: Any) -> Any:
    return apply(ops.Identity(), x)


@compound(ops.Stack, inputs=(1, None))
def stack(op: ops.Stack, *pieces: Any) -> Any:
    axis = normalize_axis(op.axis, pieces[0].ndim + 1)
    pieces = tuple(shaped(x, f"input {n}", *pieces[0].shape) for n, x in enumerate(pieces))
    return apply(ops.Concat(axis), *(apply(ops.AddAxis([axis]), x) for x in pieces))


@compound(ops.Diag)
def diag(op: ops.Diag, x: Any) -> Any:
    if x.ndim not in (1, 2):
        raise ValueError(f"takes a vector or a matrix, not {x.ndim} axes")
    first_row, first_column = max(-op.k, 0), max(op.k, 0)
    if x.ndim == 2:
        x = x[first_row:, first_column:]
        rows, columns = x.shape
        places = counting(rows - (rows > columns) * (rows - columns))
        return x[places, places]
    matrix, places = zeros([x.shape[0] + abs(op.k)] * 2, x.dtype), counting(x.shape[0])
    matrix[places + first_row, places + first_column] = x
    return matrix


@compound(ops.MeshGrid, inputs=(1, None), outputs=lambda op, count: count)
def mesh_grid(op: ops.MeshGrid, *vectors: Any) -> list[Any]:
    if op.indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {op.indexing!r}")
    vectors = tuple(with_rank(np.atleast_1d(x), f"input {n}", 1) for n, x in enumerate(vectors))
    axes = [*range(len(vectors))]
    axes[:2] = axes[1::-1] if op.indexing == "xy" else axes[:2]
    shape = [vectors[axis].shape[0] for axis in axes]
    return [
        broadcast(x[(..., *[None] * (len(axes) - 1 - axis))], shape)
        for x, axis in zip(vectors, axes, strict=True)
    ]


def _stacks_of_images(op: Any, x: Any) -> tuple[Any, ...]:
    if x.ndim < 3:
        raise ValueError(f"x must have at least 3 axes, not {x.ndim}")
    if op.factor < 1:
        raise ValueError(f"factor must be at least 1, not {op.factor}")
    return x.shape


@compound(ops.PixelShuffle)
def pixel_shuffle(op: ops.PixelShuffle, x: Any) -> Any:
    (*batch, channels, height, width), n = _stacks_of_images(op, x), op.factor
    x = checked(x, channels % (n * n) == 0, f"the number of channels must be a multiple of {n * n}")
    blocks = np.moveaxis(x.reshape(*batch, channels // (n * n), n, n, height, width), (-4, -3), (-3, -1))
    return blocks.reshape(*batch, channels // (n * n), height * n, width * n)


@compound(ops.PixelShuffleBackward)
def pixel_unshuffle(op: ops.PixelShuffleBackward, x: Any) -> Any:
    (*batch, channels, height, width), n = _stacks_of_images(op, x), op.factor
    x = checked(x, (height % n == 0) & (width % n == 0), f"the height and width must be multiples of {n}")
    blocks = np.moveaxis(x.reshape(*batch, channels, height // n, n, width // n, n), (-3, -1), (-4, -3))
    return blocks.reshape(*batch, channels * n * n, height // n, width // n)


@compound(ops.Images2Neibs)
def sliding_windows(op: ops.Images2Neibs, x: Any) -> Any:
    return windows(with_rank(x, "x", 4), 2, slidings_of(op, (op.window_h, op.window_w)))


@compound(ops.SlidingWindowTranspose)
def sliding_windows_back(op: ops.SlidingWindowTranspose, x: Any) -> Any:
    return added_back(
        with_rank(x, "x", 6), 2, slidings_of(op, (op.window_h, op.window_w)), (op.out_h, op.out_w)
    )


def _extents(offsets: Sequence[int], count: int) -> list[tuple[int, int]]:
    if len(offsets) != 2 * count or sorted(offsets) != offsets:
        raise ValueError(f"offsets must have a start and an end for each of {count} parts, in rising order")
    return [*zip(offsets[::2], offsets[1::2], strict=True)]


@compound(ops.ParamPackSplit, outputs=lambda op, _: len(op.shapes))
def unpack(op: ops.ParamPackSplit, x: Any) -> list[Any]:
    extents, x = _extents(op.offsets, len(op.shapes)), with_rank(x, "x", 1)
    x = checked(x, x.shape[0] >= max(op.offsets, default=0), "the offsets reach beyond the end of x")
    return [x[start:end].reshape(shape) for (start, end), shape in zip(extents, op.shapes, strict=True)]


@compound(ops.ParamPackConcat, inputs=(2, None))
def pack(op: ops.ParamPackConcat, *inputs: Any) -> Any:
    pieces, reached = [], 0
    shaped(integer_array(inputs[-1], "the last input"), "the last input", len(op.offsets))
    for x, (start, end) in zip(inputs, _extents(op.offsets, len(inputs) - 1), strict=False):
        pieces += [
            np.zeros(start - reached, x.dtype),
            shaped(np.ravel(x), f"the part at {start}", end - start),
        ]
        reached = end
    return apply(ops.Concat(0), *pieces)


def _mesh(op: Any, x: Any, bounds: Sequence[Any]) -> tuple[list[int], tuple[Any, ...]]:
    """The axes that are indexed, and indices for those that broadcast to every combination."""
    is_batched, remaining = type(op).__name__.startswith("Batched"), iter(bounds)
    picks = {0: counting(x.shape[0])} if is_batched and x.ndim else {}
    for axis, (_, *flags) in zip(axes_of(op.items, x.ndim), op.items, strict=True):
        if not flags[3]:
            own = [next(remaining) for flag in flags if flag]
            picks[axis] = apply(ops.Subtensor([(0, *flags)]), counting(x.shape[axis]), *own)
        elif not is_batched:
            picks[axis] = with_rank(np.atleast_1d(integer_array(next(remaining), "an index")), "an index", 1)
        elif axis:
            batch = picks[0].shape[0]
            picks[axis] = shaped(integer_array(next(remaining), "an index"), "an index", batch, None)
        else:
            raise ValueError("axis 0 is the batch, and cannot have an index")
    indices = []
    for position, pick in enumerate(picks.values()):
        shape = [pick.shape[-1] if other == position else 1 for other in range(len(picks))]
        indices.append(pick.reshape([pick.shape[0], *shape[1:]] if pick.ndim == 2 else shape))
    return [*picks], tuple(indices)


@compound(ops.MeshIndexing, inputs=lambda op: 1 + count_bounds(op))
@compound(ops.BatchedMeshIndexing, inputs=lambda op: 1 + count_bounds(op))
def read_mesh(op: Any, x: Any, *bounds: Any) -> Any:
    axes, indices = _mesh(op, x := lift(x), bounds)
    front = [*range(len(axes))]
    return np.moveaxis(np.moveaxis(x, axes, front)[indices], front, axes)


@compound(ops.SetMeshIndexing, inputs=lambda op: 2 + count_bounds(op))
@compound(ops.IncrMeshIndexing, inputs=lambda op: 2 + count_bounds(op))
@compound(ops.BatchedSetMeshIndexing, inputs=lambda op: 2 + count_bounds(op))
@compound(ops.BatchedIncrMeshIndexing, inputs=lambda op: 2 + count_bounds(op))
def write_mesh(op: Any, x: Any, values: Any, *bounds: Any) -> Any:
    axes, indices = _mesh(op, x := lift(x), bounds)
    front, values = [*range(len(axes))], lift(cast(values, x.dtype))
    values = (
        values[(None,) * (x.ndim - values.ndim)]
        if values.ndim < x.ndim
        else with_rank(values, "the values", x.ndim)
    )
    kind = ops.IndexingIncrMultiAxisVec if "Incr" in type(op).__name__ else ops.IndexingSetMultiAxisVec
    write = kind([(axis, False, False, False, True) for axis in front])
    changed: Any = apply(write, np.moveaxis(x, axes, front), np.moveaxis(values, axes, front), *indices)
    return np.moveaxis(changed, front, axes)
