"""The ops that hold a subgraph."""

from __future__ import annotations

import operator
from typing import Any, SupportsIndex

from megaops import llvm_support, locks
from megaops.graph.subgraph import GraphHolder, Subgraph
from megaops.graph.view import Graph, view_of


def check_level(level: Any) -> int:
    if isinstance(level, bool) or not hasattr(level, "__index__"):
        raise TypeError(f"gopt_level must be an int from 0 to 3, not {type(level).__name__}")
    level = operator.index(level)
    if not 0 <= level <= 3:
        raise ValueError(f"gopt_level must be from 0 to 3, not {level}")
    if level == 3:
        llvm_support.load()
    return level


class _GraphOp(GraphHolder):
    __slots__ = ("_level",)
    __module__ = "megaops.ops"
    _level: int

    def __init__(self, graph: Subgraph, level: int, scope: str) -> None:
        if not isinstance(graph, Subgraph) or hasattr(self, "_graph"):
            raise TypeError(f"a {type(self).__name__} comes from SubgraphBuilder.get() or compile()")
        self._graph, self._level, self.scope = graph, level, scope

    @property
    def name(self) -> str:
        return self._graph.name

    @property
    def graph(self) -> Graph:
        """A read-only view of its `inputs`, `constants`, `steps` and `outputs`."""
        return view_of(self._graph)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self._level == other._level and self._graph == other._graph

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((type(self), self._level, self._graph))

    def __str__(self) -> str:
        return str(self._graph)

    def __repr__(self) -> str:
        level = f" at level {self._level}" if isinstance(self, CompiledOp) else ""
        return (
            f"<{type(self).__name__} {self.name!r}{level}{f', scope {self.scope!r}' if self.scope else ''}>"
        )

    def __copy__(self) -> _GraphOp:
        clone = type(self).__new__(type(self))
        _GraphOp.__init__(clone, self._graph, self._level, self.scope)
        return clone

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        with locks.loading:
            from megaops.files.pickles import reduce

        return reduce(self, operator.index(protocol))


class SubgraphOp(_GraphOp):
    """A subgraph as an op that runs step by step. It comes from `SubgraphBuilder.get`."""

    __slots__ = ()
    __module__ = "megaops.ops"

    def __init__(self, graph: Subgraph, *, scope: str = "") -> None:
        super().__init__(graph, 0, scope)


class CompiledOp(_GraphOp):
    """A subgraph as an op that is compiled for each signature. It comes from `SubgraphBuilder.compile`."""

    __slots__ = ()
    __module__ = "megaops.ops"

    def __init__(self, graph: Subgraph, gopt_level: int = 2, *, scope: str = "") -> None:
        super().__init__(graph, check_level(gopt_level), scope)

    @property
    def gopt_level(self) -> int:
        return self._level
