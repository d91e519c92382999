"""The drivers of `if`, and of the expressions that choose."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from megaops.capture.bytecode import is_protected
from megaops.capture.control import aliases
from megaops.capture.control.errors import defers, record_raise
from megaops.capture.control.forms import (
    UNBOUND,
    UNWANTED,
    Form,
    Marker,
    MaybeBound,
    built,
    joined,
    leaves_of,
    traced_for,
    variable_for,
)
from megaops.capture.control.lists import GrowingList
from megaops.capture.control.places import Place, Places
from megaops.capture.control.sites import Site, current_captures
from megaops.core import placeholder
from megaops.core.node import INT64
from megaops.graph.control import Branch
from megaops.trace.active import active_recorder
from megaops.trace.array import Storage, Traced, cast, lengths_of, reshaped, variable_of, wrap
from megaops.trace.concrete import is_data
from megaops.trace.loans import Loan
from megaops.trace.numbers import as_python_number, decided_by_lengths, free_number
from megaops.trace.refusals import Reason, refusal, users_line
from megaops.trace.regions import Region, graphs_of, variables_in

_RESULT = ".result"


def truth(value: Any) -> Any:
    """A bool, which is traced if only a run can tell."""
    if type(value) is GrowingList:
        value = value.length() > 0
    if not is_data(value) or free_number(value):
        return bool(value)
    if lengths_of(value):
        if any(type(n) is int and n != 1 for n in lengths_of(value)):
            return bool(np.zeros([n if type(n) is int else 2 for n in lengths_of(value)]))  # NumPy's error
        value = reshaped(value, ())
    return value if value._kind is bool else Traced(Storage(variable_of(cast(value, bool))), bool)


def negate(value: Any) -> Any:
    flag = truth(decided_by_lengths(value))
    return not flag if type(flag) is bool else as_python_number(np.logical_not(flag))


def check_can_compile() -> None:
    if current_captures().is_lazy:
        raise refusal(
            "a loop or branch on the values of Dask arrays cannot be compiled; use np.where",
            reason=Reason.NEEDS_VALUE,
        )


def check_is_storable(places: Places, place: Place, value: Any, strict: Sequence[str]) -> None:
    """Only the function's own variables are checked when they are read."""
    if (
        issubclass(type(value), Marker)
        and value is not UNBOUND
        and (place.owner is not None or place.key in strict)
    ):
        if type(value) is MaybeBound or value.problem:
            problem = "only some paths set it" if type(value) is MaybeBound else value.problem
            raise refusal(f"{places.name_of(place)} has no one type after this loop or branch: {problem}")


class OpenBranch:
    """Traces two sides, one after the other, and joins what they leave. The first is open at once."""

    def __init__(
        self, site: Site, condition: Traced, variables: dict[str, Any], roots: Iterable[Any]
    ) -> None:
        check_can_compile()
        captures = current_captures()
        self._site, self._recorder, self._condition = site, captures.recorder, variable_of(condition)
        self._places, self._line = Places(captures, variables, roots), users_line()
        self._ends: list[tuple[Region, dict[Place, Any]]] = []
        self.region = Region(self._recorder)

    def _end_side(self, variables: dict[str, Any]) -> None:
        changes = self._places.take_back(variables)
        self.region.leave()
        self._ends.append((self.region, changes))

    def switch(self, variables: dict[str, Any]) -> dict[str, Any]:
        self._end_side(variables)
        self.region = Region(self._recorder)
        return dict(self._places.variables)

    def finish(self, variables: dict[str, Any]) -> dict[str, Any]:
        self._end_side(variables)
        places, sides = (
            self._places,
            [(region, changes) for region, changes in self._ends if not region.raises],
        )
        variables, forms = dict(places.variables), {}
        for place in dict.fromkeys(place for _, changes in sides for place in changes):
            if place.owner is None and place.key not in self._site.live:
                variables[place.key] = UNWANTED  # type: ignore[index]
            else:
                forms[place] = Form(UNWANTED)
        for region, changes in sides:
            with region.reentered():
                for place, form in forms.items():
                    value = changes[place] if place in changes else places.before(place)
                    forms[place] = joined(form, places.form_of(value, region if place in changes else None))
        results = iter(self._emit(forms, sides))
        for place, form in forms.items():
            check_is_storable(places, place, value := built(form, results), self._site.outer)
            if place.owner is None:
                variables[place.key] = value  # type: ignore[index]
            else:
                places.put(place, value)
        if not sides:
            raise ValueError("each side of this branch raises an error")
        return variables

    def _leaves(self, forms: dict[Place, Form], changes: dict[Place, Any]) -> list[tuple[Form, Any]]:
        places = self._places
        values = [changes[place] if place in changes else places.before(place) for place in forms]
        return [
            leaf
            for pair in zip(forms.values(), values, strict=True)
            for leaf in leaves_of(*pair, places.children_of)
        ]

    def _movable_before(self, forms: dict[Place, Form]) -> list[Storage | None]:
        """Only what a place holds by itself, and not inside a container, is seen to change places."""
        values = []
        for place, form in forms.items():
            count = sum(1 for _ in leaves_of(form, UNWANTED, self._places.children_of))
            values += [self._places.before(place) if form.pattern is not None else None] * count
        return aliases.may_move(values)

    def _emit(
        self, forms: dict[Place, Form], sides: Sequence[tuple[Region, dict[Place, Any]]]
    ) -> list[Traced]:
        recorder, leaves = (
            self._recorder,
            [leaf for form in forms.values() for leaf, _ in leaves_of(form, UNWANTED, tuple)],
        )
        values, movable, memories = [], [], []
        for region, changes in sides:
            with region.reentered():
                values.append([value for _, value in self._leaves(forms, changes)])
                movable.append(aliases.may_move(values[-1]))
                memories.append([*map(aliases.memories_of, values[-1])])
        before = self._movable_before(forms)
        moved = aliases.exchanged(before, movable)
        originals: Any = [before[n] for n in moved]
        changed = [
            x for x in dict.fromkeys(x for region, _ in sides for x in region.after) if x not in originals
        ]
        lost = [
            x for x in changed if any(x in region.after and region.after[x].problem for region, _ in sides)
        ]
        written = [storage for storage in changed if storage not in lost]

        parts = []
        for region, _ in self._ends:
            own = next(
                (found for (side, _), found in zip(sides, values, strict=True) if side is region), None
            )
            with region.reentered():
                outputs = [*map(variable_for, leaves, own or [UNWANTED] * len(leaves))]
                outputs += variables_in(written)
                outputs += [
                    variable_of(aliases.tag_of(own[n]._storage, originals) if own else np.int64(0))
                    for n in moved
                ]
            parts.append((region, outputs))
        (yes, no), shared = graphs_of(recorder, "branch", parts)
        nodes = [leaf.pattern.placeholder() for leaf in leaves if leaf.pattern]
        nodes += [
            *(variable.node for variable in variables_in(written)),
            *[placeholder((), INT64)] * len(moved),
        ]
        with recorder.attributed_to_line(self._line):
            outputs = recorder.add_control(Branch(yes, no), [self._condition, *shared], nodes)

        results = [*map(traced_for, leaves, outputs)]
        for storage, variable in zip(written, outputs[len(leaves) :], strict=False):
            storage.variable, storage.written = variable, True
        for storage in lost:
            aliases.give_up(storage)
        self._mark_aliases(results, memories, moved)
        if moved:
            states = [region.after[x] for region, _ in sides for x in originals if x in region.after]
            was_written = any(x.written or (type(x.problem) is Loan and x.problem.is_written) for x in states)
            aliases.lend(
                originals, [results[n] for n in moved], [*map(wrap, outputs[-len(moved) :])], was_written
            )
        return results

    def _mark_aliases(
        self, results: Sequence[Traced], memories: Sequence[Sequence[set[Storage]]], moved: Sequence[int]
    ) -> None:
        regions = [region for region, _ in self._ends]
        for side in memories:
            for position, (result, own) in enumerate(zip(results, side, strict=True)):
                if position in moved or not aliases.is_array(result):
                    continue
                for storage in own:
                    if storage.refusal_to_write or not any(
                        region.contains(storage.scope) for region in regions
                    ):
                        aliases.mark_shared(result, storage)
                for other, theirs in zip(results[:position], side, strict=False):
                    if aliases.is_array(other) and not own.isdisjoint(theirs):
                        aliases.mark_shared(result, other._storage)


class Known:
    """The driver for a condition that is known. `test` is its value."""

    def __init__(self, flag: bool, test: Any = None) -> None:
        self._flag, self.test = flag, test

    def takes(self, side: bool) -> bool:
        return side is self._flag

    def switch(self) -> bool:
        return False

    finish = defers_error = switch

    def first(self, value: Any) -> Any:
        return value

    def join(self, yes: Any, no: Any) -> Any:
        return yes if self._flag else no


_KNOWN = {flag: Known(flag) for flag in (False, True)}


class If:
    def __init__(self, site: Site, condition: Traced, frame: types.FrameType) -> None:
        self._site = site
        self._branch = OpenBranch(site, condition, site.variables_in(frame), site.roots_in(frame))
        self.values: Iterable[Any] = ()

    def takes(self, side: bool) -> bool:
        return True

    def _go_on(self, step: Callable[[dict[str, Any]], dict[str, Any]]) -> bool:
        self.values = step(self._site.variables_in(sys._getframe(2))).values()
        return True

    def switch(self) -> bool:
        return self._go_on(self._branch.switch)

    def finish(self) -> bool:
        return self._go_on(self._branch.finish)

    def defers_error(self) -> bool:
        return defers(self._branch.region, sys._getframe(1))


def branch(site: tuple[Any, ...], test: Any) -> Known | If:
    flag = truth(decided_by_lengths(test))
    return _KNOWN[flag] if type(flag) is bool else If(Site(*site), flag, sys._getframe(1))


class Choice:
    """With `is_condition`, only the truth of the result matters."""

    def __init__(
        self, condition: Traced, test: Any, roots: Iterable[Any], is_condition: bool = False
    ) -> None:
        self._branch = OpenBranch(Site(0, (_RESULT,), (_RESULT,)), condition, {_RESULT: UNWANTED}, roots)
        self._test, self._is_condition, self._side = test, is_condition, True

    @property
    def test(self) -> Any:
        return self._side if self._is_condition else self._test

    def takes(self, side: bool) -> bool:
        return True

    def first(self, value: Any) -> None:
        self._branch.switch({_RESULT: truth(value) if self._is_condition else value})
        self._side = False

    def join(self, _: Any, value: Any) -> Any:
        result = self._branch.finish({_RESULT: truth(value) if self._is_condition else value})[_RESULT]
        return bound(result, _RESULT)


def choose(test: Any, read: tuple[str, ...], is_condition: bool) -> Known | Choice:
    flag = truth(decided_by_lengths(test))
    if type(flag) is bool:
        return Known(flag, flag if is_condition else test)
    return Choice(flag, test, Site(0, read=read).roots_in(sys._getframe(1)), is_condition)


def bound(value: Any, name: str) -> Any:
    """What reading a variable gives."""
    if not issubclass(type(value), Marker):
        return value
    error = UnboundLocalError(
        f"cannot access local variable {name!r} where it is not associated with a value"
    )
    if value is UNBOUND:
        raise error
    if type(value) is not MaybeBound:
        subject = "the result" if name.startswith(".") else name if " " in name else f"`{name}`"
        raise refusal(f"{subject} has no one type after a compiled loop or branch: {value.problem}")
    if active_recorder() is None or is_protected(sys._getframe(1), by_except=True):
        raise refusal(f"`{name}` may be unbound here; give it a value before the loop or branch")
    opened = OpenBranch(Site(0), value.is_bound, {}, ())
    opened.switch({})
    record_raise(error, users_line())
    opened.finish({})
    return bound(value.value, name)
