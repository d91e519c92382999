"""Splits what a traced function returns, assigns and stores into graph outputs and templates."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._native import BuildCode
from megaops.capture.calls.foreign import ForeignHandler
from megaops.capture.captures import Captures
from megaops.capture.copied_containers import is_changed, is_copied
from megaops.capture.templates import Template, Templates, constant
from megaops.trace.array import ANY_ORDER, Traced, is_python_number, lengths_of, variable_of
from megaops.trace.guards import Source
from megaops.trace.refusals import refusal
from megaops.trace.restarts import Switch
from megaops.trace.scopes import Variable


class Results(Templates):
    def __init__(self, captures: Captures) -> None:
        super().__init__(captures)
        self.outputs: list[Variable] = []
        # The positions of those that NumPy would not put in C order whatever their operands' order.
        self.free_outputs: list[int] = []
        self._positions: dict[int, tuple[Traced, int]] = {}
        self._inputs = {id(given.traced): given for given in captures.inputs if given.is_array}
        # Whether the value in hand is kept as outside state, and the mutable ones that have been, by id.
        self._is_stored = False
        self._stored: dict[int, Any] = {}

    def stored(self, value: Any) -> Template:
        """An outside array or container then stays itself, and an array without axes stays an array."""
        self._is_stored = True
        try:
            return self.of(value)
        finally:
            self._is_stored = False

    def of(self, value: Any) -> Template:
        template = super().of(value)
        if self._is_stored and template[0] == BuildCode.BUILD_CALL and type(value).__hash__ is None:
            if id(value) in self._stored:
                message = f"one new {value.__class__.__name__} is stored in two places; store a copy in one"
                raise refusal(message, self.captures.first_line)
            self._stored[id(value)] = value
        return template

    def traced(self, x: Traced) -> Template:
        given = self._inputs.get(id(x))
        if given is not None and (self._is_stored or x._storage.written):
            return self.outside(given.source)
        if self._is_stored and x._known is not None and (source := self.captures.source_of(x)) is not None:
            return self.outside(source)
        if id(x) not in self._positions:
            self._positions[id(x)] = (x, len(self.outputs))
            self.free_outputs += [len(self.outputs)] * (x._layout == ANY_ORDER)
            self.outputs.append(variable_of(x))
        _, position = self._positions[id(x)]
        if self.captures.is_lazy or (x._kind is np.ndarray and (self._is_stored or lengths_of(x))):
            return BuildCode.BUILD_OUTPUT, position
        return (BuildCode.BUILD_NUMBER if is_python_number(x) else BuildCode.BUILD_SCALAR), position

    def outside(self, source: Source) -> Template:
        return BuildCode.BUILD_REGISTER, source.register

    def foreign(self, handler: ForeignHandler) -> Template:
        if handler.is_folded:
            raise Switch(folds_objects=False)  # each call must give one of its own
        self.captures.calls.sharing.note_escape(handler)
        if handler.is_constant:
            return constant(handler.value)
        return (
            (BuildCode.BUILD_OBJECT, handler.slot) if handler.source is None else self.outside(handler.source)
        )

    def outside_container(self, container: Any) -> Template | None:
        is_itself = self._is_stored or not is_copied(container) or is_changed(container)
        return self.outside(container._source) if is_itself else None

    def cannot_build(self, value: Any) -> Exception:
        return refusal(
            f"a static function cannot return or store this {value.__class__.__name__}; use arrays and "
            "numbers, nested in lists, tuples, dicts or your own objects",
            self.captures.first_line,
        )
