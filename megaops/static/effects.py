"""What a traced call gives and changes, as templates that each later call builds from the graph's outputs."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from megaops._native import BuildCode, find_clash
from megaops.capture.captures import Captures
from megaops.capture.inputs import Input
from megaops.capture.reach import Checkpoint, holders_of
from megaops.capture.templates import Template, constant
from megaops.graph.lazy import is_dask_array
from megaops.static.results import Results
from megaops.trace.array import CONTIGUOUS, variable_of
from megaops.trace.guards import overlap
from megaops.trace.refusals import refusal
from megaops.trace.restarts import Restart, Strategy
from megaops.trace.scopes import Variable

IS_CONTIGUOUS = operator.attrgetter("flags.c_contiguous")
_LAST = operator.itemgetter(-1)


class Effects(NamedTuple):
    """The templates refer to `outputs` by position. Building `template` also changes `containers`."""

    outputs: list[Variable]
    template: Template
    assignments: tuple[tuple[int, str, Template], ...]
    written: list[Input]
    changed: frozenset[str]
    containers: tuple[str, ...]
    free_outputs: Sequence[int]


class _NumbersVary(Restart):
    """The function assigns to numbers that it read as constants, so it must be traced with them as inputs."""

    may_cure_refusal = False

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def next_strategy(self, strategy: Strategy) -> Strategy:
        return strategy._replace(varying_numbers=strategy.varying_numbers | self.names)


def _written_inputs(captures: Captures) -> list[Input]:
    return [given for given in captures.inputs if given.traced._storage.written]


def _guard_writes(captures: Captures, written: Sequence[Input]) -> None:
    guards, line = captures.guards, captures.first_line
    arrays = [given for given in captures.inputs if given.is_array]
    sources = [given.source for given in dict.fromkeys([*written, *arrays])]
    if written and (clash := find_clash(tuple(source.value for source in sources), len(written), overlap)):
        first, second = (sources[position] for position in clash)
        if not first.value.flags.writeable:
            raise ValueError(f"`{first.name}` is written to, but it is read-only")
        culprit = "itself" if second is first else f"`{second.name}`"
        raise refusal(f"`{first.name}` is written to and shares memory with {culprit}; pass a copy", line)
    if written:
        guards.expect_apart([source.register for source in sources], len(written))
    if captures.recorder.needs_layout:
        for given in arrays:
            if given.traced._layout == CONTIGUOUS and not is_dask_array(given.source.value):
                guards.expect_is(guards.call(IS_CONTIGUOUS, given.source.register), True)


def _store_in_dict(parts: Sequence[Any]) -> None:
    owner, name, value = parts
    vars(owner)[name] = value


def effects_of(captures: Captures, returned: Any) -> Effects:
    captures.finish()
    for given in captures.inputs:
        if (storage := given.traced._storage).problem and storage.may_be_written:
            storage.written = variable_of(given.traced) is not None
    results, changes = Results(captures), captures.containers.settle()
    template = results.of(returned)
    assigned = [(handler, *item) for handler in captures.handlers for item in handler.assigned.items()]
    names = {f"{handler.source.name}.{name}" for handler, name, _ in assigned}
    written = _written_inputs(captures)
    containers = [change.source.name for change in changes]
    changed = frozenset(names.union(containers, (given.source.name for given in written)))
    if changed and captures.is_lazy:
        raise refusal(
            f"`{min(changed)}` is written to, which a call with Dask arrays cannot do, as it computes "
            "nothing yet; return the new value instead",
            captures.first_line,
        )
    constants = names.union(*(change.names for change in changes)) & captures.constant_numbers
    if constants - captures.recorder.strategy.varying_numbers and captures.recorder.strategy.symbolic_numbers:
        raise _NumbersVary(constants)

    actions, assignments = [], []
    for source, replay, parts, _ in changes:
        actions.append((BuildCode.BUILD_CALL, replay, (results.outside(source), *map(results.stored, parts))))
    for handler, name, value in assigned:
        if name in handler.stored_in_dict and hasattr(type(handler.value), name):
            parts = results.outside(handler.source), constant(name), results.stored(value)
            actions.append((BuildCode.BUILD_CALL, _store_in_dict, parts))
            containers.append(f"{handler.source.name}.__dict__")
        else:
            assignments.append((handler.source.register, name, results.stored(value)))
    if actions:
        template = BuildCode.BUILD_CALL, _LAST, (*actions, template)
    _guard_writes(captures, written)
    return Effects(
        results.outputs,
        template,
        tuple(assignments),
        written,
        changed,
        tuple(containers),
        results.free_outputs,
    )


def checkpoint_of(captures: Captures) -> Checkpoint:
    """Of all that the traced code has changed so far, which is still as it was."""
    owners = [handler.value for handler in captures.handlers if handler.assigned]
    owners += [change.source.value for change in captures.containers.changes()]
    arrays = [given.source.value for given in _written_inputs(captures)]
    return Checkpoint([holder for owner in owners for holder in holders_of(owner)], arrays)
