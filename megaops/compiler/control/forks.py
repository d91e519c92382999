"""Proves that a loop's turns do not depend on each other, so that the threads may share them."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from megaops.compiler.control.affine import Affine, Int
from megaops.compiler.control.flow import JUMPS, Liveness, Span, exchanged_with
from megaops.compiler.control.integers import Integers

# A loop that cannot take this many steps would never be shared. A launch does about eight elements in a step.
_LEAST_STEPS, _WORK_IN_A_STEP = 40_000, 8
# Accesses are compared in pairs.
_MAX_PAIRS = 4000


class _Access(NamedTuple):
    """From `low` to `high` bytes past `address`."""

    address: Int
    low: int
    high: int
    is_written: bool


def _part(x: Int, registers: Iterable[int]) -> Int:
    """Its terms in these registers."""
    factors = dict(x.terms) if type(x) is Affine else {}
    return Affine.of({register: factors[register] for register in factors.keys() & registers}, 0)


class _Prover:
    def __init__(
        self, code: Integers, loops: Sequence[Span], liveness: Liveness, argument_count: int
    ) -> None:
        self.code, self.loops, self.liveness = code, {loop.header: loop for loop in loops}, liveness
        # By the result of each WRAP, the index that it was given.
        self.indices = {
            step.operands[0]: step.operands[1] for step in code.instructions if step.name == "WRAP"
        }
        groups = exchanged_with(code.instructions)
        self.arguments = set().union(*(groups.get(buffer, {buffer}) for buffer in range(argument_count)))
        self.forms: dict[int, Int] = {}

    def form(self, register: int) -> Int:
        """Its value, if the steps that give it have not failed."""
        if register not in self.forms:
            self.forms[register] = found = self.code.integer(register)
            if register in self.indices:
                index = self.form(self.indices[register])
                self.forms[register] = index if self.code.range_of(index)[0] >= 0 else found
            elif type(found) is Affine and found != Affine(((register, 1),)):
                self.forms[register] = sum((self.form(r) * n for r, n in found.terms), found.constant)
        return self.forms[register]

    def steps_of(self, loop: Span, end: int) -> int:
        """The least, with an `end` of 0, and the most with 1."""
        steps, position = 0, loop.header
        inner = {header: self.loops[header] for header in loop.inner}
        while position < loop.next:
            instruction = self.code.instructions[position]
            if position in inner:
                steps, position = steps + self.steps_of(inner[position], end), inner[position].next
            steps += instruction.operands[0].work // _WORK_IN_A_STEP if instruction.name == "LAUNCH" else 1
            position += 1
        ends = self.code.range_of(self.code.integer(loop.limit))
        return steps * (ends[end] if ends[0] >= 0 else _LEAST_STEPS * end)

    def is_worth_sharing(self, loop: Span) -> bool:
        """A fork costs a tenth of a microsecond, too much for a short loop that is entered over and over."""
        return self.steps_of(loop, 0 if loop.depth and not loop.inner else 1) >= _LEAST_STEPS

    def accesses_of(self, body: Sequence[Any]) -> dict[int, set[_Access]]:
        found = collections.defaultdict(set)
        for instruction in body:
            name, operands = instruction.name, instruction.operands
            if name.startswith(("LOAD", "STORE")):
                address = self.form(operands[2]) + self.form(operands[3])
                found[operands[1]].add(_Access(address, 0, int(name[-1]), name.startswith("STORE")))
            for buffer, offset, *rest in operands[0].windows if name == "LAUNCH" else ():
                found[buffer].add(_Access(self.form(offset), *rest))
        return found

    def meeting_range(self, a: _Access, b: _Access, varying: set[int]) -> tuple[int, int]:
        """They overlap only if something strictly within this is added to `a`.

        Each has its own `varying` values.
        """
        own = _part(b.address, varying)
        (a_low, a_high), (b_low, b_high) = map(self.code.range_of, (a.address - (b.address - own), own))
        return b_low + b.low - a_high - a.high, b_high + b.high - a_low - a.low

    def are_apart(self, a: _Access, b: _Access, loop: Span, varying: set[int]) -> bool:
        """In any two different turns."""
        low, high = self.meeting_range(a, b, varying)
        if not low < 0 < high:
            return True
        turn = _part(a.address, [loop.counter])
        if turn == 0 or turn != _part(b.address, [loop.counter]):
            return False
        stride = abs(turn.terms[0][1])
        a, b = (x._replace(address=x.address - turn) for x in (a, b))
        low, high = self.meeting_range(a, b, varying)
        if -stride <= low and high <= stride:
            return True
        # Each turn may have a column, where all else moves by whole rows.
        terms = [term for x in (a, b) if type(x.address) is Affine for term in x.address.terms]
        by_rows = {register for register, n in terms if abs(n) > stride}
        row = math.gcd(*(n for register, n in terms if register in by_rows))
        if row < stride * self.code.range_of(self.code.integer(loop.limit))[1]:
            return False
        a, b = (x._replace(address=x.address - _part(x.address, by_rows)) for x in (a, b))
        low, high = self.meeting_range(a, b, varying)
        shift = (low + stride) // row * row
        return high - shift <= stride

    def can_fork(self, loop: Span) -> bool:
        liveness, body = self.liveness, self.code.instructions[loop.header : loop.next]
        low, high = self.code.range_of(self.code.integer(loop.limit))
        if low < 0 or high < 2 or not self.is_worth_sharing(loop):
            return False
        varying, private = {loop.counter}, set()
        for instruction in body:
            name, operands = instruction.name, instruction.operands
            if name in ("HOST", "ROUTINE", "GROW") or (
                name in JUMPS and not loop.holds(operands[0].position)
            ):
                return False
            if name == "CALL" and operands[0].loop.may_raise:
                return False
            if name in ("RESERVE", "SWAP"):
                private.update(operands if name == "SWAP" else operands[:1])
            varying.update(instruction.outputs)
        if any(liveness.outlasts_turn(loop, register) for register in varying - {loop.counter}):
            return False
        if any(liveness.buffer_outlasts_turn(loop, buffer) for buffer in private):
            return False
        may_fail = any(instruction.may_fail for instruction in body)
        for buffer, accesses in self.accesses_of(body).items():
            writes = [access for access in accesses if access.is_written and buffer not in private]
            # After an error, the caller must find just what the turns before it have written.
            if writes and (
                (may_fail and buffer in self.arguments) or len(writes) * len(accesses) > _MAX_PAIRS
            ):
                return False
            if not all(self.are_apart(a, b, loop, varying) for a in writes for b in accesses):
                return False
        return True


def choose_forks(code: Integers, loops: Sequence[Span], liveness: Liveness, argument_count: int) -> set[Span]:
    """The outermost loops that can be shared."""
    prover, chosen, end = _Prover(code, loops, liveness, argument_count), set(), -1
    for loop in loops:
        if loop.header > end and (loop.is_forked or prover.can_fork(loop)):
            chosen.update([] if loop.is_forked else [loop])
            end = loop.next
    return chosen
