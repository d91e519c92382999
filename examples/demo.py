"""Puts the decorator on three plain NumPy functions, checks them and a gradient, and prints timings."""

from __future__ import annotations

import importlib.util
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import megaops


def gelu(x: Any) -> Any:
    return 0.5 * x * (1.0 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def relax(edges: Any, tolerance: float) -> Any:
    """The steady temperature of a plate, by Jacobi's method."""
    u = edges.copy()
    while True:
        new = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        change = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        if change < tolerance:
            return u


def garch_loss(parameters: Any, returns: Any) -> Any:
    """How badly a GARCH(1, 1) model with Student's t errors fits a series."""
    from scipy import stats

    floor, reaction, memory, freedom = parameters
    variance = np.full(len(returns), returns.var())
    for t in range(1, len(returns)):
        variance[t] = floor + reaction * returns[t - 1] ** 2 + memory * variance[t - 1]
    return -stats.t.logpdf(returns, freedom, scale=np.sqrt(variance)).mean()


def finite_differences(parameters: Any, returns: Any) -> Any:
    steps = 1e-6 * np.eye(len(parameters))
    rises = [
        garch_loss(parameters + step, returns) - garch_loss(parameters - step, returns) for step in steps
    ]
    return np.array(rises) / 2e-6


def compare(name: str, plain: Callable[..., Any], ours: Callable[..., Any], *args: Any) -> None:
    expected, start = plain(*args), time.perf_counter()
    found = ours(*args)
    first = time.perf_counter() - start
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    before = min(timeit.repeat(lambda: plain(*args), number=1, repeat=3))
    after = min(timeit.repeat(lambda: ours(*args), number=1, repeat=100))
    print(f"{name:34}{before * 1e3:10.2f}{first * 1e3:12.0f}{after * 1e3:13.2f}{before / after:9.0f}x")


def main(size: int = 1000) -> None:
    rng = np.random.default_rng(0)
    print(f"Milliseconds, on {megaops.get_num_threads()} threads. Each result is checked against NumPy's.\n")
    print(f"{'':34}{'NumPy':>10}{'first call':>12}{'later calls':>13}{'speed-up':>10}")
    compare("A formula", gelu, megaops.to_static(gelu), rng.standard_normal((size, size), np.float32))

    edges = np.zeros((size // 20, size // 20))
    edges[0] = 1
    compare("A loop that runs until it settles", relax, megaops.to_static(relax), edges, 1e-5)

    if importlib.util.find_spec("scipy") is None:
        print("\nInstall SciPy to see a likelihood and its gradient too.")
        return
    args = np.array([0.1, 0.1, 0.8, 6.0]), rng.standard_t(6, 50 * size)
    compare("A recurrence, and scipy.stats", garch_loss, megaops.to_static(garch_loss), *args)
    compare("Its gradient (NumPy: differences)", finite_differences, megaops.grad(garch_loss), *args)


if __name__ == "__main__":
    main()
