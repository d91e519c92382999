"""How a trace says that it cannot go on, and at which line of the user's."""

from __future__ import annotations

import enum
import functools
import os
import sys
import types
from typing import Any

import numpy as np

from megaops import locks
from megaops.graph.lazy import is_lazy
from megaops.trace.active import active_recorder

_PACKAGE = os.path.dirname(locks.__file__) + os.sep


_NOT_THE_USERS = (_PACKAGE, os.path.dirname(np.__file__) + os.sep, "<frozen")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Reason(enum.Enum):
    UNSUPPORTED = "megaops cannot compile this call"
    NEEDS_VALUE = "Python needs a value that only a run would give"
    TOO_LONG = "the trace would take too long"
    UNSAFE = "a trace could not repeat this faithfully"


class TraceError(TypeError):
    """A function did something that cannot be traced. The message gives the line and a way out."""

    __module__ = "megaops"
    _reason = Reason.UNSAFE


class FallbackWarning(RuntimeWarning):
    """A static function runs undecorated. The message gives the line, the reason and a way out."""

    __module__ = "megaops"


def is_ours(path: str) -> bool:
    return path.startswith(_PACKAGE)


@functools.lru_cache(maxsize=1024)
def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or "site-packages" in path or "dist-packages" in path


def users_frame() -> types.FrameType | None:
    """The innermost frame of the user's code. Traced code has globals of its own, which libraries do not."""
    frame: types.FrameType | None = sys._getframe(1)
    installed = None
    while frame is not None:
        path = frame.f_code.co_filename
        if not path.startswith(_NOT_THE_USERS):
            if not is_installed(path):
                return frame
            if type(frame.f_globals) is not dict and not path.startswith(_STANDARD_LIBRARY):
                return frame
            installed = installed or frame
        frame = frame.f_back
    return installed


def users_line() -> tuple[str, int] | None:
    frame = users_frame()
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def located(message: str, line: tuple[str, int] | None) -> str:
    import linecache

    if line is None:
        return message
    text = linecache.getline(*line).strip()
    return message + '\n  File "{}", line {}'.format(*line) + (f"\n    {text}" if text else "")


def refusal(message: str, line: tuple[str, int] | None = None, reason: Reason = Reason.UNSAFE) -> TraceError:
    """The error to raise. The trace remembers it, so it fails even if the function catches this."""
    error = TraceError(located(message, line or users_line()))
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


class NoGradient(TypeError):
    """A gradient has reached a step with none. If that calls a library, `package` may name code to trace."""

    package: str | None = None
