"""Traces code that this call does not run, such as a backward half, and takes its steps out again.

That must make no difference to the call. So if the code fails, or changes anything that it did not make,
the whole trace starts again with no speculations.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections.abc import Iterable, Iterator
from typing import Any

from megaops._opdef import PyOpBase
from megaops.capture.callback_only import Withheld, WithheldWasRead
from megaops.capture.handlers import CONTAINERS, OutsideHandler
from megaops.capture.proxies import FROZEN_TYPES, handler_of, is_proxy
from megaops.capture.randomness import is_generator
from megaops.graph.subgraph import Step
from megaops.python_ops.snapshot import contents_of
from megaops.trace.array import Traced
from megaops.trace.recorder import current_recorder

# Each level serves one more order of derivative. Backward halves may call each other without end.
_MAX_DEPTH = 3


class SpeculationFailed(BaseException):
    """Not an Exception, so that the traced function does not catch it."""


class Speculation:
    def __init__(self, start: int, outer: Speculation | None) -> None:
        self.start, self.outer = start, outer
        self.depth: int = 1 + (outer.depth if outer else 0)
        self.steps: list[Step] = []
        # For the forward half of a custom_vjp: that function, its arguments and its results.
        self.call: Any = None


def may_speculate() -> bool:
    recorder = current_recorder()
    return recorder.speculates and (recorder.speculation is None or recorder.speculation.depth < _MAX_DEPTH)


def _state_of(captures: Any) -> list[Any]:
    """What a call would replay or check. An op's array may be one that its callback has yet to store."""
    state = [captures.inputs.are_lazy]
    for handler in captures.handlers:
        handler.collect()
        state += map(id, handler.assigned.values())
        if isinstance(handler.value, PyOpBase):
            state += [name for name, value in handler.read.items() if type(value) is Traced and value.ndim]
    return state


def _parts_of(value: Any) -> Iterable[Any]:
    kind = type(value)
    if is_proxy(value):
        handler = handler_of(value)
        return () if isinstance(handler, OutsideHandler) else [handler.value]
    if kind in (Traced, Withheld, *FROZEN_TYPES):
        return ()  # these refuse changes themselves
    if kind is types.FunctionType:
        return [*map(contents_of, value.__closure__ or ()), *(value.__defaults__ or ())]
    if kind is types.MethodType:
        return value.__self__, value.__func__
    if kind is functools.partial:
        return value.func, *value.args, *value.keywords.values()
    if issubclass(kind, dict):
        return [*value, *value.values()]
    if issubclass(kind, CONTAINERS):
        return value
    is_record = kind is types.SimpleNamespace or current_recorder().environment.is_users(kind)
    return getattr(value, "__dict__", {}).values() if is_record else ()


def _reachable(roots: Iterable[Any]) -> list[Any]:
    """The contents of the variables, containers and objects that the traced function made, from these on."""
    found, seen = list(roots), set()
    for value in found:
        if id(value) not in seen:
            seen.add(id(value))
            found += _parts_of(value)
    return found


def holds_iterators(*roots: Any) -> bool:
    """Nothing shows whether one of these, or a random generator, has been advanced."""
    found = [
        value for value in _reachable(roots) if not is_proxy(value) and type(value) not in (Traced, Withheld)
    ]
    return any(hasattr(type(value), "__next__") or is_generator(value) for value in found)


@contextlib.contextmanager
def leaving_alone(*roots: Any) -> Iterator[None]:
    before = _reachable(roots)
    yield
    after = _reachable(roots)
    if len(before) != len(after) or not all(map(operator.is_, before, after)):
        raise SpeculationFailed


@contextlib.contextmanager
def speculate() -> Iterator[Speculation]:
    """Afterwards, its `steps` has what was recorded."""
    recorder = current_recorder()
    before = _state_of(recorder.environment)
    recorder.speculation = current = Speculation(len(recorder.steps), recorder.speculation)
    recorder.has_speculated = True
    try:
        yield current
    except Exception as error:
        if isinstance(error, NameError) and recorder.environment.callback_only.is_to_blame(error):
            raise WithheldWasRead from None
        raise SpeculationFailed from None
    finally:
        recorder.speculation = current.outer
    if _state_of(recorder.environment) != before:
        raise SpeculationFailed
    current.steps = recorder.steps[current.start :]
    del recorder.steps[current.start :]
    recorder.set_aside.update(*(step.outputs for step in current.steps))
