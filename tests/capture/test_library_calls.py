"""Calls of libraries run on each call, once and in order, inside a graph that stays compiled."""

import contextlib
import io
import itertools
import json
import logging
import pickle
import queue
import sys
import textwrap
import time
import traceback
import tracemalloc
import types
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse, spatial, special, stats

import megaops
from megaops import FallbackWarning, InputSpec, grad, to_static
from tests.support.static import agrees, assert_same, called_in, check, same_story

X = np.array([0.3, 1.2, 0.7, 2.5, 1.9, 0.1])
A = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.2], [0.5, 0.2, 2.0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.exp(signal.lfilter([1, 0.5], [1, -0.2], x * 2)) + x,
        lambda x: signal.filtfilt(*signal.butter(1, 0.3), x, padlen=2),
        lambda x: linalg.lu(np.outer(x, x) + np.eye(6))[2] * 2,
        lambda x: linalg.cho_solve(linalg.cho_factor(A * x[0]), x[:3]),
        lambda x: stats.norm(x[0], 2.0).cdf(x) - stats.t.logpdf(x, 3),
        lambda x: stats.linregress(x, x**2).slope * x,
        lambda x: stats.ttest_1samp(x, 0.0)[1] + x,
        lambda x: interpolate.CubicSpline(np.arange(6), x)(x) + 1,
        lambda x: spatial.cKDTree(x[:, None]).query(x[:, None] + 0.1, k=2)[1] + 1,
        lambda x: optimize.minimize(lambda p: np.sum((p - x[:2]) ** 2), np.zeros(2)).x.round(3),
        lambda x: optimize.brentq(lambda t: t**3 - x.sum(), 0, 10) * x,
        lambda x: integrate.solve_ivp(lambda t, y: -x[0] * y, (0, 1), x).y[:, -1],
        lambda x: x[signal.find_peaks(x)[0]].sum(),
        lambda x: ndimage.label(x > 1)[1] * x,
        lambda x: sparse.diags([x[1:], x], [1, 0]).tocsr() @ x,
        lambda x: np.fft.irfft(np.fft.rfft(x) * 2),
        lambda x: np.polynomial.Polynomial.fit(np.arange(6), x, 2)(x),
        lambda x: np.unique(np.round(x), return_counts=True),
        lambda x: np.vectorize(lambda v: v if v > 1 else 0.0)(x) * 2,
        lambda x: special.logsumexp(x) + special.comb(5, 2),
        lambda x: pd.Series(x).rolling(2).mean().fillna(0).to_numpy() * x,
        lambda x: pd.DataFrame({"a": x, "b": x > 1}).groupby("b")["a"].sum(),
        lambda x: json.dumps({"range": float(x.max() - x.min())}),
        lambda x: x.tolist(),
    ],
)
def test_a_call_follows_its_operands(function):
    static = to_static(function)
    for x in (X, X[::-1] * 1.5, X + np.arange(6), X):
        assert_same(static(x), function(x))


def test_the_graph_around_a_call_stays_compiled():
    static = check(lambda x: np.tanh(ndimage.uniform_filter1d(np.exp(x) * 2 + 1, 3)) * 3 - 1, X)
    report = megaops.explain(static, X)
    assert called_in(static, X) == ["scipy.ndimage.uniform_filter1d"] and len(report.kernels) == 2
    assert "test_library_calls.py:" in repr(report) and "(tier 2)" in repr(report)
    assert megaops.profile(static, X).seconds > 0 and static.get_traced_count() == 1


def test_a_call_on_constants_is_made_once():
    assert not called_in(check(lambda x: x * signal.windows.hann(6) * special.comb(4, 2), X), X)


def test_a_call_sees_the_present_state_of_an_object():
    spline, matrix = interpolate.CubicSpline(np.arange(6), X), sparse.csr_matrix(np.eye(6))

    def function(x):
        return spline(x) + matrix @ x + spline.c[0, 0] + matrix.nnz

    static = check(function, X)
    spline.c *= 2
    matrix[0, 0] = 5
    agrees(static, X)
    spline = interpolate.CubicSpline(np.arange(6), -X)
    agrees(static, X)


def test_a_read_comes_after_the_call_that_changes_it():
    def function(x, sampler):
        before = sampler.num_generated
        return x + sampler.random(1)[0, 0] + 10 * before + 100 * sampler.num_generated

    results = [
        [run(X, sampler) for _ in range(4)]
        for run in (to_static(function), function)
        for sampler in [stats.qmc.Halton(1, seed=0)]
    ]
    assert_same(*results)


def test_a_length_that_changes_is_left_open():
    static = to_static(lambda x: (pd.unique(x) * 2).sum())
    for n in range(1, 7):
        agrees(static, np.minimum(np.arange(6.0), n - 1))
    assert static.get_traced_count() == 2


def test_a_result_of_another_type_is_handled_with_no_call_made_twice():
    waiting = queue.Queue()
    values = [1.5, np.ones(6, "f4"), 2, np.ones((2, 6)), 1j, 2.5, np.arange(6)]
    for value in values:
        waiting.put(value)
    static = to_static(lambda x: x * waiting.get_nowait())
    for value in values:
        assert_same(static(X), X * value)
    assert waiting.empty()


def test_calls_that_write_to_their_operands():
    def function(x, out):
        y = x * 2
        ndimage.uniform_filter1d(y, 3, output=out)
        ndimage.maximum_filter1d(out.copy(), 2, output=y)
        return y + out

    check(function, X, np.zeros(6))


def test_a_result_that_the_library_keeps_is_not_written_to():
    frame = pd.DataFrame({"a": X})

    def function(x):
        y = frame["a"].to_numpy() * 1
        y[0] = x[1]
        return y

    check(function, X)
    assert_same(frame["a"].to_numpy(), X)


def test_a_large_operand_is_not_copied():
    x, static = np.ones(1 << 20), to_static(lambda x: linalg.norm(x, check_finite=False) + 1)
    static(x)
    tracemalloc.start()
    static(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_a_callback_that_changes_state_falls_back():
    def make():
        def function(x, seen):
            return optimize.brentq(lambda t: seen.append(t) or t - x[0], 0, 1), len(seen)

        return function, X, []

    with pytest.warns(FallbackWarning, match="brentq changes"):
        same_story(make)


def test_reads_of_pandas_and_xarray_are_compiled():
    def function(frame, series, grid):
        return frame["a"].values * series.to_numpy() + np.asarray(frame["b"]) + grid.values.sum()

    arguments = pd.DataFrame({"a": X, "b": -X}), pd.Series(X), xr.DataArray(A)
    static = check(function, *arguments)
    arguments[0].loc[0, "a"] = 9.0
    agrees(static, *arguments)
    assert not called_in(static, *arguments) and static.get_traced_count() == 1


def test_a_frame_can_be_changed():
    def function(frame):
        frame["c"] = np.log1p(frame["a"].values) + frame["b"]
        frame["a"] = frame["a"] * 2
        return frame["c"].sum() + frame["a"].values

    same_story(lambda: (function, pd.DataFrame({"a": X, "b": -X})))


def test_errors_reach_the_caller_from_the_users_line():
    static = to_static(lambda a: linalg.solveh_banded(np.diag(a)[None], a)[0] * 2)
    for _ in range(2):
        with pytest.raises(linalg.LinAlgError) as caught:
            static(-A)
        lines = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
        assert "solveh_banded" in lines[-1]
        agrees(static, A)


@pytest.mark.parametrize("factor", [linalg.cholesky, np.linalg.cholesky])
@pytest.mark.parametrize("signs", [(1, -1, 1, -1), (-1, 1)])
def test_errors_can_be_caught(factor, signs):
    def function(a):
        try:
            return factor(a)
        except np.linalg.LinAlgError:
            return a * 0

    static = to_static(function)
    with pytest.warns(FallbackWarning) if factor is np.linalg.cholesky else contextlib.nullcontext():
        for sign in signs:
            agrees(static, A * sign)


def test_warnings_reach_the_caller_once_a_call():
    def function(x):
        warnings.warn("old", DeprecationWarning, stacklevel=1)
        return stats.pearsonr(x * 0, x)[0]

    static = to_static(function)
    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            static(X)
        assert [warning.category for warning in caught] == [DeprecationWarning, stats.ConstantInputWarning]


def test_printing_and_logging(caplog):
    def function(x, k):
        print("step", k, x[0] + x[3], x[:2], sep=", ")
        logging.getLogger("fit").warning("loss %.2f", x.max() * k)
        print(f"{x.mean():.3f}")
        x *= 2

    static = same_story(lambda: (function, X.copy(), 1.5))
    assert caplog.messages == ["loss 3.75", "loss 7.50", "loss 15.00"] * 2 and static.get_traced_count() == 1


def test_files_and_clocks(tmp_path):
    def function(x):
        start = time.perf_counter()
        with open(tmp_path / "log", "a") as file:
            file.write(f"{x.sum():.1f}\n")
        return start

    static = to_static(function)
    assert static(X) < static(2 * X) < static(X)
    assert (tmp_path / "log").read_text() == "6.7\n13.4\n6.7\n"


def test_an_outside_iterator_advances_once_a_call():
    numbers, rows = itertools.count(1), (row for row in A)
    static = to_static(lambda x: x[:3] * next(numbers) + next(rows))
    for n, row in enumerate(A, 1):
        assert_same(static(X), X[:3] * n + row)
    with pytest.raises(StopIteration):
        static(X)


def test_a_graph_is_got_without_moving_anything():
    rng = np.random.default_rng(0)
    static = to_static(lambda x: print(x) or x + rng.random() + np.random.random())
    np.random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        megaops.explain(static, X)
    assert_same((rng, np.random.random()), (np.random.default_rng(0), np.random.RandomState(0).random()))
    assert not printed.getvalue()


def smooth(x):
    return ndimage.uniform_filter1d(x**2, 3)


def way_out_in(message):
    exec(textwrap.dedent(message[message.index("    import megaops") :]), namespace := {})
    return namespace["with_gradient"]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (smooth, "scipy.ndimage.uniform_filter1d"),
        (lambda x: interpolate.CubicSpline(np.arange(6), x)(X), "CubicSpline"),
        (lambda x: pd.Series(x).cumsum().values, "pandas"),
        (lambda x: optimize.brentq(lambda t: t**3 - x.sum(), 0, 10, xtol=1e-15), "brentq"),
    ],
)
def test_a_gradient_through_a_call_names_it_and_shows_a_way_out(function, name):
    with pytest.raises(TypeError, match=f"cannot differentiate .*{name}") as caught:
        grad(lambda x: np.sum(np.sin(function(x))))(X)
    message = str(caught.value)
    assert __file__ in message and "site-packages" not in message
    wrapped = way_out_in(message)(function)
    expected = optimize.approx_fprime(X, lambda x: np.sum(np.sin(function(x))), 1e-7)
    assert_allclose(grad(lambda x: np.sum(np.sin(wrapped(x))))(X), expected, atol=1e-5)


def test_that_way_out_serves_complex_values():
    def loss(root, x):
        return np.sum(np.sin(root(x * (1 + 2j)) * (3 - 1j)).imag)

    with pytest.raises(TypeError) as caught:
        grad(lambda x: loss(np.emath.sqrt, x))(X)
    wrapped = way_out_in(str(caught.value))(np.emath.sqrt)
    assert_allclose(grad(lambda x: loss(wrapped, x))(X + 9), grad(lambda x: loss(np.sqrt, x))(X + 9), 1e-5)


def test_a_call_off_the_differentiated_path_is_no_obstacle():
    def loss(w, x):
        print(f"{w.sum():.1f}")
        return (
            np.sum(w**2 * smooth(x))
            + w[signal.find_peaks(w)[0]].sum()
            + smooth(megaops.stop_gradient(w)).sum()
        )

    assert_allclose(grad(loss)(X, X), 2 * X * smooth(X) + [0, 1, 0, 1, 0, 0])


def test_a_gradient_passes_through_a_polynomial():
    polynomial = np.poly1d([3.0, 2.0, 1.0])
    assert_allclose(grad(lambda x: polynomial(x).sum())(X), 2 + 6 * X)


def test_saving_follows_the_rules_for_python_ops():
    def function(x):
        print(x.sum())
        return signal.lfilter([1, 0.5], [1.0], x * 2, axis=-1) + stats.norm.cdf(x[1:].sum())

    static, file = to_static(function, [InputSpec([None], "f8")]), io.BytesIO()
    megaops.save(static, file)
    with pytest.raises(megaops.FormatError, match="allow_import=True"):
        megaops.load(io.BytesIO(file.getvalue()))
    loaded = megaops.load(io.BytesIO(file.getvalue()), allow_import=True)
    for run in (loaded, pickle.loads(pickle.dumps(loaded)), static.concrete_program.op):
        assert_same(run(X[:4]), function(X[:4]))


def test_a_function_that_only_prints_is_saved_with_no_python_in_it():
    file = io.BytesIO()
    megaops.save(check(lambda x: print(f"{x.sum():.1f}", time.time()) or x * 2, X), file)
    assert_same(megaops.load(file)(X), X * 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.diff(x, n),
        lambda x, n: x * len(np.polyder(x, n)),
        lambda x, n: x if np.array_equiv(np.polyder(x, n).sum(), 0) else -x,
    ],
    ids=["gives its argument", "gives a length", "gives a bool"],
)
def test_an_op_checks_a_result_that_only_steered_its_trace(function):
    op = to_static(function).get_concrete_program(np.zeros(6), np.array(0)).op
    assert_same(op(np.zeros(6), np.array(0)), np.zeros(6))
    try:
        found = op(X, np.array(1))
    except Exception as error:
        assert "than when it was traced" in str(error)
    else:
        assert_same(found, function(X, np.array(1)))


def test_what_a_file_cannot_hold_is_named():
    spline, log = interpolate.CubicSpline(np.arange(6), X), []
    for function, message in (
        (lambda x: spline(x), "CubicSpline"),
        (lambda x: log.append(x), "`log`"),
        (lambda x: f"{x[0]}", "text"),
    ):
        static = to_static(function)
        static(X)
        with pytest.raises(TypeError, match=message):
            megaops.save(static, io.BytesIO())


def scaled_in_place(x):
    matrix = sparse.csr_array(np.eye(6))
    matrix *= 2
    return matrix @ x


def with_a_boundary_row(x):
    matrix = sparse.diags([1.0, 2.0], [-1, 0], shape=(6, 6)).tolil()
    matrix[0, 0] = 3.0
    matrix[1, 1] = x[1]
    return matrix.tocsr() @ x


def redirected(x):
    with contextlib.redirect_stdout(io.StringIO()) as text, np.printoptions(precision=1):
        print(x / 3)
    return text.getvalue()


@pytest.mark.parametrize("function", [scaled_in_place, with_a_boundary_row, redirected])
def test_objects_and_contexts_that_the_function_makes(function):
    same_story(lambda: (function, X))


def test_explaining_writes_no_file(tmp_path):
    static = to_static(lambda x: np.savetxt(tmp_path / "x", x))
    with pytest.raises(megaops.TraceError, match="call the function first"):
        megaops.explain(static, X)
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("name", ["random", "logging"])
def test_a_module_that_another_thread_is_still_importing(name, monkeypatch):
    static = to_static(lambda x: x * json.loads("2"), fallback=False)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, name, types.ModuleType(name))
        found = static(X)
    assert_same(found, X * 2)
