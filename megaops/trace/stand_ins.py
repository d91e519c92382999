"""The objects that traced code holds in place of the user's own containers, objects and globals.

They make no decisions. Each asks the trace's `Outside` for what it hands out, and refuses changes that
could not be replayed.
"""

from __future__ import annotations

import builtins
import collections
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from megaops._native import MISSING
from megaops.trace.array import Traced
from megaops.trace.libraries import for_caller, traced_len
from megaops.trace.recorder import active_recorder, refusal


def _refuse_change(self: Any, *args: Any, **kwargs: Any) -> Any:
    raise refusal(
        f"changing `{self._name}` would happen only while tracing, not on later calls; "
        "change a copy of it, and return that"
    )


def _frozen(base: Any, changes: str) -> Any:
    def set_item(self: Any, key: Any, value: Any) -> None:
        # `params[k] -= g` ends by storing the array that is there already.
        if (base is dict and key not in self) or self[key] is not value:
            _refuse_change(self)

    def missing(self: Any, key: Any) -> Any:
        if self._kind is collections.defaultdict:
            _refuse_change(self)
        if self._kind is collections.Counter:
            return 0
        raise KeyError(key)

    namespace = {
        **dict.fromkeys(changes.split(), _refuse_change),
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


def frozen(stand_in_type: Any, contents: Any, kind: type, name: str) -> Any:
    container = stand_in_type(contents)
    container._kind, container._name = kind, name
    return container


class Proxy:
    """Stands for an object. Its `handler` has the real `value`, with `get(name)` and `set(name, value)`."""

    __slots__ = ("__weakref__", "handler")

    def __getattribute__(self, name: str) -> Any:
        handler = handler_of(self)
        if name == "__class__":
            return type(handler.value)
        if handler.outside.recorder is not active_recorder():
            return getattr(handler.value, name)
        return for_caller(handler.get(name))

    def __setattr__(self, name: str, value: Any) -> None:
        handler_of(self).set(name, value)

    def __delattr__(self, name: str) -> None:
        handler_of(self).set(name, MISSING)


def handler_of(proxy: Any) -> Any:
    return object.__getattribute__(proxy, "handler")


def is_proxy(value: Any) -> bool:
    return issubclass(type(value), Proxy)


def real_of(value: Any) -> Any:
    return handler_of(value).value if is_proxy(value) else value


_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_SPECIAL_METHODS = [
    f"__{name}__"
    for name in (
        *(prefix + operator for operator in _OPERATORS.split() for prefix in ("", "r", "i")),
        *"call len iter next reversed contains getitem setitem delitem bool neg pos abs invert".split(),
        *"lt le gt ge eq ne hash enter exit repr str int float index array".split(),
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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return handler_of(self).construct(args, kwargs)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, real_of(self))

    def __subclasscheck__(self, subclass: Any) -> bool:
        return issubclass(real_of(subclass), real_of(self))

    def __eq__(self, other: object) -> bool:
        return real_of(self) is real_of(other)

    def __hash__(self) -> int:
        return hash(real_of(self))

    def __or__(self, other: Any) -> Any:
        return real_of(self) | real_of(other)

    __ror__ = __or__


def make_proxy(handler: Any) -> Any:
    value = handler.value
    proxy = object.__new__(ClassProxy if isinstance(value, type) else _instance_proxy_type(type(value)))
    object.__setattr__(proxy, "handler", handler)
    return proxy


class Globals(dict[str, Any]):
    """The globals of a traced copy of a function. A name that lands in the dict itself was assigned to."""

    FIXED = ("__builtins__", "__name__", "__package__", "__spec__", "__file__", "__warningregistry__")

    def __init__(self, outside: Any, real: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in self.FIXED if name in real}, __builtins__=_BUILTINS)
        self.outside, self.real = outside, real
        self.read: dict[str, Any] = {}

    def __missing__(self, name: str) -> Any:
        if self.outside.recorder is not active_recorder():
            return self.real[name] if name in self.real else vars(builtins)[name]
        if name not in self.read:
            self.read[name] = self.outside.global_variable(self.real, name)
        if self.read[name] is MISSING:
            raise KeyError(name)
        return for_caller(self.read[name])


class _TypeStandIn(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return type(*args, **kwargs)
        (value,) = args
        if is_proxy(value):
            return handler_of(value).outside.adopt(value.__class__)
        return value.__class__ if type(value) in (Traced, FrozenList, FrozenDict, FrozenSet) else type(value)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type)


class _Super:
    """The real `super` would run the base class's method uncopied, with its real globals."""

    def __init__(self, *args: Any) -> None:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        object.__setattr__(self, "args", args)

    def __getattribute__(self, name: str) -> Any:
        start, instance = object.__getattribute__(self, "args")
        if not is_proxy(instance):
            return getattr(super(real_of(start), instance), name)
        return handler_of(instance).inherited(real_of(start), name)


def _import(*args: Any, **kwargs: Any) -> Any:
    module, recorder = builtins.__import__(*args, **kwargs), active_recorder()
    return module if recorder is None else recorder.outside.adopt(module)


_BUILTINS = {
    **vars(builtins),
    "__import__": _import,
    "issubclass": lambda subclass, kinds: issubclass(real_of(subclass), kinds),
    "len": traced_len,
    "super": _Super,
    "type": _TypeStandIn("type", (type,), {}),
}
