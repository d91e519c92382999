"""Decides what a NumPy call does during a trace: run at once, record ops, or be left for the graph to call.

The modules in `functions` fill the tables here::

    @implements(np.cumsum, method="cumsum")
    def cumsum(a, axis=None, dtype=None, out=None): ...
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from megaops.core.node import supported_dtype
from megaops.trace.array import Traced, known_array, mark_may_alias, wrap_known
from megaops.trace.concrete import can_be_real, made_real, stand_ins_in, traced_in, with_arrays
from megaops.trace.opaque import Stacked, is_opaque, is_stacked
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import Reason, TraceError

Function = TypeVar("Function", bound=Callable[..., Any])


class Implementation(NamedTuple):
    function: Callable[..., Any]
    # It also runs on known arrays, as its result is a view of one or it writes to one.
    aliases: bool = False
    # It leaves bad arguments to the library, which raises its own error.
    defers_errors: bool = False


class Method:
    """A method of ndarray, as a function."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(value, self.name)(*args, **kwargs)


FUNCTIONS: dict[Any, Implementation] = {}
METHODS: dict[str, Implementation] = {}
ATTRIBUTES: dict[str, Callable[[Traced], Any]] = {}
SETTERS: dict[str, Callable[[Traced, Any], None]] = {}
# Functions that are called in place of others, on known values too.
SUBSTITUTES: dict[Any, Callable[..., Any]] = {}
# For functions that make an array from nothing: from their arguments, whether a run had better make it.
TOO_LARGE: dict[Any, Callable[..., bool]] = {}
# For the functions that join a list of arrays: the same, from those arrays as one.
OF_STACKS: dict[Any, Callable[..., Any]] = {}
# "reduce", "outer" and so on. Each takes the ufunc first.
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}


# These do nothing with an object but take its array, unless it has an `__array_function__`.
_CONVERTING = frozenset(
    {np.array, np.asarray, np.ascontiguousarray, np.asfortranarray, np.stack, np.vstack, np.hstack}
    | {np.column_stack, np.concatenate, np.where, np.dot, np.vdot, np.outer, np.einsum, np.linalg.solve}
    | {np.interp, np.polyfit, np.linalg.lstsq}
)
_ALWAYS_CONVERTING = frozenset({np.array, np.asarray, np.ascontiguousarray, np.asfortranarray})


def implements(
    *functions: Any, method: str = "", aliases: bool = False, defers_errors: bool = False
) -> Callable[[Function], Function]:
    """Registers what to record for NumPy's `functions`, and for ndarray's `method`, on traced values."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, Implementation(function, aliases, defers_errors)))
        if method:
            METHODS[method] = Implementation(function, aliases, defers_errors)
        return function

    return register


def from_later_numpy(name: str) -> list[Any]:
    """The function, if this NumPy has it."""
    return [getattr(np, name)] if hasattr(np, name) else []


def _rewrapped(result: Any, operands: list[Traced]) -> Any:
    if type(result) is np.ndarray:
        try:
            supported_dtype(result.dtype)
        except TypeError:
            return result
        for x in operands:
            if x._known is result:
                return x
        wrapped = wrap_known(result)
        for x in operands:
            if x._known is not None and np.may_share_memory(result, x._known):
                mark_may_alias(wrapped, x)
        return wrapped
    if type(result) in (list, tuple):
        return type(result)(_rewrapped(item, operands) for item in result)
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(_rewrapped(item, operands) for item in result)
    return result


def run_now(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls NumPy on known values. The arrays that it returns can take traced writes later."""
    current_recorder().spend(1)
    result = function(*made_real(args), **made_real(kwargs))
    return _rewrapped(result, list(traced_in((args, kwargs))))


def _only_converts(function: Callable[..., Any], objects: list[Any]) -> bool:
    return (
        (function in _CONVERTING or getattr(function, "__module__", None) == "numpy.fft")
        and all(hasattr(x.__class__, "__array__") for x in objects)
        and (
            function in _ALWAYS_CONVERTING
            or not any(hasattr(x.__class__, "__array_function__") for x in objects)
        )
    )


def _compiled(
    function: Callable[..., Any], found: Implementation | None, args: Any, kwargs: dict[str, Any]
) -> Any:
    """The result, or NotImplemented if this call cannot be written as ops."""
    operands = list(stand_ins_in((args, kwargs)))
    if objects := [x for x in operands if type(x) is not Traced]:
        if _only_converts(function, objects) and not any(map(is_opaque, stand_ins_in(kwargs))):
            return _compiled(function, found, with_arrays(args), kwargs)
        return NotImplemented
    if all(known_array(x) is not None for x in operands) and not (found and found.aliases and operands):
        if function not in TOO_LARGE or not TOO_LARGE[function](*args, **kwargs):
            return run_now(function, args, kwargs)
    if found is None:
        return run_now(function, args, kwargs) if all(map(can_be_real, operands)) else NotImplemented
    try:
        return found.function(*args, **kwargs)
    except TypeError as error:
        # Raised by the call itself, so NumPy has a parameter that the implementation lacks.
        if error.__traceback__ is not None and error.__traceback__.tb_next is None:
            return NotImplemented
        raise


def attempt(record: Callable[[], Any], defers_errors: bool) -> Any:
    """The result, or NotImplemented if the call must be left to the library."""
    recorder = current_recorder()
    try:
        return record()
    except TraceError as error:
        if recorder.failure is not error or error._reason is Reason.TOO_LONG or recorder.environment.is_lazy:
            raise
        recorder.failure = None
    except (TypeError, ValueError, IndexError):
        if not defers_errors or recorder.failure is not None:
            raise
    return NotImplemented


def dispatch(
    function: Callable[..., Any], found: Implementation | None, name: str, args: Any, kwargs: dict[str, Any]
) -> Any:
    recorder = current_recorder()
    if any(issubclass(type(arg), Stacked) for arg in args):
        if is_stacked(args[0]) and function in OF_STACKS:
            return OF_STACKS[function](args[0].as_array(), *args[1:], **kwargs)
        args = [with_arrays(arg) if issubclass(type(arg), Stacked) else arg for arg in args]
    result = attempt(
        lambda: _compiled(function, found, args, kwargs), found is not None and found.defers_errors
    )
    if result is not NotImplemented:
        return result
    if type(function) is Method:
        return recorder.environment.call(name, args[0], args[1:], kwargs, function.name)
    return recorder.environment.call(name, function, args, kwargs)


def call_function(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    function = SUBSTITUTES.get(function, function)
    name = f"{getattr(function, '__module__', 'numpy')}.{getattr(function, '__name__', function)}"
    return dispatch(function, FUNCTIONS.get(function), name, args, kwargs)
