"""Writes a sweep as instructions for the block interpreter.

A block is some rows and columns of the last two dims. Loops need it contiguous, so an operand that
is not gets copied into a register; one that is, or is a scalar, is read and written where it lies.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, NamedTuple

from megaops import _native
from megaops.compiler.cpu.inner_loops import CHECK, COPY, DOT, LOOP, elementwise_loop, fold_loop
from megaops.compiler.cpu.memory_plan import aligned
from megaops.compiler.cpu.tasks import Access, Operation, Store, Task
from megaops.core.node import DType, Fault, Origin

# Measured on Zen 3 (32 KiB of L1): the size of one register.
# Smaller ones lose more to dispatch than they gain in L1.
_BLOCK_BYTES = 8192
# From this length on, a row is long enough to be a block by itself if that saves a copy.
_LONG_ROW = 96
# Beside a transposed operand, the others are still best read in long rows, though the block outgrows L1.
# That was 1.3 to 1.7 times as fast on Zen 3, but a long chain of loops would lose more than it gains.
_TURNED_COLUMNS, _FEW_OPERATIONS = 2048, 8
# How many repeated rows keep a register of their own, so that they are copied once for each tile.
_MAX_LASTING = 4
# For dots that need no register. A second dot of the same rows still finds them in L2.
_DOT_ROWS, _DOT_COLUMNS = 8, 8192


class SweepCode(NamedTuple):
    description: tuple[Any, ...]
    scratch_end: int
    may_raise: bool


def is_flat(access: Access, cols: int) -> bool:
    row, col = access.strides[-2:]
    return col in (0, 1) and row == col * cols


def _block_shape(task: Task, rows: int, cols: int, itemsize: int, takes_strides: bool) -> tuple[int, int]:
    capacity = _BLOCK_BYTES // itemsize
    if task.is_dots and all(access.strides[-1] in (0, 1) for access in task.accesses):
        return min(rows, _DOT_ROWS * max(capacity // cols, 1)), min(cols, _DOT_COLUMNS)
    if (
        rows >= 8
        and cols >= 32
        and any(a.strides[-2] == 1 and abs(a.strides[-1]) >= 16 for a in task.accesses)
    ):
        folds = any(store.fold for store in task.stores)
        if (takes_strides and not folds) or len(task.operations) <= _FEW_OPERATIONS:
            return min(rows, 16), -(-cols // -(-cols // _TURNED_COLUMNS))
        return min(rows, 32), min(cols, max(capacity // 32, 1))
    if cols > capacity:
        pieces = max(round(cols / capacity), 1)
        return 1, min(-(-cols // (16 * pieces)) * 16, cols)
    folded = {store.access for store in task.stores if store.fold}
    if (
        cols >= _LONG_ROW
        and not takes_strides
        and not all(is_flat(a, cols) for i, a in enumerate(task.accesses) if i not in folded)
    ):
        return 1, cols
    return min(rows, capacity // cols), cols


class SweepWriter:
    """Registers go from `scratch_start` on. Each check adds to `faults`."""

    def __init__(self, task: Task, scratch_start: int, faults: list[tuple[Origin, Fault]], isa: str) -> None:
        self.task, self.faults, self.isa = task, faults, isa
        self.dtypes: list[DType] = [access.buffer.dtype for access in task.accesses]
        self.dtypes += [line.function.results[line.function.pick] for line in task.operations]
        *_, rows, self.cols = task.tile_dims
        sources = [
            dtype
            for dtype, access in zip(self.dtypes, task.accesses, strict=False)
            if any(access.strides[-2:])
        ]
        widest = max([4, *(dtype.itemsize for dtype in sources + self.dtypes[len(task.accesses) :])])
        self.block_rows, self.block_cols = _block_shape(task, rows, self.cols, widest, self.takes_strides())
        self.scratch_end = scratch_start
        self.registers: list[int] = []
        self.sizes: dict[int, int] = {}
        self.free: dict[int, list[int]] = {}
        self.instructions: list[tuple[Any, ...]] = []
        self.setup: list[tuple[Any, ...]] = []
        self.may_raise = False
        # Where each value is now: an operand or a register, with its step.
        self.places: dict[int, tuple[int, int]] = {}
        self.uses = Counter([arg for line in task.operations for arg in line.args])
        self.uses.update([store.value for store in task.stores])
        self.uses.update([store.factor for store in task.stores if store.factor is not None])

    def takes_strides(self) -> bool:
        """Whether every loop can walk rows that are not back to back."""
        return False

    def direct_step(self, number: int) -> int | None:
        """The step with which a loop can use an operand where it lies, if it can."""
        access = self.task.accesses[number]
        col = access.strides[-1]
        if self.block_rows == 1:
            usable = col in (0, 1)
        else:
            # The last tile may have fewer columns, and then rows are no longer back to back.
            whole_rows = self.block_cols == self.cols == self.task.dims[-1]
            usable = (whole_rows or not col) and is_flat(access, self.cols)
        return col * self.dtypes[number].itemsize if usable else None

    def new_register(self, itemsize: int, lasting: bool = False) -> int:
        """A `lasting` one never holds anything else."""
        if not lasting and (free := self.free.get(itemsize)):
            return free.pop()
        register = len(self.task.accesses) + len(self.registers)
        self.registers.append(self.scratch_end)
        if not lasting:
            self.sizes[register] = itemsize
        self.scratch_end += aligned(self.block_rows * self.block_cols * itemsize)
        return register

    def copy(self, target: int, source: int, itemsize: int) -> None:
        address = _native.find_copy(itemsize, self.isa)
        self.instructions.append((COPY, address, 0, (target, source), (itemsize, itemsize)))

    def fetch(self, value: int, contiguous: bool = False) -> tuple[int, int]:
        place = self.places.get(value)
        if place is None and (step := self.direct_step(value)) is not None:
            place = (value, step)
        if place is None or (contiguous and not place[1]):
            place = self.to_register(value)
        return place

    def repeats_in_every_block(self, value: int) -> bool:
        task = self.task
        if value >= len(task.accesses) or len(self.setup) == _MAX_LASTING:
            return False
        access = task.accesses[value]
        return (
            not access.strides[-2]
            and self.block_cols == self.cols
            and 1 < self.block_rows < task.tile_dims[-2]
            and not any(other.writes and other.buffer is access.buffer for other in task.accesses)
        )

    def to_register(self, value: int) -> tuple[int, int]:
        itemsize, lasting = self.dtypes[value].itemsize, self.repeats_in_every_block(value)
        self.places[value] = place = (self.new_register(itemsize, lasting), itemsize)
        self.copy(place[0], value, itemsize)
        if lasting:
            self.setup.append(self.instructions.pop())
        return place

    def release(self, value: int) -> None:
        self.uses[value] -= 1
        if not self.uses[value] and (register := self.places.get(value, (0, 0))[0]) in self.sizes:
            self.free.setdefault(self.sizes[register], []).append(register)

    def line(self, number: int) -> Operation:
        return self.task.operations[number - len(self.task.accesses)]

    def destination(self, number: int, stores: list[Store]) -> tuple[int, int]:
        """Where to compute a value: straight into an operand that it is stored to, or else a register."""
        itemsize = self.dtypes[number].itemsize
        for store in stores:
            if store.value == number and not store.fold and self.direct_step(store.access):
                return store.access, itemsize
        return self.new_register(itemsize), itemsize

    def schedule(self) -> list[list[int]]:
        """The operations in order, in units that are one instruction each."""
        return [[number] for number in range(len(self.task.accesses), len(self.dtypes))]

    def run(self, unit: list[int], stores: list[Store]) -> list[Store]:
        """Computes a unit's values. Returns those of their `stores` that are still to be made."""
        (number,) = unit
        line = self.line(number)
        function = line.function
        if function.name == "check":
            ok, step = self.fetch(line.args[1])
            self.instructions.append((CHECK, len(self.faults), 0, (ok,), (step,)))
            assert function.fault is not None
            self.faults.append((line.origin, function.fault))
            self.release(line.args[1])
            # The value passes through as a copy, which a cast to its own dtype is.
            function, line = function._replace(name="cast", fault=None), line._replace(args=line.args[:1])
        places = [self.fetch(arg) for arg in line.args]
        single = len(function.results) == 1
        if single:
            # A loop may write over an input of the same item size.
            for arg in line.args:
                self.release(arg)
        results = [
            self.destination(number, stores)
            if pick == function.pick
            else (self.new_register(dtype.itemsize), dtype.itemsize)
            for pick, dtype in enumerate(function.results)
        ]
        dtypes = tuple([self.dtypes[arg] for arg in line.args])
        loop = elementwise_loop(function, dtypes, self.isa)  # type: ignore[arg-type]
        self.may_raise |= loop.may_raise
        if loop.may_raise:
            self.instructions.append((LOOP, _native.find_routine("clear_flags"), 0, (), ()))
        self.instructions.append((LOOP, loop.address, loop.data, *zip(*places, *results, strict=True)))
        self.places[number] = results.pop(function.pick)
        if not single:
            for arg in line.args:
                self.release(arg)
            for register, itemsize in results:
                self.free.setdefault(itemsize, []).append(register)
        return stores

    def store(self, store: Store) -> None:
        if store.factor is not None:
            return self.dot(store)
        dtype = self.dtypes[store.value]
        if store.fold:
            in_rows = (
                store.value < len(self.task.accesses) and self.task.accesses[store.value].strides[-1] == 1
            )
            source = store.value if in_rows else self.fetch(store.value, contiguous=True)[0]
            total = self.dtypes[store.access]
            opcode, loop = fold_loop(store.fold, dtype, total, self.isa)
            self.may_raise |= loop.may_raise
            self.instructions.append(
                (opcode, *loop[:2], (store.access, source), (total.itemsize, dtype.itemsize))
            )
        elif (source := self.places.get(store.value, (store.value, 0))[0]) != store.access:
            self.copy(store.access, source, dtype.itemsize)
        self.release(store.value)

    def dot(self, store: Store) -> None:
        assert store.factor is not None
        accesses, itemsize = self.task.accesses, self.dtypes[store.value].itemsize
        x, y = (
            value if accesses[value].strides[-1] in (0, 1) else self.fetch(value, contiguous=True)[0]
            for value in (store.value, store.factor)
        )
        address = _native.find_dot(itemsize, self.isa)
        self.instructions.append((DOT, address, 0, (store.access, x, y), (8, itemsize, itemsize)))

    def calls_per_tile(self) -> int:
        *outer, rows, cols = self.task.tile_dims
        return (
            len(self.instructions)
            * math.prod(outer)
            * -(-rows // self.block_rows)
            * -(-cols // self.block_cols)
        )

    def write(self) -> SweepCode:
        task = self.task
        first = len(task.accesses)
        read = {access.buffer for access in task.accesses if not access.writes}
        # What overwrites an operand waits until everything has been read.
        late = [store for store in task.stores if task.accesses[store.access].buffer in read]
        overwritten = {task.accesses[store.access].buffer for store in late}
        for store in late:
            if store.value < first and task.accesses[store.value].buffer in overwritten:
                self.to_register(store.value)
        units = self.schedule()
        if units and all(store.value in units[-1] for store in late):
            late = []
        stores: dict[int, list[Store]] = {}
        for store in task.stores:
            if store not in late:
                stores.setdefault(max(store.value, first - 1), []).append(store)
        for store in stores.get(first - 1, ()):
            self.store(store)
        for unit in units:
            for store in self.run(unit, [store for number in unit for store in stores.get(number, ())]):
                self.store(store)
        for store in late:
            self.store(store)
        description = (
            self.block_rows,
            self.block_cols,
            self.registers,
            len(self.setup),
            self.setup + self.instructions,
        )
        return SweepCode(description, self.scratch_end, self.may_raise)
