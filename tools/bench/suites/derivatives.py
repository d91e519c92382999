"""Derivatives that would be huge if unrolled, and those of a small network that need a batch of passes.

JAX gets a hand-written scan for each loop. Values and gradients alone are in the `loops` suite.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tools.bench.loop_workloads import LOOPS, Loop
from tools.bench.suites import Call, Case, loops

ENGINES = ("jax", "megaops")
ISOLATED = True


def _shortened(name: str, position: int, turns: int) -> Loop:
    def make(generator: np.random.Generator) -> list[Any]:
        args = [*LOOPS[name].make(generator)]
        args[position] = args[position][:turns]
        return args

    return dataclasses.replace(LOOPS[name], make=make, group="long")


def residuals(xp: Any, x: Any, coupling: Any) -> Any:
    return xp.tanh(coupling @ xp.sin(x)) + x**3 - xp.roll(x, 1)


def network(xp: Any, weights: Any, x: Any) -> Any:
    """Its layers have 12, 24, 16 and 4 units, and all weights lie in one vector, as an optimiser has them."""
    start = 0
    for before, after in ((12, 24), (24, 16), (16, 4)):
        matrix, start = weights[start : start + before * after], start + before * after
        x, start = xp.tanh(x @ matrix.reshape(before, after) + weights[start : start + after]), start + after
    return x


def network_by_input(xp: Any, x: Any, weights: Any) -> Any:
    return network(xp, weights, x)


def loss(xp: Any, weights: Any, x: Any, y: Any) -> Any:
    return xp.mean((network(xp, weights, x) - y) ** 2)


def _gradient_of_loss(weights: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """By a complex step for each weight, which loses no digits."""
    return np.array([loss(np, weights + 1e-30j * unit, x, y).imag / 1e-30 for unit in np.eye(len(weights))])


class Derivative(NamedTuple):
    # From megaops or jax, and its NumPy, to the function to time.
    make: Callable[[Any, Any], Any]
    # In NumPy, the function of which that gives the Jacobian by the first argument.
    of: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]
    group: str = "network"

    def args(self) -> list[np.ndarray]:
        generator = np.random.default_rng(0)
        return [0.2 * generator.normal(size=shape) for shape in self.shapes]


_WEIGHTS = (780,)
_DERIVATIVES = {
    "jacobian_500": Derivative(
        lambda library, xp: library.jacobian(functools.partial(residuals, xp)),
        functools.partial(residuals, np),
        ((500,), (500, 500)),
        "long",
    ),
    "jacobian_by_weights": Derivative(
        lambda library, xp: library.jacobian(functools.partial(network, xp)),
        functools.partial(network, np),
        (_WEIGHTS, (32, 12)),
    ),
    "jacobians_by_input": Derivative(
        lambda library, xp: library.vmap(
            library.jacobian(functools.partial(network_by_input, xp)), (0, None)
        ),
        functools.partial(network_by_input, np),
        ((256, 12), _WEIGHTS),
    ),
    "hessian": Derivative(
        lambda library, xp: library.hessian(functools.partial(loss, xp)),
        _gradient_of_loss,
        (_WEIGHTS, (32, 12), (32, 4)),
    ),
    "per_example": Derivative(
        lambda library, xp: library.vmap(library.grad(functools.partial(loss, xp)), (None, 0, 0)),
        lambda weights, x, y: np.mean((network(np, weights, x) - y) ** 2, axis=1),
        (_WEIGHTS, (256, 12), (256, 4)),
    ),
}


def _prepare(derivative: Derivative, engine: str) -> Call:
    if engine == "megaops":
        import megaops

        return functools.partial(derivative.make(megaops, np), *derivative.args())
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    compiled, args = jax.jit(derivative.make(jax, jax.numpy)), [*map(jax.numpy.asarray, derivative.args())]
    return lambda: compiled(*args).block_until_ready()


def _check(derivative: Derivative, result: Any) -> None:
    """Against a central difference along a random direction, which is the same for each row of a batch."""
    point, *others = derivative.args()
    direction = np.random.default_rng(1).normal(size=point.shape[-1])
    above, below = (derivative.of(point + step * direction, *others) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(np.asarray(result) @ direction, (above - below) / 2e-6, 1e-5, 1e-7)


CASES = loops.cases_for(
    {"runge_kutta_2000": _shortened("ode_grad", 1, 2000), "kalman_1000": _shortened("filter_grad", 3, 1000)}
)
CASES.update(
    (name, Case(functools.partial(_prepare, own), functools.partial(_check, own), own.group))
    for name, own in _DERIVATIVES.items()
)
