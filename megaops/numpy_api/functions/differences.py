"""Differences between neighbours, and the derivatives and integrals that are estimated from them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Concat, Where
from megaops.core import may_equal
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import ABSENT, as_axis, axes_of
from megaops.numpy_api.functions.common import along, as_inexact, slab
from megaops.numpy_api.functions.folding import reduce
from megaops.trace.array import Traced, apply, cast, lengths_of, lift, require, reshaped
from megaops.trace.refusals import refusal

_LATER, _EARLIER = slice(1, None), slice(None, -1)


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = ABSENT, append: Any = ABSENT) -> Any:
    n = operator.index(n)
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"the order must be non-negative, not {n}")
    x: Any = lift(a)
    if x.ndim == 0:
        raise ValueError("diff needs an array with at least one axis")
    axis = as_axis(axis, x.ndim)
    pieces = [lift(piece) for piece in (prepend, x, append) if piece is not ABSENT]
    if len(pieces) > 1:
        dtype = np.result_type(*(piece.dtype for piece in pieces))
        x = apply(
            Concat(axis), *(cast(piece if piece.ndim else slab(piece, x, axis), dtype) for piece in pieces)
        )
    difference = np.not_equal if x.dtype == bool else np.subtract
    for _ in range(n):
        x = difference(along(x, axis, _LATER), along(x, axis, _EARLIER))
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = reshaped(ary, (-1,))
    pieces = [reshaped(piece, (-1,)) for piece in (to_begin, x[1:] - x[:-1], to_end) if piece is not None]
    for piece in pieces:
        if not np.can_cast(piece.dtype, x.dtype, "same_kind"):
            raise TypeError(
                f"to_begin and to_end must cast to {x.dtype} as the same kind, unlike {piece.dtype}"
            )
    return apply(Concat(0), *(cast(piece, x.dtype) for piece in pieces))


def _slope_between(f: Traced, axis: int, coordinates: Traced, edge_order: int) -> Traced:
    """That of the parabola through each point and its neighbours."""
    if coordinates.ndim != 1 or not may_equal(lengths_of(coordinates)[0], lengths_of(f)[axis]):
        raise ValueError("distances must be scalars, or vectors as long as their axes")
    gaps = diff(as_inexact(reshaped(coordinates, (f.shape[axis], *[1] * (f.ndim - 1 - axis)))), axis=0)
    chords, widths = diff(f, axis=axis) / gaps, gaps[1:] + gaps[:-1]
    bends, first, last = diff(chords, axis=axis) / widths, slice(1), slice(-1, None)
    pieces = [
        along(chords, axis, first),
        along(chords, axis, _EARLIER) + bends * gaps[:-1],
        along(chords, axis, last),
    ]
    if edge_order == 2:
        pieces[0] = pieces[0] - along(bends, axis, first) * gaps[first]
        pieces[2] = pieces[2] + along(bends, axis, last) * gaps[last]
    return apply(Concat(axis), *(cast(piece, f.dtype) for piece in pieces))


def _slope(f: Traced, axis: int, step: Any, edge_order: int) -> Traced:
    if type(length := lengths_of(f)[axis]) is int and length <= edge_order:
        raise ValueError(f"edge order {edge_order} needs more elements along an axis than {length}")

    def at(position: int) -> Any:
        # Unlike a slice, an index is checked in the call if the length is open.
        return apply(AddAxis([axis]), along(f, axis, position))

    if np.ndim(step):
        return _slope_between(f, axis, lift(step), edge_order)
    inside = (along(f, axis, slice(2, None)) - along(f, axis, slice(None, -2))) / (2.0 * step)
    if edge_order == 1:
        first, last = (at(1) - at(0)) / step, (at(-1) - at(-2)) / step
    else:
        first = -1.5 / step * at(0) + 2.0 / step * at(1) + -0.5 / step * at(2)
        last = 0.5 / step * at(-3) + -2.0 / step * at(-2) + 1.5 / step * at(-1)
    return apply(Concat(axis), *(cast(piece, f.dtype) for piece in (first, inside, last)))


@implements(np.gradient)
def gradient(f: Any, *steps: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f, edge_order = lift(f), operator.index(edge_order)
    axes = axes_of(f, axis)
    if len(steps) not in (0, len(axes)) and (len(steps) != 1 or np.ndim(steps[0])):
        raise TypeError(f"takes one spacing, or one for each of {len(axes)} axes, not {len(steps)}")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    if f.dtype.kind in "iu":
        f = cast(f, np.float64)
    steps = steps if len(steps) == len(axes) else (steps or (1.0,)) * len(axes)
    slopes = tuple(_slope(f, *pair, edge_order) for pair in zip(axes, steps, strict=True))
    return slopes[0] if len(axes) == 1 else slopes


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = lift(y)
    position = as_axis(axis, y.ndim)
    if x is not None:
        x = lift(x)
        dx = diff(x, 1, axis) if x.ndim != 1 else apply(AddAxis([-1] * (y.ndim - 1 - position)), diff(x))
    return reduce(np.add, dx * (along(y, position, _LATER) + along(y, position, _EARLIER)) / 2.0, axis)


# In an older NumPy, the difference of unsigned integers wraps round.
_UNWRAP_CASTS_FIRST = np.unwrap(np.array([1, 0], np.uint8))[1] == 0


@implements(np.unwrap, defers_errors=True)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = lift(p)
    axis = as_axis(axis, p.ndim)
    p = cast(p, np.result_type(p, period)) if _UNWRAP_CASTS_FIRST else p
    steps = diff(p, axis=axis)
    dtype = np.result_type(steps, period)
    if dtype.kind != "f":
        raise refusal("np.unwrap is traced for floats")
    half = period / 2
    wrapped = np.mod(steps + half, period) - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    later = along(p, axis, _LATER) + np.cumsum(jumps, axis)
    return apply(Concat(axis), cast(along(p, axis, slice(1)), dtype), cast(later, dtype))


@implements(np.interp, defers_errors=True)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp = (lift(item).astype(np.float64, casting="safe") for item in (x, xp))
    fp = cast(lift(fp), np.result_type(lift(fp).dtype, np.float64))
    if xp.ndim != 1 or fp.ndim != 1 or 0 in lengths_of(xp):
        raise ValueError("np.interp takes two vectors of some points")
    fp = reshaped(fp, xp.shape)
    if period is not None:
        period = abs(require(period, np.not_equal(period, 0), ValueError, "period must be a non-zero value"))
        x, order, left, right = x % period, np.argsort(xp := xp % period), None, None
        xp, fp = xp[order], fp[order]
        xp, fp = (
            np.concatenate([xp[-1:] - period, xp, xp[:1] + period]),
            np.concatenate([fp[-1:], fp, fp[:1]]),
        )
    slopes = diff(fp) / diff(xp)
    # The last point starts a piece of its own, so that its value is exact.
    slopes = np.concatenate([slopes, np.sum(slopes[-1:], keepdims=True)])
    piece = np.searchsorted(xp[1:], x, "right")
    offset, start = x - xp[piece], fp[piece]
    inside = slopes[piece] * offset + start
    # Where that gives NaN, an end of the piece is infinite.
    end = np.concatenate([fp[1:], fp[-1:]])
    beyond = np.where(np.isinf(fp), np.where((fp == end) | np.isfinite(end), fp, np.nan), np.nan)
    inside = np.where(np.isnan(inside) & ~np.isnan(x), np.where(offset == 0, start, beyond[piece]), inside)
    left, right = (fp[n] if value is None else cast(value, fp.dtype) for n, value in ((0, left), (-1, right)))
    return apply(Where(), x < xp[0], left, np.where(x > xp[-1], right, inside))
