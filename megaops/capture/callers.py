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


def for_caller(value: Any) -> Any:
    """What the caller's caller gets for a name."""
    if issubclass(type(value), type) and (value in _SCALAR_TYPES or value is np.errstate):
        if loads_to_call(sys._getframe(2)):
            return _errstate if value is np.errstate else functools.partial(_make_scalar, value)
    return value
