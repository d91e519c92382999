"""The small language that every op is lowered to, and the only one that the compiler knows.

A rule builds core nodes much as it would compute with NumPy::

    shifted = np.exp(x - core.reduce(np.maximum, x, (1,)))
    return shifted / core.reduce(np.add, shifted, (1,))

Each constructor works out its result's shape and dtype, so running a rule on placeholders is also
type inference. There a length may be open (a `Dim`); in a compiled program all are ints.
"""

from megaops.core.dims import Dim, Length, Shape, broadcast_shapes, may_equal, normalize_axis, size_of, unify
from megaops.core.node import (
    Node,
    arange,
    cast,
    checked,
    const,
    copy,
    own_function,
    placeholder,
    result_type,
    strong,
    ufunc,
    where,
)
from megaops.core.ordering import arg_extreme, scan, sort, top_k
from megaops.core.reduction import reduce
from megaops.core.routines import gather, indices_along, matmul, scatter, take_along
from megaops.core.views import (
    along,
    broadcast_to,
    concat,
    expand_dims,
    eye,
    flip,
    full,
    index,
    reshape,
    squeeze,
    transpose,
    update,
)

__all__ = [
    "Dim",
    "Length",
    "Node",
    "Shape",
    "along",
    "arange",
    "arg_extreme",
    "broadcast_shapes",
    "broadcast_to",
    "cast",
    "checked",
    "concat",
    "const",
    "copy",
    "expand_dims",
    "eye",
    "flip",
    "full",
    "gather",
    "index",
    "indices_along",
    "matmul",
    "may_equal",
    "normalize_axis",
    "own_function",
    "placeholder",
    "reduce",
    "reshape",
    "result_type",
    "scan",
    "scatter",
    "size_of",
    "sort",
    "squeeze",
    "strong",
    "take_along",
    "top_k",
    "transpose",
    "ufunc",
    "unify",
    "update",
    "where",
]
