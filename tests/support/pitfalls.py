"""Small inputs on which array compilers tend to go wrong, one of each kind of fault."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import inf, nan


@dataclass(frozen=True)
class Case:
    fn: Callable  # plain NumPy function of the args, with no Python branching on array values
    args: tuple  # NumPy arrays
    grad: tuple | None = (
        None  # if set, fn returns a scalar and these are the exact gradients, but for signs of zeros
    )
    rtol: float = 1e-6


def cycle(values, dtype="float64", n=67):
    """Repeat values to an odd length, so they reach both a vector loop and its scalar tail."""
    return np.tile(np.array(values, dtype), n // len(values) + 1)[:n].copy()


def ramp(*shape):
    """1.0, 2.0, 3.0, ... in the given shape."""
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


def rows_with_nan():
    x = -ramp(5, 35)
    x[0, 0] = x[1, 17] = x[2, 34] = x[3, 9] = x[3, 24] = nan
    return x


def fill_backwards(x, y):
    out = y * 10.0
    out[::-1, ::-2] += x[::-1, :3] * 3.0 - 1.0
    return out


def shift_in_place(x):
    y = x * x
    y[2:] = y[:-2]
    y[1:] += y[:-1]
    return y


def guarded_log(x, fallback):
    ok = x > 0
    return np.sum(np.where(ok, np.log(np.where(ok, x, 1.0)), fallback))


CASES: dict[str, Case] = {
    # A Python int or float must not widen float32 to float64.
    "python_scalars_stay_weak": Case(
        lambda x: (x**4 * 0.25 + 7) / 3,
        (cycle([0.5, -1.25, 3.0], "float32"),),
    ),
    # 1, 1.0 and True are equal in Python but promote differently, so they must not be merged.
    "equal_constants_of_different_types": Case(
        lambda i, m: np.stack([i + 1, i + 1.0, m + True, m + 1, i**2, i**2.0]),
        (cycle([127, -128, 12], "int8"), cycle([True, False], "bool")),
    ),
    # // and % round toward minus infinity, unlike C, and float // is not floor(a / b).
    "floor_divide_and_modulo_signs": Case(
        lambda a, b: np.stack([a // b, a % b, a // 4, a % 4, a // 0.1]),
        (cycle([-7, 7, -7, -12, 3], "int32"), cycle([3, -3, -3, -4, 5], "int32")),
    ),
    # Integer division by zero, and of the lowest int by -1, gives a value and does not trap.
    "integer_division_by_zero": Case(
        lambda a, b: np.stack([a // b, a % b]),
        (cycle([9, -9, 0, -(2**63), 14], "int64"), cycle([0, 0, 0, -1, 4], "int64")),
    ),
    # uint8 wraps at every step of a fused loop; a 0-d array, unlike a Python int, then widens it.
    "uint8_wraps_mid_expression": Case(
        lambda a, b, offset: (a + b) // 2 + offset,
        (cycle([200, 255, 3], "uint8"), cycle([90, 1, 8], "uint8"), np.array(-5, "int16")),
    ),
    # max and min must not skip NaN wherever it sits, and argmax points at the first NaN.
    "nan_in_max_min_argmax": Case(
        lambda x: np.stack([x.max(axis=1), x.min(axis=1), x.argmax(axis=1)]),
        (rows_with_nan(),),
    ),
    # The constants 0.0 and -0.0 must not be merged; x + 0.0 is not x, and 0.0 - x is not -x.
    "negative_zero_constant": Case(
        lambda x: np.stack([x * 0.0, x * -0.0, x + 0.0, x + -0.0, 0.0 - x, -x]),
        (cycle([0.0, -0.0, 6.0, -6.0, 0.5]),),
    ),
    # Identities of real numbers do not hold for NaN, infinity, zero or rounded sums.
    "algebra_that_floats_break": Case(
        lambda x: np.stack([x * 0, x - x, x / x, np.sqrt(x) ** 2, (x + 1e18) - 1e18]),
        (cycle([nan, inf, -inf, 0.0, -3.0, 2.25, 16.0]),),
    ),
    # One running float32 total, or one per vector lane, drifts far from the pairwise sum.
    "long_float32_sum": Case(
        lambda x: np.sum(x * 0.5),
        (cycle([0.1, 0.3, 0.7], "float32", n=1_500_001),),
        rtol=1e-5,
    ),
    # mean(x * x) - mean(x) ** 2 cancels to noise when the mean dwarfs the spread.
    "variance_far_from_zero": Case(
        lambda x: np.stack([x.var(axis=1), x.std(axis=1)]),
        (1e9 + np.sin(ramp(3, 50)),),
        rtol=1e-5,
    ),
    # Fast exp, expm1, tanh and sigmoid must saturate without NaN and stay accurate near zero.
    "exp_and_tanh_at_extremes": Case(
        lambda x: np.stack([np.exp(x), np.expm1(x), np.tanh(x), 1 / (1 + np.exp(-x))]),
        (cycle([-inf, -1e4, -120, -80, -1e-7, 1e-20, 50, 88.5, 120, 1e4, inf], "float32"),),
        rtol=1e-5,
    ),
    # A cheap range reduction loses the phase of a large angle, or leaves [-1, 1].
    "sin_of_large_angles": Case(
        lambda x: np.stack([np.sin(x), np.cos(x)]),
        (cycle([0.75, 54321.0, -2.5e6, 4e8, -7e11, 6e17, 2e33], "float32"),),
        rtol=1e-5,
    ),
    # Reducing an empty array still drops the axis, and an empty axis gives the identity.
    "reduce_empty_array": Case(
        lambda x: np.concatenate([(x + 1).sum(axis=0), x.sum(axis=1), x.prod(axis=0)]),
        (np.zeros((0, 3), "float32"),),
    ),
    # Negative strides, in an argument, a read or a write, are not contiguous memory.
    "negative_strides": Case(fill_backwards, (ramp(4, 6)[:, ::-1], ramp(4, 5)[::-1])),
    # reshape follows index order, not memory order, for transposed and Fortran-ordered arrays.
    "reshape_follows_index_order": Case(
        lambda c, f: (c.T.reshape(2, 3, 4) * 100 + f.reshape(2, 3, 4)).reshape(-1),
        (ramp(3, 8), np.asfortranarray(ramp(6, 4))),
    ),
    # Non-native byte order must be neither refused nor read as native bytes.
    "swapped_byte_order": Case(
        lambda x, n, y: x * n + y,
        (
            cycle([1.5, -2.0, 1e3], np.dtype("float32").newbyteorder()),
            cycle([1, 258], np.dtype("int16").newbyteorder()),
            cycle([0.25], "float32"),
        ),
    ),
    # A broadcast view has zero strides and more elements than the memory behind it.
    "broadcast_view_argument": Case(
        lambda row, col: (row * col).sum(axis=0) + row.mean() + col.sum(),
        (np.broadcast_to(ramp(7), (4, 7)), np.broadcast_to(ramp(4, 1), (4, 7))),
    ),
    # An update between overlapping slices reads the old values, not the ones just written.
    "overlapping_slice_update": Case(shift_in_place, (ramp(41),)),
    # Negative entries of an index array count from the end of their own axis.
    "negative_index_array": Case(
        lambda x, i: x[i, -2] * 100 + x[1, i],
        (ramp(4, 6), cycle([-1, 0, -4, 3, -2], "int64")),
    ),
    # The gradient of prod taken as prod / x is NaN at a zero; rows hold no, one and two zeros.
    "grad_prod_with_zeros": Case(
        lambda x: np.sum(np.prod(x, axis=1)),
        (np.array([[2.0, -3.0, 5.0], [4.0, 0.0, -7.0], [0.0, 6.0, 0.0]]),),
        grad=(np.array([[-15.0, 10.0, -6.0], [0.0, -28.0, 0.0], [0.0, 0.0, 0.0]]),),
    ),
    # n * x ** (n - 1) is 0 * inf for the constant term at x = 0; the slope is 3 - 4x + 1.5x^2.
    "grad_polynomial_at_zero": Case(
        lambda x: np.sum(np.array([7.0, 3.0, -2.0, 0.5]) * x[:, None] ** np.arange(4)),
        (np.array([0.0, -2.0, 1.0]),),
        grad=(np.array([3.0, 17.0, 0.5]),),
    ),
    # Gradients add up over repeated indices, including one element reached as 3 and as -1.
    "grad_repeated_indices": Case(
        lambda x, w: np.sum(x[np.array([1, 3, 1, -1, 1])] * w),
        (np.array([2.0, 3.0, 5.0, 7.0]), np.array([1.0, 2.0, 4.0, 8.0, 16.0])),
        grad=(np.array([0.0, 21.0, 0.0, 10.0]), np.array([3.0, 7.0, 3.0, 7.0, 3.0])),
    ),
    # Ties in maximum and max share the gradient evenly: not all to one, nor all to each.
    "grad_at_ties": Case(
        lambda a, b, c: np.sum(np.maximum(a, b)) + 6 * np.max(c),
        (np.array([4.0, 2.0, -1.0]), np.array([4.0, 5.0, -3.0]), np.array([8.0, 1.0, 8.0, 8.0])),
        grad=(np.array([0.5, 0.0, 1.0]), np.array([0.5, 1.0, 0.0]), np.array([2.0, 0.0, 2.0, 2.0])),
    ),
    # Each use of a broadcast value is summed back to its own shape before the uses are added.
    "grad_broadcast": Case(
        lambda s, col, row: np.sum(s * col * row + s) + s * s,
        (np.array(2.0), np.array([[1.0], [3.0]]), np.array([2.0, 5.0, -4.0])),
        grad=(np.array(22.0), np.array([[6.0], [6.0]]), np.array([8.0, 8.0, 8.0])),
    ),
    # where selects, so a guarded log has a finite gradient; multiplying by the mask gives NaN.
    "grad_through_guarded_where": Case(
        guarded_log,
        (np.array([4.0, 0.5, -2.0, -inf, nan]), np.array([3.0])),
        grad=(np.array([0.25, 2.0, 0.0, 0.0, 0.0]), np.array([3.0])),
    ),
}
