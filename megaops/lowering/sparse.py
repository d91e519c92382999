"""The product of a sparse matrix and a dense one."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import SparseProduct
from megaops.core import Node
from megaops.core.dims import is_concrete
from megaops.core.node import Fault
from megaops.core.routines import Routine, call
from megaops.lowering.promotion import promote_to_float
from megaops.lowering.registry import Context, rule

_DAMAGED = Fault(
    ValueError,
    "the sparse matrix is damaged: it holds the index {value}, which must be below {limit} and not negative",
)
# For each stored element and each column of the dense matrix.
_COST = 16


@rule(SparseProduct, inputs=5)
def sparse_product(
    op: SparseProduct, context: Context, values: Node, rows: Node, columns: Node, x: Node, row_count: Node
) -> Node:
    form, m = op.format.name, context.integer(row_count)
    if (values.ndim, rows.ndim, columns.ndim, x.ndim) != (1, 1, 1, 2):
        shapes = f"{values.shape}, {rows.shape}, {columns.shape} and {x.shape}"
        raise ValueError(f"takes three vectors and a matrix, not shapes {shapes}")
    if is_concrete([m]) and m < 0:
        raise ValueError(f"the number of rows must not be negative, but is {m}")
    if rows.dtype.kind != "i" or columns.dtype.kind != "i":
        raise TypeError(f"indices must be signed integers, not {rows.dtype} and {columns.dtype}")
    (stored,), (n, k), result_dtype = values.shape, x.shape, promote_to_float([values, x])
    wanted = m + 1 if form == "CSR" else stored, n + 1 if form == "CSC" else stored
    if core.unify(rows.shape + columns.shape, wanted) is None:
        raise ValueError(f"{form} needs indices of lengths {wanted}, not {rows.shape + columns.shape}")
    if not is_concrete((m, stored, n, k, *rows.shape, *columns.shape)):
        return core.placeholder((m, k), result_dtype)
    if stored and 0 in (m, n):
        raise ValueError(f"a sparse matrix of shape {(m, n)} has no place for {stored} stored values")
    if 0 in (stored, k):
        return core.full((m, k), 0, result_dtype)
    dtype, index_dtype = (
        np.promote_types(result_dtype, np.float32),
        np.result_type(rows.dtype, columns.dtype, "i4"),
    )
    values, x = core.cast(values, dtype), core.cast(x, dtype)
    rows, columns = core.cast(rows, index_dtype), core.cast(columns, index_dtype)
    if form == "CSR":
        operands = values, columns, x, core.index(rows, [slice(-1)]), core.index(rows, [slice(1, None)])
        routine = Routine("sparse_rows", (m,), (stored, n, k), ((0,), (0,), (1, 2), (), (), (2,)), (dtype,))
    else:
        operands, lengths = (values, rows, x, columns), (stored, n, k, *columns.shape, m)  # type: ignore[assignment]
        routine = Routine("sparse_scatter", (), lengths, ((0,), (0,), (1, 2), (3,), (4, 2)), (dtype,))
    routine = routine._replace(
        function=f"{routine.function}.{dtype.str[1:]}",
        cost=_COST * (stored + m) * k / core.size_of(routine.batch + routine.lengths),
        parameters=(index_dtype.itemsize, form == "CSC"),
        fault=_DAMAGED,
        contiguous=((0, 0), (1, 0), *[(2, 1)] * (k == 1), *[(3, 3)] * (form != "CSR")),
    )
    return core.cast(call(routine, *operands)[0], result_dtype)
