"""Compiles GELU at each level, from a subgraph and from NumPy code, checks it and prints timings."""

from __future__ import annotations

import importlib.util
import statistics
import timeit
from collections.abc import Callable

import numpy as np

import megaops
from megaops import ops


def numpy_gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1.0 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def build_gelu() -> ops.SubgraphBuilder:
    builder = ops.SubgraphBuilder("gelu")
    const = builder.apply_const

    def apply(mode: str, *inputs: int) -> int:
        return builder.apply(ops.Elemwise(mode), inputs)[0]

    x = builder.input()
    cubic = apply("mul", apply("mul", apply("mul", const(0.044715), x), x), x)
    curve = apply("tanh", apply("mul", const(0.7978845608), apply("add", x, cubic)))
    builder.outputs([apply("mul", apply("mul", const(0.5), x), apply("add", const(1.0), curve))])
    return builder


def milliseconds(function: Callable[[np.ndarray], object], x: np.ndarray) -> float:
    return 1e3 * statistics.median(timeit.repeat(lambda: function(x), number=1, repeat=15))


def main(shape: tuple[int, int] = (2048, 1024)) -> None:
    builder = build_gelu()
    print(builder.get())
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    exact = numpy_gelu(x.astype(np.float64))
    print(f"\n{shape[0]}x{shape[1]} float32, threads: {megaops.get_num_threads()}")
    print(f"{'':20}{'ms':>9}{'speed-up':>10}{'largest error':>15}")
    baseline = milliseconds(numpy_gelu, x)
    print(f"{'NumPy':20}{baseline:9.2f}{1:9.1f}x{np.abs(numpy_gelu(x) - exact).max():15.1e}")
    levels = range(4 if importlib.util.find_spec("llvmlite") else 3)
    versions: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
    versions.update((f"builder, level {level}", builder.compile(level)) for level in levels)
    versions.update(
        (f"to_static, level {level}", megaops.to_static(numpy_gelu, gopt_level=level)) for level in levels
    )
    for name, gelu in versions.items():
        y = gelu(x)
        np.testing.assert_allclose(y, exact, rtol=1e-6, atol=1e-6)
        elapsed = milliseconds(gelu, x)
        print(f"{name:20}{elapsed:9.2f}{baseline / elapsed:9.1f}x{np.abs(y - exact).max():15.1e}")


if __name__ == "__main__":
    main()
