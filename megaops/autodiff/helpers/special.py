"""Helpers for the gradients of special functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import StopGradient, Ufunc
from megaops.trace.array import apply, cast

# The weights of a central difference of the eighth order, and its step as a share of the function's scale.
_WEIGHTS, _STEP = (4 / 5, -1 / 5, 4 / 105, -1 / 280), 0.02


def weighted(gradients: Sequence[Any], slopes: Sequence[Any]) -> Any:
    terms = [g * slope for g, slope in zip(gradients, slopes, strict=True) if g is not None]
    return sum(terms[1:], terms[0])


def by_differences(op: Ufunc, operands: Sequence[Any], position: int, scale: Any) -> Any:
    """A derivative that has no closed form, in float64.

    It is right to about 1e-12 of the value over `scale`.
    """
    wide: Any = [cast(x, np.promote_types(x.dtype, np.float64)) for x in operands]
    step: Any = apply(StopGradient(), cast(np.real(scale), np.float64) * _STEP)

    def at(k: int) -> Any:
        return apply(op, *wide[:position], wide[position] + k * step, *wide[position + 1 :])

    return sum(weight * (at(k) - at(-k)) for k, weight in enumerate(_WEIGHTS, 1)) / step


def scale_of_shape(shape: Any, ratio: Any) -> Any:
    """For a distribution function that goes as `ratio ** shape` in its tails."""
    return np.minimum(np.minimum(shape, np.sqrt(shape)), 1 / np.clip(abs(np.log(ratio)), 1e-8, 700))


def is_pole(x: Any) -> Any:
    """Of the gamma function."""
    return (x <= 0) & (x == np.rint(x))


def distance_from_poles(x: Any) -> Any:
    """From 0, -1, -2 and so on, but at most 1."""
    return np.where(x > 0, np.minimum(x, 1), abs(x - np.rint(x)))


def reflected_rgamma_slope(x: Any, gamma: Any, digamma: Any) -> Any:
    """1 / gamma(x) is gamma(1 - x) sin(pi x) / pi, which has no poles to cancel."""
    return gamma * (np.cos(np.pi * x) - digamma * np.sin(np.pi * x) / np.pi)
