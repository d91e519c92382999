"""Places temporaries by lifetime, so that a dead buffer's memory serves a later one."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence

from megaops.compiler.cpu.tasks import ARENA, SCRATCH, Access, Buffer, Kernel, Task

_WORTH_OVERWRITING = 4096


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


def _overwrite_dead(kernels: Sequence[Kernel]) -> None:
    """Lets a sweep write a new temporary over one that it reads for the last time, element for element."""
    tasks = [task for kernel in kernels for task in kernel.tasks]
    accesses: dict[Buffer, list[tuple[Task, Access]]] = {}
    for task in tasks:
        for access in task.accesses:
            if access.buffer.is_temporary and access.buffer.nbytes >= _WORTH_OVERWRITING:
                accesses.setdefault(access.buffer, []).append((task, access))
    # In a longer kernel, another tile's earlier task may still be reading what this one would overwrite.
    for task in (kernel.tasks[0] for kernel in kernels if len(kernel.tasks) == 1) if accesses else ():
        dying = [
            access
            for access in task.accesses
            if not access.writes
            and [seen for user, seen in accesses.get(access.buffer, [])[-2:] if user is task] == [access]
            and accesses[access.buffer][-1][1] is access
        ]
        for store in task.stores:
            new = task.accesses[store.access]
            if not store.fold and new.buffer in accesses and accesses[new.buffer][0][1] is new:
                old = next((old for old in dying if _lie_alike(old, new, task)), None)
                if old is not None:
                    dying.remove(old)
                    moved = accesses.pop(new.buffer)
                    accesses[old.buffer] += moved
                    for _, access in moved:
                        access.buffer = old.buffer


def _lie_alike(old: Access, new: Access, task: Task) -> bool:
    whole = new.extent(task.dims) == new.buffer.size == old.buffer.size
    return whole and (old.buffer.dtype, old.offset, old.strides) == (
        new.buffer.dtype,
        new.offset,
        new.strides,
    )


def plan_arena(kernels: Sequence[Kernel], reuse: bool) -> int:
    if reuse:
        _overwrite_dead(kernels)
    return _place((kernel.tasks for kernel in kernels), ARENA, reuse)


def plan_scratch(kernel: Kernel, reserved: int) -> int:
    return (
        _place(([task] for task in kernel.tasks), SCRATCH, True, reserved)
        if kernel.tile_count > 1
        else reserved
    )
