"""Fits a line to data with wild outliers. One hook logs each residual's gradient, and another clips it."""

from __future__ import annotations

from typing import Any

import numpy as np

import megaops
from megaops.primitive import HookBackward, InsertGradientOf


def fit(x: Any, y: Any, limit: float) -> tuple[Any, list[float]]:
    """The slope and intercept, and for each step the largest gradient before clipping."""
    largest: list[float] = []
    log = HookBackward(lambda grads: largest.append(float(np.abs(grads[0]).max())))
    clip = InsertGradientOf(lambda gradient: np.clip(gradient, -limit, limit))

    def loss(line: Any) -> Any:
        # Gradients flow from the outside in: they are logged first, and clipped after.
        return np.sum(log(clip(line[0] * x + line[1] - y)) ** 2) / 2

    @megaops.to_static
    def step(line: Any) -> None:
        line -= megaops.grad(loss)(line) / len(x)

    line = np.zeros(2)
    for _ in range(100):
        step(line)
    return line, largest


def noisy_line() -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 500)
    y = 3 * x + 1 + rng.normal(0, 0.1, 500)
    y[:10] += 300
    return x, y


def main() -> None:
    for limit in (np.inf, 0.5):
        line, largest = fit(*noisy_line(), limit)
        print(f"clipped at {limit}: y = {line[0]:.2f} x + {line[1]:.2f}; largest gradient {max(largest):.0f}")


if __name__ == "__main__":
    main()
