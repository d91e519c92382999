"""How a trace says that it cannot go on, and at which line of the user's."""

from __future__ import annotations

import enum
import os
import sys
from typing import Any

import numpy as np

from megaops import locks
from megaops.graph.lazy import is_lazy
from megaops.trace.active import active_recorder

_PACKAGE = os.path.dirname(locks.__file__) + os.sep


_NOT_THE_USERS = (_PACKAGE, os.path.dirname(np.__file__) + os.sep, "<frozen")


class Reason(enum.Enum):
    UNSUPPORTED = "megaops cannot compile this call"
    NEEDS_VALUE = "Python needs a value that only a run would give"
    UNSAFE = "a trace could not repeat this faithfully"


class TraceError(TypeError):
    """A function did something that cannot be traced. The message gives the line and a way out."""

    __module__ = "megaops"
    _reason = Reason.UNSAFE


def users_line() -> tuple[str, int] | None:
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def refusal(message: str, line: tuple[str, int] | None = None, reason: Reason = Reason.UNSAFE) -> TraceError:
    """The error to raise. The trace remembers it, so it fails even if the function catches this."""
    import linecache

    if line := line or users_line():
        text = linecache.getline(*line).strip()
        message += '\n  File "{}", line {}'.format(*line) + (f"\n    {text}" if text else "")
    error = TraceError(message)
    error._reason = reason
    if (recorder := active_recorder()) is not None and recorder.failure is None:
        recorder.failure = error
    return error


def refuse_lazy(value: Any) -> None:
    if is_lazy(value):
        raise refusal(
            f"a lazy {type(value).__name__} that a library made during the trace would have to be computed "
            "whole by Dask; make it outside the static function and pass it in"
        )


def escaped() -> TraceError:
    return refusal(
        "a traced value was used outside its trace, or on another thread; return it from the function instead"
    )
