"""Runs a workload on each engine. A peer gets its own array type, with no conversion timed."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tools.bench import workloads
from tools.bench.suites import Case
from tools.bench.workloads import Workload

ENGINES = ("numpy", "jax", "torch", "inductor", "numba", "numexpr", "megaops2", "megaops3")


class Prepared(NamedTuple):
    function: Callable[..., Any]
    convert: Callable[[list[np.ndarray]], list[Any]] = list


def _megaops(workload: Workload, level: int) -> Prepared:
    import megaops

    function: Any = functools.partial(workload.fn, np)
    if workload.wrt:
        function = megaops.value_and_grad(function, workload.wrt)
    return Prepared(megaops.to_static(function, gopt_level=level))


def _jax(workload: Workload) -> Prepared:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    plain = functools.partial(workload.fn, jax.numpy)
    compiled = jax.jit(jax.value_and_grad(plain, workload.wrt) if workload.wrt else plain)

    def run(*args: Any) -> Any:
        result = compiled(*args)
        (result[0] if type(result) is tuple else result).block_until_ready()
        return result

    return Prepared(run, lambda arrays: [jax.numpy.asarray(array) for array in arrays])


def _torch(workload: Workload, compiled: bool) -> Prepared:
    import torch

    namespace = types.ModuleType("xp")
    vars(namespace).update({name: value for name, value in vars(torch).items() if not name.startswith("_")})
    vars(namespace).update(max=torch.amax, min=torch.amin)
    function: Any = functools.partial(workload.fn, namespace)
    if compiled:
        torch.compiler.reset()  # or the limit on recompiles silently sends later workloads to eager mode
        function = torch.compile(function, fullgraph=True)

    def with_gradient(*args: Any) -> Any:
        value = function(*args)
        return value.detach(), torch.autograd.grad(value, [args[position] for position in workload.wrt])

    def convert(arrays: list[np.ndarray]) -> list[Any]:
        return [torch.from_numpy(array).requires_grad_(i in workload.wrt) for i, array in enumerate(arrays)]

    return Prepared(with_gradient if workload.wrt else function, convert)


# Numba's array expressions and numexpr have no gradients, and no reductions that keep axes.
_ELEMENTWISE = (workloads.axpy, workloads.gelu, workloads.adam, workloads.haversine, workloads.diffuse)


def _numba(workload: Workload) -> Prepared:
    import numba

    # Numba takes a module as a global, but not as an argument.
    namespace: dict[str, Any] = {"xp": np, "Any": Any}
    exec(inspect.getsource(workload.fn).replace("xp: Any, ", ""), namespace)
    return Prepared(numba.njit(parallel=workload.group != "small")(namespace[workload.fn.__name__]))


def _numexpr(workload: Workload) -> Prepared:
    from numexpr import evaluate

    def adam(p: Any, g: Any, m: Any, v: Any) -> Any:
        m, v = evaluate("0.9 * m + 0.1 * g"), evaluate("0.999 * v * v + 0.001 * g * g")
        return evaluate("p - 1e-3 * m / (sqrt(v) + 1e-8)"), m, v

    def diffuse(u: Any) -> Any:
        parts = {"c": u[1:-1, 1:-1], "s": u[2:, 1:-1], "n": u[:-2, 1:-1], "e": u[1:-1, 2:], "w": u[1:-1, :-2]}
        return evaluate("c + 0.1 * (s + n + e + w - 4 * c)", parts)

    arc = "sin((c - a) / 2) ** 2 + cos(a) * cos(c) * sin((d - b) / 2) ** 2"
    versions: dict[str, Callable[..., Any]] = {
        "axpy": lambda a, x, y: evaluate("a * x + y"),
        "gelu": lambda x: evaluate("0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))"),
        "adam": adam,
        "haversine": lambda a, b, c, d: evaluate(f"12742.0 * arcsin(sqrt({arc}))"),
        "diffuse": diffuse,
    }
    return Prepared(versions[workload.fn.__name__])


def _prepare(workload: Workload, engine: str) -> Prepared | None:
    if engine.startswith("megaops"):
        return _megaops(workload, int(engine.removeprefix("megaops")))
    if engine == "numpy":
        return None if workload.wrt else Prepared(functools.partial(workload.fn, np))
    if engine in ("numba", "numexpr"):
        return (_numba if engine == "numba" else _numexpr)(workload) if workload.fn in _ELEMENTWISE else None
    return _jax(workload) if engine == "jax" else _torch(workload, compiled=engine == "inductor")


def _check(workload: Workload, result: Any) -> None:
    """Against NumPy in float64 and, for a gradient, a central difference along a random direction."""
    exact_args = [array.astype(np.float64) for array in workload.args()]
    tolerance = 2e-3 if workload.dtype == "float32" else 1e-6
    if workload.wrt:
        result, gradients = result
        for position, gradient in zip(workload.wrt, gradients, strict=True):
            gradient = np.asarray(gradient, np.float64)
            direction = np.random.default_rng(position).normal(size=gradient.shape)
            above, below = (
                workload.fn(
                    np, *(x + step * direction if i == position else x for i, x in enumerate(exact_args))
                )
                for step in (1e-6, -1e-6)
            )
            slack = tolerance * float(np.linalg.norm(gradient))
            np.testing.assert_allclose(np.vdot(gradient, direction), (above - below) / 2e-6, tolerance, slack)
    expected = workload.fn(np, *exact_args)
    for found, exact in (
        zip(result, expected, strict=True) if isinstance(expected, tuple) else [(result, expected)]
    ):
        np.testing.assert_allclose(np.asarray(found), exact, tolerance, tolerance * np.abs(exact).mean())


def case_for(workload: Workload) -> Case:
    prepared: list[Prepared] = []

    def prepare(engine: str) -> Any:
        prepared[:] = filter(None, [_prepare(workload, engine)])
        return (
            functools.partial(prepared[0].function, *prepared[0].convert(workload.args()))
            if prepared
            else None
        )

    def resize() -> Any:
        length = workload.shapes[workload.resized][0]
        arrays = [np.array(x[tuple(slice(n - (n == length)) for n in x.shape)]) for x in workload.args()]
        return functools.partial(prepared[0].function, *prepared[0].convert(arrays))

    return Case(prepare, functools.partial(_check, workload), workload.group, resize)
