"""The op that carries a gradient of the user's own as a graph, so that it outlives the trace that made it."""

from __future__ import annotations

from collections.abc import Sequence

from megaops.graph.subgraph import GraphHolder, Subgraph


class CustomBackward(GraphHolder):
    """Passes its first `count` inputs on. To the compiler it is a subgraph with no steps.

    `backward` takes the op's inputs, its outputs and the outputs' gradients, and gives the gradients of the
    inputs at `targets`. The inputs at `captured` affect the outputs, but `backward` knows nothing of that.
    """

    __slots__ = ("backward", "captured", "count", "targets")

    def __init__(
        self, backward: Subgraph, count: int, targets: Sequence[int], captured: Sequence[int]
    ) -> None:
        input_count = backward.input_count - 2 * count
        if not 1 <= count <= input_count:
            raise ValueError(
                f"a backward graph of {backward.input_count} inputs cannot serve {count} outputs"
            )
        if len(targets) != len(backward.outputs) or not all(
            0 <= n < input_count for n in (*targets, *captured)
        ):
            raise ValueError(f"each output of a backward graph must be for one of the {input_count} inputs")
        self.backward, self.count, self.targets, self.captured = backward, count, (*targets,), (*captured,)
        self._graph = Subgraph(backward.name, input_count, (), (), range(count))
        # So the limits on nesting and on steps cover it too.
        self._graph.depth, self._graph.size = backward.depth, backward.size

    def _parts(self) -> tuple[Subgraph, int, tuple[int, ...], tuple[int, ...]]:
        return self.backward, self.count, self.targets, self.captured

    def __eq__(self, other: object) -> bool:
        return self._parts() == other._parts() if type(other) is CustomBackward else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._parts())

    def __repr__(self) -> str:
        return f"<CustomBackward of {self.backward.name}>"

    def __copy__(self) -> CustomBackward:
        clone = CustomBackward(*self._parts())
        clone.scope = self.scope
        return clone
