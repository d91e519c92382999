"""Puts graphs together from others, with no trace and no types."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import GetVarShape, OpDef, PythonArithmetic, Require, Subtensor, Ufunc
from megaops.graph.control import Loop, Map
from megaops.graph.slicing import free_variables
from megaops.graph.subgraph import Step, Subgraph

Line = tuple[str, int] | None


class Draft:
    """Steps on variables that are numbered in any way. All drafts of one expansion share the `constants`."""

    def __init__(self, numbers: Iterable[int], constants: dict[int, Any], line: Line = None) -> None:
        self.numbers, self.constants, self.line = iter(numbers), constants, line
        self.steps: list[Any] = []

    def another(self) -> Draft:
        return Draft(self.numbers, self.constants, self.line)

    def fresh(self, count: int) -> list[int]:
        return [*itertools.islice(self.numbers, count)]

    def constant(self, value: Any) -> int:
        self.constants[number := next(self.numbers)] = value
        return number

    def add(self, op: OpDef, inputs: Iterable[int] = (), outputs: int | Sequence[int] = 0) -> list[int]:
        results = self.fresh(outputs) if isinstance(outputs, int) else [*outputs]
        self.steps.append(Step(op, (*inputs,), (*results,), self.line))
        return results

    def arithmetic(self, ufunc: np.ufunc, *inputs: int) -> int:
        return self.add(PythonArithmetic(ufunc), inputs, 1)[0]

    def length(self, x: int, axis: int) -> int:
        """As a vector of one element."""
        if GetVarShape(axis) != GetVarShape():
            return self.add(GetVarShape(axis), [x], 1)[0]
        # To GetVarShape, this axis means all of them.
        one = Subtensor([(0, True, True, False, False)], [(axis, axis + 1, 1, 0)])
        return self.add(one, self.add(GetVarShape(), [x], 1), 1)[0]

    def splice(self, graph: Subgraph, inputs: Sequence[int]) -> list[int]:
        """Adds the graph's steps, and gives the number here of each of its variables."""
        variables = [*inputs, *map(self.constant, graph.constants)]
        for step in graph.steps:
            outputs = self.fresh(len(step.outputs))
            self.steps.append(
                step._replace(inputs=tuple(variables[n] for n in step.inputs), outputs=(*outputs,))
            )
            variables += outputs
        return variables

    def call(self, graph: Subgraph, inputs: Sequence[int]) -> list[int]:
        variables = self.splice(graph, inputs)
        return [variables[number] for number in graph.outputs]

    def graph(self, name: str, inputs: Sequence[int], outputs: Sequence[int]) -> Subgraph:
        own = {n: self.constants[n] for n in free_variables(self.steps, outputs) if n in self.constants}
        return Subgraph.from_variables(name, inputs, own, self.steps, outputs)

    def loop(
        self, name: str, count: int, go: int, firsts: Sequence[int], body: Callable[..., Sequence[int]]
    ) -> list[int]:
        """`body(draft, turn, *carried)` may read any variable. Gives the results but for the turns."""
        inner, own = self.another(), self.fresh(1 + len(firsts))
        outputs = body(inner, *own)
        shared = [n for n in free_variables(inner.steps, outputs) if n not in own and n not in self.constants]
        op = Loop(inner.graph(name, [*own, *shared], outputs), len(firsts))
        return self.add(op, [count, go, *firsts, *shared], len(outputs))[1:]


def as_loop(op: Map, line: Line = None) -> Subgraph:
    """A graph that does the same with a `Loop`, so one element after another."""
    draft = Draft(itertools.count(), {}, line)
    operands, totals = draft.fresh(len(op.in_axes)), draft.fresh(op.summed)
    pairs, always = [*zip(operands, op.in_axes, strict=True)], draft.constant(np.array(True))
    count, *others = (draft.length(x, axis) for x, axis in pairs if axis is not None)
    for length in others:
        is_same = draft.add(Ufunc(np.equal), [count, length], 1)
        (count,) = draft.add(Require(False, "the batch sizes differ"), [count, *is_same], 1)

    def body(inner: Draft, turn: int, *own: int) -> list[int]:
        inputs = [
            x if axis is None else inner.add(Subtensor([(axis, False, False, False, True)]), [x, turn], 1)[0]
            for x, axis in pairs
        ]
        results = (
            inner.call(op._graphs[0], inputs)
            if all(op._graphs[0].has_grad)
            else inner.add(op.body, inputs, len(op._graphs[0].outputs))
        )
        sums = [
            inner.add(Ufunc(np.add), pair, 1)[0] for pair in zip(own, results[op._stacked :], strict=True)
        ]
        return [always, *sums, *results[: op._stacked]]

    results = draft.loop("map", count, always, totals, body)
    return draft.graph("map", [*operands, *totals], [*results[op.summed :], *results[: op.summed]])
