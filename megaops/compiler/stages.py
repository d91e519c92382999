"""Compiles a graph for a signature: in one piece, or in stages where a shape depends on data or a step
calls Python.

A stage computes what the next step needs, along with the values that are still wanted. The rest of the
graph is then compiled for the answer, and kept for the next time that it comes up. If new answers keep
coming, or new lengths of the arguments, control code takes over, since it need not know lengths.

Compiling or running a stage costs nothing for the steps and values beyond it. So where many values are wanted
later, as by a backward pass, those that the next stage does not read are *spilled* until one does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from megaops import _native, core, llvm_support, locks
from megaops.compiler.cpu.emit import WORK_SECONDS
from megaops.compiler.lower import Lowered, Request, lower
from megaops.compiler.open_lengths import Changes, pattern_of, unknowns_of
from megaops.compiler.options import Options, Signature
from megaops.compiler.passes.output_order import in_order, memory_orders
from megaops.compiler.pipeline import Observer, compile_nodes
from megaops.compiler.remainder import Known, Remainder, Uses
from megaops.core.node import CONST, append_new
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.graph.subgraph import describe_op
from megaops.lowering.effects import has_effects, needs_control
from megaops.lowering.errors import BAD_INPUT
from megaops.python_ops.library_call import LibraryCall
from megaops.python_ops.results import comes_from_python_op
from megaops.signals import comes_from_signal_handler

if TYPE_CHECKING:
    from megaops.compiler.control.unit import Unit

_MAX_REMAINDERS = 64
# With more values than this still wanted, spilling starts.
_MAX_LIVE = 32
# Control code is no gain if more than one step in so many would still be compiled for each length.
_STEPS_FOR_ONE_RECOMPILED = 8
# Estimates, so that when a signature gets a program of its own does not depend on the machine's load.
_COMPILING_SECONDS, _STEP_COMPILING_SECONDS, _CALL_SECONDS = 5e-4, 1.5e-4, 1e-6
# It gets one once its calls have taken this many times as long as compiling would.
_PAYBACK = 4

# The integers that were asked for, how many results a function gave, or None if nothing was asked.
_Outcome: TypeAlias = int | tuple[int, ...] | None
_Continuation: TypeAlias = Callable[[Remainder, _Outcome], _native.Runner]


class StageObserver(Observer, Protocol):
    def function_for(self, request: Request) -> Callable[..., Any]:
        """What the stage calls in place of the request's function."""


def _elements_of(signature: Signature) -> int:
    return 1 + sum(core.size_of(shape) for _, _, shape, _ in signature)


class Specialiser:
    """`writes` maps an input's variable to the one whose value the call leaves in that input."""

    def __init__(
        self,
        graph: FlatGraph,
        level: int,
        writes: Mapping[int, int] | None = None,
        observer: StageObserver | None = None,
    ) -> None:
        self.graph, self.level, self.writes, self.observer = graph, level, writes or {}, observer
        self._has_control = any(needs_control(step.op) for step in graph.steps)
        # Whether a loop must leave the arguments as they are until the end, in case the call is made again.
        self.writes_last = False
        # The positions of the outputs that need not be in C order.
        self.free_outputs: Sequence[int] = ()
        self.uses = Uses(graph, self.writes)
        self.remainder = Remainder(0, len(graph.steps), tuple(graph.inputs))
        # By the step that a stage stops at. All specialisations of a stage share them, since a cache for
        # each would multiply their number from stage to stage.
        self.continuations: dict[int, _Continuation] = {}
        self.changes = Changes(self._has_control)
        # Where its stage starts, or None for the whole graph.
        self.place: Hashable = None
        # The work of the latest program for each element of the arguments.
        self._work_per_element = 10.0

    @property
    def options(self) -> Options:
        """For a program that is compiled now. One that is observed stays as it was described."""
        options = Options.for_level(self.level, _native.get_isa())
        return options._replace(tiers=options.tiers and self.observer is None and llvm_support.is_promising())

    def specialise(self, signature: Signature) -> Any:
        if self._has_control:
            return self._compile_control(signature, self.writes_last)[0]
        if self.place is None and self.changes.unsettled and (found := self._instead_of_programs(signature)):
            return found[0]
        self.changes.note_stage(self.place)
        lowered = lower(self.graph, self.remainder, signature)
        if lowered.stop < len(self.graph.steps):
            stage = _stage(self, lowered, signature)
            stage.unsettled = self.changes.unsettled if self.place is None and self.observer is None else None
            return stage
        values = lowered.values
        outputs = [core.strong(values[variable]) for variable in self.graph.outputs]
        append_new(outputs, lowered.nodes, "an output")
        writes = {values[argument]: values[value] for argument, value in self.writes.items()}
        free = [outputs[position] for position in self.free_outputs]
        orders = memory_orders(lowered.nodes, free, signature) if free else {}
        turned = {
            position: orders[outputs[position]]
            for position in self.free_outputs
            if outputs[position] in orders
        }
        outputs = [in_order(y, turned[n]) if n in turned else y for n, y in enumerate(outputs)]
        append_new(outputs, lowered.nodes, "an output")
        program = compile_nodes(lowered.nodes, outputs, writes, signature, self.options, self.observer)
        for position, order in turned.items():
            program.turn_output(position, tuple(order))
        self._work_per_element = program.summary.work / _elements_of(signature)
        return program

    def open_form(self, signature: Signature, key: bytes) -> _native.OpenForm | None:
        """Control code for every signature like this one and those before it, if that is the better way."""
        seconds = _CALL_SECONDS + _elements_of(signature) * self._work_per_element * WORK_SECONDS
        compiling = _COMPILING_SECONDS + len(self.graph.steps) * _STEP_COMPILING_SECONDS
        opened = self.changes.open_signature(signature) if seconds < compiling else None
        if opened is None or (found := self._instead_of_programs(opened)) is None:
            return None
        control, registers = found
        unknowns = tuple((registers[symbol], *ends) for symbol, ends in unknowns_of(opened).items())
        return _native.OpenForm(
            control, pattern_of(opened, key), unknowns, int(_PAYBACK * compiling / seconds)
        )

    @functools.cached_property
    def _arbiter(self) -> _native.Runner | None:
        """Runs a call again on programs, whose errors can name whole shapes, if that would not be noticed."""
        if self.writes or self._has_control or any(has_effects(step.op) for step in self.graph.steps):
            return None
        exact = Specialiser(self.graph, self.level)
        exact.changes.give_up()
        return _native.Runner(exact)

    def _instead_of_programs(self, signature: Signature) -> tuple[_native.Control, dict[int, int]] | None:
        """Control code with the register of each unknown. None if it is of no use for this graph."""
        try:
            control, unit = self._compile_control(signature, self.writes_last)
            if unit.recompiled * _STEPS_FOR_ONE_RECOMPILED <= len(self.graph.steps):
                if unit.checks_after_writing and not self._has_control:
                    control, unit = self._compile_control(signature, writes_last=True)
                control.arbiter = self._arbiter
                return control, unit.unknowns
        except BAD_INPUT as error:
            if comes_from_signal_handler(error):
                raise
        self.changes.give_up()
        return None

    def _compile_control(self, signature: Signature, writes_last: bool) -> tuple[_native.Control, Unit]:
        """Control code has no stages: it calls Python itself, and takes lengths as they come."""
        with locks.loading:
            from megaops.compiler.control.steps import compile_control
            from megaops.compiler.control.unit import Unit

        options = self.options
        compile_segment = functools.partial(compile_nodes, options=options, observer=self.observer)
        unit = Unit(signature, options, compile_segment, functools.partial(Specialiser, level=self.level))
        return compile_control(unit, self.graph, self.writes, signature, writes_last), unit

    def continuation_at(self, stop: int) -> _Continuation:
        if stop not in self.continuations:
            template = self.with_changes(continuations={})
            self.continuations[stop] = functools.lru_cache(_MAX_REMAINDERS)(template.runner_for)
        return self.continuations[stop]

    def runner_for(self, remainder: Remainder, outcome: _Outcome) -> _native.Runner:
        rest = remainder.answered(outcome)
        return _native.Runner(self.with_changes(remainder=rest, place=(rest.start, len(rest.answers))))

    def with_changes(self, **changes: Any) -> Specialiser:
        changed = object.__new__(Specialiser)
        vars(changed).update(vars(self), **changes)
        return changed


class _Compiled:
    def __init__(self, program: _native.Program) -> None:
        self.program = program

    def specialise(self, signature: Signature) -> _native.Program:
        return self.program


class _Exchange:
    """Spills values after a stage, fetches those that the next one reads, and finds that stage."""

    def __init__(
        self,
        continuation: _Continuation,
        rest: Remainder,
        leaving: Sequence[int],
        known: Mapping[int, Known],
        fetched: Sequence[int],
    ) -> None:
        self.continuation, self.rest = continuation, rest
        self.leaving, self.known, self.fetched = leaving, known, fetched

    def __call__(
        self, spilled: dict[int, Any], values: tuple[Any, ...], outcome: _Outcome
    ) -> tuple[_native.Runner, tuple[Any, ...]]:
        """`values` are those that stay, and then those that leave."""
        rest, count = self.rest, len(self.rest.inputs)
        spilled.update(zip(self.leaving, values[count:], strict=True))
        spilled.update(self.known)
        fetched = {variable: spilled.pop(variable) for variable in self.fetched}
        known = tuple((variable, x) for variable, x in fetched.items() if type(x) is Known)
        arrays = {variable: x for variable, x in fetched.items() if type(x) is not Known}
        if fetched:
            rest = rest._replace(inputs=(*rest.inputs, *arrays), known=rest.known + known)
        return self.continuation(rest, outcome), (*values[:count], *arrays.values())


def _hand_over(
    whole: Specialiser, lowered: Lowered
) -> tuple[list[int], Callable[..., Any] | None, _Exchange | None]:
    """The variables that outlive a stage, and one of two ways to find the next."""
    graph, nodes, stop, here = whole.graph, lowered.values, lowered.stop, whole.remainder
    answers = here.answers if stop == here.start else ()
    results = {variable for answer in answers if isinstance(answer, range) for variable in answer}
    written = {nodes[variable]: variable for variable in whole.writes}
    live, known, aliases = [], {}, []
    for variable, node in sorted(nodes.items()):
        if variable in results or (whole.uses.reach(variable, stop) and variable not in graph.constants):
            value = lowered.context.known(node)
            if written.get(node, variable) != variable:
                aliases.append((variable, written[node]))
            elif value is None:
                live.append(variable)
            else:
                known[variable] = Known(node.weak(value) if node.weak else value)
    continuation = whole.continuation_at(stop)
    if here.end == len(graph.steps):
        end = whole.uses.end_of_stage(stop) if len(live) + len(known) > _MAX_LIVE else here.end
        if end == here.end:
            rest = Remainder(stop, end, tuple(live), tuple(known.items()), answers, tuple(aliases))
            return live, functools.partial(continuation, rest), None
    end = whole.uses.end_of_stage(stop)
    read = whole.uses.read_between(stop, end) | results
    staying = [variable for variable in live if variable in read]
    leaving = [variable for variable in live if variable not in read]
    staying_known = tuple((variable, known.pop(variable)) for variable in sorted(read.intersection(known)))
    fetched = sorted(
        variable for variable in read if variable not in nodes and variable not in graph.constants
    )
    rest = Remainder(stop, end, tuple(staying), staying_known, answers, tuple(aliases))
    return staying + leaving, None, _Exchange(continuation, rest, leaving, known, fetched)


def _stage(whole: Specialiser, lowered: Lowered, signature: Signature) -> _native.Stage:
    nodes, inputs, request = lowered.values, whole.remainder.inputs, lowered.request or Request(())
    live, continuation, exchange = _hand_over(whole, lowered)

    # An argument that the call will write to is handed to Python as a copy.
    written = {nodes[variable] for variable in whole.writes}
    asked = [core.copy(node) if node in written else node for node in request.nodes]
    copies = [node for node in asked if node not in request.nodes]
    places = {nodes[variable]: position for position, variable in enumerate(inputs)}
    needed = dict.fromkeys([*(nodes[variable] for variable in live), *asked])
    outputs = [node for node in needed if node not in places and node.kind != CONST]
    fixed = [node for node in needed if node.kind == CONST]
    places.update((node, position) for position, node in enumerate(outputs + fixed, len(inputs)))
    runner = None
    if outputs:
        program = compile_nodes(lowered.nodes + copies, outputs, {}, signature, whole.options, whole.observer)
        runner = _native.Runner(_Compiled(program))
    return _native.Stage(
        runner,
        tuple(node.weak(node.array) if node.weak else node.array for node in fixed),
        tuple((places[node], node.weak) for node in outputs if node.weak),
        tuple(places[nodes[variable]] for variable in live),
        tuple(places[node] for node in asked),
        whole.observer.function_for(request) if whole.observer and request.function else request.function,
        continuation,
        whole.graph.steps[lowered.stop],
        _locate,
        exchange,
    )


def _locate(error: Exception, step: FlatStep) -> None:
    """Our own messages name the op already. The user's exceptions stay as they are."""
    if type(step.op) is not LibraryCall and not comes_from_python_op(error) and len(error.args) == 1:
        error.args = (
            f"{error.args[0]} ({str(step).removeprefix(describe_op(step.op)).strip()})".removesuffix(" ()"),
        )
