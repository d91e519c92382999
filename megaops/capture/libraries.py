"""What traced code gets for NumPy, for `math`, and for the libraries that are part of the language.

NumPy reports a call to a traced array only if that is one of its array arguments, so `np.zeros(3)` and
`np.array([y[1], -y[0]])` would go unseen. Traced code therefore gets a `numpy` of its own, and the real
module is never touched. Nothing here is guarded: these libraries are taken not to change.
"""

from __future__ import annotations

import cmath
import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops._native import MISSING
from megaops.capture.builtins import real_builtin, stand_in_for_builtin
from megaops.capture.callers import for_caller
from megaops.capture.calls.rules import (
    is_constant_object,
    is_function,
    is_structural,
    is_used_as_it_is,
    reaches_out,
)
from megaops.capture.values import SINGLETONS, is_exact_value
from megaops.numpy_api import maths
from megaops.numpy_api.dispatch import call_function
from megaops.trace.active import active_recorder
from megaops.trace.refusals import refusal

# These return no array, or take their arguments as they are.
_PLAIN_NUMPY = frozenset({"isscalar", "geterr"})
# These parts of NumPy are called, as any other library is.
_CALLED_NUMPY = (
    "numpy.random",
    "numpy.ma",
    "numpy.testing",
    "numpy.matlib",
    "numpy.rec",
    "numpy.char",
    "numpy.strings",
)


class LibraryModule:
    def __init__(self, module: types.ModuleType) -> None:
        vars(self).update(__module=module, __name__=module.__name__)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.ModuleType

    def __getattr__(self, name: str) -> Any:
        real, recorder = getattr(vars(self)["__module"], name), active_recorder()
        value = library_value(real)
        if value is MISSING:
            return real if recorder is None else recorder.environment.wrap_constant(real)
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


_module_stand_in = functools.lru_cache(maxsize=256)(LibraryModule)
_function_stand_in = functools.lru_cache(maxsize=2048)(_while_tracing)


def _is_compiled_numpy(module: str) -> bool:
    return module.partition(".")[0] == "numpy" and not f"{module}.".startswith(
        tuple(f"{part}." for part in _CALLED_NUMPY)
    )


def _library_function(function: Any) -> Any:
    name, module = getattr(function, "__name__", ""), str(getattr(function, "__module__", ""))
    if module in ("math", "cmath"):
        return _function_stand_in(function, maths.call)
    if _is_compiled_numpy(module) and not reaches_out(f"{module}.{name}") and name != "frompyfunc":
        return function if name in _PLAIN_NUMPY else _function_stand_in(function, call_function)
    return stand_in_for_builtin(function) or (function if is_structural(function) else MISSING)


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
    """What traced code gets for a library's module, function, class or constant. MISSING if it is opaque."""
    kind = type(value)
    if kind is LibraryModule or is_exact_value(value) or issubclass(kind, SINGLETONS):
        return value
    if issubclass(kind, types.ModuleType):
        is_seen_into = _is_compiled_numpy(value.__name__) or is_structural(value) or value in (math, cmath)
        return _module_stand_in(value) if is_seen_into else MISSING
    if issubclass(kind, type):
        return value if is_used_as_it_is(value) else MISSING
    if value is np.r_ or value is np.c_:
        return _IndexTrick(value)
    if is_constant_object(value):
        return value
    return _library_function(value) if is_function(value) else MISSING


def real_library_value(value: Any) -> Any:
    """The reverse of `library_value`."""
    if type(value) is LibraryModule:
        return vars(value)["__module"]
    if type(value) is types.FunctionType and value.__module__ == __name__:
        return getattr(value, "__wrapped__", value)
    return value.real if type(value) is _IndexTrick else real_builtin(value)
