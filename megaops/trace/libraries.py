"""Tells the user's code from installed libraries, and stands in for the parts of those that matter.

NumPy reports a call to a traced array only if that is one of its array arguments, so `np.zeros(3)`
and `np.array([y[1], -y[0]])` would go unseen. Traced code therefore gets a `numpy` of its own, and the
real module is never touched. Nothing here is guarded: libraries are taken not to change.
"""

from __future__ import annotations

import builtins
import dis
import functools
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops.trace.array import Traced, cast
from megaops.trace.dispatch import call_function, made_real
from megaops.trace.numbers import call_math
from megaops.trace.recorder import active_recorder, refusal

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
NEVER_THE_USERS = frozenset({"numpy", "scipy", "megaops", "builtins"})
# These return no array, or take their arguments as they are.
_PLAIN_NUMPY = frozenset({"isscalar", "iterable", "frompyfunc", "printoptions", "seterr", "geterr"})
_SEEDED = frozenset({"default_rng", "RandomState", "Random"})
_IS_OP = dis.opmap["IS_OP"]


def is_installed(namespace: dict[str, Any]) -> bool:
    """Whether a module's globals belong to the standard library or an installed package."""
    name, path = str(namespace.get("__name__")), namespace.get("__file__")
    if name.partition(".")[0] in NEVER_THE_USERS or name in sys.builtin_module_names:
        return True
    if name == "__main__" or not isinstance(path, str):
        return False
    return path.startswith(_STANDARD_LIBRARY) or "site-packages" in path or "dist-packages" in path


def is_generator(value: Any) -> bool:
    numpy_random, python_random = sys.modules.get("numpy.random"), sys.modules.get("random")
    if python_random is not None and isinstance(value, python_random.Random):
        return True
    kinds = ("Generator", "RandomState", "BitGenerator")
    return numpy_random is not None and isinstance(
        value, tuple(getattr(numpy_random, kind) for kind in kinds)
    )


def global_random_state() -> dict[str, Any]:
    state = {}
    if (python_random := sys.modules.get("random")) is not None:
        state["random"] = python_random.getstate()
    if (numpy_random := sys.modules.get("numpy.random")) is not None:
        state["np.random"] = generator_state(numpy_random)
    return state


def generator_state(generator: Any) -> Any:
    import pickle

    if hasattr(generator, "getstate"):
        return None if type(generator).__name__ == "SystemRandom" else generator.getstate()
    if hasattr(generator, "get_state"):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(getattr(generator, "bit_generator", generator).state)


FROZEN_DRAW = (
    "a random draw would be made once and then repeated by every call; draw outside and pass the numbers in"
)


def refuse_draw(*args: Any, **kwargs: Any) -> Any:
    raise refusal(FROZEN_DRAW)


class GeneratorStandIn:
    def __init__(self, kind: type) -> None:
        self._kind = kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __getattr__(self, name: str) -> Any:
        return refuse_draw if callable(getattr(self._kind, name)) else refuse_draw()


class _ScalarType(type):
    """The type of a stand-in for `np.float32` and the like, which casts a traced value when called."""

    __base__: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], (list, tuple, np.ndarray)):
            array = call_function(np.array, (args[0], cls.__base__), {})
            return array if array.ndim else array[()]
        if len(args) == 1 and type(args[0]) is Traced:
            return cast(args[0], cls.__base__)
        return cls.__base__(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__base__)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.__base__)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.__base__ == other

    def __hash__(cls) -> int:
        return hash(cls.__base__)


def for_caller(value: Any) -> Any:
    """A scalar type's stand-in is not the type, so code that goes on to ask `is` gets the real one."""
    if type(value) is _ScalarType:
        frame = sys._getframe(2)
        following = [
            opcode for opcode in frame.f_code.co_code[frame.f_lasti + 2 : frame.f_lasti + 42 : 2] if opcode
        ]
        if following[:1] == [_IS_OP]:
            return value.__base__
    return value


class LibraryModule:
    def __init__(self, module: types.ModuleType) -> None:
        vars(self).update(__module=module, __name__=module.__name__)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.ModuleType

    def __getattr__(self, name: str) -> Any:
        value = library_value(getattr(vars(self)["__module"], name))
        if type(value) is not _ScalarType and (callable(value) or type(value) is LibraryModule):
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


def _seeded(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    seeds = made_real([*args, *kwargs.values()], "a seed")
    return refuse_draw() if not seeds or seeds[0] is None else function(*made_real(args), **made_real(kwargs))


@functools.lru_cache(maxsize=2048)
def _stand_in(value: Any) -> Any:
    if isinstance(value, types.ModuleType):
        return LibraryModule(value)
    module, name = str(getattr(value, "__module__", "")), getattr(value, "__name__", "")
    if is_generator(getattr(value, "__self__", None)):
        return refuse_draw
    if module.startswith(("numpy.random", "random")):
        if name in _SEEDED:
            return _while_tracing(value, _seeded) if not isinstance(value, type) else value
        return value if isinstance(value, type) else refuse_draw
    if isinstance(value, type):
        numeric = issubclass(value, np.number) and np.sctypeDict.get(name) is value and name != "timedelta64"
        return _ScalarType(name, (value,), {"__module__": "numpy"}) if numeric else value
    if module == "math":
        return _while_tracing(value, call_math)
    is_numpys = module.partition(".")[0] == "numpy" and not module.startswith(("numpy.testing", "numpy.ma"))
    if is_numpys and name and name not in _PLAIN_NUMPY and not isinstance(value, np.ufunc):
        return _while_tracing(value, call_function)
    return value


_WRAPPED_KINDS = (
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    type,
    type(np.sum),
)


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
    """What traced code gets for a module, function or class of a library."""
    if value is np.r_ or value is np.c_:
        return _IndexTrick(value)
    cython_function = type(value).__name__ == "cython_function_or_method"
    return _stand_in(value) if isinstance(value, _WRAPPED_KINDS) or cython_function else value


def traced_len(value: Any) -> Any:
    """Unlike `len`, this can return an open length."""
    return value.shape[0] if type(value) is Traced and value.ndim else builtins.len(value)
