"""Factorisations of stacks of float64 or complex128 matrices, by the loops behind `numpy.linalg`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.linalg import LinAlgError, _umath_linalg

from megaops.core.dims import Dim, Length, Shape, broadcast_shapes, is_concrete, may_equal, size_of, unify
from megaops.core.node import FLOAT64, DType, Fault, Node, arange, cast, checked, placeholder, ufunc, where
from megaops.core.reduction import all_true
from megaops.core.routines import Routine, call
from megaops.core.views import along, broadcast_to, expand_dims, eye, full

# These are NumPy's words, which callers may look for.
SINGULAR = Fault(LinAlgError, "Singular matrix")
_NOT_DEFINITE = Fault(LinAlgError, "Matrix is not positive definite")
NO_EIGENVALUES = Fault(LinAlgError, "Eigenvalues did not converge")
_NO_SVD = Fault(LinAlgError, "SVD did not converge")

_NOT_FINITE = Fault(LinAlgError, "Array must not contain infs or NaNs")
_NO_FIT = Fault(LinAlgError, "SVD did not converge in Linear Least Squares")

_SQUARE = (0, 0)
_COMPLEX128 = np.dtype(np.complex128)


def _run(
    name: str,
    args: Sequence[Node],
    lengths: Shape,
    results: Sequence[tuple[tuple[int, ...], DType]],
    fault: Fault | None = None,
    arg_axes: Sequence[tuple[int, ...]] = (_SQUARE,),
    works_on_copy: bool = False,
) -> tuple[Node, ...]:
    """`results` has the named axes and the dtype of each. Of an empty matrix they are zeros."""
    batch = broadcast_shapes(*(x.shape[: x.ndim - len(axes)] for x, axes in zip(args, arg_axes, strict=True)))
    types = [(batch + tuple(lengths[i] for i in axes), dtype) for axes, dtype in results]
    if not all(is_concrete(arg.shape) for arg in args):
        return tuple(placeholder(shape, dtype) for shape, dtype in types)
    if 0 in batch + lengths:
        return tuple(full(shape, 0, dtype) for shape, dtype in types)
    # An operand has one stride for each named axis, so a square's columns get a name that the loop ignores.
    named = [
        (axes[0], axes[0] + len(lengths)) if len(set(axes)) < len(axes) else axes
        for axes in (*arg_axes, *(axes for axes, _ in results))
    ]
    rows, columns = args[0].shape[-2:]
    routine = Routine(
        getattr(_umath_linalg, name),
        batch,
        lengths * 2,
        tuple(named),
        tuple(dtype for _, dtype in results),
        # The work is cubic, and each matrix is first copied and handed to a library.
        cost=(rows * columns * max(lengths) + 1000) / size_of(lengths * 2),
        fault=fault,
        threaded=True,
        works_on_copy=works_on_copy,
    )
    return call(routine, *args)


def _matrix_shape(x: Node) -> Shape:
    if x.ndim < 2:
        raise LinAlgError(f"takes matrices, which have at least two axes, not shape {x.shape}")
    return x.shape[-2:]


def _lengths_of(x: Node) -> Shape:
    """The rows, the columns, and the fewer of those."""
    m, n = _matrix_shape(x)
    return m, n, min(m, n) if is_concrete((m, n)) else m if m == n else Dim()


def _name_for(name: str, x: Node) -> str:
    """NumPy 2.0 has a gufunc for each of the two lengths that may be the shorter."""
    m, _, count = _lengths_of(x)
    return name if hasattr(_umath_linalg, name) else f"{name}_m" if count == m else f"{name}_n"


def order_of(x: Node) -> Length:
    """The length of a side of square matrices."""
    rows, columns = _matrix_shape(x)
    side = unify((rows,), (columns,))
    if side is None:
        raise LinAlgError(f"takes square matrices, not shape {x.shape}")
    return side[0]


def inverse(x: Node, raises: bool = True) -> Node:
    """Unless it `raises`, the inverse of a singular matrix is all NaN."""
    return _run("inv", [x], (order_of(x),), [(_SQUARE, x.dtype)], SINGULAR if raises else None)[0]


@functools.cache
def _factorises_for_no_columns() -> bool:
    """It depends on NumPy's LAPACK: the OpenBLAS of NumPy 2.0 returns at once."""
    try:
        np.linalg.solve(np.zeros((2, 2)), np.zeros((2, 0)))
    except LinAlgError:
        return True
    return False


def check_rows(a: Node, b: Node, rows: Length) -> None:
    if b.ndim < 2 or not may_equal(rows, b.shape[-2]):
        raise ValueError(f"b must have {rows} rows to go with a of shape {a.shape}, not shape {b.shape}")


def solve(a: Node, b: Node) -> Node:
    check_rows(a, b, order := order_of(a))
    (x,) = _run("solve", [a, b], (order, b.shape[-1]), [((0, 1), a.dtype)], SINGULAR, [_SQUARE, (0, 1)])
    if b.shape[-1] == 0 and 0 not in x.shape[:-1] and is_concrete(x.shape) and _factorises_for_no_columns():
        # With nothing to solve for, a singular matrix is still an error. The check keeps the loop alive.
        return checked(x, all_true(cast(inverse(a), bool) | True), *SINGULAR)
    return x


def cholesky(x: Node, upper: bool) -> Node:
    name = "cholesky_up" if upper else "cholesky_lo"
    return _run(name, [x], (order_of(x),), [(_SQUARE, x.dtype)], _NOT_DEFINITE)[0]


def determinant(x: Node) -> Node:
    order = order_of(x)
    return _run("det", [x], (order,), [((), x.dtype)])[0] if order else full(x.shape[:-2], 1, x.dtype)


def log_determinant(x: Node) -> tuple[Node, Node]:
    order = order_of(x)
    sign, logarithm = _run("slogdet", [x], (order,), [((), x.dtype), ((), FLOAT64)])
    return sign if order else full(sign.shape, 1, x.dtype), logarithm


def eigh(x: Node, upper: bool, vectors: bool) -> tuple[Node, ...]:
    name = ("eigh" if vectors else "eigvalsh") + ("_up" if upper else "_lo")
    results = [((0,), FLOAT64), (_SQUARE, x.dtype)]
    return _run(name, [x], (order_of(x),), results[: 1 + vectors], NO_EIGENVALUES)


def svd(x: Node, vectors: bool = True, full_matrices: bool = False) -> tuple[Node, ...]:
    """U, S and Vh, or without `vectors` S alone."""
    m, n, count = _lengths_of(x)
    stem, values = _name_for("svd", x), ((2,), FLOAT64)
    if not vectors:
        return _run(stem, [x], (m, n, count), [values], _NO_SVD, [(0, 1)])
    suffix, left, right = ("_f", (0, 0), (1, 1)) if full_matrices else ("_s", (0, 2), (2, 1))
    results = [(left, x.dtype), values, (right, x.dtype)]
    u, s, vh = _run(stem + suffix, [x], (m, n, count), results, _NO_SVD, [(0, 1)])
    if full_matrices and count == 0:
        return broadcast_to(eye(m, m, x.dtype), u.shape), s, broadcast_to(eye(n, n, x.dtype), vh.shape)
    return u, s, vh


def eig(x: Node, vectors: bool) -> tuple[Node, ...]:
    results = [((0,), _COMPLEX128), (_SQUARE, _COMPLEX128)][: 1 + vectors]
    order, x = order_of(x), checked(x, ufunc(np.isfinite, x), *_NOT_FINITE)
    return _run("eig" if vectors else "eigvals", [x], (order,), results, NO_EIGENVALUES)


def qr(x: Node, complete: bool) -> tuple[Node, Node]:
    m, n, count = lengths = _lengths_of(x)
    width = m if complete else count
    if not is_concrete(x.shape):
        return placeholder((*x.shape[:-1], width), x.dtype), placeholder((*x.shape[:-2], width, n), x.dtype)
    results = [((0, 1), x.dtype), ((2,), x.dtype)]
    packed, scales = _run(_name_for("qr_r_raw", x), [x], lengths, results, None, [(0, 1)], works_on_copy=True)
    name, axes = ("qr_complete", _SQUARE) if width > count else ("qr_reduced", (0, 2))
    (q,) = _run(name, [packed, scales], lengths, [(axes, x.dtype)], None, [(0, 1), (2,)])
    r = where(expand_dims(arange(width), [1]) <= arange(n), along(packed, x.ndim - 2, slice(width)), 0)
    return q if count else broadcast_to(eye(m, width, x.dtype), q.shape), r


def least_squares(a: Node, b: Node, cutoff: Node) -> tuple[Node, Node, Node]:
    """The solution, the rank and the singular values."""
    m, n, count = _lengths_of(a)
    check_rows(a, b, m)
    if b.shape[-1] == 0:
        _, rank, values = least_squares(a, full((m, 1), 0, b.dtype), cutoff)
        return full((n, 0), 0, b.dtype), rank, values
    results = [((1, 2), a.dtype), ((2,), FLOAT64), ((), np.dtype(np.int32)), ((3,), FLOAT64)]
    lengths, args = (m, n, b.shape[-1], count), [a, b, cast(cutoff, FLOAT64)]
    x, _, rank, values = _run(_name_for("lstsq", a), args, lengths, results, _NO_FIT, [(0, 1), (0, 2), ()])
    return x, rank, values
