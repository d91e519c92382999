"""Long, deep and wide graphs cost in proportion to their size, and need no stack."""

import gc
import pickle
import sys
import threading

import numpy as np
import pytest

import megaops
from megaops import InputSpec, ops
from megaops.compiler import remainder, stages
from tests.support.stress import Halve, lines_run, run_script

X = np.linspace(0.1, 1, 6).reshape(2, 3)
HALVE = Halve()


def chain(step):
    def function(x, n):
        for i in iter(range(n)):  # an iterator keeps it unrolled
            x = step(x, i)
        return x.sum()

    return function


SHAPES = {
    "python_ops": chain(lambda x, i: np.sin(HALVE(x) * 2) + i / 1e4),
    "draws": chain(lambda x, i: np.sin(ops.Dropout(drop_prob=1e-12)(x)[0])),
    "views": chain(lambda x, i: x[::-1].T),
    "reshapes": chain(lambda x, i: x.T.reshape(2, 3)),
    "many_inputs": lambda x, n: np.concatenate([x * (i + 0.5) for i in range(n)]).sum(),
}


@pytest.mark.parametrize("name", SHAPES)
def test_work_is_linear(name):
    def work(n):
        return lines_run(lambda: megaops.grad(lambda x: SHAPES[name](x, n))(X))

    work(2)
    assert work(90) < 3.1 * work(30)


def test_long_chains_need_no_stack():
    results = []

    def use_and_free():
        for name, n in (("python_ops", 600), ("views", 600)):
            static = megaops.to_static(SHAPES[name])
            results.append(np.isclose(static(X, n), SHAPES[name](X, n)))
            pickle.dumps(static.concrete_program.op)
            del static
            gc.collect()

    previous = threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=use_and_free)
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    assert results == [True, True]


def staged(x, out):
    """Arrays, numbers and lengths outlive stages of both kinds."""
    early, count, length, total = np.sin(x), x.shape[0] * 2, x.shape[0], x.sum()
    y = HALVE(HALVE(x) + 1)
    (positive, _) = ops.CondTake()(y, y > 0.6)
    y = HALVE(y) + positive.sum()
    out[:1] += HALVE(y)[:1]
    return HALVE(y * early).reshape(length, -1) + count, total, early[: length - 1], np.ones(length)


@pytest.mark.parametrize("stops_early", [False, True])
def test_spilled_values(monkeypatch, level, stops_early):
    monkeypatch.setattr(stages, "_MAX_LIVE", 0)
    if stops_early:
        monkeypatch.setattr(remainder.Uses, "end_of_stage", lambda self, start: start + 1)
    static = megaops.to_static(staged, [InputSpec([None, 3], "float64")], gopt_level=level)
    for x in (X, X * 2, np.vstack([X, -X / 4]), X):
        out, expected_out = np.ones((2, 3)), np.ones((2, 3))
        for result, expected in zip(static(x, out), staged(x, expected_out), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-14)
        np.testing.assert_allclose(out, expected_out, rtol=1e-14)
    assert megaops.profile(static, X, out).kernels


def test_gradient_through_many_python_ops():
    x, expected = X, 1
    for i in range(80):
        x, expected = np.sin(x) + i / 1e4, expected * np.cos(x)
    np.testing.assert_allclose(megaops.grad(SHAPES["python_ops"])(X, 80), expected, rtol=1e-12)


def test_an_argument_is_read_and_written_after_a_stage(level):
    def function(x, y):
        old = x.copy()
        x[:] = x[::-1] + HALVE(y)
        return old

    x, y = np.arange(50_000.0), np.ones(50_000)
    np.testing.assert_array_equal(megaops.to_static(function, gopt_level=level)(x, y), np.arange(50_000.0))
    np.testing.assert_array_equal(x, np.arange(50_000.0)[::-1] + 0.5)


def wrapped(op, times):
    builder = ops.SubgraphBuilder("wrapper")
    variables = [builder.input()]
    for _ in range(times):
        variables = builder.apply(op, variables)
    builder.outputs(variables)
    return builder.get()


def test_at_and_past_the_limit_on_nesting():
    op = ops.Elemwise("negate")
    for _ in range(100):
        op = wrapped(op, 1)
    copy = pickle.loads(pickle.dumps(op))
    assert copy == op and hash(copy) == hash(op)
    np.testing.assert_array_equal(megaops.grad(lambda x: copy(x).sum())(X), -np.ones_like(X))
    with pytest.raises(ValueError, match="nests more than 100 deep"):
        wrapped(op, 1)


def in_loops(depth, x, count):
    if not depth:
        return np.sin(x)
    for _ in range(count):
        x = in_loops(depth - 1, x, count)
    return x


def looped(op):
    body = ops.SubgraphBuilder("body")
    body.input()
    body.outputs([body.apply_const(True), *body.apply(op, [body.input()])])
    outer = ops.SubgraphBuilder("loop")
    operands = [outer.apply_const(1), outer.apply_const(True), outer.input()]
    outer.outputs(outer.apply(ops.Loop(body.get(), 1), operands)[1:])
    return outer.get()


def test_at_and_past_the_limit_on_nested_loops():
    once, op = np.array(1), ops.Elemwise("sin")
    np.testing.assert_allclose(megaops.to_static(lambda x, n: in_loops(10, x, n))(X, once), np.sin(X))

    def too_deep():
        with pytest.warns(megaops.FallbackWarning, match="loops nest more than 10 deep"):
            np.testing.assert_allclose(megaops.to_static(lambda x, n: in_loops(30, x, n))(X, once), np.sin(X))

    assert lines_run(too_deep) < 200_000
    for _ in range(10):
        op = looped(op)
    np.testing.assert_allclose(megaops.grad(lambda x: op(x).sum())(X), np.cos(X))
    with pytest.raises(ValueError, match="nests loops more than 10 deep"):
        looped(op)


def test_past_the_limits_on_steps(monkeypatch):
    op = ops.Elemwise("negate")
    with pytest.raises(ValueError, match="the limit is 5000000"):
        for _ in range(7):
            op = wrapped(op, 10)
    monkeypatch.setattr("megaops.trace.recorder.MAX_STEPS", 100)
    with pytest.raises(megaops.TraceError, match="longer than 100 steps"):
        megaops.to_static(chain(lambda x, i: -x), fallback=False)(X, 10**9)


def test_at_and_past_the_limit_on_rank(level):
    x = np.arange(8.0).reshape(2, *[1] * 61, 2, 2)

    def function(x):
        return (x.T + x).sum(0), x @ x, x.cumsum(-1), x.argmax(0), x[0][[0, 0]]

    np.testing.assert_equal(megaops.to_static(function, gopt_level=level)(x), function(x))
    with pytest.raises((ValueError, IndexError), match="64"):
        megaops.to_static(lambda x: x[None], gopt_level=level)(x)


def test_past_the_limit_on_nested_arguments():
    nested = X
    for _ in range(5000):
        nested = [nested]
    with pytest.raises(megaops.TraceError, match="nested more than 100 deep"):
        megaops.to_static(lambda x: x, fallback=False)(nested)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_runaway_trace_ends_in_bounded_memory():
    script = """
        import pathlib, re
        import numpy as np, megaops

        def function(x):
            for i in iter(range(10**9)):  # a loop over an iterator is unrolled
                x = np.sin(x) * i + np.arange(x.size) * i
            return x.sum()

        for size in (3, 100_000):
            try:
                megaops.grad(function)(np.ones(size))
            except megaops.TraceError:
                status = pathlib.Path("/proc/self/status").read_text()  # ru_maxrss counts the parent's too
                print(int(re.search("VmHWM:(.*)kB", status)[1]) < 500_000)
    """
    assert run_script(script).split() == ["True", "True"]
