"""Subgraphs from the builder against NumPy: a fused chain, fused reductions, and the cost of a call."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from examples.demo import gelu as numpy_gelu
from megaops import ops
from tools.bench.suites import Call, Case

ENGINES = ("numpy", "megaops2")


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


def numpy_softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def build_softmax() -> ops.SubgraphBuilder:
    builder = ops.SubgraphBuilder("softmax")
    x = builder.input()
    (top,) = builder.apply(ops.Reduce("max", axis=-1), [x])
    (weights,) = builder.apply(ops.Elemwise("exp"), builder.apply(ops.Elemwise("sub"), [x, top]))
    (total,) = builder.apply(ops.Reduce("sum", axis=-1), [weights])
    builder.outputs(builder.apply(ops.Elemwise("true_div"), [weights, total]))
    return builder


def numpy_axpy(a: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return a * x + y


def build_axpy() -> ops.SubgraphBuilder:
    builder = ops.SubgraphBuilder("axpy")
    a, x, y = builder.input(), builder.input(), builder.input()
    (product,) = builder.apply(ops.Elemwise("mul"), [a, x])
    builder.outputs(builder.apply(ops.Elemwise("add"), [product, y]))
    return builder


def _case(
    formula: Callable[..., np.ndarray],
    build: Callable[[], ops.SubgraphBuilder],
    dtype: str,
    *shapes: tuple[int, ...],
) -> Case:
    def arguments() -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape).astype(dtype) for shape in shapes]

    def prepare(engine: str) -> Call:
        function = formula if engine == "numpy" else build().compile(int(engine.removeprefix("megaops")))
        return functools.partial(function, *arguments())

    def check(result: np.ndarray) -> None:
        exact = formula(*(x.astype(np.float64) for x in arguments()))
        tolerance = 32 * float(np.finfo(dtype).eps)
        np.testing.assert_equal(result.dtype, np.dtype(dtype))
        np.testing.assert_allclose(result, exact, rtol=tolerance, atol=tolerance * np.abs(exact).mean())

    return Case(prepare, check)


CASES = {
    "gelu": _case(numpy_gelu, build_gelu, "float32", (2048, 1024)),
    "softmax": _case(numpy_softmax, build_softmax, "float32", (4096, 1000)),
    "axpy_16": _case(numpy_axpy, build_axpy, "float64", (16,), (16,), (16,)),
}
