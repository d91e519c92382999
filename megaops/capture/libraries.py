"""Stands in for the parts of installed libraries that matter to a trace.

NumPy reports a call to a traced array only if that is one of its array arguments, so `np.zeros(3)`
and `np.array([y[1], -y[0]])` would go unseen. Traced code therefore gets a `numpy` of its own, and the
real module is never touched. Nothing here is guarded: libraries are taken not to change.
"""

from __future__ import annotations

import builtins
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops.capture import randomness
from megaops.capture.bytecode import loads_to_call
from megaops.numpy_api.dispatch import call_function
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, cast
from megaops.trace.concrete import made_real
from megaops.trace.numbers import call_math
from megaops.trace.refusals import refusal

# These return no array, or take their arguments as they are.
_PLAIN_NUMPY = frozenset({"isscalar", "iterable", "frompyfunc", "printoptions", "seterr", "geterr"})
_SCALAR_TYPES = frozenset(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + "efdFD")
_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, type(np.sum))
_MEMOISED = type(functools.lru_cache(len))


def _make_scalar(kind: type, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and active_recorder():
        if isinstance(args[0], (list, tuple, np.ndarray)):
            array = call_function(np.array, (args[0], kind), {})
            return array if array.ndim else array[()]
        if type(args[0]) is Traced:
            return cast(args[0], kind)
    return kind(*args, **kwargs)


def for_caller(value: Any) -> Any:
    """What the caller's caller gets for a name. A class is replaced only to be called, as `is` could tell."""
    if isinstance(value, type) and issubclass(type(value), type):
        if value in _SCALAR_TYPES and loads_to_call(sys._getframe(2)):
            return functools.partial(_make_scalar, value)
        if _is_in(value, randomness.MODULES) and loads_to_call(sys._getframe(2)):
            return randomness.seeded_only(value)
    return value


def _is_in(value: Any, modules: tuple[str, ...]) -> bool:
    return f"{getattr(value, '__module__', '')}.".startswith(tuple(f"{module}." for module in modules))


class LibraryModule:
    def __init__(self, module: types.ModuleType) -> None:
        vars(self).update(__module=module, __name__=module.__name__)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.ModuleType

    def __getattr__(self, name: str) -> Any:
        value = library_value(getattr(vars(self)["__module"], name))
        if type(value) in (types.FunctionType, np.ufunc, LibraryModule):
            vars(self)[name] = value
        return for_caller(value)

    def __setattr__(self, name: str, value: Any) -> None:
        raise refusal(f"assigning to {self.__name__}.{name} would happen only while tracing; do it outside")


def _while_tracing(function: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return traced(function, args, kwargs) if active_recorder() else function(*args, **kwargs)

    stand_in.__name__, stand_in.__module__ = function.__name__, __name__
    stand_in.__wrapped__ = function  # type: ignore[attr-defined]
    return stand_in


def _call_memoised(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The arguments outlive the trace, as keys of the cache."""
    purpose = f"the cache of {function.__name__}"
    return function(*made_real(args, purpose), **made_real(kwargs, purpose))


_module_stand_in = functools.lru_cache(maxsize=256)(LibraryModule)
_function_stand_in = functools.lru_cache(maxsize=2048)(_while_tracing)


def _library_function(function: Any) -> Any:
    name = getattr(function, "__name__", "")
    if randomness.is_generator(getattr(function, "__self__", None)):
        return randomness.refuse_draw
    if _is_in(function, randomness.MODULES):
        return randomness.seeded_only(function) if name == "default_rng" else randomness.refuse_draw
    if _is_in(function, ("math",)):
        return _function_stand_in(function, call_math)
    if _is_in(function, ("numpy.testing", "numpy.ma")) or name in _PLAIN_NUMPY or not name:
        return function
    return _function_stand_in(function, call_function) if _is_in(function, ("numpy",)) else function


class _IndexTrick:
    """`np.r_` and `np.c_` on arrays and numbers."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, (slice, str)) for item in items):
            return call_function(self.real.__getitem__, (key,), {})
        dtype = call_function(np.result_type, tuple(np.array(x) if type(x) is list else x for x in items), {})
        pieces = [call_function(np.array, (item, dtype), {"ndmin": 1}) for item in items]
        return call_function(np.concatenate if self.real is np.r_ else np.column_stack, (pieces,), {})


def library_value(value: Any) -> Any:
    """What traced code gets for a module, function or object of a library."""
    if isinstance(value, types.ModuleType):
        return value if type(value) is LibraryModule else _module_stand_in(value)
    if isinstance(value, _FUNCTION_TYPES) or type(value).__name__ == "cython_function_or_method":
        return _library_function(value)
    if type(value) is _MEMOISED:
        return _function_stand_in(value, _call_memoised)
    return _IndexTrick(value) if value is np.r_ or value is np.c_ else value


def real_library_value(value: Any) -> Any:
    """The reverse of `library_value`."""
    if type(value) is LibraryModule:
        return vars(value)["__module"]
    if type(value) is types.FunctionType and value.__module__ == __name__:
        return getattr(value, "__wrapped__", value)
    return value.real if type(value) is _IndexTrick else value


def traced_len(value: Any) -> Any:
    """Unlike `len`, this can return an open length."""
    return value.shape[0] if type(value) is Traced and value.ndim else builtins.len(value)
