"""Traces code that this call does not run, such as a backward half, in a scope whose steps are not kept.

That must make no difference to the call. So if the code fails, or changes anything that it did not make,
the whole trace starts again with no speculations.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from megaops._opdef import PyOpBase
from megaops.capture.callback_only import Withheld, WithheldWasRead
from megaops.capture.calls.foreign import ForeignHandler
from megaops.capture.captures import Captures
from megaops.capture.copied_containers import is_copied
from megaops.capture.handlers import OutsideHandler
from megaops.capture.logged_containers import is_logged
from megaops.capture.proxies import handler_of, is_proxy
from megaops.capture.values import CONTAINERS
from megaops.python_ops.snapshot import contents_of
from megaops.trace.array import Storage, Traced
from megaops.trace.recorder import Recorder, current_recorder
from megaops.trace.restarts import Restart, Strategy
from megaops.trace.scopes import Scope

# Each level serves one more order of derivative. Backward halves may call each other without end.
_MAX_DEPTH = 3


class SpeculationFailed(Restart):
    def next_strategy(self, strategy: Strategy) -> Strategy:
        return strategy.without_speculation()


class Speculation(Scope):
    def __init__(self, recorder: Recorder, parent: Scope) -> None:
        super().__init__(recorder, parent)
        self.is_speculative = True
        outer = parent.innermost(Speculation)
        self.depth: int = 1 + (outer.depth if outer else 0)
        # For the forward half of a custom_vjp: that function, its arguments and its results.
        self.call: tuple[Any, Sequence[Any], Any] | None = None

    def allows_write(self, storage: Storage) -> bool:
        return storage.scope.innermost(Speculation) is self


def current_speculation() -> Speculation | None:
    return current_recorder().current_scope.innermost(Speculation)


def _captures() -> Captures:
    captures = current_recorder().environment
    assert isinstance(captures, Captures)
    return captures


def may_speculate() -> bool:
    speculation = current_speculation()
    return current_recorder().strategy.speculates and (speculation is None or speculation.depth < _MAX_DEPTH)


def _state_of(captures: Captures) -> list[Any]:
    """What a call would replay or check. An op's array may be one that its callback has yet to store."""
    state: list[Any] = [captures.inputs.are_lazy]
    state += [[*map(id, change.parts)] for change in captures.containers.changes()]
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
        return () if isinstance(handler, (OutsideHandler, ForeignHandler)) else [handler.value]
    if kind in (Traced, Withheld) or is_copied(value) or is_logged(value):
        return ()  # a change to one of these is seen elsewhere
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
    is_record = kind is types.SimpleNamespace or _captures().is_users(kind)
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
    """Nothing shows whether one of these has been advanced."""
    found = [
        value for value in _reachable(roots) if not is_proxy(value) and type(value) not in (Traced, Withheld)
    ]
    return any(hasattr(type(value), "__next__") for value in found)


@contextlib.contextmanager
def leaving_alone(*roots: Any) -> Iterator[None]:
    before = _reachable(roots)
    yield
    after = _reachable(roots)
    if len(before) != len(after) or not all(map(operator.is_, before, after)):
        raise SpeculationFailed


@contextlib.contextmanager
def speculate() -> Iterator[Speculation]:
    recorder, captures = current_recorder(), _captures()
    before = _state_of(captures)
    recorder.has_speculated = True
    try:
        with recorder.scope(Speculation) as speculation:
            yield speculation
    except Exception as error:
        if isinstance(error, NameError) and captures.callback_only.is_to_blame(error):
            raise WithheldWasRead from None
        raise SpeculationFailed from None
    if _state_of(captures) != before:
        raise SpeculationFailed
