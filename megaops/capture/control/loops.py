"""The driver of `for` and `while`. It chooses between unrolling and rolling."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from megaops._native import MISSING
from megaops.capture.control.branches import OpenBranch, negate, truth
from megaops.capture.control.errors import defers
from megaops.capture.control.lists import GrowingList
from megaops.capture.control.rolling import IsConstant, NeedsPeeling, Rolling
from megaops.capture.control.sites import Location, Loops, Site
from megaops.capture.control.turns import Turns, as_turns
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced
from megaops.trace.concrete import is_data, made_real
from megaops.trace.numbers import as_python_number
from megaops.trace.refusals import Reason, refusal
from megaops.trace.restarts import Switch

# Fusing 30 elementwise turns is three times as fast as running them one by one.
MAX_UNROLLED_TURNS = 32
# For a nest of short loops: as many as compile in a tenth of a second.
_MAX_UNROLLED_STEPS = 1000
_MAX_PEELS = 2
# A saved graph cannot be traced again when an int overflows, so up to here that is not risked.
_MAX_TURNS_FOR_EXACT_INTS = 200
CONSTANT = "it reads no data, so it runs once"
OUTGROWS = "a Python int in it may outgrow 64 bits"
# An iterator over one of these can be advanced for a turn that is not taken, and no one can tell.
_INERT = (list, tuple, dict, set, frozenset, str, range)


def _location(frame: types.FrameType, column: int) -> Location:
    return frame.f_code.co_filename, frame.f_lineno, column


class Driver:
    """For a `while`, there are neither `turns` nor an `iterator`.

    Nor are there for a `for` over a `queue`, which may grow meanwhile.
    With `insists`, even a short loop is rolled.
    """

    def __init__(
        self,
        site: Site,
        location: Location,
        turns: Turns | None,
        iterator: Iterator[Any] | None,
        is_inert: bool = True,
        insists: bool = False,
        queue: GrowingList | None = None,
    ) -> None:
        self._queue = queue
        self._site, self._location, self._turns, self._iterator = site, location, turns, iterator
        self._is_inert, self._insists, self._recorder = is_inert, insists, active_recorder()
        self._taken = self._peels = 0
        self._known_count = -1
        self._rolling: Rolling | None = None
        # The branches on whether there is another turn, that the rest of the loop is inside.
        self._branches: list[OpenBranch] = []
        self._mode = "undecided" if self._recorder else "unrolled"
        self._start = self._recorder.spent if self._recorder else 0
        self.sets_names = False
        self.values: tuple[Any, ...] = ()
        self._item: Any = None

    def item(self) -> Any:
        if self._queue is not None:
            return self._queue[self._position()]
        return self._item if self._turns is None else self._turns.item(self._position())

    def _position(self) -> Any:
        """Of the turn under way."""
        if self._rolling is None:
            return self._taken - 1
        return self._rolling.turn + self._taken if self._taken else self._rolling.turn

    def defers_error(self) -> bool:
        """Only a first pass is sure to do what a turn would."""
        if self._rolling is not None:
            is_certain = self._rolling.pass_count == 1 and self._location not in self._loops.chosen
            return is_certain and defers(self._rolling.region, sys._getframe(1))
        return bool(self._branches) and defers(self._branches[-1].region, sys._getframe(1))

    @property
    def _loops(self) -> Loops:
        assert self._recorder is not None
        return self._recorder.state(Loops)

    def next(self, go: Any) -> bool:
        go, self.sets_names = truth(go), False
        if self._turns is not None:
            self._turns.check_has_not_grown()
        if self._queue is not None and go is not False:
            has_more = truth(self._position() + 1 < self._queue.length())
            go = has_more if go is True or has_more is False else go & has_more
        if self._mode == "unrolled" and type(go) is bool:
            return go and self._advance()
        frame = sys._getframe(1)
        self._frame_values = self._site.variables_in(frame), frame
        try:
            return self._next(go)
        finally:
            self.values = tuple(self._frame_values[0].values())
            del self._frame_values

    @property
    def _variables(self) -> dict[str, Any]:
        return self._frame_values[0]

    def _set(self, variables: dict[str, Any]) -> None:
        self._variables.update(variables)
        self.sets_names = True

    def _roots(self) -> Iterable[Any]:
        found = {**self._frame_values[1].f_locals, **self._variables}
        return [found[name] for name in self._site.read if name in found]

    def _advance(self) -> bool:
        """To the next turn of a loop whose length is known."""
        if self._iterator is not None:
            self._item = next(self._iterator, MISSING)
            if self._item is MISSING:
                return False
        elif self._turns is not None and self._taken >= self._turns.count:
            return False
        self._taken += 1
        return True

    def _next(self, go: Any) -> bool:
        if self._rolling is not None:
            return self._end_pass(go)
        if self._mode == "guarded":
            return self._guarded_turn(go)
        if go is False:
            return self._end()
        if self._mode == "undecided":
            self._decide()
        if self._mode == "watched" and (type(go) is Traced or self._has_run_long()):
            self._stop_unrolling(go)
        if self._mode == "rolled" or (type(go) is Traced and self._turns is None and self._iterator is None):
            return self._roll(go)
        if type(go) is Traced:
            self._mode = "guarded"
            return self._guarded_turn(go)
        return self._advance() or self._end()

    # Choosing

    def _reason_to_unroll(self) -> str | None:
        recorder = self._recorder
        assert recorder is not None
        if self._iterator is not None or (self._turns is not None and not self._turns.may_roll):
            return "it goes over Python's own objects"
        if recorder.environment.is_lazy:
            return "it works on Dask arrays"
        return dict(recorder.strategy.unrolled).get(self._location)

    def _decide(self) -> None:
        assert self._recorder is not None
        count, reason = self._turns and self._turns.count, self._reason_to_unroll()
        if is_data(count) and self._turns is not None and self._turns.may_roll:
            self._mode = "rolled"
            return
        number = count._number.value if type(count) is Traced and count._number else count
        self._known_count = number if type(number) is int else -1
        is_long = self._insists or (type(number) is int and number > MAX_UNROLLED_TURNS)
        if reason is None and (is_long or self._location in self._recorder.strategy.rolled):
            self._mode = "rolled"
            self._loops.chosen.append(self._location)
            return
        if self._turns is not None:
            self._turns.count = made_real(count, "this loop")
        self._mode = "unrolled" if reason else "watched"
        self._loops.unrolled.setdefault(self._location, reason or "it is short, and its turns fuse")

    def _has_run_long(self) -> bool:
        assert self._recorder is not None
        if self._turns is None and self._taken > MAX_UNROLLED_TURNS:
            return True
        has_more = self._turns is None or self._taken < self._turns.count
        return has_more and self._taken > 0 and self._recorder.spent - self._start > _MAX_UNROLLED_STEPS

    def _stop_unrolling(self, go: Any) -> None:
        assert self._recorder is not None
        if self._turns is None and type(go) is Traced and self._taken <= 1:
            self._loops.unrolled.pop(self._location, None)
            self._mode = "rolled"
        elif self._turns is None or self._taken < self._turns.count:
            raise Switch(rolled=self._recorder.strategy.rolled | {self._location})

    # Turns that are traced one by one, under a condition

    def _branch_on(self, condition: Traced) -> None:
        self._branches.append(
            OpenBranch(
                self._site._replace(live=(*self._site.live, self._site.stop)),
                condition,
                self._variables,
                self._roots(),
            )
        )
        self._set({name: False for name in self._site.flags if name in self._variables})

    def _join(self) -> None:
        opened = self._branches.pop()
        self._set(opened.finish(opened.switch(self._variables)))

    def _guarded_turn(self, go: Any) -> bool:
        if self._branches:
            self._join()
            go = negate(self._variables[self._site.stop])
        if not self._is_inert and type(go) is Traced:
            raise refusal(
                "a loop over an iterator cannot be left on a traced condition; use a list",
                reason=Reason.NEEDS_VALUE,
            )
        if go is False or not self._advance():
            return False
        if go is not True:
            self._branch_on(go)
        return True

    def _end(self) -> bool:
        while self._branches:
            self._join()
        return False

    # Rolling

    def _roll(self, go: Any) -> bool:
        recorder, left = self._recorder, -1
        assert recorder is not None
        if self._turns is not None:
            left = self._turns.count - self._taken if self._taken else self._turns.count
            if type(left) is Traced and not is_data(left) and recorder.strategy.counts_turns and left <= 0:
                left = 0
            if type(left) is int and left <= 0:
                return self._end()
        has_turn = (
            self._turns is None or type(left) is int or (not is_data(left) and recorder.strategy.counts_turns)
        )
        self._go, self._has_turn = go, has_turn or left
        self._rolling = Rolling(
            self._site,
            self._location,
            self._variables,
            self._roots(),
            np.maximum(left, 0) if type(left) is Traced else left,
            go,
            makes_a_turn=has_turn and go is True,
            may_peel=self._peels < _MAX_PEELS,
            may_be_constant=self._location in self._loops.chosen
            and not self._insists
            and recorder.strategy.folds_loops,
        )
        self._set(self._rolling.begin_pass())
        return True

    def _end_pass(self, go: Any) -> bool:
        rolling, recorder = self._rolling, self._recorder
        assert rolling is not None and recorder is not None
        try:
            after = rolling.end_pass(self._variables, go)
        except IsConstant:
            raise Switch(unrolled=recorder.strategy.unrolled | {(self._location, CONSTANT)}) from None
        except NeedsPeeling:
            return self._peel(rolling)
        self._set(rolling.begin_pass() if after is None else after)
        if after is None:
            return True
        self._rolling = None
        if self._location in self._loops.chosen:
            if (
                rolling.ints_may_grow
                and not self._insists
                and 0 <= self._known_count <= _MAX_TURNS_FOR_EXACT_INTS
            ):
                raise Switch(unrolled=recorder.strategy.unrolled | {(self._location, OUTGROWS)})
            # One that is still open is more likely to blame.
            self._loops.chosen.remove(self._location)
            self._loops.finished.append(self._location)
        if self._turns is not None and self._turns.is_endless and self._site.stop in self._variables:
            self._set({self._site.stop: True})
        return self._end()

    def _peel(self, rolling: Rolling) -> bool:
        self._rolling, self._peels, self._taken = None, self._peels + 1, self._taken + 1
        self._set(rolling.places.variables)
        conditions = [self._go, self._has_turn if self._has_turn is True else _is_positive(self._has_turn)]
        if traced := [condition for condition in conditions if condition is not True]:
            self._loops.wanted_a_turn = True
            self._branch_on(traced[0] if len(traced) == 1 else traced[0] & traced[1])
        return True


def _is_positive(count: Any) -> Traced:
    return as_python_number(np.greater(count, 0))


def loop(site: tuple[Any, ...]) -> Driver:
    return Driver(Site(*site), _location(sys._getframe(1), site[0]), None, None)


def loop_over(site: tuple[Any, ...], iterable: Any) -> Driver:
    location = _location(sys._getframe(1), site[0])
    if type(iterable) is GrowingList:
        return Driver(Site(*site), location, None, None, queue=iterable)
    turns = as_turns(iterable) if active_recorder() else None
    iterator = iter(iterable) if turns is None else None
    is_inert = turns is not None or isinstance(iterable, _INERT) or _goes_over_containers(iterator)
    return Driver(Site(*site), location, turns, iterator, is_inert)


def _goes_over_containers(iterator: Any) -> bool:
    if type(iterator) in (enumerate, zip):
        return all(_goes_over_containers(part) for part in iterator.__reduce__()[1] if type(part) is not int)
    return (
        type(iterator).__module__ == "builtins"
        and type(iterator).__name__.endswith("iterator")
        and "callable" not in type(iterator).__name__
    )


def new_list(items: list[Any], column: int) -> Any:
    if (recorder := active_recorder()) is None:
        return items
    location = _location(sys._getframe(1), column)
    if location in recorder.strategy.growing_lists:
        return GrowingList(items)
    recorder.state(Loops).lists[id(items)] = items, location
    return items
