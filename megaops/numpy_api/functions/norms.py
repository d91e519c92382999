"""Vector and matrix norms."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Where
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import axes_of
from megaops.numpy_api.functions.common import as_inexact, root_of, without_axes
from megaops.numpy_api.functions.folding import reduce
from megaops.numpy_api.functions.linalg import svdvals
from megaops.numpy_api.functions.statistics import squared_magnitude
from megaops.trace.array import Traced, apply
from megaops.trace.concrete import made_real


def _extreme(sizes: Any, axes: tuple[int, ...], largest: bool) -> Any:
    if largest:
        return reduce(np.maximum, sizes, axes, keepdims=True, initial=0)
    return reduce(np.minimum, sizes, axes, keepdims=True)


def _vector_norm(x: Traced, axes: tuple[int, ...], order: Any, keepdims: Any) -> Any:
    if isinstance(order, str):
        raise ValueError(f"{order!r} is not an order of a vector norm")
    if order in (np.inf, -np.inf):
        return without_axes(_extreme(abs(x), axes, order > 0), axes, keepdims)
    if order is None or order == 2:
        return root_of(reduce(np.add, squared_magnitude(x), axes, keepdims=keepdims))
    dtype = np.finfo(x.dtype).dtype
    if order in (0, 1):
        return reduce(np.add, abs(x) if order else x != 0, axes, dtype, keepdims=keepdims)
    total = reduce(np.add, abs(x) ** float(order), axes, keepdims=keepdims)
    size = total ** np.reciprocal(order, dtype=dtype)
    return apply(Where(), size != 0, size, 0)


def _matrix_norm(x: Traced, axes: tuple[int, ...], order: Any, keepdims: Any) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, axes, 2, keepdims)
    if order in (2, -2, "nuc"):
        values, last = svdvals(np.moveaxis(x, axes, (-2, -1))), (x.ndim - 2,)  # type: ignore[type-var]
        if order == "nuc":
            result = reduce(np.add, values, last)
        else:
            result = without_axes(_extreme(values, last, order > 0), last)
        return apply(AddAxis(sorted(axes)), result) if keepdims else result
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError(f"{order!r} is not an order of a matrix norm")
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    sums = reduce(np.add, abs(x), summed, keepdims=True)
    return without_axes(_extreme(sums, (compared,), order > 0), axes, keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, order = as_inexact(x), made_real(ord, "the order of a norm")
    axes = axes_of(x, axis)
    if len(axes) == 1 or (axis is None and order is None):
        return _vector_norm(x, axes, order, keepdims)
    if len(axes) != 2:
        raise ValueError(f"a norm is over one axis or two, not {len(axes)}")
    return _matrix_norm(x, axes, order, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = as_inexact(x)
    return _vector_norm(x, axes_of(x, axis), made_real(ord, "the order of a norm"), keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
