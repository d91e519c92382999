"""Packs a finished trace as an entry for the static function's cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops import _native, locks
from megaops._opdef import OpDef
from megaops.capture.captures import Captures
from megaops.capture.control.sites import Location, Loops
from megaops.capture.function_spec import Path
from megaops.capture.inputs import Input
from megaops.capture.templates import Template
from megaops.compiler.stages import Specialiser
from megaops.graph.inline import inline
from megaops.graph.input_spec import InputSpec, expecting
from megaops.graph.slicing import without_optional
from megaops.graph.subgraph import Step, Subgraph, all_steps_of
from megaops.graph.subgraph_op import CompiledOp
from megaops.lowering.effects import must_be_recorded
from megaops.lowering.inference import spec_of
from megaops.python_ops.library_call import LibraryCall
from megaops.static.convertible_arguments import convertible_registers
from megaops.static.effects import Effects
from megaops.static.execution import Execution
from megaops.static.op_attributes import attributes_read
from megaops.trace.array import is_python_number
from megaops.trace.guards import Guards
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Variable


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
    # The names of the outside containers that a call changes.
    containers: tuple[str, ...] = ()
    # The line of a step that may fail under an `except` of the user's, if there is one.
    handled_line: tuple[str, int] | None = None
    # Each loop that stayed unrolled, with the reason.
    unrolled: tuple[tuple[Location, str], ...] = ()
    # Those that are rolled, but need not be.
    rolled_by_choice: tuple[Location, ...] = ()
    # Whether it has lengths that are open only because they kept changing.
    has_opened: bool = False
    # Where each input is among the arguments, if it is.
    paths: tuple[Path | None, ...] = ()


class _Inputs(NamedTuple):
    """The inputs that the graph takes, their variables, and the steps that check their types."""

    given: list[Input]
    variables: list[int]
    checks: list[Step]


def _declare_inputs(captures: Captures, outputs: Sequence[Variable]) -> _Inputs:
    recorder, inputs = captures.recorder, _Inputs([], [], [])
    used = {variable.number for variable in outputs}.union(*(step.inputs for step in recorder.steps))
    for given in captures.inputs:
        number, spec, guarded = given.variable.number, given.spec, given.traced._number
        if guarded is not None and guarded.is_specialised:
            recorder.constants[number] = (
                guarded.value if is_python_number(given.traced) else np.asarray(guarded.value)
            )
        elif given.source.path or number in used or given.traced._storage.written:
            inputs.given.append(given)
            inputs.variables.append(recorder.new_variable(given.variable.node).number)
            expect = expecting(spec, spec.name or "", is_python_number(given.traced))
            inputs.checks.append(Step(expect, (inputs.variables[-1],), (number,)))
    return inputs


def _only_reports(op: OpDef) -> bool:
    """The op that users get and save neither prints nor logs."""
    return type(op) is LibraryCall and op.only_reports


def _handled_steps(captures: Captures, effects: Effects) -> list[Step]:
    steps = captures.handled_steps.found if not captures.is_lazy else []
    if steps and effects.written and captures.may_fall_back:
        raise refusal(
            f"this may fail inside a `try`, after `{effects.written[0].source.name}` has been written to, so "
            "the call could not be made again for the `except`; test for the bad case with np.where",
            steps[0].source,
        )
    return steps


def make_entry(name: str, captures: Captures, effects: Effects, level: int) -> _native.Entry:
    recorder, handled = captures.recorder, _handled_steps(captures, effects)
    contents = [given.traced._storage.variable or given.variable for given in effects.written]
    outputs = effects.outputs + contents
    inputs, numbers = _declare_inputs(captures, outputs), [variable.number for variable in outputs]

    def compiled(steps: Sequence[Step], results: Sequence[int]) -> CompiledOp:
        all_steps = [*inputs.checks, *steps]
        graph = Subgraph.from_variables(name, inputs.variables, recorder.constants, all_steps, results)
        return CompiledOp(graph, level)

    # A call also computes the results of the handled steps, for their errors' sake.
    kept, count = [number for step in handled for number in step.outputs], len(effects.outputs)
    op = whole = compiled(recorder.steps, [*numbers[:count], *kept, *numbers[count:]])
    has_calls = any(type(step.op) is LibraryCall for step in all_steps_of(whole._graph))
    if kept or has_calls:
        op = compiled(without_optional(recorder.steps, numbers, _only_reports, must_be_recorded), numbers)
    flat, end = inline(whole, len(inputs.given), len(numbers) + len(kept)), count + len(kept)
    positions = {given: position for position, given in enumerate(inputs.given)}
    writes = dict(zip(map(positions.__getitem__, effects.written), flat.outputs[end:], strict=True))
    specialiser = Specialiser(flat._replace(outputs=flat.outputs[:end]), level, writes)
    specialiser.writes_last, specialiser.free_outputs = recorder.growth.may_overflow, effects.free_outputs

    arrays = [given.source for given in inputs.given if given.is_array] + captures.inputs.constant_arrays
    registers = tuple(given.source.register for given in inputs.given)
    trace = Trace(
        op,
        [given.spec for given in inputs.given],
        [spec_of(variable.node) for variable in outputs],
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
        effects.containers,
        handled[0].source if handled else captures.handled_steps.doubted_line,
        tuple(recorder.state(Loops).unrolled.items()),
        tuple(recorder.state(Loops).finished),
        recorder.has_opened,
        tuple(given.source.path for given in inputs.given),
    )
    slots, attributes = captures.calls.slots, attributes_read(captures.handlers)
    execute: Any = Execution(specialiser, tuple(slots.values()), captures.calls.slot_count, attributes)
    runner = None if has_calls or attributes else execute.runner
    if captures.is_lazy:
        with locks.loading:
            from megaops.distributed.calls import LazyCall

        execute, slots = LazyCall(op, count, trace.inputs), {}
        runner = _native.Runner(execute)
    guards = captures.guards.finish()
    return _native.Entry(
        guards, (*registers, *slots), runner, execute, effects.template, effects.assignments, trace
    )
