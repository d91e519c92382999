"""Variables, and the scopes that hold the steps which make them.

Steps go to the innermost open scope. When that closes they leave the trace, unless it has kept them::

    with recorder.scope(Scope) as scope:
        results = ...
    graph, free = extract(name, scope.steps, results, recorder.constants)

Constants and inputs belong to the outermost scope, wherever they are first met.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from megaops.core import Node
from megaops.graph.subgraph import Step

if TYPE_CHECKING:
    from megaops.trace.array import Storage
    from megaops.trace.recorder import Recorder

SomeScope = TypeVar("SomeScope", bound="Scope")


class Variable:
    """A value in the graph. `node` has its type and, for small integers, how to work it out."""

    __slots__ = ("node", "number", "scope")

    def __init__(self, number: int, node: Node, scope: Scope) -> None:
        self.number, self.node, self.scope = number, node, scope


class Scope:
    def __init__(self, recorder: Recorder, parent: Scope | None) -> None:
        self.parent, self._variables = parent, recorder.variables
        self.steps: list[Step] = []
        self.is_open = True
        # Whether its steps are only traced in case they are wanted one day.
        self.is_speculative: bool = parent is not None and parent.is_speculative
        self.steps_before: int = 0 if parent is None else parent.steps_before + len(parent.steps)

    def keep(self, steps: Iterable[Step]) -> None:
        """Hands some of its steps to the scope around it."""
        assert self.parent is not None
        for step in steps:
            self.parent.steps.append(step)
            for number in step.outputs:
                self._variables[number].scope = self.parent

    def allows_write(self, storage: Storage) -> bool:
        return self.parent is None or self.parent.allows_write(storage)

    def innermost(self, kind: type[SomeScope]) -> SomeScope | None:
        """This scope or the nearest around it that is of this kind."""
        if isinstance(self, kind):
            return self
        return None if self.parent is None else self.parent.innermost(kind)


class Bookmark(NamedTuple):
    """A place among a scope's steps."""

    scope: Scope
    position: int
