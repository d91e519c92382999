"""Runs of updates become one pass, with the same bits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from megaops import grad, to_static
from megaops.compiler.passes import stencils
from tests.support.control import noise
from tests.support.tiers import compiled


def passes_over(size, function, *args):
    kernels = compiled(to_static(function), *args)[2].promoter.kernels
    return sum(np.prod(task.dims) > size / 2 for kernel in kernels for task in kernel.tasks)


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def heat_step(u):
    u = u.copy()
    u[1:-1, 1:-1] += 0.1 * laplacian(u)
    return u


def test_a_step_in_time_is_one_pass():
    u = noise(0, 200, 200)
    assert_array_equal(to_static(heat_step)(u), heat_step(u))
    assert passes_over(u.size, heat_step, u) == 1


def test_the_gradient_of_a_stencil_is_a_stencil():
    u, weights = noise(0, 200, 200), noise(1, 198, 198)
    gradient = grad(lambda u, weights: np.sum(laplacian(u) * weights))
    assert_allclose(gradient(u, weights), laplacian(np.pad(weights, 2)), atol=1e-13)
    assert passes_over(u.size, gradient, u, weights) == 1


def test_joins_of_joins_are_written_once():
    def tiled(a):
        return np.block([[a + 1, a * 2], [a - 3, a * a]])

    a = noise(0, 100, 100)
    assert_array_equal(to_static(tiled)(a), tiled(a))
    assert compiled(to_static(tiled), a)[2].summary.arena_bytes == 0


def test_a_check_sees_elements_that_are_then_overwritten():
    def overwritten(x, n):
        y = np.zeros_like(x)
        y[1:] = x[1:] ** n[1:]
        y[:-1] = 0
        return y

    x = np.ones(20_000, int)
    with pytest.raises(ValueError, match="negative"):
        to_static(overwritten, fallback=False)(x, np.where(np.arange(20_000) == 99, -1, 1))


def random_updates(rng, shape):
    def box(lengths):
        return tuple(
            slice(a := int(rng.integers(n - m + 1)), a + m) for n, m in zip(shape, lengths, strict=True)
        )

    def statement():
        lengths = [max(n - int(rng.integers(3)), 1) for n in shape]
        return int(rng.integers(8)), box(lengths), box(lengths), box(lengths)

    statements, start, turns = (
        [statement() for _ in range(rng.integers(1, 7))],
        rng.integers(4),
        rng.choice([1, 35]),
    )

    def function(x, y):
        u, kept = [x, x.copy(), np.zeros_like(x), x * y][start], 0.0
        for _ in range(int(turns)):
            for kind, to, a, b in statements:
                if kind == 0:
                    u[to] = y[a] - 0.5 * u[b]
                elif kind == 1:
                    u[to] = 3
                elif kind == 2:
                    old = u[to] * 0.5
                    u[to] = old + y[a]
                    kept = old
                elif kind == 3:
                    u[to] = u[to] * 0.5 + y[a][..., :1] - u[to] * 0.25
                elif kind == 4:
                    u[to] = np.where(u[to] > 0, y[a], u[to] > -1)
                else:
                    u[to] += (kind - 6) * y[a]
        return u, kept

    return function


@pytest.mark.parametrize("seed", range(120))
def test_random_runs_of_updates(seed, monkeypatch):
    monkeypatch.setattr(stencils, "_PIECE_ELEMENTS", 1)
    shape = [(40,), (300,), (12, 14), (1, 30), (9, 10, 11), (20, 1, 9)][seed % 6]
    function, y = random_updates(np.random.default_rng(seed), shape), noise(1, *shape)
    ours, theirs = noise(0, *shape), noise(0, *shape)
    for found, expected in zip(to_static(function)(ours, y), function(theirs, y), strict=True):
        assert_array_equal(found, expected)
    assert_array_equal(ours, theirs)
