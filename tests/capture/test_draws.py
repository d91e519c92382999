"""Draws give the plain function's numbers, and leave the generator as it would."""

import random

import numpy as np
import pytest
from numpy.random import randn
from numpy.testing import assert_allclose
from scipy import stats

from megaops import FallbackWarning, grad, to_static
from tests.support.static import same_story

X = np.array([0.3, 1.2, 0.7, 2.5])


def shuffled(x, rng):
    y, order = x * 2, [0, 1, 2, 3]
    rng.shuffle(y)
    rng.shuffle(order)
    return y + x[order]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, lambda seed: np.random])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, rng: x + rng.normal(size=4) * rng.random(),
        lambda x, rng: rng.normal(x, x[0]) + rng.uniform(-x, x, (2, 4)) + rng.normal(x[1]),
        lambda x, rng: x[rng.permutation(4)] + x[rng.choice(4, p=x / x.sum())],
        lambda x, rng: rng.poisson(x) + rng.binomial(5, 0.5) + rng.gamma(x).sum(),
        lambda x, rng: rng.multivariate_normal(x, np.eye(4)) + rng.choice(x, 2).sum(),
        lambda x, rng: (rng.random(100), x * 2)[1],
        shuffled,
    ],
)
def test_numpys_generators(function, make):
    def world():
        rng = make(1)
        return lambda x: function(x, rng), X

    same_story(world)


class Noisy:
    def __init__(self):
        self.rng, self.python = np.random.default_rng(3), random.Random(3)
        self.calls = 0

    def step(self, x):
        self.calls += 1
        return x + self.rng.integers(10) + self.rng.standard_normal(4, "f4") + self.python.gauss(x[0], 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (Noisy.step, Noisy(), X),
        lambda: (lambda x, rng: x * rng.random(4), X, np.random.default_rng(0)),
        lambda: (lambda x: x * random.random() + random.randint(0, 99) + random.choice([1.0, 2.0, 5.0]), X),
        lambda: (lambda x: x + randn(4) + np.random.randint(5), X),
        lambda: (lambda x: x + stats.norm.rvs(size=4), X),
        lambda: (lambda x, rng: stats.expon(x[0]).rvs(3, random_state=rng), X, np.random.default_rng(0)),
        lambda: (lambda x: np.random.seed(4) or x + np.random.rand(4), X),
        lambda: (lambda x, rng: x + np.random.default_rng(rng).random(), X, np.random.default_rng(0)),
        lambda: (lambda x, rng: x + rng.spawn(1)[0].random(), X, np.random.default_rng(0)),
        lambda: (lambda x: np.random.default_rng(0).normal(x, 2.0), X),
        lambda: (lambda x: np.random.default_rng(0), X),
    ],
)
def test_generators_wherever_they_are(make):
    assert same_story(make, calls=5).get_traced_count() <= 2


@pytest.mark.parametrize(
    "make", [np.random.default_rng, np.random.RandomState, random.Random, random.SystemRandom]
)
def test_an_unseeded_generator_is_no_constant(make):
    static = to_static(lambda x: x + make().random())
    assert len({static(X)[0] for _ in range(3)}) == 3


def test_a_draw_before_falling_back_is_not_lost():
    def function(x, rng):
        y = x + rng.normal(size=4) + np.random.rand() + random.random()
        return {True: y, False: -y}[y.sum() > 5]

    with pytest.warns(FallbackWarning):
        same_story(lambda: (function, X, np.random.default_rng(0)))


def test_normal_and_uniform_differentiate_by_their_parameters():
    def loss(location, scale, rng):
        return np.sum(rng.normal(location, scale) ** 2) + np.sum(rng.uniform(location, location + scale))

    gradient, ours, theirs = grad(loss, (0, 1)), np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(2):
        z, u = theirs.standard_normal(4), theirs.random(4)
        assert_allclose(gradient(X, 2 * X, ours), [2 * (X + 2 * X * z) + 1, 2 * (X + 2 * X * z) * z + u])


def test_a_bad_parameter_raises_as_in_numpy():
    static = to_static(lambda scale, rng: rng.normal(0.0, scale))
    static(X, np.random.default_rng(0))
    with pytest.raises(ValueError, match="scale < 0"):
        static(-X, np.random.default_rng(0))
