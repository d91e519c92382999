"""Errors inside compiled loops and branches, and ways to stop them."""

import signal
import threading
import traceback

import numpy as np
import pytest

import megaops
from tests.support.control import agrees, native, noise


def gather(x, places):
    total = 0.0
    for i in range(len(places)):
        total += x[places[i]]
    return total


def scatter(x, places):
    for i in range(len(places)):
        x[places[i]] = 7


def scatter_pairs(x, places):
    for i in range(len(places) - 1):
        x[places[i : i + 2]] = 7


@pytest.mark.parametrize("function", [gather, scatter, scatter_pairs])
@pytest.mark.parametrize("bad", [10, -11, 1 << 62, -(1 << 63)])
def test_an_index_out_of_bounds_in_a_late_turn(function, bad):
    memory, places = np.zeros(30), np.arange(6000) % 20 - 10
    static = native(function, (memory[10:20], places))
    places[5000], line = bad, function.__code__.co_firstlineno + (3 if function is gather else 2)
    with pytest.raises(IndexError, match=f"py:{line}: index {bad} is out of bounds for axis 0 with size 10"):
        static(memory[10:20], places)
    assert not memory[:10].any() and not memory[20:].any()


class Diverged(ArithmeticError):
    def __init__(self, step, size):
        super().__init__(f"step {step}")
        self.size = size


def solve(x, how):
    for step in range(100):
        x = x * x
        if x.max() > 1e6:
            if how == "constant":
                raise ValueError("it diverged")
            if how == "formatted":
                raise RuntimeError(f"it reached {x.max():.3g} in step {step}")
            if how == "bare":
                raise KeyError
            if how == "own":
                raise Diverged(step, x.max())
            assert x.max() < 0, ("too large", step)
    return x


@pytest.mark.parametrize("how", ["constant", "formatted", "bare", "own", "assert"])
def test_the_users_own_error_is_raised_when_a_call_gets_there(how):
    static = agrees(solve, [(np.array([0.5, 1.0]), how)])
    errors = []
    for function in (solve, static):
        with pytest.raises(Exception) as caught:
            function(np.array([0.5, 1.1]), how)
        errors.append((caught.type, str(caught.value).splitlines()[:1], vars(caught.value)))
        errors[-1] += (traceback.extract_tb(caught.tb)[-1].lineno,)
    assert errors[0] == errors[1] and static.get_traced_count() == 1


def test_an_error_that_every_call_raises_holds_real_values():
    def function(x):
        raise KeyError(x[1] * 2)

    static = megaops.to_static(function, fallback=False)
    for value in (1.5, 4.0):
        with pytest.raises(KeyError) as raised:
            static(np.full(2, value))
        assert raised.value.args == (2 * value,)


def test_a_check_of_the_arguments():
    def function(x):
        if (x < 0).any():
            raise ValueError("x must not be negative")
        assert np.isfinite(x).all()
        return np.sqrt(x)

    static = agrees(function, [(abs(noise(0)),)])
    with pytest.raises(ValueError, match=r"^x must not be negative$"):
        static(noise(0))
    with pytest.raises(AssertionError):
        static(np.full(64, np.inf))


@pytest.mark.parametrize(
    ("turn", "error"),
    [
        (lambda x, i: 1 / (50 - i), ZeroDivisionError),
        (lambda x, i: x[i + 14 :].max(), ValueError),
        (lambda x, i: (x[:i] + x[: min(i, 50)]).sum(), ValueError),
        (lambda x, i: x[:i] @ x[: min(i, 50)], ValueError),
        (lambda x, i: np.linalg.inv(np.eye(2) * (50 - i))[0, 0], np.linalg.LinAlgError),
        (lambda x, i: sum(x[:: 50 - i]), ValueError),
    ],
)
def test_errors_of_python_and_numpy_in_a_turn(turn, error):
    def function(x, n):
        total = 0.0
        for i in range(n):
            total += turn(x, i)
        return total

    static = agrees(function, [(noise(0), 50)])
    with pytest.raises(error):
        static(noise(0), 60)


def test_an_error_that_the_function_catches():
    def function(x, places):
        try:
            return gather(x, places)
        except IndexError:
            return -1.0

    static = agrees(function, [(noise(0), np.arange(50))])
    with pytest.warns(megaops.FallbackWarning):
        assert static(noise(0), np.arange(50) + 20) == -1


def forever(x):
    while x[0] < 2:
        x = np.cos(x)
    return x


@pytest.mark.parametrize("size", [1, 1000, 1_000_000])
def test_ctrl_c_stops_an_endless_loop(size):
    """The timer's thread needs the GIL."""
    static = native(forever, (np.full(size, 3.0),))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            static(np.zeros(size))
    finally:
        signal.signal(signal.SIGINT, before)
    assert (static(np.full(size, 3.0)) == 3).all()


def test_debug_nans_gives_the_turn():
    def function(x):
        total = 0.0
        for _ in range(40):
            for j in range(50):
                total += np.sqrt(x[j]) if j % 2 else np.where(x[j] > 0, np.log(x[j]), 0)
            x = x - 1
        return total

    x = np.full(50, 99.0)
    x[4] = -1
    with megaops.debug_nans(), np.errstate(invalid="ignore"):
        static = agrees(function, [(x,)])
        x[7] = 2.5
        with pytest.raises(FloatingPointError, match=r"(?s)sqrt made a NaN.* in turn 7 of turn 3.*total \+="):
            static(x)


@pytest.mark.parametrize("fallback", [False, True])
def test_an_error_that_is_certain_waits_for_one_that_may_come_first(fallback):
    def function(x):
        if x[0] < 0:
            raise KeyError("first")
        raise ValueError("second")

    static = megaops.to_static(function, fallback=fallback)
    for sign, error in ((-1, KeyError), (1, ValueError), (-1, KeyError)):
        with pytest.raises(error):
            static(sign * np.ones(3))


def test_explain_says_that_a_loop_has_no_source():
    namespace = {}
    exec("def function(x):\n    for i in range(50):\n        x = x * x\n    return x", namespace)
    assert "unrolled: its function has no source" in str(megaops.explain(namespace["function"], np.ones(2)))
