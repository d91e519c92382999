"""Splits what a traced function returned into graph outputs and a template that nests them again."""

from __future__ import annotations

import collections
import enum
import types
from typing import Any

import numpy as np

from megaops._native import BuildCode
from megaops.capture.captures import Captures, is_value
from megaops.capture.handlers import OutsideHandler
from megaops.capture.proxies import handler_of, is_proxy, real_of
from megaops.trace.array import Traced, is_python_number, lengths_of, variable_of, wrap_known
from megaops.trace.concrete import made_real
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Variable
from megaops.trace.trees import attribute_branches, branches, is_made_of_attributes, slots_of

Template = tuple[Any, ...]


class Results:
    def __init__(self, captures: Captures) -> None:
        self.captures = captures
        self.outputs: list[Variable] = []
        self._positions: dict[int, tuple[Traced, int]] = {}
        self._inputs = {id(given.traced): given for given in captures.inputs if given.is_array}

    def template(self, value: Any, as_is: bool = False) -> Template:
        """`as_is` is for assignments: an argument stays itself, and an array without axes stays an array."""
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            value = wrap_known(value)
        if type(value) is Traced:
            return self._output(value, as_is)
        if is_proxy(value):
            handler = handler_of(value)
            if isinstance(handler, OutsideHandler):
                return BuildCode.BUILD_REGISTER, handler.source.register
            handler.collect()
            value = handler.value
        if (found := self._branches(value)) is not None:
            _, children, rebuild = found
            parts = tuple(self.template(child, as_is) for child in children)
            return (BuildCode.BUILD_TUPLE if rebuild is tuple else BuildCode.BUILD_CALL), rebuild, parts
        if (source := self.captures.source_of(value)) is not None:
            return BuildCode.BUILD_REGISTER, source.register
        if (
            value is None
            or value is Ellipsis
            or isinstance(value, (type, enum.Enum, np.ufunc))
            or is_value(value)
        ):
            return BuildCode.BUILD_CONSTANT, made_real(value, "returning it")
        raise refusal(
            f"a static function cannot return a {type(value).__name__}; return arrays and numbers, "
            "nested in lists, tuples, dicts or dataclasses",
            self.captures.first_line,
        )

    def _output(self, value: Traced, as_is: bool) -> Template:
        given = self._inputs.get(id(value))
        if given is not None and (as_is or value._storage.written):
            return BuildCode.BUILD_REGISTER, given.source.register
        if id(value) not in self._positions:
            self._positions[id(value)] = (value, len(self.outputs))
            self.outputs.append(variable_of(value))
        _, position = self._positions[id(value)]
        if self.captures.inputs.are_lazy or (value._kind is np.ndarray and (as_is or lengths_of(value))):
            return BuildCode.BUILD_OUTPUT, position
        return (BuildCode.BUILD_NUMBER if is_python_number(value) else BuildCode.BUILD_SCALAR), position

    def _branches(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, dict):
            # The keys outlive the trace.
            keys = [real_of(made_real(key, "a key of a dict")) for key in value]
            plain = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
            return branches(plain(zip(keys, value.values(), strict=True)))
        if (found := branches(value)) is not None:
            return found
        if kind is types.SimpleNamespace or (self.captures.is_users(kind) and is_made_of_attributes(kind)):
            return attribute_branches(value, slots_of(kind))
        return None
