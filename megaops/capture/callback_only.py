"""What only callbacks use is kept from the traced function, so that changes to it cause no new trace.

Such a closure cell is left empty, and such a container is `Withheld`. If the function turns out to read one
after all, it is traced again with that one in place.
"""

from __future__ import annotations

import types
from typing import Any, NoReturn

from megaops.python_ops.snapshot import CODE_TYPES, contents_of
from megaops.trace.restarts import Restart, Withholding

_CHANGING_METHODS = frozenset(
    "append appendleft extend extendleft insert remove pop popleft rotate clear sort reverse popitem update "
    "setdefault move_to_end add discard difference_update intersection_update symmetric_difference_update "
    "__delitem__ __iadd__ __imul__ __ior__ __iand__ __isub__ __ixor__".split()
)


class WithheldWasRead(Restart):
    """`CallbackOnly` has noted what the function needs."""


class NotSettled(Restart):
    """The trace succeeded, but it has guarded what only its callbacks may need."""


class Withheld:
    """Stands for a container. Only a method that changes it may be named, to be handed to a callback."""

    def __init__(self, callback_only: CallbackOnly, value: Any) -> None:
        vars(self).update(callback_only=callback_only, value=value)

    def __getattribute__(self, name: str) -> Any:
        if name == "__dict__":
            return object.__getattribute__(self, name)
        if name == "__class__":
            return type(vars(self)["value"])
        if name in _CHANGING_METHODS:

            def method(self: Withheld, *args: Any, **kwargs: Any) -> Any:
                _was_read(self)

            method.__name__ = name  # so that a callback can be given the real one
            return types.MethodType(method, self)
        _was_read(self)


def _was_read(self: Withheld, *args: Any, **kwargs: Any) -> NoReturn:
    vars(self)["callback_only"].needed.add(id(vars(self)["value"]))
    raise WithheldWasRead


for _name in (
    "len iter reversed contains getitem setitem delitem bool eq ne lt le gt ge hash repr str format "
    "add radd iadd mul rmul imul or ror ior and rand iand sub rsub isub xor rxor ixor"
).split():
    setattr(Withheld, f"__{_name}__", _was_read)


class CallbackOnly:
    """For one attempt at a trace. Cells and containers are known by their ids."""

    def __init__(self, before: Withholding) -> None:
        self.shared, self.needed, self._step_count = set(before.shared), set(before.needed), before.step_count
        # What is being withheld, what was handed out, and the names of the empty cells.
        self._withheld = before.shared - before.needed
        self._handed_out: set[int] = set()
        self._empty: dict[int, str] = {}

    def learned(self) -> Withholding:
        return Withholding(frozenset(self.shared), frozenset(self.needed), self._step_count)

    def share_cells_of(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            self.share_cell(cell)

    def share_cell(self, cell: types.CellType) -> None:
        value = contents_of(cell)
        if id(cell) not in self.shared and (
            not isinstance(value, CODE_TYPES) or getattr(value, "__closure__", None)
        ):
            self.shared.add(id(cell))
            if isinstance(value, types.FunctionType):
                self.share_cells_of(value)

    def withholds(self, value: Any) -> bool:
        if id(value) in self._withheld:
            return True
        self._handed_out.add(id(value))
        return False

    def leaves_empty(self, cell: types.CellType, value: Any, name: str) -> bool:
        # An iterator is refused as soon as it is reached, though it may be a callback's alone.
        if self.withholds(cell) or (hasattr(type(value), "__next__") and id(cell) not in self.needed):
            self._empty[id(cell)] = name
        return id(cell) in self._empty

    def is_to_blame(self, error: NameError) -> bool:
        missed = {cell for cell, name in self._empty.items() if repr(name) in str(error)}
        self.needed |= missed
        return bool(missed)

    def is_settled(self, step_count: int) -> bool:
        """After an attempt that succeeded: whether another could do no better."""
        if self._step_count not in (None, step_count) and self._withheld:
            # The function went another way, so it must have caught the NameError from an empty cell.
            self.needed |= self.shared
            return False
        self._step_count = step_count
        return self._handed_out.isdisjoint(self.shared - self.needed)
