"""Traces the body of a loop, as often as it takes to learn what one turn hands to the next.

The first pass runs on the values from before the loop. Whatever it changes is *carried*, so the next pass
gets an input of the body in its place. When a pass finds nothing new, its steps are the body.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops.capture.control import aliases
from megaops.capture.control.branches import check_can_compile, check_is_storable
from megaops.capture.control.forms import (
    UNWANTED,
    Form,
    MaybeBound,
    built,
    changes_first_turn,
    joined,
    leaves_of,
    traced_for,
    variable_for,
)
from megaops.capture.control.jumps import VALUE
from megaops.capture.control.places import Place, Places
from megaops.capture.control.sites import Location, Loops, Site, current_captures
from megaops.core import placeholder
from megaops.core.node import INT64
from megaops.graph.control import Loop
from megaops.lowering.effects import must_be_recorded
from megaops.trace.array import Storage, Traced, variable_of, wrap
from megaops.trace.refusals import refusal
from megaops.trace.regions import Region, graphs_of, variables_in

_MAX_PASSES = 12


class NeedsPeeling(Exception):
    """The first turn differs from the rest, so it must be traced by itself."""


class IsConstant(Exception):
    """The loop reads no data, so it is better run once, while tracing."""


class _Carried(NamedTuple):
    """A leaf before the loop, at the start of a turn and at its end."""

    leaf: Form
    first: Any
    start: Traced
    end: Any


class Rolling:
    """`count` and `go` are the loop's first operands. With `makes_a_turn`, there is sure to be one."""

    def __init__(
        self,
        site: Site,
        location: Location,
        variables: dict[str, Any],
        roots: Iterable[Any],
        count: Any,
        go: Any,
        makes_a_turn: bool,
        may_peel: bool,
        may_be_constant: bool,
    ) -> None:
        check_can_compile()
        captures = current_captures()
        self._site, self._location, self._recorder = site, location, captures.recorder
        self._operands = [variable_of(count), variable_of(np.bool_(go) if type(go) is bool else go)]
        self._makes_a_turn, self._may_peel, self._may_be_constant = makes_a_turn, may_peel, may_be_constant
        self.places = Places(captures, variables, roots)
        self._forms: dict[Place, Form] = {}
        self._first_forms: dict[Place, Form] = {}
        earlier = self._recorder.state(Loops).written.get(location, ())
        self._storages: list[Storage] = [x for x in earlier if x.scope.is_open and not x.problem]
        # The memories from before the loop that it writes to by way of a carried variable.
        self._hidden: list[Storage] = []
        # Those of them that it writes to by way of an array that may or may not be them.
        self._lost: list[Storage] = []
        self.pass_count = 0

    def begin_pass(self) -> dict[str, Any]:
        recorder, site, variables = self._recorder, self._site, dict(self.places.variables)
        self.pass_count += 1
        if self.pass_count > _MAX_PASSES:
            raise refusal(
                "the types of this loop's variables keep changing; give them their last types before it"
            )
        firsts = {place: self._first_leaves(place) for place in self._forms}
        self._first_variables = [variable_for(*pair) for pairs in firsts.values() for pair in pairs]
        remaining = iter(self._first_variables)
        self.region = Region(recorder, is_loop=True)
        self.turn = self._input(placeholder((), INT64, int), recorder.constant(0))
        self._contents = []
        for storage in self._storages:
            self.region.note_change(storage)
            storage.variable = variable_of(self._input(storage.variable.node, storage.variable))  # type: ignore[union-attr]
            self._contents.append(storage.variable)
        for storage in self._hidden:
            self.region.note_change(storage)
            storage.problem = aliases.STALE
        self._starts: list[Traced] = []
        self._start_values: dict[Place, Any] = {}
        for place, form in self._forms.items():
            inputs = [
                self._input(leaf.pattern.placeholder(), next(remaining))
                for leaf, _ in firsts[place]
                if leaf.pattern
            ]
            made = [
                traced_for(leaf, variable_of(x)) for (leaf, _), x in zip(firsts[place], inputs, strict=True)
            ]
            self._starts += made
            self._start_values[place] = value = built(form, iter(made))
            self._put(variables, place, value)
        self._start_variables = [variable_of(x) for x in self._starts]
        recorder.growth.carried.update(x.number for x in self._start_variables if x.node.weak is int)
        self._power_count = recorder.growth.power_count
        self._copies = self.places.among_copies(self._start_values.values())
        variables.update((name, UNWANTED) for name in site.names if name not in site.live or name == VALUE)
        variables.update((name, False) for name in site.flags if name in variables)
        return variables

    def _input(self, node: Any, first: Any) -> Traced:
        variable = self._recorder.new_variable(placeholder(node.shape, node.dtype, node.weak))
        self._recorder.first_values[variable.number] = first
        return wrap(variable)

    def _put(self, variables: dict[str, Any], place: Place, value: Any) -> None:
        check_is_storable(self.places, place, value, self._site.outer)
        if place.owner is None:
            variables[place.key] = value  # type: ignore[index]
        else:
            self.places.put(place, value)

    def _first_leaves(self, place: Place) -> list[tuple[Form, Any]]:
        return [*leaves_of(self._forms[place], self.places.before(place), self.places.children_of)]

    def end_pass(self, variables: dict[str, Any], go: Any) -> dict[str, Any] | None:
        """The variables after the loop, or None if another pass is needed."""
        places, region = self.places, self.region
        if self._copies.take_back({}):
            raise refusal("a compiled loop cannot both replace a container and change it in place")
        changes = places.take_back(
            {name: value for name, value in variables.items() if name in self._site.live}
        )
        region.leave()
        if region.raises:
            return self._finish([], np.False_, {})
        ends = {
            place: changes[place] if place in changes else places.before(place)
            for place in {**self._forms, **changes}
        }
        is_settled = self._widen(ends)
        written = [
            x for x, contents in region.after.items() if x not in self._hidden and not contents.problem
        ]
        if new := [storage for storage in written if storage not in self._storages]:
            self._recorder.state(Loops).written[self._location] = self._storages = self._storages + new
        if new or not is_settled:
            return None
        if lost := [x for x, contents in region.after.items() if contents.problem and x not in self._hidden]:
            if self.pass_count == _MAX_PASSES:
                raise refusal(aliases.STALE)
            self._lost += lost
            self._hidden += lost
            return None
        firsts = [pair for place in self._forms for pair in self._first_leaves(place)]
        lasts = [
            value
            for place, form in self._forms.items()
            for _, value in leaves_of(form, ends[place], places.children_of)
        ]
        carried = [
            _Carried(*first, start, last)
            for first, start, last in zip(firsts, self._starts, lasts, strict=True)
        ]
        return self._finish(carried, np.bool_(go) if type(go) is bool else go, ends)

    def _widen(self, ends: dict[Place, Any]) -> bool:
        """Whether the forms already fit what the turn has left."""
        places, earlier = self.places, dict(self._forms)
        for place in ends.keys() - earlier.keys():
            self._first_forms[place] = places.form_of(places.before(place), None, may_rebuild=True)
        with self.region.reentered():
            last_forms = {
                place: places.form_of(value, self.region, may_rebuild=True) for place, value in ends.items()
            }
        for place, last in last_forms.items():
            first = self._first_forms[place]
            form = joined(earlier.get(place, first), last)
            is_unsettled = form.structure is MaybeBound and (
                place.owner is not None or place.key in self._site.outer
            )
            if changes_first_turn(first, form) or is_unsettled:
                if self._may_peel:
                    raise NeedsPeeling
                if not form.problem and not is_unsettled:
                    raise refusal(
                        f"{places.name_of(place)} changes its type from turn to turn, from {first.name} "
                        f"to {form.name}"
                    )
            self._forms[place] = form
        self._last_forms = last_forms
        return all(form is earlier.get(place) for place, form in self._forms.items())

    # The memories of carried arrays

    def _written(self) -> list[Storage]:
        pairs = zip(self._storages, self._contents, strict=True)
        return [storage for storage, start in pairs if self.region.after[storage].variable is not start]

    def _exposed(self, carried: Sequence[_Carried], memories: Sequence[set[Storage]]) -> set[int]:
        """The positions of the arrays that this turn or a later one may write to."""
        starts = [x.start._storage for x in carried]
        exposed = {n for n, x in enumerate(starts) if x.may_be_written}
        while (
            more := {
                m for n in exposed for m, x in enumerate(starts) if x in aliases.all_origins(memories[n])
            }
            - exposed
        ):
            exposed |= more
        return exposed

    def _check_writes(
        self,
        carried: Sequence[_Carried],
        memories: Sequence[set[Storage]],
        exposed: set[int],
        moved: Sequence[int],
    ) -> bool:
        """Whether the arrays from before the loop were out of the body's sight."""
        region, firsts = self.region, [aliases.memories_of(x.first) for x in carried]
        written = {*self._written()}
        listed = any(x.is_listed for x in written) or any(
            carried[n].start._storage.is_listed for n in exposed
        )
        if listed or not written.isdisjoint(set().union(*memories)):
            raise refusal(aliases.STALE)
        for n in exposed:
            is_shared = any(not memories[n].isdisjoint(other) for m, other in enumerate(memories) if m != n)
            if is_shared or any(x.refusal_to_write or not region.contains(x.scope) for x in memories[n]):
                raise refusal(aliases.STALE)
        owns = self._recorder.environment.owns
        for n, own in enumerate(firsts):
            is_shared = any(not own.isdisjoint(other) for m, other in enumerate(firsts) if m != n)
            is_callers = n not in moved and any(owns(x) or x.refusal_to_write for x in own)
            if not written.isdisjoint(own) or (n in exposed and (is_shared or is_callers)):
                raise NeedsPeeling if self._may_peel else refusal(aliases.STALE)
        hidden = [x for n in sorted(exposed) for x in firsts[n] if x not in self._hidden]
        self._hidden += hidden
        return not hidden

    def _mark_aliases(
        self,
        carried: Sequence[_Carried],
        results: Sequence[Traced],
        memories: Sequence[set[Storage]],
        skipped: set[int],
    ) -> None:
        """Follows which memories each array may be, for as many turns as one could be handed on."""
        starts = {x.start._storage: n for n, x in enumerate(carried)}
        state: list[set[Any]] = [
            set() if n in skipped else aliases.memories_of(x.first) for n, x in enumerate(carried)
        ]
        for turn in range(len(carried) + 2):
            for n, result in enumerate(results) if turn or not self._makes_a_turn else ():
                for memory in state[n] if aliases.is_array(result) else ():
                    if type(memory) is Storage:
                        aliases.mark_shared(result, memory)
                        self._recorder.state(Loops).wanted_a_turn |= not turn
                    elif memory[0].refusal_to_write:
                        result._storage.refusal_to_write = memory[0].refusal_to_write
                for m in range(n):
                    if (
                        aliases.is_array(result)
                        and aliases.is_array(results[m])
                        and not state[m].isdisjoint(state[n])
                    ):
                        aliases.mark_shared(result, results[m]._storage)
            state = [
                set().union(
                    *(
                        state[starts[x]]
                        if x in starts
                        else {(x, turn) if self.region.contains(x.scope) else x}
                        for x in own
                    )
                )
                for own in memories
            ]

    def _finish(self, carried: Sequence[_Carried], go: Any, ends: dict[Place, Any]) -> dict[str, Any] | None:
        recorder, region = self._recorder, self.region
        with region.reentered():
            memories, movable = (
                [aliases.memories_of(x.end) for x in carried],
                aliases.may_move([x.end for x in carried]),
            )
        exposed, originals = self._exposed(carried, memories), aliases.may_move([x.first for x in carried])
        starts: list[Any] = [
            x.start._storage if original else None for x, original in zip(carried, originals, strict=True)
        ]
        has_loans = any(x.borrowed for own in memories for x in own)
        moved = aliases.exchanged(starts, [movable]) if exposed or has_loans else []
        if not region.raises and not self._check_writes(carried, memories, exposed | {*moved}, moved):
            return None

        # Of the memories that an earlier pass wrote to, this one may only read some.
        contents = dict(zip(self._storages, self._contents, strict=True))
        written = self._written()
        read = [storage for storage in contents if storage not in written]
        with region.reentered():
            tags = [self._input(placeholder((), INT64), None) for _ in moved]
            outputs = [
                variable_of(go),
                *(variable_for(x.leaf, x.end) for x in carried),
                *variables_in(written),
            ]
            for n in moved:
                tag = aliases.tag_of(carried[n].end._storage, [starts[m] for m in moved])
                outputs.append(variable_of(aliases.pick(tag if type(tag) is Traced else int(tag), tags)))
            inputs = [variable_of(self.turn), *self._start_variables[: len(carried)]]
            inputs += [*(contents[storage] for storage in written), *map(variable_of, tags)]
        growth = recorder.growth
        self.ints_may_grow = growth.power_count > self._power_count or any(
            y.number in growth.multiplied for y in outputs
        )
        (body,), shared = graphs_of(
            recorder, "loop", [(region, outputs)], [*inputs, *(contents[x] for x in read)]
        )
        firsts = [*self._first_variables[: len(carried)], *variables_in(written)]
        firsts += [variable_of(np.int64(n)) for n in range(len(moved))]
        op, operands = Loop(body, len(firsts)), [*self._operands, *firsts, *variables_in(read), *shared]
        if self._may_be_constant and not must_be_recorded(op) and recorder.are_constant(operands):
            raise IsConstant
        nodes = [x.leaf.pattern.placeholder() for x in carried if x.leaf.pattern]
        nodes += [variable.node for variable in inputs[1 + len(carried) :]]
        with recorder.attributed_to_line(self._location[:2]):
            _, *results = recorder.add_control(op, operands, [inputs[0].node, *nodes])

        arrays = [traced_for(x.leaf, variable) for x, variable in zip(carried, results, strict=False)]
        for storage, variable in zip(written, results[len(carried) :], strict=False):
            if recorder.region is not None:
                recorder.region.note_change(storage)
            storage.variable, storage.written = variable, True
        self._mark_aliases(carried, arrays, [*map(aliases.all_origins, memories)], exposed | {*moved})
        for storage in {*self._lost}.union(
            *(aliases.memories_of(carried[n].first) for n in exposed - {*moved})
        ):
            aliases.give_up(storage)
        if moved:
            aliases.lend(
                [originals[n] for n in moved],
                [arrays[n] for n in moved],
                [*map(wrap, results[-len(moved) :])],
                True,
            )
        return self._variables_after(iter(arrays), ends)

    def _variables_after(self, arrays: Any, ends: dict[Place, Any]) -> dict[str, Any]:
        variables = {
            name: value if name in self._site.live else UNWANTED
            for name, value in self.places.variables.items()
        }
        for place in ends:
            value, last = built(self._forms[place], arrays), self._last_forms[place]
            if self._makes_a_turn and last.is_fixed and last.value is not UNWANTED:
                value = last.value
            elif self._makes_a_turn and type(value) is MaybeBound and last.structure is not MaybeBound:
                value = value.value
            self._put(variables, place, value)
        return variables
