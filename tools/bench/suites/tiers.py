"""What the second and third tiers cost: a library call inside a graph, and a function that has fallen back.

`alone` is the call with no megaops. `megaops without` is the same static function with the call left out, so
the call adds `megaops` less the other two.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tools.bench.suites import Call, Case

ENGINES = ("alone", "megaops", "megaops without")
Function = Callable[[Any], Any]


def _library_calls(size: int) -> dict[str, Function]:
    from scipy import interpolate, linalg, ndimage, signal, sparse

    grid, rng = np.linspace(0, 4, size), np.random.default_rng(0)
    spline, matrix = interpolate.CubicSpline(grid, np.sin(grid)), sparse.eye(size, format="csr")
    return {
        "lfilter": lambda x: signal.lfilter([1.0, 0.5], [1.0, -0.2], x),
        "uniform_filter": lambda x: ndimage.uniform_filter1d(x, 3),
        "spline": lambda x: spline(x),
        "sparse_product": lambda x: matrix @ x,
        "norm": lambda x: linalg.norm(x),
        "draw": lambda x: rng.standard_normal(x.shape),
    }


def _around(call: Function) -> Function:
    return lambda x: call(x * 2 + 1) * 3 - x


def _prepare_call(name: str, size: int, engine: str) -> Call:
    x, call = np.linspace(0, 1, size), _library_calls(size)[name]
    if engine == "alone":
        return functools.partial(call, x)
    import megaops

    static = megaops.to_static(_around(call if engine == "megaops" else lambda x: x))
    megaops.check(static, x)
    return functools.partial(static, x)


def _steered(x: Any) -> Any:
    return {True: x, False: x}[x[0] > 0]


def _prepare_fallback(engine: str) -> Call:
    import megaops

    warnings.simplefilter("ignore", megaops.FallbackWarning)
    function = _steered if engine != "megaops without" else lambda x: x[0]
    return functools.partial(function if engine == "alone" else megaops.to_static(function), np.ones(16))


def _check(result: Any) -> None:
    assert np.isfinite(result).all()


_NAMES = ("lfilter", "uniform_filter", "spline", "sparse_product", "norm", "draw")
CASES = {name: Case(functools.partial(_prepare_call, name, 16), _check, "called") for name in _NAMES}
CASES["large_filter"] = Case(functools.partial(_prepare_call, "uniform_filter", 1 << 21), _check, "large")
CASES["fallen_back"] = Case(_prepare_fallback, _check, "fallen back")
