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


def lengths_along(pieces: Sequence[Shaped], axis: int) -> list[Any]:
    return [piece.shape[axis] for piece in pieces]


def or_zeros(gradients: Sequence[Traced | None], outputs: Sequence[Shaped]) -> list[Traced]:
    return [zeros_like(y) if g is None else g for g, y in zip(gradients, outputs, strict=True)]  # type: ignore[arg-type]
