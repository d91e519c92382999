"""Factorisations of small matrices in a loop are written out, and agree with LAPACK."""

import numpy as np
import pytest

import megaops
from megaops import to_static
from tests.support.control import noise, same
from tests.support.tiers import opcodes_of


def for_each(function):
    def looped(stack, n):
        return megaops.scan(lambda carried, a: (carried, function(a)), n, stack)[1]

    return looped


def everything(a):
    positive = a @ np.swapaxes(a, -1, -2) + np.eye(a.shape[-1], dtype=a.dtype)
    factors = np.linalg.cholesky(np.tril(positive)), np.linalg.cholesky(np.triu(positive), upper=True)
    return np.linalg.inv(a), np.linalg.solve(a, positive), np.linalg.det(a), *np.linalg.slogdet(a), *factors


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3), (4, 4), (3, 2, 2)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values(shape, dtype):
    stack = noise(0, 60, *shape).astype(dtype)
    stack[0] = np.eye(shape[-1])[::-1]
    static = to_static(for_each(everything))
    for found, expected in zip(static(stack, 0), everything(stack), strict=True):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, *[1e-10 if dtype == "f8" else 1e-4] * 2)
    assert "LAUNCH" not in opcodes_of(
        to_static(for_each(lambda a: np.linalg.inv(a) * np.linalg.det(a).sum())), stack, 0
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [(np.linalg.inv, "Singular matrix"), (np.linalg.cholesky, "not positive definite")],
)
def test_errors(function, message):
    stack = np.stack([np.eye(3)] * 40 + [np.ones((3, 3))])
    with pytest.raises(np.linalg.LinAlgError, match=message):
        to_static(for_each(function))(stack, 0)


def test_determinants_at_the_edges():
    diagonals = [1e200, 1e200, -1e-200], [1e-200, 1e-200, 1e200], [1, 0, 2], [1e200] * 3, [1, 2, np.nan]
    stack = np.stack([*map(np.diag, diagonals), np.ones((3, 3))])
    with np.errstate(all="ignore"):
        expected = np.linalg.det(stack), *np.linalg.slogdet(stack[:4])
    found = to_static(for_each(lambda a: (np.linalg.det(a), *np.linalg.slogdet(a))))(stack, 0)
    np.testing.assert_allclose(found[0], expected[0], 1e-12)
    same((found[1][:4], found[2][:4]), expected[1:])


@pytest.mark.parametrize("side", [1, 2, 3, 4])
def test_the_gradient_of_a_determinant_calls_no_python(side):
    stack = noise(0, 5, side, side)
    stack[0, -1] = stack[0, 0]
    gradient = to_static(megaops.grad(lambda stack: for_each(np.linalg.det)(stack, 0).sum()))
    steps = 1e-6 * np.eye(side * side).reshape(-1, 1, side, side)
    slopes = (np.linalg.det(stack + steps) - np.linalg.det(stack - steps)) / 2e-6
    np.testing.assert_allclose(gradient(stack), slopes.T.reshape(stack.shape), atol=1e-7)
    assert "HOST" not in opcodes_of(gradient, stack)


def outcome(function, *args):
    try:
        return function(*args)
    except np.linalg.LinAlgError as error:
        return str(error).rpartition(": ")[2]


@pytest.mark.parametrize("level", [1, 3])
@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky", "solve"])
def test_a_matrix_near_to_singular_gets_numpys_own_answer(name, level):
    def function(a):
        return np.linalg.solve(a, a[..., :2] + 1) if name == "solve" else getattr(np.linalg, name)(a)

    static = to_static(for_each(function), gopt_level=level)
    for factor in np.random.default_rng(0).integers(-9, 9, (30, 3, 2)):
        for matrix in (
            factor @ factor.T,
            np.arange(1, 10).reshape(3, 3),
            [[3, 5, 8], [7, 11, 18], [13, 2, 15]],
        ):
            if name != "cholesky" or np.array_equal(matrix, np.transpose(matrix)):
                stack = np.array([matrix] * 2, float)
                np.testing.assert_equal(outcome(static, stack, 0), outcome(function, stack))
