"""The LAPACK functions that only SciPy has."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from megaops.core.dims import is_concrete, may_equal
from megaops.core.lapack import NO_EIGENVALUES, SINGULAR, check_rows, order_of
from megaops.core.node import Node, placeholder
from megaops.core.routines import Routine, call
from megaops.core.views import moved

# For each row of a matrix, as in symmetric_eigen.c.
_EIGEN_WORK_BYTES = 66 * 16 + 24 * 8 + 12 * 4
_MRRR = {"f": "ssyevr", "d": "dsyevr", "F": "cheevr", "D": "zheevr"}


@functools.cache
def _address_in_scipy(name: str) -> int:
    from scipy.linalg import cython_lapack

    capsule, api = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    if not (signature := signature_of(capsule)).count(b" int *"):
        raise TypeError(f"SciPy's {name} must take 32-bit integers, not be {signature.decode()}")
    return pointer_in(capsule, signature)


def solve_banded(diagonals: Node, b: Node, lower: int, upper: int) -> Node:
    """For float64 or complex128."""
    if diagonals.ndim != 2 or b.ndim != 2 or not may_equal(diagonals.shape[0], lower + upper + 1):
        raise ValueError(
            f"takes {lower + upper + 1} diagonals and a matrix, not shapes {diagonals.shape} and {b.shape}"
        )
    check_rows(diagonals, b, order := diagonals.shape[1])
    if not is_concrete(diagonals.shape + b.shape):
        return placeholder((order, b.shape[1]), b.dtype)
    if 0 in b.shape:
        return b
    lines, size, letter = 2 * lower + upper + 2 + b.shape[1], b.dtype.itemsize, "dz"[b.dtype.kind == "c"]
    if order * lines > np.iinfo(np.int32).max:
        raise ValueError(f"a banded system of order {order} is too large for LAPACK")
    routine = Routine(
        "banded",
        (),
        (*diagonals.shape, b.shape[1]),
        ((0, 1), (1, 2), (1, 2)),
        (b.dtype,),
        cost=50.0,
        parameters=(*(_address_in_scipy(letter + name) for name in ("gbsv", "gtsv")), lower, upper, size),
        scratch_bytes=order * lines * size,
        fault=SINGULAR,
        threaded=True,
        contiguous=(),
    )
    return call(routine, diagonals, b)[0]


def eigh_by_mrrr(x: Node, upper: bool) -> tuple[Node, ...]:
    """In the precision of `x`, as the signs depend on that. Its lengths are known, and not 0."""
    order, size = order_of(x), x.dtype.itemsize
    routine = Routine(
        "symmetric_eigen",
        x.shape[:-2],
        (order, order),
        ((0, 1), (0,), (0, 1)),
        (np.finfo(x.dtype).dtype, x.dtype),
        cost=order + 1000 / order**2,
        parameters=(_address_in_scipy(_MRRR[x.dtype.char]), upper, size, x.dtype.kind == "c"),
        scratch_bytes=order * (order * size + _EIGEN_WORK_BYTES),
        fault=NO_EIGENVALUES,
        threaded=True,
        contiguous=(),
    )
    values, rows = call(routine, x)
    return values, moved(rows, x.ndim - 1, x.ndim - 2)
