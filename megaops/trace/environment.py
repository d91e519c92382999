"""What a recorder, and code that records, may ask about the state around the traced function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from megaops._opdef import PyOpBase
from megaops.trace.guards import Guards, Source

if TYPE_CHECKING:
    from megaops.trace.array import Storage, Traced

T = TypeVar("T")


class Environment(Protocol):
    """To wrap a value is to give what traced code holds in its place, and to guard what that reads."""

    guards: Guards

    @property
    def is_lazy(self) -> bool:
        """Whether the call gives Dask arrays."""

    def wrap_constant(self, value: T) -> T:
        """For a function, class or module that is reached by no path that could change."""

    def wrap_referent(self, reference: Callable[[], T]) -> T:
        """For the instance of a static method, which is held weakly."""

    def wrap_new_object(self, value: T) -> T:
        """For an object that was made during the trace. Its class is outside state all the same."""

    def wrap_class(self, kind: type) -> type:
        """What `type()` gives traced code for an instance of this class."""

    def unwrap(self, value: T, owner: str) -> T:
        """The real thing, for code that is run and not traced. `owner` names that code."""

    def unwrap_op(self, op: PyOpBase) -> PyOpBase:
        """The op itself, or for one that holds stand-ins or may yet be changed, a copy that does neither."""

    def owns(self, storage: Storage) -> bool:
        """Whether it is that of an input."""

    def input_variables(self) -> set[int]: ...

    def add_number(self, source: Source) -> Traced:
        """Makes a number that the guards can fetch an input of the graph."""

    def note_type_test(self) -> None:
        """Says that megaops has chosen by the type of a value, on the function's behalf."""
