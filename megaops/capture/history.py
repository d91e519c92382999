"""What a static function has learned in its earlier traces."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

# With this many different shapes or values in its traces, an array or a number keeps changing.
_MANY = 4


class History:
    """Whatever could be either starts as a constant, and is left open once it has been seen to change."""

    def __init__(self) -> None:
        self.varying: set[Hashable] = set()
        self._first: dict[Hashable, str] = {}
        # As in a `Strategy`.
        self.logged: frozenset[str] = frozenset()
        self.read_whole: frozenset[str] = frozenset()
        self.unrolled: frozenset[tuple[Any, str]] = frozenset()
        # Whether the function can be traced with open lengths, as far as is known.
        self.may_open = True
        self._seen: dict[Hashable, list[Any]] = {}

    def _values_of(self, place: Hashable, value: Any) -> list[Any]:
        """Its first few, and this one."""
        seen = self._seen.setdefault(place, [])
        if value not in seen and len(seen) < _MANY:
            seen.append(value)
        return [*seen, value] if len(seen) == _MANY else []

    def keeps_changing(self, name: str, number: int) -> bool:
        return bool(self._values_of(name, number))

    def opened(self, name: str, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        """With None for each length that has changed, if the shape keeps changing. 0 and 1 are never open."""
        seen = self._values_of((name, len(shape)), shape)
        return tuple(None if n > 1 and any(x[axis] != n for x in seen) else n for axis, n in enumerate(shape))

    def unroll(self, locations: Sequence[Any], reason: str) -> None:
        self.unrolled |= {(location, reason) for location in locations}

    def varies(self, place: Hashable, value: object) -> bool:
        text = repr(value)
        if self._first.setdefault(place, text) != text:
            self.varying.add(place)
        return place in self.varying
