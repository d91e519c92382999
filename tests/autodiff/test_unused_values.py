"""A value that the result does not use passes back zero. Where zero times infinity is open, it stays NaN."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from megaops import grad, hessian, jvp, to_static, vmap
from tests.support.against_numpy import cases
from tests.support.finite_differences import numeric_jacobian, uniform
from tests.support.levels import LEVELS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:tests", "ignore::RuntimeWarning:numpy")
la = np.linalg
# The square root or the logarithm of the first is NaN.
X = np.array([-1.0, 4.0, 0.5, 2.0])
DATA = np.array([[np.nan, 1, 2, 3], [1, 2, 3, 4], [2, 0, 1, 5]])


def assert_gradient(function, x, expected=None, tolerance=1e-5):
    x = np.asarray(x)
    expected = numeric_jacobian(function, [x]) if expected is None else expected
    for level in LEVELS[-2:]:
        assert_allclose(
            grad(to_static(function, gopt_level=level))(x), expected, tolerance, 1e-7, equal_nan=False
        )
    along = (1 + np.arange(x.size).reshape(x.shape) / 7).astype(x.dtype)
    assert_allclose(
        jvp(function, [x], [along])[1], np.sum(expected * along), 10 * tolerance, 1e-6, equal_nan=False
    )


def written(y, key, value):
    y[key] = value
    return y


def from_the_second(x):
    roots, total = np.sqrt(x), 0.0
    for turn in range(40):
        total += np.sin(roots[1 + turn % 3] * turn)
    return total


def masked_in_a_loop(x):
    y = np.log(x)
    for _ in range(40):
        y = y - 0.01 * y * x
    return np.sum(np.where(x > 0, y, 0))


def overwritten_in_a_loop(x):
    y = np.sqrt(x)
    for turn in range(40):
        y[0] = y[1] * x[turn % 4] / 9
        y[1:] += 0.01 * y[:-1] * y[1:] - 0.1 * y[1:]
    return y.sum()


def with_a_wasted_last_turn(x):
    state, total = x[1:], 0.0
    for turn in range(40):
        total += state @ state
        state = state * np.sqrt(x[1] / 4 * (38.5 - turn) / 39)
    return total


def on_one_side(x):
    y = np.sqrt(x)
    if x[1] > 3:
        return y[1] * y[2]
    return y.sum()


@cases(
    [
        lambda x: np.sum(np.sqrt(x)[1:] * x[:-1]),
        lambda x: np.log(x)[2] + np.sum(np.log(x)[[1, 3, 3]]),
        lambda x: np.sum((x * np.log(x))[x > 0]),
        lambda x: np.sum(np.where(x[::-1] > 0, -np.sqrt(x)[::-1], x) ** 2),
        lambda x: np.sum(np.where(x[:, None] > 0, np.sqrt(x)[:, None] * x, 0)),
        lambda x: np.sum(np.sqrt(np.outer(x, x)).sum(1, where=x > 0)[1:]),
        lambda x: np.sum(np.concatenate([np.sqrt(x), x]).reshape(2, 4).T[1:] ** 3),
        lambda x: np.sum(np.split(np.sqrt(x), 2)[1]) + np.cumsum(np.sqrt(x)[::-1])[2],
        lambda x: np.sum(np.sort(np.sqrt(x))[:2]) + np.nansum(np.log(x)),
        lambda x: np.sum(written(np.sqrt(x), 0, 3 * x[0])),
        lambda x: np.sum(written(np.sqrt(x), [0, 2], x[:2])),
        lambda x: np.sum(written(x * np.log(x), x <= 0, 0)),
        lambda x: np.sum(written(x * 1, [1, 1], np.sqrt(x[:2]))),
        lambda x: np.sum(np.tanh(DATA @ x / 9)[1:]) + np.sum(((x[1] * DATA - x) ** 2)[~np.isnan(DATA)]),
        lambda x: np.sum((np.sqrt(np.outer(x, x[1:])) @ np.outer(x[1:], x))[1:]),
        lambda x: np.sum(np.max(np.sqrt(np.outer(x, x[1:])), 1)[1:]),
        lambda x: np.sum(abs(np.fft.fft(np.sqrt(np.outer(x, x[1:]))))[1:]),
        lambda x: np.sum(vmap(np.multiply, (0, None))(np.sqrt(x), x[1])[1:]),
        lambda x: np.nanmax(np.sqrt(x)) + np.sum(np.fmin(np.log(x), x / 3)),
        lambda x: np.sum(np.cumprod(np.sqrt(x)[::-1])[:3]),
        lambda x: np.sum(la.solve(np.eye(3) + 1, np.sqrt(np.outer(x[1:], x)))[:, 1:]),
        from_the_second,
        masked_in_a_loop,
        overwritten_in_a_loop,
        with_a_wasted_last_turn,
        on_one_side,
    ]
)
def test_unused(function):
    assert_gradient(function, X)
    assert_allclose(hessian(function)(X), numeric_jacobian(grad(function), [X]), 1e-4, 1e-5, equal_nan=False)


@cases(
    [
        lambda x: np.sum(np.sqrt(x)[:1] * np.sqrt(x)[:1]),
        lambda x: np.sum((np.sqrt(x) * -0.0)[:1]),
        lambda x: np.sum(-(np.sqrt(x)[:1] * np.sqrt(x)[:1])),
        lambda x: np.sum(np.where(x < 1, np.cbrt(x) ** 3, 0)),
        lambda x: np.sum(1 / (np.exp(x) + 1 / x)),
    ]
)
def test_zero_times_infinity_stays_open(function):
    assert np.isnan(grad(function)(np.array([0.0, 4.0]))[0])


def test_distances_with_their_diagonal_filled():
    def energy(points):
        distances = np.sqrt(np.sum((points[:, None] - points) ** 2, -1))
        np.fill_diagonal(distances, np.inf)
        return np.sum(1 / distances)

    assert_gradient(energy, uniform(3, 2))


@cases(
    [
        lambda a: (la.eigh(a)[1][:, -1] @ X[1:]) ** 2,
        lambda a: (la.svd(a)[0][:, 0] @ X[1:]) ** 2 + (la.svd(a, False)[2][0] @ X[:3]) ** 2,
        lambda a: abs(la.eig(a)[1][:, np.argmax(la.eigvals(a).real)] @ X[1:]) ** 2,
    ]
)
def test_repeated_values_whose_vectors_are_unused(function):
    assert_gradient(function, np.diag([1.0, 1.0, 4.0]))


def test_repeated_values_whose_vectors_are_used_have_no_gradient():
    assert not np.isfinite(grad(lambda a: np.sum(la.eigh(a)[1][:, :2] ** 2))(np.diag([1.0, 1.0, 4.0]))).all()


@cases(
    [
        lambda x: la.norm(x),
        lambda x: np.std(x),
        lambda x: la.norm(x, 3),
        lambda x: la.norm(x[None], "fro"),
        lambda x: np.sum(abs(x * 1j)),
    ]
)
def test_a_magnitude_is_flat_at_zero(function):
    assert_array_equal(grad(function)(np.zeros(3)), 0)


@cases(
    [
        lambda x: la.norm(x) ** 2,
        lambda x: np.sum(np.square(abs(x))),
        lambda x: np.hypot(x[0], x[1]) ** 2,
        lambda x: np.sum((size := abs(x * 1j)) * size),
    ]
)
def test_the_square_of_a_magnitude_is_smooth(function):
    assert_array_equal(hessian(function)(np.zeros(2)), 2 * np.eye(2))


@cases(
    [
        lambda x: 1 / (1 + np.exp(-x)),
        lambda x: (1 + 2 * np.exp(x)) ** -2,
        lambda x: 1 / np.cosh(x) ** 2,
        lambda x: np.exp(-np.exp(x)),
        lambda x: np.minimum(np.exp(x), 1),
    ]
)
def test_an_exponential_that_overflows_to_no_harm(function):
    assert_gradient(lambda x: np.sum(function(x)), np.float32([-100, 100]), np.zeros(2))


def test_an_exponential_that_overflows_the_result():
    assert grad(np.exp)(1000.0) == jvp(np.exp, [1000.0], [1.0])[1] == np.inf


@pytest.mark.parametrize("x", [0.0, 1e-12, -1e-6])
def test_sinc_near_zero(x):
    assert grad(np.sinc)(x) == pytest.approx(-(np.pi**2) * x / 3, rel=1e-10, abs=0)
    assert hessian(np.sinc)(x) == pytest.approx(-(np.pi**2) / 3)


@pytest.mark.parametrize("values_of", [la.eigvalsh, lambda a: la.eigh(a)[0], lambda a: la.svdvals(a)[::-1]])
def test_the_second_derivative_of_a_level_beside_two_equal_ones(values_of):
    """Perturbation theory gives it."""
    assert hessian(lambda v: values_of(np.diag([1.0, 2, 2]) + v)[0])(0.0) == pytest.approx(-4)


@cases(
    [
        lambda p: stats.gamma.pdf(np.array([0.0, 2]), p[0], scale=p[1]).sum(),
        lambda p: stats.weibull_min.pdf(np.array([0.0, 2]), p[0], scale=p[1]).sum(),
        lambda p: np.log(np.diff(stats.norm.cdf(np.array([-np.inf, 1, np.inf]), *p))).sum(),
        lambda p: special.binom(p[1], p[0]) + special.poch(p[1] - 2, p[0]),
    ]
)
def test_smooth_points_where_a_factor_vanishes(function):
    assert_gradient(function, [3.0, 1.0])


def test_a_logsumexp_of_nothing_but_impossible_terms():
    allowed = np.array([[0, -np.inf], [0, -np.inf]])
    gradient = grad(lambda x: scipy.special.logsumexp(scipy.special.logsumexp(x + allowed, axis=0)))
    np.testing.assert_allclose(gradient(np.zeros((2, 2))), [[0.5, 0], [0.5, 0]])
