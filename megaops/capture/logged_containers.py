"""Stand-ins for outside containers that grow from call to call, such as a history of losses.

A copy would be guarded on its length, and so hold for one call only. These log what is added, and fetch only
the items that are asked for. For anything more, the trace starts again with a copy.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from megaops._native import MISSING
from megaops.capture.control.lists import GrowingList
from megaops.capture.values import SINGLETONS, is_exact_value
from megaops.trace.active import active_recorder
from megaops.trace.concrete import made_real, stand_ins_in
from megaops.trace.guards import Source
from megaops.trace.refusals import escaped
from megaops.trace.restarts import Switch

if TYPE_CHECKING:
    from megaops.capture.captures import Captures


def _is_constant_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_constant_key, key))
    return is_exact_value(key) or issubclass(type(key), SINGLETONS)


class Logged:
    """`_log` has each call of a method that a replay must make: its name, and then its arguments."""

    def __init__(self, captures: Captures, source: Source) -> None:
        self._captures, self._source = captures, source
        self._log: list[tuple[Any, ...]] = []

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._source.value)

    def _read_whole(self, *args: Any, **kwargs: Any) -> NoReturn:
        if self._captures.recorder is not active_recorder():
            raise escaped()
        raise Switch(read_whole=self._captures.recorder.strategy.read_whole | {self._source.name})

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self._source.value, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        self._read_whole()

    def _fetched(self, function: Callable[[Any], Any], name: str) -> Any:
        source = self._source.converted(function, self._captures.guards)
        return self._captures.wrap(source._replace(name=name, path=None))

    def _length(self) -> Any:
        self._read_whole()

    def __len__(self) -> int:
        return operator.index(self._length())

    def __bool__(self) -> bool:
        return bool(self._log or self._fetched(bool, self._source.name))


for _name in (
    "iter reversed contains getitem setitem delitem eq ne lt le gt ge repr str format reduce_ex array "
    "add radd iadd mul rmul imul or ror ior and rand iand sub rsub isub xor rxor ixor"
).split():
    setattr(Logged, f"__{_name}__", Logged._read_whole)


class LoggedList(Logged):
    """For a deque too."""

    def __init__(self, captures: Captures, source: Source) -> None:
        self._captures, self._source, self._added = captures, source, GrowingList([], is_outside=True)
        self.append, self.extend = self._added.append, self._added.extend

    @property
    def _log(self) -> list[tuple[Any, ...]]:  # type: ignore[override]
        return [("extend", self._added)] if self._added.first or not self._added.is_plain else []

    def __iadd__(self, items: Any) -> LoggedList:
        self.extend(items)
        return self

    def __bool__(self) -> bool:
        return bool(self._added.first or self._fetched(bool, self._source.name) or self._added)

    def _check_is_unbounded(self) -> None:
        if type(self._source.value) is collections.deque:
            self._read_whole()

    def _length(self) -> Any:
        self._check_is_unbounded()
        self._captures.history.varying.add(name := f"len({self._source.name})")
        return self._fetched(len, name) + self._added.length()

    def __getitem__(self, key: Any) -> Any:
        self._check_is_unbounded()
        if type(key) is slice or not self._added.is_plain:
            self._read_whole()
        position, added = operator.index(key), len(self._added)
        if -added <= position < 0:
            return self._added[position]
        position += added * (position < 0)
        if not -len(self._source.value) <= position < len(self._source.value):
            self._read_whole()
        return self._captures.containers.item(self._source._replace(path=None), position, position)


class LoggedSet(Logged):
    def add(self, item: Any) -> None:
        self._log.append(("add", item))


def _has_key(key: Any, mapping: Any) -> bool:
    return key in mapping


class LoggedDict(Logged):
    def __setitem__(self, key: Any, value: Any) -> None:
        self._log.append(("__setitem__", key, value))

    def _find(self, key: Any) -> Any:
        key = made_real(key, "a key of a dict")
        if not _is_constant_key(key) or any(True for entry in self._log for _ in stand_ins_in(entry[1])):
            self._read_whole()
        for _, stored, value in reversed(self._log):
            if stored == key:
                return value
        if not self._fetched(functools.partial(_has_key, key), self._source.name):
            return MISSING
        return self._captures.containers.item(self._source._replace(path=None), key, key)

    def __contains__(self, key: Any) -> bool:
        return self._find(key) is not MISSING

    def __getitem__(self, key: Any) -> Any:
        if (value := self._find(key)) is not MISSING:
            return value
        if getattr(self._source.value, "default_factory", None) is None:
            raise KeyError(made_real(key))
        self[key] = value = self._captures.attribute(self._source, "default_factory")()
        return value

    def get(self, key: Any, default: Any = None) -> Any:
        return default if (value := self._find(key)) is MISSING else value

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


LOGGED_TYPES: dict[type, type[Logged]] = {
    **dict.fromkeys((list, collections.deque), LoggedList),
    **dict.fromkeys((dict, collections.OrderedDict, collections.defaultdict), LoggedDict),
    set: LoggedSet,
}


def is_logged(value: Any) -> bool:
    return issubclass(type(value), Logged)


def replay(parts: tuple[Any, ...]) -> None:
    container, *log = parts
    for method, *args in log:
        getattr(container, method)(*args)
