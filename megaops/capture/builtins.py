"""The builtins of traced code. Python's own would see through a stand-in, or go round one."""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable
from typing import Any

from megaops.capture import text
from megaops.capture.control.lists import GrowingList
from megaops.capture.copied_containers import Copied
from megaops.capture.logged_containers import is_logged
from megaops.capture.proxies import handler_of, is_proxy, real_of
from megaops.numpy_api import scalars
from megaops.numpy_api.functions.attributes import example_of
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, check_has_identity
from megaops.trace.opaque import is_opaque
from megaops.trace.refusals import refusal


def _is_disguised(value: Any) -> bool:
    return (
        type(value) is Traced
        or issubclass(type(value), Copied)
        or is_logged(value)
        or type(value) is GrowingList
    )


def _real_classes(kinds: Any) -> Any:
    if type(kinds) is tuple:
        return tuple(map(_real_classes, kinds))
    return type if type(kinds) is _TypeStandIn else real_of(kinds)


def _isinstance(value: Any, kinds: Any, /) -> bool:
    """An abstract class would look at the stand-in's own type too, and find methods that the value lacks."""
    kinds = _real_classes(kinds)
    if type(value) is Traced and value._storage.recorder is active_recorder():
        return isinstance(example_of(value), kinds)
    if is_logged(value):
        return isinstance(value._source.value, kinds)
    return isinstance(
        handler_of(value).value if is_opaque(value) or isinstance(real_of(value), type) else value, kinds
    )


def _getattr(value: Any, name: str, /, *default: Any) -> Any:
    if _is_disguised(value) and not hasattr(value.__class__, name):
        if default:
            return default[0]
        raise AttributeError(f"{value.__class__.__name__!r} object has no attribute {name!r}")
    return getattr(value, name, *default)


def _hasattr(value: Any, name: str, /) -> bool:
    return hasattr(value.__class__ if _is_disguised(value) else value, name)


def _dir(*values: Any) -> list[str]:
    if not values:
        return sorted(sys._getframe(1).f_locals)
    return dir(values[0].__class__ if _is_disguised(values[0]) else real_of(values[0]))


def _id(value: Any, /) -> int:
    recorder = active_recorder()
    check_has_identity(value)
    return id(value) if recorder is None else recorder.environment.identity_of(value)


def _len(value: Any, /) -> Any:
    """Unlike `len`, this can return a traced int."""
    if type(value) is Traced and value.ndim:
        return value.shape[0]
    if is_opaque(value) and hasattr(type(value), "__len__") and active_recorder() is not None:
        return handler_of(value).length()
    if type(value) is GrowingList:
        return value.length()
    return value._length() if is_logged(value) else len(value)


def _called(name: str) -> Callable[..., Any]:
    """A notebook has its own `open` and `input`, under other names."""
    function = getattr(builtins, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        recorder = active_recorder()
        if recorder is None:
            return function(*args, **kwargs)
        return recorder.environment.call(name, function, args, kwargs)

    return call


def _like(real: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return functools.wraps(real)(function if hasattr(function, "__code__") else stand_in)


class _TypeStandIn(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return type(*args, **kwargs)
        value, recorder = real_of(args[0]), active_recorder()
        kind = value.__class__ if _is_disguised(value) else type(value)
        return cls if kind is type else kind if recorder is None else recorder.environment.wrap_class(kind)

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
    return module if recorder is None else recorder.environment.wrap_constant(module)


def _build_class(body: Any, name: str, /, *bases: Any, **kwargs: Any) -> Any:
    if any(map(is_proxy, bases)):
        raise refusal(f"{name} inherits from a class outside the static function; define it outside too")
    # A class body looks in the dict of globals itself, past `__missing__`.
    namespace = body.__globals__
    names = set(body.__code__.co_names) - namespace.keys()
    lent = {key: namespace[key] for key in names if key in namespace}
    namespace.update(lent)
    try:
        return builtins.__build_class__(body, name, *bases, **kwargs)
    finally:
        for key in lent:
            del namespace[key]


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "isinstance": _isinstance,
    "issubclass": lambda subclass, kinds: issubclass(real_of(subclass), _real_classes(kinds)),
    "getattr": _getattr,
    "hasattr": _hasattr,
    "dir": _dir,
    "id": _id,
    "len": _len,
    "min": scalars.minimum,
    "max": scalars.maximum,
    "sum": scalars.total,
    **{function.__name__: functools.partial(text.made_by, function) for function in (format, repr, ascii)},
    **{name: _called(name) for name in ("print", "open", "input")},
}
_STAND_INS = {name: _like(getattr(builtins, name), function) for name, function in _FUNCTIONS.items()}
BUILTINS = {
    **vars(builtins),
    **_STAND_INS,
    "__build_class__": _build_class,
    "__import__": _import,
    "super": _Super,
    "type": _TypeStandIn("type", (type,), {}),
}
# These must stay classes, for `isinstance`, `is` and `dtype=`. They are replaced only where they are called.
WHEN_CALLED: dict[str, Callable[..., Any]] = {
    "float": scalars.to_float,
    "int": scalars.to_int,
    "bool": scalars.to_bool,
    "complex": scalars.to_complex,
    "str": functools.partial(text.made_by, str),
}


def stand_in_for_builtin(function: Any) -> Any:
    found = _STAND_INS.get(getattr(function, "__name__", ""))
    return found if found is not None and found.__wrapped__ is function else None  # type: ignore[attr-defined]


def real_builtin(value: Any) -> Any:
    is_stand_in = type(value) is type(_len) and _STAND_INS.get(value.__name__) is value
    return value.__wrapped__ if is_stand_in else type if type(value) is _TypeStandIn else value
