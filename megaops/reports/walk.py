"""Follows one call through its stages, and notes each kernel and each call of Python on the way."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops import _native, core
from megaops._opdef import OpDef
from megaops.compiler.lower import Request
from megaops.compiler.stages import Specialiser
from megaops.graph.arrays import as_input
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph import describe_op, nested_graph, snapshot_op
from megaops.lowering import rule_for
from megaops.lowering.errors import BAD_INPUT
from megaops.python_ops.journal import Journal
from megaops.python_ops.library_call import Frame
from megaops.reports.control import RegionReport, entries_of, regions_of
from megaops.reports.kernels import Handover, KernelReport, Role, describe, name_of, part_of, role_of
from megaops.runners import specialiser_for
from megaops.static.execution import Execution
from megaops.static.function import StaticFunction, to_static
from megaops.trace.trees import map_leaves

_MAX_RUNS, _MAX_SECONDS = 25, 0.25


class Subject(NamedTuple):
    name: str
    specialiser: Specialiser
    inputs: tuple[Any, ...]
    frame: Frame
    # The file, line and reason of each loop that stayed unrolled.
    unrolled: Sequence[tuple[Any, str]] = ()


def _sample(leaf: Any) -> Any:
    if not isinstance(leaf, InputSpec):
        return leaf
    if None in leaf.shape:
        raise ValueError(f"kernels depend on lengths, so pass an array in place of {leaf!r}")
    return np.zeros(leaf.shape, leaf.dtype)  # type: ignore[arg-type]


def subject_of(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Subject:
    if not callable(function):
        raise TypeError(f"expected an op or a static function, not {type(function).__name__}")
    if isinstance(function, OpDef) and not kwargs and not rule_for(function).effects:
        graph, inputs = nested_graph(function), tuple(as_input(_sample(x)) for x in args)
        name = describe_op(function) if graph is None else graph.name
        return Subject(
            name, specialiser_for(snapshot_op(function), len(inputs)), inputs, Frame([], Journal())
        )
    static = function if isinstance(function, StaticFunction) else to_static(function)
    if not args and not kwargs:
        args = static.function_spec.input_spec or ()
    args = [map_leaves(_sample, x) if isinstance(x, (InputSpec, list, tuple, dict)) else x for x in args]
    entry, inputs = static._entry_and_inputs(tuple(args), kwargs)
    trace, journal = entry.trace, Journal()
    frame = (
        entry.execute.frame_for(inputs, journal) if type(entry.execute) is Execution else Frame([], journal)
    )
    values = tuple(map(as_input, inputs[: len(trace.inputs)]))
    return Subject(trace.op.name, trace.specialiser, values, frame, trace.unrolled)


class Walk:
    """With `timed`, everything runs. Otherwise no Python op does, nor the last stage, which writes."""

    def __init__(self, subject: Subject, timed: bool) -> None:
        self.subject, self.timed = subject, timed
        self.entries: list[KernelReport] = []
        self.regions: list[RegionReport] = []
        self.temporary_bytes = 0
        # Why the list of entries stops short, if it does.
        self.remark = ""
        self._described: dict[_native.Program, list[KernelReport]] = {}
        # Of the passes so far, for the program in hand.
        self._results: dict[str, Any] = {}
        # Whether zeros have been taken for what Python would return.
        self._guessed = False
        self._call_seconds: float | None = None
        whole = subject.specialiser
        self._runner = _native.Runner(Specialiser(whole.graph, whole.level, whole.writes, observer=self))
        if timed:
            self._time()
        else:
            self._follow()

    # What the compiler tells its observer

    def after_pass(self, name: str, result: object) -> None:
        self._results[name] = result
        if isinstance(result, _native.Program):
            kernels, materialized = self._results["tile"], self._results["choose_materialized"]
            self._described[result] = describe(kernels, materialized, self.subject.specialiser.options)
            self._results.clear()

    def function_for(self, request: Request) -> Callable[..., Any]:
        def call(*arrays: Any) -> Any:
            if not self.timed:
                self._guessed = True
                shapes = [[1 if isinstance(n, core.Dim) else n for n in y.shape] for y in request.results]
                return [np.zeros(shape, y.dtype) for shape, y in zip(shapes, request.results, strict=True)]
            assert request.function is not None
            start = time.perf_counter()
            results = self.subject.frame.call(request.function, arrays)
            self._call_seconds = time.perf_counter() - start
            return results

        return call

    def _note(self, program: _native.Program) -> list[KernelReport]:
        self.entries += self._described[program]
        self.temporary_bytes = max(self.temporary_bytes, program.summary.arena_bytes)
        program.timings = [] if self.timed else None
        return self._described[program]

    def _follow(self) -> None:
        whole, self.entries, self._guessed = self.subject.specialiser, [], False
        written = {
            position for position, variable in enumerate(whole.graph.inputs) if variable in whole.writes
        }
        values = tuple(
            x.copy("K") if self.timed and position in written else x
            for position, x in enumerate(self.subject.inputs)
        )
        runner, programs = self._runner, []
        spilled: dict[int, Any] = {}
        try:
            while isinstance(found := runner.program_for(values), _native.Stage):
                if found.runner is not None:
                    programs.append(program := found.runner.program_for(values))
                    self._cut_by(found, self._note(program))
                runner, values = found.advance(values, spilled)
                if found.function is not None:
                    parts, role = [part_of(found.origin, 1.0)], role_of(found.origin)
                    self.entries.append(KernelReport(parts, seconds=self._call_seconds, _role=role))
        except BAD_INPUT:
            if not self._guessed:
                raise
            self.remark = "What follows depends on the values that Python returns; profile shows it."
            return
        if isinstance(found, _native.Control):
            self._follow_control(found, values)
            return
        self._note(found)
        if self.timed:
            runner.run(values)
            for program in (*programs, found):
                timings = iter(program.timings)
                for entry in self._described[program]:
                    entry.seconds = sum(itertools.islice(timings, entry._span))

    def _follow_control(self, control: _native.Control, values: tuple[Any, ...]) -> None:
        instructions, seconds = control.summary, None
        if self.timed:
            control.profile = np.zeros(len(instructions) + 1, np.int64), np.zeros(len(instructions) + 1)
            start = time.perf_counter()
            self._runner.run(values, self.subject.frame)
            seconds = time.perf_counter() - start
        self.entries, self.regions = entries_of(control, self._described, seconds), regions_of(control)
        self.temporary_bytes = max((program.summary.arena_bytes for program in self._described), default=0)

    def _cut_by(self, stage: _native.Stage, entries: list[KernelReport]) -> None:
        name = name_of(stage.origin)
        reason = f"{name} runs in Python" if stage.function else f"the shape of {name} depends on data"
        handover = Handover("the values still needed", 0, (1,), reason)
        if entries and handover not in entries[-1].handovers:
            entries[-1].handovers.append(handover)

    def _time(self) -> None:
        self._follow()
        # A Python op or a random draw runs once, as in any call. Otherwise the first run only warms up.
        if any(entry.passes == 0 and entry._role is not Role.CONTROL for entry in self.entries):
            return
        runs: list[list[float]] = []
        deadline = time.perf_counter() + _MAX_SECONDS
        while not runs or (len(runs) < _MAX_RUNS and time.perf_counter() < deadline):
            self._follow()
            runs.append([entry.seconds or 0.0 for entry in self.entries])
        for entry, seconds in zip(self.entries, zip(*runs, strict=True), strict=True):
            entry.seconds = statistics.median(seconds)
