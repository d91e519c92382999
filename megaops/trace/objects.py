"""How a proxy reads and writes the attributes of an object, a class or a module."""

from __future__ import annotations

import types
from typing import Any, NamedTuple

import numpy as np

from megaops._native import MISSING, Dispatcher
from megaops.trace.array import Traced
from megaops.trace.function_spec import Path
from megaops.trace.recorder import refusal
from megaops.trace.stand_ins import make_proxy, real_of

CONTAINERS = (list, tuple, dict, set)


class Source(NamedTuple):
    """A value from outside, and the register in which the guards will have it on a later call."""

    value: Any
    register: int
    name: str
    # Its place among the arguments, if only containers lead to it.
    path: Path | None = None
    # Whether it was reached from an argument, and whether by way of an attribute of an object.
    from_call: bool = False
    in_object: bool = False


def class_attribute(classes: tuple[type, ...], name: str) -> tuple[type, Any]:
    return next(((kind, vars(kind)[name]) for kind in classes if name in vars(kind)), (object, MISSING))


class Handler:
    """For an object that the traced function made. What it holds is the trace's own; its class is not."""

    def __init__(self, outside: Any, value: Any) -> None:
        self.outside, self.value = outside, value
        self.proxy = make_proxy(self)

    def bind(self, owner: type, name: str, found: Any) -> Any:
        """What an attribute of a class is for this instance. MISSING if Python can be left to say."""
        if isinstance(found, property):
            return self.outside.adopt(found.fget)(self.proxy)
        if isinstance(found, classmethod):
            kind = self.value if isinstance(self.value, type) else type(self.value)
            return types.MethodType(self.outside.adopt(found.__func__), self.outside.adopt(kind))
        if isinstance(found, (types.FunctionType, Dispatcher)):
            return types.MethodType(getattr(self.outside.adopt(owner), name), self.proxy)
        if isinstance(found, staticmethod) or not (found is MISSING or hasattr(found, "__get__")):
            return getattr(self.outside.adopt(owner), name)
        return MISSING

    def get(self, name: str) -> Any:
        if name not in getattr(self.value, "__dict__", ()):
            owner, found = class_attribute(type(self.value).__mro__, name)
            if (bound := self.bind(owner, name, found)) is not MISSING:
                return bound
        return getattr(self.value, name)

    def inherited(self, start: type, name: str) -> Any:
        classes = (self.value if isinstance(self.value, type) else type(self.value)).__mro__
        owner, found = class_attribute(classes[classes.index(start) + 1 :], name)
        bound = self.bind(owner, name, found)
        return getattr(super(start, self.value), name) if bound is MISSING else bound

    def set(self, name: str, value: Any) -> None:
        _, found = class_attribute(type(self.value).__mro__, name)
        if isinstance(found, property) and found.fset and value is not MISSING:
            self.outside.adopt(found.fset)(self.proxy, value)
        else:
            self.store(name, value)

    def store(self, name: str, value: Any) -> None:
        if value is MISSING:
            delattr(self.value, name)
        else:
            setattr(self.value, name, value)


class OutsideHandler(Handler):
    """For an object that was there before the call. Reads are guarded, and assignments are put off."""

    def __init__(self, outside: Any, source: Source) -> None:
        super().__init__(outside, source.value)
        self.source = source
        self.read: dict[str, Any] = {}
        self.assigned: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        if name in self.assigned:
            return self.assigned[name]
        if name not in self.read:
            owner, found = class_attribute(type(self.value).__mro__, name)
            if isinstance(found, property) and self.outside.is_users(found.fget):
                return self.bind(owner, name, found)
            if issubclass(owner, CONTAINERS) and not self.outside.is_users(owner) and callable(found):
                return getattr(self.outside.contents(self.source), name)
            self.read[name] = self.outside.attribute(self.source, name)
        if self.read[name] is MISSING:
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        return self.read[name]

    def store(self, name: str, value: Any) -> None:
        target = f"`{self.source.name}.{name}`"
        if isinstance(self.value, types.ModuleType):
            raise refusal(
                f"{target} is a global, and a write to it would happen only while tracing; return the value"
            )
        if getattr(getattr(self.value, "__dataclass_params__", None), "frozen", False) or isinstance(
            self.value, tuple
        ):
            setattr(self.value, name, real_of(value))  # raises
        if self.read.get(name, MISSING) is value is not MISSING:
            self.assigned.pop(name, None)
        elif type(value) is Traced or isinstance(value, (np.ndarray, np.generic, int, float, complex)):
            self.assigned[name] = value
        else:
            raise refusal(
                f"{target} can only be given an array or a number, as other changes would happen only while "
                "tracing; return the value instead"
            )

    def construct(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls the class that this stands for."""
        kind = self.value
        if not self.outside.has_users_methods(kind):
            return kind(*args, **kwargs)
        if type(kind).__call__ is not type.__call__ or kind.__new__ is not object.__new__:
            return Handler(self.outside, kind(*args, **kwargs)).proxy
        handler = Handler(self.outside, object.__new__(kind))
        if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
            # Its `__init__` goes round `__setattr__`, and so round the proxy.
            handler.value.__init__(*args, **kwargs)
        else:
            handler.get("__init__")(*args, **kwargs)
        return handler.proxy
