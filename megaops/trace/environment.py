"""What a recorder, and code that records, may ask about the state around the traced function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from megaops._opdef import PyOpBase
from megaops.trace.guards import Guards, Source

if TYPE_CHECKING:
    from megaops.trace.array import Storage, Traced

T = TypeVar("T")


class Environment(Protocol):
    """To wrap a value is to give what traced code holds in its place, and to guard what that reads."""

    guards: Guards
    # Whether a refusal would only make the function run undecorated.
    may_fall_back: bool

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

    def call(
        self, label: str, receiver: Any, args: Sequence[Any], kwargs: dict[str, Any], method: str = "__call__"
    ) -> Any:
        """Records a call that the graph makes on real values, and gives what stands for its result."""

    def truth_of(self, x: Any) -> bool:
        """Of a traced scalar, in this call. A call that finds the other is traced again."""

    def as_array(self, value: Any) -> Traced:
        """As `np.asarray`, for an opaque object."""

    def text_of(self, function: Callable[..., str], x: Traced, *args: Any) -> str:
        """What `format` or `repr` gives, as the real string that Python insists on."""

    def identity_of(self, value: Any) -> int:
        """What `id` would give."""

    def owns(self, storage: Storage) -> bool:
        """Whether it is that of an input."""

    def input_variables(self) -> set[int]: ...

    def add_number(self, source: Source) -> Traced:
        """Makes a number that the guards can fetch an input of the graph."""

    def note_type_test(self) -> None:
        """Says that megaops has chosen by the type of a value, on the function's behalf."""
