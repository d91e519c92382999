"""What tracing and differentiation themselves cost. Here "plain" is the baseline that each case names."""

from __future__ import annotations

import dataclasses
import functools
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import megaops
from tools.bench.engines import case_for
from tools.bench.suites import Call, Case
from tools.bench.workloads import WORKLOADS

ENGINES = ("plain", "megaops2")


def _axpy(a: Any, x: Any, y: Any) -> Any:
    return a * x + y


def _heat(u: Any) -> Any:
    u = u.copy()
    for _ in range(100):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def _unrolled(ops: int) -> Callable[[Any], Any]:
    def iterate(x: Any) -> Any:
        for _ in range(ops // 4):
            x = x + 0.01 * np.sin(x[::-1])
        return x

    return iterate


def _against(baseline: str, function: Callable[..., Any], *shapes: tuple[int, ...]) -> Case:
    args = [np.random.default_rng(0).uniform(-1, 1, shape) for shape in shapes]

    def prepare(engine: str) -> Call:
        static = megaops.to_static(function)
        plain = (
            function if baseline == "NumPy" or engine != "plain" else static.get_concrete_program(*args).op
        )
        return functools.partial(plain if engine == "plain" else static, *args)

    return Case(
        prepare, lambda result: np.testing.assert_allclose(result, function(*args), atol=1e-9), baseline
    )


def _against_value(name: str) -> Case:
    full = case_for(WORKLOADS[name])
    value_only = case_for(dataclasses.replace(WORKLOADS[name], wrt=()))
    return Case(
        lambda engine: (value_only if engine == "plain" else full).prepare("megaops2"),
        lambda result: (full if isinstance(result, tuple) else value_only).check(result),
        "the value alone",
    )


def _importing(engine: str) -> Call:
    code = "import numpy" if engine == "plain" else "import numpy, megaops"
    return lambda: subprocess.run([sys.executable, "-c", code], check=False).returncode


CASES = {
    "cached_call": _against("its compiled op", _axpy, (16,), (16,), (16,)),
    "heat_equation": _against("NumPy", _heat, (500, 500)),
    "unrolled_10000": _against("NumPy", _unrolled(10_000), (16,)),
    "unrolled_20000": _against("NumPy", _unrolled(20_000), (16,)),
    **{name: _against_value(name) for name, workload in WORKLOADS.items() if workload.wrt},
    "import": Case(_importing, lambda status: np.testing.assert_equal(status, 0), "importing NumPy"),
}
