"""Takes the arguments of a library call apart: into operands of its step, objects in slots, and constants."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING, Any

import numpy as np

from megaops._native import BuildCode
from megaops.capture.calls.foreign import ForeignHandler
from megaops.capture.copied_containers import is_copied
from megaops.capture.templates import Template, Templates, constant
from megaops.trace.array import Traced, is_python_number
from megaops.trace.guards import Source
from megaops.trace.refusals import refusal

if TYPE_CHECKING:
    from megaops.capture.captures import Captures


class CallArguments(Templates):
    def __init__(
        self, captures: Captures, label: str, receiver: Any, args: Any, kwargs: dict[str, Any]
    ) -> None:
        super().__init__(captures)
        self._label = label
        self.receiver, self.args, self.kwargs = receiver, tuple(args), kwargs
        self.operands: list[Traced] = []
        self._positions: dict[int, int] = {}
        self.handlers: list[ForeignHandler] = []
        # The user's own outside objects and functions.
        self.users_values: list[Any] = []
        self.needs_frame = False
        self.template = self.built(tuple, (receiver, self.args, dict(kwargs)))

    def traced(self, x: Traced) -> Template:
        position = self._positions.setdefault(id(x), len(self.operands))
        if position == len(self.operands):
            self.operands.append(x)
        if x._kind is np.ndarray:
            return BuildCode.BUILD_OUTPUT, position
        return (BuildCode.BUILD_NUMBER if is_python_number(x) else BuildCode.BUILD_SCALAR), position

    def _in_slot(self, source: Source) -> Template:
        """The steps of an inner scope may become a graph of their own, which has no frame."""
        recorder = self.captures.recorder
        is_code = (
            isinstance(source.value, (type, types.FunctionType, types.ModuleType)) and not source.from_call
        )
        if is_code or (not recorder.runs_with_call and not source.is_derived):
            self.captures.guards.expect_is(source.register, source.value)
            return constant(source.value)
        self.needs_frame = True
        return BuildCode.BUILD_OBJECT, self.captures.calls.slot_for(source)

    def outside(self, source: Source) -> Template:
        self.users_values.append(source.value)
        return self._in_slot(source)

    def foreign(self, handler: ForeignHandler) -> Template:
        self.handlers.append(handler)
        if handler.is_constant:
            return constant(handler.value)
        if handler.source is not None:
            return self._in_slot(handler.source)
        self.needs_frame = True
        return BuildCode.BUILD_OBJECT, handler.slot

    def outside_container(self, container: Any) -> Template | None:
        if not is_copied(container):
            container._read_whole()
        return None

    def cannot_build(self, value: Any) -> Exception:
        return refusal(
            f"{self._label} would need this {value.__class__.__name__} again on each call, but it was made "
            "while tracing; pass a list or an array instead"
        )
