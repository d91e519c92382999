"""Makes a case's arguments. Each parameter's name picks its value."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

SIZES = {"small": 100, "large": 250_000}
# A strided vector has every second element of its memory, and a strided matrix is in Fortran's order.
FORMS = ("float64", "float32", "int64", "strided")
_LARGEST_ORDER = 200


class Maker:
    def __init__(self, size: str = "large", form: str = "float64") -> None:
        self.n, self.form, self.generator = SIZES[size], form, np.random.default_rng(0)
        # Copying a random stretch of this is much quicker than drawing.
        self._noise = self.generator.normal(size=1 << 22)

    def noise(self, *shape: int) -> np.ndarray:
        start = self.generator.integers(self._noise.size - math.prod(shape))
        return self._noise[start : start + math.prod(shape)].reshape(shape).copy()

    def integers(self, end: int, *shape: int) -> np.ndarray:
        return self.generator.integers(0, end, shape)

    def _in_form(self, x: np.ndarray) -> np.ndarray:
        if self.form != "strided":
            return x.astype(self.form, copy=False) if self.form != "int64" else np.ceil(9 * x).astype("int64")
        return np.repeat(x, 2)[::2] if x.ndim == 1 else np.asfortranarray(x)

    def __call__(self, name: str) -> Any:
        n, noise, side = self.n, self.noise, math.isqrt(self.n)
        order = min(side, _LARGEST_ORDER)
        in_form: dict[str, Callable[[], np.ndarray]] = {
            "x": lambda: noise(n),
            "y": lambda: noise(n),
            "positive": lambda: abs(noise(n)) + 0.1,
            "rising": lambda: np.cumsum(abs(noise(n))) / n,
            "few": lambda: noise(5),
            "grid": lambda: np.cumsum(abs(noise(side))) * (4 / side) - 2,
            "a": lambda: noise(side, side),
            "b": lambda: noise(side, side),
            "row": lambda: noise(side),
            "tall": lambda: noise(n // 5, 5),
            "points": lambda: noise(n // 3, 3),
            "cube": lambda: noise(n // 20, 4, 5),
            "regular": lambda: noise(order, order) / order + np.eye(order),
            "definite": lambda: (m := noise(order, order) / order) + m.T + 3 * np.eye(order),
        }
        as_they_are: dict[str, Callable[[], np.ndarray]] = {
            "mask": lambda: noise(n) > 0,
            "picks": lambda: self.integers(n, n),
            "places": lambda: self.integers(side, side),
            "labels": lambda: self.integers(side, n),
            "octets": lambda: self.integers(256, n).astype(np.uint8),
        }
        if name == "z":
            return self._in_form(noise(n)) + 1j * self._in_form(noise(n))
        return self._in_form(in_form[name]()) if name in in_form else as_they_are[name]()
