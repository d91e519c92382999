"""Level 3's way to write a sweep: runs of arithmetic become one compiled loop each.

Maths functions stay calls of the runtime's loops, so `0.5 * x * (1 + tanh(a * x + b))` is a run, a call
and a run. A sum along the rows of a run's value is kept in registers too.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops.compiler.blocks import SweepWriter
from megaops.compiler.jit import Batch
from megaops.compiler.llvm_ir import Line, Run, can_compile
from megaops.compiler.loops import LOOP
from megaops.compiler.tasks import Store, Task
from megaops.core.node import Fault

_VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64}
# Each line brings at most three inputs and an output, and a loop has at most 72 arguments.
_MAX_LINES, _MAX_ARGUMENTS = 96, 64
# In a small sweep, a run must save this many loop calls to be worth compiling.
_SMALL_WORK, _LINES_IF_SMALL = 20_000, 4


class CompilingWriter(SweepWriter):
    def __init__(self, task: Task, scratch_start: int, faults: list[tuple[Any, Fault]], batch: Batch) -> None:
        super().__init__(task, scratch_start, faults)
        self.batch = batch
        self.codes = [dtype.str[1:] for dtype in self.dtypes]

    def compiles(self, number: int) -> bool:
        function, args, _ = self.line(number)
        is_standard = function.ufunc is None or getattr(np, function.name, None) is function.ufunc
        return is_standard and can_compile(
            function.name, [self.codes[arg] for arg in args], self.codes[number]
        )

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
        least = _LINES_IF_SMALL if self.task.work < _SMALL_WORK else 1
        return [
            part
            for unit in units
            for part in ([unit] if len(unit) >= least else [[number] for number in unit])
        ]

    def argument_count(self, unit: list[int], touched: set[int]) -> int:
        """At most: its inputs, and an output and a sum for each line."""
        return (
            len(touched.difference(unit))
            + sum(self.uses[number] > 1 or number not in touched for number in unit) * 2
        )

    def sums_in_registers(self, store: Store) -> bool:
        row, col = self.task.accesses[store.access].strides[-2:]
        one_total = not col and (self.block_rows == 1 or not row)
        return store.fold is np.add and one_total and self.codes[store.value] in ("f4", "f8")

    def run(self, unit: list[int], stores: list[Store]) -> list[Store]:
        sums = [store for store in stores if self.sums_in_registers(store)][:4]
        if len(unit) == 1 and not (sums and self.compiles(unit[0]) and self.task.work >= _SMALL_WORK):
            return super().run(unit, stores)
        lines = [self.line(number) for number in unit]
        inputs = list(dict.fromkeys(arg for line in lines for arg in line.args if arg not in unit))
        places = [self.fetch(value) for value in inputs]
        for value in (*(arg for line in lines for arg in line.args), *(store.value for store in sums)):
            self.release(value)
        outputs = [number for number in unit if self.uses[number]]
        local = {value: position for position, value in enumerate([*inputs, *unit])}
        vectors = [value for value, (_, step) in zip(inputs, places, strict=True) if step] + unit
        lanes = _VECTOR_BYTES[self.isa] // max(4, *(self.dtypes[value].itemsize for value in vectors))
        run = Run(
            tuple((self.codes[value], not step) for value, (_, step) in zip(inputs, places, strict=True)),
            tuple(
                Line(line.function.name, self.codes[number], tuple(local[arg] for arg in line.args))
                for number, line in zip(unit, lines, strict=True)
            ),
            tuple(local[number] for number in outputs),
            tuple((local[store.value], self.codes[store.access]) for store in sums),
            # Two vectors a step hide the latency of a sum, and the overhead of a short loop.
            lanes * (2 if sums or len(unit) <= 8 else 1),
        )
        for number in outputs:
            self.places[number] = self.destination(number, stores)
            places.append(self.places[number])
        for store in sums:
            strides = self.task.accesses[store.access].strides
            places.append((store.access, sum(1 << dim for dim, stride in enumerate(strides) if not stride)))
        self.instructions.append((LOOP, self.batch.address_of(run), 0, *zip(*places, strict=True)))
        return [store for store in stores if store not in sums]
