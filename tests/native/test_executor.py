"""What the executor promises beyond right values: memory, reproducibility, accuracy and concurrency."""

import multiprocessing
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import ops
from megaops.runners import runner_for
from tests.support.levels import LEVELS, compile_op, using_threads
from tools.bench.suites.builder import build_gelu, build_softmax, numpy_softmax

MEGABYTE = 1_000_000
SUMS = {"whole": None, "rows": 1, "columns": 0}


def summary_of(op, *inputs):
    return runner_for(op).program_for(inputs).summary


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def sum_op(axis):
    return ops.Reduce("sum") if axis is None else ops.Reduce("sum", axis=axis, keepdim=False)


@pytest.fixture(autouse=True)
def two_threads():
    with using_threads(2):
        yield


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        pytest.param(lambda: build_gelu().compile(2), (2048, 1024), id="gelu"),
        pytest.param(lambda: build_softmax().compile(2), (4096, 1000), id="softmax"),
        pytest.param(lambda: compile_op(ops.Softmax(), 1, 2), (4096, 1000), id="Softmax"),
    ],
)
def test_one_kernel_and_little_memory_beyond_the_output(make, shape):
    op, x = make(), normal(*shape)
    summary = summary_of(op, x)
    assert summary.kernel_count == 1
    # tracemalloc does not see what C allocates for itself, so the plan is checked too.
    assert summary.arena_bytes + megaops.get_num_threads() * summary.scratch_bytes <= MEGABYTE
    tracemalloc.start()
    try:
        y = op(x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert y.nbytes <= peak <= y.nbytes + MEGABYTE


@pytest.mark.parametrize("shape", [(701, 1003), (3, 200_003), (200_003, 3)], ids=str)
def test_results_do_not_depend_on_the_thread_count(shape, level):
    x = normal(*shape)
    steps = [*map(sum_op, SUMS.values()), ops.Softmax(0), build_softmax().get(), build_gelu().get()]
    for step in steps:
        results = set()
        for count in (1, 2, 5):
            megaops.set_num_threads(count)
            assert megaops.get_num_threads() == count
            results.add(compile_op(step, 1, level)(x).tobytes())
        assert len(results) == 1, repr(step)


@pytest.mark.parametrize("axis", SUMS.values(), ids=SUMS)
@pytest.mark.parametrize("shape", [(4, 500_001), (500_001, 4), (1500, 1501)], ids=str)
@pytest.mark.parametrize("values", ["uniform", "tenths"])
def test_float32_sums_are_as_accurate_as_pairwise_ones(values, shape, axis):
    sums = {level: compile_op(sum_op(axis), 1, level) for level in LEVELS}
    ours, numpys = {level: [] for level in LEVELS}, []
    # At any one size either may be exact by luck, so the worst errors over several are compared.
    for scale in (1, 0.9, 0.7, 0.6, 0.3):
        x = np.random.default_rng(0).random([round(n * scale) for n in shape], np.float32)
        if values == "tenths":
            x[...] = 0.1  # every rounding errs the same way
        exact = x.sum(axis, np.float64)
        # NumPy sums pairwise only along a contiguous axis.
        pairwise = x.T.copy().sum(1) if axis == 0 else x.sum(axis)
        numpys.append(np.abs(pairwise / exact - 1).max())
        for level, op in sums.items():
            result = op(x)
            assert result.dtype == np.float32
            ours[level].append(np.abs(result / exact - 1).max())
    for level, errors in ours.items():
        assert np.max(errors) <= np.max(numpys) + np.finfo(np.float32).eps, f"level {level}"


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint64"])
@pytest.mark.parametrize("ufunc", [np.floor_divide, np.remainder, np.fmod], ids=lambda f: f.__name__)
def test_integer_division_does_not_trap(ufunc, dtype, level):
    limits = np.iinfo(dtype)
    x = np.tile(np.array([7, 0, limits.min, limits.max], dtype), 25)
    for divisor in np.array([0, -1]).astype(dtype):
        with np.errstate(all="ignore"):
            expected = ufunc(x, divisor)
        assert_array_equal(compile_op(ops.Ufunc(ufunc), 2, level)(x, np.full_like(x, divisor)), expected)
        assert_array_equal(compile_op(ops.Ufunc(ufunc), 2, level, {1: divisor})(x), expected)


@pytest.mark.parametrize("mode", ["floor_div", "mod"])
def test_elemwise_integer_division_by_zero_gives_zero(mode, level):
    x = np.arange(-50, 50, dtype=np.int32)
    assert_array_equal(compile_op(ops.Elemwise(mode), 2, level)(x, 0 * x), 0 * x, strict=True)


def test_the_gil_is_released_during_a_long_call():
    op, x = build_gelu().compile(2), normal(2048, 1024)
    op(x)
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    # With no forced switches, the other thread runs only if this one lets go of the GIL.
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        outputs_until_it_ran = (op(x) for _ in range(500) if not ran)
        calls = sum(1 for _ in outputs_until_it_ran)
        assert ran and calls
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_threads_share_one_op(level):
    op, barrier = build_softmax().compile(level), threading.Barrier(4)

    def work(seed):
        rng = np.random.default_rng(seed)
        # The same shapes in every thread, so that they race to compile as well as to run.
        inputs = [rng.standard_normal((rows, 300), np.float32) for rows in (1, 500, 37, 500)]
        barrier.wait(60)
        return [(x, op(x)) for x in inputs * 3]

    with ThreadPoolExecutor(4) as pool:
        for pairs in pool.map(work, range(4)):
            for x, y in pairs:
                assert_allclose(y, numpy_softmax(x), rtol=1e-5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parent_and_child_both_work_after_a_fork():
    op, x = build_gelu().compile(2), normal(1024, 1024)
    expected = op(x)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_array_equal(op(x), expected))
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status == 0
    assert_array_equal(op(x), expected)


@pytest.mark.parametrize(
    ("ufunc", "good", "bad", "error"),
    [
        pytest.param(scipy.special.gammaln, 2.5, 0.0, scipy.special.SpecialFunctionError, id="scipy"),
        pytest.param(np.power, 2, -1, ValueError, id="numpy"),
    ],
)
def test_an_exception_from_a_borrowed_loop_reaches_the_caller(ufunc, good, bad, error, level):
    op = compile_op(ops.Ufunc(ufunc), ufunc.nin, level)
    x = np.full(400_000, good)
    # Some of these positions fall to a worker, and some to the caller.
    for position in range(0, x.size, 49_999):
        spoiled = x.copy()
        spoiled[position] = bad
        with scipy.special.errstate(all="raise"), pytest.raises(error):
            op(*[spoiled] * ufunc.nin)
    assert_array_equal(op(*[x] * ufunc.nin), ufunc(*[x] * ufunc.nin))
