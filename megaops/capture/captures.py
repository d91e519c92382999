"""The one door through which traced code sees anything that it did not make itself.

Arguments, globals, closure variables and attributes all come through `Captures.wrap`. It writes the
guards that keep a trace from going stale, and returns what the code gets instead of the real value:

    an array            a traced input (a constant, if it is read-only and owns its data)
    a number            a traced input if it is an argument or has been seen to change, else itself
    a container         a frozen one of stand-ins
    a user's function   a copy whose globals and closure cells lead back here
    a user's object     a proxy whose attributes lead back here
    anything else       itself, or `libraries`' version of it
"""

from __future__ import annotations

import collections
import copy
import enum
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from megaops._native import MISSING, Dispatcher
from megaops._opdef import OpDef, PyOpBase
from megaops.capture import randomness
from megaops.capture.callback_only import CallbackOnly, Withheld
from megaops.capture.function_spec import Path
from megaops.capture.functions import FunctionCopies, Globals
from megaops.capture.handlers import CONTAINERS, Handler, LibraryHandler, OutsideHandler, PythonOpHandler
from megaops.capture.inputs import Inputs, NumberHistory, can_be_input, can_steer
from megaops.capture.libraries import library_value
from megaops.capture.proxies import (
    FROZEN_TYPES,
    FrozenDict,
    FrozenList,
    FrozenSet,
    frozen,
    is_proxy,
    refuse_if_changed,
)
from megaops.capture.unwrap import Unwrapper
from megaops.capture.user_code import Ownership, is_written_in_python, package_of
from megaops.graph.input_spec import InputSpec
from megaops.graph.lazy import is_dask_array
from megaops.python_ops.base import InternalPythonOp
from megaops.trace.array import Storage, Traced
from megaops.trace.guards import Guards, Source
from megaops.trace.recorder import Recorder
from megaops.trace.refusals import escaped, refusal
from megaops.trace.trees import is_dataclass_instance

_SINGLETONS = (type(None), bool, type(Ellipsis), enum.Enum)
_VALUES = (int, float, complex, str, bytes, range, slice, np.dtype, np.generic, InputSpec)
_MAPPINGS = (
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    collections.Counter,
    types.MappingProxyType,
)
# Libraries' classes that only hold what the user puts in them.
_HOLDERS = (types.SimpleNamespace, collections.UserDict, collections.UserList, collections.ChainMap)
_METHODS = (types.FunctionType, property, classmethod, staticmethod, Dispatcher)
_OF_NAMED_TUPLES = ("_make", "_replace", "_asdict", "__new__", "__repr__", "__getnewargs__", "__replace__")
_MAX_DEPTH = 100


def is_value(value: Any) -> bool:
    """Whether it is immutable and compared by value, as a Fraction, a date or a path is."""
    kind: Any = type(value)
    by_value = kind.__hash__ is not None and kind.__eq__ is not object.__eq__
    return isinstance(value, _VALUES) or (by_value and not callable(value))


def _holds_data(value: Any) -> bool:
    """Whether a library's object has public attributes that a function might compute with."""
    if not is_written_in_python(type(value)) or package_of(type(value)) in ("numpy", "megaops"):
        return False
    public = [item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")]
    return isinstance(value, CONTAINERS) or any(isinstance(item, (np.ndarray, int, float)) for item in public)


def _plain_copy(container: Any) -> Any:
    """The items of a subclass of a container, past any methods that it overrides."""
    base: Any = next(kind for kind in (collections.OrderedDict, *CONTAINERS) if isinstance(container, kind))
    return dict(base.items(container)) if issubclass(base, dict) else tuple(base.__iter__(container))


class Captures:
    """The `Environment` of a static function. `specs` has the leaves of input_spec.

    `history` says which outside numbers are inputs, as those among the arguments are. If it is None,
    all numbers are constants.
    """

    def __init__(
        self,
        recorder: Recorder,
        function: Any,
        specs: Mapping[Path, Any],
        history: NumberHistory | None,
        callback_only: CallbackOnly,
    ) -> None:
        self.recorder, self.specs, self.history, self.callback_only = recorder, specs, history, callback_only
        recorder.environment = self
        self.is_users = Ownership(function).is_users
        code = getattr(function, "__code__", None)
        # Where to point when no one line is to blame.
        self.first_line = code and (code.co_filename, code.co_firstlineno)
        self.guards = Guards()
        self.inputs = Inputs(recorder, self.guards)
        self.handlers: list[OutsideHandler] = []
        self.constant_numbers: set[str] = set()
        self.functions = FunctionCopies(self)
        self.unwrapper = Unwrapper(self)
        self.generators = randomness.GlobalGenerators()
        self._seen: dict[int, tuple[Source, Any]] = {}
        self._contents: dict[int, Any] = {}
        # Each container that was read, with its stand-in.
        self.containers: list[tuple[Source, Any]] = []
        self._depth = 0
        # Whether megaops itself has chosen by the type of a value, on the function's behalf.
        self.tests_types = False

    @property
    def is_lazy(self) -> bool:
        return self.inputs.are_lazy

    def input_variables(self) -> set[int]:
        return {given.variable.number for given in self.inputs}

    def add_number(self, source: Source) -> Traced:
        return self.inputs.number(source)

    def note_type_test(self) -> None:
        self.tests_types = True

    def unwrap(self, value: Any, owner: str) -> Any:
        return self.unwrapper.of(value, owner)

    def unwrap_op(self, op: PyOpBase) -> PyOpBase:
        return self.unwrapper.op(op)

    def owns(self, storage: Storage) -> bool:
        return any(given.traced._storage is storage for given in self.inputs)

    def has_users_methods(self, kind: type) -> bool:
        members = [item for base in kind.__mro__ if self.is_users(base) for item in vars(base).items()]
        return any(isinstance(member, _METHODS) for name, member in members if name not in _OF_NAMED_TUPLES)

    def is_plain_record(self, kind: type) -> bool:
        return issubclass(kind, tuple) and hasattr(kind, "_make") and not self.has_users_methods(kind)

    def source_of(self, stand_in: Any) -> Source | None:
        return next((source for source, made in self._seen.values() if made is stand_in), None)

    def has_seen(self, value: Any) -> bool:
        return id(value) in self._seen

    def remember(self, source: Source, stand_in: Any) -> None:
        self._seen[id(source.value)] = (source, stand_in)

    # Ways in

    def wrap_constant(self, value: Any) -> Any:
        if is_proxy(value) or type(value) in (Traced, Withheld):
            return value
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        is_named = isinstance(value, (type, types.FunctionType, types.ModuleType))
        name = value.__name__ if is_named else type(value).__name__
        return self.wrap(Source(value, self.guards.constant(value), name))

    def wrap_referent(self, reference: Callable[[], Any]) -> Any:
        register = self.guards.call(type(reference).__call__, self.guards.constant(reference))
        return self.wrap(Source(reference(), register, type(reference()).__name__))

    def wrap_new_object(self, value: Any) -> Any:
        return Handler(self, value).proxy if self.has_users_methods(type(value)) else value

    def wrap_class(self, kind: type) -> Any:
        return self.wrap_constant(kind) if self.is_users(kind) else kind

    def global_variable(self, namespace: dict[str, Any], name: str) -> Any:
        register = self.guards.global_variable(namespace, name)
        return self.wrap(Source(namespace.get(name, MISSING), register, name))

    def attribute_source(self, owner: Source, name: str) -> Source:
        value, full_name = getattr(owner.value, name, MISSING), f"{owner.name}.{name}"
        register = self.guards.attribute(owner.register, name, full_name)
        path = (*owner.path, name) if owner.path and is_dataclass_instance(owner.value) else None
        in_object = owner.in_object or not isinstance(owner.value, types.ModuleType)
        return Source(value, register, full_name, path, owner.from_call, in_object)

    def attribute(self, owner: Source, name: str) -> Any:
        return self.wrap(self.attribute_source(owner, name))

    def _item(self, container: Source, key: Any, label: Any) -> Any:
        name = f"{container.name}.{label}" if container.in_object else f"{container.name}[{label!r}]"
        register = self.guards.item(container.register, key, name)
        path = container.path and (*container.path, label)
        return self.wrap(
            container._replace(value=container.value[key], register=register, name=name, path=path)
        )

    def _key(self, key: Any) -> Any:
        """A key must be the stand-in that the function would look it up by."""
        if type(key) is tuple:
            return tuple(map(self._key, key))
        return key if isinstance(key, (*_SINGLETONS, *_VALUES)) else self.wrap_constant(key)

    # Stand-ins

    def wrap(self, source: Source) -> Any:
        value, register = source.value, source.register
        spec = self.specs.get(source.path, MISSING) if source.path else MISSING
        if type(value) is Traced or is_proxy(value):
            raise escaped()
        if isinstance(spec, InputSpec):
            traced = self.inputs.specified(source, spec)
            self._seen.setdefault(id(value), (source, traced))
            return traced
        if can_be_input(value):
            if self._is_input(source, is_argument=bool(source.path) and spec is MISSING):
                return self.inputs.number(source)
            self.constant_numbers.add(source.name)
        if isinstance(value, _SINGLETONS) or value is MISSING:
            self.guards.expect_is(register, value)
            return value
        if isinstance(value, _VALUES):
            self.guards.expect_equal(register, value)
            return value
        if id(value) in self._seen and type(value) is not tuple:
            first, stand_in = self._seen[id(value)]
            self.guards.expect_same(register, first.register)
            if type(stand_in) is Traced and source.may_be_written:
                stand_in._storage.refusal_to_write = None
            return stand_in
        if self._depth >= _MAX_DEPTH:
            raise refusal(f"`{source.name[:60]}` is nested more than {_MAX_DEPTH} deep, or contains itself")
        self._depth += 1
        try:
            stand_in = self._wrap_new(source)
        finally:
            self._depth -= 1
        self.remember(source, stand_in)
        return stand_in

    def _is_input(self, number: Source, is_argument: bool) -> bool:
        if self.history is None:
            return is_argument and not can_steer(number)
        return is_argument or self.history.varies(number)

    def _wrap_new(self, source: Source) -> Any:
        value, kind = source.value, type(source.value)
        if isinstance(value, np.ndarray) or is_dask_array(value):
            return self.inputs.array(source)
        if kind is types.FunctionType and type(value.__globals__) is not Globals and self.is_users(value):
            return self.functions.copy(source)
        if kind in CONTAINERS or kind in _MAPPINGS or self.is_plain_record(kind):
            if self.callback_only.withholds(value):
                self.guards.expect_is(source.register, value)
                return Withheld(self.callback_only, value)
            return self.contents(source)
        if kind is functools.partial:
            return self._partial(source)
        if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            return self._method(source)
        if isinstance(value, (type, types.ModuleType)):
            self.guards.expect_is(source.register, value)
            stays_real = isinstance(value, type) and issubclass(value, (BaseException, enum.Enum, OpDef))
            stays_real &= not (isinstance(value, type) and issubclass(value, PyOpBase))
            return self._proxy(source) if self.is_users(value) and not stays_real else library_value(value)
        if randomness.is_generator(value):
            self.guards.expect_type(source.register, kind)
            return randomness.GeneratorStandIn(kind)
        if isinstance(value, OpDef):
            return self._op(source)
        if self.is_users(kind) or is_dataclass_instance(value) or isinstance(value, _HOLDERS):
            return self._instance(source, OutsideHandler)
        return self._library_object(source)

    def _library_object(self, source: Source) -> Any:
        value, kind = source.value, type(source.value)
        if hasattr(kind, "__array__") or kind.__name__ in ("array", "bytearray", "memoryview"):
            return self.inputs.array(source)
        if hasattr(kind, "__next__") and not hasattr(kind, "write"):
            raise refusal(
                f"`{source.name}` is an iterator, which only the first call would advance; pass its items in"
            )
        if kind.__name__ == "Namespace":  # argparse's, which is not worth importing
            return self._instance(source, OutsideHandler)
        if kind.__name__ in ("dict_keys", "dict_values", "dict_items"):
            return self.wrap(source.converted(tuple, self.guards))
        if is_value(value):
            self.guards.expect_equal(source.register, value)
            return value
        if (stand_in := library_value(value)) is value and _holds_data(value):
            self.guards.expect_is(source.register, value)
            return self._instance(source, LibraryHandler)
        self.guards.expect_is(source.register, value)
        return stand_in

    def _op(self, source: Source) -> Any:
        op = source.value
        if isinstance(op, PyOpBase) or not hasattr(op, "__copy__"):
            self.guards.expect_is(source.register, op)
            can_change = isinstance(op, PyOpBase) and not (
                isinstance(op, InternalPythonOp) and op._never_changes
            )
            return self._proxy(source, PythonOpHandler) if can_change else op
        self.guards.expect_equal(source.register, snapshot := copy.copy(op))
        return snapshot

    def _partial(self, source: Source) -> Any:
        value = source.value
        if source.from_call or value.keywords:
            self.guards.expect_type(source.register, functools.partial)
            function, args, keywords = (self.attribute(source, name) for name in ("func", "args", "keywords"))
            return functools.partial(function, *args, **keywords)
        # Nothing of such a partial can change, so its parts need no fetching.
        self.guards.expect_is(source.register, value)
        return functools.partial(self.wrap_constant(value.func), *map(self.wrap_constant, value.args))

    def _method(self, source: Source) -> Any:
        """A bound method is made anew by each access, so its identity says nothing."""
        value, owner = source.value, source.value.__self__
        if type(value) is types.MethodType:
            has_users_parts = (
                self.is_users(value.__func__) or self.is_users(type(owner)) or self.is_users(owner)
            )
            if (has_users_parts or isinstance(owner, (*_HOLDERS, PyOpBase))) and not randomness.is_generator(
                owner
            ):
                return types.MethodType(
                    self.attribute(source, "__func__"), self.attribute(source, "__self__")
                )
        elif isinstance(owner, (np.ndarray, *CONTAINERS)):
            return getattr(self.attribute(source, "__self__"), self.attribute(source, "__name__"))
        self.guards.expect_equal(source.register, value)
        return library_value(value)

    def _instance(self, source: Source, handler_type: type[OutsideHandler]) -> Any:
        self.guards.expect_type(source.register, type(source.value))
        self.guards.note_distinct(source)
        proxy = self._proxy(source, handler_type)
        # The arrays in these are arguments, whether or not the function reads them.
        if source.path and is_dataclass_instance(source.value):
            for name in source.value.__dataclass_fields__:
                getattr(proxy, name, None)
        elif source.path and isinstance(source.value, CONTAINERS):
            self.contents(source)
        return proxy

    def _proxy(self, source: Source, handler_type: type[OutsideHandler] = OutsideHandler) -> Any:
        self.handlers.append(handler := handler_type(self, source))
        self.remember(source, handler.proxy)
        return handler.proxy

    def contents(self, source: Source) -> Any:
        """A container of stand-ins for the items."""
        if source.register not in self._contents:
            self._contents[source.register] = self._new_contents(source)
            self.containers.append((source, self._contents[source.register]))
        return self._contents[source.register]

    def _new_contents(self, source: Source) -> Any:
        kind, guards = type(source.value), self.guards
        guards.expect_type(source.register, kind)
        if issubclass(kind, (set, frozenset)):
            members = source.converted(_plain_copy, guards)
            guards.expect_equal(members.register, members.value)
            keys = map(self._key, members.value)
            return frozen(FrozenSet, keys, kind, source.name) if issubclass(kind, set) else frozenset(keys)
        if not (kind in CONTAINERS or kind in _MAPPINGS or self.is_plain_record(kind)):
            source = source.converted(_plain_copy, guards)
        if issubclass(kind, _MAPPINGS):
            guards.expect_keys(source.register, tuple(source.value))
            values = {self._key(key): self._item(source, key, key) for key in source.value}
            return frozen(FrozenDict, values, kind, source.name)
        guards.expect_length(source.register, len(source.value))
        labels = getattr(kind, "_fields", range(len(source.value)))
        items = [self._item(source, position, label) for position, label in enumerate(labels)]
        if issubclass(kind, tuple):
            return tuple.__new__(kind, items) if self.is_plain_record(kind) else tuple(items)
        return frozen(FrozenList, items, kind, source.name)

    # Afterwards

    def refuse_changes(self) -> None:
        """Raises if the function changed something that no stand-in could stop it from changing."""
        self.functions.refuse_changes()
        self.generators.refuse_draws(self.first_line)
        for handler in self.handlers:
            handler.collect()
        for container in self._contents.values():
            if type(container) in FROZEN_TYPES:
                refuse_if_changed(container, self.first_line)

    def release(self) -> None:
        """Stand-ins form cycles. Breaking them frees the real arguments now, not at the next collection."""
        for handler in self.handlers:
            handler.release()
        self.inputs.release()
        self.handlers, self._seen, self._contents, self.containers = [], {}, {}, []
        self.unwrapper = Unwrapper(self)
