"""`to_static`, and the function that it returns. A call that hits the cache never reaches this file."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import textwrap
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

import numpy as np

from megaops._native import MISSING, Entry
from megaops.capture.bytecode import loads_to_call
from megaops.capture.function_spec import FunctionSpec, Path
from megaops.core.evaluate import Array
from megaops.graph.input_spec import InputSpec
from megaops.graph.lazy import outline
from megaops.graph.subgraph_op import CompiledOp, check_level
from megaops.modes import is_debugging_nans, is_disabled
from megaops.python_ops.journal import Journal
from megaops.static.attempts import Call
from megaops.static.cache import Cache
from megaops.static.entry import Trace
from megaops.static.pickling import published_as
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, assign
from megaops.trace.copies import without_gradient
from megaops.trace.refusals import refusal
from megaops.trace.trees import branches, leaves

_TWIN = "._twin"
P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class ConcreteProgram:
    """One trace of a static function.

    `op` is pure. It takes `inputs`: the arguments' arrays and numbers, then whatever else the function
    reads. It gives `outputs`: the results, then the new values of what the function assigns or writes to.
    """

    def __init__(self, trace: Trace, instance: Any) -> None:
        self._trace = trace
        self.op: CompiledOp = trace.op
        self.inputs, self.outputs = list(trace.inputs), list(trace.outputs)
        self.parameters: dict[str, Array] = {}
        self.buffers: dict[str, Array] = {}
        for name, register in trace.state.items() if instance is not None else ():
            arrays = self.buffers if name in trace.changed_state else self.parameters
            arrays[name.removeprefix("self.")] = trace.guards.fetch_from(instance, register)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_trace"}

    def __repr__(self) -> str:
        return f"<ConcreteProgram {self.op.name!r}: {self.inputs} -> {self.outputs}>"


class StaticFunction(Cache, Generic[P, R]):
    """A NumPy function that is traced and compiled for each kind of call."""

    def __init__(
        self,
        function: Callable[..., Any],
        input_spec: Any,
        level: int,
        instance: Any = None,
        fallback: bool = True,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        spec = FunctionSpec(function, input_spec, instance is not None)
        super().__init__(function, spec, level, fallback)
        self._instance_ref = None if instance is None else weakref.ref(instance)
        self._names, self._defaults = tuple(spec.args_name), spec.defaults
        self._positional_only = spec.positional_only
        self._report_missing = spec.report_missing
        self._kept_instance: Any = None
        self._bound: dict[int, StaticFunction] = {}

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> StaticFunction[P, R]: ...
    @overload
    def __get__(
        self: StaticFunction[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> StaticFunction[Q, R]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or self._instance_ref is not None:
            return self
        bound = self._bound.get(id(instance))
        if bound is None:
            try:
                weakref.finalize(instance, self._bound.pop, id(instance), None).atexit = False
            except TypeError:
                return types.MethodType(self, instance)  # it cannot be held weakly, so it is an argument
            bound = StaticFunction(
                self._function, self.function_spec.input_spec, self._level, instance, self._fallback
            )
            bound = self._bound.setdefault(id(instance), bound)
            if loads_to_call(sys._getframe(1)):
                # In `Model().forward(x)`, nothing else would keep the instance for the call.
                return types.MethodType(lambda _, /, *args, **kwargs: bound(*args, **kwargs), instance)
        return bound

    def __repr__(self) -> str:
        return f"<static function {getattr(self._function, '__qualname__', self._function)}>"

    def __reduce__(self) -> Any:
        published = _published_as(self._function)
        if published is self:
            if not isinstance(self._function, types.FunctionType):
                return self._function.__qualname__
            return _from_twin, (self._twin, self.function_spec.input_spec, self._level, self._fallback)
        # Where a decorator has taken the function's name, pickle can find it only by way of that.
        decorated = isinstance(published, StaticFunction) and published._function is self._function
        function = published if decorated else self._function
        input_spec = self.function_spec.input_spec
        return _with_instance, (function, input_spec, self._level, self._get_instance(), self._fallback)

    @functools.cached_property
    def _twin(self) -> Callable[..., Any]:
        """The function under a name of its own, since the decorator has taken the real one.

        pickle stores that name. cloudpickle stores the code where another process could not import it.
        """
        return _renamed(self._function, f"{self._function.__qualname__}{_TWIN}")

    @property
    def code(self) -> str:
        """The function's source."""
        return textwrap.dedent(inspect.getsource(self._function))

    def get_traced_count(self) -> int:
        """How many times the function has been traced."""
        return self._traced_count

    def get_concrete_program(self, /, *args: Any, **kwargs: Any) -> ConcreteProgram:
        """The trace for these arrays or specs. Nothing is run."""
        entry, call = self._trace_of_specs(args, kwargs)
        return ConcreteProgram(entry.trace, call.instance)

    def _trace_of_specs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Entry, Call]:
        """The call has an array in place of each spec."""
        spec = self.function_spec
        described = list(spec.input_spec or ())[len(args) :]
        for name, entry in itertools.zip_longest(spec.args_name[len(args) :][: len(described)], described):
            args += (kwargs.pop(name, entry),)
        args, kwargs = self._bind(args, kwargs)
        specs = spec.specs_by_path(args)
        samples: dict[Any, Array] = {}

        def sample(path: Path, value: Any) -> Any:
            if not isinstance(value, InputSpec):
                return value
            if not isinstance(specs.get(path), InputSpec):
                # The trace will serve later calls too, and those on NumPy arrays must not turn lazy.
                specs[path] = InputSpec(value.shape, value.dtype, value.name, value.stop_gradient)
            make = outline if value._is_distributed else np.zeros
            shape = tuple(1 if n is None else n for n in value.shape)
            return samples.setdefault(value.name or path, make(shape, value.dtype))

        if any(isinstance(leaf, InputSpec) for leaf in leaves((args, kwargs))):
            args, kwargs = spec.map_arguments(sample, args, kwargs)
        call = Call(args, kwargs, self._get_instance())
        return self._graph_for(call, specs, exact=bool(samples)), call

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The trace for input_spec if that covers the arguments, or else the one that the last call used."""
        specs = self.function_spec.input_spec
        if specs is not None and all(default is not MISSING for default in self._defaults[len(specs) :]):
            return self.get_concrete_program()
        if not (traces := self._traces()):
            raise ValueError(f"{self!r} has no program yet: call it, or give it an input_spec")
        return ConcreteProgram(traces[0], self._get_instance())

    def _get_instance(self) -> Any:
        instance = self._instance_ref and self._instance_ref()
        if instance is None and self._instance_ref is not None:
            raise RuntimeError(
                f"the instance of {self!r} is gone; keep a reference to it for as long as you call this"
            )
        return instance

    def _intercept(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result, unless this thread is neither tracing nor debugging."""
        if (recorder := active_recorder()) is not None:
            function = recorder.environment.wrap_constant(self._function)
            if self._instance_ref is not None:
                self._get_instance()
                function = functools.partial(function, recorder.environment.wrap_referent(self._instance_ref))
            return call_with_stops(function, self.function_spec, args, kwargs)
        if is_disabled.get() and not self._needs_graph:
            return self._run_plainly(Call(*self._bind(args, kwargs), self._get_instance()), Journal())
        if is_debugging_nans.get():
            return self._call_missed(*self._bind(args, kwargs), self._get_instance())
        return MISSING

    def _entry_and_inputs(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Entry, tuple[Any, ...]]:
        """What a call would run, and on which values."""
        call = Call(*self._bind(args, kwargs), self._get_instance())
        entry = self._graph_for(call, self.function_spec.specs_by_path(call.args))
        if isinstance(inputs := entry.match(*call), int):
            raise refusal(f"no trace of {self!r} holds: {entry.trace.guards.explain(inputs)} on every read")
        return entry, inputs


def _published_as(function: Any) -> Any:
    """What the function's module has under its name."""
    return published_as(getattr(function, "__module__", ""), getattr(function, "__qualname__", ""))


def _renamed(function: Any, name: str) -> Callable[..., Any]:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for attribute in functools.WRAPPER_ASSIGNMENTS:
        setattr(copy, attribute, getattr(function, attribute))
    vars(copy).update(vars(function))
    copy.__qualname__, copy.__kwdefaults__ = name, function.__kwdefaults__
    return copy


def _from_twin(twin: Any, input_spec: Any, level: int, fallback: bool = True) -> StaticFunction:
    function = _renamed(twin, twin.__qualname__.removesuffix(_TWIN))
    published = _published_as(function)
    if isinstance(published, StaticFunction) and published._twin is twin:
        return published
    return StaticFunction(function, input_spec, level, None, fallback)


def _with_instance(
    function: Any, input_spec: Any, level: int, instance: Any, fallback: bool = True
) -> StaticFunction:
    """A static function that keeps its instance alive, as nothing else would."""
    function = function._function if isinstance(function, StaticFunction) else function
    static: StaticFunction = StaticFunction(function, input_spec, level, instance, fallback)
    static._kept_instance = instance
    return static


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> StaticFunction[P, R]: ...


@overload
def to_static(
    function: Callable[P, R], input_spec: Any = None, gopt_level: int = 2, *, fallback: bool = True
) -> StaticFunction[P, R]: ...
@overload
def to_static(
    function: None = None, input_spec: Any = None, gopt_level: int = 2, *, fallback: bool = True
) -> _Decorator: ...
def to_static(
    function: Callable[..., Any] | None = None,
    input_spec: Any = None,
    gopt_level: int = 2,
    *,
    fallback: bool = True,
) -> Any:
    """Compiles a NumPy function. Use it as `@to_static`, `@to_static(...)` or `to_static(function, ...)`.

    `input_spec` is a list that mirrors the leading arguments, with an InputSpec for each array.
    `gopt_level` is from 0 to 3. A call that cannot be compiled runs undecorated, after one FallbackWarning;
    with `fallback=False` it raises TraceError.
    """
    level = check_level(gopt_level)
    if not isinstance(fallback, (bool, np.bool_)):
        raise TypeError(f"fallback must be True or False, not {fallback!r}")
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, gopt_level=level, fallback=fallback)
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(to_static(function.__func__, input_spec, level, fallback=fallback))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"to_static takes a function, not {function!r}; pass a spec as input_spec=[...]")
    if isinstance(function, StaticFunction):
        input_spec = function.function_spec.input_spec if input_spec is None else input_spec
        static: Any = StaticFunction(
            function._function, input_spec, level, function._get_instance(), fallback
        )
        static._kept_instance = function._kept_instance
        return static
    if isinstance(function, types.MethodType) and hasattr(function.__self__, "__weakref__"):
        return StaticFunction(function.__func__, input_spec, level, function.__self__, fallback)
    if isinstance(type(function).__call__, (types.FunctionType, StaticFunction)) and hasattr(
        function, "__weakref__"
    ):
        return _with_instance(type(function).__call__, input_spec, level, function, fallback)
    return StaticFunction(function, input_spec, level, None, fallback)


def call_with_stops(function: Callable[..., Any], spec: FunctionSpec, args: Any, kwargs: Any) -> Any:
    """Calls a static function's body in another's trace, and cuts the gradient where its specs say so."""
    if not any(getattr(leaf, "stop_gradient", False) for leaf in spec.flat_input_spec):
        return function(*args, **kwargs)
    copies: dict[int, tuple[Any, Any]] = {}

    def stopped(entry: Any, value: Any) -> Any:
        if getattr(entry, "stop_gradient", False) and type(value) is Traced:
            return copies.setdefault(id(value), (value, without_gradient(value)))[1]
        wanted, found = branches(entry), branches(value)
        if wanted is None or found is None:
            return value
        keys = found[0] if isinstance(value, (list, tuple)) else wanted[0]
        entries = dict(zip(keys, wanted[1], strict=False))
        return found[2]([stopped(entries.get(key), x) for key, x in zip(found[0], found[1], strict=True)])

    # A method that is reached through its class still has `self` among its parameters.
    entries = [*[None] * (spec.args_name[:1] == ["self"]), *(spec.input_spec or ())]
    by_name = dict(zip(spec.args_name, entries, strict=False))
    result = function(*stopped(entries, args), **stopped(by_name, kwargs))
    for original, copy in copies.values():
        if copy._storage is not original._storage and copy._storage.written:
            assign(original, copy)
    return result
