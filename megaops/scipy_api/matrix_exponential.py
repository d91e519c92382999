"""`scipy.linalg.expm`, by a Padé approximant with scaling and squaring (Al-Mohy and Higham, 2009)."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import Solve, StopGradient
from megaops.core import placeholder
from megaops.scipy_api.linalg import operands_of
from megaops.scipy_api.registry import implements
from megaops.trace.array import apply, cast, lengths_of, variable_of, wrap
from megaops.trace.bodies import add_branch, add_loop
from megaops.trace.scopes import Variable

# By degree, the size of a matrix up to which the approximant is as exact as float64.
_REACHES = {3: 1.4e-2, 7: 0.95, 13: 4.25}
# Up to this order, choosing a degree would cost more than it saves.
_SMALL = 16


def _size_of(a: Any) -> Any:
    """A bound from the norms of |a| ** 4 and |a| ** 6, which is far below that of `a` if it is not normal."""
    sizes = cast(abs(apply(StopGradient(), a)), np.float64)
    sums: Any = np.sum(sizes, -2, keepdims=True)  # type: ignore[call-overload]
    norm = np.maximum(sums.max(-1, keepdims=True), 1e-300)
    powers = [sums / norm]
    for _ in range(5):
        powers.append(powers[-1] @ sizes / norm)
    return norm * np.maximum(*(powers[n - 1].max(-1, keepdims=True) ** (1 / n) for n in (4, 6)))


def _odd_and_even_parts(a: Any, degree: int) -> list[Variable]:
    """Of the approximant's numerator."""
    factors = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [np.eye(operator.index(a.shape[-1]), dtype=a.dtype), a @ a]
    while len(powers) < min(degree // 2 + 1, 4):
        powers.append(powers[-1] @ powers[1])

    def series(own: Sequence[float]) -> Any:
        low = sum(factor * power for factor, power in zip(own, powers, strict=False))
        high = [factor * power for factor, power in zip(own[4:], powers[1:], strict=False)]
        return low + powers[-1] @ sum(high) if high else low

    return [variable_of(a @ series(factors[1::2])), variable_of(series(factors[::2]))]


def _by_least_degree(a: Any, size: Any, degrees: Sequence[int]) -> list[Variable]:
    if len(degrees) == 1:
        return _odd_and_even_parts(a, degrees[0])
    suffices = variable_of(size <= _REACHES[degrees[0]])
    return add_branch(suffices, lambda side: _by_least_degree(a, size, degrees[1:] if side else degrees[:1]))


@implements("linalg.expm")
def expm(A: Any) -> Any:
    (a,) = operands_of(A)
    size = _size_of(a)
    halvings = np.ceil(np.log2(size / _REACHES[13]))
    halvings = np.where(np.isfinite(halvings) & (halvings > 0), halvings, 0)
    degrees = [*_REACHES] if a.shape[-1] > _SMALL else [13]
    scaled = a * cast(np.exp2(-halvings), np.finfo(a.dtype).dtype)
    odd, even = map(wrap, _by_least_degree(scaled, np.max(size), degrees))

    is_triangular = ~np.tril(a, -1).any((-2, -1), keepdims=True) | ~np.triu(a, 1).any((-2, -1), keepdims=True)
    is_eigenvalue = is_triangular & np.eye(operator.index(a.shape[-1]), dtype=bool)

    def square(turn: Variable, power: Variable) -> list[Variable]:
        x: Any = wrap(power)
        squared = x @ x
        # Scaling rounds a slow rate away beside a fast one, but a triangular matrix's diagonal is known.
        share = cast(np.exp2(wrap(turn) + 1 - halvings), np.finfo(a.dtype).dtype)
        error = np.exp(np.diagonal(a, 0, -2, -1)[..., None] * share) - squared
        squared = squared + apply(StopGradient(), np.where(is_eigenvalue & np.isfinite(error), error, 0))
        return [
            variable_of(np.True_),
            variable_of(squared if a.ndim == 2 else np.where(wrap(turn) < halvings, squared, x)),
        ]

    first = apply(Solve(), even - odd, even + odd)
    count, types = cast(np.max(halvings), np.int64), [placeholder(lengths_of(first), first.dtype)]
    return wrap(add_loop(variable_of(count), variable_of(np.True_), [variable_of(first)], types, square)[1])
