"""Programs with loops and branches.

Numba gets the same text, and JAX a hand-written scan where there is one.
"""

from __future__ import annotations

import functools
import importlib.util
import types
from typing import Any

import numpy as np

from tools.bench.loop_workloads import LOOPS, Loop
from tools.bench.suites import Call, Case

ENGINES = ("numpy", "numba", "jax", "megaops")
ISOLATED = True


def _numba(workload: Loop) -> Any:
    import numba

    # Its helpers must be compiled too, so that is done in a second copy of the module.
    spec: Any = importlib.util.find_spec(workload.fn.__module__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    namespace = vars(module)
    for name, value in list(namespace.items()):
        if isinstance(value, types.FunctionType) and value.__globals__ is namespace:
            namespace[name] = numba.njit(value)
    return namespace[workload.fn.__name__]


def _jax(workload: Loop) -> Any:
    import jax

    assert workload.scanned is not None
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    function = functools.partial(workload.scanned, jax.numpy, jax.lax)
    compiled = jax.jit(jax.value_and_grad(function, workload.wrt) if workload.wrt else function)
    return lambda *args: jax.block_until_ready(compiled(*args))


def _function(workload: Loop, engine: str) -> Any:
    if engine == "megaops":
        import megaops

        function = megaops.value_and_grad(workload.fn, workload.wrt) if workload.wrt else workload.fn
        return megaops.to_static(function, fallback=False)
    if engine == "jax":
        return workload.scanned and _jax(workload)
    return None if workload.wrt else _numba(workload) if engine == "numba" else workload.fn


def _written(workload: Loop) -> list[bool]:
    workload.fn(*(after := workload.args()))
    return [not np.array_equal(x, y) for x, y in zip(workload.args(), after, strict=True)]


def _prepare(workload: Loop, engine: str) -> Call | None:
    if (function := _function(workload, engine)) is None:
        return None
    args = [*zip(workload.args(), _written(workload), strict=True)]
    return lambda: function(*[x.copy() if is_written else x for x, is_written in args])


def _check(workload: Loop, result: Any) -> None:
    """Against NumPy and, for a gradient, a central difference along a random direction."""
    args = workload.args()
    result, gradients = result if workload.wrt else (result, ())
    for position, gradient in zip(workload.wrt, gradients, strict=True):
        direction = np.random.default_rng(position).normal(size=np.shape(gradient))
        above, below = (
            workload.fn(*args[:position], args[position] + step * direction, *args[position + 1 :])
            for step in (1e-7, -1e-7)
        )
        slack = 1e-5 * float(np.linalg.norm(gradient))
        np.testing.assert_allclose(np.vdot(gradient, direction), (above - below) / 2e-7, 1e-4, slack)
    expected = workload.fn(*args)
    for pair in zip(result, expected, strict=True) if type(expected) is tuple else [(result, expected)]:
        np.testing.assert_allclose(pair[0], pair[1], 1e-6, 1e-8)


def cases_for(workloads: dict[str, Loop]) -> dict[str, Case]:
    return {
        name: Case(functools.partial(_prepare, workload), functools.partial(_check, workload), workload.group)
        for name, workload in workloads.items()
    }


CASES = cases_for(LOOPS)
