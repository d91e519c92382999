"""Folds constants, merges equal nodes and drops dead ones.

Every rewrite holds for NaN, infinity and signed zero: `x * 1` is `x`, but `x + 0.0` is not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from megaops import core
from megaops.core import Node
from megaops.core.evaluate import evaluate_node
from megaops.core.index_map import broadcast_map
from megaops.core.node import BOOL, CONST, INPUT, INT64, MAP, REDUCE, VIEW, append_new
from megaops.core.views import view

_SMALL_CONSTANT_BYTES = 2048


def live_nodes(nodes: Sequence[Node], roots: Iterable[Node]) -> list[Node]:
    live, kept = set(roots), []
    for node in reversed(nodes):
        if node in live:
            live.update(node.args)
            kept.append(node)
    return kept[::-1]


def _scalar(node: Node) -> Any:
    return node.array.item() if node.kind == CONST and node.array.size == 1 else None


def _negated(node: Node) -> Node | None:
    """What a float is the negative of. Signs move freely through sums and products, and then often cancel."""
    return (
        node.args[0]
        if node.kind == MAP and node.function.ufunc is np.negative and node.dtype.kind == "f"
        else None
    )


def _is_smaller(x: Node, y: Node) -> bool:
    return x.kind == CONST or core.size_of(x.shape) < core.size_of(y.shape)


def _add(x: Node, y: Node) -> Node | None:
    return x - b if (b := _negated(y)) else y - a if (a := _negated(x)) else None


def _subtract(x: Node, y: Node) -> Node | None:
    return x + b if (b := _negated(y)) else None


def _multiply(x: Node, y: Node) -> Node | None:
    for first, second in ((x, y), (y, x)):
        if _scalar(second) == 1:
            return first
        if (a := _negated(first)) and _is_smaller(second, first) and a.kind != CONST:
            return a * -second
    return None


def _divide(x: Node, y: Node) -> Node | None:
    divisor = _scalar(y)
    if divisor and abs(math.frexp(divisor)[0]) == 0.5 and 2**-14 <= abs(divisor) <= 2**14:
        return x if divisor == 1 else x * (1 / divisor)
    return None


def _power(x: Node, y: Node) -> Node | None:
    """Up to the fourth power, products stay within 2 ulps."""
    exponent = _scalar(y)
    if exponent in (1, 2):
        return x if exponent == 1 else x * x
    if exponent in (3, 4) and x.dtype != np.float16:
        square = x * x
        return square * (x if exponent == 3 else square)
    return 1 / x if exponent == -1 and x.dtype.kind == "f" else None


def _where(condition: Node, x: Node, y: Node) -> Node | None:
    known = _scalar(condition)
    return None if known is None else x if known else y


def _check(x: Node, ok: Node) -> Node | None:
    return x if _scalar(ok) else None


def _on_integers(answer: bool) -> Callable[[Node], Node | None]:
    return lambda x: core.const(answer) if x.dtype.kind in "biu" else None


_ON_REAL_NUMBERS: dict[Any, Callable[..., Node | None]] = {
    np.negative: _negated,
    np.add: _add,
    np.subtract: _subtract,
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.isnan: _on_integers(False),
    np.isinf: _on_integers(False),
    np.isfinite: _on_integers(True),
    "where": _where,
    "check": _check,
    "copy": lambda x: None if x.weak else x,
}


def _without_repeats(node: Node) -> Node:
    """Undoes a broadcast, which elementwise functions do by themselves."""
    if node.kind != VIEW:
        return node
    used = {axis for _, terms in node.index_map for axis, _ in terms}
    shape = tuple(n if axis in used else min(n, 1) for axis, n in enumerate(node.shape))
    if shape == node.shape:
        return node
    base = node.args[0]
    return base if not base.shape else view(base, shape, node.index_map)


def _rewrite_map(node: Node) -> Node | None:
    args = tuple(map(_without_repeats, node.args))
    if args != node.args:
        result = Node(
            MAP, args, node.function, core.broadcast_shapes(*(arg.shape for arg in args)), node.dtype
        )
    else:
        rewrite = (
            _ON_REAL_NUMBERS.get(node.function.ufunc or node.function.name)
            if node.dtype.kind != "c"
            else None
        )
        rewritten = rewrite(*args) if rewrite else None
        if rewritten is None:
            return None
        result = rewritten
    return (
        result
        if result.shape == node.shape
        else view(result, node.shape, broadcast_map(result.shape, node.ndim))
    )


def _as_count(node: Node) -> Node | None:
    """Bools are counted as they lie, without being widened first."""
    (x,) = node.args
    if node.attr is np.logical_xor:
        return core.cast(Node(REDUCE, (x,), np.add, node.shape, INT64) & 1, BOOL)
    is_widened = x.kind == MAP and x.function.name == "cast" and (x.args[0].dtype, x.dtype) == (BOOL, INT64)
    return Node(REDUCE, x.args, np.add, node.shape, INT64) if node.attr is np.add and is_widened else None


def _rewrite(node: Node) -> Node | None:
    args = node.args
    if node.kind == VIEW:
        if args[0].kind == VIEW:
            return view(args[0], node.shape, node.index_map)
        if core.size_of(node.shape) > core.size_of(args[0].shape):
            return None
    if args and all(arg.kind == CONST for arg in args):
        value = evaluate_node(node, [arg.array for arg in args])
        if value is not None:
            return Node(CONST, (), np.asarray(value, order="C"), node.shape, node.dtype)
    return _rewrite_map(node) if node.kind == MAP else _as_count(node) if node.kind == REDUCE else None


def _identity_of(node: Node) -> Any:
    if node.kind == CONST:
        content = node.array.tobytes() if node.array.nbytes <= _SMALL_CONSTANT_BYTES else id(node.attr)
        return content, node.shape, node.dtype
    return node if node.kind == INPUT else (node.kind, node.args, node.attr, node.shape, node.dtype)


def simplify(
    nodes: Sequence[Node], roots: Sequence[Node], further: Callable[[Node], Node | None] | None = None
) -> tuple[list[Node], list[Node]]:
    """The nodes that `roots` still need, in order, and the new roots. `further` is one more rewrite."""
    replaced: dict[Node, Node] = {}
    seen: dict[Any, Node] = {}
    kept: list[Node] = []
    for original in live_nodes(nodes, roots):
        # A rewrite's new nodes are simplified in turn, before the node that they stand in for.
        pending: list[tuple[Node, Node | None]] = [(original, None)]
        while pending:
            old, replacement = pending.pop()
            if replacement is not None:
                replaced[old] = replaced[replacement]
                continue
            node = old.with_args(tuple([replaced[arg] for arg in old.args])) if old.args else old
            better = _rewrite(node) or (further and further(node))
            if better is None:
                replaced[old] = first = seen.setdefault(_identity_of(node), node)
                if first is node:
                    replaced[node] = node
                    kept.append(node)
            else:
                new: list[Node] = []
                append_new([better], new, old.origin)
                pending += [(old, better), *((fresh, None) for fresh in reversed(new))]
    roots = [replaced[root] for root in roots]
    return live_nodes(kept, roots), roots
