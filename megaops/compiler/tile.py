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
from typing import NamedTuple

from megaops.compiler.tasks import SCRATCH, Access, Buffer, Kernel, Task, moving_task
from megaops.core import size_of
from megaops.core.routines import Division

# A task with less work than this, about 20 microseconds, is not worth waking a thread for.
PARALLEL_WORK = 300_000
_TILE_ELEMENTS = 16384
# A tile's pieces of a large array should be this long, or the prefetcher loses track.
_MIN_RUN_BYTES = 1024
_MAX_PARTIALS = 256
# A tile with accumulators of its own should fold this many elements into each.
_ELEMENTS_PER_PARTIAL = 32
_MAX_TASKS = 48


class _Cut(NamedTuple):
    """One way to tile a group of tasks together: into whole numbers of `1 / units` of a dim of each."""

    units: int
    dims: tuple[int, ...]
    # For each buffer: its period, or None if tiles overlap in it; and whether it is written.
    buffers: dict[Buffer, tuple[int | None, bool]]
    elements: int
    least_share: float

    def units_per_tile(self) -> int:
        share = max(self.least_share, _TILE_ELEMENTS / self.elements)
        tile_count = -(-self.units // max(math.ceil(share * self.units), 1))
        # An even number of equal tiles keeps two threads level.
        return -(-self.units // (tile_count + (tile_count % 2 if 1 < tile_count < self.units else 0)))

    def tile_elements(self) -> float:
        return self.elements * self.units_per_tile() / self.units

    def is_good(self) -> bool:
        share = self.units_per_tile() / self.units
        return share <= 1 / 8 or self.tile_elements() <= _TILE_ELEMENTS * (8 if share <= 0.5 else 1)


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


def _least_share(task: Task, dim: int) -> float:
    """The smallest part of `dim` that makes an efficient tile."""
    dims, elements, share = task.dims, _elements(task), 0.0
    if (division := _division(task, dim)) is not None:
        return min(division.least / dims[dim], 1.0)
    for access in task.accesses:
        step = abs(access.strides[dim])
        if access.writes and not step:
            share = max(share, 1 / _MAX_PARTIALS, _ELEMENTS_PER_PARTIAL * access.extent(dims) / elements)
        elif step and max(map(abs, access.strides)) > step and access.extent(dims) > _TILE_ELEMENTS:
            share = max(share, _MIN_RUN_BYTES / (step * dims[dim] * access.buffer.dtype.itemsize))
    return min(share, 1.0)


def _extend(cut: _Cut | None, task: Task, dim: int) -> _Cut | None:
    """`cut` with one more task, or None if a tile of it would need what another tile writes."""
    buffers = dict(cut.buffers) if cut else {}
    for access in task.accesses:
        period = _period(access, task.dims, dim)
        known, written = buffers.get(access.buffer, (period, False))
        if (
            cut
            and access.buffer in cut.buffers
            and (written or access.writes)
            and (period is None or period != known)
        ):
            return None
        buffers[access.buffer] = (period if period == known else None, written or access.writes)
    units, dims, _, elements, share = cut or (0, (), None, 0, 0.0)
    granule = (_division(task, dim) or Division(dim)).granule
    units, elements = math.gcd(units, task.dims[dim] // granule), max(elements, _elements(task))
    return _Cut(units, (*dims, dim), buffers, elements, max(share, _least_share(task, dim)))


def _shrink(access: Access, period: int, local_period: int) -> None:
    whole, part = divmod(access.offset, period)
    access.offset, access.tile_step = whole * local_period + part, 0
    access.strides = [
        stride if stride % period else stride // period * local_period for stride in access.strides
    ]


class _Tiler:
    def __init__(self, tasks: list[Task]) -> None:
        self.access_counts = Counter(access.buffer for task in tasks for access in task.accesses)
        self.kernels: list[Kernel] = []
        self.group: list[Task] = []
        self.cuts: list[_Cut] = []

    def add(self, task: Task, may_join: bool) -> None:
        large = _elements(task) > _TILE_ELEMENTS or task.work >= PARALLEL_WORK
        if self.group:
            buffers = self.cuts[0].buffers
            shared = [access for access in task.accesses if access.buffer in buffers]
            depends = any(access.writes or buffers[access.buffer][1] for access in shared)
            related = depends or any(access.extent(task.dims) > _TILE_ELEMENTS for access in shared)
            if may_join and related and self._join(task):
                return
            if depends or large:
                self.close()
        # A small task that does not depend on the open group runs ahead of it.
        if (
            large
            and 0 not in task.dims
            and (cuts := [_extend(None, task, dim) for dim in _divisible_dims(task)])
        ):
            self.group, self.cuts = [task], [cut for cut in cuts if cut]
        else:
            self.kernels.append(Kernel([task]))

    def _join(self, task: Task) -> bool:
        if len(self.group) == _MAX_TASKS or 0 in task.dims:
            return False
        extended = (_extend(cut, task, dim) for cut in self.cuts for dim in _divisible_dims(task))
        cuts = [cut for cut in extended if cut and cut.is_good()]
        if cuts:
            self.group.append(task)
            self.cuts = sorted(cuts, key=_Cut.tile_elements)[:4]
        return bool(cuts)

    def close(self) -> None:
        if not self.group:
            return
        tasks, self.group = self.group, []
        cut = min(self.cuts, key=lambda cut: (max(cut.tile_elements(), 4 * _TILE_ELEMENTS), cut.dims))
        if cut.elements <= _TILE_ELEMENTS * 8:
            # Little data can still be much work, which the threads should share.
            cut = cut._replace(elements=max(cut.elements, int(sum(task.work for task in tasks)) // 16))
        units = cut.units_per_tile()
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
