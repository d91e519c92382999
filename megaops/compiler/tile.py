"""Groups tasks into kernels, and cuts each kernel into tiles for the cache and for the threads.

Softmax is three sweeps: the maximum of each row, the exponentials with their sum, and the quotient.
Each needs only the same rows of the one before, so they run together on a few rows at a time, and
what passes between them is a small buffer of the thread's own.

Tasks see memory through different dims, so a cut is described by its *period* in each buffer: tile
t of n holds the elements whose offset, modulo the period, falls in the t-th n-th of it.

Only shapes decide the tiles, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from megaops.compiler.tasks import SCRATCH, Access, Buffer, Kernel, Task, moving_task
from megaops.core import size_of
from megaops.core.routines import Division

# A task with less work than this, about 20 microseconds, is not worth waking a thread for.
PARALLEL_WORK = 300_000
_TILE_ELEMENTS = 16384
# A tile's pieces of a large array should be this long, or the prefetcher loses track.
_MIN_RUN_BYTES = 1024
# With this much work for each element, the order in which memory is read does not matter.
_HEAVY = 8
_MAX_PARTIALS = 256
# A tile with accumulators of its own should fold this many elements into each.
_ELEMENTS_PER_PARTIAL = 32
_MAX_TASKS = 48
# How much larger tiles may get for the sake of one more task.
_COARSER = 1.6


class _Cut(NamedTuple):
    """One way to tile a group of tasks together: into whole numbers of `1 / units` of a dim of each."""

    units: int = 0
    tasks: tuple[Task, ...] = ()
    dims: tuple[int, ...] = ()
    # For each buffer: its period, or None if tiles overlap in it; and whether it is written.
    buffers: Mapping[Buffer, tuple[int | None, bool]] = MappingProxyType({})
    elements: int = 0
    work: float = 0.0
    least_share: float = 0.0

    @property
    def ideal_share(self) -> float:
        """Little data can still be much work, which the threads should share."""
        return min(_TILE_ELEMENTS / self.elements, max(PARALLEL_WORK / self.work / 2, 1 / 16), 1.0)

    @property
    def units_per_tile(self) -> int:
        share = max(self.least_share, self.ideal_share)
        tile_count = -(-self.units // max(math.ceil(share * self.units), 1))
        # An even number of equal tiles keeps two threads level.
        units = -(-self.units // (tile_count + (tile_count % 2 if 1 < tile_count < self.units else 0)))
        # Long tiles start on a cache line, so that their vectors do not straddle two.
        return min(-(-units // 64) * 64, self.units) if units > 512 else units

    @property
    def share(self) -> float:
        return self.units_per_tile / self.units


def _period(access: Access, dims: list[int], dim: int) -> int | None:
    step = access.strides[dim]
    if step <= 0:
        return None
    period = step * dims[dim]
    low = high = access.offset % period
    for other, (n, stride) in enumerate(zip(dims, access.strides, strict=True)):
        if other != dim and stride % period:
            reach = stride * (n - 1)
            low, high = low + min(reach, 0), high + max(reach, 0)
    return period if low >= 0 and high < step else None


def _divisible_dims(task: Task) -> list[int]:
    routine, rank = task.routine, task.batch_rank
    if routine is None:
        return [dim for dim in range(rank) if task.dims[dim] > 1]
    dims = (
        [] if routine.threaded else [*range(rank), *(rank + division.axis for division in routine.divisions)]
    )
    return [
        dim for dim in dims if task.dims[dim] > 1 and all(a.strides[dim] for a in task.accesses if a.writes)
    ]


def _elements(task: Task) -> int:
    if task.routine is None:
        return size_of(task.dims)
    return max(access.extent(task.dims) for access in task.accesses if access.writes or task.routine.target)


def _division(task: Task, dim: int) -> Division | None:
    divisions = task.routine.divisions if task.routine else ()
    return next((division for division in divisions if task.batch_rank + division.axis == dim), None)


def _least_share(task: Task, dim: int, local: Mapping[Buffer, Any]) -> float:
    """The smallest part of `dim` that makes an efficient tile. What is in `local` is in cache already."""
    dims, elements, share = task.dims, _elements(task), 0.0
    if (division := _division(task, dim)) is not None:
        return min(division.least / dims[dim], 1.0)
    if task.work > _HEAVY * elements and task.routine is not None:
        return 0.0
    for access in task.accesses:
        step = abs(access.strides[dim])
        if access.writes and not step:
            share = max(share, 1 / _MAX_PARTIALS, _ELEMENTS_PER_PARTIAL * access.extent(dims) / elements)
        elif (
            step
            and access.buffer not in local
            and max(map(abs, access.strides)) > step
            and access.extent(dims) > _TILE_ELEMENTS
        ):
            share = max(share, _MIN_RUN_BYTES / (step * dims[dim] * access.buffer.dtype.itemsize))
    return min(share, 1.0)


def _extend(cut: _Cut, task: Task, dim: int) -> _Cut | None:
    """`cut` with one more task, or None if a tile of it would need what another tile writes."""
    buffers = dict(cut.buffers)
    for access in task.accesses:
        period = _period(access, task.dims, dim)
        known, written = buffers.get(access.buffer, (period, False))
        if (
            access.buffer in cut.buffers
            and (written or access.writes)
            and (period is None or period != known)
        ):
            return None
        buffers[access.buffer] = (period if period == known else None, written or access.writes)
    granule = (_division(task, dim) or Division(dim)).granule
    return _Cut(
        math.gcd(cut.units, task.dims[dim] // granule),
        (*cut.tasks, task),
        (*cut.dims, dim),
        buffers,
        max(cut.elements, _elements(task)),
        cut.work + task.work,
        max(cut.least_share, _least_share(task, dim, cut.buffers)),
    )


def _candidates(cut: _Cut, task: Task) -> Iterator[tuple[Task, int]]:
    """The task's dims. Also, where it runs flat over rows whose columns are being cut, those columns."""
    yield from ((task, dim) for dim in _divisible_dims(task))
    for access in task.accesses if task.routine is None else ():
        period, written = cut.buffers.get(access.buffer, (None, False))
        if (
            written
            and period
            and access.strides[-1] == 1
            and period < task.dims[-1]
            and not task.dims[-1] % period
        ):
            yield task.in_rows_of(period), len(task.dims)
            return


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
        self.cuts: list[_Cut] = []
        # Small tasks that need all of the group's tiles. They wait, so that they do not end the group.
        self.waiting: list[Task] = []
        self.waiting_buffers: dict[Buffer, tuple[None, bool]] = {}

    def add(self, task: Task, may_join: bool) -> None:
        large = _elements(task) > _TILE_ELEMENTS or task.work >= PARALLEL_WORK
        if self.cuts:
            buffers = self.cuts[0].buffers
            depends, must_wait = _conflicts(task, buffers), _conflicts(task, self.waiting_buffers)
            shares = any(a.buffer in buffers and a.extent(task.dims) > _TILE_ELEMENTS for a in task.accesses)
            if may_join and (depends or shares) and not must_wait and self._join(task):
                return
            if large:
                self.close()
            elif depends or must_wait:
                self._postpone(task)
                return
        if large and 0 not in task.dims:
            self._keep_best(_extend(_Cut(), task, dim) for dim in _divisible_dims(task))
        if not (large and self.cuts):
            # A small task that does not depend on the open group runs ahead of it.
            self.kernels.append(Kernel([task]))

    def _postpone(self, task: Task) -> None:
        self.waiting.append(task)
        for access in task.accesses:
            if access.writes or access.buffer not in self.waiting_buffers:
                self.waiting_buffers[access.buffer] = (None, access.writes)

    def _keep_best(self, cuts: Iterable[_Cut | None]) -> bool:
        found = sorted(filter(None, cuts), key=lambda cut: cut.share)[:4]
        self.cuts = found or self.cuts
        return bool(found)

    def _join(self, task: Task) -> bool:
        """A task joins if that leaves enough tiles, or about as many as there would be apart."""
        if len(self.cuts[0].tasks) == _MAX_TASKS or 0 in task.dims:
            return False
        best = self.cuts[0]
        alone = (_extend(_Cut(), task, dim) for dim in _divisible_dims(task) if task.work >= PARALLEL_WORK)
        own_share = min([cut.share for cut in alone if cut], default=1.0)
        finest = (best.share * best.work + own_share * task.work) / (best.work + task.work)
        extended = (_extend(cut, *candidate) for cut in self.cuts for candidate in _candidates(cut, task))
        return self._keep_best(cut for cut in extended if cut and cut.share <= max(1 / 8, _COARSER * finest))

    def close(self) -> None:
        if self.cuts:
            # Of the cuts that are fine enough, the outermost has the longest runs of memory.
            self._cut(min(self.cuts, key=lambda cut: (max(cut.share, 4 * cut.ideal_share), cut.dims)))
        self.kernels += [Kernel([task]) for task in self.waiting]
        self.cuts, self.waiting, self.waiting_buffers = [], [], {}

    def _cut(self, cut: _Cut) -> None:
        tasks, units = list(cut.tasks), cut.units_per_tile
        tile_count = -(-cut.units // units)
        self.kernels.append(Kernel(tasks, tile_count))
        if tile_count == 1:
            return
        for task, dim in zip(tasks, cut.dims, strict=True):
            task.tiled_dim, task.tile_length = dim, task.dims[dim] // cut.units * units
            for access in task.accesses:
                access.tile_step = access.strides[dim] * task.tile_length
        self._keep_local(tasks, cut, units)
        for task in tasks:
            self._split_folds(task, tile_count)

    def _keep_local(self, tasks: list[Task], cut: _Cut, units: int) -> None:
        accesses: dict[Buffer, list[Access]] = {}
        for task in tasks:
            for access in task.accesses:
                accesses.setdefault(access.buffer, []).append(access)
        for buffer, own in accesses.items():
            period = cut.buffers[buffer][0]
            if (
                period
                and buffer.is_temporary
                and len(own) == self.access_counts[buffer]
                and buffer.size % period == 0
            ):
                local_period = period // cut.units * units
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
