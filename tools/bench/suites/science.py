"""What scientists differentiate. Each case is a value with its gradient, and JAX gets its own SciPy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tools.bench.suites import Call, Case

ENGINES = ("jax", "megaops")
ISOLATED = True
_STEPS = 200


def spectral_misfit(lib: Any, start: Any, observed: Any) -> Any:
    """Burgers' equation, with an integrating factor for its viscosity."""
    xp, wavenumbers = lib.np, np.arange(len(start) // 2 + 1.0)
    decay, slope = np.exp(-2e-5 * wavenumbers**2), -0.5e-3j * wavenumbers

    def step(spectrum: Any) -> Any:
        return decay * (spectrum + slope * xp.fft.rfft(xp.fft.irfft(spectrum) ** 2))

    return xp.sum((xp.fft.irfft(lib.repeated(step, xp.fft.rfft(start))) - observed) ** 2)


def phase_retrieval(lib: Any, phase: Any, aperture: Any, measured: Any) -> Any:
    field = lib.np.fft.fft2(aperture * lib.np.exp(1j * phase), norm="ortho")
    return lib.np.mean((lib.np.abs(field) - measured) ** 2)


def gaussian_process(lib: Any, logarithms: Any, points: Any, values: Any) -> Any:
    xp = lib.np
    scaled = points / xp.exp(logarithms[2:])
    squares = xp.sum((scaled[:, None] - scaled) ** 2, -1)
    covariance = xp.exp(logarithms[0] - squares / 2) + xp.exp(logarithms[1]) * xp.eye(len(points))
    factor = lib.linalg.cho_factor(covariance, lower=True)
    return values @ lib.linalg.cho_solve(factor, values) / 2 + xp.sum(xp.log(xp.diag(factor[0])))


def hierarchical(lib: Any, parameters: Any, groups: Any, features: Any, values: Any) -> Any:
    """A robust regression, with an intercept for each group."""
    xp, stats = lib.np, lib.stats
    spread, noise, freedom = xp.exp(parameters[:3])
    slopes, intercepts = parameters[3:8], parameters[8:]
    priors = stats.gamma.logpdf(freedom, 2, scale=10) + stats.expon.logpdf(spread) + stats.expon.logpdf(noise)
    priors += stats.norm.logpdf(slopes, 0, 5).sum() + stats.norm.logpdf(intercepts, 0, spread).sum()
    return priors + stats.t.logpdf(values, freedom, intercepts[groups] + features @ slopes, noise).sum()


def sparse_least_squares(lib: Any, x: Any, matrix: Any, b: Any) -> Any:
    return lib.np.sum((matrix @ x - b) ** 2) + 0.1 * x @ x


def _sparse(g: np.random.Generator) -> tuple[Any, ...]:
    from scipy import sparse

    rows, columns = g.integers(0, 100_000, 1_000_000), g.integers(0, 20_000, 1_000_000)
    return (
        g.normal(size=20_000),
        sparse.csr_array((g.normal(size=len(rows)), (rows, columns))),
        g.normal(size=100_000),
    )


class Model(NamedTuple):
    function: Callable[..., Any]
    make: Callable[[np.random.Generator], tuple[Any, ...]]

    def args(self) -> tuple[Any, ...]:
        return self.make(np.random.default_rng(0))


_MODELS = {
    "spectral_misfit": Model(
        spectral_misfit, lambda g: (np.sin(np.arange(512) * np.pi / 256), g.normal(size=512))
    ),
    "phase_retrieval": Model(phase_retrieval, lambda g: tuple(g.random((3, 512, 512)))),
    "gaussian_process": Model(
        gaussian_process,
        lambda g: (np.array([0.0, -2, 0, 0, 0]), g.normal(size=(1000, 3)), g.normal(size=1000)),
    ),
    "hierarchical": Model(
        hierarchical,
        lambda g: (
            g.normal(size=208),
            g.integers(0, 200, 20_000),
            g.normal(size=(20_000, 5)),
            g.normal(size=20_000),
        ),
    ),
    "sparse_least_squares": Model(sparse_least_squares, _sparse),
}


def _repeated(step: Callable[[Any], Any], state: Any) -> Any:
    for _ in range(_STEPS):
        state = step(state)
    return state


def _scipy() -> SimpleNamespace:
    from scipy import linalg, stats

    return SimpleNamespace(np=np, linalg=linalg, stats=stats, repeated=_repeated)


def _prepare(model: Model, engine: str) -> Call:
    if engine == "megaops":
        import megaops

        return functools.partial(
            megaops.value_and_grad(functools.partial(model.function, _scipy())), *model.args()
        )
    import jax
    from jax.experimental.sparse import BCSR

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    lib = SimpleNamespace(np=jax.numpy, linalg=jax.scipy.linalg, stats=jax.scipy.stats)
    lib.repeated = lambda step, state: jax.lax.fori_loop(0, _STEPS, lambda _, own: step(own), state)
    args = [
        jax.numpy.asarray(x) if type(x) is np.ndarray else BCSR.from_scipy_sparse(x) for x in model.args()
    ]
    compiled = jax.jit(jax.value_and_grad(functools.partial(model.function, lib)))
    return lambda: jax.block_until_ready(compiled(*args))


def _check(model: Model, result: Any) -> None:
    """Against SciPy's value, and a central difference along a random direction."""
    (point, *others), function = model.args(), functools.partial(model.function, _scipy())
    direction = np.random.default_rng(1).normal(size=point.shape)
    above, below = (function(point + step * direction, *others) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(result[0], function(point, *others), 1e-9)
    np.testing.assert_allclose(np.sum(np.asarray(result[1]) * direction), (above - below) / 2e-6, 1e-4)


CASES = {
    name: Case(functools.partial(_prepare, model), functools.partial(_check, model))
    for name, model in _MODELS.items()
}
