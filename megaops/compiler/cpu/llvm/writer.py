"""Writes a sweep with machine code: each stretch of arithmetic is the body of one compiled loop.

A loop body takes in our own maths functions. Others stay calls, so `a * sin(b * x + c) + d` is a body, a call
and a body. Rows that are apart or repeat are read where they lie. Folds stay the interpreter's, and
take their terms in its order, which decides their bits.
"""

from __future__ import annotations

from megaops.compiler.cpu.inner_loops import LOOP, has_fma, is_numpys
from megaops.compiler.cpu.instructions import SweepWriter, is_flat
from megaops.compiler.cpu.llvm import maths
from megaops.compiler.cpu.llvm.ir import OPERAND, REGISTER, SCALAR, Line, LoopBody
from megaops.compiler.cpu.llvm.jit import Batch
from megaops.compiler.cpu.llvm.values import VECTOR_BYTES, can_compile
from megaops.compiler.cpu.tasks import Store, Task
from megaops.core.node import Fault, Origin

# Each line brings at most three inputs and an output, and a loop has at most 72 arguments.
_MAX_LINES, _MAX_ARGUMENTS = 96, 64
# In a small sweep, a loop body must save this many loop calls to be worth compiling.
_SMALL_WORK, _LINES_IF_SMALL = 5000, 2
# Shorter rows are copied together, as too much of each would be left for the scalar loop.
_MIN_ROW_VECTORS = 2
# Measured on Zen 3: from this many bytes in a sweep, non-temporal stores gain a quarter. Below, they lose
# more.
_STREAMED_BYTES = 60 << 20


class CompilingWriter(SweepWriter):
    def __init__(
        self, task: Task, scratch_start: int, faults: list[tuple[Origin, Fault]], isa: str, batch: Batch
    ) -> None:
        self.batch, self.is_small = batch, task.work < _SMALL_WORK
        super().__init__(task, scratch_start, faults, isa)

    def code(self, number: int) -> str:
        return self.dtypes[number].str[1:]

    def is_maths(self, number: int) -> bool:
        return (self.line(number).function.name, self.code(number)) in maths.FUNCTIONS

    def compiles(self, number: int) -> bool:
        function, args, _ = self.line(number)
        if function.ufunc is not None and not is_numpys(function.ufunc):
            return False
        if self.is_maths(number):
            return not self.is_small
        return can_compile(function.name, [*map(self.code, args)], self.code(number))

    def depends_on_blocks(self, store: Store) -> bool:
        """Whether it is a fold whose bits could change with the number of rows in a block."""
        total, (row, col) = self.dtypes[store.access], self.task.accesses[store.access].strides[-2:]
        if not store.fold or total.kind not in "fc":
            return False
        goes_row_by_row = col and store.factor is None and total == self.dtypes[store.value]
        return total.kind == "c" or not (row or goes_row_by_row)

    def takes_strides(self) -> bool:
        numbers = range(len(self.task.accesses), len(self.dtypes))
        if any(map(self.depends_on_blocks, self.task.stores)):
            return False
        return self.batch.has_room and not self.is_small and all(map(self.compiles, numbers))

    def schedule(self) -> list[list[int]]:
        """Arithmetic has even phases and calls odd ones. Each line goes as late as it can, which keeps it
        beside its uses, and so out of memory.
        """
        numbers = range(len(self.task.accesses), len(self.dtypes))
        if not self.batch.has_room:
            return super().schedule()
        parity = {number: int(not self.compiles(number)) for number in numbers}
        phases: dict[int, int] = {}
        for number in numbers:
            earliest = max([phases.get(arg, 0) for arg in self.line(number).args])
            phases[number] = earliest + (earliest + parity[number]) % 2
        latest: dict[int, int] = {}
        for number in reversed(numbers):
            if not parity[number] and number in latest:
                phases[number] = latest[number] - latest[number] % 2
            for arg in self.line(number).args:
                latest[arg] = min(latest.get(arg, phases[number]), phases[number])
        units: list[list[int]] = []
        touched: set[int] = set()
        for number in sorted(numbers, key=phases.__getitem__):
            last = (
                units[-1] if units and not parity[number] and phases[units[-1][0]] == phases[number] else None
            )
            if (
                last is None
                or len(last) == _MAX_LINES
                or self.argument_count(last, touched) + 5 > _MAX_ARGUMENTS
            ):
                units.append(last := [])
                touched = set()
            last.append(number)
            touched.update(self.line(number).args)
        least = _LINES_IF_SMALL if self.is_small else 1
        return [
            part
            for unit in units
            for part in ([unit] if len(unit) >= least else [[number] for number in unit])
        ]

    def argument_count(self, unit: list[int], touched: set[int]) -> int:
        """At most: its inputs, and an output for each line."""
        return len(touched.difference(unit)) + sum(
            self.uses[number] > 1 or number not in touched for number in unit
        )

    def row_step(self, number: int) -> int:
        return self.task.accesses[number].strides[-2] * self.dtypes[number].itemsize

    def needs_rows(self, number: int) -> bool:
        """Whether it is an operand that only a loop over rows could use where it lies."""
        if number >= len(self.task.accesses) or self.task.dims[-2] == 1:
            return False
        access = self.task.accesses[number]
        return access.strides[-1] in (0, 1) and not (
            is_flat(access, self.cols) and self.direct_step(number) is not None
        )

    def argument(self, place: tuple[int, int], by_rows: bool) -> tuple[int, int, int]:
        """An operand or a register with its step along a row, as a body takes it: place, step and kind."""
        number, step = place
        if not by_rows:
            return number, step, OPERAND if step else SCALAR
        if number >= len(self.task.accesses):
            return number, step, REGISTER
        return number, self.row_step(number), OPERAND if step else SCALAR

    def source(self, value: int, by_rows: bool) -> tuple[int, int]:
        if by_rows and value not in self.places and self.needs_rows(value):
            return value, self.task.accesses[value].strides[-1]
        return self.fetch(value)

    def target(self, number: int, stores: list[Store], by_rows: bool) -> tuple[int, int]:
        for store in stores if by_rows and self.uses[number] == 1 else ():
            if store.value == number and not store.fold and self.task.accesses[store.access].strides[-1] == 1:
                return store.access, 1
        return self.destination(number, stores)

    def bypasses_cache(self, value: int) -> bool:
        """Whether it is stored to memory that the cache could not keep.

        That saves reading the old contents.
        """
        accesses, (place, _) = self.task.accesses, self.places[value]
        buffer = accesses[place].buffer if place < len(accesses) else None
        return (
            buffer is not None
            and buffer.nbytes >= _STREAMED_BYTES // 8
            and self.uses[value] == 1
            and self.dtypes[value].itemsize >= 4
            and sum(access.buffer is buffer for access in accesses) == 1
            and sum(other.nbytes for other in {access.buffer for access in accesses}) >= _STREAMED_BYTES
        )

    def run(self, unit: list[int], stores: list[Store]) -> list[Store]:
        if not self.compiles(unit[0]) or (not self.batch.has_room and len(unit) == 1):
            return super().run(unit, stores)
        lines = [self.line(number) for number in unit]
        inputs = list(dict.fromkeys(arg for line in lines for arg in line.args if arg not in unit))
        vectors = [v for v in inputs if v >= len(self.task.accesses) or self.task.accesses[v].strides[-1]]
        lanes = VECTOR_BYTES[self.isa] // max(4, *(self.dtypes[value].itemsize for value in vectors + unit))
        may_walk_rows = self.block_cols >= _MIN_ROW_VECTORS * lanes
        operands = [*inputs, *(store.access for store in stores if not store.fold)]
        by_rows = may_walk_rows and any(map(self.needs_rows, operands))
        if len(unit) == 1 and (self.is_small or not (by_rows and self.block_rows > 1)):
            return super().run(unit, stores)

        sources = [self.argument(self.source(value, by_rows), by_rows) for value in inputs]
        for value in (arg for line in lines for arg in line.args):
            self.release(value)
        outputs = [number for number in unit if self.uses[number]]
        self.places.update([(number, self.target(number, stores, by_rows)) for number in outputs])
        targets = [self.argument(self.places[number], by_rows) for number in outputs]
        local = {value: position for position, value in enumerate([*inputs, *unit])}
        streamed = tuple(
            position for position, number in enumerate(outputs, len(inputs)) if self.bypasses_cache(number)
        )
        body = LoopBody(
            tuple((self.code(value), kind) for value, (_, _, kind) in zip(inputs, sources, strict=True)),
            tuple(
                Line(line.function.name, self.code(number), tuple(local[arg] for arg in line.args))
                for number, line in zip(unit, lines, strict=True)
            ),
            tuple((local[number], kind) for number, (_, _, kind) in zip(outputs, targets, strict=True)),
            lanes,
            # Several vectors a step hide the latency of a polynomial, and a short loop's overhead.
            4 if any(map(self.is_maths, unit)) else 2 if len(unit) <= 8 or streamed else 1,
            by_rows,
            has_fma(self.isa),
            streamed,
        )
        places, steps, _ = zip(*sources, *targets, strict=True)
        self.instructions.append((LOOP, self.batch.address_of(body), 0, places, steps))
        return stores
