"""Selecting, ranking, searching and convolving, where a table of ordinary samples does not reach."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import megaops
from megaops import ops
from tests.support.against_numpy import (
    assert_agrees,
    assert_agrees_when_open,
    assert_fails_alike,
    assert_same,
    cases,
)
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform
from tests.support.op_table import ranked


def extremes(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array(
            [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, np.finfo(dtype).smallest_subnormal], dtype
        )
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max], dtype)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "i8", "u8"])
def test_top_k_of_ties_and_extremes(dtype):
    x, op = np.random.default_rng(0).choice(extremes(dtype), (20, 40)), ops.TopK("value_idx_sorted")
    for k in (1, -1, 10, -10, 11, -11, -40):
        values, positions = ranked(x, k)
        assert_same(op(x, k), (values, positions.astype("i4")))


def test_top_k_across_threads():
    x = uniform(300, 1000)
    assert_array_equal(ops.TopK("value_idx_sorted")(x, -7)[1], np.argsort(-x)[:, :7])


def test_a_position_past_int32_is_refused():
    x = np.zeros(2**31 + 1, bool)  # The system gives it no memory until it is written.
    x[-1] = True
    with pytest.raises(OverflowError, match=r"Argmax.*int32"):
        ops.Argmax()(x)
    assert ops.Argmin()(x) == 0


def test_linspace_of_python_numbers_is_float32():
    assert_same(ops.Linspace()(0, 0.3, 4), np.linspace(0, 0.3, 4, dtype="f4"))


@cases(
    [
        lambda x: np.sum(np.cumsum(x[x > 0]) ** 2),
        lambda x: np.sum(x[np.nonzero(x > 0)] ** 2) + np.sum(np.sort(x[x[:, 0] < 0], 0)[:2] ** 3),
        lambda x: np.sum(np.sin(ops.Cumsum(0)(ops.CondTake()(x, x > 0)[0]))),
        lambda x: np.sum(np.convolve(x[:, 0], x[0]) ** 2) + np.correlate(x[1], x[:, 1], "same")[1],
        lambda x: np.partition(x, 1, 0)[1] @ x[0],
    ]
)
def test_the_graph_and_its_gradient_go_on(function, level):
    static = megaops.to_static(function, gopt_level=level)
    gradient = megaops.grad(static)
    for x in (uniform(4, 3), uniform(4, 3, seed=1), -abs(uniform(4, 3))):
        assert_close(static(x), function(x), 1e-12)
        assert_close(gradient(x), numeric_jacobian(function, [x]))
    assert static.get_traced_count() == 1


@pytest.mark.parametrize("dtype", ["f4", "i8", "u8"])
def test_searchsorted(dtype):
    def function(table, values):
        return np.searchsorted(table, values), table.searchsorted(values[:, None], "right")

    static, values = megaops.to_static(function, [megaops.InputSpec([None], dtype)]), extremes(dtype)
    for length in (0, 1, 2, 3, 7, 8, 37):
        table = np.sort(np.random.default_rng(length).choice(values, length))
        assert_same(static(table, values), function(table, values))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u8"])
@pytest.mark.parametrize("length", [16, 100, 3000])
def test_searchsorted_of_many_values(dtype, length):
    def function(table, values):
        return np.searchsorted(table, values), np.searchsorted(table, values, "right")

    static, rng = megaops.to_static(function), np.random.default_rng(length)
    evenly, with_ties = np.arange(length) * 3, rng.integers(0, length // 2, length)
    tables = [x.astype(dtype) for x in (evenly, with_ties, evenly + 2**62, rng.lognormal(9, 2, length))]
    for table in *tables, np.append(tables[0][1:], extremes(dtype)[-1]), np.ones(length, dtype):
        table = np.sort(table)
        near = [table, table + 1, table - 1, (table + 0.5).astype(dtype), extremes(dtype)]
        values = rng.choice(np.concatenate(near), 200_000)
        assert_same(static(table, values), function(table, values))


@cases(
    [
        lambda x: np.searchsorted(np.array([-1, 0, 3]), x / 2),
        lambda x: np.searchsorted(x[:, 0].astype("f4"), 2.0000000001),
        lambda x: np.searchsorted(-x[:, 0], [1, 4], sorter=np.argsort(-x[:, 0])),
        lambda x: np.partition(-x, 1, 0)[1],
        lambda x: np.partition(-x, [0, -1], None)[[0, -1]],
        lambda x: (-x).argpartition(-2)[:, -2],
        lambda x: (x.partition(1), x[:, 1])[1],
        lambda x: [np.convolve(x[:, 0], x[0], mode) for mode in ("full", "same", "valid")],
        lambda x: [np.correlate(x[:, 0], np.arange(4), mode) for mode in ("full", "same", "valid")],
        lambda x: [np.correlate(np.arange(4), x[:, 0], mode) for mode in ("full", "same", "valid")],
        lambda x: np.convolve(x[:, 0], 2),
        lambda x: np.convolve(x[:, 0], [np.inf, 1]),
    ]
)
def test_as_numpy_with_open_lengths(function):
    assert_agrees_when_open(function)


@pytest.mark.parametrize("dtypes", [("?", "?"), ("i1", "u1"), ("f2", "f2"), ("f4", "c8")])
def test_convolve_and_correlate(dtypes):
    def function(a, v):
        pairs = [(a[:n], v[:m]) for n, m in [(5, 2), (2, 5), (3, 4), (4, 4), (1, 1)]]
        choices = itertools.product(pairs, (np.convolve, np.correlate), ("full", "same", "valid"))
        return [combine(*pair, mode) for pair, combine, mode in choices]

    a, v = np.array([3, 0, -2, 5, 1]).astype(dtypes[0]), np.array([0, 4, 2, 7, 1]).astype(dtypes[1])
    v = v + np.complex64(2j) if v.dtype.kind == "c" else v
    assert_same(megaops.to_static(function)(a, v), function(a, v))


def test_kth_may_be_traced():
    assert_agrees(lambda x, k: np.partition(x, k)[k], *[[uniform(7), np.array(k)] for k in (0, 3, -1)])


@cases(
    [
        lambda x: np.partition(x, 3),
        lambda x: np.partition(x, 1.5),
        lambda x: np.argpartition(x, 1, kind="quick"),
        lambda x: np.searchsorted(x, 1),
        lambda x: np.searchsorted(x[0], 1, "middle"),
        lambda x: np.searchsorted(x[0], 1, sorter=[0, 1]),
        lambda x: np.searchsorted(x[0], 1, sorter=[3, 3, 3]),
        lambda x: np.convolve(x, x),
        lambda x: np.convolve(x[0], x[0, :0]),
        lambda x: np.correlate(x[0], x[0], "wide"),
    ]
)
def test_bad_arguments(function):
    assert_fails_alike(function, [uniform(2, 3)])
