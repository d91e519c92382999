"""Locks that a forked child can still take. It has none of the other threads that may have held them."""

from __future__ import annotations

import os
import threading

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(after_in_child=_count_fork)


class ProcessLock:
    """Call it for this process's reentrant lock. It suits work that a child can simply do again."""

    def __init__(self) -> None:
        self._by_forks: dict[int, threading.RLock] = {}

    def __call__(self) -> threading.RLock:
        return self._by_forks.setdefault(_forks, threading.RLock())


# Held over an import on first use, and over the use of LLVM, and a fork waits for it. A child would hang on a
# module that was half imported, and threads that enter a cycle of imports at different points would see such
# modules too.
loading = threading.RLock()
os.register_at_fork(before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release)
