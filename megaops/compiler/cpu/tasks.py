"""What the compiler's last passes work on: loops with real strides over real buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops.core import Node, size_of
from megaops.core.node import DType, Function, Origin
from megaops.core.routines import Routine

# The executor's slots. Inputs, and then outputs, start at FIRST_ARRAY.
ARENA, SCRATCH, FIRST_ARRAY = 1, 2, 3


class Buffer:
    """Memory for `size` elements. `place` is a slot, or a constant's array; `start` is in bytes."""

    __slots__ = ("dtype", "node", "place", "size", "start", "strides")

    def __init__(
        self, dtype: DType, size: int, place: Any = ARENA, strides: Sequence[int] | None = None
    ) -> None:
        self.dtype, self.size, self.place, self.strides = dtype, size, place, strides
        self.start = 0
        # The value that it holds, for reports.
        self.node: Node | None = None

    @property
    def is_temporary(self) -> bool:
        return self.place is ARENA

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access:
    """An operand: a buffer seen along a task's dims. All distances are in elements."""

    __slots__ = ("buffer", "offset", "strides", "tile_step", "writes")

    def __init__(self, buffer: Buffer, offset: int, strides: list[int], writes: bool = False) -> None:
        self.buffer, self.offset, self.strides, self.writes = buffer, offset, strides, writes
        self.tile_step = 0

    def extent(self, dims: Sequence[int]) -> int:
        """How many different elements it touches."""
        return size_of([n for n, stride in zip(dims, self.strides, strict=True) if stride])


class Operation(NamedTuple):
    """One line of a sweep. Values are numbered: first the task's accesses, then these lines."""

    function: Function
    args: tuple[int, ...]
    origin: Origin


class Store(NamedTuple):
    access: int
    value: int
    fold: np.ufunc | None = None
    # If set, what is added up is the product of `value` and this one. Both are loads.
    factor: int | None = None


class Task:
    """A sweep (`operations` and `stores`) or a `routine`, whose dims are its batch and its lengths."""

    __slots__ = (
        "accesses",
        "cost",
        "dims",
        "operations",
        "origin",
        "routine",
        "stores",
        "tile_length",
        "tiled_dim",
    )

    def __init__(self, dims: list[int], accesses: list[Access], origin: Origin) -> None:
        self.dims, self.accesses, self.origin = dims, accesses, origin
        self.operations: list[Operation] = []
        self.stores: list[Store] = []
        self.routine: Routine | None = None
        # For each point, in simple vector operations on 4-byte elements.
        self.cost = 2.0
        self.tiled_dim, self.tile_length = 0, dims[0]

    @property
    def work(self) -> float:
        return size_of(self.dims) * self.cost

    @property
    def is_dots(self) -> bool:
        """If so, it has no operations, and every store has a factor."""
        return any(store.factor is not None for store in self.stores)

    @property
    def ufuncs(self) -> list[np.ufunc | None]:
        """Those whose elementwise loops it may call."""
        lines = [*(line.function.ufunc for line in self.operations), *(store.fold for store in self.stores)]
        return [self.routine.combine] if self.routine else lines

    @property
    def tile_dims(self) -> list[int]:
        dims = self.dims.copy()
        dims[self.tiled_dim] = self.tile_length
        return dims

    @property
    def batch_rank(self) -> int:
        return len(self.dims) - (len(self.routine.lengths) if self.routine else 0)

    def in_rows_of(self, length: int) -> Task:
        """The same sweep, with its last dim split in two."""
        accesses = [
            Access(a.buffer, a.offset, [*a.strides[:-1], a.strides[-1] * length, a.strides[-1]], a.writes)
            for a in self.accesses
        ]
        task = Task([*self.dims[:-1], self.dims[-1] // length, length], accesses, self.origin)
        task.operations, task.stores, task.cost = self.operations, self.stores, self.cost
        return task


class Kernel(NamedTuple):
    """Tasks that run together, tile by tile."""

    tasks: list[Task]
    tile_count: int = 1


def collapse(dims: Sequence[int], accesses: Sequence[Access], order: Sequence[int]) -> list[list[int]]:
    """Splits `order` into runs of dims that every access walks as if they were one."""
    runs: list[list[int]] = []
    for dim in order:
        if runs and all(a.strides[runs[-1][-1]] == a.strides[dim] * dims[dim] for a in accesses):
            runs[-1].append(dim)
        else:
            runs.append([dim])
    return runs


def apply_runs(
    dims: Sequence[int], accesses: Sequence[Access], runs: list[list[int]], rank: int
) -> list[int]:
    """Gives the accesses one stride for each run, padded to at least `rank`. Returns the new dims."""
    padding = max(rank - len(runs), 0)
    for access in accesses:
        access.strides = [0] * padding + [access.strides[run[-1]] for run in runs]
    return [1] * padding + [size_of([dims[dim] for dim in run]) for run in runs]


def moving_task(
    dims: list[int], target: Access, source: Access, origin: Origin, fold: np.ufunc | None = None
) -> Task:
    accesses = [source, target]
    runs = collapse(dims, accesses, [dim for dim, n in enumerate(dims) if n != 1])
    task = Task(apply_runs(dims, accesses, runs, 2), accesses, origin)
    task.stores.append(Store(1, 0, fold))
    return task
