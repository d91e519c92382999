"""Chooses which elementwise values get memory. The rest are computed wherever they are used.

Costs count simple vector operations per element.
"""

from __future__ import annotations

from typing import NamedTuple

from megaops.compiler.passes.copy_insertion import WithCopies
from megaops.core import Node, size_of
from megaops.core.node import MAP, RESHAPE, ROUTINE, VIEW, Function, overwrites

_SIMPLE = (
    "add subtract multiply negative absolute square maximum minimum sign equal not_equal less less_equal "
    "greater greater_equal floor ceil trunc rint isnan isinf isfinite copysign bitwise_and bitwise_or "
    "bitwise_xor invert logical_and logical_or logical_xor logical_not where cast check real imag "
    "positive conjugate"
)
_COSTS = {
    **dict.fromkeys(_SIMPLE.split(), 1),
    "copy": 0,
    "is_used": 0,
    "divide": 3,
    "reciprocal": 3,
    "sqrt": 4,
}
_MATHS_COST = 12

# A value that is used twice is computed twice if it takes no more than this, from this many arrays.
_RECOMPUTE_COST, _RECOMPUTE_ARRAYS = 3, 2
# Any plain arithmetic is, if the value has this many elements, and this many times as many as it reads.
_HUGE, _SWELLING = 1 << 20, 32
# Bounds on one expression, which keep its operands in the executor's tables and its walks shallow.
_MAX_FUNCTIONS, _MAX_READS = 96, 40


def cost_of(function: Function) -> int:
    return _COSTS.get(function.name, _MATHS_COST)


class _Inlined(NamedTuple):
    """What it takes to compute a value on the spot. `reads` has an entry for each load."""

    cost: int
    functions: int
    reads: tuple[Node, ...]


def _uses(with_copies: WithCopies) -> tuple[dict[Node, str], dict[Node, int], dict[Node, int]]:
    """Looking through views: which values must be stored, how often each is used, and where last."""
    needed = dict.fromkeys(with_copies.outputs, "it is an output")
    needed.update((alias.root, "a reshape merges its axes") for alias in with_copies.aliases.values())
    count: dict[Node, int] = {}
    last: dict[Node, int] = {}
    for position in range(len(with_copies.nodes) - 1, -1, -1):
        node = with_copies.nodes[position]
        seen_through = node.kind == VIEW
        size = size_of(node.shape)
        for arg in node.args if len(node.args) < 2 else set(node.args):
            count[arg] = count.get(arg, 0) + (count.get(node, 0) if seen_through else 1)
            last[arg] = max(last.get(arg, 0), last.get(node, 0) if seen_through else position)
            if seen_through and node in needed:
                needed.setdefault(arg, needed[node])
            elif node.kind == ROUTINE:
                needed.setdefault(
                    arg, f"{getattr(node.routine.function, '__name__', node.routine.function)} reads it whole"
                )
            elif (seen_through or node.kind == MAP) and arg.shape != node.shape and size_of(arg.shape) < size:
                needed.setdefault(arg, "it is broadcast")
        if overwrites(node):
            needed.setdefault(node.args[0], "it is updated in place")
    return needed, count, last


def choose_materialized(with_copies: WithCopies, fuse: bool) -> dict[Node, str]:
    """The elementwise nodes that get memory, each with the reason. All others but views have it anyway."""
    if not fuse:
        return {node: "fusion is off" for node in with_copies.nodes if node.kind == MAP}
    needed, count, last = _uses(with_copies)
    overwritten = {
        node.args[0]: position for position, node in enumerate(with_copies.nodes) if overwrites(node)
    }
    materialized: dict[Node, str] = {}
    inlined: dict[Node, _Inlined] = {}
    for position, node in enumerate(with_copies.nodes):
        if node.kind == VIEW:
            inlined[node] = inlined[node.args[0]]
            continue
        if node.kind == MAP:
            cost, functions, reads = cost_of(node.function), 1, ()  # type: tuple[int, int, tuple[Node, ...]]
            for arg in node.args if len(node.args) < 2 else dict.fromkeys(node.args):
                part = inlined[arg]
                cost, functions, reads = cost + part.cost, functions + part.functions, reads + part.reads
            reason = needed.get(node)
            if reason is None:
                if count.get(node, 0) > 1 and not _is_worth_recomputing(node, cost, reads):
                    reason = "it is used more than once, and costs too much to compute again"
                elif functions > _MAX_FUNCTIONS or len(reads) > _MAX_READS:
                    reason = "the expression is too long"
                elif overwritten and any(
                    position < overwritten.get(read, 0) < last.get(node, 0) for read in reads
                ):
                    reason = "what it reads is overwritten before it is used"
                else:
                    inlined[node] = _Inlined(cost, functions, reads)
                    continue
            materialized[node] = reason
        inlined[node] = _Inlined(0, 0, (with_copies.aliases[node].root if node.kind == RESHAPE else node,))
    return materialized


def _is_worth_recomputing(node: Node, cost: int, reads: tuple[Node, ...]) -> bool:
    size, sizes = size_of(node.shape), [size_of(read.shape) for read in set(reads)]
    if size >= _HUGE and size >= _SWELLING * sum(sizes):
        return cost < _MATHS_COST
    return cost <= _RECOMPUTE_COST and sum(n >= size for n in sizes) <= _RECOMPUTE_ARRAYS
