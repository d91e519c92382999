"""Small inputs on which array compilers tend to go wrong, each held to NumPy's answer at every level.

`CASES` has one of each kind of fault and `NEIGHBOURS` has more of the same kinds.
"""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import ops
from tests.support.layouts import unaligned
from tests.support.levels import compile_op
from tests.support.pitfalls import CASES, Case, cycle, ramp, rows_with_nan

SPECIAL = [nan, inf, -inf, 0.0, -0.0, -3.0, 2.25, 1e-30, 3e30]
INTEGERS = ("int8", "int16", "int32", "int64")
FLOATS = ("float16", "float32", "float64")


def all_pairs(values, dtype):
    with np.errstate(over="ignore"):
        values = np.array(values, dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def extremes(dtype):
    return [np.iinfo(dtype).min, -7, -1, 0, 1, 3, np.iinfo(dtype).max]


def transpose_in_place(x):
    y = x + 1
    y[:] = y.T
    y[1:] += y[::-1][1:]
    y -= y[0]
    return y


def scatter_from_itself(x, i):
    y = x * 2
    y[i] = y[: len(i)].copy()
    y[i] += y[-len(i) :]
    return y


NEIGHBOURS = {
    **{
        f"division_of_extreme_{dtype}": Case(
            lambda a, b: np.stack([a // b, a % b, np.fmod(a, b), a // -1, a // 2, a % -4, abs(a), a * b]),
            all_pairs(extremes(dtype), dtype),
        )
        for dtype in INTEGERS
    },
    **{
        f"shifts_past_the_width_of_{dtype}": Case(
            lambda a, b: np.stack([a << b, a >> b]), all_pairs([-5, 0, 1, 7, 8, 31, 32, 63, 64, 100], dtype)
        )
        for dtype in INTEGERS
    },
    **{
        f"{name}_{dtype}": Case(fn, all_pairs(SPECIAL, dtype), rtol=2e-3 if dtype == "float16" else 1e-6)
        for dtype in FLOATS
        for name, fn in {
            "special_division": lambda a, b: np.stack([a // b, a % b, a / b, a / 4, a / -0.0, 0 / a]),
            "special_powers": lambda a, b: np.stack([a**0, a**1, a**2, a**3, a**4, a**-1, 1**a, a**b]),
            "special_square_root": lambda a, b: a**0.5,
            "special_identities": lambda a, b: np.stack(
                [a * 1, a * -1, a - 0.0, a + b - b, -(a - b), a * b / b]
            ),
            "special_comparisons": lambda a, b: np.stack([a == a, ~(a < b), a >= b, a != b, a.astype(bool)]),
            "nan_in_extrema": lambda a, b: abs(np.stack([np.maximum(a, b), np.minimum(a, b), np.fmax(a, b)])),
            "signs_and_rounding": lambda a, b: np.stack([np.sign(a), np.ceil(a / 8), np.rint(a / 8), abs(a)]),
        }.items()
    },
    "weak_scalars_with_narrow_integers": Case(
        lambda x: (x * 3 + 100) // 7 - True, (cycle([127, -128, 50], "int8"),)
    ),
    "numpy_scalars_are_not_weak": Case(
        lambda x: x * np.float64(0.1), (cycle([1.5, 3.0], "float32"),), rtol=0
    ),
    "one_constant_at_two_precisions": Case(
        lambda a, b: a * 0.1 + b * 0.1, (cycle([3.0], "float32"), cycle([7.0])), rtol=1e-15
    ),
    "comparison_with_an_int_out_of_range": Case(
        lambda x: np.stack([x < 300, x == -1, x > -(2**70)]), (cycle([0, 255, 44], "uint8"),)
    ),
    "signed_against_unsigned": Case(
        lambda a, b: np.stack([a < b, a == b]),
        (cycle([-1, 2**63 - 1], "int64"), cycle([2**64 - 1], "uint64")),
    ),
    "casts_round_mid_expression": Case(
        lambda x: x.astype("float32").astype("float64") - x.astype("int8"),
        (cycle([0.1, -7.9, 99.3]),),
        rtol=0,
    ),
    "sums_of_narrow_integers_widen": Case(
        lambda x: np.stack([x.sum(), (x + x).sum(), (x > 0).sum()]), (cycle([127, 100, -3], "int8"),)
    ),
    "nan_down_columns": Case(
        lambda x: np.stack([x.max(axis=0), x.min(axis=0), x.argmin(axis=0)]), (rows_with_nan().T.copy(),)
    ),
    "nan_in_one_tile_of_many": Case(
        lambda x: np.stack([x.max(), x.min(), x.argmax()]),
        (np.where(np.arange(300_001) == 222_222, nan, 1.0),),
    ),
    "sums_of_negative_zeros": Case(
        lambda x: np.concatenate([x.sum(0), x.sum(1), x[:1].sum(0), x[:, :3].sum(1), x.max(0)]),
        (np.full((20, 35), -0.0),),
    ),
    "long_float32_mean_of_rows": Case(
        lambda x: x.reshape(2, -1).mean(axis=1), (cycle([0.1, 0.3, 0.7], "float32", n=1_000_000),), rtol=1e-5
    ),
    "long_float16_sum": Case(lambda x: x.sum(), (cycle([0.25], "float16", n=20_000),)),
    "float32_variance_far_from_zero": Case(
        lambda x: x.var(axis=0, ddof=1), ((4096 + ramp(64, 3) % 4).astype("float32"),), rtol=1e-5
    ),
    "float64_functions_at_extremes": Case(
        lambda x: np.stack(
            [np.exp(x), np.expm1(x), np.tanh(x), np.log(x), np.log1p(x), np.sin(x), np.cos(x)]
        ),
        (cycle([*SPECIAL, -800, -700, -1, 5e-324, 709.7, 710, 1e22, 1e300]),),
        rtol=1e-13,
    ),
    "empty_products_and_tests": Case(
        lambda x: np.concatenate([(x.T @ x)[0], x.all(axis=0), x.any(axis=0), x.mean(axis=0)]),
        (np.zeros((0, 3)),),
    ),
    "reshape_of_reversed_and_sliced": Case(
        lambda x: x[::-1, ::2].reshape(3, 4) + x[:, 3:].T.reshape(-1)[::-1].reshape(3, 4),
        (ramp(4, 6)[:, ::-1],),
    ),
    "swapped_and_strided": Case(
        lambda x, i: x[i].sum(axis=1) + x.max(),
        (ramp(4, 6).astype(">f8")[::-1, ::2], cycle([3, -4, 1], ">i4")),
    ),
    "misaligned_argument": Case(lambda x: (x * x).sum(axis=0) + x[1], (unaligned(ramp(5, 35)),)),
    "broadcast_view_reshaped_and_multiplied": Case(
        lambda x: x.reshape(7, 4) @ x, (np.broadcast_to(ramp(7), (4, 7)),)
    ),
    "overlapping_transposed_update": Case(transpose_in_place, (ramp(40, 40),)),
    "overlapping_scatter": Case(scatter_from_itself, (ramp(9), np.array([3, -1, 0, 1]))),
    "narrow_index_arrays": Case(
        lambda x, i, j: x[i] + x[j], (ramp(300), cycle([-128, -1, 127], "int8"), cycle([255, 0], "uint8"))
    ),
}


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("name", [*CASES, *NEIGHBOURS])
def test_case_matches_numpy(name, level):
    case = CASES.get(name) or NEIGHBOURS[name]
    copies = [arg.copy() for arg in case.args]
    with np.errstate(all="ignore"):
        expected = np.asarray(case.fn(*copies))
        result = np.asarray(megaops.to_static(case.fn, gopt_level=level)(*case.args))
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        assert_allclose(result, expected, rtol=case.rtol)
        assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))
    else:
        assert_array_equal(result, expected)
    for arg, copy in zip(case.args, copies, strict=True):
        assert_array_equal(arg, copy)


ROW_AND_SLICE = [(0, False, False, False, True), (1, True, True, False, False)]


@pytest.mark.parametrize("shape", [(3, 4), (3, 0)])
@pytest.mark.parametrize(
    ("op", "values", "good", "bad"),
    [
        (ops.Subtensor, [], -3, 9),
        (ops.SetSubtensor, [5.0], 2, -4),
        (ops.IncrSubtensor, [5.0], 2, 3),
        (ops.IndexingMultiAxisVec, [], np.array([0, 2]), np.array([0, 9])),
        (ops.IndexingSetMultiAxisVec, [5.0], np.array([0, 2]), np.array([0, 9])),
        (ops.IndexingIncrMultiAxisVec, [5.0], np.array([0, 2]), np.array([0, 9])),
    ],
)
def test_an_index_is_checked_even_if_it_selects_nothing(op, values, good, bad, shape, level):
    x, compiled = ramp(*shape), compile_op(op(ROW_AND_SLICE), 4 + len(values), level)
    assert_array_equal(compiled(x, *values, good, 1, 1), x if values else x[good, 1:1], strict=True)
    with pytest.raises(IndexError, match="out of bounds for an axis of length 3"):
        compiled(x, *values, bad, 1, 1)
