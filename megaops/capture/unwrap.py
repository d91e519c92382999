"""The way back from stand-ins to real things, for what outlives a trace as part of a Python op.

A callback runs on later calls, so it must hold the real globals, cells and objects. What it shares with the
traced function, such as a list that it logs to, has been guarded by then, and the guards would fail after
every call. So the function is traced once more with those things left `CallbackOnly`.
"""

from __future__ import annotations

import copy
import functools
import operator
import types
from typing import TYPE_CHECKING, Any

from megaops._native import MISSING
from megaops._opdef import PyOpBase
from megaops.capture.callback_only import Withheld
from megaops.capture.calls.foreign import BoundMethod, ForeignHandler
from megaops.capture.copied_containers import is_copied
from megaops.capture.functions import Globals
from megaops.capture.handlers import OutsideHandler
from megaops.capture.libraries import real_library_value
from megaops.capture.logged_containers import is_logged
from megaops.capture.proxies import handler_of, is_proxy
from megaops.graph.subgraph import describe_op
from megaops.python_ops.base import InternalPythonOp
from megaops.python_ops.snapshot import contents_of
from megaops.trace.array import Traced, known_array
from megaops.trace.concrete import real_value
from megaops.trace.opaque import is_opaque
from megaops.trace.refusals import refusal

if TYPE_CHECKING:
    from megaops.capture.captures import Captures


class Unwrapper:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        # The ops that the traced function made, by id.
        self.made: dict[int, PyOpBase] = {}
        # By the id of the original: the original, what it held, and the real one.
        self._converted: dict[int, tuple[Any, list[Any], Any]] = {}
        self._in_progress: dict[int, Any] = {}
        self._owner = ""

    def op(self, op: PyOpBase) -> PyOpBase:
        if self._captures.has_seen(op):
            return op
        self._owner = describe_op(op)
        for kind in type(op).__mro__:
            for name, member in vars(kind).items():
                if type(getattr(member, "__globals__", None)) is Globals:
                    setattr(kind, name, self._function(member))
        return self._object(op, always=id(op) in self.made)

    def of(self, value: Any, owner: str) -> Any:
        self._owner = owner
        return self._real(value, "an argument")

    def _real(self, value: Any, name: str) -> Any:
        kind = type(value)
        if id(value) in self._in_progress:
            return self._in_progress[id(value)]
        if kind is Traced and (value._number is not None or known_array(value) is not None):
            return self._constant(value)
        if kind is types.MethodType:
            owner = self._real(value.__self__, name)
            if type(value.__self__) is Withheld or is_copied(value.__self__):
                return getattr(owner, value.__name__)
            return types.MethodType(self._real(value.__func__, name), owner)
        if kind is BoundMethod or (kind is types.BuiltinMethodType and is_copied(value.__self__)):
            return getattr(self._real(value.__self__, name), value.__name__)
        if is_logged(value):
            value._read_whole()
        if is_opaque(value):
            return self._foreign(handler_of(value), name)
        if kind is functools.partial:
            function, args, keywords = self._real((value.func, value.args, value.keywords), name)
            return functools.partial(function, *args, **keywords)
        if kind in (tuple, list, dict):
            return self._container(value, name)
        if is_proxy(value):
            handler = handler_of(value)
            handler.collect()
            if isinstance(handler, OutsideHandler):
                return self._same_on_every_call(handler.source)
            return self._object(handler.value, always=True)
        if (real := real_library_value(value)) is not value:
            return real
        source = self._captures.source_of(value)
        if kind is Traced and (source is None or source.path or value._storage.written):
            raise refusal(
                f"{self._owner} holds the traced value `{name}`, which its callback could not read; "
                "pass it to the op as an input"
            )
        if source is not None and source.value is not value:
            if is_copied(value):
                self._captures.callback_only.shared.add(id(source.value))
            return self._same_on_every_call(source)
        return self._function(value) if type(getattr(value, "__globals__", None)) is Globals else value

    def _foreign(self, handler: ForeignHandler, name: str) -> Any:
        if handler.is_constant:
            return handler.value
        if handler.source is None:
            raise refusal(
                f"{self._owner} holds `{name}`, which {handler.label} makes anew on each call; "
                "make it outside the static function"
            )
        return self._same_on_every_call(handler.source)

    def _same_on_every_call(self, source: Any) -> Any:
        self._captures.guards.expect_is(source.register, source.value)
        if isinstance(source.value, types.FunctionType):
            self._captures.callback_only.share_cells_of(source.value)
        return source.value

    def _constant(self, x: Traced) -> Any:
        known = known_array(x)
        if known is None:
            return real_value(x, self._owner)
        if known.flags.writeable:
            known = known.copy("K")
            known.flags.writeable = False  # the traced function would not see a write
        return known

    def _container(self, value: Any, name: str) -> Any:
        items = list(value.values() if type(value) is dict else value)
        self._in_progress[id(value)] = value
        try:
            real = [self._real(item, name) for item in items]
        finally:
            del self._in_progress[id(value)]
        if all(map(operator.is_, items, real)):
            return value
        return dict(zip(value, real, strict=True)) if type(value) is dict else type(value)(real)

    def _remembered(self, original: Any, held: list[Any]) -> Any:
        """Callbacks that share something go on sharing it, unless the function changed it in between."""
        _, before, real = self._converted.get(id(original), (None, None, None))
        same = before is not None and len(before) == len(held) and all(map(operator.is_, before, held))
        return real if same else None

    def _object(self, value: Any, always: bool) -> Any:
        attributes = dict(getattr(value, "__dict__", {}))
        if (found := self._remembered(value, list(attributes.values()))) is not None:
            return found
        traced = value._traced_attributes if isinstance(value, InternalPythonOp) else ()
        self._in_progress[id(value)] = value
        try:
            real = {
                name: item if name in traced else self._real(item, name) for name, item in attributes.items()
            }
        finally:
            del self._in_progress[id(value)]
        if not always and all(map(operator.is_, attributes.values(), real.values())):
            return value
        clone = copy.copy(value)
        getattr(clone, "__dict__", {}).update(real)
        self._converted[id(value)] = (value, list(attributes.values()), clone)
        return clone

    def _function(self, function: Any) -> Any:
        """For a function that the traced code defined."""
        code, pending = function.__code__, []
        cells = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            held = [contents_of(cell)]
            real = self._captures.functions.real_cell(cell) or self._remembered(cell, held)
            if real is None:
                real = types.CellType()
                self._converted[id(cell)] = (cell, held, real)
                pending.append((real, held[0], name))
            cells.append(real)
        made = types.FunctionType(code, function.__globals__.real, function.__name__, None, tuple(cells))
        self._in_progress[id(function)] = made
        try:
            for cell, contents, name in pending:
                if contents is not MISSING:
                    cell.cell_contents = self._real(contents, name)
            made.__defaults__ = self._real(function.__defaults__, "a default")
            made.__kwdefaults__ = self._real(function.__kwdefaults__, "a default")
        finally:
            del self._in_progress[id(function)]
        return made
