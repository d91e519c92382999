"""Copies of outside lists, dicts, sets and deques, which hold stand-ins for their items.

Traced code may do anything to one, even through C functions such as those of heapq. Whatever it holds at the
end is put into the real one, after each call.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

from megaops.trace.guards import Source

_BASES = (
    collections.OrderedDict,
    collections.defaultdict,
    collections.Counter,
    dict,
    list,
    set,
    collections.deque,
)
# Only through these can the order of a dict's keys reach a result.
_ITERATING = "keys values items copy popitem __iter__ __reversed__ __or__ __ror__ __repr__".split()


class Copied:
    """`_source` is None for one that a method of another has made."""

    __slots__ = ()
    _base: Any
    _source: Source | None = None
    _members: list[Any]
    # What messages and the history call each member.
    _names: list[str]
    _was_iterated = False
    # The `__missing__` of the user's subclass of dict.
    _missing: Callable[[Any], Any] | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._base if self._source is None else type(self._source.value)

    def __missing__(self, key: Any) -> Any:
        if self._missing is not None:
            return self._missing(key)
        if not hasattr(self._base, "__missing__"):
            raise KeyError(key)
        return self._base.__missing__(self, key)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._base, settings_of(self), None, *_contents_for_copying(self)


def _contents_for_copying(container: Any) -> tuple[Any, Any]:
    return (None, iter(container.items())) if isinstance(container, dict) else (iter(container), None)


def settings_of(container: Any) -> tuple[Any, ...]:
    """What it takes to make an empty one like it, besides its type."""
    kind = type(container)
    if issubclass(kind, collections.defaultdict):
        return (container.default_factory,)
    return ((), container.maxlen) if issubclass(kind, collections.deque) else ()


def base_of(kind: type) -> Any:
    return next((base for base in _BASES if issubclass(kind, base)), dict)


def _noting_iteration(base: Any, name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._was_iterated = True
        return getattr(base, name)(self, *args, **kwargs)

    method.__name__ = name
    return method


@functools.cache
def copied_type(base: Any) -> Any:
    namespace: dict[str, Any] = {"_base": base}
    if issubclass(base, dict):
        namespace.update((name, _noting_iteration(base, name)) for name in _ITERATING)
    if base is set:
        namespace["__reduce_ex__"] = lambda self, protocol: (set, (list(self),))
    return type(base.__name__, (Copied, base), namespace)


def is_copied(value: Any) -> bool:
    return issubclass(type(value), Copied) and value._source is not None


def members_of(container: Any) -> list[Any]:
    """Its items or, for a dict, its keys and then its values."""
    base = container._base
    return [*base.keys(container), *base.values(container)] if issubclass(base, dict) else [*container]


def is_changed(container: Any) -> bool:
    before, now = container._members, members_of(container)
    return len(before) != len(now) or not all(map(operator.is_, before, now))


def refill(parts: tuple[Any, ...]) -> None:
    """Gives a container, which comes first, these members. It passes over a subclass's own methods."""
    container, *members = parts
    base = base_of(type(container))
    if not issubclass(base, dict):
        base.clear(container)
        (set.update if base is set else base.extend)(container, members)
        return
    keys, values = members[: len(members) // 2], members[len(members) // 2 :]
    if keys[: len(container)] != [*base.keys(container)]:
        base.clear(container)
    for key, value in zip(keys, values, strict=True):
        base.__setitem__(container, key, value)
