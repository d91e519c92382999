"""The scopes that become the body of a loop or a side of a branch.

A write to memory from outside such a region is noted, and taken back when the region is left. What it wrote
is then one more result of the region's graph.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from megaops.graph.slicing import extract, free_variables, needed_steps, without_repeats
from megaops.graph.subgraph import MAX_LOOP_NESTING, Subgraph
from megaops.lowering.effects import must_be_recorded
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Scope, Variable

if TYPE_CHECKING:
    from megaops.trace.array import Storage
    from megaops.trace.recorder import Recorder


class Contents(NamedTuple):
    """The state of a storage."""

    variable: Any
    written: bool
    problem: Any

    @staticmethod
    def of(storage: Storage) -> Contents:
        return Contents(storage.variable, storage.written, storage.problem)

    def put_in(self, storage: Storage) -> None:
        storage.variable, storage.written, storage.problem = self


class Region(Scope):
    """It is open from when it is made until `leave`."""

    def __init__(self, recorder: Recorder, is_loop: bool = False) -> None:
        super().__init__(recorder, recorder.current_scope)
        self._recorder, self.outer = recorder, recorder.region
        self.loop_depth: int = is_loop + (self.outer.loop_depth if self.outer else 0)
        if self.loop_depth > MAX_LOOP_NESTING:
            raise refusal(
                f"compiled loops nest more than {MAX_LOOP_NESTING} deep; merge some with np.ndindex, or "
                "write the inner ones on whole arrays"
            )
        self.before: dict[Storage, Contents] = {}
        self.after: dict[Storage, Contents] = {}
        # Whether it ends by raising an error, and so gives no results.
        self.raises = False
        self.gradient_orders = recorder.gradient_orders
        recorder.current_scope = recorder.region = self

    def contains(self, scope: Scope | None) -> bool:
        while scope is not None and scope is not self:
            scope = scope.parent
        return scope is self

    def note_change(self, storage: Storage) -> None:
        if storage not in self.before and not self.contains(storage.scope):
            if self.outer is not None:
                self.outer.note_change(storage)
            storage.forget_contents()
            self.before[storage] = Contents.of(storage)

    def leave(self) -> None:
        recorder = self._recorder
        if recorder.current_scope is not self:
            raise refusal(
                "an exception has left a compiled loop or branch; catch it inside, or outside the function"
            )
        assert self.parent is not None
        self.after = {}
        for storage, contents in self.before.items():
            if any(map(operator.is_not, now := Contents.of(storage), contents)):
                self.after[storage] = now
                contents.put_in(storage)
        recorder.current_scope, recorder.region, self.is_open = self.parent, self.outer, False

    @contextlib.contextmanager
    def reentered(self) -> Iterator[None]:
        """To add steps at its end."""
        self._recorder.current_scope = self._recorder.region = self
        self.is_open = True
        for storage, contents in self.after.items():
            contents.put_in(storage)
        yield
        self.leave()


def variables_in(storages: Iterable[Storage]) -> list[Any]:
    """For those whose contents only the graph knows."""
    return [storage.variable for storage in storages]


def graphs_of(
    recorder: Recorder,
    name: str,
    parts: Sequence[tuple[Scope, Sequence[Variable]]],
    first: Sequence[Variable] = (),
) -> tuple[list[Subgraph], list[Variable]]:
    """A graph for each region and its results.

    They all take `first`, and then the variables that are given.
    """
    own = [variable.number for variable in first]
    pieces, free = [], {}
    for region, results in parts:
        if isinstance(region, Region):
            with region.reentered():
                recorder.finish_scope()
        steps, numbers = without_repeats(region.steps, [variable.number for variable in results])
        pieces.append((needed_steps(steps, numbers, must_be_recorded), numbers))
        free.update(dict.fromkeys(free_variables(*pieces[-1])))
    shared = [recorder.variables[n] for n in free if n not in own and n not in recorder.constants]
    if not all(variable.scope.is_open for variable in shared):
        raise refusal(
            "a value from inside a compiled loop or branch is used after it; assign it to a variable"
        )
    inputs = [*own, *(variable.number for variable in shared)]
    return [extract(name, steps, numbers, recorder.constants, inputs)[0] for steps, numbers in pieces], shared
