"""Helpers for the gradients of running totals. None divides, so all are right at zeros, to any order."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._opdef import Scan, SetSubtensor, Subtensor, Ufunc
from megaops.autodiff.cotangents import dense, filled_like
from megaops.autodiff.helpers.elementwise import refuse
from megaops.trace.array import Traced, apply

# An open length is measured as an int32.
_MOST_DOUBLINGS = 31


def along(x: Traced, axis: int, start: int | None, stop: int | None, new: Any = None) -> Traced:
    """A slice along one axis or, given its `new` contents, `x` with that slice replaced."""
    items = [(axis % x.ndim, start is not None, stop is not None, False, False)]
    bounds = [n for n in (start, stop) if n is not None]
    if new is None:
        return apply(Subtensor(items), x, *bounds)
    return apply(SetSubtensor(items), x, new, *bounds)


def doublings(length: Any) -> list[int]:
    """1, 2, 4, ... below `length`. Those past an open length select nothing, and cost nothing to run."""
    count = _MOST_DOUBLINGS if type(length) is Traced else max(length - 1, 0).bit_length()
    return [1 << k for k in range(count)]


def product_before(x: Traced, axis: int) -> Traced:
    return along(filled_like(x, 1), axis, 1, None, apply(Scan(np.multiply, axis), along(x, axis, None, -1)))


def _carried_back(g: Traced, links: Traced, axis: int) -> Traced:
    """Solves r[i] = g[i] + links[i] * r[i + 1], doubling the reach of each link in every round."""
    for n in doublings(g.shape[axis]):
        g = along(g, axis, None, -n, along(g, axis, None, -n) + links * along(g, axis, n, None))
        links = along(links, axis, None, -n) * along(links, axis, n, None)
    return g


def scanned_back(op: Scan, g: Traced, x: Traced, out: Traced) -> Traced | None:
    """The gradient of any scan, from the rule of its ufunc: out[i] is ufunc(out[i - 1], x[i])."""
    from megaops.autodiff.rules import find_rule

    step, axis = Ufunc(op.ufunc), op.axis
    rule = find_rule(step)
    if isinstance(rule, str):
        refuse(op, rule)
    operands, result = [along(out, axis, None, -1), along(x, axis, 1, None)], along(out, axis, 1, None)
    links = dense(rule(step, operands, [result], [filled_like(result, 1)], [True, False])[0])
    if links is not None:
        g = _carried_back(g, links, axis)
    later = dense(rule(step, operands, [result], [along(g, axis, 1, None)], [False, True])[1])
    return along(g, axis, 1, None, 0 if later is None else later)
