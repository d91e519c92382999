"""A subgraph as its builder's user sees it.

A spec is kept as steps that check the input, so nothing else needs to know of specs. Those steps give the
input's own label again, and so they do not show here.
"""

from __future__ import annotations

import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops._opdef import OpDef, StopGradient
from megaops.graph.input_spec import InputSpec, expecting
from megaops.graph.subgraph import MAX_LOOP_NESTING, Step, Subgraph, snapshot_op


def labelled_graph(
    name: str,
    inputs: Mapping[int, InputSpec | None],
    constants: Mapping[int, Any],
    steps: Sequence[Step],
    outputs: Iterable[int],
    has_grad: Iterable[bool] | None,
) -> Subgraph:
    """From a builder's variables, whose numbers become the labels."""
    given, checks, labels = [], [], {}
    for label, spec in inputs.items():
        ops: list[OpDef] = [] if spec is None else [expecting(spec, spec.name or f"%{label}")]
        ops += [StopGradient()] if spec is not None and spec.stop_gradient else []
        chain = [*(-2 * label + n for n in range(len(ops))), label]
        checks += [Step(op, (chain[n],), (chain[n + 1],)) for n, op in enumerate(ops)]
        labels.update(dict.fromkeys(chain, label))
        given.append(chain[0])
    graph = Subgraph.from_variables(name, given, constants, [*checks, *steps], outputs, has_grad)
    defined = [*given, *constants, *(number for step in (*checks, *steps) for number in step.outputs)]
    if graph.loop_depth > MAX_LOOP_NESTING:
        raise ValueError(f"subgraph {name!r} nests loops more than {MAX_LOOP_NESTING} deep")
    graph.labels = tuple(labels.get(number, number) for number in defined)
    return graph


class GraphStep(NamedTuple):
    op: OpDef
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Graph(NamedTuple):
    """What a subgraph op is made of. The variables have the builder's numbers."""

    name: str
    inputs: tuple[int, ...]
    # For each input, its InputSpec or None.
    specs: tuple[InputSpec | None, ...]
    constants: Mapping[int, Any]
    steps: tuple[GraphStep, ...]
    outputs: tuple[int, ...]
    outputs_has_grad: tuple[bool, ...]


def view_of(graph: Subgraph) -> Graph:
    def labels(variables: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(graph.label_of, variables))

    # NumPy lets the flag of an array that owns its memory be set again, but not that of a view.
    constants = {
        graph.label_of(variable): value.view() if type(value) is np.ndarray else value
        for variable, value in enumerate(graph.constants, graph.input_count)
    }
    specs, steps = graph.specs_and_steps()
    return Graph(
        graph.name,
        labels(range(graph.input_count)),
        specs,
        types.MappingProxyType(constants),
        tuple(GraphStep(snapshot_op(step.op), labels(step.inputs), labels(step.outputs)) for step in steps),
        labels(graph.outputs),
        graph.has_grad,
    )
