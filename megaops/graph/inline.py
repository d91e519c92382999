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

    def __str__(self) -> str:
        names, step = [describe_op(self.op)], self
        while step.parent is not None:
            step = step.parent
            names.append(describe_op(step.op))
        return " in ".join(names) + (" at {}:{}".format(*self.source) if self.source else "")


class FlatGraph(NamedTuple):
    inputs: Sequence[int]
    constants: dict[int, Any]
    steps: Sequence[FlatStep]
    outputs: Sequence[int]


def inline(op: OpDef, input_count: int, output_count: int) -> FlatGraph:
    """The steps of one application of `op`."""
    step = Step(op, tuple(range(input_count)), tuple(range(input_count, input_count + output_count)))
    return _spelt_out([step], input_count, (), None)


def flatten(graph: Subgraph, parent: FlatStep | None = None) -> FlatGraph:
    """For a graph of the loop or the branch at `parent`."""
    return _spelt_out(graph.steps, graph.input_count, graph.constants, parent, graph.outputs)


def _spelt_out(
    first: Sequence[Step],
    input_count: int,
    values: Sequence[Any],
    around: FlatStep | None,
    results: Sequence[int] | None = None,
) -> FlatGraph:
    constants, outermost = dict(enumerate(values, input_count)), list(range(input_count + len(values)))
    fresh = itertools.count(len(outermost))
    steps: list[FlatStep] = []
    frames: list[tuple[Iterator[Step], list[int], FlatStep | None, Subgraph | None]]
    frames = [(iter(first), outermost, around, None)]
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
            steps.append(FlatStep(step.op, inputs, outputs, step.source, parent))
        else:
            frames.pop()
            if graph is not None:
                frames[-1][1].extend(variables[variable] for variable in graph.outputs)
    chosen = outermost[input_count:] if results is None else [outermost[variable] for variable in results]
    return FlatGraph(range(input_count), constants, steps, chosen)
