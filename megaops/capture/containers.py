"""Chooses what stands for each outside container, and finds those that the traced code has changed."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from megaops.capture import copied_containers, logged_containers
from megaops.capture.copied_containers import base_of, copied_type, is_changed, is_copied, members_of
from megaops.capture.logged_containers import LOGGED_TYPES, is_logged
from megaops.capture.values import CONTAINERS, MAPPINGS, is_immutable
from megaops.python_versions import FROZEN_DICTS
from megaops.trace.guards import Source
from megaops.trace.refusals import refusal
from megaops.trace.restarts import Switch

if TYPE_CHECKING:
    from megaops.capture.captures import Captures


class Change(NamedTuple):
    """After each call, `replay` is given the real container followed by the `parts`."""

    source: Source
    replay: Callable[[tuple[Any, ...]], None]
    parts: Sequence[Any]
    # The items that have been replaced.
    names: Sequence[str]


def _plain_copy(container: Any) -> Any:
    """The items of a subclass of a container, past any methods that it overrides."""
    base: Any = next(kind for kind in (collections.OrderedDict, *CONTAINERS) if isinstance(container, kind))
    return dict(base.items(container)) if issubclass(base, dict) else tuple(base.__iter__(container))


def _name_of_item(container: Source, label: Any) -> str:
    return f"{container.name}.{label}" if container.in_object else f"{container.name}[{label!r}]"


class Containers:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._by_register: dict[int, tuple[Source, Any]] = {}

    def __iter__(self) -> Iterator[tuple[Source, Any]]:
        """Each container that was reached, with its stand-in."""
        return iter(self._by_register.values())

    def stand_in(self, source: Source) -> Any:
        strategy, kind = self._captures.recorder.strategy, type(source.value)
        if source.name not in strategy.logged - strategy.read_whole or kind not in LOGGED_TYPES:
            return self.contents(source)
        self._captures.guards.expect_type(source.register, kind)
        self._by_register[source.register] = source, LOGGED_TYPES[kind](self._captures, source)
        return self._by_register[source.register][1]

    def contents(self, source: Source) -> Any:
        """A container of stand-ins for the items."""
        if source.register not in self._by_register:
            self._by_register[source.register] = source, self._new_contents(source)
        return self._by_register[source.register][1]

    def item(self, container: Source, key: Any, label: Any) -> Any:
        name = _name_of_item(container, label)
        register = self._captures.guards.item(container.register, key, name)
        path = container.path and (*container.path, label)
        return self._captures.wrap(
            container._replace(value=container.value[key], register=register, name=name, path=path)
        )

    def _key(self, key: Any) -> Any:
        """A key must be the stand-in that the function would look it up by."""
        if type(key) is tuple:
            return tuple(map(self._key, key))
        is_users = self._captures.is_users
        is_itself = is_immutable(key) and not isinstance(key, type) and not is_users(type(key))
        return key if is_itself or isinstance(key, (int, float, str)) else self._captures.wrap_constant(key)

    def _new_contents(self, original: Source) -> Any:
        captures, source, kind = self._captures, original, type(original.value)
        guards = captures.guards
        guards.expect_type(source.register, kind)
        if issubclass(kind, (set, frozenset)):
            members = source.converted(_plain_copy, guards)
            guards.expect_equal(members.register, members.value)
            keys = map(self._key, members.value)
            return self._copy(original, keys, ()) if issubclass(kind, set) else frozenset(keys)
        if not (kind in CONTAINERS or kind in MAPPINGS or captures.is_plain_record(kind)):
            source = source.converted(_plain_copy, guards)
        if issubclass(kind, MAPPINGS):
            guards.expect_keys(source.register, tuple(source.value))
            values = {self._key(key): self.item(source, key, key) for key in source.value}
            return kind(values) if kind in FROZEN_DICTS else self._copy(original, values, [*source.value] * 2)
        guards.expect_length(source.register, len(source.value))
        labels = getattr(kind, "_fields", range(len(source.value)))
        items = [self.item(source, position, label) for position, label in enumerate(labels)]
        if issubclass(kind, tuple):
            return tuple.__new__(kind, items) if captures.is_plain_record(kind) else tuple(items)
        return self._copy(original, items, labels)

    def _copy(self, source: Source, contents: Any, labels: Sequence[Any]) -> Any:
        base = base_of(type(source.value))
        if base is collections.defaultdict:
            copy = copied_type(base)(self._captures.attribute(source, "default_factory"), contents)
        elif base is collections.deque:
            self._captures.guards.expect_equal(
                self._captures.attribute_source(source, "maxlen").register, source.value.maxlen
            )
            copy = copied_type(base)(contents, source.value.maxlen)
        else:
            copy = copied_type(base)(contents)
        copy._source, copy._members, copy._was_iterated = source, members_of(copy), False
        copy._names = [_name_of_item(source, label) for label in labels]
        return copy

    def release(self) -> None:
        for _, made in self:
            if is_copied(made):
                made._source = made._missing = None
        self._by_register = {}

    def changes(self) -> list[Change]:
        found = []
        for source, made in self:
            if is_logged(made) and made._log:
                names = [_name_of_item(source, entry[1]) for entry in made._log if type(entry[1]) is str]
                found.append(Change(source, logged_containers.replay, made._log, names))
            elif is_copied(made) and is_changed(made):
                now = members_of(made)
                replaced = made._names
                if len(now) == len(made._members):
                    pairs = zip(made._names, made._members, now, strict=False)
                    replaced = [name for name, old, new in pairs if old is not new]
                found.append(Change(source, copied_containers.refill, now, replaced))
        return found

    def settle(self) -> list[Change]:
        """The changes, once they are known to be safe to replay."""
        captures, changes = self._captures, self.changes()
        strategy = captures.recorder.strategy
        for source, *_ in changes:
            if type(source.value) is types.MappingProxyType:
                raise TypeError("'mappingproxy' object does not support item assignment")
            if id(source.value) in captures.callback_only.shared:
                raise refusal(
                    f"`{source.name}` is changed both by traced code and by a Python op", captures.first_line
                )
        grown = {
            source.name
            for source, made in self
            if is_copied(made) and type(source.value) in LOGGED_TYPES and len(made) > len(source.value)
        }
        if not grown <= strategy.logged:
            raise Switch(logged=strategy.logged | grown)
        for source, made in self if changes else ():
            if (is_copied(made) or is_logged(made)) and not source.is_derived:
                captures.guards.note_distinct(source)
        return changes
