"""What the rewriter tells a driver about its statement, and what a trace has done with its loops."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from megaops.capture.control.forms import UNBOUND
from megaops.trace.recorder import current_recorder

if TYPE_CHECKING:
    from megaops.capture.captures import Captures

# The file, line and column.
Location: TypeAlias = tuple[str, int, int]


class Site(NamedTuple):
    column: int
    # The variables that it assigns; those of them that may be read afterwards, or in another turn; and those
    # that belong to an outer function.
    names: tuple[str, ...] = ()
    live: tuple[str, ...] = ()
    outer: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    # For a loop: its flag to stop, and all the flags that are false when a turn begins.
    stop: str = ""
    flags: tuple[str, ...] = ()

    def variables_in(self, frame: types.FrameType) -> dict[str, Any]:
        found = frame.f_locals
        return {name: found.get(name, UNBOUND) for name in self.names}

    def roots_in(self, frame: types.FrameType) -> list[Any]:
        found = frame.f_locals
        return [found[name] for name in self.read if name in found]


class Loops:
    """Those of one attempt at a trace."""

    def __init__(self) -> None:
        # Those that are rolled although they could be unrolled: the open ones, and the others.
        self.chosen: list[Location] = []
        self.finished: list[Location] = []
        # Whether it might have helped to know that a loop makes a turn.
        self.wanted_a_turn = False
        # Why each that is unrolled is so.
        self.unrolled: dict[Location, str] = {}
        # What each wrote to when it was last traced.
        self.written: dict[Location, list[Any]] = {}
        # By id: each list that the function has made, and where.
        self.lists: dict[int, tuple[list[Any], Location]] = {}


def current_captures() -> Captures:
    return current_recorder().environment  # type: ignore[return-value]
