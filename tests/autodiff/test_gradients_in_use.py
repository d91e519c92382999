"""Gradients of whole programs: with SciPy's solvers, in the examples and the benchmark, and at random."""

import numpy as np
import pytest
from scipy import integrate, optimize

from examples import digits, logistic_regression
from megaops import grad, hessian, jacobian, jvp, to_static, value_and_grad
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform
from tests.support.random_programs import generate
from tools.bench.workloads import WORKLOADS

SMALL_SHAPES = {
    "rosenbrock_grad": [(8,)],
    "mixture_grad": [(4,), (4,), (4,), (20,)],
    "batch_norm_grad": [(2, 3, 2, 4), (1, 3, 1, 1), (1, 3, 1, 1), (2, 3, 2, 4)],
    "mlp_grad": [(6, 5), (5,), (5, 3), (3,), (4, 6), (4, 3)],
}


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_minimize():
    start = uniform(5)
    assert_close(grad(rosenbrock)(start), optimize.rosen_der(start), 1e-12)
    assert_close(hessian(rosenbrock)(start), optimize.rosen_hess(start), 1e-12)
    for options in ({}, {"method": "L-BFGS-B"}, {"method": "trust-exact", "hess": hessian(rosenbrock)}):
        result = optimize.minimize(value_and_grad(rosenbrock), np.zeros(5), jac=True, **options)
        assert result.success
        assert_close(result.x, np.ones(5), 1e-3)


def test_least_squares():
    def residuals(p, t, observed):
        return p[0] * np.exp(-p[1] * t) + p[2] - observed

    t = np.linspace(0, 4, 200)
    result = optimize.least_squares(
        residuals, np.ones(3), jacobian(residuals), args=(t, 2 * np.exp(-0.7 * t) - 1)
    )
    assert_close(result.x, [2, 0.7, -1])


def test_solve_ivp():
    def robertson(t, y):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return np.array([-slow, slow - fast, fast])

    result = integrate.solve_ivp(
        robertson, (0, 40), [1, 0, 0], "Radau", jac=jacobian(robertson, 1), rtol=1e-6, atol=1e-10
    )
    reference = integrate.solve_ivp(robertson, (0, 40), [1, 0, 0], "Radau", rtol=1e-6, atol=1e-10)
    assert result.success and result.njev > 0 and result.nfev <= 1.1 * reference.nfev
    assert_close(result.y[:, -1], reference.y[:, -1])


@pytest.mark.parametrize("name", [name for name, workload in WORKLOADS.items() if workload.wrt])
def test_benchmark_workloads(name, level):
    workload = WORKLOADS[name]
    args = [uniform(*shape, seed=seed) for seed, shape in enumerate(SMALL_SHAPES[name])]

    def function(*args):
        return workload.fn(np, *args)

    value, gradients = value_and_grad(to_static(function, gopt_level=level), workload.wrt)(*args)
    assert_close(value, function(*args))
    for position, gradient in zip(workload.wrt, gradients, strict=True):
        assert_close(gradient, numeric_jacobian(function, args, position))


def along(function, args, directions, step=1e-4):
    """The derivative in one direction, by a difference of the fourth order."""

    def at(offset):
        return np.asarray(
            function(*(np.array(x + offset * d) for x, d in zip(args, directions, strict=True)))
        )

    return (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    program = generate(seed, smooth=True)
    function, args = program.function(), program.args()
    directions = [uniform(*x.shape, seed=i) for i, x in enumerate(args)]
    gradient = grad(to_static(function, gopt_level=seed % 3), range(len(args)))

    def slope(*args):
        return sum(np.sum(g * d) for g, d in zip(gradient(*args), directions, strict=True))

    print(program)
    assert_close(slope(*args), along(function, args, directions))
    assert_close(to_static(lambda *args: jvp(function, args, directions)[1])(*args), slope(*args), 1e-10)
    assert_close(
        to_static(lambda *args: jvp(slope, args, directions)[1])(*args), along(slope, args, directions)
    )


def test_logistic_regression_agrees_with_scikit_learn():
    data = logistic_regression.load()
    assert_close(logistic_regression.fit(*data), logistic_regression.fit_with_scikit_learn(*data))


def test_digits_are_learnt_by_one_compiled_step():
    trainer, accuracy = digits.train()
    assert accuracy >= 0.95 and trainer.count == 45 * digits.EPOCHS
    assert trainer.step.get_traced_count() == 1
    assert len(trainer.step.concrete_program.buffers) == 3 * len(trainer.parameters)
