"""What one call of a static function has done so far, so that it does nothing twice.

Tracing makes library calls for real, as only their results can tell their types. The call may then be traced
again, run compiled, or fall back. Each of those finds the outcomes here, and goes on from where they end.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from megaops._native import MAX_NOTED


class Traits(NamedTuple):
    """What a library call was seen to do. Numbers are positions among its operands."""

    # It changed nothing, but perhaps its arguments and the state of random generators.
    is_pure: bool = False
    draws: bool = False
    # It changed something of the user's, which no trace can follow.
    changes_state: bool = False
    # The operands that it must have its own copies of, and those of them that it writes to.
    owned: tuple[int, ...] = ()
    written: tuple[int, ...] = ()
    # The operands whose memory its results may share.
    viewed: tuple[int, ...] = ()
    # The positions among its arguments of the lists that it changes.
    changed_lists: tuple[int, ...] = ()
    # The objects that it works on were all made by this call of the static function.
    is_private: bool = False


class Overwrite(NamedTuple):
    """A call changed an array, or an object's `__dict__`, that compiled steps before it had read.

    If the function falls back, the code of those steps must see the old contents again.
    """

    target: Any
    old: Any
    new: Any

    def put(self, contents: Any) -> None:
        if type(self.target) is dict:
            self.target.clear()
            self.target.update(contents)
        elif self.target.shape == contents.shape and self.target.flags.writeable:
            self.target[...] = contents


class Outcome:
    """`receiver.method(...)` gave `value` or raised `error`, and left `contents` in what it writes to."""

    __slots__ = (
        "arguments",
        "contents",
        "error",
        "label",
        "method",
        "overwrites",
        "receiver",
        "traits",
        "undo",
        "value",
    )

    def __init__(self, label: str, receiver: Any, method: str, traits: Traits) -> None:
        self.label, self.receiver, self.method, self.traits = label, receiver, method, traits
        self.value: Any = None
        self.error: Exception | None = None
        self.contents: tuple[Any, ...] = ()
        # If there are contents, what they were among.
        self.arguments: tuple[Any, ...] = ()
        # If set, it takes back all that the call changed.
        self.undo: Callable[[], None] | None = None
        self.overwrites: list[Overwrite] = []

    @property
    def only_reads(self) -> bool:
        return self.traits.is_pure and not (self.traits.draws or self.traits.changes_state)


class Journal:
    """A loop that makes very many calls stops noting them.

    The call is then too `incomplete` to be taken up again.
    """

    def __init__(self) -> None:
        self._is_bounded, self.is_incomplete = True, False
        # The label and site of each call in a loop or a branch that has given a result of another form.
        self.surprising: set[Hashable] = set()
        # In the order that they came about.
        self.outcomes: dict[Hashable, Outcome] = {}
        # What the guards would have read of libraries' objects, before any call changed them.
        self.fetched: dict[Hashable, Outcome] = {}
        # What the other steps with effects gave: ops written in Python, and the random ops.
        self.results: list[tuple[Any, ...]] = []

    def __bool__(self) -> bool:
        return bool(self.outcomes or self.results)

    @contextlib.contextmanager
    def unbounded(self) -> Iterator[None]:
        """For steps that are sure to be replayed."""
        self._is_bounded = False
        try:
            yield
        finally:
            self._is_bounded = True

    def has_room(self) -> bool:
        self.is_incomplete |= self._is_bounded and len(self.outcomes) + len(self.results) > MAX_NOTED
        return not self.is_incomplete

    @property
    def has_effects(self) -> bool:
        return not all(outcome.traits.is_pure for outcome in self.outcomes.values())

    def rewind(self) -> None:
        """Takes back the calls that allow it, last first. A read stays if a later call has outdated it."""
        keeps_reads = False
        for key, outcome in reversed([*self.outcomes.items()]):
            if outcome.undo is None and outcome.traits.draws:
                break
            if outcome.undo is None and outcome.traits.is_private:
                del self.outcomes[key]
            elif outcome.undo is None:
                keeps_reads |= not outcome.traits.is_pure
            elif not (keeps_reads and outcome.only_reads):
                outcome.undo()
                del self.outcomes[key]

    def leave_contexts(self, error: BaseException) -> None:
        """For a call that ends here: leaves the `with` blocks that it is in."""
        with contextlib.ExitStack() as stack:
            entered: list[Any] = []
            for outcome in self.outcomes.values():
                if outcome.method == "__enter__" and outcome.error is None:
                    entered.append(outcome.receiver)
                elif outcome.method == "__exit__":
                    del entered[-1:]
            self.outcomes.clear()
            for manager in entered:
                stack.callback(manager.__exit__, type(error), error, error.__traceback__)


class Surprise(RuntimeError):
    """A library call gave something else than when it was traced. The steps after it do not apply."""
