"""Memories that variables have taken over, in an order that only a run can tell."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from megaops.trace.scopes import Variable

if TYPE_CHECKING:
    from megaops.trace.array import Storage, Traced


class Loan:
    """`holders[n]` is the memory of `originals[tags[n]]`, which can still be read by `contents_of`."""

    def __init__(
        self,
        originals: list[Storage],
        holders: list[Traced],
        tags: list[Any],
        was_written: bool,
        contents_of: Callable[[int], Variable],
    ) -> None:
        self.originals, self.holders, self.tags = originals, holders, tags
        self._was_written, self._contents_of = was_written, contents_of
        # By original: the holders' variables when it was last read, and what that gave.
        self._read: dict[Storage, tuple[list[Variable | None], Variable]] = {}

    @property
    def is_written(self) -> bool:
        return self._was_written or any(holder._storage.may_be_written for holder in self.holders)

    def refresh(self, original: Storage) -> None:
        storages, (earlier, contents) = (
            [x._storage for x in self.holders],
            self._read.get(original, ([], None)),
        )
        now = [storage.variable for storage in storages]
        if (
            contents is None
            or not contents.scope.is_open
            or now != earlier
            or any(x.problem for x in storages)
        ):
            self._read[original] = now, (contents := self._contents_of(self.originals.index(original)))
        original.variable = contents
