"""Draws, library calls and printing happen in each turn that is taken, once and in order."""

import random

import numpy as np
import pytest
from scipy import ndimage, optimize, stats

import megaops
from megaops import InputSpec, ops
from tests.support.control import agrees, count_of, noise
from tests.support.static import same_story


def metropolis(x, rng):
    accepted, chain = 0, []
    for _ in range(200):
        proposal = x + rng.normal(size=x.shape)
        if np.log(rng.random()) < (x @ x - proposal @ proposal) / 2:
            x, accepted = proposal, accepted + 1
        chain.append(x)
    return np.array(chain), accepted


def rejection(x, rng):
    while abs(draw := np.random.normal()) < 2:
        x = x + random.random()
    return x * draw


def on_one_side(x, rng):
    x += 1
    if x[0] % 2 < 1:
        return x * rng.random()
    return x + rng.integers(5, size=3)


def of_changing_size(x, rng):
    for i in range(40):
        x = x + rng.random(i % 5).sum() + rng.poisson(2.0)
    return x


def after_some_unrolled_turns(x, rng):
    def noisy(v):
        return v + rng.normal()

    x, turn = noisy(x), 0
    while turn < 100:
        x, turn = noisy(x), turn + 1
    return noisy(x)


def in_a_nest_of_short_loops(x, rng):
    for _ in range(10):
        for _ in range(20):
            x = x / 2 + rng.random()
    return x


def filtering(x, rng):
    while np.ptp(x) > 1e-3:
        x = ndimage.uniform_filter1d(x, 3)
    return x


def with_results_of_changing_size(x, rng):
    for i in range(1, 40):
        x = x + stats.rankdata(np.arange(i) * x[0]).sum() / 1000
    return x


def with_an_object_as_result(x, rng):
    for _ in range(35):
        x = x + 0.1 * optimize.lsq_linear(np.eye(3), x).x
    return x


def printing(x, rng):
    for i in range(50):
        x = x / 2 + 1
        if i % 20 == 0:
            print(f"turn {i}: {x[0]:.3f}", x.round(2))
    return x


@pytest.mark.parametrize(
    "function",
    [
        metropolis,
        rejection,
        on_one_side,
        of_changing_size,
        after_some_unrolled_turns,
        in_a_nest_of_short_loops,
        filtering,
        with_results_of_changing_size,
        with_an_object_as_result,
        printing,
    ],
)
def test_the_story_is_the_plain_functions(function):
    static = same_story(lambda: (function, noise(0, 3), np.random.default_rng(0)), calls=4)
    assert count_of(ops.Loop, static) + count_of(ops.Branch, static) and static.get_traced_count() <= 2


def test_more_calls_than_a_journal_keeps():
    def function(x, rng):
        for _ in range(30_000):
            x = x + rng.standard_exponential()
        return x

    same_story(lambda: (function, noise(0, 3), np.random.default_rng(0)), calls=2)


def test_a_python_op_runs_in_each_turn_that_reaches_it():
    seen = []

    def note(x):
        seen.append(x.copy())
        return x + 1

    def function(x):
        for i in range(40):
            if i % 10 == 0:
                x = megaops.py_func(note, x, InputSpec([3], "f8"))
        return x

    np.testing.assert_array_equal(megaops.to_static(function)(np.zeros(3)), [4, 4, 4])
    assert [x[0] for x in seen] == [0, 1, 2, 3]


def test_the_op_of_a_trace_does_not_print(capsys):
    static = agrees(printing, [(noise(0, 3), None)])
    capsys.readouterr()
    np.testing.assert_allclose(static.concrete_program.op(noise(0, 3))[0], 2)
    assert not capsys.readouterr().out


def window_of_each_length(x, rng):
    for i in range(2, 50):
        x = x + np.hanning(i).sum() + np.bartlett(i // 9 + 2)[1]
    return x


def global_draws_of_each_length(x, rng):
    for i in range(50):
        x = x + np.random.rand(i).sum()
    return x


@pytest.mark.parametrize("function", [window_of_each_length, global_draws_of_each_length])
def test_a_result_whose_length_changes_in_a_later_turn(function):
    same_story(lambda: (function, noise(0, 3), None), calls=3)
