"""Spells nested subgraphs out as one list of steps, each of which knows where it came from."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from megaops._opdef import OpDef
from megaops.graph.subgraph import Step, Subgraph, describe_op, nested_graph


class FlatStep(NamedTuple):
    op: OpDef
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    source: tuple[str, int] | None = None
    parent: FlatStep | None = None
    # Of its first output, if a builder made it.
    label: int | None = None

    def __str__(self) -> str:
        names, step = [describe_op(self.op)], self
        while step.parent is not None:
            step = step.parent
            names.append(describe_op(step.op))
        place = (
            " at {}:{}".format(*self.source) if self.source else f" at %{self.label}" if self.label else ""
        )
        return " in ".join(names) + place


class FlatGraph(NamedTuple):
    inputs: Sequence[int]
    constants: dict[int, Any]
    steps: Sequence[FlatStep]
    outputs: Sequence[int]


def inline(op: OpDef, input_count: int, output_count: int) -> FlatGraph:
    """The steps of one application of `op`."""
    step = Step(op, tuple(range(input_count)), tuple(range(input_count, input_count + output_count)))
    return _spelt_out(Subgraph("", input_count, (), (), ()), [step], None, step.outputs)


def flatten(graph: Subgraph, parent: FlatStep | None = None) -> FlatGraph:
    """For a graph of the loop or the branch at `parent`."""
    return _spelt_out(graph, graph.steps, parent, graph.outputs)


def _spelt_out(
    whole: Subgraph, first: Sequence[Step], around: FlatStep | None, results: Sequence[int]
) -> FlatGraph:
    input_count, values = whole.input_count, whole.constants
    constants, outermost = dict(enumerate(values, input_count)), list(range(input_count + len(values)))
    fresh = itertools.count(len(outermost))
    steps: list[FlatStep] = []
    frames: list[tuple[Iterator[Step], list[int], FlatStep | None, Subgraph]]
    frames = [(iter(first), outermost, around, whole)]
    while frames:
        remaining, variables, parent, graph = frames[-1]
        for step in remaining:
            inputs = tuple([variables[variable] for variable in step.inputs])
            inner = nested_graph(step.op)
            if inner is not None:
                own = {next(fresh): value for value in inner.constants}
                constants.update(own)
                frames.append(
                    (iter(inner.steps), [*inputs, *own], FlatStep(step.op, (), (), None, parent), inner)
                )
                break
            outputs = tuple([next(fresh) for _ in step.outputs])
            variables += outputs
            label = graph.labels[step.outputs[0]] if graph.labels and outputs else None
            steps.append(FlatStep(step.op, inputs, outputs, step.source, parent, label))
        else:
            frames.pop()
            if frames:
                frames[-1][1].extend(variables[variable] for variable in graph.outputs)
    return FlatGraph(range(input_count), constants, steps, [outermost[variable] for variable in results])
