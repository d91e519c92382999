"""Keeps main memory busy while the interpreter computes.

A block's loops take turns, so the processor's own prefetcher would idle during all but the first. Instead
the executor fetches the next tile's data a few lines before each loop.
"""

from __future__ import annotations

from typing import Any

from megaops.compiler.cpu.tasks import SCRATCH, Access, Buffer, Kernel, Task

_MAX_STREAMS = 8
# Data this large is unlikely to be in L2 already.
_DISTANT_BYTES = 1 << 20
# More lines at once than the processor can have in flight would only stall it.
_MAX_BURST = 160


def _distant(kernel: Kernel) -> list[tuple[Task, Access]]:
    pairs = ((task, access) for task in kernel.tasks for access in task.accesses)
    return [
        (task, access)
        for task, access in pairs
        if access.tile_step and access.buffer.place is not SCRATCH and access.buffer.nbytes >= _DISTANT_BYTES
    ]


def streams_ahead(kernel: Kernel, loop_calls: int) -> list[tuple[Any, ...]]:
    """For each run of memory to prefetch: its slot, offset and step, and the lines for each loop call."""
    streams: dict[Buffer, tuple[Any, ...]] = {}
    for task, access in _distant(kernel):
        buffer, itemsize = access.buffer, access.buffer.dtype.itemsize
        step, dims = access.tile_step * itemsize, task.tile_dims
        is_dense = (
            0 < access.tile_step <= 1.25 * access.extent(dims) and max(access.strides) <= access.tile_step
        )
        if is_dense and task.routine is None:
            # Of a stencil's operands, the one furthest ahead meets new memory.
            start = buffer.start + access.offset * itemsize
            if buffer not in streams or start > streams[buffer][1]:
                streams[buffer] = (buffer.place, start, step, -(-step // (64 * loop_calls)))
    found = [stream for stream in streams.values() if isinstance(stream[0], int)][:_MAX_STREAMS]
    return found if sum(stream[3] for stream in found) <= _MAX_BURST else []
