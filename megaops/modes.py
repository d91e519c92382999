"""The switches for a user who doubts a result. Each holds in the context that enters it."""

from __future__ import annotations

import contextlib
import contextvars
import os
from collections.abc import Iterator

from megaops import _native


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


_ALWAYS_DISABLED = is_set("MEGAOPS_DISABLE")
is_disabled = contextvars.ContextVar("megaops.disabled", default=_ALWAYS_DISABLED)
is_debugging_nans = contextvars.ContextVar("megaops.debug_nans", default=False)
_native.count_interceptions(_ALWAYS_DISABLED)


@contextlib.contextmanager
def switched(mode: contextvars.ContextVar[bool], value: bool = True) -> Iterator[None]:
    token = mode.set(value)
    _native.count_interceptions(1)
    try:
        yield
    finally:
        _native.count_interceptions(-1)
        mode.reset(token)


def disabled() -> contextlib.AbstractContextManager[None]:
    """Within it, static functions run undecorated, so that a debugger works. Gradients are still traced."""
    return switched(is_disabled)


def debug_nans() -> contextlib.AbstractContextManager[None]:
    """Within it, a call raises FloatingPointError for the first step that makes a NaN from values with none.

    A NaN that `where`, a mask or a slice discards does not count. Calls run a step at a time, and so slowly.
    """
    return switched(is_debugging_nans)
