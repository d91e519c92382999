"""What a Python op costs. "plain" is the same function, called directly."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import megaops
from tools.bench.suites import Call, Case

ENGINES = ("plain", "megaops2")
_CHAIN = 10


def _damp(x: Any) -> Any:
    return np.tanh(x)


class _Damp(megaops.ops.PyOpBase):
    def forward(self, x: Any) -> Any:
        return np.tanh(x)


def _through_py_func(x: Any) -> Any:
    return megaops.py_func(_damp, x, megaops.InputSpec(x.shape, x.dtype))


def _chained(function: Callable[[Any], Any], between: bool, x: Any) -> Any:
    for _ in range(_CHAIN):
        x = function(x * 0.5 + 0.1 if between else x)
    return x


def _case(function: Callable[[Any], Any], size: int, between: bool = False) -> Case:
    x = np.linspace(-1, 1, size)
    # The arithmetic in between is ours alone, so all of a cut in the graph counts against us.
    plain, expected = functools.partial(_chained, _damp, False, x), _chained(_damp, between, x)
    wanted = [expected]

    def prepare(engine: str) -> Call:
        wanted[0] = plain() if engine == "plain" else expected
        static = megaops.to_static(functools.partial(_chained, function, between))
        return plain if engine == "plain" else functools.partial(static, x)

    return Case(prepare, lambda result: np.testing.assert_allclose(result, wanted[0]))


CASES = {
    "py_func_16": _case(_through_py_func, 16),
    "py_op_16": _case(_Damp(), 16),
    "between_kernels_16": _case(_through_py_func, 16, between=True),
    "py_func_1000000": _case(_through_py_func, 1_000_000),
}
