"""What a loop or a branch keeps for its gradient: a stack of records, in one buffer.

A loop's turns come in *stretches*. Either each turn of one is *logged*, with the values that its backward
pass reads, or the stretch starts with a *snapshot*, from which it is run again. `plan_stretch`, of the
runtime, chooses. Above each stretch lies a *header*, with its first turn and which kind it is.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from megaops import _native
from megaops._opdef import OpDef
from megaops.compiler.control.affine import Int, is_fixed
from megaops.compiler.control.block import Block
from megaops.compiler.control.code import ZERO
from megaops.compiler.control.integers import LONGEST
from megaops.compiler.control.scalars import ScalarCall
from megaops.compiler.control.values import Memory, Pending, Small, Value, is_large, is_small
from megaops.compiler.cpu.inner_loops import InnerLoop
from megaops.core import Node
from megaops.core.node import BOOL, INT64, DType, Fault
from megaops.lowering.registry import Context, rule

# Of records with arrays in them, and so of headers.
_ALIGNMENT = 32


class Tape:
    """`outer` is that of the loop or the branch around, if the same gradient goes through both."""

    def __init__(self, outer: Tape | None, is_loop: bool) -> None:
        self.outer, self.is_loop = outer, is_loop


class Action(enum.Enum):
    # Going forward: before the loop; first in a turn, given the count, the turn and the state; last in a turn
    # or a side, given the values to log; after the loop, given the number of turns.
    BEGIN, ENTER, PUSH, END = range(4)
    # Going back: gives the number of turns; gives whether a turn has to be run again; gives the first turn to
    # run and its state; gives the logged values; after the loop.
    RESUME, FIND, RESTORE, POP, FINISH = range(4, 9)
    # Gives its operand, as one of the loop's turns.
    AS_TURN = 9


class TapeOp(OpDef):
    """`record` tells the sides of a branch apart.

    One that is a `repeat` keeps to the layout of the first run.
    """

    __slots__ = ("action", "is_repeat", "record", "tape")

    def __init__(self, tape: Tape, action: Action, record: int = 0, is_repeat: bool = False) -> None:
        self.tape, self.action, self.record, self.is_repeat = tape, action, record, is_repeat

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]


@rule(TapeOp, inputs=(0, None), effects=True)
def _no_rule(op: TapeOp, context: Context, *inputs: Node) -> Sequence[Node]:
    raise TypeError("only control code has tapes")


class _Slot(NamedTuple):
    """A value of a record. A length is None if it varies. A `known` one takes no room."""

    dtype: DType
    weak: type | None
    shape: tuple[int | None, ...]
    known: Value | None
    # For each length that varies, or else for an integer scalar itself.
    ranges: tuple[tuple[int, int], ...]


def _slot_for(block: Block, value: Value) -> _Slot:
    code, shape = block.code, tuple(n if type(n) is int else None for n in value.shape)
    numbers = [n for n in value.shape if type(n) is not int]
    if type(value) is Small and value.dtype in (INT64, BOOL) and not shape:
        numbers = block.elements.integers(value)
    known = value if block.elements.known(value) is not None else None
    return _Slot(value.dtype, value.weak, shape, known, tuple(map(code.range_of, numbers)))


def _rounded_up(size: int, grain: int) -> int:
    return -(-size // grain) * grain


class Stack:
    """The registers and the buffer of one tape."""

    def __init__(self, block: Block) -> None:
        code = block.code
        self.buffer, self.layouts = code.new_buffer(), dict[Any, list[_Slot]]()
        # `logs` says whether the stretch that began at `start` does, and `boundary` is where the next begins.
        self.top, self.start, self.logs, self.boundary = (code.fresh() for _ in range(4))
        # How much a turn logs, and what all tapes held when the stretch began, or -1 if that is not known.
        self.turn_bytes, self.used_before = code.fresh(), code.fresh()
        self.last_turn = LONGEST


class _Writer:
    def __init__(self, block: Block, op: TapeOp) -> None:
        self.block, self.code, self.op = block, block.code, op
        self.stack = self._stack_of(op.tape)

    def _stack_of(self, tape: Tape) -> Stack:
        stacks = self.block.unit.stacks
        if tape not in stacks:
            stacks[tape] = Stack(self.block)
        return stacks[tape]

    def _now(self, register: int, low: int = -1, high: int = LONGEST) -> Int:
        """The present value of a register that changes."""
        self.code.move(copy := self.code.fresh(), register)
        return self.code.within(copy, low, high)

    def _set(self, register: int, value: Int) -> None:
        self.code.move(register, self.code.register(value))

    def _logs(self, tape: Tape | None) -> Int:
        while tape is not None and not tape.is_loop:
            tape = tape.outer
        return 1 if tape is None else self._now(self._stack_of(tape).logs, 0, 1)

    def _move_top(self, top: Int, size: Int) -> None:
        self._set(self.stack.top, top + size)
        self._set(self.block.unit.tape_bytes, self._now(self.block.unit.tape_bytes) + size)

    # Records

    def _bytes_of(self, shape: Sequence[Int], dtype: DType, grain: int) -> Int:
        size = self.block.elements.size_of(tuple(shape)) * dtype.itemsize
        return (
            _rounded_up(size, grain)
            if type(size) is int
            else self.code.floor_divide(size + grain - 1, grain) * grain
        )

    def _offsets(self, slots: Sequence[_Slot], shapes: Sequence[Sequence[Int]], grain: int) -> list[Int]:
        """Of each value, and then of the end.

        The lengths that vary lie last, so that they can be read first.
        """
        offsets = [0]
        for slot, shape in zip(slots, shapes, strict=True):
            offsets.append(offsets[-1] + (0 if slot.known else self._bytes_of(shape, slot.dtype, grain)))
        return [
            *offsets[:-1],
            offsets[-1] + _rounded_up(8 * sum(slot.shape.count(None) for slot in slots), grain),
        ]

    def _place(self, offset: Int, shape: Sequence[Int], dtype: DType) -> Memory:
        whole = self.block.elements.whole(self.stack.buffer, tuple(shape), dtype)
        return dataclasses.replace(whole, offset=offset, is_whole=False)

    def _layout(self, record: Any, values: Sequence[Value]) -> list[_Slot]:
        if not self.op.is_repeat or record not in self.stack.layouts:
            self.stack.layouts[record] = [_slot_for(self.block, value) for value in values]
        slots = self.stack.layouts[record]
        for slot, value in zip(slots, values, strict=True):
            for n, wanted in zip(value.shape, slot.shape, strict=True):
                if wanted is not None:
                    self.code.check(
                        self.code.equal(n, wanted), Fault(ValueError, "a turn has changed its shapes")
                    )
        return slots

    def _grain(self, slots: Sequence[_Slot]) -> int:
        return (
            _ALIGNMENT
            if any(not slot.known and None not in slot.shape and is_large(slot.shape) for slot in slots)
            else 8
        )

    def push(self, record: Any, values: Sequence[Value], is_kept: Int) -> None:
        """One that is not kept may be written all the same, and the next one overwrites it."""
        block, code, slots = self.block, self.code, self._layout(record, values)
        shapes = [
            [n if fixed is None else fixed for n, fixed in zip(x.shape, slot.shape, strict=True)]
            for x, slot in zip(values, slots, strict=True)
        ]
        *offsets, size = self._offsets(slots, shapes, self._grain(slots))
        if size == 0:
            return
        top, writes, later = self._now(self.stack.top, 0), {}, []
        code.emit("GROW", self.stack.buffer, code.register(top + size))
        block.hold(values)
        only_copies = Pending not in map(type, block.values.values())
        for value, slot, shape, offset in zip(values, slots, shapes, offsets, strict=True):
            place = self._place(top + offset, shape, slot.dtype)
            if slot.known or 0 in shape:
                continue
            if type(value) is Pending or (
                type(value) is Memory and is_large(value.shape) and is_fixed(value.strides)
            ):
                writes[block.segment.node_for(place)] = block.segment.add([block.segment.node_for(value)])[
                    0
                ].node
            else:
                later.append(
                    (place, value if type(value) is Small else dataclasses.replace(value, shape=place.shape))
                )
        for place, value in later:
            block.elements.fill(place, value)
        if writes:
            # A launch that only copies can be left out.
            with code.only_if(code.register(is_kept)) if only_copies else contextlib.nullcontext():
                block.flush(writes=writes)
        varying = [
            n
            for shape, slot in zip(shapes, slots, strict=True)
            for n, fixed in zip(shape, slot.shape, strict=True)
            if fixed is None
        ]
        for position, n in enumerate(varying, 1):
            code.store(code.register(n), self.stack.buffer, top + size - 8 * position, INT64)
        self._move_top(top, code.times(size, is_kept))

    def pop(self, record: Any) -> list[Value]:
        """Large values still lie on the tape."""
        if record not in self.stack.layouts:
            raise ValueError("the forward pass cannot run on operands of these shapes")
        code, slots, top = self.code, self.stack.layouts[record], self._now(self.stack.top, 0)
        shapes, position = [], 0
        for slot in slots:
            shape, ranges = [*slot.shape], iter(slot.ranges)
            for axis in (axis for axis, n in enumerate(slot.shape) if n is None):
                position += 1
                shape[axis] = code.within(
                    code.load(self.stack.buffer, top - 8 * position, INT64), *next(ranges)
                )
            shapes.append(shape)
        *offsets, size = self._offsets(slots, shapes, self._grain(slots))
        values = []
        for slot, shape, offset in zip(slots, shapes, offsets, strict=True):
            value = slot.known or self._place(code.settled(top - size) + offset, shape, slot.dtype)
            if not slot.known and is_small(value.shape):
                value = dataclasses.replace(self.block.elements.small(value), weak=slot.weak)
                if not shape and slot.ranges:
                    code.within(value.scalars.item(), *slot.ranges[0])
            values.append(value)
        self._move_top(top, -size)
        return values

    def _push_header(self, turns: Int, is_kept: Int) -> None:
        stack, top = self.stack, self._now(self.stack.top, 0)
        self.code.emit("GROW", stack.buffer, self.code.register(top + _ALIGNMENT))
        for position, register in enumerate((stack.start, stack.logs, self.code.register(turns))):
            self.code.store(register, stack.buffer, top + 8 * position, INT64)
        self._move_top(top, is_kept * _ALIGNMENT)

    def _pop_header(self) -> int:
        stack, top = self.stack, self._now(self.stack.top, 0)
        start, logs, turns = (self.code.load(stack.buffer, top - _ALIGNMENT + 8 * n, INT64) for n in range(3))
        self.code.move_all([(stack.start, start), (stack.logs, logs)])
        self._move_top(top, -_ALIGNMENT)
        return turns

    # Actions

    def _measure(self, turn: Int) -> None:
        """How much each turn of the stretch so far has logged."""
        code, stack = self.code, self.stack
        count, before = turn - self._now(stack.start), self._now(stack.used_before)
        is_logged = code.both(self._now(stack.logs, 0, 1), code.less_equal(0, before))
        with code.only_if(code.register(code.both(is_logged, code.less(0, count)))):
            grown = self._now(self.block.unit.tape_bytes) - before
            self._set(stack.turn_bytes, code.floor_divide(grown, count) + 1)

    def begin(self) -> list[Value]:
        self.code.move_all([(self.stack.start, ZERO), (self.stack.logs, ZERO)])
        self._set(self.stack.boundary, self._logs(self.op.tape.outer) - 1)
        return []

    def enter(self, count: Value, turn: Value, *state: Value) -> list[Value]:
        """A negative count is not known."""
        code, stack, elements = self.code, self.stack, self.block.elements
        (limit,), (now,) = elements.integers(count), elements.integers(turn)
        if not self.op.is_repeat:
            stack.last_turn = code.range_of(now)[1]
        with code.only_if(code.register(code.equal(now, self._now(stack.boundary)))):
            self._measure(now)
            self._push_header(0, 1)
            size = sum(elements.size_of(x.shape) * x.dtype.itemsize for x in state)
            given = [*map(code.register, (limit - now, size)), stack.turn_bytes, self.block.unit.tape_bytes]
            call = ScalarCall(
                InnerLoop(_native.find_routine("plan_stretch")), [*given, planned := code.fresh()], [8] * 5
            )
            code.emit("CALL", call, reads=given, writes=[planned])
            length = code.within(planned, -LONGEST, LONGEST)
            self._set(stack.logs, code.less(0, length))
            self._set(stack.start, now)
            self._set(stack.boundary, now + code.maximum(length, -length))
            self._set(stack.used_before, self._now(self.block.unit.tape_bytes))
            with code.only_if(code.register(code.less(length, 0))):
                self.push("snapshot", state, 1)
        return []

    def end(self, turns: Value) -> list[Value]:
        (count,) = self.block.elements.integers(turns)
        self._measure(count)
        self._push_header(count, self._logs(self.op.tape.outer))
        return []

    def resume(self) -> list[Value]:
        turns = self.code.within(self._pop_header(), 0, self.stack.last_turn + 1)
        return [self.block.elements.python_int(turns)]

    def find(self, turn: Value) -> list[Value]:
        code, (now,) = self.code, self.block.elements.integers(turn)
        with code.only_if(code.register(code.less(now, self._now(self.stack.start)))):
            self._pop_header()
        return [Small.of([code.register(code.equal(self._now(self.stack.logs, 0, 1), 0))], (), BOOL)]

    def restore(self) -> list[Value]:
        start = self._now(self.stack.start, 0, self.stack.last_turn)
        state = [
            self.block.copied(x) if getattr(x, "buffer", None) == self.stack.buffer else x
            for x in self.pop("snapshot")
        ]
        self._pop_header()
        self._set(self.stack.boundary, start)
        self._set(self.stack.used_before, -1)
        return [self.block.elements.python_int(start), *state]

    def finish(self, turns: Value) -> list[Value]:
        with self.code.only_if(turns.scalars[()]):
            self._pop_header()
        return []

    def as_turn(self, turn: Value) -> list[Value]:
        now = self._now(turn.scalars[()], 0, self.stack.last_turn)
        return [self.block.elements.python_int(now)]


def compile_tape_op(block: Block, op: TapeOp, inputs: Sequence[int]) -> list[Value]:
    writer = _Writer(block, op)
    if op.action is Action.PUSH:
        writer.push(op.record, [block.as_view(variable) for variable in inputs], writer._logs(op.tape))
        return []
    if op.action is Action.POP:
        return writer.pop(op.record)
    if op.action in (Action.ENTER, Action.RESTORE):
        block.flush()  # a launch must not be left to a path that may not be taken
    return getattr(writer, op.action.name.lower())(*block.at_hand(inputs))
