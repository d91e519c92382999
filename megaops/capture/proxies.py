"""The objects that traced code holds in place of the user's own containers, objects and classes.

They make no decisions. Each asks the trace's `Captures` for what it hands out, and refuses changes that
could not be replayed.
"""

from __future__ import annotations

import collections
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from megaops._native import MISSING
from megaops.capture.bytecode import loads_attribute, loads_to_call
from megaops.capture.libraries import for_caller
from megaops.trace.active import active_recorder
from megaops.trace.refusals import escaped, refusal


def refuse_write(name: str, what: str, line: tuple[str, int] | None = None) -> NoReturn:
    raise refusal(
        f"`{name}` is {what}, and a write to it would happen only while tracing; return the value", line
    )


def _change_message(container: Any) -> str:
    return (
        f"changing `{container._name}` would happen only while tracing, not on later calls; "
        "change a copy of it, and return that"
    )


def _refuse_change(self: Any, *args: Any, **kwargs: Any) -> Any:
    raise refusal(_change_message(self))


def refusing_method(name: str, refuse: Callable[..., Any] = _refuse_change) -> Callable[..., Any]:
    """It knows its name, so that a callback can be given the real method."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return refuse(self)

    method.__name__ = name
    return method


CHANGING_METHODS: set[str] = set()


def _frozen(base: Any, changes: str) -> Any:
    def set_item(self: Any, key: Any, value: Any) -> None:
        # `params[k] -= g` ends by storing the array that is there already.
        if (base is dict and key not in self) or self[key] is not value:
            _refuse_change(self)

    def missing(self: Any, key: Any) -> Any:
        if issubclass(self._kind, collections.defaultdict):
            _refuse_change(self)
        if issubclass(self._kind, collections.Counter):
            return 0
        raise KeyError(key)

    CHANGING_METHODS.update(changes.split())
    namespace = {
        **{name: refusing_method(name) for name in changes.split()},
        "__setitem__": set_item,
        "__missing__": missing,
        "__class__": property(lambda self: self._kind),
        "__reduce_ex__": lambda self, protocol: (base, (base(self),)),
    }
    return type(base.__name__, (base,), namespace)


FrozenList = _frozen(
    list, "append appendleft extend extendleft insert remove pop popleft rotate clear sort reverse "
    "__delitem__ __iadd__ __imul__",
)  # fmt: skip
FrozenDict = _frozen(dict, "pop popitem clear update setdefault move_to_end __delitem__ __ior__")
FrozenSet = _frozen(
    set, "add discard remove pop clear update difference_update intersection_update "
    "symmetric_difference_update __ior__ __iand__ __isub__ __ixor__",
)  # fmt: skip
FROZEN_TYPES = (FrozenList, FrozenDict, FrozenSet)


def _noting_iteration(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any) -> Any:
        self._was_iterated = True
        return getattr(dict, name)(self, *args)

    method.__name__ = name
    return method


# Only through these can the order of its keys reach a result.
FrozenDict._was_iterated = False
for _name in "keys values items copy __iter__ __reversed__ __or__ __ror__ __repr__".split():
    setattr(FrozenDict, _name, _noting_iteration(_name))


def _members(container: Any) -> list[Any]:
    return [*dict.keys(container), *dict.values(container)] if type(container) is FrozenDict else [*container]


def frozen(stand_in_type: Any, contents: Any, kind: type, name: str) -> Any:
    container = stand_in_type(contents)
    container._kind, container._name, container._members = kind, name, _members(container)
    return container


def refuse_if_changed(container: Any, line: tuple[str, int] | None) -> None:
    """Functions written in C, such as those of heapq, go round a frozen container's methods."""
    before, now = container._members, _members(container)
    if len(before) != len(now) or not all(map(operator.is_, before, now)):
        raise refusal(_change_message(container), line)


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


_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_SPECIAL_METHODS = [
    f"__{name}__"
    for name in (
        *(prefix + symbol for symbol in _OPERATORS.split() for prefix in ("", "r", "i")),
        *"call len iter next reversed contains getitem setitem delitem bool neg pos abs invert".split(),
        *"lt le gt ge eq ne hash enter exit repr str format int float index array".split(),
    )
]


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: handler_of(self).get(name)(*args, **kwargs)


@functools.lru_cache(maxsize=256)
def _instance_proxy_type(kind: type) -> type:
    """Python finds special methods on the type, so the proxy's must have the same ones."""
    namespace: dict[str, Any] = {"__slots__": ()}
    for name in _SPECIAL_METHODS:
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        if owner is not object and owner is not types.ModuleType:
            namespace[name] = vars(owner)[name] and _forward(name)
    for name in ("__dataclass_fields__", "__match_args__", "__array_ufunc__", "__array_priority__"):
        if hasattr(kind, name):
            namespace[name] = getattr(kind, name)
    return type(kind.__name__, (Proxy,), namespace)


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


def make_proxy(handler: Any) -> Any:
    value = handler.value
    kind: Any = type(value)
    proxy: Any = object.__new__(ClassProxy if isinstance(value, type) else _instance_proxy_type(kind))
    object.__setattr__(proxy, "_proxy_handler", handler)
    return proxy
