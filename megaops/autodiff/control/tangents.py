"""The derivatives of a `ControlGradient`.

It is linear in its seeds. By those, its derivative is a loop or a branch that carries tangents beside the
values, so forward mode stores nothing. By the operands, it is the gradient of that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from megaops.autodiff.control.first_order import ControlRule, measuring_at_first_sight
from megaops.autodiff.cotangents import Marked, dense, fresh_variable, retyped, zeros_like
from megaops.autodiff.state import gradient_state, marking
from megaops.core import placeholder
from megaops.graph.control import ControlGradient, Loop
from megaops.graph.subgraph import Step, Subgraph
from megaops.trace.array import Traced, cast, variable_of, wrap
from megaops.trace.bodies import add_branch, add_loop, results_of
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import NoGradient
from megaops.trace.scopes import Scope, Variable

if TYPE_CHECKING:
    from megaops.autodiff.backward import Tape


def _with_tangents(
    tape_type: type[Tape],
    graph: Subgraph,
    inputs: Sequence[Variable],
    tangents: Mapping[int, Traced],
    wanted: Sequence[int],
) -> tuple[list[Variable], list[Variable]]:
    """The outputs, and the tangents of those at the positions `wanted`."""
    recorder = current_recorder()
    inputs = [fresh_variable(wrap(x)) if n in tangents else x for n, x in enumerate(inputs)]
    start = recorder.bookmark()
    outputs = results_of(graph, inputs)
    tape = tape_type(
        recorder.since(start), [wrap(inputs[n]) for n in tangents], [wrap(outputs[n]) for n in wanted]
    )
    given = [retyped(tangent, wrap(inputs[n])) for n, tangent in tangents.items()]
    return outputs, [*map(variable_of, tape.transposed().pull(given))]


def _tangents(
    tape_type: type[Tape],
    op: Any,
    operands: Sequence[Variable],
    given: Mapping[int, Traced],
    wanted: Sequence[int],
) -> list[Variable]:
    """`given` is by the position of a graph's input."""
    recorder = current_recorder()
    if type(op) is not Loop:
        return add_branch(
            operands[0],
            lambda side: _with_tangents(tape_type, op._graphs[side], operands[1:], given, wanted)[1],
        )
    with recorder.scope(Scope) as scope:
        inputs = [fresh_variable(wrap(x)) if n - 1 in given else x for n, x in enumerate(operands)]
        types = [y.node for y in recorder.add_as_it_is(Step(op, (), ()), inputs)]
        active, _ = ControlRule(scope.steps[-1], tape_type).active_positions(
            {inputs[n + 1].number for n in given}
        )
    end = op.carried + 1
    carried = sorted(n for n in {*active, *wanted} if n < end)
    stacked, shared = [n for n in wanted if n >= end], {n: x for n, x in given.items() if n >= end}

    def body(*own: Variable) -> list[Variable]:
        tangents = {**dict(zip(carried, map(wrap, own[end:]), strict=True)), **shared}
        outputs, found = _with_tangents(
            tape_type, op._graphs[0], [*own[:end], *operands[end + 1 :]], tangents, [*carried, *stacked]
        )
        return [*outputs[:end], *found]

    firsts = [
        variable_of(cast(given[n] if n in given else zeros_like(wrap(operands[n + 1])), types[n].dtype))
        for n in carried
    ]
    own_types = [*types[1:end], *(placeholder(types[n].shape, types[n].dtype) for n in carried)]
    results = add_loop(operands[0], operands[1], [*operands[2 : end + 1], *firsts], own_types, body)
    by_position = dict(zip([*carried, *stacked], results[end:], strict=True))
    return [by_position[n] for n in wanted]


def pull_control_gradient(
    tape_type: type[Tape],
    op: ControlGradient,
    inputs: list[Traced],
    gradients: list[Any],
    wanted: list[bool],
    keeps_marks: list[bool],
) -> list[Any]:
    recorder, count = current_recorder(), op.operand_count
    if any(wanted[count + len(op.seeds) :]):
        raise NoGradient(
            "a backward half in a loop or a branch uses a differentiated value from outside; pass it in"
        )
    given = {n - 1: dense(g) for n, g in zip(op.targets, gradients, strict=True) if g is not None}
    varying = [n for n in range(1, count) if wanted[n]]
    operands = [fresh_variable(x) if n in varying else variable_of(x) for n, x in enumerate(inputs[:count])]
    places = [place for place, n in enumerate(op.seeds, count) if n >= 0]
    start = recorder.bookmark()
    with measuring_at_first_sight({}):
        outputs = [op.seeds[place - count] for place in places]
        tangents = [*map(wrap, _tangents(tape_type, op.forward, operands, given, outputs))]
    found = {place: given.get(~n - 1) for place, n in enumerate(op.seeds, count) if n < 0}
    found.update((place, retyped(x, inputs[place])) for place, x in zip(places, tangents, strict=True))
    # Marks on marks would make a third derivative take minutes to compile.
    with marking(not recorder.gradient_orders):
        may_mark = gradient_state().may_mark
        if varying:
            sources, exposed = (
                [operands[n] for n in varying],
                [operands[n] for n in varying if keeps_marks[n]],
            )
            tape = tape_type(recorder.since(start), [*map(wrap, sources)], tangents, exposed * may_mark)
            seeds = [Marked(inputs[place]) if may_mark else inputs[place] for place in places]
            found.update(zip(varying, tape.pull_with_usage(seeds), strict=True))
    return [*map(found.get, range(len(inputs)))]
