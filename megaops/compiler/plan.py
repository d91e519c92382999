"""Places temporaries by lifetime, so that a dead buffer's memory serves a later one."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence

from megaops.compiler.tasks import ARENA, SCRATCH, Buffer, Kernel, Task


def aligned(size: int) -> int:
    return -(-size // 64) * 64


class _Memory:
    def __init__(self, reserved: int) -> None:
        self.size = reserved
        self._gaps: list[tuple[int, int]] = []  # (start, end), in order

    def take(self, size: int) -> int:
        for position, (start, end) in enumerate(self._gaps):
            if end - start >= size or end == self.size:
                self._gaps[position : position + 1] = [(start + size, end)] if end - start > size else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + size)
        return start

    def release(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self._gaps, (start, end))
        if last < len(self._gaps) and self._gaps[last][0] == end:
            end, last = self._gaps[last][1], last + 1
        if first and self._gaps[first - 1][1] == start:
            start, first = self._gaps[first - 1][0], first - 1
        self._gaps[first:last] = [(start, end)]


def _place(moments: Iterable[Sequence[Task]], slot: int, reuse: bool, reserved: int = 0) -> int:
    """Places the buffers of one slot; the tasks of a moment may run at the same time. Returns the bytes."""
    used = [
        [a.buffer for task in tasks for a in task.accesses if a.buffer.place is slot] for tasks in moments
    ]
    last_use = {buffer: moment for moment, buffers in enumerate(used) for buffer in buffers}
    memory = _Memory(reserved)
    placed: set[Buffer] = set()
    for moment, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in placed:
                placed.add(buffer)
                buffer.start = memory.take(aligned(buffer.nbytes or 1))
        for buffer in dict.fromkeys(buffers):
            if reuse and last_use[buffer] == moment:
                memory.release(buffer.start, buffer.start + aligned(buffer.nbytes or 1))
    return memory.size


def plan_arena(kernels: Sequence[Kernel], reuse: bool) -> int:
    return _place((kernel.tasks for kernel in kernels), ARENA, reuse)


def plan_scratch(kernel: Kernel, reserved: int) -> int:
    return (
        _place(([task] for task in kernel.tasks), SCRATCH, True, reserved)
        if kernel.tile_count > 1
        else reserved
    )
