"""Drops the results of loops and branches that nothing reads, and all that only they need."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from megaops.graph.control import Branch, Loop, Map
from megaops.graph.slicing import SomeStep
from megaops.graph.subgraph import Subgraph
from megaops.lowering.effects import has_effects


def _inputs_read(graph: Subgraph, outputs: Iterable[int]) -> tuple[list[Any], set[int]]:
    """The steps that the outputs at these positions need, and the inputs."""
    results = [graph.outputs[n] for n in outputs]
    steps = live_steps(graph.steps, results)
    return steps, {n for n in {*results}.union(*(step.inputs for step in steps)) if n < graph.input_count}


def narrowed(op: Loop | Branch, wanted: Collection[int]) -> tuple[Any, list[int], list[int]]:
    """An op with the outputs at `wanted`, and the positions of the operands and outputs that it keeps."""
    carried = range(1, op.carried + 1) if isinstance(op, Loop) else range(0)
    # A loop's turn and its condition stay.
    outputs = {0, *wanted} if isinstance(op, Loop) else {*wanted}
    while True:
        found = [_inputs_read(graph, sorted(outputs)) for graph in op._graphs]
        inputs = set().union(*(read for _, read in found), (n for n in outputs if n < carried.stop))
        if outputs >= (handed_on := inputs.intersection(carried)):
            break
        outputs |= handed_on
    kept, results = sorted(inputs), sorted(outputs)
    graphs = [
        graph
        if (*steps,) == graph.steps and (len(kept), len(results)) == (graph.input_count, len(graph.outputs))
        else graph.with_steps(steps, [graph.outputs[n] for n in results], kept)
        for graph, (steps, _) in zip(op._graphs, found, strict=True)
    ]
    if any(new is not old for new, old in zip(graphs, op._graphs, strict=True)):
        op = (
            Loop(graphs[0], len(outputs.intersection(carried)), scope=op.scope)
            if isinstance(op, Loop)
            else op._with_graphs(graphs)
        )
    return op, [0, *(n + 1 for n in kept)], results


def _narrowed_map(op: Map, wanted: Collection[int]) -> tuple[Any, list[int], list[int]]:
    (graph,), results = op._graphs, sorted(wanted)
    steps, inputs = _inputs_read(graph, results)
    # A batch that is not read still has its size checked.
    kept = [n for n, axis in enumerate(op.in_axes) if n in inputs or axis is not None]
    totals = [len(op.in_axes) + n - op._stacked for n in results if n >= op._stacked]
    if (*steps,) != graph.steps or (len(kept), len(results)) != (graph.input_count, len(graph.outputs)):
        body = graph.with_steps(steps, [graph.outputs[n] for n in results], kept)
        op = Map(body, [op.in_axes[n] for n in kept], len(totals), scope=op.scope)
    return op, [*kept, *totals], results


def live_steps(steps: Sequence[SomeStep], results: Iterable[int]) -> list[SomeStep]:
    needed, found = set(results), []
    for step in reversed(steps):
        if needed.isdisjoint(step.outputs) and not has_effects(step.op):
            continue
        if isinstance(step.op, (Loop, Branch, Map)):
            wanted = [n for n, y in enumerate(step.outputs) if y in needed]
            op, inputs, outputs = (
                _narrowed_map(step.op, wanted) if isinstance(step.op, Map) else narrowed(step.op, wanted)
            )
            if op is not step.op:
                step = step._replace(
                    op=op,
                    inputs=tuple(step.inputs[n] for n in inputs),
                    outputs=tuple(step.outputs[n] for n in outputs),
                )
        needed.update(step.inputs)
        found.append(step)
    return found[::-1]
