"""Groups tasks into kernels, and cuts each kernel into tiles for the cache and for the threads.

Softmax is three sweeps: the maximum of each row, the exponentials with their sum, and the quotient.
Each needs only the same rows of the one before, so they run together on a few rows at a time, and
what passes between them is a small buffer of the thread's own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from megaops.compiler.cpu.tasks import SCRATCH, Access, Buffer, Kernel, Task, moving_task
from megaops.compiler.cpu.tilings import (
    PARALLEL_WORK,
    Tiling,
    candidates,
    divisible_dims,
    extend,
    is_large,
    outermost,
    spans_tiles,
)

_MAX_TASKS = 48
# How much larger tiles may get for the sake of one more task.
_COARSER = 1.6


def _shrink(access: Access, period: int, local_period: int) -> None:
    whole, part = divmod(access.offset, period)
    access.offset, access.tile_step = whole * local_period + part, 0
    access.strides = [
        stride if stride % period else stride // period * local_period for stride in access.strides
    ]


def _conflicts(task: Task, touched: Mapping[Buffer, tuple[Any, bool]]) -> bool:
    return any(
        access.writes or touched[access.buffer][1] for access in task.accesses if access.buffer in touched
    )


class _Tiler:
    def __init__(self, tasks: list[Task]) -> None:
        self.access_counts = Counter(access.buffer for task in tasks for access in task.accesses)
        self.kernels: list[Kernel] = []
        # The ways to tile the open group, finest first.
        self.tilings: list[Tiling] = []
        # Small tasks that need all of the group's tiles. They wait, so that they do not end the group.
        self.waiting: list[Task] = []
        self.waiting_buffers: dict[Buffer, tuple[None, bool]] = {}

    def add(self, task: Task, may_join: bool) -> None:
        large = is_large(task)
        if self.tilings:
            buffers = self.tilings[0].buffers
            depends, must_wait = _conflicts(task, buffers), _conflicts(task, self.waiting_buffers)
            shares = any(a.buffer in buffers and spans_tiles(a, task) for a in task.accesses)
            related = depends or shares
            is_sibling = large and task.origin is self.tilings[0].tasks[-1].origin
            if may_join and (related or is_sibling) and not must_wait and self._join(task, related):
                return
            if large:
                self.close()
            elif depends or must_wait:
                self._postpone(task)
                return
        if large and 0 not in task.dims:
            self._keep_best(extend(Tiling(), task, dim) for dim in divisible_dims(task))
        if not (large and self.tilings):
            # A small task that does not depend on the open group runs ahead of it.
            self.kernels.append(Kernel([task]))

    def _postpone(self, task: Task) -> None:
        self.waiting.append(task)
        for access in task.accesses:
            if access.writes or access.buffer not in self.waiting_buffers:
                self.waiting_buffers[access.buffer] = (None, access.writes)

    def _keep_best(self, tilings: Iterable[Tiling | None]) -> bool:
        found = sorted(filter(None, tilings), key=lambda tiling: tiling.share)[:4]
        self.tilings = found or self.tilings
        return bool(found)

    def _join(self, task: Task, related: bool) -> bool:
        """A task joins if that leaves enough tiles, or about as many as there would be apart.

        One that only comes from the same op joins along the outermost dim, where a later task may need both.
        """
        if len(self.tilings[0].tasks) == _MAX_TASKS or 0 in task.dims:
            return False
        best = self.tilings[0]
        alone = (extend(Tiling(), task, dim) for dim in divisible_dims(task) if task.work >= PARALLEL_WORK)
        own_share = min([tiling.share for tiling in alone if tiling], default=1.0)
        finest = (best.share * best.work + own_share * task.work) / (best.work + task.work)
        options = candidates if related else outermost
        extended = (
            extend(tiling, *candidate) for tiling in self.tilings for candidate in options(tiling, task)
        )
        return self._keep_best(
            tiling for tiling in extended if tiling and tiling.share <= max(1 / 8, _COARSER * finest)
        )

    def close(self) -> None:
        if self.tilings:
            # Of the tilings that are fine enough, the outermost has the longest runs of memory.
            self._apply(
                min(self.tilings, key=lambda tiling: (max(tiling.share, 4 * tiling.ideal_share), tiling.dims))
            )
        self.kernels += [Kernel([task]) for task in self.waiting]
        self.tilings, self.waiting, self.waiting_buffers = [], [], {}

    def _apply(self, tiling: Tiling) -> None:
        tasks, units = list(tiling.tasks), tiling.units_per_tile
        tile_count = -(-tiling.units // units)
        self.kernels.append(Kernel(tasks, tile_count))
        if tile_count == 1:
            return
        for task, dim in zip(tasks, tiling.dims, strict=True):
            task.tiled_dim, task.tile_length = dim, task.dims[dim] // tiling.units * units
            for access in task.accesses:
                access.tile_step = access.strides[dim] * task.tile_length
        self._keep_local(tasks, tiling, units)
        for task in tasks:
            self._split_folds(task, tile_count)

    def _keep_local(self, tasks: list[Task], tiling: Tiling, units: int) -> None:
        accesses: dict[Buffer, list[Access]] = {}
        for task in tasks:
            for access in task.accesses:
                accesses.setdefault(access.buffer, []).append(access)
        for buffer, own in accesses.items():
            period = tiling.buffers[buffer][0]
            if (
                period
                and buffer.is_temporary
                and len(own) == self.access_counts[buffer]
                and buffer.size % period == 0
            ):
                local_period = period // tiling.units * units
                buffer.place, buffer.size = SCRATCH, buffer.size // period * local_period
                for access in own:
                    _shrink(access, period, local_period)

    def _split_folds(self, task: Task, tile_count: int) -> None:
        """Where tiles fold into the same accumulators, each gets its own, and a last task folds those."""
        for store in task.stores:
            total = task.accesses[store.access]
            if store.fold and not total.strides[task.tiled_dim]:
                size = total.buffer.size
                partials = Buffer(total.buffer.dtype, tile_count * size)
                task.accesses[store.access] = own = Access(partials, 0, total.strides, writes=True)
                own.tile_step = size
                target, source = Access(total.buffer, 0, [0, 1], writes=True), Access(partials, 0, [size, 1])
                self.kernels.append(
                    Kernel([moving_task([tile_count, size], target, source, task.origin, store.fold)])
                )


def tile(tasks: list[Task], fuse: bool) -> list[Kernel]:
    tiler = _Tiler(tasks)
    for task in tasks:
        tiler.add(task, fuse)
    tiler.close()
    return tiler.kernels
