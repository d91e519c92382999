"""Helpers for the gradients of ops that rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megaops._opdef import Broadcast, Dimshuffle
from megaops.autodiff.cotangents import zeros_like
from megaops.autodiff.helpers import Shaped
from megaops.trace.array import Traced, apply, reshaped, shape_operand


def spread(g: Any, x: Shaped) -> Traced:
    return apply(Broadcast(), g, shape_operand(x.shape))


def reshaped_like(g: Traced, x: Shaped) -> Traced:
    return reshaped(g, x.shape)


def unshuffled(g: Traced, pattern: Sequence[int], x: Shaped) -> Traced:
    return apply(Dimshuffle([pattern.index(axis) if axis in pattern else -1 for axis in range(x.ndim)]), g)


def lengths_in(g: Traced, pieces: Sequence[Shaped], axis: int) -> list[Any]:
    """The first is not measured: it may be a list that a loop has grown, and need not be kept."""
    rest = [piece.shape[axis] for piece in pieces[1:]]
    return [g.shape[axis] - sum(rest), *rest]


def or_zeros(gradients: Sequence[Traced | None], outputs: Sequence[Shaped]) -> list[Traced]:
    return [zeros_like(y) if g is None else g for g, y in zip(gradients, outputs, strict=True)]  # type: ignore[arg-type]
