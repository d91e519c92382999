"""Picks steps out of a list by what they lead to or come from, and makes a graph of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from megaops._opdef import AddAxis, Dimshuffle, OpDef, RemoveAxis, Reshape, Subtensor
from megaops.graph.control import Branch, Loop, Map
from megaops.graph.inline import FlatStep
from megaops.graph.subgraph import Step, Subgraph, all_steps_of

SomeStep = TypeVar("SomeStep", Step, FlatStep)
VIEWS = (Subtensor, Reshape, Dimshuffle, AddAxis, RemoveAxis)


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


def without_optional(
    steps: Sequence[Step],
    results: Iterable[int],
    is_optional: Callable[[OpDef], bool],
    must_run: Callable[[OpDef], bool],
) -> list[Step]:
    """Drops the optional steps that no result needs, inside loops and branches too."""

    def inner(graph: Subgraph) -> Subgraph:
        return graph.with_steps(
            without_optional(graph.steps, graph.outputs, is_optional, must_run), graph.outputs
        )

    def changed(step: Step) -> Step:
        graphs = step.op._graphs if isinstance(step.op, (Loop, Branch, Map)) else ()
        if not any(is_optional(x.op) for graph in graphs for x in all_steps_of(graph)):
            return step
        return step._replace(op=step.op._with_graphs([*map(inner, graphs)]))  # type: ignore[attr-defined]

    return needed_steps([*map(changed, steps)], results, lambda op: must_run(op) and not is_optional(op))


def without_repeats(
    steps: Sequence[SomeStep], results: Sequence[int], kinds: tuple[type, ...] = VIEWS
) -> tuple[list[SomeStep], list[int]]:
    """Of equal steps with ops of these kinds, only the first is kept. Also gives the results' new numbers."""
    same: dict[int, int] = {}
    seen: dict[Any, SomeStep] = {}
    kept = []
    for step in steps:
        step = step._replace(inputs=tuple([same.get(number, number) for number in step.inputs]))
        first = seen.setdefault((step.op, step.inputs), step) if isinstance(step.op, kinds) else step
        same.update(zip(step.outputs, first.outputs, strict=True))
        kept += [step] * (first is step)
    return kept, [same.get(number, number) for number in results]
