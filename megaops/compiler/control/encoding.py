"""Turns instructions into the numbers and the tables that the runtime takes."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable
from typing import Any

from megaops.compiler.control.code import OPCODES, Instruction


class Encoder:
    def __init__(self) -> None:
        # By the letter of the operands that they hold.
        self.tables: dict[str, list[Any]] = {role: [] for role in "fclght"}

    def step(self, instruction: Instruction, number_of: Callable[[int], int] = int) -> tuple[int, ...]:
        """`number_of` gives a register's number in its strip."""
        opcode, roles = OPCODES[instruction.name]
        encoded = [opcode]
        for role, operand in zip(roles, instruction.operands, strict=True):
            if role in "wr":
                operand = number_of(operand)
            elif role in "jo":
                operand = operand.position if role == "j" else OPCODES[operand][0]
            elif role in self.tables:
                self.tables[role].append(self._entry(role, operand, instruction, number_of))
                operand = len(self.tables[role]) - 1
            encoded.append(operand)
        return tuple(encoded)

    def _entry(self, role: str, described: Any, user: Instruction, number_of: Callable[[int], int]) -> Any:
        if role == "f":
            return user.origin, described
        if role == "c":
            return *described.loop[:3], [*map(number_of, described.registers)], described.itemsizes
        if role == "l":
            return described.program, described.work, [window[:2] for window in described.windows]
        if role == "g":
            routine, loop, parameters, rank, dims, operands, core_steps, *rest = described
            fault = len(self.tables["f"]) if routine.fault else -1
            self.tables["f"] += [(user.origin, routine.fault)] * (fault >= 0)
            called = *loop[:2], loop.is_borrowed, rank + 1 - routine.walks, fault, core_steps, parameters
            return called, loop.may_raise, rank, dims, operands, *rest
        if role == "t":
            numbers = collections.defaultdict[int, int](itertools.count().__next__)
            steps = [self.step(step, numbers.__getitem__) for step in described.steps]
            return described.guard, len(numbers), steps
        return described
