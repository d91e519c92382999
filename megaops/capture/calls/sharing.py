"""Notices when memory that a library shares with traced arrays is written to, by either side.

A graph's values never change, so it cannot follow such a write. The trace is refused if one could matter.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from megaops.capture.calls.first_call import shares_with
from megaops.capture.calls.foreign import ForeignHandler
from megaops.capture.reach import Reach
from megaops.python_ops.journal import Outcome, Overwrite
from megaops.python_ops.library_call import has_changed
from megaops.trace.array import Traced, mark_may_alias
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Variable

if TYPE_CHECKING:
    from megaops.capture.captures import Captures


class _Shared(NamedTuple):
    """An array that some objects of a library also hold, with its variable at that time."""

    traced: Traced
    variable: Variable | None
    real: Any
    holders: Sequence[ForeignHandler]
    label: str

    def check(self, line: tuple[str, int] | None = None) -> None:
        if self.traced._storage.variable is not self.variable:
            raise refusal(f"an array is written to that {self.label} also holds; write to a copy of it", line)


class Sharing:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._shared: list[_Shared] = []
        # Real arrays whose contents the graph has taken, each with a copy.
        self._watched: dict[int, tuple[Any, Any]] = {}
        # The same for the `__dict__` of each object whose method was compiled.
        self._attributes: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}

    def add(self, x: Traced, real: Any, holders: Sequence[ForeignHandler], label: str) -> None:
        for other in self._shared:
            if real is not None and other.real is not None and np.may_share_memory(real, other.real):
                mark_may_alias(x, other.traced)
        self._shared.append(_Shared(x, x._storage.variable, real, holders, label))

    def watch(self, array: Any) -> None:
        if id(array) not in self._watched:
            self._watched[id(array)] = array, np.array(array)

    def note_escape(self, handler: ForeignHandler) -> None:
        self._check_holders([handler], self._captures.first_line)

    def _check_holders(self, handlers: Iterable[ForeignHandler], line: tuple[str, int] | None = None) -> None:
        handlers = [handler for handler in handlers if handler.is_folded or not handler.is_constant]
        for shared in self._shared if handlers else ():
            if any(handler in shared.holders for handler in handlers):
                shared.check(line)

    def before_call(
        self, label: str, reach: Reach, handlers: Iterable[ForeignHandler], may_write: bool
    ) -> None:
        """The call sees outside state as it was before the static function began, since writes come last."""
        captures = self._captures
        self._check_holders(handlers)
        stale = [
            change.source.name
            for change in captures.containers.changes()
            if id(change.source.value) in reach.objects
        ]
        for handler in captures.handlers:
            if handler.assigned and id(handler.value) in reach.objects:
                names = [name for name in handler.assigned if name in reach.names or not reach.has_users_code]
                stale += [f"{handler.source.name}.{name}" for name in names]
        for given in captures.inputs if reach.arrays else ():
            if given.is_array and shares_with(given.source.value, reach.arrays):
                if given.traced._storage.written and (
                    not reach.has_users_code or _is_named(given.source.name, reach)
                ):
                    stale.append(given.source.name)
                if may_write:
                    self.watch(given.source.value)
        if stale:
            raise refusal(
                f"{label} can reach `{stale[0]}`, which the function has changed, but would see the old one; "
                "pass the new value as an argument, or change it after the call"
            )

    def watch_attributes(self, value: Any) -> None:
        self._attributes[id(value)] = vars(value), dict(vars(value))

    def after_call(self, outcome: Outcome) -> None:
        for now, then in self._attributes.values():
            if now.keys() != then.keys() or any(now[name] is not then[name] for name in now):
                outcome.overwrites.append(Overwrite(now, dict(then), dict(now)))
                then.clear()
                then.update(now)
        for array, copy in self._watched.values():
            if has_changed(array, copy):
                outcome.overwrites.append(Overwrite(array, copy, np.array(array)))
        if any(type(overwrite.target) is not dict for overwrite in outcome.overwrites):
            raise refusal(
                f"{outcome.label} writes to an array that the function has already read; pass it a copy"
            )

    def finish(self) -> None:
        for shared in self._shared:
            if not shared.holders or any(h.source is not None or h.is_constant for h in shared.holders):
                shared.check(self._captures.first_line)


def _is_named(name: str, reach: Reach) -> bool:
    """Whether the user's code mentions the attribute that holds an array. An argument may have any name."""
    parts = name.replace("[", ".").split(".")
    return len(parts) == 1 or parts[1] in reach.names or not parts[1].isidentifier()
