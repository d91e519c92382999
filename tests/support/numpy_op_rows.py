"""The rows of the op table for the ops into which NumPy's and SciPy's functions are traced.

An input that must be regular, or of one particular dtype, is a literal.
"""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.linalg import LinAlgError
from scipy import linalg, sparse

from megaops import ops
from tests.support import image_references
from tests.support.rows import (
    REALS,
    Bad,
    Data,
    Row,
    Sample,
    always,
    data,
    floating,
    i32,
    real_floating,
    scalar,
    small,
)

POSITIONS = always("i8")
# As int8, these leave the result's dtype to the other operand.
DEFINITE = np.array([[4, 1, 0], [1, 3, -1], [0, -1, 5]], np.int8)
GENERAL = np.array(
    [[4, 1, 0, 1, 0], [2, 5, 1, 0, 1], [0, 1, 4, 2, 0], [1, 0, 1, 6, 1], [1, 2, 0, 1, 4]], np.int8
)
WAVE = np.sin(np.arange(37.0))
INDEXED = [(0, False, False, False, True)]


class Sorted(Data):
    def draw(self, dtype, rng):
        return np.sort(super().draw(dtype, rng))


def wide(x):
    return x.astype(np.float64)


def solver_rows():
    def banded(ab, b):
        return linalg.solve_banded((1, 2), wide(ab), b)

    def fitted(a, b, cutoff):
        x, _, rank, values = np.linalg.lstsq(wide(a), b, cutoff)
        return x, rank, values

    band = np.array([[0, 0, 1, 1], [0, 1, -1, 2], [5, 4, 6, 5], [1, 2, 1, 0]], np.int8)
    cutoff, zeros = np.array(1e-6), np.zeros((2, 2))
    return {
        "Solve": Row(
            [
                Sample(
                    ops.Solve(), [GENERAL, data(2, 5, 2)], lambda a, b: np.linalg.solve(wide(a), b), floating
                )
            ],
            [
                Bad(ops.Solve(), [zeros, data(2, 1)], LinAlgError, "Singular"),
                Bad(ops.Solve(), [data(2, 3), data(2, 1)], LinAlgError, "(2, 3)"),
                Bad(ops.Solve(), [data(2, 2), data(2)], ValueError, "(2,)"),
                Bad(ops.Solve(), [data(2, 2, 2), data(3, 2, 2)], ValueError, "broadcast"),
            ],
        ),
        "TriangularSolve": Row(
            [
                Sample(
                    ops.TriangularSolve(upper=True),
                    [GENERAL, data(5, 2)],
                    lambda a, b: np.linalg.solve(np.triu(wide(a)), b),
                    floating,
                )
            ],
            [
                Bad(ops.TriangularSolve(checked=True), [zeros, data(2, 1)], LinAlgError, "Singular"),
                Bad(ops.TriangularSolve(), [data(2, 2), data(3, 1)], ValueError, "(3, 1)"),
            ],
        ),
        "BandedSolve": Row(
            [Sample(ops.BandedSolve(1, 2), [band, data(4, 2)], banded, floating)],
            [
                Bad(ops.BandedSolve(), [zeros[:1], data(2, 1)], LinAlgError, "Singular"),
                Bad(ops.BandedSolve(1, 1), [data(2, 4), data(4, 1)], ValueError, "3 diagonals"),
                Bad(ops.BandedSolve(1, 1), [data(3, 4), data(3, 1)], ValueError, "4 rows"),
            ],
        ),
        "LeastSquares": Row(
            [
                Sample(
                    ops.LeastSquares(),
                    [GENERAL[:, :3], data(5, 2), cutoff],
                    fitted,
                    lambda dtype: [floating(dtype), np.dtype("i4"), real_floating(dtype)],
                )
            ],
            [
                Bad(ops.LeastSquares(), [data(3, 2), data(3), cutoff], ValueError, "(3,)"),
                Bad(ops.LeastSquares(), [data(3, 2), data(2, 1), cutoff], ValueError, "3 rows"),
                Bad(ops.LeastSquares(), [data(3, 2), data(3, 1), 1j], TypeError, "complex"),
            ],
        ),
        "PseudoInverse": Row(
            [
                Sample(ops.PseudoInverse(hermitian), [x, np.array(share)], np.linalg.pinv, always(x.dtype))
                for hermitian, x, share in [
                    (False, (GENERAL[:3] + 1j * GENERAL[2:]).astype("c8"), 1e-6),
                    (True, wide(DEFINITE), 0.5),
                ]
            ],
            [
                Bad(ops.PseudoInverse(), [data(3), cutoff], LinAlgError, "(3,)"),
                Bad(ops.PseudoInverse(True), [data(2, 3), cutoff], LinAlgError, "(2, 3)"),
                Bad(ops.PseudoInverse(), [data(2, 2), 1j], TypeError, "complex"),
                Bad(ops.PseudoInverse(), [data(2, 2), data(3)], ValueError, "(3,)"),
                Bad(ops.PseudoInverse(), [data(2, 2, 0), data(3)], ValueError, "(3,)"),
            ],
        ),
    }


def factor_rows():
    def row(op, reference, result, *bad):
        shapes = [Bad(op, [data(*shape)], LinAlgError, str(shape)) for shape in [(2,), (2, 3)]]
        return Row([Sample(op, [data(2, 3, 3)], reference, result)], [*shapes, *bad])

    def complex_floating(dtype):
        return np.promote_types(floating(dtype), "c8")

    def upper_cholesky(a):
        return np.linalg.cholesky(a, upper=True)

    return {
        "Cholesky": Row(
            [
                Sample(ops.Cholesky(), [DEFINITE], np.linalg.cholesky, always("f4")),
                Sample(ops.Cholesky(True), [np.triu(wide(DEFINITE))], upper_cholesky, always("f8")),
            ],
            [
                Bad(ops.Cholesky(), [-DEFINITE], LinAlgError, "positive definite"),
                Bad(ops.Cholesky(), [data(2, 3)], LinAlgError, "(2, 3)"),
            ],
        ),
        "QR": Row(
            [Sample(ops.QR(), [data(2, 4, 3)], np.linalg.qr, floating)],
            [Bad(ops.QR(), [data(3)], LinAlgError, "(3,)")],
        ),
        "Determinant": row(ops.Determinant(), np.linalg.det, floating),
        "LogDeterminant": row(
            ops.LogDeterminant(), np.linalg.slogdet, lambda dtype: [floating(dtype), real_floating(dtype)]
        ),
        "Eig": row(
            ops.Eig(),
            np.linalg.eig,
            complex_floating,
            Bad(ops.Eig(), [np.full((2, 2), np.nan)], LinAlgError, "NaN"),
        ),
        "Eigh": row(
            ops.Eigh(upper=True),
            partial(np.linalg.eigh, UPLO="U"),
            lambda dtype: [real_floating(dtype), floating(dtype)],
            Bad(ops.Eigh(mrrr=True), [data(2, 3)], LinAlgError, "(2, 3)"),
        ),
    }


def sparse_row():
    def by_rows(values, starts, columns, x, m):
        return (
            sparse.csr_array(
                (wide(values), columns.astype("i4"), starts.astype("i4")), (int(m), len(x))
            ).toarray()
            @ x
        )

    def bad(form, rows, columns, text, m=2, x=(2, 2), error=ValueError):
        return Bad(ops.SparseProduct(form), [data(2), rows, columns, data(*x), m], error, text)

    inputs = [np.array([2, -1, 1, 1], np.int8), i32(0, 2, 2, 4), i32(3, 0, 1, 3), small(4, 2), scalar(3)]
    return Row(
        [Sample(ops.SparseProduct(), inputs, by_rows, floating)],
        [
            bad("CSR", i32(0, 1, 2), i32(0, 2), "index 2"),
            bad("CSR", i32(0, 1, 9), i32(0, 1), "index 9"),
            bad("CSC", i32(0, 1), i32(0, 2, 1), "damaged"),
            bad("COO", i32(0, -1), i32(0, 1), "index -1"),
            bad("COO", i32(0, 1), i32(0), "(2, 1)"),
            bad("COO", i32(0, 1), i32(0, 1), "negative", m=-2),
            bad("COO", i32(0, 1), i32(0, 1), "(0, 2)", m=0),
            bad("COO", i32(0, 1), i32(0, 1), "(2, 0)", x=(0, 2)),
            bad("COO", i32(0, 1), i32(0, 1), "(5,)", x=(5,)),
            bad("COO", data(2), i32(0, 1), "float32", error=TypeError),
        ],
    )


def filter_gradient_row():
    op = ops.ConvolutionBackwardFilter(pad_h=1, stride_w=2)
    x, dy = small(1, 2, 3, 4), small(1, 2, 4, 2)
    return Row(
        [Sample(op, [x, dy, i32(2, 2, 2, 2)], partial(image_references.backward_filter, op), floating)],
        [
            Bad(op, [x, dy, i32(2, 2, 2)], ValueError, "4 axes"),
            Bad(op, [x, dy, i32(2, 3, 2, 2)], ValueError, "3 channels"),
            Bad(op, [x, dy, i32(2, 2, 3, 2)], ValueError, "dy has"),
        ],
        REALS,
    )


def python_arithmetic_row():
    def bad(function, operands, error, text):
        return Bad(ops.PythonArithmetic(function), operands, error, text)

    return Row(
        [
            Sample(
                ops.PythonArithmetic(np.subtract),
                [data(), data()],
                lambda x, y: x.item() - y.item(),
                lambda dtype: dtype if dtype.kind in "fc" else np.dtype("i8"),
            ),
            Sample(
                ops.PythonArithmetic(np.left_shift),
                [scalar(-3), scalar(40)],
                lambda x, n: int(x) << int(n),
                always("i8"),
            ),
        ],
        [
            bad(np.add, [data(2), 1], ValueError, "(2,)"),
            bad(np.divmod, [7, 2], ValueError, "divmod"),
            bad(np.square, [1 << 40], ValueError, "square"),
            bad(np.less, [1j, 2], TypeError, "complex"),
            bad(np.remainder, [1, 0], ZeroDivisionError, "zero"),
            bad(np.multiply, [1 << 40, 1 << 40], OverflowError, "int64"),
            bad(np.add, [1 << 70, 1], OverflowError, "int64"),
            bad(np.positive, [scalar((1 << 64) - 1, np.uint64)], OverflowError, "int64"),
            bad(np.floor_divide, [-(1 << 63), -1], OverflowError, "int64"),
            bad(np.left_shift, [1, 63], OverflowError, "int64"),
            bad(np.left_shift, [-1, 70], OverflowError, "int64"),
            bad(np.left_shift, [1, -1], ValueError, "negative"),
            bad(np.right_shift, [1, -1], ValueError, "negative"),
        ],
    )


def passing_rows():
    def requiring(make, error, *bad):
        return Row(
            [Sample(make("no"), [data(3), np.ones((2, 1), bool)], lambda x, ok: np.broadcast_to(x, (2, 3)))],
            [
                Bad(make("not in {1, 2}"), [data(2), np.array([True, False])], error, "not in {1, 2}"),
                Bad(make(""), [data(2), False], error, "does not hold"),
                Bad(make("no"), [data(2), np.ones(3, bool)], ValueError, "broadcast"),
                *bad,
            ],
        )

    return {
        "Expect": Row(
            [Sample(ops.Expect("x", [-1, 3], "int8"), [DEFINITE], np.copy, always("i1"))],
            [
                Bad(ops.Expect("x", [-1, 3]), [data(3, 2)], ValueError, "(3, 2)"),
                Bad(ops.Expect("x", [2], "int32"), [data(2)], TypeError, "float32"),
                Bad(ops.Expect("x", [], "int8"), [300], OverflowError, "int8"),
                Bad(ops.Expect("x", [], None), [1.0], ValueError, "needs a dtype"),
                Bad(ops.Expect("x", [2], weak=True), [data(2)], ValueError, "Python number"),
            ],
        ),
        "StopGradient": Row(
            [Sample(ops.StopGradient(), [data(2, 3)], np.copy)],
            [Bad(ops.StopGradient(), [data(2)] * 2, ValueError, "not 2")],
        ),
        "Where": Row(
            [Sample(ops.Where(), [WAVE > 0, data(2, 37), data(2, 1)], np.where)],
            [
                Bad(ops.Where(), [data(2), data(3), 0], ValueError, "broadcast"),
                Bad(ops.Where(), [True, scalar(1, np.uint8), 300], OverflowError, "uint8"),
            ],
        ),
        "Require": requiring(
            partial(ops.Require, False),
            ValueError,
            Bad(ops.Require(True, "by zero"), [data(2), False], ZeroDivisionError, "by zero"),
        ),
        "RequireInRange": requiring(ops.RequireInRange, OverflowError),
        "ComplexPart": Row(
            [
                Sample(ops.ComplexPart(), [data(37)], np.real, real_floating),
                Sample(ops.ComplexPart(True), [data(2, 3)], np.imag, real_floating),
            ],
            [Bad(ops.ComplexPart(), [1.0], TypeError, "float64")],
            "c",
        ),
    }


def folding_rows():
    def largest_at(x, values, indices):
        x = x.copy()
        np.maximum.at(x, indices, values)
        return x

    def unsuitable(make, *others):
        return [
            Bad(
                make(function),
                [data(3), *others],
                TypeError,
                f"{function.__name__} does not combine two float32",
            )
            for function in (np.sin, np.divmod, np.equal, np.bitwise_or)
        ]

    return {
        "Fold": Row(
            [
                Sample(ops.Fold(np.add, [2, 0]), [small(2, 3, 5)], lambda x: x.sum((0, 2), keepdims=True)),
                Sample(
                    ops.Fold(np.hypot, [0]),
                    [WAVE[None]],
                    partial(np.hypot.reduce, keepdims=True),
                    always("f8"),
                ),
            ],
            [
                *unsuitable(lambda function: ops.Fold(function, [0])),
                Bad(ops.Fold(np.subtract, [0]), [data(3)], ValueError, "not subtract"),
                Bad(ops.Fold(np.add, [0, 0]), [data(3)], ValueError, "[0, 0]"),
                Bad(ops.Fold(np.add, [1]), [data(3)], ValueError, "axis 1"),
                Bad(ops.Fold(np.maximum, [0]), [data(0)], ValueError, "empty"),
            ],
        ),
        "Scan": Row(
            [
                Sample(ops.Scan(np.maximum), [data(3, 5)], np.maximum.accumulate),
                Sample(ops.Scan(np.power, -1), [i32(-2, 3, 2)], np.power.accumulate, always("i4")),
            ],
            [
                *unsuitable(ops.Scan),
                Bad(ops.Scan(np.add), [data()], ValueError, "axis 0"),
                Bad(ops.Scan(np.power), [i32(2, 2, -1)], ValueError, "negative"),
            ],
        ),
        "UfuncAt": Row(
            [Sample(ops.UfuncAt(np.maximum, INDEXED), [data(4, 2), data(3, 2), i32(3, 0, -1)], largest_at)],
            [
                *unsuitable(ops.UfuncAt, data(3)),
                Bad(ops.UfuncAt(np.add, INDEXED), [data(3), data(), i32(3)], IndexError, "index 3"),
                Bad(ops.UfuncAt(np.multiply, INDEXED), [i32(1, 2), 1.5, i32(1)], TypeError, "float"),
                Bad(
                    ops.UfuncAt(np.power, INDEXED), [i32(1, 2), i32(2, -1), i32(1, 1)], ValueError, "negative"
                ),
            ],
        ),
    }


def position_rows():
    return {
        "ArgExtreme": Row(
            [
                Sample(
                    ops.ArgExtreme(-1, False), [data(2, 37)], lambda x: x.argmin(-1, keepdims=True), POSITIONS
                )
            ],
            [
                Bad(ops.ArgExtreme(), [data(0)], ValueError, "empty"),
                Bad(ops.ArgExtreme(), [data()], ValueError, "axis 0"),
            ],
        ),
        "Sort": Row(
            [
                Sample(ops.Sort(0), [data(9, 2)], partial(np.sort, axis=0)),
                Sample(ops.Sort(indices=True), [WAVE.round()], partial(np.argsort, kind="stable"), POSITIONS),
            ],
            [
                Bad(ops.Sort(), [data()], ValueError, "axis -1"),
                Bad(ops.Sort(), [data(3), 1], ValueError, "or neither"),
                Bad(ops.Sort(), [data(3), 1.0, 2], TypeError, "float"),
            ],
        ),
        "SearchSorted": Row(
            [
                Sample(
                    ops.SearchSorted(True),
                    [Sorted((9,)), data(2, 5)],
                    partial(np.searchsorted, side="right"),
                    POSITIONS,
                )
            ],
            [
                Bad(ops.SearchSorted(), [data(2, 2), data(2)], ValueError, "(2, 2)"),
                Bad(ops.SearchSorted(), [data(2), i32(1)], TypeError, "int32"),
            ],
            REALS,
        ),
        "Nonzero": Row(
            [Sample(ops.Nonzero(), [mask], np.flatnonzero, POSITIONS) for mask in (GENERAL > 1, GENERAL < 0)],
            [Bad(ops.Nonzero(), [data(2)] * 2, ValueError, "not 2")],
        ),
        "Arange": Row(
            [Sample(ops.Arange(), [scalar(n)], np.arange, POSITIONS) for n in (37, -2)],
            [
                Bad(ops.Arange(), [data()], TypeError, "float32"),
                Bad(ops.Arange(), [i32(1, 2)], ValueError, "one element"),
                Bad(ops.Arange(), [1 << 70], ValueError, "too big"),
            ],
        ),
        "Bits": Row(
            [
                Sample(ops.Bits(), [WAVE[:24].reshape(3, 8) > 0], np.packbits, always("u1")),
                Sample(
                    ops.Bits(True, True),
                    [np.array([1, 200, 77], np.uint8)],
                    lambda x: np.unpackbits(x[:, None], -1, bitorder="little"),
                    always("u1"),
                ),
            ],
            [
                Bad(ops.Bits(), [np.ones(7, bool)], ValueError, "(7,)"),
                Bad(ops.Bits(), [data(8)], TypeError, "float32"),
                Bad(ops.Bits(True), [3], TypeError, "int64"),
            ],
        ),
    }


def signal_rows():
    def overlapped(x):
        return sum(np.pad(window, (i, len(x) - 1 - i)) for i, window in enumerate(x))

    def correlated(x, w, start, count):
        return np.correlate(wide(x), wide(w), "full")[start + len(w) - 1 :][:count]

    pair, signal = [data(4), data(2)], np.ones(4, np.complex64)
    return {
        "Windows": Row(
            [Sample(ops.Windows(0, 3), [data(5, 2)], lambda x: sliding_window_view(x, 3, 0))],
            [
                Bad(ops.Windows(0, 4), [data(3)], ValueError, "does not fit"),
                Bad(ops.Windows(), [data()], ValueError, "axis -1"),
            ],
        ),
        "OverlapAdd": Row(
            [Sample(ops.OverlapAdd(), [small(4, 2)], overlapped)],
            [
                Bad(ops.OverlapAdd(), [data()], ValueError, "shape ()"),
                Bad(ops.OverlapAdd(1), [data(3, 2)], ValueError, "(3, 2)"),
                Bad(ops.OverlapAdd(), [data(0, 0)], ValueError, "negative"),
            ],
        ),
        "Correlate": Row(
            [
                Sample(ops.Correlate(), [x, x[:5], scalar(-2), scalar(38)], correlated, always(x.dtype))
                for x in (WAVE, WAVE.astype("f4"))
            ],
            [
                Bad(ops.Correlate(), [data(4), WAVE, 0, 1], TypeError, "float64"),
                Bad(ops.Correlate(), [data(2, 2), data(2), 0, 1], ValueError, "(2, 2)"),
                Bad(ops.Correlate(), [*pair, 0, -1], ValueError, "negative"),
                Bad(ops.Correlate(), [*pair, 0.5, 1], TypeError, "float"),
                Bad(ops.Correlate(), [*pair, scalar(1, np.uint8), 1], TypeError, "uint8"),
            ],
        ),
        "Fourier": Row(
            [
                Sample(
                    ops.Fourier("FFT"),
                    [small(6, 2), scalar(6), np.array(0.5)],
                    lambda x, n, factor: np.fft.fft(x, axis=0) * factor,
                ),
                Sample(
                    ops.Fourier("IRFFT", 1),
                    [small(2, 4), scalar(7), np.array(1 / 7)],
                    lambda x, n, _: np.fft.irfft(x, int(n)),
                    real_floating,
                ),
            ],
            [
                Bad(ops.Fourier(), [signal, 3, 1.0], ValueError, "3 points"),
                Bad(ops.Fourier("IRFFT"), [signal, 4, 1.0], ValueError, "4 points"),
                Bad(ops.Fourier(), [signal[:0], 0, 1.0], ValueError, "(0)"),
                Bad(ops.Fourier("RFFT"), [signal, 4, 1.0], TypeError, "complex64"),
                Bad(ops.Fourier(), [signal, 4, 1j], TypeError, "must be real"),
                Bad(ops.Fourier(), [signal, 4, data(2)], ValueError, "one element"),
            ],
            "c",
        ),
    }


NUMPY_OP_ROWS = {
    **solver_rows(),
    **factor_rows(),
    "SparseProduct": sparse_row(),
    "ConvolutionBackwardFilter": filter_gradient_row(),
    "PythonArithmetic": python_arithmetic_row(),
    **passing_rows(),
    **folding_rows(),
    **position_rows(),
    **signal_rows(),
}
