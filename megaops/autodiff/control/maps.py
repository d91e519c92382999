"""The gradient of a `Map` is another, of its body and that body's backward pass.

It sums the gradients of what the elements share. The compiler merges the repeated body with the first.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from megaops._opdef import StopGradient
from megaops.autodiff.control.first_order import check_rules
from megaops.autodiff.cotangents import Marked, Masked, dense, fresh_variable, retyped, with_marks, zeros_like
from megaops.autodiff.state import gradient_state
from megaops.graph.control import Map
from megaops.graph.slicing import dependent_steps
from megaops.graph.subgraph import Step
from megaops.trace.array import Traced, variable_of, wrap
from megaops.trace.bodies import results_of
from megaops.trace.maps import Batching, element_like
from megaops.trace.recorder import current_recorder
from megaops.trace.scopes import Scope, Variable

if TYPE_CHECKING:
    from megaops.autodiff.backward import Tape


def active_outputs_of_map(step: Step, active: Collection[int]) -> list[int]:
    op: Any = step.op
    (graph,), count = op._graphs, len(op.in_axes)
    reached = {n for n, number in enumerate(step.inputs[:count]) if number in active}
    passing = [inner for inner in graph.steps if type(inner.op) is not StopGradient]
    reached.update(*(inner.outputs for inner in dependent_steps(passing, reached)[0]))
    totals = [*[None] * op._stacked, *step.inputs[count:]]
    return [
        y
        for y, own, total in zip(step.outputs, graph.outputs, totals, strict=True)
        if own in reached or total in active
    ]


def pull_map(
    tape_type: type[Tape],
    op: Map,
    inputs: list[Traced],
    arriving: list[Any],
    wanted: list[bool],
    keeps_marks: list[bool],
) -> list[Any]:
    is_marked = [
        gradient_state().may_mark and n < op._stacked and type(g) in (Marked, Masked)
        for n, g in enumerate(arriving)
    ]
    gradients = [with_marks(g) if it else dense(g) for g, it in zip(arriving, is_marked, strict=True)]
    recorder, axes, batches = current_recorder(), op.in_axes, dict[int, Variable]()
    operands: list[Any] = inputs
    first = [np.moveaxis(x, axis, 0) if axis else x for x, axis in zip(operands, axes, strict=False)]
    given = [*map(variable_of, first)]

    def element_of(batch: Variable) -> Variable:
        batches[(element := element_like(batch)).number] = batch
        return element

    with recorder.scope(Scope) as scope:
        own = [
            fresh_variable(wrap(x)) if axis is None else element_of(x)
            for x, axis in zip(given, axes, strict=True)
        ]
        start = recorder.bookmark()
        with recorder.keeping_lines():
            results = [*map(wrap, results_of(op._graphs[0], own))]
        check_rules(forward := recorder.since(start))
        varied = [n for n in range(len(own)) if wanted[n]]
        exposed = [own[n] for n in varied if keeps_marks[n] and axes[n] is not None]
        tape = tape_type(forward, [wrap(own[n]) for n in varied], results, exposed)
        reached = tape.reached_from(
            variable_of(y) for y, g in zip(results, gradients, strict=True) if g is not None
        )
        seeds = [
            g if g is None or n >= op._stacked else wrap(element_of(variable_of(g)))
            for n, g in enumerate(gradients)
        ]
        with_usage = tape.pull_with_usage(
            [Marked(g) if it else g for g, it in zip(seeds, is_marked, strict=True)]
        )
        partial = {
            n for n, g in zip(varied, with_usage, strict=True) if type(g) is not Traced and own[n] in exposed
        }
        pulled = {
            n: variable_of(with_marks(g) if n in partial else dense(g))
            for n, g in zip(varied, with_usage, strict=True)
            if own[n].number in reached
        }
        recorder.finish_scope()
    mapped, shared = ([n for n in pulled if (axes[n] is None) == is_shared] for is_shared in (False, True))
    batching = Batching(scope, batches, next(iter(batches.values())))
    sums = batching.record(
        [pulled[n] for n in mapped], [(pulled[n], variable_of(zeros_like(inputs[n]))) for n in shared]
    )
    found: dict[int, Any] = dict(zip(shared, map(wrap, sums), strict=True))
    for n in mapped:
        stacked: Any = retyped(wrap(batching.batch_of(pulled[n])), first[n])
        stacked = np.moveaxis(stacked, 0, axes[n]) if axes[n] else stacked  # type: ignore[arg-type]
        found[n] = Marked(stacked) if n in partial else stacked
    return [*map(found.get, range(len(axes))), *gradients[op._stacked :]]
