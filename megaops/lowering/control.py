"""The types that loops and branches give. They have a compiler of their own, so these rules only infer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from megaops import core
from megaops._opdef import Unread
from megaops.core import Dim, Node, Shape
from megaops.core.node import INT64, DType
from megaops.graph.control import Branch, ControlGradient, Loop, Map, Raise
from megaops.graph.inline import flatten
from megaops.graph.subgraph import Subgraph
from megaops.lowering.inference import lower_graph
from megaops.lowering.registry import Context, rule


class Pattern(NamedTuple):
    """The type of a value where paths meet. A length is None if they may differ in it."""

    dtype: DType
    weak: type | None
    shape: Shape

    @staticmethod
    def of(node: Node) -> Pattern:
        return Pattern(node.dtype, node.weak, node.shape)

    def placeholder(self) -> Node:
        return core.placeholder(tuple(Dim() if n is None else n for n in self.shape), self.dtype, self.weak)

    def __str__(self) -> str:
        return f"a Python {self.weak.__name__}" if self.weak else f"{self.dtype}{list(self.shape)}"

    def joined(self, other: Pattern, subject: str) -> Pattern:
        """A Python number takes the type of what it meets, if that can hold its kind."""
        dtype = core.result_type(self.placeholder(), other.placeholder())
        if len(self.shape) != len(other.shape) or any(x.dtype != dtype and not x.weak for x in (self, other)):
            raise TypeError(f"{subject} must have one dtype and rank, but is {self} and then {other}")
        weak = self.weak and other.weak and type(self.weak() + other.weak())
        return Pattern(
            dtype, weak, tuple(m if m == n else None for m, n in zip(self.shape, other.shape, strict=True))
        )


def join_all(first: Sequence[Pattern], second: Sequence[Pattern], subject: str) -> list[Pattern]:
    pairs = enumerate(zip(first, second, strict=True))
    return [a.joined(b, f"{subject} {position}") for position, (a, b) in pairs]


def check_condition(condition: Pattern) -> None:
    if not all(n is None or core.may_equal(n, 1) for n in condition.shape):
        raise ValueError(f"a condition must have one element, not shape {condition.shape}")


def check_count(count: Pattern) -> None:
    if count.dtype.kind not in "iu" or not all(n is None or core.may_equal(n, 1) for n in count.shape):
        raise TypeError(f"the count must be one integer, not {count}")


def infer(graph: Subgraph, inputs: Sequence[Node]) -> list[Pattern]:
    return [*map(Pattern.of, lower_graph(flatten(graph), Context(), inputs))]


@rule(Loop, inputs=lambda op: op._graphs[0].input_count + 1, outputs=lambda op, _: len(op._graphs[0].outputs))
def loop(op: Loop, context: Context, count: Node, go: Node, *operands: Node) -> list[Node]:
    check_count(Pattern.of(count))
    check_condition(Pattern.of(go))
    patterns, shared = [*map(Pattern.of, operands[: op.carried])], operands[op.carried :]
    turn = core.placeholder((), INT64, int)
    while True:
        carried = [pattern.placeholder() for pattern in patterns]
        go_on, *results = infer(op._graphs[0], [turn, *carried, *shared])
        check_condition(go_on)
        before, patterns = patterns, join_all(patterns, results[: op.carried], "carried value")
        if patterns == before:
            break
    turns = counted_turns(op, context, count, go)
    stacked = [y._replace(shape=(turns, *y.shape), weak=None).placeholder() for y in results[op.carried :]]
    return [turn, *carried, *stacked]


def counted_turns(op: Loop, context: Context, count: Node, go: Node) -> core.Length | None:
    """How many it makes, if that is known beforehand."""
    counts, starts = context.known_integers(count), context.known(go)
    if counts is None or starts is None or not starts.all() or not always_goes_on(op._graphs[0]):
        return None
    return counts[0] if isinstance(counts[0], Dim) or counts[0] >= 0 else None


def always_goes_on(body: Subgraph) -> bool:
    position = body.outputs[0] - body.input_count
    return 0 <= position < len(body.constants) and bool(body.constants[position])


@rule(
    Branch, inputs=lambda op: op._graphs[0].input_count + 1, outputs=lambda op, _: len(op._graphs[0].outputs)
)
def branch(op: Branch, context: Context, condition: Node, *operands: Node) -> list[Node]:
    check_condition(Pattern.of(condition))
    sides, errors = [], []
    for graph in op._graphs:
        try:
            sides.append(infer(graph, operands))
        except (ValueError, IndexError) as error:
            # The condition may be what keeps these shapes from it, so this is an error only if it is reached.
            errors.append(error)
    if not sides:
        raise errors[0]
    return [pattern.placeholder() for pattern in join_all(sides[0], sides[-1], "result")]


def batch_axes(op: Map, ranks: Sequence[int]) -> list[int | None]:
    """Its `in_axes`, with the negative ones counted from the start."""
    for position, (axis, rank) in enumerate(zip(op.in_axes, ranks, strict=False)):
        if axis is not None and not -rank <= axis < rank:
            raise ValueError(f"input {position} has rank {rank}, so it cannot be mapped along axis {axis}")
    return [axis and axis % rank for axis, rank in zip(op.in_axes, ranks, strict=False)]


def batch_size(axes: Sequence[int | None], operands: Sequence[Node]) -> core.Length:
    sizes = {n: operands[n].shape[axis] for n, axis in enumerate(axes) if axis is not None}
    first = min(sizes, key=lambda n: isinstance(sizes[n], Dim))
    for n, size in sizes.items():
        if not core.may_equal(size, sizes[first]):
            raise ValueError(
                f"the batch sizes differ: input {first} has {sizes[first]}, and input {n} has {size}"
            )
    return sizes[first]


def element_of(x: Node, axis: int) -> Node:
    return core.placeholder(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)


def check_total(total: Node, term: Node) -> None:
    if total.dtype != term.dtype or core.unify(total.shape, term.shape) is None:
        raise TypeError(
            f"a summed result must be {Pattern.of(total)}, as its total is, not {Pattern.of(term)}"
        )


@rule(Map, inputs=lambda op: len(op.in_axes) + op.summed, outputs=lambda op, _: len(op._graphs[0].outputs))
def map_(op: Map, context: Context, *operands: Node) -> list[Node]:
    axes = batch_axes(op, [x.ndim for x in operands])
    count, totals = batch_size(axes, operands), operands[len(axes) :]
    inputs = [x if axis is None else element_of(x, axis) for x, axis in zip(operands, axes, strict=False)]
    results = infer(op._graphs[0], inputs)
    for total, term in zip(totals, results[op._stacked :], strict=True):
        check_total(total, term.placeholder())
    stacked = [y._replace(shape=(count, *y.shape), weak=None).placeholder() for y in results[: op._stacked]]
    return [*stacked, *(core.placeholder(x.shape, x.dtype) for x in totals)]


@rule(
    ControlGradient,
    inputs=lambda op: op.operand_count + op.further_count,
    outputs=lambda op, _: len(op.targets),
)
def gradient(op: ControlGradient, context: Context, *inputs: Node) -> list[Node]:
    # A Python number that a loop starts with takes the type of what it carries.
    typed = inputs[op.operand_count :] if type(op.forward) is Loop else [inputs[n] for n in op.targets]
    return [core.placeholder(inputs[n].shape, x.dtype) for n, x in zip(op.targets, typed, strict=False)]


@rule(Raise, inputs=0, outputs=0, effects=True)
def fail(op: Raise, context: Context) -> Sequence[Node]:
    return ()


@rule(Unread, inputs=2)
def unread(op: Unread, context: Context, x: Node, shape: Node) -> Node:
    return core.broadcast_to(x, context.integers(shape))
