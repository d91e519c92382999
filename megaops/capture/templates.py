"""Turns a value of the traced code's into a template, from which each call builds the real one.

A template is `(code, what, the templates of its parts)`, as ext/static_call.pxi reads it.
"""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from megaops._native import MISSING, BuildCode
from megaops.capture.callback_only import Withheld
from megaops.capture.calls.foreign import BoundMethod, ForeignHandler
from megaops.capture.calls.rules import is_constant_object, is_function
from megaops.capture.control.lists import unstacked
from megaops.capture.copied_containers import base_of, is_copied, refill, settings_of
from megaops.capture.functions import Globals
from megaops.capture.handlers import OutsideHandler
from megaops.capture.libraries import real_library_value
from megaops.capture.logged_containers import is_logged
from megaops.capture.proxies import handler_of, is_proxy
from megaops.capture.values import is_immutable, is_plain_array
from megaops.python_ops.snapshot import contents_of
from megaops.python_versions import FROZEN_DICTS
from megaops.trace.array import Traced, wrap_known
from megaops.trace.guards import Source
from megaops.trace.opaque import is_stacked
from megaops.trace.trees import attribute_branches, branches, is_made_of_attributes, slots_of

if TYPE_CHECKING:
    from megaops.capture.captures import Captures

Template: TypeAlias = tuple[Any, ...]


def constant(value: Any) -> Template:
    return BuildCode.BUILD_CONSTANT, value


def make_dict(members: Sequence[Any]) -> dict[Any, Any]:
    """From its keys and then its values."""
    return dict(zip(members, members[len(members) // 2 :], strict=False))


def make_slice(parts: Sequence[Any]) -> slice:
    return slice(*parts)


def _make_method(parts: Sequence[Any]) -> Any:
    return getattr(*parts) if type(parts[1]) is str else types.MethodType(*parts)


def _make_partial(parts: Sequence[Any]) -> Any:
    return functools.partial(parts[0], *parts[1], **parts[2])


def _make_frozen(kind: Any, members: Any) -> Any:
    return kind(make_dict(members))


def _make_container(kind: Any, parts: Sequence[Any]) -> Any:
    """For a set, one of the `collections`, or a subclass, on which no `__init__` of the user's runs again."""
    settings, attributes, members = parts
    base = base_of(kind)
    container = base.__new__(kind)
    base.__init__(container, *settings)
    refill((container, *members))
    getattr(container, "__dict__", {}).update(attributes)
    return container


def _make_function(code: types.CodeType, namespace: dict[str, Any], name: str, parts: Sequence[Any]) -> Any:
    defaults, keyword_defaults, *contents = parts
    cells = tuple(types.CellType() if value is MISSING else types.CellType(value) for value in contents)
    function = types.FunctionType(code, namespace, name, defaults, cells)
    function.__kwdefaults__ = keyword_defaults
    return function


class Templates:
    """A subclass says where traced values and outside objects are to be found."""

    def __init__(self, captures: Captures) -> None:
        self.captures = captures
        self._under_way: set[int] = set()

    def traced(self, x: Traced) -> Template:
        raise NotImplementedError

    def outside(self, source: Source) -> Template:
        raise NotImplementedError

    def foreign(self, handler: ForeignHandler) -> Template:
        raise NotImplementedError

    def outside_container(self, container: Any) -> Template | None:
        """None to build another like it."""
        raise NotImplementedError

    def cannot_build(self, value: Any) -> Exception:
        raise NotImplementedError

    def built(self, make: Callable[[Any], Any], parts: Iterable[Any]) -> Template:
        return (
            BuildCode.BUILD_TUPLE if make is tuple else BuildCode.BUILD_CALL,
            make,
            tuple(map(self.of, parts)),
        )

    def of(self, value: Any) -> Template:
        if type(value) is Traced:
            return self.traced(value)
        if is_plain_array(value):
            return self.traced(wrap_known(np.asarray(value)))
        if value is None or value is MISSING or type(value) in (bool, int, float, str):
            return constant(value)
        if id(value) in self._under_way:
            raise self.cannot_build(value)
        self._under_way.add(id(value))
        try:
            return self._of_object(value)
        finally:
            self._under_way.discard(id(value))

    def _of_object(self, value: Any) -> Template:
        if is_proxy(value):
            handler = handler_of(value)
            handler.collect()
            if isinstance(handler, ForeignHandler):
                return self.foreign(handler)
            if isinstance(handler, OutsideHandler):
                return self.outside(handler.source)
            value = handler.value
        if (is_copied(value) or is_logged(value)) and (template := self.outside_container(value)):
            return template
        if type(value) is Withheld:
            len(value)  # type: ignore[arg-type]  # so that the next attempt has it
        if template := self._of_container(value):
            return template
        if (real := real_library_value(value)) is not value:
            return constant(real)
        if (source := self.captures.source_of(value)) is not None:
            return self.outside(source)
        return self._of_callable(value) or self._of_record(value)

    def _of_container(self, value: Any) -> Template | None:
        kind = value.__class__
        if is_stacked(value):
            return self.built(functools.partial(unstacked, value.kinds), (value.first, *value.stacks))
        if kind is slice:
            return self.built(make_slice, (value.start, value.stop, value.step))
        if kind is frozenset:
            return self.built(frozenset, value)
        if kind in FROZEN_DICTS:
            return self.built(functools.partial(_make_frozen, kind), [*value.keys(), *value.values()])
        if issubclass(kind, tuple) or kind is list:
            return self.built(getattr(kind, "_make", list if kind is list else tuple), value)
        if not issubclass(kind, (dict, list, set, collections.deque, types.MappingProxyType)):
            return None
        members = [*value.keys(), *value.values()] if hasattr(base_of(kind), "keys") else [*value]
        if kind in (dict, types.MappingProxyType):
            return self.built(make_dict, members)
        attributes = {} if hasattr(type(value), "_base") else dict(getattr(value, "__dict__", {}))
        return self.built(functools.partial(_make_container, kind), (settings_of(value), attributes, members))

    def _of_callable(self, value: Any) -> Template | None:
        kind = type(value)
        if kind is BoundMethod or (
            kind is types.BuiltinMethodType and hasattr(type(value.__self__), "__len__")
        ):
            return self.built(_make_method, (value.__self__, value.__name__))
        if kind is types.MethodType:
            return self.built(_make_method, (value.__func__, value.__self__))
        if kind is functools.partial:
            return self.built(_make_partial, (value.func, value.args, value.keywords))
        if kind is types.FunctionType and type(value.__globals__) is Globals:
            make = functools.partial(_make_function, value.__code__, value.__globals__.real, value.__name__)
            return self.built(
                make, (value.__defaults__, value.__kwdefaults__, *map(contents_of, value.__closure__ or ()))
            )
        return constant(value) if is_function(value) and not getattr(value, "__closure__", None) else None

    def _of_record(self, value: Any) -> Template:
        kind = type(value)
        found = branches(value)
        if found is None and (
            kind is types.SimpleNamespace or (self.captures.is_users(kind) and is_made_of_attributes(kind))
        ):
            found = attribute_branches(value, slots_of(kind))
        if found is not None:
            return self.built(found[2], found[1])
        if is_immutable(value) or is_constant_object(value):
            return constant(value)
        if issubclass(kind, np.ndarray) and value.dtype != object:
            return BuildCode.BUILD_CALL, _copy_of, (constant(value.copy()),)
        raise self.cannot_build(value)


def _copy_of(parts: Sequence[Any]) -> Any:
    return parts[0].copy()
