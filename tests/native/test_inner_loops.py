"""The exact loops, folds and copies of each instruction set, against NumPy."""

import itertools
import warnings

import numpy as np
import pytest

from megaops import _native
from tests.native.harness import (
    Copy,
    Fold,
    assert_same_bits,
    call,
    check_layouts,
    edge_values,
    fenced,
    find_loop,
    samples,
)
from tests.support.levels import ISAS

pytestmark = [pytest.mark.parametrize("isa", ISAS), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

DTYPES = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()
COMMON = "add subtract multiply negative absolute square maximum minimum sign"
COMPARISONS = "equal not_equal less less_equal greater greater_equal"
ROUNDING = "floor ceil trunc rint"
FLOAT = f"{COMMON} {COMPARISONS} {ROUNDING} divide sqrt reciprocal isnan isinf isfinite copysign"
INTEGER = f"{COMMON} {COMPARISONS} bitwise_and bitwise_or bitwise_xor invert"
LOGIC = "logical_and logical_or logical_xor logical_not"
UFUNCS = {"f4": FLOAT, "f8": FLOAT, "i4": INTEGER, "i8": INTEGER, "b1": LOGIC}
FOLDS = [
    "add.f4.f8",
    *(f"{op}.{t}.{t}" for op in ("add", "maximum", "minimum") for t in ("f4", "f8", "i4", "i8")),
    *(f"multiply.{t}.{t}" for t in ("f4", "f8")),
]


@pytest.mark.parametrize("dtype", UFUNCS)
def test_ufuncs_give_numpys_bits(isa, dtype):
    rng = np.random.default_rng(1)
    for name in UFUNCS[dtype].split():
        loop, ufunc = find_loop(f"{name}.{dtype}", isa), getattr(np, name)
        if loop is None and name in ROUNDING.split() and isa == "baseline":
            continue  # SSE2 cannot round
        print(name)
        check_layouts(loop, [samples(dtype, rng) for _ in range(ufunc.nin)], ufunc)
        edges = [x.ravel() for x in np.meshgrid(*[edge_values(dtype)] * ufunc.nin)]
        expected = ufunc(*edges)
        assert_same_bits(call(loop, edges, np.empty_like(expected)), expected, name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_where(isa, dtype):
    rng = np.random.default_rng(2)
    inputs = [samples(t, rng) for t in ("b1", dtype, dtype)]
    check_layouts(find_loop(f"where.{dtype}", isa), inputs, np.where)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_parts_of_complex_numbers(isa, dtype):
    x = samples(dtype, np.random.default_rng(3))
    check_layouts(find_loop(f"real.{dtype}", isa), [x], lambda z: z.real.copy())
    check_layouts(find_loop(f"imag.{dtype}", isa), [x], lambda z: z.imag.copy())


def astype(x, dtype):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return (x.view(np.uint8) != 0 if x.dtype == bool else x).astype(dtype)


@pytest.mark.parametrize("source", DTYPES)
def test_casts_match_astype(isa, source):
    rng = np.random.default_rng(4)
    for target in DTYPES:
        x = samples(source, rng)
        if x.dtype.kind in "fc" and np.dtype(target).kind in "iu":
            # NumPy's result for a float that does not fit depends on the platform.
            info, real = np.iinfo(target), x.real.astype(np.float64)
            x[~((real > info.min - 1.0) & (real < info.max + 1.0))] = 1
        print(target)
        check_layouts(find_loop(f"cast.{source}.{target}", isa), [x], lambda x, t=target: astype(x, t))


@pytest.mark.parametrize("source", ["f4", "f8"])
def test_floats_that_fit_no_integer_give_the_lowest(isa, source):
    x = np.tile(np.array([np.nan, np.inf, -np.inf, 2.0**63, -1e30], source), 15)
    for target in ("i4", "i8"):
        out = call(find_loop(f"cast.{source}.{target}", isa), [x], np.zeros(x.size, target))
        assert (out == np.iinfo(target).min).all()


@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_every_float16_and_every_tie_between_two(isa, wide):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    exact = halves.astype(wide)
    assert_same_bits(call(find_loop(f"cast.f2.{wide}", isa), [halves], np.empty_like(exact)), exact)
    ties = np.append((exact[1:] + exact[:-1]) / 2, np.array([65520, -65520], wide))
    x = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_same_bits(call(find_loop(f"cast.{wide}.f2", isa), [x], np.empty(x.size, "f2")), x.astype("f2"))


def test_unknown_names_find_nothing(isa):
    assert not _native.find_loop("add.f2", isa)
    assert not _native.find_fold("add.f4", isa)
    assert not _native.find_copy(3, isa)


def fold(name, isa, acc, x, first):
    """Folds the matrix `x` into `acc`, which broadcasts against it."""
    acc_row, acc_col = (step if n > 1 else 0 for n, step in zip(acc.shape, acc.strides, strict=True))
    function = Fold(_native.find_fold(name, isa))
    function(acc.ctypes.data, acc_row, acc_col, x.ctypes.data, x.strides[0], *x.shape, first)
    return acc


def exact_terms(op, dtype, shape, rng):
    """Values whose fold is the same in any order."""
    if op == "multiply":
        return rng.choice([1, -1, 2, 0.5], shape, p=[0.49, 0.49, 0.01, 0.01]).astype(dtype)
    if dtype[0] == "i":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return (rng.integers(1, 200, shape) * rng.choice([-1, 1])).astype(dtype)


@pytest.mark.parametrize("name", FOLDS)
def test_folds_in_every_direction(isa, name):
    op, dtype, acc_dtype = name.split(".")
    ufunc, rng = getattr(np, op), np.random.default_rng(5)
    widths = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 25, 32, 35, 50, 70, 131]
    shapes = [*itertools.product([1, 3, 19, 70], widths), (600, 3), (300, 9), (2, 1100), (18, 300)]
    for (rows, cols), axes, gap in itertools.product(shapes, [(), (0,), (1,), (0, 1)], [0, 1]):
        x = fenced(exact_terms(op, dtype, (rows, cols + gap), rng), 0, rng.random() < 0.7)[:, gap:]
        expected = ufunc.reduce(x, axes, acc_dtype, keepdims=True)
        for first in (True, False):
            padding = rng.integers(2)
            before = exact_terms(op, acc_dtype, np.add(expected.shape, (0, padding)), rng)
            acc = fenced(before, "out")
            fold(name, isa, acc[:, padding:], x, first)
            before[:, padding:] = expected if first else ufunc(before[:, padding:], expected)
            assert_same_bits(acc, before, f"{rows}x{cols} over {axes}, gap {gap}, first {first}")


@pytest.mark.parametrize("name", [name for name in FOLDS if ".f" in name])
def test_nan_wins_a_fold_wherever_it_sits(isa, name):
    _, dtype, acc_dtype = name.split(".")
    for size in (2, 3, 5, 8, 13, 37, 150):
        x = np.where(np.eye(size), np.nan, 1).astype(dtype)
        for shape in ((size, 1), (1, size)):
            assert np.isnan(fold(name, isa, np.zeros(shape, acc_dtype), x, True)).all()
            assert np.isnan(fold(name, isa, np.full(shape, np.nan, acc_dtype), np.ones_like(x), False)).all()


@pytest.mark.parametrize("name", ["add.f4.f4", "add.f4.f8", "add.f8.f8"])
def test_sums_start_from_positive_zero(isa, name):
    _, dtype, acc_dtype = name.split(".")
    for size in (1, 3, 5, 16, 200):
        for shape in ((size, 1), (1, size), (1, 1)):
            acc = fold(name, isa, np.ones(shape, acc_dtype), np.full((size, size), -0.0, dtype), True)
            assert_same_bits(acc, np.zeros_like(acc))


def test_a_rows_sum_does_not_depend_on_its_block(isa):
    for cols in (3, 4, 7, 30, 1000):
        x = np.random.default_rng(6).normal(size=(37, cols)).astype("f4")
        alone = [fold("add.f4.f4", isa, np.empty((1, 1), "f4"), row[None], True) for row in x]
        assert_same_bits(fold("add.f4.f4", isa, np.empty((37, 1), "f4"), x, True), np.vstack(alone))


def test_long_float32_sums_do_not_drift(isa):
    x = np.full((1 << 18, 3), 0.1, "f4")
    for name, shape in (("add.f4.f4", (1, 1)), ("add.f4.f8", (1, 1)), ("add.f4.f8", (1, 3))):
        acc = fold(name, isa, np.empty(shape, name[-2:]), x, True)
        np.testing.assert_allclose(acc, x.sum(dtype="f8") / acc.size, rtol=3e-7)


LAYOUTS = {
    "contiguous": lambda make, rows, cols: make(rows, cols),
    "padded": lambda make, rows, cols: make(rows, cols + 3)[:, 3:],
    "transposed": lambda make, rows, cols: make(cols, rows).T,
    "reversed": lambda make, rows, cols: make(rows, cols)[::-1, ::-1],
    "splat": lambda make, rows, cols: np.broadcast_to(make(rows, 1), (rows, cols)),
    "repeated": lambda make, rows, cols: np.broadcast_to(make(1, cols), (rows, cols)),
    **{
        f"stride {k}": lambda make, rows, cols, k=k: make(rows, (cols - 1) * k + 1)[:, ::k]
        for k in (2, 3, 4, 5)
    },
}


@pytest.mark.parametrize("itemsize", [1, 2, 4, 8, 16])
def test_copies_between_layouts(isa, itemsize):
    copy = Copy(_native.find_copy(itemsize, isa))
    rng = np.random.default_rng(7)
    noise = np.frombuffer(rng.bytes(1 << 18), f"V{itemsize}")
    shapes = [*itertools.product([1, 2, 5, 21], [1, 2, 3, 5, 8, 11, 16, 32, 37, 70]), (99, 3), (2, 600)]
    targets = ["contiguous", "padded", "transposed", "stride 2"]
    for (rows, cols), source, target in itertools.product(shapes, LAYOUTS, targets):
        at_end, canvases = rng.random() < 0.7, []

        def filled(*shape, at_end=at_end):
            return fenced(noise[: shape[0] * shape[1]].reshape(shape), 0, at_end)

        def blank(*shape, at_end=at_end, canvases=canvases):
            canvases.append(fenced(np.zeros(shape, noise.dtype), len(canvases) + 1, at_end))
            return canvases[-1]

        x, out = LAYOUTS[source](filled, rows, cols), LAYOUTS[target](blank, rows, cols)
        LAYOUTS[target](blank, rows, cols)[...] = x
        copy(out.ctypes.data, *out.strides, x.ctypes.data, *x.strides, rows, cols)
        assert canvases[0].tobytes() == canvases[1].tobytes(), f"{rows}x{cols}, {source} to {target}"
