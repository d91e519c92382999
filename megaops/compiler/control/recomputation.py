"""Chooses the fewest values to log, from which cheap steps give all that a turn's backward pass reads.

For `u + a * u * (1 - u)`, that reads `u`, `a * u` and `1 - u`, and `u` alone will do. The choice is a minimum
cut between the values that are read and those that cannot be worked out again. No cheap step gives much less
than it takes, and separate paths join the values of the cut to those that are read, so the log never grows.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from megaops._opdef import PythonArithmetic, Subtensor, Ufunc, Where
from megaops.graph.slicing import free_variables, needed_steps
from megaops.graph.subgraph import Step

_CHEAP_UFUNCS = (
    np.add,
    np.subtract,
    np.multiply,
    np.negative,
    np.square,
    np.absolute,
    np.maximum,
    np.minimum,
)
# A slice with these bounds is as good as the whole.
_STARTS, _STOPS = range(5), range(-4, 0)

# A variable, and whether this is the end of its edge that faces its operands. Each such edge takes one path.
_End: TypeAlias = tuple[int, bool]


def _only_trims(step: Step, constants: Mapping[int, Any]) -> bool:
    op: Any = step.op
    if op.slice_items or any(stride or index for *_, stride, index in op.items):
        return False
    allowed = [own for _, begin, end, *_ in op.items for own in (_STARTS,) * begin + (_STOPS,) * end]
    return all(
        bound in constants and constants[bound] in own
        for own, bound in zip(allowed, step.inputs[1:], strict=True)
    )


def _is_cheap(step: Step, constants: Mapping[int, Any]) -> bool:
    op: Any = step.op
    if type(op) in (Ufunc, PythonArithmetic):
        return op.ufunc in _CHEAP_UFUNCS
    return type(op) is Where or (type(op) is Subtensor and _only_trims(step, constants))


class _Paths:
    """From values that are read to values that are not among `operands`. No two share a value."""

    def __init__(self, operands: Mapping[int, Sequence[int]]) -> None:
        self._operands = operands
        # By each value on a path, the one before it, or None for the first.
        self._before: dict[int, int | None] = {}
        # What the searches that failed have reached. No later one can get further from there.
        self.exhausted: set[_End] = set()

    def _ways_from(self, end: _End) -> list[_End]:
        variable, faces_operands = end
        if faces_operands:
            return [(n, False) for n in (*[variable] * (variable in self._before), *self._operands[variable])]
        if variable not in self._before:
            return [(variable, True)]
        return [] if (before := self._before[variable]) is None else [(before, True)]

    def add(self, start: int) -> bool:
        """Whether there is room for one more, perhaps with others sent another way."""
        came_from: dict[_End, _End | None] = {(start, False): None}
        pending = [*came_from.keys() - self.exhausted]
        while pending:
            if (end := pending.pop())[1] and end[0] not in self._operands:
                self._take(end, came_from)
                return True
            fresh = [x for x in self._ways_from(end) if x not in came_from and x not in self.exhausted]
            came_from.update(dict.fromkeys(fresh, end))
            pending += fresh
        self.exhausted.update(came_from)
        return False

    def _take(self, last: _End, came_from: Mapping[_End, _End | None]) -> None:
        end: _End | None = last
        while end is not None:
            (variable, faces_operands), end = end, came_from[end]
            if faces_operands:
                continue
            if end == (variable, True):
                del self._before[variable]
            else:
                self._before[variable] = end and end[0]


def steps_to_repeat(
    steps: Iterable[Step],
    read: Iterable[int],
    at_hand: Collection[int],
    state: Collection[int],
    constants: Mapping[int, Any],
) -> list[Step]:
    """Values `at_hand` need no logging.

    Among cuts that are as small, the turn's `state` is best, as a turn that logs nothing then does no extra
    work. Otherwise it is the one that repeats least.
    """
    cheap = {step.outputs[0]: step for step in steps if _is_cheap(step, constants)}
    read = [n for n in read if n not in at_hand and n not in constants]
    paths = _Paths(
        {y: [n for n in step.inputs if n not in at_hand and n not in constants] for y, step in cheap.items()}
    )
    count, everything = sum(map(paths.add, read)), needed_steps([*cheap.values()], read)
    roots = [n for n in free_variables(everything, read) if n not in at_hand and n not in constants]
    if len(roots) == count and all(n in state for n in roots):
        return everything
    return [step for y, step in cheap.items() if (y, True) in paths.exhausted]
