"""Writes a nest's function: its loops, its jumps, and the steps that it leaves to the runtime.

It trusts the accesses that the interpreter checks against their buffers. The user's indices are checked by
steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megaops.compiler.control.flow import Listing, Liveness, Span, buffers_named_by, exchanged_with
from megaops.compiler.cpu.llvm.jit import MachineCode, compile_module
from megaops.compiler.cpu.llvm.values import FOOTER
from megaops.compiler.nests.arithmetic import Typed
from megaops.compiler.nests.frame import CAPACITY, FIRST_CONTENTS_TAG, SIZE, START, Frame, tag_definitions
from megaops.compiler.nests.kinds import infer_kinds
from megaops.compiler.nests.steps import StepWriter
from megaops.compiler.nests.vectors import VectorWriter, needs_vectors

# An innermost loop of no more turns than this need not look for signals.
_BRIEF_TURNS = 1 << 24
# What a fork counts as, in steps.
_FORK_STEPS = 1 << 15


class _NestWriter:
    def __init__(
        self, frame: Frame, listing: Listing, liveness: Liveness, loops: Sequence[Span], nest: Span
    ) -> None:
        self.frame, self.instructions, self.liveness, self.nest = frame, listing.instructions, liveness, nest
        self.loops = {
            end: loop for loop in loops if nest.holds(loop.header) for end in (loop.header, loop.next)
        }
        self.ranges, self.steps = listing.ranges, StepWriter(frame)
        self.targets: set[int] = set()

    def label(self, position: int) -> str:
        self.targets.add(position)
        return f"s{position}"

    def is_brief(self, loop: Span) -> bool:
        low, high = self.ranges[loop.counter]
        return 0 <= low and high <= _BRIEF_TURNS and not loop.inner

    def header(self, instruction: Any, position: int) -> None:
        frame, loop = self.frame, self.loops[position]
        if self.is_brief(loop):
            frame.charge(frame.on_words("mul", frame.get(loop.limit), loop.next - position))
        if instruction.name == "STRIPS":
            end, counter, limit, strip = instruction.operands
            if not all(frame.in_place_of(step.operands[0]) for step in strip.steps if step.name == "CALL"):
                frame.take_step(position, instruction.inputs, instruction.outputs)
            elif needs_vectors(strip, frame):
                VectorWriter(frame, strip, counter, limit).write_loop(polls=not self.is_brief(loop))
            frame.go_on_if(
                frame.on_words("icmp ne", frame.get(counter), frame.get(limit)),
                self.label(end.position),
                False,
            )
        frame.place(f"turn{position}")

    def next_turn(self, position: int) -> None:
        frame, loop = self.frame, self.loops[position]
        frame.set(loop.counter, Typed(turn := frame.on_words("add", frame.get(loop.counter), 1), "i8"))
        if not self.is_brief(loop):
            frame.poll(position - loop.header)
        frame.go_on_if(frame.on_words("icmp uge", turn, frame.get(loop.limit)), f"turn{loop.header}", False)

    def fork(self, position: int, end: int) -> None:
        inside = self.instructions[position:end]
        written = {register for step in inside for register in step.outputs}
        used = written.union(*(step.inputs for step in inside))
        outputs = sorted(written & self.liveness.registers(end))
        self.frame.take_step(position, used & self.liveness.registers(position), outputs)
        self.frame.charge(_FORK_STEPS)

    def reserve(self, position: int, buffer: int, size: int) -> None:
        frame = self.frame
        capacity = frame.add(f"load i64, {frame.field_of(buffer, CAPACITY)}")
        after = frame.skip_if(frame.on_words("icmp ult", frame.get(size), capacity))
        frame.take_step(position, [size])
        frame.place(after)
        frame.text.append(f"store i64 {frame.get(size)}, {frame.field_of(buffer, SIZE)}")

    def swap(self, buffers: Sequence[int]) -> None:
        frame = self.frame
        for field, kind in ((START, "ptr"), (SIZE, "i64"), (CAPACITY, "i64")):
            places = [frame.field_of(buffer, field) for buffer in buffers]
            values = [frame.add(f"load {kind}, {place}") for place in places]
            frame.text += [
                f"store {kind} {value}, {place}" for value, place in zip(values[::-1], places, strict=True)
            ]

    def write_step(self, position: int) -> int:
        """Gives the position of the next one."""
        frame, instruction = self.frame, self.instructions[position]
        name, operands = instruction.name, instruction.operands
        if name in ("LOOP", "STRIPS"):
            self.header(instruction, position)
        elif name == "NEXT":
            self.next_turn(position)
        elif name == "JUMP":
            frame.end_block(f"br label %{self.label(operands[0].position)}")
        elif name == "JUMP_UNLESS":
            frame.go_on_if(frame.get(operands[1], "b1"), self.label(operands[0].position), False)
        elif name == "FORK":
            self.fork(position, operands[0].position)
            return operands[0].position
        elif name in ("RESERVE", "GROW"):
            self.reserve(position, *operands)
        elif name == "SWAP":
            self.swap(operands)
        elif not self.steps.write(instruction, position):
            frame.take_step(position, instruction.inputs, instruction.outputs)
        return position + 1

    def write(self) -> list[str]:
        frame, position, end = self.frame, self.nest.header, self.nest.next + 1
        frame.enter(self.instructions[position:end], self.liveness.registers(position))
        while position < end:
            if position in self.targets:
                frame.place(f"s{position}")
            position = self.write_step(position)
        frame.end_block(f"br label %{self.label(end)}")
        for target in sorted(self.targets):
            if target >= end:
                frame.text += ["unreachable", f"s{target}:"]
                frame.spill(self.liveness.registers(target))
                frame.end_block(f"ret i64 {target}")
        return [*frame.allocations, *frame.text, "unreachable", "failed:", "ret i64 -1"]


class NestCompiler:
    """What is worked out once for all the nests of some code."""

    def __init__(self, listing: Listing, loops: Sequence[Span], isa: str) -> None:
        self.listing, self.loops, self.isa, instructions = listing, loops, isa, listing.instructions
        self.liveness, self.groups = Liveness(instructions, listing.results), exchanged_with(instructions)
        self.kinds = infer_kinds(instructions, listing.constants)
        self.buffer_count = 1 + max(
            (buffer for step in instructions for buffer in buffers_named_by(step)), default=0
        )

    def compile(self, nests: Sequence[Span]) -> list[MachineCode]:
        text, declarations, names = [], set[str](), [f"nest{nest.header}" for nest in nests]
        has_vectors = False
        for name, nest in zip(names, nests, strict=True):
            frame = Frame(declarations, self.isa, self.listing.constants, self.kinds, self.groups)
            text.append(f"define i64 @{name}(ptr %registers, ptr %buffers, ptr %run) #0 {{")
            text += [*_NestWriter(frame, self.listing, self.liveness, self.loops, nest).write(), "}"]
            has_vectors |= frame.has_vectors
        text += [*declarations, *FOOTER, *tag_definitions(FIRST_CONTENTS_TAG + self.buffer_count)]
        # With AVX-512, LLVM picks between scalars by way of a mask register, which doubles a recurrence's
        # time.
        isa = "avx2" if self.isa == "avx512" and not has_vectors else self.isa
        return compile_module("\n".join(text), names, isa, optimises=True)
