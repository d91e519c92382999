"""Python's own functions on traced scalars give Python's types, values and errors."""

import cmath
import math

import numpy as np
import pytest

from megaops import grad, to_static
from tests.support.static import assert_same, called_in

VALUES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.5, 1e-300, 800.0, math.inf, -math.inf, math.nan]
UNARY = (
    "sqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf "
    "erfc lgamma fabs floor ceil trunc degrees radians isnan isinf isfinite modf"
).split()


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, ValueError) as error:
        return type(error)


def agrees_everywhere(function, points):
    static = to_static(function, fallback=False)
    for point in points:
        found, expected = outcome(static, np.array(point)), outcome(function, np.array(point))
        if type(expected) is complex:
            found, expected = np.complex128(found), np.complex128(expected)
        assert_same([point, found], [point, expected])
    return static


@pytest.mark.parametrize("name", UNARY)
def test_math_of_one_number(name):
    function = getattr(math, name)
    assert not called_in(agrees_everywhere(lambda x: function(x[0]), [[v] for v in VALUES]), np.ones(1))


@pytest.mark.filterwarnings("ignore:.*encountered in")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.atan2(x[0], x[1]),
        lambda x: math.hypot(x[0], x[1]),
        lambda x: math.pow(x[0], x[1]),
        lambda x: math.fmod(x[0], x[1]),
        lambda x: math.copysign(x[0], x[1]),
        lambda x: math.log(x[0], x[1]),
        lambda x: math.isclose(x[0], x[1]),
        lambda x: float(x[0]) / float(x[1]),
        lambda x: divmod(x[0].item(), x[1].item()),
        lambda x: (min(x[0], x[1]), max(x[0], x[1]), max(x), min(float(x[0]), 1.0)),
        lambda x: (int(x[0]), round(x[1]), bool(x[0])),
        lambda x: (abs(float(x[0])), sum(x), complex(x[0], x[1]).imag),
    ],
)
def test_functions_of_two_numbers(function):
    agrees_everywhere(function, [[a, b] for a in VALUES for b in VALUES])


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sin", "tanh", "phase", "polar"])
def test_cmath(name):
    function = getattr(cmath, name)
    agrees_everywhere(lambda z: function(z[0]), [[1 + 2j], [-1 + 0j], [0j], [-0.5j]])


def test_a_python_number_stays_weak():
    x = np.ones(3, "f4")
    assert to_static(lambda x: x * math.sqrt(x.sum()) + float(x[0]) * int(x[1]))(x).dtype == np.float32


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.exp(x[0]) * math.sin(x[1]) / math.sqrt(x[0] + 1),
        lambda x: float(x[0]) ** 3 + x[1].item() ** 0.5 + abs(float(x[0]) - 2),
        lambda x: max(x[0], x[1]) * min(x) + sum(x) + math.fsum(x * x),
        lambda x: (
            math.hypot(*x) + math.atan2(x[0], x[1]) + math.erf(x[0]) + math.lgamma(x[1]) + math.gamma(x[0])
        ),
        lambda x: x[0] * int(x[1]) + x[1] * math.floor(x[1]) + divmod(float(x[1]), float(x[0]))[1],
    ],
)
def test_gradients(function):
    x, steps = np.array([0.7, 2.3]), 1e-6 * np.eye(2)
    expected = [(function(x + step) - function(x - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(grad(function)(x), expected, rtol=1e-7)
