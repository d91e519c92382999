"""What traced code gets for the `__dict__` of an outside object."""

from __future__ import annotations

import collections.abc
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from megaops._native import MISSING

if TYPE_CHECKING:
    from megaops.capture.handlers import OutsideHandler


def _has_key(key: Any, mapping: Any) -> bool:
    return key in mapping


class InstanceDict(collections.abc.MutableMapping[str, Any]):
    """It is one thing with the object's attributes, so it keeps nothing of its own."""

    def __init__(self, handler: OutsideHandler) -> None:
        self._handler, self._captures = handler, handler.captures
        self._source = self._captures.attribute_source(handler.source, "__dict__")._replace(
            name=handler.source.name
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return dict

    def __getitem__(self, name: str) -> Any:
        if name in self._handler.assigned:
            return self._handler.assigned[name]
        guards, has_key = self._captures.guards, functools.partial(_has_key, name)
        guards.expect_is(guards.call(has_key, self._source.register), name in self._source.value)
        if name not in self._source.value:
            raise KeyError(name)
        return self._captures.containers.item(self._source._replace(path=None), name, name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._handler.assigned[name] = value
        self._handler.stored_in_dict.add(name)

    def __delitem__(self, name: str) -> None:
        self._handler.store(name, MISSING)

    def __iter__(self) -> Iterator[str]:
        self._captures.guards.expect_keys(self._source.register, tuple(self._source.value))
        return iter({**self._source.value, **self._handler.assigned})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __or__(self, other: Any) -> Any:
        return self.copy() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.copy()

    def __repr__(self) -> str:
        return repr(self.copy())
