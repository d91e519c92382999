"""The ops that decide which steps run, and how often. Their subgraphs are not inlined."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

from megaops import locks
from megaops._opdef import OpDef
from megaops.graph.subgraph import ControlOp, GraphHolder, Subgraph
from megaops.graph.subgraph_op import SubgraphOp

# The exceptions that a graph can raise: those that are made of nothing but their arguments.
ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        *(ArithmeticError, AssertionError, Exception, FloatingPointError, IndexError, KeyError, LookupError),
        *(NotImplementedError, OverflowError, RuntimeError, TypeError, UnboundLocalError, ValueError),
        ZeroDivisionError,
    )
}


def _graph_of(body: Any, role: str) -> Subgraph:
    if isinstance(body, GraphHolder):
        return body._graph
    if not isinstance(body, Subgraph):
        raise TypeError(
            f"{role} must come from SubgraphBuilder.get() or compile(), not be a {type(body).__name__}"
        )
    return body


class _ByValue(OpDef):
    """`_parts()` are the arguments of its constructor."""

    __slots__ = ()

    def _parts(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def __eq__(self, other: Any) -> bool:
        return self._parts() == other._parts() if type(other) is type(self) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((type(self), self._parts()))

    def __copy__(self) -> Any:
        clone = type(self)(*self._parts())
        clone.scope = self.scope
        return clone

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        with locks.loading:
            from megaops.files.pickles import reduce

        return reduce(self, operator.index(protocol))


class _Control(_ByValue, ControlOp):
    __slots__ = ()

    def _hold(self, graphs: tuple[Subgraph, ...], scope: str) -> None:
        if hasattr(self, "_graphs"):
            raise TypeError(f"a {type(self).__name__} cannot be changed")
        self._graphs, self.scope = graphs, scope

    def _with_graphs(self, graphs: Sequence[Subgraph]) -> Any:
        kind: Any = type(self)
        return kind(*graphs, *self._parts()[len(graphs) :], scope=self.scope)

    def __str__(self) -> str:
        return "\n".join([repr(self), *map(str, self._graphs)])


class Loop(_Control):
    """Runs `body` up to `count` times, while `go` holds. A negative count is no limit.

    The op takes `(count, go, *carried, *shared)`, and gives `(turns, *carried, *stacked)`.
    The body takes `(turn, *carried, *shared)`, and gives `(go, *carried, *stacked)`.
    A carried value keeps its dtype and rank. A stacked one has the body's result for each turn, along a new
    axis.
    """

    __slots__ = ("_carried",)
    __module__ = "megaops.ops"
    _is_loop = True

    def __init__(self, body: Any, carried: int = 0, *, scope: str = "") -> None:
        graph, carried = _graph_of(body, "the body"), operator.index(carried)
        if not 0 <= carried < min(graph.input_count, len(graph.outputs)):
            raise ValueError(
                f"a body that carries {carried} values takes the turn and gives a condition besides, but "
                f"{graph.name!r} has {graph.input_count} inputs and {len(graph.outputs)} outputs"
            )
        self._hold((graph,), scope)
        self._carried = carried

    @property
    def body(self) -> SubgraphOp:
        return SubgraphOp(self._graphs[0])

    @property
    def carried(self) -> int:
        return self._carried

    def _parts(self) -> tuple[Any, ...]:
        return self._graphs[0], self._carried

    def __repr__(self) -> str:
        return f"Loop({self._graphs[0].name!r}, carried={self._carried})"


class Branch(_Control):
    """Takes `(condition, *operands)`, and runs `yes` or `no` on the operands.

    The results of the two agree in number, dtype and rank.
    """

    __slots__ = ()
    __module__ = "megaops.ops"

    def __init__(self, yes: Any, no: Any, *, scope: str = "") -> None:
        graphs = _graph_of(yes, "each side"), _graph_of(no, "each side")
        counts = [f"{graph.input_count} inputs and {len(graph.outputs)} outputs" for graph in graphs]
        if counts[0] != counts[1]:
            raise ValueError(
                "the sides of a branch must match, but one has {} and the other {}".format(*counts)
            )
        self._hold(graphs, scope)

    @property
    def yes(self) -> SubgraphOp:
        return SubgraphOp(self._graphs[0])

    @property
    def no(self) -> SubgraphOp:
        return SubgraphOp(self._graphs[1])

    def _parts(self) -> tuple[Any, ...]:
        return self._graphs

    def __repr__(self) -> str:
        return "Branch({!r}, {!r})".format(*(graph.name for graph in self._graphs))


class Map(_Control):
    """Runs `body` on each element of a batch, and stacks its results along a new first axis.

    `in_axes` has the batch's axis in each operand, or None for one that all elements share. The last `summed`
    results are not stacked, but added to as many further operands.
    """

    __slots__ = ("_in_axes", "_summed")
    __module__ = "megaops.ops"

    def __init__(
        self, body: Any, in_axes: int | Sequence[int | None] = 0, summed: int = 0, *, scope: str = ""
    ) -> None:
        graph, summed = _graph_of(body, "the body"), operator.index(summed)
        given: Sequence[Any] = (
            in_axes if isinstance(in_axes, (list, tuple)) else [in_axes] * graph.input_count
        )
        axes = tuple(axis if axis is None else operator.index(axis) for axis in given)
        if len(axes) != graph.input_count:
            raise ValueError(
                f"in_axes has {len(axes)} entries, but {graph.name!r} has {graph.input_count} inputs"
            )
        if all(axis is None for axis in axes):
            raise ValueError("in_axes must give an axis for at least one input")
        if not 0 <= summed <= len(graph.outputs):
            raise ValueError(f"cannot sum {summed} of the {len(graph.outputs)} outputs of {graph.name!r}")
        self._hold((graph,), scope)
        self._in_axes, self._summed = axes, summed

    @property
    def body(self) -> SubgraphOp:
        return SubgraphOp(self._graphs[0])

    @property
    def in_axes(self) -> tuple[int | None, ...]:
        return self._in_axes

    @property
    def summed(self) -> int:
        return self._summed

    @property
    def _stacked(self) -> int:
        return len(self._graphs[0].outputs) - self._summed

    def _parts(self) -> tuple[Any, ...]:
        return self._graphs[0], self._in_axes, self._summed

    def __repr__(self) -> str:
        summed = f", summed={self._summed}" if self._summed else ""
        return f"Map({self._graphs[0].name!r}, in_axes={[*self._in_axes]}{summed})"


class ControlGradient(_Control):
    """The gradient of a loop or a branch, `forward`, that can run again unnoticed.

    It takes that op's operands, then the `seeds`, then whatever else `backward` uses, and gives the gradient
    of each operand at `targets`. A seed `n` is the gradient of output `n`, and `~n` what operand `n` has
    gathered so far.

    There is a `backward` graph for each graph of `forward`. It takes the variables of that one which its
    entry of `reads` lists, and then this op's further inputs. A loop's runs for each turn, last first, and
    its results are the next turn's first seeds.
    """

    __slots__ = ("backward", "forward", "reads", "seeds", "targets")

    def __init__(
        self,
        forward: Loop | Branch,
        backward: Sequence[Subgraph],
        reads: Sequence[Sequence[int]],
        seeds: Sequence[int],
        targets: Sequence[int],
        *,
        scope: str = "",
    ) -> None:
        if type(forward) not in (Loop, Branch) or not len(backward) == len(reads) == len(forward._graphs):
            raise ValueError("a gradient needs a loop or a branch, and a graph for each of its own")
        self.forward, self.backward, self.reads = forward, (*backward,), (*map(tuple, reads),)
        self.seeds, self.targets = (*seeds,), (*targets,)
        self._hold((*forward._graphs, *backward), scope)
        for own, graph, numbers in zip(forward._graphs, backward, reads, strict=True):
            count = own.input_count + len(own.constants) + sum(len(step.outputs) for step in own.steps)
            fits = all(0 <= n < count for n in numbers) and all(0 < n < self.operand_count for n in targets)
            fits &= all(n < len(own.outputs) and (n >= 0 or ~n in targets) for n in seeds)
            fits &= graph.input_count - len(numbers) == self.further_count >= len(seeds)
            if (
                not fits
                or len(graph.outputs) != len(targets)
                or (type(forward) is Loop and len(targets) > len(seeds))
            ):
                raise ValueError(f"{graph.name!r} does not fit the graph that it is the gradient of")

    @property
    def operand_count(self) -> int:
        return self.forward._graphs[0].input_count + 1

    @property
    def further_count(self) -> int:
        return self.backward[0].input_count - len(self.reads[0])

    @property
    def _running_graphs(self) -> tuple[Subgraph, ...]:
        return self.backward

    def _parts(self) -> tuple[Any, ...]:
        return self.forward, self.backward, self.reads, self.seeds, self.targets

    def __repr__(self) -> str:
        return f"Gradient({self.forward!r})"


class Raise(_ByValue):
    """Raises `kind(*args)`, for one of `ERRORS`."""

    __slots__ = ("args", "kind")

    def __init__(self, kind: type[Exception], args: tuple[Any, ...]) -> None:
        if not Raise.can_hold(kind, args):
            raise TypeError("an error's arguments must be strings or numbers")
        self.kind, self.args = kind, args

    @staticmethod
    def can_hold(kind: type, args: tuple[Any, ...]) -> bool:
        return ERRORS.get(kind.__name__) is kind and all(type(arg) in (str, int, float) for arg in args)

    def _parts(self) -> tuple[Any, ...]:
        return self.kind, self.args

    def __repr__(self) -> str:
        return f"Raise({self.kind(*self.args)!r})"
