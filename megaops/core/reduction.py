"""Reductions, and the precision in which they accumulate."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from megaops.core.dims import Dim, size_of
from megaops.core.node import FLOAT32, FLOAT64, REDUCE, Node, cast, placeholder, strong
from megaops.core.views import full, reshape

# Up to this many terms, a running float32 total is about as good as a pairwise one.
_SHORT_SUM = 16


def reduce(function: np.ufunc, x: Node, axes: Iterable[int]) -> Node:
    """Folds `x` in its own dtype over non-negative `axes`, which stay with length 1.

    `function` must be associative and commutative, as the order is the compiler's to choose.
    """
    x, axes = strong(x), set(axes)
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    count = size_of(x.shape[axis] for axis in axes)
    if isinstance(count, Dim):
        return placeholder(shape, x.dtype)
    if count == 0:
        if function.identity is None:
            raise ValueError(
                f"{function.__name__} has no identity, so it cannot reduce an empty axis of {x.shape}"
            )
        return full(shape, np.array(function.identity).astype(x.dtype), x.dtype)
    if count == 1:
        # NumPy's sums start from +0.0.
        return x + 0 if function is np.add and x.dtype.kind in "fc" else x
    if function in (np.add, np.multiply) and x.dtype == np.float16:
        return cast(reduce(function, cast(x, FLOAT32), axes), x.dtype)
    if function is np.add and count > _SHORT_SUM:
        if x.dtype == FLOAT32:
            return cast(Node(REDUCE, (x,), function, shape, FLOAT64), FLOAT32)
        if x.dtype == np.complex64:
            return cast(reduce(function, cast(x, np.complex128), axes), x.dtype)
    return Node(REDUCE, (x,), function, shape, x.dtype)


def all_true(x: Node) -> Node:
    """As `np.all`."""
    return reshape(reduce(np.logical_and, cast(x, bool), range(x.ndim)), ())
