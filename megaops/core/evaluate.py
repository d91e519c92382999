"""Works out small values while compiling, so that shape arithmetic and constants fold away."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from megaops.core.dims import Dim, is_concrete, size_of
from megaops.core.node import CONCAT, CONST, MAP, REDUCE, RESHAPE, UPDATE, VIEW, Node

Array: TypeAlias = NDArray[Any]

_MAX_ELEMENTS = 256
# On floats, only functions that are correctly rounded: folding must give the bits that running would.
_EXACT = frozenset(
    "add subtract multiply divide negative absolute sqrt square reciprocal floor ceil trunc rint sign "
    "maximum minimum equal not_equal less less_equal greater greater_equal floor_divide remainder".split()
)
_ON_OPEN_LENGTHS = frozenset({np.add, np.subtract, np.multiply, np.floor_divide})


def positions_of(node: Node, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The index arrays that pick a view's or an update's region, which has this shape, from its base."""
    grid = np.indices(shape, sparse=True)
    zero = np.zeros(shape, np.intp)
    return tuple(
        sum((step * grid[axis] for axis, step in terms), zero + start) for start, terms in node.index_map
    )


def _map(node: Node, args: Sequence[Array]) -> Any:
    function = node.function
    if function.name == "copy":
        return args[0]
    if any(arg.dtype == object for arg in args):
        if function.name in ("cast", "check") and node.dtype.kind in "iu":
            return args[0]
        return (
            function.ufunc(*args) if function.ufunc in _ON_OPEN_LENGTHS and node.dtype.kind == "i" else None
        )
    if function.name == "cast":
        return args[0].astype(node.dtype) if args[0].dtype.kind != "c" else None
    if function.name == "check":
        return np.broadcast_to(args[0], node.shape) if args[1].all() else None
    if function.name == "is_used":
        return (args[0] != 0) | ~np.signbit(args[0])
    if function.name == "where":
        return np.where(*args)
    exact = all(dtype.kind in "biu" for dtype in (node.dtype, args[0].dtype)) or (
        function.name in _EXACT and args[0].dtype.kind == "f"
    )
    return function.ufunc(*args) if exact and function.ufunc and function.ufunc.nout == 1 else None


def evaluate_node(node: Node, args: Sequence[Array]) -> Array | None:
    """The value of one node from those of its arguments, if it is small and can be had exactly."""
    if not is_concrete(node.shape) or size_of(node.shape) > _MAX_ELEMENTS:
        return None
    result: Any = None
    with np.errstate(all="ignore"):
        if node.kind == MAP:
            result = _map(node, args)
        elif node.kind == VIEW:
            result = np.broadcast_to(args[0][positions_of(node, node.shape)], node.shape)
        elif node.kind == RESHAPE:
            result = args[0].reshape(node.shape)
        elif node.kind == CONCAT:
            result = np.concatenate(args, node.attr)
        elif node.kind == UPDATE:
            result = args[0].astype(np.result_type(*args))
            result[positions_of(node, args[1].shape)] = args[1]
        elif node.kind == REDUCE and node.dtype.kind in "biu":
            if args[0].dtype != object or node.attr in _ON_OPEN_LENGTHS:
                axes = tuple(axis for axis, n in enumerate(node.shape) if n == 1)
                result = node.attr.reduce(args[0], axes, np.result_type(args[0], node.dtype), keepdims=True)
    if result is None:
        return None
    result = np.asarray(result)
    return result if result.dtype == object and Dim in map(type, result.flat) else result.astype(node.dtype)


def evaluate(node: Node, known: dict[Node, Array | None]) -> Array | None:
    """The value of a node that depends on no input, or None. `known` remembers between calls."""
    pending = [node]
    while pending:
        top = pending[-1]
        if top.kind == CONST:
            known[top] = top.array
        elif top not in known:
            if not top.args or not is_concrete(top.shape) or size_of(top.shape) > _MAX_ELEMENTS:
                known[top] = None
            elif missing := list(itertools.filterfalse(known.__contains__, top.args)):
                pending += missing
                continue
            else:
                args = [value for arg in top.args if (value := known[arg]) is not None]
                known[top] = evaluate_node(top, args) if len(args) == len(top.args) else None
        pending.pop()
    return known[node]
