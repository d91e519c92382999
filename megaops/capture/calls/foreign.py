"""Stand-ins for a library's objects, classes, functions and modules, which keep their own meaning.

Whatever is done to one becomes a call that the graph makes. The exception is a plain read of an outside one,
as in `model.coef_` or `df["a"].values`: the guards fetch that, unless a call might have changed it by then.
"""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from megaops._native import MISSING
from megaops.capture.calls.rules import is_function, is_generator, label_of, package_of
from megaops.capture.proxies import ClassProxy, Proxy, handler_of, make_proxy, matching_like
from megaops.numpy_api.dispatch import call_function
from megaops.python_ops.library_call import BINARY_OPERATORS, SPECIAL_METHODS, bound
from megaops.trace.active import active_recorder, paused
from megaops.trace.guards import Source
from megaops.trace.opaque import Opaque
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import Reason, escaped, refusal
from megaops.trace.scopes import Variable

if TYPE_CHECKING:
    from megaops.capture.captures import Captures

# Python insists on a real result from these.
_PINNED = frozenset(f"__{name}__" for name in "bool len hash index int float complex contains".split())
_TEXTS = {"__repr__": repr, "__str__": str, "__format__": format}
_FORWARDED = (SPECIAL_METHODS.keys() | {"__call__", "__enter__", "__exit__"}) - {
    "__getattr__",
    "__setattr__",
    "__delattr__",
}
LABELLED = ("pandas", "xarray")
_TO_NUMPY = operator.methodcaller("to_numpy")


class BoundMethod:
    """A method of an opaque object, or one written in C that an object of the user's inherits."""

    def __init__(self, receiver: Any, name: str) -> None:
        self.__self__, self.__name__ = receiver, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        handler = handler_of(self.__self__)
        if isinstance(handler, ForeignHandler):
            return handler.invoke(self.__name__, args, kwargs)
        label = f"{type(handler.value).__name__}.{self.__name__}"
        return current_recorder().environment.call(label, self.__self__, args, kwargs, self.__name__)


class ForeignHandler:
    """The object is found by the guards if it has a `source`, and in a `slot` if a call made it.

    A constant one is the same on every call. It is `folded` if the trace made it, from constants.
    """

    def __init__(
        self,
        captures: Captures,
        value: Any,
        source: Source | None = None,
        slot: int | None = None,
        is_constant: bool = False,
        is_folded: bool = False,
    ) -> None:
        self.captures, self.value, self.source, self.slot = captures, value, source, slot
        self.is_constant, self.is_folded = is_constant or is_folded, is_folded
        self.label = label_of(value if self.is_constant else type(value))
        # The token of the last call that may have put floats into it.
        self.token: Variable | None = None
        # Whether a call made it from nothing of the outside, and the user's objects that it was made from.
        self.is_private = False
        self.users_values: list[Any] = []
        kind: Any = type(value)
        is_code = isinstance(value, types.ModuleType) or is_function(value)
        self.proxy = make_proxy(self, ForeignClass if isinstance(value, type) else _proxy_type(kind, is_code))
        captures.calls.foreign.append(self)

    def release(self) -> None:
        if not self.is_constant:
            self.value, self.source = MISSING, None

    def invoke(self, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.captures.recorder is not active_recorder():
            if self.value is MISSING:
                raise escaped()
            return bound(self.value, method)(*args, **kwargs)
        if package_of(type(self.value)) in LABELLED and not kwargs:
            if method == "__getitem__" and type(args[0]) is str:
                return self.read(method, args, operator.itemgetter(args[0]), f"[{args[0]!r}]")
            if method == "to_numpy" and not args:
                return self.read(method, args, _TO_NUMPY, ".to_numpy()")
        if method in _TEXTS:
            return self.captures.text_of(_TEXTS[method], self.proxy, *args)
        if method == "__len__":
            return operator.index(self.length(pinned=True))
        label = self.label if method == "__call__" else f"{self.label}.{method}"
        return self.captures.calls.record(label, self.proxy, args, kwargs, method, pinned=method in _PINNED)

    def length(self, pinned: bool = False) -> Any:
        return self.read("__len__", (), len, ".__len__()", pinned)

    def construct(self, args: Any, kwargs: dict[str, Any]) -> Any:
        return self.invoke("__call__", args, kwargs)

    def get(self, name: str) -> Any:
        value, captures = self.value, self.captures
        if isinstance(value, types.ModuleType):
            found = getattr(value, name, MISSING)
            is_code = isinstance(found, (type, types.ModuleType)) or is_function(found)
            if found is not MISSING and package_of(value) in ("numpy", "scipy"):
                return captures.wrap_constant(found)
            if is_code or (type(found).__module__ != "builtins" and not hasattr(found, "__array__")):
                # Only its identity is fetched, which no call changes.
                return captures.attribute(self._source(), name)
        elif name in ("__copy__", "__deepcopy__") and hasattr(type(self.proxy), name):
            return object.__getattribute__(self.proxy, name)
        elif _is_method(value, name):
            return BoundMethod(self.proxy, name)
        found = self.read("__getattr__", (name,), None, f".{name}")
        if found is MISSING:
            raise AttributeError(f"{type(value).__name__!r} object has no attribute {name!r}")
        return found

    def _source(self) -> Source:
        return self.source or Source(self.value, self.captures.guards.constant(self.value), self.label)

    def read(
        self, method: str, args: Any, fetch: Callable[[Any], Any] | None, suffix: str, pinned: bool = False
    ) -> Any:
        """`fetch` does the same as the method. It is None for an attribute."""
        captures, label = self.captures, self.label + (suffix if fetch is None else f".{method}")
        is_outside = self.slot is None or self.source is not None
        is_steady = not (
            self.is_folded or is_generator(self.value) or captures.recorder.strategy.reads_are_steps
        )
        if is_outside and is_steady:
            owner = self._source()
            try:
                with paused():
                    source = (
                        captures.attribute_source(owner, args[0])
                        if fetch is None
                        else owner.converted(fetch, captures.guards)
                    )
            except Exception:
                pass  # a step can expect the error, which a guard cannot
            else:
                captures.calls.note_fetch(label, self.value, method, source.value)
                return captures.wrap(
                    source._replace(name=owner.name + suffix, path=None, in_object=True, is_derived=True)
                )
        if method == "__array__":
            return captures.calls.record(label, fetch, (self.proxy,), {}, "__call__")
        return captures.calls.record(label, self.proxy, args, {}, method, pinned=pinned)

    def set(self, name: str, value: Any) -> None:
        if value is MISSING:
            self.invoke("__delattr__", (name,), {})
        else:
            self.invoke("__setattr__", (name, value), {})

    def collect(self) -> None:
        if object.__getattribute__(self.proxy, "__dict__"):
            raise refusal(f"object.__setattr__ cannot be traced on a {self.label}", self.captures.first_line)


def _is_method(value: Any, name: str) -> bool:
    found = inspect.getattr_static(value, name, None)
    if not isinstance(value, type) and name in getattr(value, "__dict__", ()):
        return False
    kinds = (
        types.FunctionType,
        classmethod,
        staticmethod,
        types.MethodDescriptorType,
        types.WrapperDescriptorType,
    )
    return (
        isinstance(found, (*kinds, types.ClassMethodDescriptorType))
        or "cython_function" in type(found).__name__
    )


class ForeignClass(ClassProxy, Opaque):
    __slots__ = ()


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: handler_of(self).invoke(name, args, kwargs)


def _array_ufunc(self: Any, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return current_recorder().environment.call(f"numpy.{ufunc.__name__}", function, inputs, kwargs)


def _array_function(self: Any, function: Any, kinds: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return call_function(function, args, kwargs)


def _refuse_array(self: Any, dtype: Any = None, copy: Any = None) -> Any:
    raise refusal(
        f"code that takes a real array was given a {handler_of(self).label}", reason=Reason.NEEDS_VALUE
    )


def _copying(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self, *memo: current_recorder().environment.call(
        f"copy.{function.__name__}", function, (self,), {}
    )


@functools.lru_cache(maxsize=256)
def _proxy_type(kind: type, is_code: bool) -> type:
    """Python finds special methods on the type, so the proxy's must have the same ones."""
    members = collections.ChainMap(*(dict(vars(base)) for base in kind.__mro__[:-1]))
    has = {name for name in _FORWARDED if members.get(name) is not None}
    # A list has no `__radd__`, but would not take a proxy on its right.
    has |= {f"__r{name}__" for name in BINARY_OPERATORS if f"__{name}__" in has}
    has |= _TEXTS.keys()
    namespace: dict[str, Any] = {name: _forward(name) for name in (has & {"__call__"} if is_code else has)}
    if not is_code:
        namespace.update(
            __array_ufunc__=_array_ufunc, __array_function__=_array_function, __array__=_refuse_array
        )
        namespace.update(__copy__=_copying(copy.copy), __deepcopy__=_copying(copy.deepcopy))
        if "__eq__" in has and "__hash__" not in has:
            namespace["__hash__"] = kind.__hash__
    return matching_like(kind, type(kind.__name__, (Proxy, Opaque), {**namespace, "__slots__": ()}))
