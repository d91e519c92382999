"""Helpers for the gradients of ops that rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import Arange, Broadcast, Dimshuffle, Windows
from megaops.autodiff.cotangents import filled_like
from megaops.autodiff.helpers import Shaped
from megaops.autodiff.state import gradient_state
from megaops.trace.array import Traced, apply, reshaped, shape_operand


def unused() -> float:
    """The gradient of an element that no result has."""
    return gradient_state().unused


def spread(g: Any, x: Shaped) -> Traced:
    return apply(Broadcast(), g, shape_operand(x.shape))


def reshaped_like(g: Traced, x: Shaped) -> Traced:
    return reshaped(g, x.shape)


def windows_like(g: Traced, axis: int, x: Shaped) -> Traced:
    if type(length := x.shape[-1]) is int:
        return reshaped_like(apply(Windows(axis, length), g), x)
    positions = apply(Arange(), x.shape[axis])[:, None] + apply(Arange(), length)
    return np.moveaxis(g[(*[slice(None)] * axis, positions)], axis + 1, -1)  # type: ignore[type-var, return-value]


def unshuffled(g: Traced, pattern: Sequence[int], x: Shaped) -> Traced:
    return apply(Dimshuffle([pattern.index(axis) if axis in pattern else -1 for axis in range(x.ndim)]), g)


def lengths_in(g: Traced, pieces: Sequence[Shaped], axis: int) -> list[Any]:
    """The first is not measured: it may be a list that a loop has grown, and need not be kept."""
    rest = [piece.shape[axis] if piece.ndim else 1 for piece in pieces[1:]]
    return [g.shape[axis] - sum(rest), *rest]


def or_zeros(gradients: Sequence[Traced | None], outputs: Sequence[Shaped]) -> list[Traced]:
    return [filled_like(y, unused()) if g is None else g for g, y in zip(gradients, outputs, strict=True)]  # type: ignore[arg-type]
