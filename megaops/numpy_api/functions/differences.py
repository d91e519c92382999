"""Differences between neighbours, and the derivatives and integrals that are estimated from them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Concat
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import ABSENT, as_axis, axes_of
from megaops.numpy_api.functions.common import along, slab
from megaops.numpy_api.functions.folding import reduce
from megaops.trace.array import Traced, apply, cast, lengths_of, lift, reshaped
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


def _slope(f: Traced, axis: int, step: Any, edge_order: int) -> Traced:
    if type(length := lengths_of(f)[axis]) is int and length <= edge_order:
        raise ValueError(f"edge order {edge_order} needs more elements along an axis than {length}")

    def at(position: int) -> Any:
        # Unlike a slice, an index is checked in the call if the length is open.
        return apply(AddAxis([axis]), along(f, axis, position))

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
    if any(np.ndim(step) for step in steps):
        raise refusal("np.gradient cannot be traced with coordinates; give the spacing as a number")
    if len(steps) not in (0, 1, len(axes)):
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
