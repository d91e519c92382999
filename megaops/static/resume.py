"""Runs a function undecorated, in a call whose trace has made library calls that cannot be taken back.

Those must not happen twice. So wherever the user's code could find the object or function of such a call, an
*understudy* takes its place, which gives the recorded outcomes in turn. Once all are given, the real ones are
put back. Any other thread gets the real behaviour throughout. A place has room for one understudy, so only
one thread at a time puts any in.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import functools
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

from megaops._native import MISSING, Echo
from megaops.capture.reach import Entries, Holder, Reach
from megaops.capture.user_code import Ownership
from megaops.locks import ProcessLock
from megaops.python_ops.journal import Journal, Outcome
from megaops.python_ops.library_call import SPECIAL_METHODS, bound

_FORWARDED = {*SPECIAL_METHODS, "__call__", "__enter__", "__exit__"} - {"__getattr__"}
_replaying = ProcessLock()
# The user's code runs under that lock, and may wait for another thread. A repeated call beats a deadlock.
_SECONDS_TO_WAIT = 10


class _Understudy:
    __slots__ = ("_understudy",)

    def __getattribute__(self, name: str) -> Any:
        replay, real = object.__getattribute__(self, "_understudy")
        return replay.attribute(real, name)


def _real(value: Any) -> Any:
    return object.__getattribute__(value, "_understudy")[1] if issubclass(type(value), _Understudy) else value


def _forward(name: str) -> Callable[..., Any]:
    def method(self: _Understudy, /, *args: Any, **kwargs: Any) -> Any:
        replay, real = object.__getattribute__(self, "_understudy")
        return replay.call(real, name, *args, **kwargs)

    return method


@functools.lru_cache(maxsize=64)
def _understudy_type(kind: type) -> type:
    methods = {
        name: _forward(name) for name in _FORWARDED if any(name in vars(base) for base in kind.__mro__)
    }
    return type(kind.__name__, (_Understudy,), {**methods, "__slots__": ()})


def _key(outcome: Outcome) -> tuple[int, str]:
    is_attribute = outcome.method == "__getattr__"
    return id(outcome.receiver), "." + outcome.label.rpartition(".")[2] if is_attribute else outcome.method


class _Replay:
    def __init__(self, outcomes: list[Outcome]) -> None:
        self._thread, self._held = threading.get_ident(), contextlib.ExitStack()
        # The receivers of calls with effects, and those that lead to them.
        self._wanted = {id(outcome.receiver) for outcome in outcomes if not outcome.only_reads}
        for outcome in reversed(outcomes):
            if id(outcome.value) in self._wanted:
                self._wanted.add(id(outcome.receiver))
        self._pending: dict[tuple[int, str], collections.deque[Outcome]] = {}
        for outcome in outcomes:
            if id(outcome.receiver) in self._wanted:
                self._pending.setdefault(_key(outcome), collections.deque()).append(outcome)
        self._replaced: list[tuple[Holder, Any, Any, Any]] = []
        # What the calls that are still to be replayed had overwritten is as it was before them.
        self._taken_back = [outcome for outcome in outcomes if outcome.overwrites]
        for outcome in reversed(self._taken_back):
            for overwrite in outcome.overwrites:
                overwrite.put(overwrite.old)

    def _write_again(self, outcome: Outcome) -> None:
        self._taken_back.remove(outcome)
        for overwrite in outcome.overwrites:
            overwrite.put(overwrite.new)

    def _is_wanted(self, value: Any, depth: int = 2) -> bool:
        kind = type(value)
        if depth and issubclass(kind, types.ModuleType):
            parts = [
                part
                for part in [*vars(value).values()]
                if not issubclass(type(part), types.ModuleType) or part.__name__.startswith(value.__name__)
            ]
            return any(self._is_wanted(part, depth - 1) for part in parts)
        is_method = kind in (types.MethodType, types.BuiltinMethodType)
        return id(value) in self._wanted or (
            is_method and (id(value.__self__), value.__name__) in self._pending
        )

    def understudy(self, value: Any) -> Any:
        if not self._pending or not self._is_wanted(value):
            return value
        if id(value) not in self._wanted and not isinstance(value, types.ModuleType):
            return functools.partial(self.call, value.__self__, value.__name__)
        made: Any = object.__new__(_understudy_type(type(value)))  # type: ignore[arg-type]
        object.__setattr__(made, "_understudy", (self, value))
        return made

    def install(self, roots: list[Any], is_users: Callable[[Any], bool]) -> None:
        if (lock := _replaying()).acquire(timeout=_SECONDS_TO_WAIT):
            self._held.callback(lock.release)
        reach = Reach(roots, is_users)
        places = [(holder, *item) for holder in reach.holders for item in holder.items()]
        for name in reach.names & vars(builtins).keys():
            places += [(Entries(space), name, MISSING) for space in reach.modules if name not in space]
        for holder, key, value in places:
            real = getattr(builtins, key) if value is MISSING else value
            if not is_users(real) and (understudy := self.understudy(real)) is not real:
                self._replaced.append((holder, key, value, understudy))
                holder.put(key, understudy)
        if not self._replaced:
            self._held.close()

    def remove(self) -> None:
        with self._held:
            self._pending.clear()
            while self._taken_back:
                self._write_again(self._taken_back[0])
            for holder, key, value, understudy in self._replaced:
                if dict(holder.items()).get(key) is understudy:
                    holder.put(key, value)
            self._replaced.clear()

    def _next(self, real: Any, name: str) -> Outcome | None:
        key = id(real), name
        if threading.get_ident() != self._thread or key not in self._pending:
            return None
        outcome = self._pending[key].popleft()
        if outcome.overwrites:
            self._write_again(outcome)
        if not self._pending[key]:
            del self._pending[key]
            if not self._pending:
                self.remove()
        if outcome.error is not None:
            raise outcome.error
        return outcome

    def attribute(self, real: Any, name: str) -> Any:
        if (id(real), name) in self._pending:
            return functools.partial(self.call, real, name)
        outcome = self._next(real, "." + name)
        return self.understudy(getattr(real, name) if outcome is None else outcome.value)

    def call(self, real: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        outcome = self._next(real, method)
        if outcome is None:
            result = bound(real, method)(*map(_real, args), **{key: _real(x) for key, x in kwargs.items()})
            return self.understudy(result)
        for then, now in zip(outcome.arguments, (*args, *kwargs.values()), strict=False):
            if any(then is contents for contents in outcome.contents):
                now[slice(None) if type(now) is list else ...] = then
        value = outcome.value
        return self.understudy(_real((real, *args)[value.position]) if type(value) is Echo else value)


def _dismiss_strays(holders: Iterable[Holder]) -> None:
    """Those that still have outcomes to give are another call's."""
    for holder in holders:
        for key, value in holder.items():
            if _real(value) is not value and not object.__getattribute__(value, "_understudy")[0]._pending:
                holder.put(key, _real(value))


def resume(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], journal: Journal) -> Any:
    journal.rewind()
    outcomes, is_users = [*journal.outcomes.values()], Ownership(function).is_users
    journal.outcomes.clear()
    if all(outcome.only_reads for outcome in outcomes):
        return function(*args, **kwargs)
    replay, result = _Replay(outcomes), []
    try:
        replay.install([function, args, kwargs], is_users)
        result.append(function(*args, **kwargs))
    finally:
        replay.remove()
        _dismiss_strays(Reach([function, args, kwargs, result], is_users).holders)
    return tuple(map(_real, result[0])) if type(result[0]) is tuple else result[0]
