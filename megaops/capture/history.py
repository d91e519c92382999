"""What a static function has learned in its earlier traces."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any


class History:
    """Whatever could be either starts as a constant, and is left open once it has been seen to change."""

    def __init__(self) -> None:
        self.varying: set[Hashable] = set()
        self._first: dict[Hashable, str] = {}
        # As in a `Strategy`.
        self.logged: frozenset[str] = frozenset()
        self.read_whole: frozenset[str] = frozenset()
        self.unrolled: frozenset[tuple[Any, str]] = frozenset()

    def unroll(self, locations: Sequence[Any], reason: str) -> None:
        self.unrolled |= {(location, reason) for location in locations}

    def varies(self, place: Hashable, value: object) -> bool:
        text = repr(value)
        if self._first.setdefault(place, text) != text:
            self.varying.add(place)
        return place in self.varying
