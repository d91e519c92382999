"""Writes a strip as a loop over vectors. Its folds follow ext/runtime/strips.c, bit for bit."""

from __future__ import annotations

from typing import Any

from megaops._native import LANES
from megaops.compiler.control.affine import wrapped
from megaops.compiler.control.strips import Strip
from megaops.compiler.cpu.llvm.values import TYPES
from megaops.compiler.nests.arithmetic import Typed
from megaops.compiler.nests.frame import Frame
from megaops.compiler.nests.kinds import types_of
from megaops.compiler.nests.steps import StepWriter

_COSTLY = ("DIVIDE_F", "SQRT_F", "CALL")
# These take each lane by itself.
_SERIAL = ("LOAD", "STORE", "FOLD_IN_ORDER", "FLOOR_DIVIDE", "REMAINDER", "MULTIPLY_EXACT")


def needs_vectors(strip: Strip, frame: Frame) -> bool:
    """Whether single turns would give other bits, or be slower."""

    def is_serial(step: Any) -> bool:
        if step.name.startswith(("READ", "WRITE")):
            return abs(wrapped(frame.constants[step.operands[3]])) not in (0, int(step.name[-1]))
        return step.name.startswith(_SERIAL)

    return not any(map(is_serial, strip.steps)) or any(
        step.name.startswith(_COSTLY) or (step.name == "FOLD_BY_LANES" and step.operands[1][-2] == "F")
        for step in strip.steps
    )


def _dtype_of(fold: Any) -> str:
    return (types_of(fold.operands[1]) or ("", ""))[1]


class VectorWriter(StepWriter):
    def __init__(self, frame: Frame, strip: Strip, counter: int, limit: int) -> None:
        super().__init__(frame)
        self.strip, self.counter, self.limit = strip, counter, limit
        self.vectors: dict[int, Typed] = {}
        # The variable with the lanes of each total that has some.
        self.totals: dict[int, str] = {}
        self.after = frame.new_label()

    def value(self, register: int) -> Typed:
        return self.vectors[register]

    def set(self, register: int, value: Typed) -> None:
        self.vectors[register] = value

    def scalar(self, register: int) -> str:
        self.frame.lanes = 1
        text = self.frame.get(register)
        self.frame.lanes = LANES
        return text

    def require(self, condition: str, position: int, value: str, limit: str) -> None:
        """Single turns find the one that fails."""
        bits = self.frame.add(f"bitcast {self.frame.type('b1')} {condition} to i{LANES}")
        self.frame.go_on_if(self.frame.add(f"icmp eq i{LANES} {bits}, -1"), self.after)

    def lane(self, element: str, vector: str, lane: int) -> str:
        return self.frame.add(f"extractelement <{LANES} x {element}> {vector}, i32 {lane}")

    def by_lanes(self, step: Any, addresses: list[str]) -> None:
        """Gather and scatter instructions are slower than this on most processors."""
        frame, (register, buffer, *_), size = self.frame, step.operands, int(step.name[-1])
        place = f"align 1, {frame.contents_tag(buffer)}"
        if step.name.startswith(("STORE", "WRITE")):
            kind, _, vector = frame.to_store(self.value(register), size).partition("> ")
            element = kind.split()[-1]
            for lane, address in enumerate(addresses):
                frame.text.append(
                    f"store {element} {self.lane(element, vector, lane)}, ptr {address}, {place}"
                )
            return
        kind, vector = frame.in_memory(frame.kind_of(register), size), "poison"
        element = kind.split()[-1].removesuffix(">")
        for lane, address in enumerate(addresses):
            item = frame.add(f"load {element}, ptr {address}, {place}")
            vector = frame.add(f"insertelement {kind} {vector}, {element} {item}, i32 {lane}")
        self.set(register, frame.loaded(vector, frame.kind_of(register), size))

    def offset(self, address: str, count: str | int) -> str:
        return self.frame.add(f"getelementptr i8, ptr {address}, i64 {count}")

    def access(self, step: Any) -> None:
        start, offsets = (
            self.frame.start_of(step.operands[1]),
            self.frame.on_words("add", *map(self.get, step.operands[2:])),
        )
        self.by_lanes(step, [self.offset(start, self.lane("i64", offsets, lane)) for lane in range(LANES)])

    def reverse(self, register: int) -> None:
        text, dtype = self.value(register)
        self.set(
            register,
            Typed(self.frame.shuffled(TYPES[dtype], text, "poison", LANES, range(LANES)[::-1]), dtype),
        )

    def strided(self, step: Any, turn: str) -> None:
        frame, (register, buffer, base, stride), size = self.frame, step.operands, int(step.name[-1])
        stride, is_read = wrapped(frame.constants[stride]), step.name.startswith("READ")
        first = self.offset(
            self.offset(frame.start_of(buffer), self.scalar(base)), frame.add(f"mul i64 {turn}, {stride}")
        )
        if stride == size:
            (self.load if is_read else self.store)(register, buffer, first, size)
        elif stride == -size and is_read:
            self.load(register, buffer, self.offset(first, stride * (LANES - 1)), size)
            self.reverse(register)
        elif stride == -size:
            forwards = self.value(register)
            self.reverse(register)
            self.store(register, buffer, self.offset(first, stride * (LANES - 1)), size)
            self.set(register, forwards)
        else:
            self.by_lanes(step, [self.offset(first, stride * lane) for lane in range(LANES)])

    def ramp(self, step: Any, turn: str) -> None:
        frame, (register, *parts) = self.frame, step.operands
        base, stride = (frame.splat("i8", self.scalar(part)) for part in parts)
        turns = frame.on_words(
            "add", frame.splat("i8", turn), f"<{', '.join(f'i64 {n}' for n in range(LANES))}>"
        )
        self.set(register, Typed(frame.on_words("add", frame.on_words("mul", turns, stride), base), "i8"))

    def combine_into(self, total: int, name: str, dtype: str, terms: list[str]) -> None:
        frame = self.frame
        frame.lanes, running = 1, frame.value(total)
        for term in terms:
            running = frame.operate(name, [frame.viewed(running, dtype), term])
        frame.set(total, running)
        frame.lanes = LANES

    def fold(self, step: Any) -> None:
        frame, (total, name, term, _), dtype = self.frame, step.operands, _dtype_of(step)
        terms = self.get(term, dtype)
        if total in self.totals:
            running = frame.add(f"load {frame.type(dtype)}, ptr {self.totals[total]}")
            running = frame.operate(name, [running, terms]).text
            frame.text.append(f"store {frame.type(dtype)} {running}, ptr {self.totals[total]}")
        else:
            self.combine_into(
                total, name, dtype, [self.lane(TYPES[dtype], terms, lane) for lane in range(LANES)]
            )

    def finish_fold(self, step: Any) -> None:
        frame, (total, name, _, _), dtype = self.frame, step.operands, _dtype_of(step)
        vector, count = frame.add(f"load {frame.type(dtype)}, ptr {self.totals[total]}"), LANES
        while count > 2:
            frame.lanes = half = count // 2
            halves = [
                frame.shuffled(TYPES[dtype], vector, "poison", count, range(n, n + half)) for n in (0, half)
            ]
            vector, count = frame.operate(name, halves).text, half
        frame.lanes = 1
        pair = [frame.add(f"extractelement <2 x {TYPES[dtype]}> {vector}, i32 {n}") for n in range(2)]
        self.combine_into(total, name, dtype, [frame.operate(name, pair).text])

    def write_loop(self, polls: bool) -> None:
        frame, steps, skipped, top = (
            self.frame,
            self.strip.steps,
            self.frame.new_label(),
            self.frame.new_label(),
        )
        left = frame.on_words("sub", frame.get(self.limit), frame.get(self.counter))
        frame.go_on_if(
            frame.both(frame.get(self.strip.guard, "b1"), frame.on_words("icmp sge", left, LANES)),
            skipped,
            False,
        )
        last = frame.on_words("add", frame.get(self.counter), frame.on_words("and", left, -LANES))
        scalars = {step.operands[0]: frame.value(step.operands[1]) for step in steps if step.name == "SPLAT"}
        frame.lanes, frame.has_vectors = LANES, True
        self.vectors = {
            register: Typed(frame.splat(x.dtype, x.text), x.dtype) for register, x in scalars.items()
        }
        folds = [step for step in steps if step.name == "FOLD_BY_LANES"]
        for step in folds:
            total, kind = step.operands[0], frame.type(_dtype_of(step))
            self.totals[total] = frame.new_variable(kind)
            frame.text.append(f"store {kind} {self.get(total, _dtype_of(step))}, ptr {self.totals[total]}")
        frame.place(top)
        turn = self.scalar(self.counter)
        for step in steps:
            if step.name.startswith(("READ", "WRITE")):
                self.strided(step, turn)
            elif step.name == "RAMP":
                self.ramp(step, turn)
            elif step.name.startswith("FOLD"):
                self.fold(step)
            else:
                self.write(step, -1)
        frame.lanes = 1
        frame.set(self.counter, Typed(turn := frame.on_words("add", turn, LANES), "i8"))
        if polls:
            frame.poll(len(steps))
        frame.text += [
            f"br i1 {frame.on_words('icmp ne', turn, last)}, label %{top}, label %{self.after}",
            f"{self.after}:",
        ]
        frame.lanes = LANES
        for step in folds:
            self.finish_fold(step)
        frame.lanes = 1
        frame.place(skipped)
