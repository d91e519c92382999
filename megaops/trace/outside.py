"""The one door through which traced code sees anything that it did not make itself.

Arguments, globals, closure variables and attributes all come through `Outside.stand_in`. It writes the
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
import dis
import enum
import functools
import operator
import sys
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from megaops import core
from megaops._native import MISSING, Dispatcher
from megaops._opdef import OpDef, StopGradient
from megaops.core.node import supported_dtype
from megaops.graph.arrays import WEAK_TYPES, as_array
from megaops.trace import libraries
from megaops.trace.array import ANY_ORDER, CONTIGUOUS, Memory, Traced, wrap_known
from megaops.trace.function_spec import Path, as_specified, describe, name_of
from megaops.trace.guards import Guards, fits_in_a_graph
from megaops.trace.input_spec import InputSpec
from megaops.trace.numbers import Host
from megaops.trace.objects import CONTAINERS, OutsideHandler, Source
from megaops.trace.recorder import Recorder, Variable, refusal
from megaops.trace.stand_ins import FrozenDict, FrozenList, FrozenSet, Globals, frozen, is_proxy
from megaops.trace.trees import is_dataclass_instance

_SINGLETONS = (type(None), bool, type(Ellipsis), enum.Enum)
_VALUES = (int, float, complex, str, bytes, range, slice, frozenset, np.dtype, np.generic, InputSpec)
_SEQUENCES = (list, collections.deque)
_MAPPINGS = (
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    collections.Counter,
    types.MappingProxyType,
)
_MAX_DEPTH = 100


class Input:
    """An array or a number that the graph may take as an input."""

    def __init__(self, source: Source, spec: InputSpec, variable: Variable, traced: Traced) -> None:
        self.source, self.spec, self.variable, self.traced = source, spec, variable, traced

    @property
    def is_array(self) -> bool:
        return self.traced._kind is np.ndarray


def _is_frozen(array: Any) -> bool:
    return not array.flags.writeable and array.flags.owndata


def _is_numeric(value: Any) -> bool:
    return type(value) in WEAK_TYPES or (
        isinstance(value, (np.number, np.bool_)) and value.dtype.char not in "mgG"
    )


class Outside:
    """`specs` has the leaves of input_spec. `varying` names the outside numbers that are to be inputs."""

    def __init__(
        self, recorder: Recorder, package: str, specs: Mapping[Path, Any], varying: Collection[str]
    ) -> None:
        self.recorder, self.package, self.specs, self.varying = recorder, package, specs, varying
        recorder.outside = self
        self.guards = Guards()
        self.inputs: list[Input] = []
        self.handlers: list[OutsideHandler] = []
        self.frozen_arrays: list[Source] = []
        # The numbers that were taken as constants, by name.
        self.numbers: dict[str, Any] = {}
        self.distinct: list[int] = []
        self._seen: dict[int, tuple[Source, Any]] = {}
        self._contents: dict[int, Any] = {}
        self._globals: dict[int, Globals] = {}
        self._cells: dict[int, tuple[Any, Any, Any]] = {}
        self._copies: list[types.FunctionType] = []
        self._generators: list[tuple[Source, Any]] = []
        self._random_state = libraries.global_random_state()
        self._depth = 0

    # Whose code it is

    def _is_users_namespace(self, namespace: dict[str, Any]) -> bool:
        package = str(namespace.get("__name__")).partition(".")[0]
        own = package == self.package and package not in libraries.NEVER_THE_USERS
        return own or not libraries.is_installed(namespace)

    def is_users(self, value: Any) -> bool:
        """For a function, a class or a module. A library's wrapper of a user's function counts too."""
        if isinstance(value, types.FunctionType):
            wrapped = getattr(value, "__wrapped__", None)
            return self._is_users_namespace(value.__globals__) or (
                wrapped is not None and self.is_users(wrapped)
            )
        if isinstance(value, type):
            module = sys.modules.get(value.__module__)
            is_python = value.__flags__ & (1 << 9) and not value.__flags__ & (
                1 << 8
            )  # a heap type, and mutable
            return bool(is_python) and (module is None or self.is_users(module))
        return isinstance(value, types.ModuleType) and self._is_users_namespace(vars(value))

    def has_users_methods(self, kind: type) -> bool:
        members = (member for base in kind.__mro__ if self.is_users(base) for member in vars(base).values())
        return any(
            isinstance(member, (property, classmethod, staticmethod, Dispatcher))
            or ((
                isinstance(member, types.FunctionType)
                and not member.__code__.co_filename.startswith("<string")
            )
            and self.is_users(member))
            for member in members
        )

    def owns(self, memory: Memory) -> bool:
        return any(given.traced._memory is memory for given in self.inputs)

    # Ways in

    def adopt(self, value: Any) -> Any:
        """The stand-in for a function, class or module that is reached by no path that could change."""
        if is_proxy(value) or type(value) is Traced:
            return value
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        name = getattr(value, "__name__", type(value).__name__)
        return self.stand_in(Source(value, self.guards.constant(value), name))

    def referent(self, reference: Callable[[], Any]) -> Any:
        """The stand-in for the instance of a static method."""
        register = self.guards.call(type(reference).__call__, self.guards.constant(reference))
        return self.stand_in(Source(reference(), register, type(reference()).__name__))

    def global_variable(self, namespace: dict[str, Any], name: str) -> Any:
        register = self.guards.global_variable(namespace, name)
        return self.stand_in(Source(namespace.get(name, MISSING), register, name))

    def _attribute_source(self, owner: Source, name: str) -> Source:
        full_name = f"{owner.name}.{name}"
        register = self.guards.attribute(owner.register, name, full_name)
        path = owner.path and (*owner.path, name) if is_dataclass_instance(owner.value) else None
        in_object = owner.in_object or not isinstance(owner.value, types.ModuleType)
        return Source(
            getattr(owner.value, name, MISSING), register, full_name, path, owner.from_call, in_object
        )

    def attribute(self, owner: Source, name: str) -> Any:
        return self.stand_in(self._attribute_source(owner, name))

    def _item(self, container: Source, key: Any, label: Any) -> Any:
        name = f"{container.name}.{label}" if container.in_object else f"{container.name}[{label!r}]"
        register = self.guards.item(container.register, key, name)
        path = container.path and (*container.path, label)
        return self.stand_in(
            container._replace(value=container.value[key], register=register, name=name, path=path)
        )

    def derived_number(self, register: int, value: float, name: str) -> Traced:
        return self._number(Source(value, register, name))

    # Stand-ins

    def stand_in(self, source: Source) -> Any:
        value, register = source.value, source.register
        spec = self.specs.get(source.path, MISSING) if source.path else MISSING
        if type(value) is Traced or is_proxy(value):
            return value
        if isinstance(spec, InputSpec):
            return self._specified(source, spec)
        if _is_numeric(value) and fits_in_a_graph(value):
            if (source.path and spec is MISSING) or source.name in self.varying:
                return self._number(source)
            self.numbers[source.name] = value
        if isinstance(value, _SINGLETONS) or value is MISSING:
            self.guards.expect_is(register, value)
            return value
        if isinstance(value, _VALUES):
            self.guards.expect_equal(register, value)
            return value
        if id(value) in self._seen and type(value) is not tuple:
            first, stand_in = self._seen[id(value)]
            self.guards.expect_same(register, first.register)
            return stand_in
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise refusal(f"`{source.name[:60]}` is nested more than {_MAX_DEPTH} deep, or contains itself")
        stand_in = self._new_stand_in(source)
        self._depth -= 1
        self._seen[id(value)] = (source, stand_in)
        return stand_in

    def _new_stand_in(self, source: Source) -> Any:
        value, register, guards = source.value, source.register, self.guards
        kind = type(value)
        if isinstance(value, np.ndarray):
            return self._array(source)
        if kind is types.FunctionType and self.is_users(value) and type(value.__globals__) is not Globals:
            return self._function(source)
        if kind in (tuple, set, *_SEQUENCES, *_MAPPINGS) or (
            hasattr(kind, "_make") and not self.has_users_methods(kind)
        ):
            return self.contents(source)
        if kind is functools.partial:
            guards.expect_type(register, kind) if source.from_call else guards.expect_is(register, value)
            if not source.from_call and not value.keywords:
                # Nothing of such a partial can change, so its parts need no fetching.
                return functools.partial(self.adopt(value.func), *map(self.adopt, value.args))
            function, args, keywords = (self.attribute(source, name) for name in ("func", "args", "keywords"))
            return functools.partial(function, *args, **keywords)
        owner = (
            getattr(value, "__self__", None) if kind in (types.MethodType, types.BuiltinMethodType) else None
        )
        if (
            owner is not None
            and not isinstance(owner, types.ModuleType)
            and not libraries.is_generator(owner)
        ):
            if kind is types.MethodType:
                return types.MethodType(
                    self.attribute(source, "__func__"), self.attribute(source, "__self__")
                )
            if isinstance(owner, (np.ndarray, *CONTAINERS, collections.deque)):
                return getattr(self.attribute(source, "__self__"), self.attribute(source, "__name__"))
        if libraries.is_generator(value):
            guards.expect_type(register, kind)
            self._generators.append((source, libraries.generator_state(value)))
            return libraries.GeneratorStandIn(kind)
        if isinstance(value, OpDef) and hasattr(value, "__copy__"):
            guards.expect_equal(register, snapshot := copy.copy(value))
            return snapshot
        if isinstance(value, (type, types.ModuleType)):
            guards.expect_is(register, value)
            if self.is_users(value) and not (
                isinstance(value, type) and issubclass(value, (BaseException, enum.Enum, OpDef))
            ):
                return self._proxy(source)
            return libraries.library_value(value)
        if (self.is_users(kind) or kind.__name__ in ("SimpleNamespace", "Namespace")) and not isinstance(
            value, OpDef
        ):
            guards.expect_type(register, kind)
            self.distinct.append(register)
            return self._proxy(source)
        if hasattr(kind, "__array__") or kind.__name__ in ("array", "bytearray", "memoryview"):
            return self._array(source)
        if hasattr(kind, "__next__"):
            raise refusal(
                f"`{source.name}` is an iterator, which only the first call would advance; pass its items in"
            )
        guards.expect_is(register, value) if owner is None else guards.expect_equal(register, value)
        return libraries.library_value(value)

    def _proxy(self, source: Source) -> Any:
        handler = OutsideHandler(self, source)
        self.handlers.append(handler)
        self._seen[id(source.value)] = (source, handler.proxy)
        if source.path and is_dataclass_instance(source.value):
            # Its arrays are arguments, whether or not the function reads them.
            for name in source.value.__dataclass_fields__:
                getattr(handler.proxy, name, None)
        return handler.proxy

    def contents(self, source: Source) -> Any:
        """A container of stand-ins for the items."""
        value, guards = source.value, self.guards
        if source.register in self._contents:
            return self._contents[source.register]
        kind = type(value)
        guards.expect_type(source.register, kind)
        if isinstance(value, set):
            guards.expect_equal(guards.call(frozenset, source.register), frozenset(value))
            contents = frozen(FrozenSet, value, kind, source.name)
        elif isinstance(value, _MAPPINGS):
            guards.expect_keys(source.register, keys := tuple(value))
            contents = frozen(
                FrozenDict, {key: self._item(source, key, key) for key in keys}, kind, source.name
            )
        else:
            guards.expect_length(source.register, len(value))
            labels = getattr(kind, "_fields", range(len(value)))
            items = [self._item(source, position, label) for position, label in enumerate(labels)]
            if isinstance(value, tuple):
                contents = tuple.__new__(kind if hasattr(kind, "_make") else tuple, items)
            else:
                contents = frozen(FrozenList, items, kind, source.name)
        self._contents[source.register] = contents
        return contents

    def _add_input(self, source: Source, spec: InputSpec, kind: type, layout: int = CONTIGUOUS) -> Traced:
        shape = tuple(core.Dim() if n is None else n for n in spec.shape)
        weak = kind if kind in WEAK_TYPES else None
        variable = self.recorder.new_variable(core.placeholder(shape, spec.dtype, weak))
        seen = self.recorder.emit(StopGradient(), [variable])[0] if spec.stop_gradient else variable
        traced = Traced(Memory(seen), kind, layout)
        name = spec.name or (name_of(source.path) if source.path else source.name.removeprefix("self."))
        self.inputs.append(
            Input(source, InputSpec(spec.shape, spec.dtype, name, spec.stop_gradient), variable, traced)
        )
        return traced

    def _number(self, source: Source) -> Traced:
        value = source.value
        self.guards.expect_number(source.register, type(value))
        kind = type(value) if type(value) in WEAK_TYPES else np.generic
        traced = self._add_input(source, InputSpec((), np.asarray(value).dtype), kind)
        if kind is not np.generic or not source.path or isinstance(value, np.integer):
            traced._host = Host(self.guards, value, source.register)
        return traced

    def _converted(self, source: Source, convert: Callable[[Any], Any]) -> Source:
        if type(source.value) is np.ndarray:
            return source
        self.guards.expect_type(source.register, type(source.value))
        return source._replace(
            value=convert(source.value), register=self.guards.call(convert, source.register)
        )

    def _array(self, source: Source, spec: InputSpec | None = None) -> Any:
        if type(source.value) is np.ndarray and not source.path and _is_frozen(source.value):
            self.guards.expect_is(source.register, source.value)
            self.guards.expect_is(
                self.guards.call(operator.attrgetter("flags.writeable"), source.register), False
            )
            self.frozen_arrays.append(source)
            return wrap_known(source.value) if source.value.dtype.kind in "biufc" else source.value
        try:
            if type(source.value) is not np.ndarray:
                as_array(source.value)
            source = self._converted(source, np.asarray)
            array = source.value
            spec = spec or InputSpec(
                array.shape, supported_dtype(as_array(array[(slice(0),) * array.ndim + (...,)]).dtype)
            )
        except TypeError as error:
            raise TypeError(f"`{source.name}`: {error}") from None
        self.guards.expect_array(source.register, spec.dtype, spec.shape)
        self.distinct += [source.register] if source.from_call else []
        traced = self._add_input(
            source, spec, np.ndarray, CONTIGUOUS if array.flags.c_contiguous else ANY_ORDER
        )
        if not (source.from_call or source.in_object):
            traced._memory.refusal_to_write = (
                f"`{source.name}` is a global or closure variable, which a static function cannot write to; "
                "pass it as an argument"
            )
        return traced

    def _specified(self, source: Source, spec: InputSpec) -> Any:
        assert source.path is not None
        for given in self.inputs:
            named_alike = (
                spec.name is not None
                and getattr(self.specs.get(given.source.path or ()), "name", None) == spec.name
            )
            if named_alike and given.source.value is not source.value:
                raise ValueError(
                    f"arguments {given.source.name!r} and {describe(source.path)!r} share the spec name "
                    f"{spec.name!r}, so they must be the same array"
                )
            if (
                given.source.value is source.value
                and given.is_array
                and (named_alike or given.spec.shape == spec.shape)
            ):
                self.guards.expect_same(source.register, given.source.register)
                return given.traced
        traced = self._array(self._converted(source, functools.partial(as_specified, dtype=spec.dtype)), spec)
        self._seen.setdefault(id(source.value), (source, traced))
        return traced

    def _function(self, source: Source) -> types.FunctionType:
        function, guards = source.value, self.guards
        code, real_cells = function.__code__, function.__closure__ or ()
        # A function that is passed in is often made anew for each call, so only its parts are guarded.
        fresh = source.from_call and bool(real_cells or "<" in function.__qualname__)
        if fresh:
            guards.expect_is(self._attribute_source(source, "__code__").register, code)
            guards.expect_is(self._attribute_source(source, "__globals__").register, function.__globals__)
            closure = self._attribute_source(source, "__closure__").register
        else:
            guards.expect_is(source.register, function)
        if id(function.__globals__) not in self._globals:
            self._globals[id(function.__globals__)] = Globals(self, function.__globals__)
        cells = tuple(types.CellType() for _ in real_cells)
        duplicate = types.FunctionType(
            code, self._globals[id(function.__globals__)], function.__name__, None, cells
        )
        self._seen[id(function)] = (source, duplicate)
        self._copies.append(duplicate)
        for position, (name, real, cell) in enumerate(zip(code.co_freevars, real_cells, cells, strict=True)):
            if fresh:
                register = guards.attribute(guards.item(closure, position, name), "cell_contents", name)
            else:
                register = guards.cell(real, name)
            try:
                value = real.cell_contents
            except ValueError:
                continue
            # The compiler's own cell, for `super()`, must stay a class.
            stand_in = (
                value if name == "__class__" else self.stand_in(Source(value, register, name, None, fresh))
            )
            cell.cell_contents = stand_in
            self._cells[id(cell)] = (cell, stand_in, (code, name))
        if function.__defaults__:
            duplicate.__defaults__ = self.stand_in(
                self._attribute_source(source, "__defaults__")._replace(in_object=False)
            )
        if function.__kwdefaults__:
            duplicate.__kwdefaults__ = dict(self.attribute(source, "__kwdefaults__"))
        if function.__dict__.keys() - {"__wrapped__"}:
            vars(duplicate).update(self.attribute(source, "__dict__"))
        return duplicate

    # Afterwards

    def refuse_changes(self, first_line: tuple[str, int] | None) -> None:
        """Raises if the function changed something that no stand-in could stop it from changing."""
        for namespace in self._globals.values():
            for name in namespace.keys() - set(Globals.FIXED):
                codes = [function.__code__ for function in self._copies if function.__globals__ is namespace]
                message = f"`{name}` is a global, and a write to it would happen only while tracing; return the value"
                raise refusal(message, _line_storing(codes, "STORE_GLOBAL", name))
        for cell, stand_in, (code, name) in self._cells.values():
            if cell.cell_contents is not stand_in:
                message = f"`{name}` is a closure variable, and a write to it would happen only while tracing; return the value"
                raise refusal(message, _line_storing([code], "STORE_DEREF", name))
        now = libraries.global_random_state()
        drawn = [name for name, state in self._random_state.items() if now[name] != state]
        drawn += [
            source.name
            for source, state in self._generators
            if libraries.generator_state(source.value) != state
        ]
        if drawn:
            raise refusal(f"something drew from `{drawn[0]}`: {libraries.FROZEN_DRAW}", first_line)

    def release(self) -> None:
        """Stand-ins form cycles. Breaking them frees the real arguments now, not at the next collection."""
        for handler in self.handlers:
            vars(handler).update(source=None, value=None, read={}, assigned={})
        for holder in (
            self.inputs,
            self.handlers,
            self.frozen_arrays,
            self._seen,
            self._contents,
            self._generators,
        ):
            holder.clear()


def _line_storing(codes: list[types.CodeType], operation: str, name: str) -> tuple[str, int] | None:
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        for instruction in dis.get_instructions(code):
            if instruction.opname == operation and instruction.argval == name:
                line = next(line for start, end, line in code.co_lines() if start <= instruction.offset < end)
                return code.co_filename, line or code.co_firstlineno
    return None
