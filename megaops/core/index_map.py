"""Affine maps from the positions of a view to those of its base.

A map has one entry, `(start, ((view_axis, step), ...))`, for each axis of the base. So `x.T[2:, ::-1]`
of a 4 x 5 array is `((3, ((1, -1),)), (2, ((0, 1),)))`. A view axis of length 1 never appears, which
makes equal maps compare equal.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from megaops.core.dims import Shape

IndexMap: TypeAlias = tuple[tuple[int, tuple[tuple[int, int], ...]], ...]


@functools.lru_cache(maxsize=1024)
def broadcast_map(shape: Shape, rank: int) -> IndexMap:
    """Reads an array of `shape` as if broadcast to `rank` axes; at its own rank, the identity."""
    extra = rank - len(shape)
    return tuple((0, ((axis + extra, 1),) if n != 1 else ()) for axis, n in enumerate(shape))


@functools.lru_cache(maxsize=1024)
def squeeze_map(shape: Shape) -> tuple[Shape, IndexMap]:
    """The shape without its axes of length 1, and the map from that to `shape`."""
    kept = [axis for axis, n in enumerate(shape) if n != 1]
    index_map = tuple((0, ((kept.index(axis), 1),) if n != 1 else ()) for axis, n in enumerate(shape))
    return tuple(shape[axis] for axis in kept), index_map


@functools.lru_cache(maxsize=4096)
def compose(inner: IndexMap, outer: IndexMap) -> IndexMap:
    """The map of a view (`outer`) of a view (`inner`), straight to the base."""
    entries = []
    for start, terms in inner:
        steps: dict[int, int] = {}
        for middle_axis, step in terms:
            middle_start, middle_terms = outer[middle_axis]
            start += step * middle_start
            for axis, middle_step in middle_terms:
                steps[axis] = steps.get(axis, 0) + step * middle_step
        entries.append((start, tuple(sorted(term for term in steps.items() if term[1]))))
    return tuple(entries)


def apply_to_strides(index_map: IndexMap, base_strides: Sequence[int], rank: int) -> tuple[int, list[int]]:
    """The offset and strides of a view, from the strides of its base."""
    offset, strides = 0, [0] * rank
    for (start, terms), stride in zip(index_map, base_strides, strict=True):
        offset += start * stride
        for axis, step in terms:
            strides[axis] += step * stride
    return offset, strides


def reshape_strides(shape: Shape, strides: Sequence[int], new_shape: Shape) -> list[int] | None:
    """The strides that show the same memory in `new_shape`, or None where that takes a copy."""
    old = [(n, stride) for n, stride in zip(shape, strides, strict=True) if n != 1]
    result = []
    run_length, run_stride = 1, 0
    for n in reversed(new_shape):
        while run_length % n:
            length, stride = old.pop()
            if run_length == 1:
                run_stride = stride
            elif stride != run_stride * run_length:
                return None
            run_length *= length
        result.append(run_stride if n != 1 else 0)
        run_length //= n
        run_stride *= n
    return result[::-1]
