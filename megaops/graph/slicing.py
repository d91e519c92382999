"""Picks steps out of a list by what they lead to or come from, and makes a graph of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from megaops._opdef import OpDef
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.graph.subgraph import ControlOp, Step, Subgraph

SomeStep = TypeVar("SomeStep", Step, FlatStep)


def needed_steps(
    steps: Sequence[SomeStep], results: Iterable[int], must_run: Callable[[OpDef], bool] = lambda op: False
) -> list[SomeStep]:
    """Those that lead to a result, or to a step that must run."""
    needed, found = set(results), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs) or must_run(step.op):
            needed.update(step.inputs)
            found.append(step)
    return found[::-1]


def dependent_steps(steps: Sequence[Step], sources: Iterable[int]) -> tuple[list[Step], list[Step]]:
    """Those that depend on a source, and the others."""
    reached, dependent, others = set(sources), [], []
    for step in steps:
        if reached.isdisjoint(step.inputs):
            others.append(step)
        else:
            reached.update(step.outputs)
            dependent.append(step)
    return dependent, others


def free_variables(steps: Sequence[Step], results: Iterable[int] = ()) -> list[int]:
    """What the steps and results read but the steps do not make, in the order of first use."""
    made = {number for step in steps for number in step.outputs}
    read = dict.fromkeys([*(number for step in steps for number in step.inputs), *results])
    return [number for number in read if number not in made]


def extract(
    name: str,
    steps: Sequence[Step],
    results: Collection[int],
    constants: Mapping[int, Any],
    first: Sequence[int] = (),
    last: Sequence[int] = (),
) -> tuple[Subgraph, list[int]]:
    """The steps as a graph, and the variables that it takes between the inputs `first` and `last`.

    These and its constants are in the order of first use, so equal steps give equal graphs and equal files.
    """
    free, declared = free_variables(steps, results), {*first, *last}
    own = {number: constants[number] for number in free if number in constants}
    further = [number for number in free if number not in own and number not in declared]
    return Subgraph.from_variables(name, [*first, *further, *last], own, steps, results), further


def pruned(steps: Sequence[Step], results: Iterable[int], must_run: Callable[[OpDef], bool]) -> list[Step]:
    """As `needed_steps`, but inside loops and branches too. `must_run` is asked only of other ops."""

    def inner(graph: Subgraph) -> Subgraph:
        constants, kept = (
            dict(enumerate(graph.constants, graph.input_count)),
            pruned(graph.steps, graph.outputs, must_run),
        )
        return Subgraph.from_variables(
            graph.name, range(graph.input_count), constants, kept, graph.outputs, graph.has_grad
        )

    def holds_such(op: Any) -> bool:
        if not isinstance(op, ControlOp):
            return must_run(op)
        return any(holds_such(step.op) for graph in op._graphs for step in graph.steps)

    return [
        step._replace(op=step.op._with_graphs([*map(inner, step.op._graphs)]))
        if isinstance(step.op, ControlOp)
        else step
        for step in needed_steps(steps, results, holds_such)
    ]


def without_repeats(graph: FlatGraph, may_merge: Callable[[OpDef], bool]) -> FlatGraph:
    """A step that is equal to an earlier one gives way to that."""
    same: dict[int, int] = {}
    seen: dict[Any, FlatStep] = {}
    steps = []
    for step in graph.steps:
        step = step._replace(inputs=tuple([same.get(number, number) for number in step.inputs]))
        first = seen.setdefault((step.op, step.inputs), step) if may_merge(step.op) else step
        same.update(zip(step.outputs, first.outputs, strict=True))
        steps += [step] * (first is step)
    return graph._replace(steps=steps, outputs=[same.get(number, number) for number in graph.outputs])
