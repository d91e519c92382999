"""Products of SciPy's sparse matrices with dense arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from megaops._opdef import SparseProduct
from megaops.scipy_api.registry import is_in
from megaops.trace.array import apply, cast, lift, reshaped
from megaops.trace.refusals import refusal

_CLASSES = [f"{form}_{kind}" for form in ("csr", "csc", "coo") for kind in ("array", "matrix")]
# By format: the attributes with its rows and its columns, and the format that those give the transpose in.
_FORMATS = {
    "csr": ("indptr", "indices", "csc"),
    "csc": ("indices", "indptr", "csr"),
    "coo": ("row", "col", "coo"),
}


def is_product(kind: type, method: str) -> bool:
    name = kind.__name__
    methods = (
        "__matmul__",
        "__rmatmul__",
        "dot",
        *(("__mul__", "__rmul__") if name.endswith("matrix") else ()),
    )
    return name in _CLASSES and method in methods and is_in("scipy.sparse", name, kind)


def product(kind: type, matrix: Any, dense: Any, is_on_the_right: bool) -> Any:
    """`matrix` stands for an instance of `kind`."""
    form, values, x = kind.__name__[:3], matrix.data, lift(dense)
    dtype = np.result_type(values.dtype, x.dtype)
    if len(matrix.shape) != 2 or x.ndim not in (1, 2) or dtype.char not in "fdFD":
        raise refusal("a sparse product is traced for a matrix, and a vector or a matrix of floats")
    (m, n), (rows, columns) = (
        map(operator.index, matrix.shape),
        (getattr(matrix, name) for name in _FORMATS[form][:2]),
    )
    if is_on_the_right:
        form, rows, columns, m, n, x = _FORMATS[form][2], columns, rows, n, m, x.T
    if kind.__name__ == "coo_array" and m == 1:
        raise refusal("SciPy's versions differ in the shape of this product")
    block = reshaped(cast(x, dtype), (n, x.shape[1] if x.ndim == 2 else 1))
    result = apply(SparseProduct(form.upper()), cast(values, dtype), rows, columns, block, m)
    return reshaped(result, (m,)) if x.ndim == 1 else result.T if is_on_the_right else result
