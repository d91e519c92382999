"""Traces one call, and packs the result as an entry for the static function's cache."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops import _native, locks
from megaops.capture.captures import Captures
from megaops.capture.function_spec import Path
from megaops.capture.inputs import Input
from megaops.compiler.stages import Specialiser
from megaops.core.dims import open_as_none
from megaops.graph.arrays import as_input
from megaops.graph.inline import inline
from megaops.graph.input_spec import InputSpec
from megaops.graph.lazy import is_dask_array
from megaops.graph.subgraph import Step, Subgraph
from megaops.graph.subgraph_op import CompiledOp
from megaops.lowering.traced_values import expecting
from megaops.static.convertible_arguments import convertible_registers
from megaops.static.op_attributes import checking_attributes
from megaops.static.results import Results, Template
from megaops.trace.array import CONTIGUOUS, is_python_number
from megaops.trace.guards import Guards, overlap
from megaops.trace.refusals import refusal
from megaops.trace.restarts import Restart, Strategy
from megaops.trace.scopes import Variable

IS_CONTIGUOUS = operator.attrgetter("flags.c_contiguous")


class Trace(NamedTuple):
    # Its outputs are the results, the values assigned to attributes, and then the written arrays' contents.
    op: CompiledOp
    inputs: list[InputSpec]
    outputs: list[InputSpec]
    # The register of each of the instance's arrays, by name.
    state: dict[str, int]
    changed_state: frozenset[str]
    specs: Mapping[Path, Any]
    guards: Guards
    specialiser: Specialiser
    # For saving: the register of each input, which inputs are written, and what the call builds.
    registers: tuple[int, ...]
    written: tuple[int, ...]
    template: Template
    assignments: tuple[tuple[int, str, Template], ...]
    # The registers of the arguments that would give the same answer in another form.
    convertible: frozenset[int]


def _guard_writes(captures: Captures, written: Sequence[Input]) -> None:
    guards, line = captures.guards, captures.first_line
    arrays = [given for given in captures.inputs if given.is_array]
    for given in written:
        array, name = given.source.value, given.source.name
        if not array.flags.writeable:
            raise ValueError(f"`{name}` is written to, but it is read-only")
        others = [other.source for other in arrays if other is not given]
        for other in (None, *others):
            if overlap(array, other and other.value):
                culprit = f"`{other.name}`" if other else "itself"
                raise refusal(f"`{name}` is written to and shares memory with {culprit}; pass a copy", line)
        guards.expect_apart(given.source.register, [other.register for other in others])
    if captures.recorder.assumes_layout and captures.recorder.has_writes:
        for given in arrays:
            if given.traced._layout == CONTIGUOUS and not is_dask_array(given.source.value):
                guards.expect_is(guards.call(IS_CONTIGUOUS, given.source.register), True)


def _build_graph(name: str, captures: Captures, outputs: Sequence[Variable]) -> tuple[Subgraph, list[Input]]:
    recorder = captures.recorder
    used = {variable.number for variable in outputs}.union(*(step.inputs for step in recorder.steps))
    inputs, raw, checks = [], [], []
    for given in captures.inputs:
        number, spec, guarded = given.variable.number, given.spec, given.traced._number
        if guarded is not None and guarded.is_specialised:
            recorder.constants[number] = (
                guarded.value if is_python_number(given.traced) else np.asarray(guarded.value)
            )
        elif given.source.path or number in used or given.traced._storage.written:
            inputs.append(given)
            raw.append(recorder.new_variable(given.variable.node).number)
            expect = expecting(spec, spec.name or "", is_python_number(given.traced))
            checks.append(Step(expect, (raw[-1],), (number,)))
    steps, numbers = [*checks, *recorder.steps], [variable.number for variable in outputs]
    return Subgraph.from_variables(name, raw, recorder.constants, steps, numbers), inputs


def _run_converted(runner: _native.Runner, written: Collection[int], inputs: Sequence[Any]) -> Any:
    """For arrays that programs cannot read as they are, such as those in another byte order."""
    converted = tuple(map(as_input, inputs))
    outputs = runner.run(converted)
    for position in written:
        if converted[position] is not inputs[position]:
            inputs[position][...] = converted[position]
    return outputs


def _spec_of(variable: Variable) -> InputSpec:
    return InputSpec(open_as_none(variable.node.shape), variable.node.dtype)


class _Effects(NamedTuple):
    """What a call gives and changes. The templates refer to `outputs` by position."""

    outputs: list[Variable]
    template: Template
    assignments: tuple[tuple[int, str, Template], ...]
    written: list[Input]
    changed: frozenset[str]


def effects_of(captures: Captures, returned: Any) -> _Effects:
    captures.refuse_changes()
    results = Results(captures)
    template = results.template(returned)
    assigned = [(handler.source, *item) for handler in captures.handlers for item in handler.assigned.items()]
    names = {f"{owner.name}.{name}" for owner, name, _ in assigned}
    written = [given for given in captures.inputs if given.traced._storage.written]
    changed = frozenset(names.union(given.source.name for given in written))
    if changed and captures.inputs.are_lazy:
        raise refusal(
            f"`{min(changed)}` is written to, which a call with Dask arrays cannot do, as it computes "
            "nothing yet; return the new value instead",
            captures.first_line,
        )
    if captures.history is not None and (constants := names & captures.constant_numbers):
        raise _NumbersVary(constants)
    assignments = tuple(
        (owner.register, name, results.template(value, True)) for owner, name, value in assigned
    )
    _guard_writes(captures, written)
    return _Effects(results.outputs, template, assignments, written, changed)


def make_entry(name: str, captures: Captures, effects: _Effects, level: int) -> _native.Entry:
    contents = [given.traced._storage.variable or given.variable for given in effects.written]
    outputs = effects.outputs + contents
    graph, inputs = _build_graph(name, captures, outputs)
    op = CompiledOp(graph, level)
    flat, count = inline(op, len(inputs), len(outputs)), len(effects.outputs)
    writes = dict(zip(map(inputs.index, effects.written), flat.outputs[count:], strict=True))
    specialiser = Specialiser(flat._replace(outputs=flat.outputs[:count]), level, writes)
    runner = checking_attributes(_native.Runner(specialiser), captures.handlers)

    arrays = [given.source for given in inputs if given.is_array] + captures.inputs.constant_arrays
    registers = tuple(given.source.register for given in inputs)
    trace = Trace(
        op,
        [given.spec for given in inputs],
        [_spec_of(variable) for variable in outputs],
        {
            array.name: array.register
            for array in arrays
            if array.from_call and array.name.startswith("self.")
        },
        effects.changed,
        captures.specs,
        captures.guards,
        specialiser,
        registers,
        tuple(writes),
        effects.template,
        effects.assignments,
        convertible_registers(captures, outputs),
    )
    run_converted: Callable[..., Any] = functools.partial(_run_converted, runner, writes)
    if captures.inputs.are_lazy:
        with locks.loading:
            from megaops.distributed.calls import LazyCall

        run_converted = LazyCall(op, count, trace.inputs)
        runner = _native.Runner(run_converted)
    guards = captures.guards.finish()
    return _native.Entry(
        guards, registers, runner, run_converted, effects.template, effects.assignments, trace
    )


class _NumbersVary(Restart):
    """The function assigns to numbers that it read as constants, so it must be traced with them as inputs."""

    may_cure_refusal = False

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def next_strategy(self, strategy: Strategy) -> Strategy:
        return strategy._replace(varying_numbers=strategy.varying_numbers | self.names)
