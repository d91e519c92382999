"""A few of NumPy's classes must stay themselves, for `is`, but be replaced where they are called."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from megaops.capture.bytecode import loads_to_call
from megaops.numpy_api.dispatch import call_function
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, cast
from megaops.trace.opaque import is_opaque
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal

_SCALAR_TYPES = frozenset(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + "efdFD")


def _make_scalar(kind: type, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and active_recorder():
        if isinstance(args[0], (list, tuple, np.ndarray)):
            array = call_function(np.array, (args[0], kind), {})
            return array if array.ndim else array[()]
        if is_opaque(args[0]):
            return current_recorder().environment.call(f"numpy.{kind.__name__}", kind, args, kwargs)
        if type(args[0]) is Traced:
            return cast(args[0], kind)
    return kind(*args, **kwargs)


def _errstate(**settings: Any) -> Any:
    recorder = active_recorder()
    if recorder is not None and recorder.environment.may_fall_back and "raise" in settings.values():
        raise refusal("compiled code raises no FloatingPointError; test the result with np.isfinite instead")
    return np.errstate(**settings)


def _make_array(shape: Any, dtype: Any = float, *rest: Any, **options: Any) -> Any:
    if active_recorder() and not rest and options.keys() <= {"order"}:
        return call_function(np.empty, (shape, dtype, options.get("order") or "C"), {})
    return np.ndarray(shape, dtype, *rest, **options)


_REPLACEMENTS: dict[type, Any] = {
    np.errstate: _errstate,
    np.ndarray: _make_array,
    **{kind: functools.partial(_make_scalar, kind) for kind in _SCALAR_TYPES},
}


def for_caller(value: Any) -> Any:
    """What the caller's caller gets for a name."""
    if type(value) is type and value in _REPLACEMENTS and loads_to_call(sys._getframe(2)):
        return _REPLACEMENTS[value]
    return value
