"""What cannot be compiled runs undecorated: after one warning, from then on, and with nothing done twice."""

import contextlib
import io
import itertools
import math
import os
import pickle
import queue
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import megaops
from megaops import FallbackWarning, InputSpec, TraceError, to_static
from tests.support.static import agrees, assert_same, falls_back, same_story

X = np.array([0.3, 1.2, 0.7])
COUNT = 0


def rectify(x):
    return {True: x, False: -x}[x.sum() > 0]


def test_the_warning_has_the_line_the_reason_and_the_way_out():
    static = to_static(rectify)
    with pytest.warns(FallbackWarning) as caught:
        agrees(static, X)
    (warning,) = caught
    assert issubclass(FallbackWarning, RuntimeWarning) and warning.filename.endswith("static.py")
    for part in (__file__, "[x.sum() > 0]", "hashing", "np.where"):
        assert part in str(warning.message)
    for x in (-X, X[:2], X.astype("f4"), *(np.ones(n) for n in range(4, 20))):
        agrees(static, x)


def test_the_decision_is_remembered():
    static = falls_back(rectify, X, match="hashing")
    static._trace = None
    agrees(static, -X)


def test_where_the_warning_is_an_error_each_call_raises_it():
    static = to_static(rectify)
    for _ in range(2):
        with pytest.raises(FallbackWarning):
            static(X)


def test_threads_that_fall_back_together_do_nothing_twice():
    log, both_traced, x = io.StringIO(), threading.Barrier(2), np.random.default_rng(0).random(300_000)

    def function(x):
        y = np.sort(x)  # lets the other thread run
        log.write("a")
        return rectify(y)

    with mock.patch("warnings.warn", lambda *_, **__: both_traced.wait(60)), ThreadPoolExecutor(2) as pool:
        list(pool.map(to_static(function), [x, x]))
    assert log.getvalue() == "aa"


def test_other_kinds_of_call_are_still_compiled():
    static = falls_back(lambda x, mode: rectify(x) if mode == "slow" else x * 2, X, "slow", match="hashing")
    agrees(static, X, "fast")
    agrees(static, X, "slow")
    assert static.get_traced_count() == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda static: to_static(rectify, fallback=False)(X),
        lambda static: pickle.loads(pickle.dumps(to_static(rectify, fallback=False)))(X),
        lambda static: megaops.grad(lambda x: static(x).sum())(X),
        lambda static: megaops.vjp(static, X),
        lambda static: megaops.explain(static, X),
        lambda static: megaops.save(static, io.BytesIO()),
        lambda static: static.get_concrete_program(X),
        lambda static: static.concrete_program,
    ],
)
def test_what_needs_a_graph_raises(use):
    with pytest.raises(TraceError, match="hashing"):
        use(falls_back(rectify, X, match="hashing"))


def test_methods_and_specs():
    class Model:
        scale = 2.0

        @to_static(input_spec=[InputSpec([None], "f8")])
        def forward(self, x, shift=1.0):
            return rectify(x) * self.scale + shift

    model = Model()
    with pytest.warns(FallbackWarning):
        assert_same(model.forward(-X), X * 2 + 1)
    assert_same(model.forward([1.0], shift=0.0), np.array([2.0]))
    with pytest.raises(TypeError, match="must be float64"):
        model.forward(X.astype("f4"))


def test_a_write_to_a_global():
    def function(x):
        global COUNT
        COUNT += 1
        return x * COUNT

    static, before = to_static(function), COUNT
    with pytest.warns(FallbackWarning, match="COUNT"):
        assert [static(X)[0] for _ in range(3)] == [X[0] * (before + n) for n in (1, 2, 3)]


def filled(*values):
    waiting = queue.Queue()
    for value in values:
        waiting.put(value)
    return waiting


def from_a_queue(waiting):
    return lambda x: rectify(x * waiting.get_nowait() + waiting.qsize()) + waiting.get_nowait()


def from_iterators(numbers):
    return lambda x: rectify(x * next(numbers)) + next(numbers)


def from_a_sampler(sampler):
    return lambda x: rectify(x * sampler.num_generated + sampler.random(1)[0]) + sampler.num_generated


def under_a_lock(lock, waiting):
    def function(x):
        print("before", x[0])
        with lock:
            y = rectify(x * waiting.get_nowait())
        print("after", lock.locked())
        return y

    return function


@pytest.mark.parametrize(
    "make",
    [
        lambda: from_a_queue(filled(*range(6))),
        lambda: from_iterators(itertools.count()),
        lambda: from_iterators(n * n for n in range(9)),
        lambda: from_a_sampler(stats.qmc.Halton(1, seed=0)),
        lambda: under_a_lock(threading.Lock(), filled(1, 2, 3)),
        lambda: (lambda get: lambda x: rectify(x * get()))(filled(1, 2, 3).get_nowait),
    ],
)
def test_nothing_happens_twice_in_the_call_that_falls_back(make):
    with pytest.warns(FallbackWarning, match="hashing"):
        same_story(lambda: (make(), X))


def test_files_are_written_once_in_the_call_that_falls_back(tmp_path):
    def function(x):
        os.mkdir(tmp_path / "run")
        with open(tmp_path / "run" / "log", "a") as file:
            file.write("first ")
            file.write(str(rectify(x)[0]))
        return file

    with pytest.warns(FallbackWarning):
        assert type(to_static(function)(X)) is io.TextIOWrapper
    assert (tmp_path / "run" / "log").read_text() == "first 0.3"
    assert type(os) is type(io) and "open" not in globals()


def test_an_error_of_the_users_own_is_no_reason_to_fall_back():
    class Negative(Exception):
        pass

    def function(x, k, waiting):
        print("k is", k, waiting.get_nowait())
        if k < 0:
            raise Negative(f"{x.sum():.1f}", x)
        return x * k

    static, waiting = to_static(function), filled(1, 2, 3)
    for _ in range(2):
        with pytest.raises(Negative) as caught:
            static(X, -1.0, waiting)
        assert_same(caught.value.args, ("2.2", X))
    assert_same(static(X, 2.0, waiting), X * 2)
    assert waiting.empty() and static.get_traced_count() == 1


def test_an_error_that_only_tracing_meets():
    falls_back(lambda x: np.frombuffer(memoryview(x)) * 2, X, match=r"(?s)tracing it raised.*memoryview\(x\)")


def test_errors_of_numpy_that_are_asked_for():
    def function(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(FloatingPointError):
        falls_back(function, X, match="FloatingPointError")(X * 0)


@pytest.mark.filterwarnings("ignore:.*keeps being traced again")
def test_a_function_that_keeps_retracing():
    static, strict = (to_static(lambda x, name: x * len(name), fallback=f) for f in (True, False))
    with pytest.warns(FallbackWarning, match="`name` changes"):
        for n in range(100):
            assert_same(static(X, "a" * n), X * n)
    assert static.get_traced_count() < 40
    with pytest.raises(TraceError, match="keeps being traced"):
        for n in range(100):
            strict(X, "a" * n)


@pytest.mark.filterwarnings("ignore:.*keeps being traced again")
def test_traces_that_are_used_often_pay_for_themselves():
    static = to_static(lambda x, name: x * len(name))
    for n, _ in itertools.product(range(50), range(30)):
        static(X, "a" * n)
    assert static.get_traced_count() == 50


def test_a_loop_that_is_too_long_to_unroll():
    def function(x):
        for _ in [None] * 50_000:
            x = x + 1
        return x

    falls_back(function, X, match="unrolled")


@pytest.mark.parametrize(
    "function",
    [lambda x: x + np.ones(2), lambda x: x[x.astype(int) + 9], rectify, lambda x: {}[0]],
)
def test_a_traceback_hides_our_frames(function, monkeypatch):
    def files():
        with pytest.raises((ValueError, LookupError, TraceError)) as caught, warnings.catch_warnings():
            to_static(function, fallback=function is not rectify)(X)
        return {frame.filename for frame in traceback.extract_tb(caught.tb)}

    assert files() == {__file__}
    monkeypatch.setenv("MEGAOPS_TRACEBACK", "1")
    assert files() > {__file__}


def through_a_wrapper(x):
    xr.DataArray(x)[0] = 0
    return x.sum()


def with_warnings_as_errors(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return np.log(-x)
        except RuntimeWarning:
            return x


class Scope:
    gain = 1.0

    def __del__(self):
        self.gain = 0.0


def patching(x, scope=Scope()):  # noqa: B008
    with mock.patch.object(scope, "gain", 5.0):
        return x * scope.gain


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (through_a_wrapper, "writes to an array"),
        (with_warnings_as_errors, "no floating-point warnings"),
        (patching, "changes a list"),
        (lambda x: x * Scope().gain, "__del__"),
    ],
)
def test_what_a_trace_would_miss(function, reason):
    falls_back(function, X.copy(), match=reason)


def raising(x, log):
    x *= 2
    log.append("bad")
    if len(log) > 1:
        raise ValueError


def failing_in_a_library(x, log):
    log.append("tried")
    stats.gmean(x, weights=x[x > 0.5])
    x[1:] = 0


def cleaning_up(x, log):
    try:
        return x[x.astype(int) + 5]
    finally:
        log.append("released")


@pytest.mark.parametrize("function", [raising, failing_in_a_library, cleaning_up])
def test_an_error_leaves_the_state_that_python_would(function):
    worlds = [(to_static(function), X + 1, []), (function, X + 1, [])]
    for _, (run, x, log) in itertools.product(range(3), worlds):
        with contextlib.suppress(ValueError, IndexError):
            run(x, log)
    assert_same(worlds[0][1:], worlds[1][1:])


def test_a_gradient_does_not_pass_over_an_except():
    def function(x):
        try:
            return math.log(x[0])
        except ValueError:
            return 5 * x[0]

    with pytest.raises(ValueError, match="domain"):
        megaops.grad(function)(-X)


@pytest.mark.parametrize(
    "read",
    [
        lambda a: a.ravel("K"),
        lambda a: a.flatten(order="A"),
        lambda a: np.reshape(a, -1, order="A"),
        lambda a: a.tobytes("A"),
        lambda a: np.nditer(a, ["external_loop"])[0].copy(),
    ],
)
def test_the_order_in_memory_is_read_only_where_it_is_known(read):
    matrix = np.arange(6.0).reshape(2, 3)
    falls_back(lambda a: read(a.T * 2), matrix, match="order in memory")
    static = to_static(lambda a: read(a * 2))
    with pytest.warns(FallbackWarning):
        for a in matrix, np.asfortranarray(matrix):
            assert_same(static(a), read(a * 2))
