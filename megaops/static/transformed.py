"""What the transformations share. Each is a static function on its own, and is inlined inside another."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from megaops.graph.subgraph_op import CompiledOp
from megaops.python_versions import signature_of
from megaops.static.function import StaticFunction
from megaops.trace.active import active_recorder
from megaops.trace.recorder import Recorder, current_recorder

MAX_REMEMBERED = 64
DEFAULT_LEVEL = 2


def stand_in_for(value: Any, made_in: Recorder | None) -> Any:
    """For what a transformation holds. If that was made in this trace, it holds stand-ins already."""
    recorder = current_recorder()
    return value if made_in is recorder else recorder.environment.wrap_constant(value)


class Transformed:
    """The body of the static function that a transformation returns."""

    _needs_graph = True

    def __init__(self, kind: str, function: Any) -> None:
        self.kind, self.__wrapped__ = kind, function
        self.__name__ = self.__qualname__ = (
            f"{kind}({getattr(function, '__name__', type(function).__name__)})"
        )
        # The tracer follows the code of this module's package, even where that is installed.
        self.__module__ = module_of(function)
        self.__doc__ = None
        self._made_in = active_recorder()
        if self._made_in is None:
            with contextlib.suppress(TypeError, ValueError):
                self.__signature__ = _own_signature(function)

    def _stand_in(self) -> Any:
        return stand_in_for(self.__wrapped__, self._made_in)


def innermost(function: Any) -> Any:
    """What is left without the static functions and transformations around it. A method stays as it is."""
    while isinstance(function, Transformed) or (
        isinstance(function, StaticFunction) and function._instance_ref is None
    ):
        function = function.__wrapped__ if isinstance(function, Transformed) else function._function
    return function


def module_of(function: Any) -> str:
    return str(getattr(function.func if type(function) is functools.partial else function, "__module__", ""))


def _own_signature(function: Any) -> inspect.Signature:
    if not isinstance(function, StaticFunction):
        return signature_of(function, follow_wrapped=False)
    parameters = list(_own_signature(function._function).parameters.values())
    return inspect.Signature(parameters[function._instance_ref is not None :])


def level_of(function: Any) -> int:
    return function._level if isinstance(function, (StaticFunction, CompiledOp)) else DEFAULT_LEVEL


@functools.lru_cache(MAX_REMEMBERED)
def _made_once(make: Callable[..., StaticFunction], *arguments: Any) -> StaticFunction:
    return make(*arguments)


def remembered(make: Callable[..., StaticFunction], function: Any, *options: Any) -> StaticFunction:
    """So `grad(f)(x)` in a loop compiles once. Closures and methods may hold much, and are not remembered."""
    plain = innermost(function)
    lasts = type(plain) is types.FunctionType and not plain.__closure__ and active_recorder() is None
    return _made_once(make, function, *options) if lasts else make(function, *options)
