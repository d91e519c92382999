"""Control code gives NumPy's values on the interpreter, and the interpreter's bits in machine code."""

import copy

import numpy as np
import pytest

import megaops
from megaops import to_static
from tests.support.control import noise, same
from tests.support.levels import ISAS, using_isa
from tests.support.tiers import bits_of, compiled, opcodes_of, promoting_after
from tools.bench import kernel_workloads, loop_workloads

WORKLOADS = {**loop_workloads.LOOPS, **kernel_workloads.LOOPS}
FLOATS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.5,
    -3.5,
    1e-40,
    3e38,
    1e19,
    -1e19,
    90.0,
    -800.0,
    np.inf,
    -np.inf,
    np.nan,
]
ON_FLOATS = """add subtract multiply divide minimum maximum less greater_equal equal not_equal copysign power
    arctan2 remainder negative absolute sqrt reciprocal floor ceil trunc rint exp tanh log sin cos sign isnan
    signbit"""
ON_INTEGERS = """add subtract multiply floor_divide remainder minimum maximum less less_equal equal
    bitwise_and bitwise_or bitwise_xor left_shift right_shift negative absolute invert sign"""


def in_both_tiers(function, *args):
    interpreted = to_static(function)
    with promoting_after(1 << 62):
        expected = interpreted(*copy.deepcopy(args))
    assert bits_of(to_static(function, gopt_level=3)(*copy.deepcopy(args))) == bits_of(expected)
    return expected


def all_pairs(dtype):
    if np.dtype(dtype).kind == "f":
        return [x.ravel() for x in np.meshgrid(*[np.array(FLOATS, dtype)] * 2)]
    limits = np.iinfo(dtype)
    numbers = [limits.min, limits.max, limits.max - 1, 0, 1, 2, 7, 8, 31, 63, 64, 100, -1, -2, -7, -64]
    return [x.ravel() for x in np.meshgrid(*[np.array([n % 2**64 for n in numbers], "u8").astype(dtype)] * 2)]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i4", "i8", "u2", "u8"])
def test_each_function_in_single_turns_and_in_vectors(isa, dtype):
    ufuncs = [getattr(np, name) for name in (ON_FLOATS if dtype[0] == "f" else ON_INTEGERS).split()]

    def function(x, y, n):
        rows = [ufunc(*(x[:n], y[:n])[: ufunc.nin]) for ufunc in ufuncs]
        rows += [
            np.where(np.abs(x[:n]) < 100, x[:n], 0).astype(kind) for kind in ("i8", "i4", "f4", "f8", "?")
        ]
        return rows

    def looped(x, y, counts):
        rows = function(x, y, counts[0])
        for _ in range(counts[1]):
            rows = function(x, y, counts[0])
        return rows

    x, y = all_pairs(dtype)
    with using_isa(isa), np.errstate(all="ignore"):
        whole, short = (to_static(looped, gopt_level=level) for level in (3, 1))
        expected = function(x, y, len(x))
        found = whole(x, y, np.array([len(x), 1]))
        assert bits_of(found) == bits_of(short(x, y, np.array([len(x), 1])))
        for first in range(0, len(x), 7):
            few = [np.roll(values, -first) for values in (x, y)]
            part = [np.roll(row, -first)[:7] for row in found]
            assert (
                bits_of(whole(*few, np.array([7, 1])))
                == bits_of(short(*few, np.array([7, 1])))
                == bits_of(part)
            )
    for row, wanted in zip(found, expected, strict=True):
        assert row.dtype == wanted.dtype
        if row.dtype.kind == "f":
            np.testing.assert_allclose(row, wanted, 8 * np.finfo(row.dtype).eps, 1e-44)
        else:
            np.testing.assert_array_equal(row, wanted)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(name):
    workload = WORKLOADS[name]
    function = megaops.value_and_grad(workload.fn, workload.wrt) if workload.wrt else workload.fn
    found = in_both_tiers(function, *workload.args())
    if name in kernel_workloads.LOOPS:
        np.testing.assert_allclose(
            found[0] if workload.wrt else found, workload.fn(*workload.args()), 1e-7, 1e-9
        )


def folds(x, counts):
    out = np.zeros((len(counts), 5), x.dtype)
    for i in range(len(counts)):
        part = x[: counts[i]]
        out[i] = np.sum(part), np.max(part), np.min(part), part @ part[::-1], np.sum(part > 0)
    return out


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_folds_of_every_length(dtype):
    x, counts = (noise(0, 300) * 3).astype(dtype), np.arange(1, 300)
    np.testing.assert_allclose(in_both_tiers(folds, x, counts), folds(x, counts), 1e-5, 1e-4)
    assert "STRIPS" in opcodes_of(to_static(folds), x, counts)


def test_a_sum_that_the_user_spelt_out_keeps_its_order():
    def function(x):
        total = 0.0
        for value in x:
            total += np.sqrt(abs(value)) / value
        return total

    x = noise(0, 1003) * 10.0 ** np.random.default_rng(0).integers(-20, 20, 1003)
    assert in_both_tiers(function, x) == function(x)
    assert "STRIPS" in opcodes_of(to_static(function), x)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_folds_down_columns(dtype):
    def function(a, v, n):
        for k in range(n):
            v[k:] = (a[k:, k:].max(axis=0) + v[k:] @ a[k:, k:] + (a[:k, k:] @ a[k:, k:]).sum(axis=0)) % 7
        return v

    a, v = (np.rint(x * 3).astype(dtype) for x in (noise(0, 40, 40), noise(1, 40)))
    same(in_both_tiers(function, a, v, np.int64(40)), function(a, v, 40))


@pytest.mark.parametrize("level", [1, 3])
@pytest.mark.parametrize("bad", [0, 5, 64, 70, 199])
def test_an_error_in_a_strip_is_that_of_its_turn(level, bad):
    def function(x, picks, out):
        for i in range(len(picks)):
            out[i] = np.sqrt(x[picks[i]])

    picks, out = np.arange(200) % 9, np.zeros(200)
    picks[bad:] += 1000 + np.arange(200 - bad)
    with pytest.raises(IndexError, match=f"index {picks[bad]} is out of bounds for axis 0 with size 9"):
        to_static(function, gopt_level=level)(np.ones(9), picks, out)
    assert not out[bad:].any()


def test_a_run_changes_tiers_at_any_turn():
    def function(a, n):
        total = 0.0
        for i in range(n):
            for j in range(i):
                total = 0.5 * total + np.sum(a[j:] * a[: len(a) - j])
                a[j] = np.tanh(total)
        return total, a

    args = noise(0, 40), 36
    expected = in_both_tiers(function, *args)
    for patience in (0, 50, 400, 2000):
        with promoting_after(patience):
            runner, inputs, control = compiled(to_static(function), *copy.deepcopy(args))
            assert runner.run(inputs)[0] == expected[0] and control.nests


@pytest.mark.parametrize(("inner_count", "nest_count"), [(64, 1), (65, 65)])
def test_a_loop_with_too_many_inside_leaves_machine_code_to_those(inner_count, nest_count):
    def function(x, n):
        for _ in range(n):
            for step in iter(range(inner_count)):  # unrolled
                for _ in range(n):
                    x = 0.5 * x + step
        return x

    args = np.float64(1), np.array(3)
    runner, inputs, control = compiled(to_static(function, gopt_level=3), *args)
    assert runner.run(inputs)[0] == function(*args) and len(control.nests) == nest_count


def test_the_ranges_of_a_triangle_need_no_checks():
    def function(a):
        for k in range(len(a)):
            for i in range(k + 1, len(a)):
                for j in range(k + 1, len(a)):
                    a[i, j] -= a[i, k] * a[k, j] / a[k, k]

    assert not {"WRAP", "CHECK"} & {*opcodes_of(to_static(function), noise(0, 50, 50))}


def test_an_argument_grows_from_the_callers_memory():
    def function(x, n):
        x *= 2
        for i in range(n):
            x = np.concatenate([x, x[i : i + 1]])
        return x

    same(in_both_tiers(function, noise(0, 30), np.int64(5)), function(noise(0, 30), 5))
