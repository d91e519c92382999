"""Finds how an innermost loop can take many turns at once, with the same result.

The interpreter then takes each step for a strip of turns, and machine code uses vectors. A strip's registers
have the numbers of the loop's own. What cannot be proved here goes into a guard, which is worked out before
the loop.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from megaops import _native
from megaops.compiler.control.affine import Int
from megaops.compiler.control.code import OPCODES, ZERO, Instruction
from megaops.compiler.control.flow import Liveness, Span
from megaops.compiler.control.scalars import Scalars
from megaops.core.node import FLOAT64

_MAX_STEPS = 256
_EXACT_IN_ANY_ORDER = (
    "ADD_I8",
    "MINIMUM_I8",
    "MAXIMUM_I8",
    "BITWISE_AND_I8",
    "BITWISE_OR_I8",
    "BITWISE_XOR_I8",
)
_COMMUTATIVE = (*_EXACT_IN_ANY_ORDER, "ADD_F4", "ADD_F8", "MULTIPLY_F4", "MULTIPLY_F8", "MULTIPLY_I8")
# A guard keeps counts, strides and factors below the first, and terms below the second, so that nothing
# wraps.
_SMALL, _LARGE = 1 << 30, 1 << 61


class Strip(NamedTuple):
    guard: int
    steps: list[Instruction]


class Plan(NamedTuple):
    """`before` goes ahead of the loop, and `body` takes the place of its own."""

    before: list[Instruction]
    strip: Strip
    body: list[Instruction]


class _Ramp(NamedTuple):
    """In each turn, `base + turn * stride`."""

    base: Int
    stride: Int


class _Access(NamedTuple):
    # None if it is not a ramp.
    address: _Ramp | None
    size: int
    is_store: bool


class _Unsuitable(Exception):
    pass


class _Planner:
    def __init__(self, code: Scalars, body: Sequence[Instruction], loop: Span) -> None:
        self.code, self.body, self.count = code, body, code.integer(loop.limit)
        self.varying = {loop.counter, *(register for step in body for register in step.outputs)}
        self.stored = {step.operands[1] for step in body if step.name.startswith("STORE")}
        self.ramps = {loop.counter: _Ramp(0, 1)}
        self.accesses: dict[int, list[_Access]] = collections.defaultdict(list)
        self.splats: list[Instruction] = []
        self.steps: list[Instruction] = []
        self.filled: set[int] = set()
        self.guard: Int = 1
        self.has_stored = False

    def require(self, condition: Int) -> None:
        self.guard = self.code.both(self.guard, condition)
        if self.guard == 0:
            raise _Unsuitable

    def require_between(self, x: Int, low: Int, end: Int) -> None:
        self.require(self.code.less_equal(low, x))
        self.require(self.code.less(x, end))

    def last_of(self, ramp: _Ramp) -> Int:
        if ramp.stride != 0:
            self.require_between(self.count, 0, _SMALL)
            self.require_between(ramp.stride, -_SMALL, _SMALL)
        return ramp.base + self.code.times(ramp.stride, self.count - 1)

    def require_all_between(self, ramp: _Ramp, low: Int, end: Int) -> None:
        self.require_between(ramp.base, low, end)
        self.require_between(self.last_of(ramp), low, end)

    def ramp_of(self, register: int) -> _Ramp | None:
        return self.ramps.get(register) if register in self.varying else _Ramp(self.code.integer(register), 0)

    def as_ramp(self, step: Instruction) -> _Ramp | None:
        name, times = step.name, self.code.times
        if not (name == "WRAP" or name.startswith(("ADD", "SUBTRACT", "MULTIPLY"))) or name[-2] == "F":
            return None
        args = [self.ramp_of(register) for register in step.inputs]
        a, b, *rest = [ramp for ramp in args if ramp is not None] if None not in args else (None, None)
        if (
            a is None
            or b is None
            or (name.startswith(("MULTIPLY", "WRAP")) and 0 not in (a.stride, b.stride))
        ):
            return None
        if name == "WRAP":
            # An index that starts below 0 is meant to count from the end.
            if b.stride != 0 or self.code.range_of(a.base)[1] < 0:
                return None
            self.require_all_between(a, 0, b.base)
            return a
        for ramp in (a, b) if name.endswith("EXACT") else ():
            bound = _SMALL if name == "MULTIPLY_EXACT" else _LARGE
            self.require_all_between(ramp, -bound, bound)
        if name.startswith("MULTIPLY"):
            base, stride = rest[0] if rest else (0, 0)
            return _Ramp(
                base + times(a.base, b.base), stride + times(a.base, b.stride) + times(b.base, a.stride)
            )
        sign = 1 if name.startswith("ADD") else -1
        return _Ramp(a.base + b.base * sign, a.stride + b.stride * sign)

    def add(self, like: Instruction, name: str, *operands: Any) -> None:
        (self.splats if name == "SPLAT" else self.steps).append(Instruction(name, operands, like.origin))

    def fill(self, user: Instruction, registers: Sequence[int]) -> None:
        for register in registers:
            if register not in self.filled and register not in self.varying:
                self.add(user, "SPLAT", register, register)
            elif register not in self.filled:
                self.add(user, "RAMP", register, *map(self.code.register, self.ramps[register]))
            self.filled.add(register)

    def add_as_it_is(self, step: Instruction) -> None:
        if step.may_fail and self.has_stored:
            raise _Unsuitable
        self.fill(step, step.inputs)
        self.steps.append(step)
        self.filled.update(step.outputs)

    def add_access(self, step: Instruction) -> None:
        value, buffer, *parts = step.operands
        (a, b), size, is_store = map(self.ramp_of, parts), int(step.name[-1]), step.name.startswith("STORE")
        address = a and b and _Ramp(a.base + b.base, a.stride + b.stride)
        if address is None:
            self.add_as_it_is(step)
        else:
            if type(address.stride) is not int:
                # It is that of an axis which may turn out to be broadcast.
                self.require(self.code.equal(address.stride, size))
                address = _Ramp(address.base, size)
            self.fill(step, [value] * is_store)
            name = f"{'WRITE' if is_store else 'READ'}_{size}"
            self.add(step, name, value, buffer, *map(self.code.register, address))
            self.filled.add(value)
        self.accesses[buffer].append(_Access(address, size, is_store))
        self.has_stored |= is_store

    def add_fold(self, step: Instruction, total: int) -> None:
        code, name = self.code, step.name
        (term,) = (register for register in step.inputs if register != total)
        is_reordered = total in code.reorderable and name.startswith(("ADD_F8", "MINIMUM", "MAXIMUM"))
        by_lanes, start = is_reordered or name in _EXACT_IN_ANY_ORDER, total
        if by_lanes and name.startswith(("ADD", "BITWISE_XOR")):
            start = code.constant(-0.0, FLOAT64) if name == "ADD_F8" else ZERO
        self.fill(step, [term])
        self.add(step, "SPLAT", total, start)
        self.add(step, "FOLD_BY_LANES" if by_lanes else "FOLD_IN_ORDER", total, name, term, total)

    def extent_of(self, address: _Ramp, size: int) -> tuple[Int, Int]:
        first, last = (address.base, self.last_of(address))[:: 1 if address.stride >= 0 else -1]
        return first, last + size

    def require_apart(self, a: _Access, b: _Access) -> None:
        """No turn may touch what another of its strip stores."""
        if a.address is None or b.address is None:
            raise _Unsuitable
        code, stride, gap = self.code, abs(a.address.stride), a.address.base - b.address.base
        holds = 0
        if a.address.stride == b.address.stride and stride >= max(a.size, b.size):
            reach = _native.STRIP_TURNS * stride
            is_far = code.either(code.less_equal(reach, gap), code.less_equal(gap, -reach))
            is_between = type(gap) is int and b.size <= gap % stride <= stride - a.size
            holds = code.either(code.equal(gap, 0), is_far) if not is_between else 1
            if type(gap) is int and holds == 0 and abs(gap) < _native.LANES * stride:
                raise _Unsuitable
        if holds != 1:
            (a_first, a_end), (b_first, b_end) = (
                self.extent_of(a.address, a.size),
                self.extent_of(b.address, b.size),
            )
            holds = code.either(
                holds, code.either(code.less_equal(a_end, b_first), code.less_equal(b_end, a_first))
            )
        self.require(holds)

    def is_invariant(self, step: Instruction, is_first_effect: bool) -> bool:
        if step.name.startswith("STORE") or (
            step.name.startswith("LOAD") and step.operands[1] in self.stored
        ):
            return False
        return self.varying.isdisjoint(step.inputs) and (is_first_effect or not step.may_fail)

    def plan(self, totals: dict[int, int]) -> tuple[Strip, list[Instruction]]:
        """`totals` are by the register with each one's next value."""
        kept, has_effects = [], False
        for step in self.body:
            result = step.outputs[0] if step.outputs else None
            # A load is in bounds only once the checks before it have passed.
            is_safe = not (has_effects and step.name.startswith("LOAD"))
            if is_safe and self.is_invariant(step, not has_effects):
                self.code.instructions.append(step)
                self.varying.difference_update(step.outputs)
                continue
            kept.append(step)
            has_effects |= step.is_essential
            if result in totals:
                self.add_fold(step, totals[result])
            elif result in totals.values():
                continue
            elif step.name.startswith(("LOAD", "STORE")):
                self.add_access(step)
            elif result is not None and (ramp := self.as_ramp(step)):
                self.ramps[result] = ramp
            else:
                self.add_as_it_is(step)
        for buffer in self.stored:
            for a, b in itertools.combinations(self.accesses[buffer], 2):
                if a.is_store or b.is_store:
                    self.require_apart(a, b)
        return Strip(self.code.register(self.guard), self.splats + self.steps), kept


def _suits(step: Any) -> bool:
    if step.name == "CALL":
        call = step.operands[0]
        return call.function is not None and not call.loop.may_raise and max(call.itemsizes) <= 8
    return step.name in OPCODES and OPCODES[step.name][0] < OPCODES["CALL"][0]


def _totals(body: Sequence[Instruction], loop: Span, liveness: Liveness) -> dict[int, int]:
    """By the register with its next value, each that outlasts a turn.

    All must be folds, which nothing else reads.
    """
    uses = collections.Counter(register for step in body for register in step.inputs)
    writers = {register: step for step in body for register in step.outputs}
    if len(writers) < sum(len(step.outputs) for step in body):
        raise _Unsuitable
    totals = {}
    for total, move in writers.items():
        if liveness.outlasts_turn(loop, total):
            step = writers.get(move.operands[1]) if move.name == "MOVE" else None
            if (
                step is None
                or OPCODES[step.name][1] != "wrr"
                or uses[total] != 1
                or uses[step.operands[0]] != 1
            ):
                raise _Unsuitable
            if total not in step.operands[1 : 3 if step.name in _COMMUTATIVE else 2]:
                raise _Unsuitable
            totals[step.operands[0]] = total
    return totals


def plan_strips(code: Scalars, loop: Span, liveness: Liveness) -> Plan | None:
    body = code.instructions[loop.header + 1 : loop.next]
    low, high = code.range_of(code.integer(loop.limit))
    if low < 0 or high < _native.LANES or not 0 < len(body) <= _MAX_STEPS or not all(map(_suits, body)):
        return None
    try:
        totals = _totals(body, loop, liveness)
        with code.aside() as before:
            code.origin = body[-1].origin
            return Plan(before, *_Planner(code, body, loop).plan(totals))
    except _Unsuitable:
        return None
