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
        self._read: dict[Storage, tuple[list[Any], Variable]] = {}

    @property
    def is_written(self) -> bool:
        loans, holders = self._chain()
        was_written = any(loan._was_written or x._storage.written for loan in loans for x in loan.holders)
        return was_written or any(storage.problem for storage in holders)

    def _chain(self) -> tuple[list[Loan], list[Storage]]:
        """This and all further loans of its memories, and those that hold them now."""
        loans, found = [self], []
        for loan in loans:
            for storage in (holder._storage for holder in loan.holders):
                if not isinstance(storage.problem, Loan):
                    found.append(storage)
                elif storage.problem not in loans:
                    loans.append(storage.problem)
        return loans, found

    def refresh(self, original: Storage) -> None:
        earlier, contents = self._read.get(original, ([], None))
        now = [storage.problem or storage.variable for storage in self._chain()[1]]
        if contents is None or not contents.scope.is_open or now != earlier:
            self._read[original] = now, (contents := self._contents_of(self.originals.index(original)))
        original.variable = contents
