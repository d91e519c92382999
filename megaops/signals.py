"""Tells a signal handler's exception, such as a timeout, from one of the code that it interrupted."""

from __future__ import annotations

import itertools
import traceback


def comes_from_signal_handler(error: BaseException) -> bool:
    """A handler's arguments are a number, and the frame that it seems to be called from."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, frame in itertools.pairwise(frames):
        code, variables = frame.f_code, frame.f_locals
        args = [variables.get(name) for name in code.co_varnames[: code.co_argcount + 1]]
        args += [item for arg in args[code.co_argcount :] if type(arg) is tuple for item in arg]
        if any(type(number) is int and given is caller for number, given in itertools.pairwise(args)):
            return True
    return False
