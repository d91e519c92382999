"""Decides what a NumPy call does during a trace: run at once, record ops, or be refused.

The modules in `functions` fill the tables here::

    @implements(np.cumsum, method="cumsum")
    def cumsum(a, axis=None, dtype=None, out=None): ...
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from megaops.core.dims import open_as_none
from megaops.core.node import supported_dtype
from megaops.trace.array import Traced, known_array, lengths_of, mark_may_alias, wrap_known
from megaops.trace.concrete import can_be_real, made_real, traced_in
from megaops.trace.refusals import Reason, refusal

Function = TypeVar("Function", bound=Callable[..., Any])


class Implementation(NamedTuple):
    function: Callable[..., Any]
    # It also runs on known arrays, as its result is a view of one or it writes to one.
    aliases: bool


FUNCTIONS: dict[Any, Implementation] = {}
METHODS: dict[str, Implementation] = {}
ATTRIBUTES: dict[str, Callable[[Traced], Any]] = {}
# Functions that are called in place of others, on known values too.
SUBSTITUTES: dict[Any, Callable[..., Any]] = {}
# "reduce", "outer" and so on. Each takes the ufunc first.
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}


def implements(*functions: Any, method: str = "", aliases: bool = False) -> Callable[[Function], Function]:
    """Registers what to record for NumPy's `functions`, and for ndarray's `method`, on traced values."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, Implementation(function, aliases)))
        if method:
            METHODS[method] = Implementation(function, aliases)
        return function

    return register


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
    result = function(*made_real(args), **made_real(kwargs))
    return _rewrapped(result, list(traced_in((args, kwargs))))


def _py_func_call(name: str, args: Any, kwargs: dict[str, Any]) -> str:
    """The way out, with this very call spelled out."""
    operands: list[Traced] = []

    def spelled(value: Any) -> str:
        if type(value) is Traced and not can_be_real(value):
            operands.append(value)
            return f"x{len(operands)}"
        if type(value) in (list, tuple) and next(traced_in(value), None) is not None:
            return f"[{', '.join(map(spelled, value))}]"
        text = repr(value._number.value if type(value) is Traced and value._number else value)
        return text if len(text) <= 30 and "\n" not in text else "..."

    call = ", ".join([*map(spelled, args), *(f"{key}={spelled(value)}" for key, value in kwargs.items())])
    names = ", ".join(f"x{number + 1}" for number in range(len(operands)))
    function = name.replace("numpy.", "np.", 1)
    function = function if call == names else f"lambda {names}: {function}({call})"
    like = (
        f"{open_as_none(lengths_of(operands[0]))}, {operands[0].dtype.name!r}" if operands else "shape, dtype"
    )
    return (
        "have NumPy run it on each call, with the shape and dtype of its result in the InputSpec:\n"
        f"  megaops.py_func({function}, [{names}], megaops.InputSpec({like}))"
    )


def dispatch(
    function: Callable[..., Any], found: Implementation | None, name: str, args: Any, kwargs: dict[str, Any]
) -> Any:
    operands = list(traced_in((args, kwargs)))
    if all(known_array(x) is not None for x in operands) and not (found and found.aliases and operands):
        return run_now(function, args, kwargs)
    if found is not None:
        try:
            return found.function(*args, **kwargs)
        except TypeError as error:
            # Raised by the call itself, so NumPy has a parameter that the implementation lacks.
            if error.__traceback__ is not None and error.__traceback__.tb_next is None:
                problem = f"{name} cannot be traced with these arguments ({error})"
                raise refusal(
                    f"{problem}; {_py_func_call(name, args, kwargs)}", reason=Reason.UNSUPPORTED
                ) from None
            raise
    if all(map(can_be_real, operands)):
        return run_now(function, args, kwargs)
    way_out = _py_func_call(name, args, kwargs)
    raise refusal(
        f"{name} cannot be traced; write it with the supported functions, or {way_out}",
        reason=Reason.UNSUPPORTED,
    )


def call_function(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    function = SUBSTITUTES.get(function, function)
    name = f"{getattr(function, '__module__', 'numpy')}.{getattr(function, '__name__', function)}"
    return dispatch(function, FUNCTIONS.get(function), name, args, kwargs)
