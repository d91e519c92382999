"""Splits what a traced function returned into graph outputs and a template that nests them again."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np

from megaops._native import BuildCode
from megaops.trace.array import Traced, is_python_number, variable_of, wrap_known
from megaops.trace.objects import OutsideHandler
from megaops.trace.outside import Outside
from megaops.trace.recorder import Variable, refusal
from megaops.trace.stand_ins import handler_of, is_proxy
from megaops.trace.trees import branches, with_attributes

_NOT_DATA = (types.FunctionType, types.GeneratorType, types.MethodType, map, zip, filter, functools.partial)


class Results:
    def __init__(self, outside: Outside) -> None:
        self.outside = outside
        self.outputs: list[Variable] = []
        self._templates: dict[int, tuple[Any, tuple[Any, ...]]] = {}
        self._inputs = {id(given.traced): given for given in outside.inputs if given.is_array}

    def template(self, value: Any, keep_identity: bool = False) -> tuple[Any, ...]:
        """With `keep_identity`, an argument comes back as itself. Otherwise only one that was written to does."""
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            value = wrap_known(value)
        if type(value) is Traced:
            given = self._inputs.get(id(value))
            if given is not None and (keep_identity or value._memory.written):
                return BuildCode.BUILD_REGISTER, given.source.register
            if id(value) not in self._templates:
                self._templates[id(value)] = (value, (_code_for(value), len(self.outputs)))
                self.outputs.append(variable_of(value))
            return self._templates[id(value)][1]
        if is_proxy(value):
            handler = handler_of(value)
            if isinstance(handler, OutsideHandler):
                return BuildCode.BUILD_REGISTER, handler.source.register
            value = handler.value
        found = branches(value)
        if found is None and (isinstance(value, types.SimpleNamespace) or self.outside.is_users(type(value))):
            if hasattr(value, "__dict__") and type(value).__new__ in (
                object.__new__,
                types.SimpleNamespace.__new__,
            ):
                names = list(vars(value))
                found = (
                    names,
                    list(vars(value).values()),
                    functools.partial(with_attributes, type(value), names),
                )
        if found is not None:
            parts = tuple(self.template(child, keep_identity) for child in found[1])
            return (BuildCode.BUILD_TUPLE if found[2] is tuple else BuildCode.BUILD_CALL), found[2], parts
        if isinstance(value, _NOT_DATA) or type(value).__hash__ is None:
            raise refusal(
                f"a static function cannot return a {type(value).__name__}; return arrays and numbers, nested in "
                "lists, tuples, dicts or dataclasses"
            )
        return BuildCode.BUILD_CONSTANT, value


def _code_for(value: Traced) -> Any:
    if value._kind is np.ndarray:
        return BuildCode.BUILD_OUTPUT
    return BuildCode.BUILD_NUMBER if is_python_number(value) else BuildCode.BUILD_SCALAR
