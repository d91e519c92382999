"""Level 2's way to write a sweep: two float operations in a row become one call of a loop that does both."""

from __future__ import annotations

import numpy as np

from megaops.compiler.cpu.inner_loops import LOOP, own_loop
from megaops.compiler.cpu.instructions import SweepWriter
from megaops.compiler.cpu.tasks import Store
from megaops.core.node import FLOAT32, FLOAT64

_FIRST = frozenset({np.add, np.subtract, np.multiply, np.square})
_SECOND = _FIRST | {np.divide}


class PairingWriter(SweepWriter):
    def schedule(self) -> list[list[int]]:
        units: dict[int, list[int]] = {}
        for number, (function, args, _) in enumerate(self.task.operations, len(self.task.accesses)):
            units[number] = [number]
            if function.ufunc in _SECOND and self.dtypes[number] in (FLOAT32, FLOAT64):
                for arg in args[:1] if function.ufunc is np.divide else args:
                    is_free = len(units.get(arg, ())) == 1 and self.uses[arg] == args.count(arg)
                    squares = args.count(arg) == 1 or function.ufunc is np.multiply
                    if is_free and squares and self.line(arg).function.ufunc in _FIRST:
                        units[number] = [*units.pop(arg), number]
                        break
        return list(units.values())

    def run(self, unit: list[int], stores: list[Store]) -> list[Store]:
        if len(unit) == 1:
            return super().run(unit, stores)
        first, second = map(self.line, unit)
        inner = "multiply" if first.function.ufunc is np.square else first.function.name
        others = [arg for arg in second.args if arg != unit[0]]
        outer = second.function.name if others else "square"
        if outer == "subtract" and second.args[1] == unit[0]:
            outer = "subtract_from"
        places = [self.fetch(arg) for arg in (first.args[0], first.args[-1], *others)]
        for arg in (*first.args, *others):
            self.release(arg)
        self.places[unit[1]] = result = self.destination(unit[1], stores)
        address = own_loop(f"{inner}_{outer}.{self.dtypes[unit[1]].str[1:]}", self.isa)
        self.instructions.append((LOOP, address, 0, *zip(*places, result, strict=True)))
        return stores
