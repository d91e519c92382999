"""The runtime's own sorts, masks, dots and scatters, at the lengths and values where they change course."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from megaops import InputSpec, to_static
from tests.support.against_numpy import assert_same, whole_numbers
from tests.support.levels import ISAS, using_isa

LENGTHS = (1, 2, 7, 12, 13, 31, 32, 33, 64, 255, 256, 257, 1000, 9000)


@pytest.fixture(params=ISAS)
def isa(request):
    with using_isa(request.param):
        yield


@pytest.fixture(params=["programs", "control code"])
def compiled(request):
    """Decorates a function. With open specs, its lengths soon reach the routines at run time."""

    def decorate(function, *dtypes):
        return to_static(function, [InputSpec([None], dtype) for dtype in dtypes])

    def exactly(function, *dtypes):
        return lambda *args: to_static(function)(*args)

    return exactly if request.param == "programs" else decorate


def awkward_rows(dtype, n):
    rng, dtype = np.random.default_rng(n), np.dtype(dtype)
    if dtype.kind == "f":
        odd = np.array(
            [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal], dtype
        )
        spread = rng.normal(size=n).astype(dtype)
        close = (1 + rng.integers(0, n, n) * np.finfo(dtype).eps).astype(dtype)
    else:
        odd = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
        spread, close = rng.integers(*odd[:2], n, dtype), odd[1] - rng.integers(0, n, n).astype(dtype)
    ties, rising = rng.integers(0, 5, n).astype(dtype), np.sort(spread)
    mixed = [np.where(rng.random(n) < share, rng.choice(odd, n), close) for share in (0.02, 0.9)]
    return [spread, close, ties, *mixed, rising, rising[::-1], np.roll(rising, n // 3), np.ones(n, dtype)]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "i4", "i8", "u8"])
def test_argsort_is_stable(dtype, compiled):
    static = compiled(lambda x: np.argsort(x), dtype)
    for x in (x for n in LENGTHS for x in awkward_rows(dtype, n)):
        assert_same(static(x), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "u2"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_partition(dtype, share):
    for n in 255, 256, 1000, 9000:
        kth = int(share * (n - 1))
        static = to_static(lambda x, kth=kth: (np.partition(x, kth), np.argpartition(x, kth)))
        for x in awkward_rows(dtype, n):
            (values, positions), whole = static(x), np.sort(x)
            assert_array_equal(np.sort(positions), np.arange(n))
            for found in values, x[positions]:
                parts = np.split(found, [kth, kth + 1])
                assert_array_equal(np.concatenate([*map(np.sort, parts)]), whole)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_medians_and_quantiles(compiled):
    def function(x):
        return np.median(x), np.quantile(x, 0.9), np.percentile(x, [5, 20], method="lower")

    static = compiled(function, "f8")
    for x in (x for n in LENGTHS[-5:] for x in awkward_rows("f8", n)):
        for found, expected in zip(static(x), function(x), strict=True):
            np.testing.assert_allclose(found, expected, 1e-14)


def test_masks(isa, compiled):
    def function(mask, x):
        return np.count_nonzero(mask), np.flatnonzero(mask), x[mask], np.count_nonzero(mask[::2])

    static = compiled(function, "?", "f4")
    for n in (*LENGTHS, 20_000):
        for share in 0, 0.01, 0.5, 1:
            # Any byte but 0 is true.
            rng = np.random.default_rng(n)
            mask = (rng.integers(1, 256, n) * (rng.random(n) < share)).astype("u1").view(bool)
            assert_same(static(mask, x := np.arange(n, dtype="f4")), function(mask, x))


@pytest.mark.parametrize("order", ["big", "little"])
def test_bits(isa, order):
    def function(x):
        packed = [np.packbits(x > 99, axis, order) for axis in (None, 0, 1)]
        return *packed, np.unpackbits(x, 0, bitorder=order), np.unpackbits(x, 1, -3, order)

    for n in LENGTHS[:-2]:
        x = np.random.default_rng(n).integers(0, 256, (3, n), "u1")
        assert_same(to_static(function)(x), function(x))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_correlation(isa, dtype, compiled):
    def function(a, v):
        return [np.correlate(a, v, mode) for mode in ("full", "same", "valid")], np.convolve(v[::-1], a[::2])

    static = compiled(function, dtype, dtype)
    for n, m in [(1, 1), (9, 2), (2, 9), (33, 33), (100, 7), (257, 64), (64, 257), (3000, 1100)]:
        a, v = whole_numbers(dtype, n), whole_numbers(dtype, m + 1)[1:]
        assert_same(static(a, v), function(a, v))


def test_an_infinity_reaches_only_the_terms_that_it_is_in(isa):
    a, v = np.ones(100), np.ones(20)
    a[0], v[-1] = np.inf, np.inf
    assert_same(to_static(lambda a, v: np.convolve(a, v))(a, v), np.convolve(a, v))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_matrices_times_vectors(isa, dtype, level):
    def function(a, x, y):
        return a @ x, y @ a, x @ x, (a * a).sum(0), (a * a).sum(1), np.vdot(a, a), a[::-1, ::2] @ x[::2]

    def apart(*args):
        return tuple(
            to_static(lambda *args, k=k: function(*args)[k], gopt_level=level)(*args) for k in range(7)
        )

    for m, n in [(1, 1), (3, 5), (5, 67), (9, 300), (67, 9), (35, 1100), (700, 600)]:
        args = whole_numbers(dtype, m, n), whole_numbers(dtype, n), whole_numbers(dtype, m)
        assert_same(to_static(function, gopt_level=level)(*args), function(*args))
        assert_same(apart(*args), function(*args))


@pytest.mark.parametrize("shape", [(3000, 70), (70, 3000), (5, 4)])
def test_a_matrix_times_its_transpose_is_symmetric(shape):
    a = np.random.default_rng(0).normal(size=shape)[:, :500]
    for found, expected in zip(
        to_static(lambda a: (a.T @ a, a[:99] @ a[:99].T))(a), (a.T @ a, a[:99] @ a[:99].T), strict=True
    ):
        assert_array_equal(found, found.T)
        np.testing.assert_allclose(found, expected, 1e-11, 1e-11)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "i8", "f8", "c16"])
def test_gathers_and_scatters(dtype, compiled):
    def function(x, where):
        added, put, rows = np.zeros(9, x.dtype), np.zeros(9, x.dtype), np.zeros((9, 2), x.dtype)
        np.add.at(added, where, x)
        np.maximum.at(rows, where, x[:, None])
        put[where] = x
        return added, put, rows, rows[where], rows.T[:, where], np.bincount(where % 9), rows[[0, 3, 6]]

    static = compiled(function, dtype, "i8")
    for n in LENGTHS:
        x, where = whole_numbers(dtype, n), np.random.default_rng(n).integers(-9, 9, n)
        assert_same(static(x, where), function(x, where))
    for wrong in 9, -10:
        where[-1] = wrong
        with pytest.raises(IndexError, match="out of bounds"):
            static(x, where)
