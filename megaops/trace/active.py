"""The recorder that this thread is tracing with, if any."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from megaops.trace.recorder import Recorder


class _State(threading.local):
    recorder: Recorder | None = None


_state = _State()


def active_recorder() -> Recorder | None:
    return _state.recorder


@contextlib.contextmanager
def activated(recorder: Recorder | None) -> Iterator[None]:
    outer, _state.recorder = _state.recorder, recorder
    try:
        yield
    finally:
        _state.recorder = outer


def paused() -> contextlib.AbstractContextManager[None]:
    """For the user's code that is run, not traced. It may call megaops itself."""
    return activated(None)
