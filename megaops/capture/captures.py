"""The one door through which traced code sees anything that it did not make itself.

Arguments, globals, closure variables and attributes all come through `Captures.wrap`. It writes the
guards that keep a trace from going stale, and returns what the code gets instead of the real value:

    an array            a traced input (a constant, if it is read-only and owns its data)
    a number            a traced input if it is an argument or has been seen to change, else itself
    an immutable value  itself
    a container         a copy that holds stand-ins, or one that logs what is added to it
    a user's function   a copy whose globals and closure cells lead back here
    a user's object     a proxy whose attributes lead back here
    NumPy and `math`    `libraries`' version of them
    anything else       an opaque stand-in, so that whatever is done to it is a call that the graph makes
"""

from __future__ import annotations

import collections
import copy
import enum
import functools
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from megaops._native import MISSING, Dispatcher
from megaops._opdef import OpDef, PyOpBase
from megaops.capture.callback_only import CallbackOnly, Withheld
from megaops.capture.calls.foreign import BoundMethod, ForeignHandler
from megaops.capture.calls.recording import LibraryCalls
from megaops.capture.calls.rules import is_function, package_of, public_name
from megaops.capture.containers import Containers
from megaops.capture.function_spec import Path
from megaops.capture.functions import FunctionCopies, Globals
from megaops.capture.handled_steps import HandledSteps
from megaops.capture.handlers import Handler, OutsideHandler, PythonOpHandler
from megaops.capture.history import History
from megaops.capture.inputs import Inputs, as_plain, can_be_input, can_steer
from megaops.capture.libraries import library_value
from megaops.capture.memoised import Memoised
from megaops.capture.proxies import handler_of, is_proxy, real_of
from megaops.capture.text import real_text
from megaops.capture.unwrap import Unwrapper
from megaops.capture.user_code import Ownership
from megaops.capture.values import (
    CONTAINERS,
    MAPPINGS,
    SINGLETONS,
    is_exact_value,
    is_plain_array,
    is_told_by_text,
)
from megaops.graph.arrays import refuse_builder_variable
from megaops.graph.input_spec import InputSpec
from megaops.graph.lazy import is_dask_array, is_lazy
from megaops.python_ops.base import InternalPythonOp
from megaops.python_ops.journal import Journal
from megaops.python_ops.snapshot import Snapshot
from megaops.python_versions import read_global
from megaops.trace.array import Storage, Traced
from megaops.trace.guards import Guards, Source
from megaops.trace.opaque import is_opaque
from megaops.trace.recorder import Recorder
from megaops.trace.refusals import Reason, escaped, refusal
from megaops.trace.trees import is_dataclass_instance

# Libraries' classes that only hold what the user puts in them.
_HOLDERS = (types.SimpleNamespace, collections.UserDict, collections.UserList, collections.ChainMap)
_METHODS = (types.FunctionType, property, classmethod, staticmethod, Dispatcher)
_OF_NAMED_TUPLES = ("_make", "_replace", "_asdict", "__new__", "__repr__", "__getnewargs__", "__replace__")
_MEMOISED = type(functools.lru_cache(len))
_MAX_DEPTH = 100


class Captures:
    """The `Environment` of a static function. `specs` has the leaves of input_spec."""

    def __init__(
        self,
        recorder: Recorder,
        function: Any,
        specs: Mapping[Path, Any],
        history: History,
        journal: Journal,
        may_fall_back: bool,
        is_dry: bool,
    ) -> None:
        self.recorder, self.specs, self.history, self.may_fall_back = recorder, specs, history, may_fall_back
        recorder.environment = self
        ownership = Ownership(function, recorder.strategy.traced_packages)
        self.is_users: Callable[[Any], bool] = ownership.is_users
        code = getattr(function, "__code__", None)
        # Where to point when no one line is to blame.
        self.first_line = code and (code.co_filename, code.co_firstlineno)
        self.guards = Guards()
        self.inputs: Inputs = Inputs(recorder, self.guards, history)
        self.callback_only = CallbackOnly(recorder.strategy.withholding)
        self.handlers: list[OutsideHandler] = []
        self.constant_numbers: set[str] = set()
        self.functions = FunctionCopies(self)
        self.containers = Containers(self)
        self.calls: LibraryCalls = LibraryCalls(self, journal, is_dry)
        self.handled_steps = HandledSteps(recorder)
        self.unwrapper = Unwrapper(self)
        self._seen: dict[int, tuple[Source, Any]] = {}
        # By the id of the stand-in.
        self._sources: dict[int, Source] = {}
        self._watched_enums: set[type] = set()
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

    def call(
        self, label: str, receiver: Any, args: Sequence[Any], kwargs: dict[str, Any], method: str = "__call__"
    ) -> Any:
        return self.calls.record(label, receiver, args, kwargs, method)

    def truth_of(self, x: Any) -> bool:
        return self.calls.record("bool", bool, (x,), {}, "__call__", pinned=True)

    def as_array(self, value: Any) -> Traced:
        handler = handler_of(value)
        array = handler.read("__array__", (), as_plain, "")
        if type(array) is not Traced:
            raise refusal(f"this {handler.label} does not hold plain numbers", reason=Reason.UNSUPPORTED)
        return array

    def text_of(self, function: Callable[..., str], x: Traced, *args: Any) -> str:
        return real_text(self, function, x, *args)

    def identity_of(self, value: Any) -> int:
        source = self.source_of(value)
        if source is None:
            return id(real_of(value))
        self.guards.expect_equal(self.guards.call(id, source.register), id(source.value))
        return id(source.value)

    def owns(self, storage: Storage) -> bool:
        return any(given.traced._storage is storage for given in self.inputs)

    def has_users_methods(self, kind: type) -> bool:
        members = [item for base in kind.__mro__ if self.is_users(base) for item in vars(base).items()]
        return any(isinstance(member, _METHODS) for name, member in members if name not in _OF_NAMED_TUPLES)

    def is_plain_record(self, kind: type) -> bool:
        return issubclass(kind, tuple) and hasattr(kind, "_make") and not self.has_users_methods(kind)

    def source_of(self, stand_in: Any) -> Source | None:
        return self._sources.get(id(stand_in))

    def stand_in_if_seen(self, value: Any) -> Any:
        return self._seen.get(id(value), (None, None))[1]

    def has_seen(self, value: Any) -> bool:
        return id(value) in self._seen

    def remember(self, source: Source, stand_in: Any) -> None:
        if (earlier := self._seen.get(id(source.value))) is not None:
            self._sources.pop(id(earlier[1]), None)
        self._seen[id(source.value)] = (source, stand_in)
        self._sources[id(stand_in)] = source

    # Ways in

    def wrap_constant(self, value: Any) -> Any:
        if is_proxy(value) or type(value) in (Traced, Withheld, BoundMethod):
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
        return self.wrap_constant(kind) if self.is_users(kind) or library_value(kind) is MISSING else kind

    def descriptor(self, owner: type, name: str, found: Any) -> Any:
        """The stand-in for an object of the user's that a class has as a descriptor."""
        if self.has_seen(found):
            return self.stand_in_if_seen(found)
        return self.wrap(
            Source(found, self.guards.constant(found), f"{owner.__name__}.{name}", in_object=True)
        )

    def global_variable(self, namespace: dict[str, Any], name: str) -> Any:
        register = self.guards.global_variable(namespace, name)
        return self.wrap(Source(read_global(namespace, name, MISSING), register, name))

    def attribute_source(self, owner: Source, name: str) -> Source:
        value, full_name = getattr(owner.value, name, MISSING), f"{owner.name}.{name}"
        register = self.guards.attribute(owner.register, name, full_name)
        path = (*owner.path, name) if owner.path and is_dataclass_instance(owner.value) else None
        in_object = owner.in_object or not isinstance(owner.value, types.ModuleType)
        return Source(value, register, full_name, path, owner.from_call, in_object, owner.is_derived)

    def attribute(self, owner: Source, name: str) -> Any:
        return self.wrap(self.attribute_source(owner, name))

    # Stand-ins

    def wrap(self, source: Source) -> Any:
        value, register = source.value, source.register
        spec = self.specs.get(source.path, MISSING) if source.path else MISSING
        if type(value) is Traced or is_proxy(value):
            raise escaped()
        if source.path:
            refuse_builder_variable(value)
        if isinstance(spec, InputSpec):
            traced = self.inputs.specified(source, spec)
            if not self.has_seen(value):
                self.remember(source, traced)
            return traced
        if can_be_input(value):
            if self._is_input(source, is_argument=bool(source.path) and spec is MISSING):
                return self.inputs.number(source)
            self.constant_numbers.add(source.name)
        if isinstance(value, SINGLETONS) or value is MISSING:
            self.guards.expect_is(register, value)
            if isinstance(value, enum.Enum):
                self._watch_methods(type(value))
            return value
        if is_exact_value(value) or is_told_by_text(value) or self._adds_nothing(value):
            self.guards.expect_equal(register, value)
            if is_told_by_text(value):
                self.guards.expect_equal(self.guards.call(repr, register), repr(value))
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
        if not self.recorder.strategy.symbolic_numbers:
            return is_argument and not can_steer(number)
        return is_argument or self.history.varies(number.name, number.value)

    def _adds_nothing(self, value: Any) -> bool:
        """Whether its class extends a number or a string, with no methods or attributes of its own."""
        kind = type(value)
        if not issubclass(kind, (int, float, complex, str, bytes)) or getattr(value, "__dict__", None):
            return False
        members = [
            member for base in kind.__mro__ if base.__module__ != "builtins" for member in vars(base).values()
        ]
        return not any(callable(member) or isinstance(member, _METHODS) for member in members)

    def _watch_methods(self, kind: type) -> None:
        """An enum's methods run as they are, so the trace holds only while what they name is unchanged."""
        if self.is_users(kind) and kind not in self._watched_enums:
            self._watched_enums.add(kind)
            members = [getattr(member, "fget", member) for member in vars(kind).values()]
            snapshot = Snapshot()
            for function in filter(self.is_users, members):
                snapshot.add(functools.partial(copy.copy, function))
            snapshot.start(contents=True)
            if snapshot:
                self.guards.expect_true(Snapshot.holds, snapshot, f"what the methods of {kind.__name__} read")

    def _wrap_new(self, source: Source) -> Any:
        value, kind = source.value, type(source.value)
        if is_plain_array(value) or is_dask_array(value):
            return self.inputs.array(source)
        if kind is types.FunctionType and type(value.__globals__) is not Globals and self.is_users(value):
            return self.functions.copy(source)
        if kind in CONTAINERS or kind in MAPPINGS or self.is_plain_record(kind):
            if self.callback_only.withholds(value):
                self.guards.expect_is(source.register, value)
                return Withheld(self.callback_only, value)
            return self.containers.stand_in(source)
        if kind is functools.partial:
            return self._partial(source)
        if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            return self._method(source)
        if isinstance(value, (type, types.ModuleType)):
            return self._class_or_module(source)
        if isinstance(value, OpDef):
            return self._op(source)
        is_value = issubclass(kind, (np.ndarray, np.generic, int, float, complex, str, bytes))
        if not is_value and (
            self.is_users(kind) or is_dataclass_instance(value) or isinstance(value, _HOLDERS)
        ):
            if not any(hasattr(base, "__array__") and not self.is_users(base) for base in kind.__mro__):
                return self._instance(source, OutsideHandler)
        return self._library_object(source)

    def _class_or_module(self, source: Source) -> Any:
        value = source.value
        self.guards.expect_is(source.register, value)
        if isinstance(value, type) and issubclass(value, (BaseException, enum.Enum, OpDef)):
            if issubclass(value, enum.Enum):
                self._watch_methods(value)
            if not issubclass(value, PyOpBase):
                return value
        return self._proxy(source) if self.is_users(value) else self._library_code(source)

    def _library_code(self, source: Source) -> Any:
        """For what is guarded to be the same on every call."""
        found = library_value(source.value)
        return ForeignHandler(self, source.value, is_constant=True).proxy if found is MISSING else found

    def _library_object(self, source: Source) -> Any:
        value, kind = source.value, type(source.value)
        if kind.__name__ == "Namespace":  # argparse's, which is not worth importing
            return self._instance(source, OutsideHandler)
        if kind.__name__ in ("dict_keys", "dict_values", "dict_items"):
            return self.wrap(source.converted(tuple, self.guards))
        if kind is weakref.ref:
            self.guards.expect_type(source.register, kind)
            return lambda: self.wrap(source.converted(kind.__call__, self.guards)._replace(path=None))
        if kind is _MEMOISED:
            self.guards.expect_is(source.register, value)
            return Memoised(self, value)
        if package_of(kind) == "megaops" and kind.__eq__ is not object.__eq__ and kind.__hash__ is not None:
            self.guards.expect_equal(source.register, value)
            return value
        is_fixed = is_function(value) and not (source.from_call and getattr(value, "__closure__", None))
        is_fixed = is_fixed or (
            package_of(kind) == "scipy" and callable(value) and public_name(value) is not None
        )
        if is_fixed or (not is_function(value) and library_value(value) is not MISSING):
            self.guards.expect_is(source.register, value)
            return (
                value if type(getattr(value, "__globals__", None)) is Globals else self._library_code(source)
            )
        if is_lazy(value):
            return self.inputs.array(source)  # which refuses it
        self.guards.expect_type(source.register, kind)
        if hasattr(kind, "__dask_graph__"):
            self.guards.expect_is(self.guards.call(is_lazy, source.register), False)
        if not source.is_derived:
            self.guards.note_distinct(source)
        return ForeignHandler(self, value, source).proxy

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
        # Such a partial can only gain keywords, so its other parts need no fetching.
        self.guards.expect_is(source.register, value)
        self.wrap_constant(value.keywords)
        return functools.partial(self.wrap_constant(value.func), *map(self.wrap_constant, value.args))

    def _method(self, source: Source) -> Any:
        """A bound method is made anew by each access, so its identity says nothing."""
        value, owner = source.value, source.value.__self__
        is_python = type(value) is types.MethodType
        is_users = self.is_users(type(owner)) or self.is_users(owner)
        if is_python and (
            is_users or self.is_users(value.__func__) or isinstance(owner, (*_HOLDERS, PyOpBase))
        ):
            return types.MethodType(self.attribute(source, "__func__"), self.attribute(source, "__self__"))
        is_as_it_is = owner is None or isinstance(owner, (types.ModuleType, OpDef)) or public_name(value)
        if not is_as_it_is and getattr(owner, value.__name__, None) == value:
            receiver, name = self.attribute(source, "__self__"), self.attribute(source, "__name__")
            is_plain = not is_proxy(receiver) or (isinstance(owner, CONTAINERS) and not is_opaque(receiver))
            return getattr(receiver, name) if is_plain else BoundMethod(receiver, name)
        self.guards.expect_equal(source.register, value)
        return value if isinstance(owner, OpDef) else self._library_code(source)

    def _instance(self, source: Source, handler_type: type[OutsideHandler]) -> Any:
        self.guards.expect_type(source.register, type(source.value))
        self.guards.note_distinct(source)
        proxy = self._proxy(source, handler_type)
        # The arrays in these are arguments, whether or not the function reads them.
        if source.path and is_dataclass_instance(source.value):
            for name in source.value.__dataclass_fields__:
                getattr(proxy, name, None)
        elif source.path and isinstance(source.value, CONTAINERS):
            self.containers.contents(source)
        return proxy

    def _proxy(self, source: Source, handler_type: type[OutsideHandler] = OutsideHandler) -> Any:
        self.handlers.append(handler := handler_type(self, source))
        self.remember(source, handler.proxy)
        return handler.proxy

    # Afterwards

    def finish(self) -> None:
        """Raises if the function changed something that no stand-in could stop it from changing."""
        self.functions.refuse_changes()
        self.calls.finish()
        for handler in self.handlers:
            handler.collect()

    def release(self) -> None:
        """Stand-ins form cycles. Breaking them frees the real arguments now, not at the next collection."""
        for handler in self.handlers:
            handler.release()
        self.inputs.release()
        self.calls.release()
        self.handlers, self._seen, self._sources = [], {}, {}
        self.containers.release()
        self.unwrapper = Unwrapper(self)
