"""Prints and checks a list of core nodes, as a pass takes or leaves it.

%0 = input 0 : float32[3, 4]
%1 = map exp (%0) : float32[3, 4]
%2 = reduce add (%1) : float32[3, 1]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from megaops.core.dims import Shape, broadcast_shapes, is_concrete, size_of
from megaops.core.index_map import IndexMap
from megaops.core.node import (
    CONCAT,
    CONST,
    INPUT,
    MAP,
    REDUCE,
    RESHAPE,
    RESULT,
    ROUTINE,
    UPDATE,
    VIEW,
    Function,
    Node,
)
from megaops.core.routines import Routine


def _detail(attr: object) -> str:
    if isinstance(attr, np.ndarray):
        return str(attr.tolist()) if attr.size <= 8 else "..."
    if isinstance(attr, Function):
        return attr.name
    named = attr.function if isinstance(attr, Routine) else attr
    return "" if named is None else str(getattr(named, "__name__", named))


def format_nodes(nodes: Sequence[Node]) -> str:
    numbers = {node: f"%{number}" for number, node in enumerate(nodes)}
    lines = []
    for node in nodes:
        args = f"({', '.join(numbers.get(arg, '?') for arg in node.args)})" if node.args else ""
        words = numbers[node], "=", node.kind, _detail(node.attr), args, f": {node.dtype}{list(node.shape)}"
        lines.append(" ".join(filter(None, words)))
    return "\n".join(lines)


def _stays_within(index_map: IndexMap, shape: Shape, base: Shape) -> bool:
    if len(index_map) != len(base):
        return False
    for (start, terms), length in zip(index_map, base, strict=True):
        reaches = [step * (shape[axis] - 1) for axis, step in terms]
        lowest, highest = (start + sum(clip(reach, 0) for reach in reaches) for clip in (min, max))
        if 0 not in shape and not 0 <= lowest <= highest < length:
            return False
    return True


def _is_const(node: Node) -> bool:
    return isinstance(node.array, np.ndarray) and (node.array.shape, node.array.dtype) == (
        node.shape,
        node.dtype,
    )


def _is_map(node: Node, *args: Node) -> bool:
    function = node.function
    return (
        isinstance(function, Function)
        and (function.ufunc is None or function.ufunc.nin == len(args))
        and node.dtype == function.results[function.pick]
        and node.shape == broadcast_shapes(*(arg.shape for arg in args))
    )


def _is_view(node: Node, base: Node) -> bool:
    return node.dtype == base.dtype and _stays_within(node.index_map, node.shape, base.shape)


def _is_reshape(node: Node, base: Node) -> bool:
    return node.attr is None and node.dtype == base.dtype and size_of(node.shape) == size_of(base.shape)


def _is_reduce(node: Node, x: Node) -> bool:
    lengths = zip(node.shape, x.shape, strict=True)
    return (
        isinstance(node.attr, np.ufunc)
        and (node.dtype.kind == x.dtype.kind or x.dtype == bool)
        and all(n in (1, m) for n, m in lengths)
    )


def _is_concat(node: Node, *pieces: Node) -> bool:
    axis = node.attr
    joined = sum(piece.shape[axis] for piece in pieces)
    types = {((*x.shape[:axis], joined, *x.shape[axis + 1 :]), x.dtype) for x in pieces}
    return types == {(node.shape, node.dtype)}


def _is_update(node: Node, base: Node, value: Node) -> bool:
    alike = node.shape == base.shape and node.dtype == base.dtype == value.dtype
    return alike and _stays_within(node.index_map, value.shape, base.shape)


def _is_routine(node: Node, *args: Node) -> bool:
    routine = node.routine
    if not isinstance(routine, Routine) or node.dtype != routine.dtypes[0]:
        return False
    if routine.target is not None:
        return node.shape == args[0].shape and len(routine.axes) == len(args)
    return len(routine.axes) == len(args) + len(routine.dtypes) and node.shape == routine.shape_of(len(args))


def _is_result(node: Node, first: Node) -> bool:
    shape = first.routine.shape_of(len(first.args) + node.attr)
    return node.attr > 0 and (node.shape, node.dtype) == (shape, first.routine.dtypes[node.attr])


_CHECKS: dict[str, Callable[..., bool]] = {
    INPUT: lambda node: type(node.attr) is int,
    CONST: _is_const,
    MAP: _is_map,
    VIEW: _is_view,
    RESHAPE: _is_reshape,
    REDUCE: _is_reduce,
    CONCAT: _is_concat,
    UPDATE: _is_update,
    ROUTINE: _is_routine,
    RESULT: _is_result,
}


def _problem_with(node: Node, earlier: set[Node]) -> str | None:
    if node in earlier:
        return "is listed twice"
    if not earlier.issuperset(node.args):
        return "comes before one of its arguments"
    if not is_concrete(node.shape):
        return "has an open length"
    try:
        is_sound = _CHECKS[node.kind](node, *node.args)
    except (AttributeError, LookupError, TypeError, ValueError):
        is_sound = False
    return None if is_sound else f"is not a well-formed {node.kind}"


def verify_nodes(nodes: Sequence[Node]) -> None:
    """Raises ValueError, with the listing, unless each node follows its arguments and agrees with them."""
    earlier: set[Node] = set()
    for number, node in enumerate(nodes):
        if problem := _problem_with(node, earlier):
            raise ValueError(
                f"%{number}, from {node.origin}, {problem}:\n{format_nodes(nodes[: number + 1])}"
            )
        earlier.add(node)
