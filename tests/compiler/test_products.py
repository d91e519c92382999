"""Our own matrix product, against NumPy. Small whole numbers make every sum exact, so results are equal."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import megaops
from megaops import core
from megaops.compiler.cpu import products
from tests.support.against_numpy import whole_numbers
from tests.support.layouts import read_only
from tests.support.levels import ISAS, using_isa

# Every count of leftover rows and columns, several parts of k, and several blocks of m and n.
SHAPES = [
    *((m, 5, n) for m, n in zip(range(1, 19), itertools.cycle([1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 48]))),
    (7, 1, 9),
    (1, 70, 130),
    (13, 401, 37),
    (11, 900, 6),
    (230, 512, 128),
    (400, 33, 210),
    # These are summed in parts.
    (40, 2048, 30),
    (17, 9001, 9),
    (100, 1543, 127),
]
LAYOUTS = {
    "C": lambda x: x,
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[..., ::-1, ::-1].copy()[..., ::-1, ::-1],
}


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("left", "right"), [("C", "C"), ("Fortran", "Fortran"), ("strided", "reversed")])
def test_products_of_inputs(isa, dtype, left, right):
    with using_isa(isa):
        for m, k, n in SHAPES:
            a, b = whole_numbers(dtype, m, k), whole_numbers(dtype, k, n)
            found = megaops.to_static(lambda a, b: a @ b)(LAYOUTS[left](a), LAYOUTS[right](b))
            np.testing.assert_array_equal(found, a @ b, f"{m} x {k} x {n}", strict=True)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_constant_weights_with_an_epilogue(isa, dtype):
    with using_isa(isa):
        for m, k, n in SHAPES:
            x, weights, bias = (
                whole_numbers(dtype, m, k),
                read_only(whole_numbers(dtype, n, k)),
                np.arange(n, dtype=dtype),
            )

            def layer(x, bias, weights=weights):
                return np.maximum(x @ weights.T + bias, 0)

            np.testing.assert_array_equal(
                megaops.to_static(layer)(x, bias), layer(x, bias), f"{m} x {k} x {n}"
            )


def test_batches_broadcast():
    a, b = whole_numbers("float32", 5, 1, 40, 33), whole_numbers("float32", 7, 33, 50)
    np.testing.assert_array_equal(megaops.to_static(np.matmul)(a, b), a @ b)


def test_nan_and_infinity_reach_only_their_own_row_and_column():
    a, b = np.ones((9, 20), "float32"), np.ones((20, 19), "float32")
    a[8, 3], b[5, 18] = np.nan, np.inf
    np.testing.assert_array_equal(megaops.to_static(lambda a, b: a @ b)(a, b), a @ b)


def test_a_row_does_not_depend_on_its_neighbours():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((500, 700), "float32"), rng.standard_normal((700, 200), "float32")
    product = megaops.to_static(lambda a, b: a @ b)
    np.testing.assert_array_equal(product(a, b)[37:40], product(a[37:40], b))


@pytest.mark.skipif(len(ISAS) == 1, reason="x86-64 without FMA leaves products to BLAS")
def test_weights_are_packed_once_for_all_lengths_and_freed_with_the_op():
    builder = megaops.ops.SubgraphBuilder("layer")
    builder.outputs(
        builder.apply(megaops.ops.MatrixMul(), [builder.input(), builder.apply_const(np.ones((64, 64)))])
    )
    op = builder.compile(2)
    gc.collect()
    before = set(products._packed)
    for length in (3, 30, 300):
        assert (op(np.ones((length, 64))) == 64).all()
    (new,) = set(products._packed) - before
    assert len(products._packed[new]) == 1
    del op, builder
    gc.collect()
    assert new not in products._packed


def test_packed_copies_stay_few_after_threads_have_added_some_at_once():
    weights, count = core.const(np.ones((4, 4))), products._MAX_VERSIONS + 1
    barrier = threading.Barrier(count, timeout=60)

    def pack(array, width):
        if width < count:
            barrier.wait()
        return array.copy()

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda width: products._packed_constant(weights, pack, width), range(count)))
    products._packed_constant(weights, pack, count)
    assert len(products._packed[id(weights.array)]) <= products._MAX_VERSIONS
