"""Loading a saved op, against np.load on an .npz of the same weights. The peak is that of the first load."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

import megaops
from megaops import ops
from tools.bench.suites import Call, Case

ENGINES = ("numpy", "megaops2")


def _minilm() -> ops.CompiledOp:
    from examples import minilm

    return minilm.build_encoder(*minilm.load_model())


def _layers(count: int, width: int) -> ops.CompiledOp:
    generator, builder = np.random.default_rng(0), ops.SubgraphBuilder("layers")
    x = [builder.input()]
    for _ in range(count):
        weights = builder.apply_const(generator.standard_normal((width, width), np.float32))
        x = builder.apply(ops.Elemwise("tanh"), builder.apply(ops.MatrixMul(), [*x, weights]))
    builder.outputs(x)
    return builder.compile()


def _weights_of(op: Any) -> list[np.ndarray]:
    return [value for value in op._graph.constants if isinstance(value, np.ndarray)]


def _load_npz(path: str) -> list[np.ndarray]:
    with np.load(path) as archive:
        return list(archive.values())


def _case(build: Callable[[], ops.CompiledOp]) -> Case:
    # It is kept, as a load would otherwise reuse its memory and show no peak.
    model, folder = functools.cache(build), functools.cache(tempfile.TemporaryDirectory)

    def prepare(engine: str) -> Call:
        path = os.path.join(folder().name, f"{engine}.npz")
        if engine == "numpy":
            np.savez(path, *_weights_of(model()))
            return functools.partial(_load_npz, path)
        megaops.save(model(), path)
        return functools.partial(megaops.load, path)

    def check(result: Any) -> None:
        found = result if isinstance(result, list) else _weights_of(result)
        for array, expected in zip(found, _weights_of(model()), strict=True):
            np.testing.assert_array_equal(array, expected)

    return Case(prepare, check, result_bytes=lambda: sum(array.nbytes for array in _weights_of(model())))


CASES = {
    "minilm": _case(_minilm),
    "few_large": _case(functools.partial(_layers, 6, 2048)),
    "many_small": _case(functools.partial(_layers, 500, 64)),
}
