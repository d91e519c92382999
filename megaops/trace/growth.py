"""Spots the Python ints of a loop that may well outgrow 64 bits, such as a factorial. A counter will not."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from megaops._opdef import PythonArithmetic
from megaops.graph.subgraph import ControlOp, Step
from megaops.trace.scopes import Variable

_RAISING, _BOUNDING = (np.power, np.left_shift), (np.remainder, np.bitwise_and)


class Growth:
    """Its sets hold the numbers of variables."""

    def __init__(self, constants: Container[int]) -> None:
        self._constants = constants
        # The ints that come of one that a loop carries, and those of them that have been multiplied since.
        self.carried: set[int] = set()
        self.multiplied: set[int] = set()
        # How many have been raised to a power that is not constant.
        self.power_count = 0

    @property
    def may_overflow(self) -> bool:
        return bool(self.multiplied or self.power_count)

    def note(self, step: Step, outputs: Sequence[Variable]) -> None:
        ints = [y.number for y in outputs if y.node.weak is int]
        if not ints or not isinstance(step.op, (PythonArithmetic, ControlOp)):
            return
        ufunc, count = getattr(step.op, "ufunc", None), sum(n in self.carried for n in step.inputs)
        self.power_count += ufunc in _RAISING and step.inputs[1] not in self._constants
        if count:
            self.carried.update(ints)
            grows = ufunc is np.multiply or ufunc in _RAISING or (ufunc is np.add and count == 2)
            if grows or not (ufunc in _BOUNDING or self.multiplied.isdisjoint(step.inputs)):
                self.multiplied.update(ints)
