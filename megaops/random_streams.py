"""The streams that random ops draw from, by handle. Handle 0 is the global stream.

Each process counts its handles up from a random origin, so the handle in an op that was pickled
elsewhere names nothing here, rather than whichever stream happened to be made in the same turn.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from megaops._opdef import CompNode

if TYPE_CHECKING:
    from numpy.random import Generator

GLOBAL = 0
Drawn = TypeVar("Drawn")


def _entropy(bits: int) -> int:
    return int.from_bytes(os.urandom(8), "little") >> (64 - bits)


class Stream:
    """Without a seed, it takes one from the operating system."""

    def __init__(self, comp_node: CompNode, seed: int | None = None) -> None:
        self.comp_node, self.was_given_seed = comp_node, seed is not None
        self.seed = _entropy(64) if seed is None else seed
        self.lock = threading.RLock()
        self._generator: Generator | None = None

    def draw(self, sample: Callable[[Generator], Drawn]) -> Drawn:
        with self.lock:
            if self._generator is None:
                from numpy.random import PCG64, Generator

                self._generator = Generator(PCG64(self.seed))
            return sample(self._generator)


class _Streams:
    def __init__(self) -> None:
        self._by_handle = {GLOBAL: Stream(CompNode())}
        # The handles given out by this process, last, and before it by those that it was forked from.
        self._issued: list[range] = []
        self._lock = threading.RLock()
        self._paused: list[Stream] = []
        self._choose_origin()
        os.register_at_fork(before=self._pause, after_in_parent=self._resume, after_in_child=self._in_child)

    def _choose_origin(self) -> None:
        origin = (1 << 62) + _entropy(61)
        self._issued.append(range(origin, origin))

    def add(self, stream: Stream) -> int:
        with self._lock:
            first, handle = self._issued[-1].start, self._issued[-1].stop
            self._issued[-1] = range(first, handle + 1)
            self._by_handle[handle] = stream
        return handle

    def seed_global(self, seed: int | None) -> None:
        with self._lock:
            self._by_handle[GLOBAL] = Stream(CompNode(), seed)

    def find(self, handle: int) -> Stream:
        stream = self._by_handle.get(handle)
        if stream is None:
            raise self._unknown(handle)
        return stream

    def remove(self, handle: int) -> None:
        """A draw under way keeps its stream. This takes no lock, so a finaliser may call it at any time."""
        if handle == GLOBAL:
            raise ValueError("handle 0 is the global stream, which cannot be deleted")
        if self._by_handle.pop(handle, None) is None:
            raise self._unknown(handle)

    def _unknown(self, handle: int) -> ValueError:
        if any(handle in issued for issued in self._issued):
            return ValueError(f"the RNG handle {handle} has been deleted")
        return ValueError(
            f"{handle} is not an RNG handle of this process; expected 0 or a result of new_rng_handle. "
            "A handle does not carry over to another process in a pickled or saved op"
        )

    def _pause(self) -> None:
        """Waits for draws to end, or the child would inherit locks that none of its threads can release."""
        self._lock.acquire()
        for stream in self._by_handle.copy().values():
            stream.lock.acquire()
            self._paused.append(stream)

    def _resume(self) -> None:
        while self._paused:
            self._paused.pop().lock.release()
        self._lock.release()

    def _in_child(self) -> None:
        self._resume()
        self._choose_origin()
        if not self._by_handle[GLOBAL].was_given_seed:
            self.seed_global(None)


streams = _Streams()
