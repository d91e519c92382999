"""What is left of a graph after a stage, and which values it needs."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megaops.graph.inline import FlatGraph
from megaops.lowering.effects import has_effects

# The integers that were asked for, or the range of variables that hold a function's results.
Answer: TypeAlias = tuple[int, ...] | range
_MAX_COMPARED_BYTES = 4096


class Known:
    """A value that was worked out while compiling. Small ones are equal if their bits are."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key: Any = id(value)
        if not isinstance(value, np.ndarray):
            self._key = repr(value)
        elif value.nbytes <= _MAX_COMPARED_BYTES:
            self._key = (value.dtype.str, value.shape, value.tobytes())

    def __eq__(self, other: object) -> bool:
        return type(other) is Known and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Remainder(NamedTuple):
    """The steps from `start` on. Those from `end` on may read values that are spilled."""

    start: int
    end: int
    inputs: tuple[int, ...]
    known: tuple[tuple[int, Known], ...] = ()
    # What the first step asked for in earlier stages.
    answers: tuple[Answer, ...] = ()
    # Other variables that are an input which the call writes to, each with that input. Were they inputs of
    # their own, the compiler would not know that the write changes them.
    aliases: tuple[tuple[int, int], ...] = ()

    def answered(self, outcome: int | tuple[int, ...] | None) -> Remainder:
        if outcome is None:
            return self
        if not isinstance(outcome, int):
            return self._replace(answers=(*self.answers, outcome))
        # The graph's own variables count up from 0, so results take negative numbers.
        lowest = min([0, *self.inputs])
        results = range(lowest - outcome, lowest)
        return self._replace(inputs=(*self.inputs, *results), answers=(*self.answers, results))


class Uses:
    """Where a graph reads its variables. Every stage counts as reading the inputs that are written to."""

    def __init__(self, graph: FlatGraph, writes: Mapping[int, int]) -> None:
        self._steps, self._written = graph.steps, tuple(writes)
        self._read_at_end = (*graph.outputs, *writes, *writes.values())

    @functools.cached_property
    def _last_reads(self) -> dict[int, int]:
        last = {variable: position for position, step in enumerate(self._steps) for variable in step.inputs}
        return last | dict.fromkeys(self._read_at_end, len(self._steps))

    @functools.cached_property
    def _effects(self) -> list[int]:
        return [position for position, step in enumerate(self._steps) if has_effects(step.op)]

    def reach(self, variable: int, position: int) -> bool:
        """Whether the variable is read by this step or later."""
        return self._last_reads.get(variable, -1) >= position

    def end_of_stage(self, start: int) -> int:
        """A stage that starts here is not expected to get past the next step that calls Python."""
        following = bisect.bisect_right(self._effects, start)
        return self._effects[following] + 1 if following < len(self._effects) else len(self._steps)

    def read_between(self, start: int, end: int) -> set[int]:
        """The variables from before `start` that these steps read."""
        steps = self._steps[start:end]
        read = set(self._read_at_end if end == len(self._steps) else self._written)
        read.update(variable for step in steps for variable in step.inputs)
        return read.difference(variable for step in steps for variable in step.outputs)
