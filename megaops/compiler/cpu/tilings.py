"""The ways to cut a group of tasks into tiles that do not need one another.

Tasks see memory through different dims, so a tiling is described by its *period* in each buffer: tile
t of n holds the elements whose offset, modulo the period, falls in the t-th n-th of it.

Only shapes decide the tiles, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from megaops.compiler.cpu.tasks import Access, Buffer, Task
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


class Tiling(NamedTuple):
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
        # Loops take up to four rows at once.
        units += -units % 4 if units > 4 and tile_count >= 32 else 0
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


def divisible_dims(task: Task) -> list[int]:
    routine, rank = task.routine, task.batch_rank
    if routine is None:
        return [dim for dim in range(rank) if task.dims[dim] > 1]
    dims = (
        [] if routine.threaded else [*range(rank), *(rank + division.axis for division in routine.divisions)]
    )
    return [
        dim
        for dim in dict.fromkeys(dims)
        if task.dims[dim] > 1 and all(a.strides[dim] for a in task.accesses if a.writes)
    ]


def elements_of(task: Task) -> int:
    if task.routine is None:
        return size_of(task.dims)
    return max(access.extent(task.dims) for access in task.accesses if access.writes or task.routine.target)


def _division(task: Task, dim: int) -> Division | None:
    divisions = task.routine.divisions if task.routine else ()
    return next((division for division in divisions if task.batch_rank + division.axis == dim), None)


def _least_share(task: Task, dim: int, local: Mapping[Buffer, Any]) -> float:
    """The smallest part of `dim` that makes an efficient tile. What is in `local` is in cache already."""
    dims, elements, share = task.dims, elements_of(task), 0.0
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


def extend(tiling: Tiling, task: Task, dim: int) -> Tiling | None:
    """`tiling` with one more task, or None if a tile of it would need what another tile writes."""
    buffers = dict(tiling.buffers)
    for access in task.accesses:
        period = _period(access, task.dims, dim)
        known, written = buffers.get(access.buffer, (period, False))
        if (
            access.buffer in tiling.buffers
            and (written or access.writes)
            and (period is None or period != known)
        ):
            return None
        buffers[access.buffer] = (period if period == known else None, written or access.writes)
    granule = (_division(task, dim) or Division(dim)).granule
    return Tiling(
        math.gcd(tiling.units, task.dims[dim] // granule),
        (*tiling.tasks, task),
        (*tiling.dims, dim),
        buffers,
        max(tiling.elements, elements_of(task)),
        tiling.work + task.work,
        max(tiling.least_share, _least_share(task, dim, tiling.buffers)),
    )


def candidates(tiling: Tiling, task: Task) -> Iterator[tuple[Task, int]]:
    """The task's dims. Also, where it runs flat over rows whose columns are being cut, those columns."""
    yield from ((task, dim) for dim in divisible_dims(task))
    for access in task.accesses if task.routine is None else ():
        period, written = tiling.buffers.get(access.buffer, (None, False))
        if (
            written
            and period
            and access.strides[-1] == 1
            and period < task.dims[-1]
            and not task.dims[-1] % period
        ):
            yield task.in_rows_of(period), len(task.dims)
            return


def outermost(tiling: Tiling, task: Task) -> Iterator[tuple[Task, int]]:
    """The task's first dim, if the task before it is cut along its own first."""
    if tiling.dims[-1] == divisible_dims(tiling.tasks[-1])[0]:
        yield from ((task, dim) for dim in divisible_dims(task)[:1])


def is_large(task: Task) -> bool:
    return elements_of(task) > _TILE_ELEMENTS or task.work >= PARALLEL_WORK


def spans_tiles(access: Access, task: Task) -> bool:
    return access.extent(task.dims) > _TILE_ELEMENTS
