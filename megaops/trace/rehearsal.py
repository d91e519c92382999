"""Traces code that this call does not run, such as a backward half, and takes its steps out again.

That must make no difference to the call. So if the code fails, or changes anything that it did not make,
the whole trace starts again with no rehearsals.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from megaops._opdef import PyOpBase
from megaops.graph.subgraph import Step
from megaops.trace.array import Traced
from megaops.trace.recorder import current_recorder
from megaops.trace.unread import WasRead

# Each level serves one more order of derivative. Backward halves may call each other without end.
_MAX_DEPTH = 3


class RehearsalFailed(BaseException):
    """Not an Exception, so that the traced function does not catch it."""


class Rehearsal:
    def __init__(self, start: int, outer: Rehearsal | None) -> None:
        self.start, self.outer = start, outer
        self.depth: int = 1 + (outer.depth if outer else 0)
        self.steps: list[Step] = []
        # For the forward half of a custom_vjp: that function, its arguments and its results.
        self.call: Any = None


def may_rehearse() -> bool:
    recorder = current_recorder()
    return recorder.rehearses and (recorder.rehearsal is None or recorder.rehearsal.depth < _MAX_DEPTH)


def _state_of(outside: Any) -> list[Any]:
    """What a call would replay or check. An op's array may be one that its callback has yet to store."""
    state = [outside.inputs.are_lazy]
    for handler in outside.handlers:
        handler.collect()
        state += map(id, handler.assigned.values())
        if isinstance(handler.value, PyOpBase):
            state += [name for name, value in handler.read.items() if type(value) is Traced and value.ndim]
    return state


@contextlib.contextmanager
def rehearsal() -> Iterator[Rehearsal]:
    """Afterwards, its `steps` has what was recorded."""
    recorder = current_recorder()
    before = _state_of(recorder.outside)
    recorder.rehearsal = current = Rehearsal(len(recorder.steps), recorder.rehearsal)
    recorder.has_rehearsed = True
    try:
        yield current
    except Exception as error:
        if isinstance(error, NameError) and recorder.outside.unread.is_to_blame(error):
            raise WasRead from None
        raise RehearsalFailed from None
    finally:
        recorder.rehearsal = current.outer
    if _state_of(recorder.outside) != before:
        raise RehearsalFailed
    current.steps = recorder.steps[current.start :]
    del recorder.steps[current.start :]
    recorder.set_aside.update(*(step.outputs for step in current.steps))
