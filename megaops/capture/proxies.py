"""The objects that traced code holds in place of other objects, and of classes and modules.

They make no decisions. Each leaves whatever is done to it to its handler.
"""

from __future__ import annotations

import collections.abc
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from megaops._native import MISSING
from megaops.capture.bytecode import loads_attribute, loads_to_call
from megaops.capture.callers import for_caller
from megaops.python_ops.library_call import BINARY_OPERATORS
from megaops.trace.active import active_recorder
from megaops.trace.refusals import escaped, refusal

_IS_SEQUENCE, _IS_MAPPING = 1 << 5, 1 << 6


def refuse_write(name: str, what: str, line: tuple[str, int] | None = None) -> NoReturn:
    raise refusal(
        f"`{name}` is {what}, and a write to it would happen only while tracing; return the value", line
    )


class Proxy:
    """Stands for an object. Its `handler` has the real `value`, with `get(name)` and `set(name, value)`."""

    # What `object.__setattr__` stores lands in the dict, from where the handler collects it.
    __slots__ = ("__dict__", "__weakref__", "_proxy_handler")

    def __getattribute__(self, name: str) -> Any:
        handler = handler_of(self)
        if handler.captures.recorder is not active_recorder():
            if handler.value is MISSING and name != "__class__":
                raise escaped()
            return getattr(handler.value, name)
        if name == "__class__":
            # `isinstance` needs the real class, but through that the function would read unguarded.
            kind, frame = type(handler.value), sys._getframe(1)
            by_the_user = type(frame.f_globals) is not dict
            if loads_attribute(frame, name) and (by_the_user or loads_to_call(frame)):
                return handler.captures.wrap_constant(kind)
            return kind
        return for_caller(handler.get(name))

    def __setattr__(self, name: str, value: Any) -> None:
        handler_of(self).set(name, value)

    def __delattr__(self, name: str) -> None:
        handler_of(self).set(name, MISSING)


def handler_of(proxy: Any) -> Any:
    return object.__getattribute__(proxy, "_proxy_handler")


def is_proxy(value: Any) -> bool:
    return issubclass(type(value), Proxy)


def real_of(value: Any) -> Any:
    return handler_of(value).value if is_proxy(value) else value


FORWARDED = [
    f"__{name}__"
    for name in (
        *(prefix + symbol for symbol in BINARY_OPERATORS for prefix in ("", "r", "i")),
        *"call len iter next reversed contains getitem setitem delitem bool neg pos abs invert".split(),
        *"lt le gt ge eq ne hash enter exit repr str format int float index array missing round".split(),
    )
]


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: handler_of(self).get(name)(*args, **kwargs)


@functools.lru_cache(maxsize=256)
def _instance_proxy_type(kind: type) -> type:
    """Python finds special methods on the type, so the proxy's must have the same ones."""
    namespace: dict[str, Any] = {"__slots__": ()}
    for name in FORWARDED:
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        if owner is not object and owner is not types.ModuleType:
            namespace[name] = vars(owner)[name] and _forward(name)
    for name in ("__dataclass_fields__", "__match_args__", "__array_ufunc__", "__array_priority__"):
        if hasattr(kind, name):
            namespace[name] = getattr(kind, name)
    return matching_like(kind, type(kind.__name__, (Proxy,), namespace))


def matching_like(kind: type, proxy_type: Any) -> type:
    """A `match` statement asks the type whether it is a sequence or a mapping."""
    for flag, abstract in ((_IS_SEQUENCE, collections.abc.Sequence), (_IS_MAPPING, collections.abc.Mapping)):
        if kind.__flags__ & flag:
            abstract.register(proxy_type)
    return proxy_type


class ClassProxy(Proxy):
    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return handler_of(self).construct(args, kwargs)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, real_of(self))

    def __subclasscheck__(self, subclass: Any) -> bool:
        return issubclass(real_of(subclass), real_of(self))

    def __eq__(self, other: object) -> bool:
        return real_of(self) is real_of(other)

    def __hash__(self) -> int:
        return hash(real_of(self))

    def __getitem__(self, parameters: Any) -> Any:
        return self  # `Box[int]`

    def __or__(self, other: Any) -> Any:
        return real_of(self) | real_of(other)

    __ror__ = __or__


def make_proxy(handler: Any, proxy_type: type | None = None) -> Any:
    value = handler.value
    kind: Any = type(value)
    proxy: Any = object.__new__(
        proxy_type or (ClassProxy if isinstance(value, type) else _instance_proxy_type(kind))
    )
    object.__setattr__(proxy, "_proxy_handler", handler)
    return proxy
