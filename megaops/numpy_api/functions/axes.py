"""Functions that give a view with its axes reordered, reversed, added or removed."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Dimshuffle, RemoveAxis
from megaops.core.dims import is_concrete
from megaops.numpy_api.dispatch import ATTRIBUTES, implements
from megaops.numpy_api.functions.arguments import as_axes, as_axis, is_single
from megaops.numpy_api.indexing import get_item
from megaops.trace.array import (
    ANY_ORDER,
    Traced,
    View,
    apply,
    lengths_of,
    lift,
    view_of,
)
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal


def _permuted(x: Traced, axes: Sequence[int]) -> Traced:
    order = list(axes)
    moved = [axis for axis in order if lengths_of(x)[axis] != 1]

    def shuffled(base: Traced, pattern: list[int]) -> Traced:
        return apply(Dimshuffle(pattern), base) if pattern else base

    view = View(
        lambda base: shuffled(base, order),
        lambda base, contents: shuffled(contents, [order.index(axis) for axis in range(len(order))]),
    )
    return view_of(
        x, view, lambda known: known.transpose(order), x._layout if moved == sorted(moved) else ANY_ORDER
    )


@implements(np.transpose, np.permute_dims, aliases=True)
def transpose(a: Any, axes: Any = None) -> Traced:
    a = lift(a)
    order = range(a.ndim)[::-1] if axes is None else as_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"axes {order} don't match an array of rank {a.ndim}")
    return _permuted(a, order)


@implements(method="transpose", aliases=True)
def _transpose_method(a: Traced, *axes: Any) -> Traced:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes", aliases=True)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Traced:
    a = lift(a)
    first, second = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    return _permuted(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose, aliases=True)
def matrix_transpose(x: Any) -> Traced:
    return swapaxes(of_rank(x, 2, "matrix_transpose"), -1, -2)


ATTRIBUTES["T"] = lambda x: transpose(x) if x._kind is np.ndarray else x
ATTRIBUTES["mT"] = matrix_transpose


@implements(np.moveaxis, aliases=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Traced:
    a = lift(a)
    source, destination = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    if len(source) != len(destination):
        raise ValueError(f"source {source} and destination {destination} must have as many axes")
    moved, rest = dict(zip(destination, source, strict=True)), (i for i in range(a.ndim) if i not in source)
    return _permuted(a, [moved[axis] if axis in moved else next(rest) for axis in range(a.ndim)])


@implements(np.rollaxis, aliases=True)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Traced:
    a = lift(a)
    axis, start = as_axis(axis, a.ndim), operator.index(start)
    start = start if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


def of_rank(x: Any, least: int, name: str) -> Traced:
    array = lift(x)
    if array.ndim < least:
        raise ValueError(f"{name} needs an array with at least {least} axes, not {array.ndim}")
    return array


@implements(np.flip, aliases=True)
def flip(m: Any, axis: Any = None) -> Any:
    m = lift(m)
    axes = range(m.ndim) if axis is None else as_axes(axis, m.ndim)
    return get_item(m, tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim)))


@implements(np.flipud, aliases=True)
def flipud(m: Any) -> Any:
    return flip(of_rank(m, 1, "flipud"), 0)


@implements(np.fliplr, aliases=True)
def fliplr(m: Any) -> Any:
    return flip(of_rank(m, 2, "fliplr"), 1)


@implements(np.rot90, aliases=True)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m, turns = lift(m), operator.index(k % 4)
    first, second = as_axes(axes, m.ndim)
    m = flip(m, ((), second, (first, second), first)[turns])
    return swapaxes(m, first, second) if turns % 2 else m


@implements(np.expand_dims, aliases=True)
def expand_dims(a: Any, axis: Any) -> Any:
    a = lift(a)
    rank = a.ndim + (1 if is_single(axis) else len(axis))
    axes = as_axes(axis, rank)
    return get_item(a, (*(None if i in axes else slice(None) for i in range(rank)), ...))


@implements(np.squeeze, method="squeeze", aliases=True)
def squeeze(a: Any, axis: Any = None) -> Traced:
    a = lift(a)
    lengths = lengths_of(a)
    if axis is None and not is_concrete(
        n for n in lengths if not current_recorder().guarded_lengths.is_long(n)
    ):
        raise refusal("squeeze cannot tell whether an open length is 1; name the axes with axis=")
    axes = [i for i, n in enumerate(lengths) if n == 1] if axis is None else sorted(as_axes(axis, a.ndim))
    view = View(
        lambda base: apply(RemoveAxis(axes[::-1]), base),
        lambda base, contents: apply(AddAxis(axes), contents),
    )
    return view_of(a, view, lambda known: known.squeeze(tuple(axes)), a._layout)


def _padded_rank(arrays: Sequence[Any], *new_axes: tuple[int, ...]) -> Any:
    """`new_axes` says where to add axes to an array of each rank that is too low."""
    results = tuple(
        expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in map(lift, arrays)
    )
    return results[0] if len(results) == 1 else results


@implements(np.atleast_1d, aliases=True)
def atleast_1d(*arys: Any) -> Any:
    return _padded_rank(arys, (0,))


@implements(np.atleast_2d, aliases=True)
def atleast_2d(*arys: Any) -> Any:
    return _padded_rank(arys, (0, 1), (0,))


@implements(np.atleast_3d, aliases=True)
def atleast_3d(*arys: Any) -> Any:
    return _padded_rank(arys, (0, 1, 2), (0, 2), (2,))
