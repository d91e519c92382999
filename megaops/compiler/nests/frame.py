"""The state of a nest's function: where each register and buffer is, and how it calls the runtime.

A register that is set once is a value of the IR, and any other is a variable, which LLVM then keeps in the
machine's registers. The run's own copy is read on entry, and written on exit and for a step that the runtime
takes.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from megaops import _native
from megaops.compiler.control.affine import wrapped
from megaops.compiler.control.flow import buffers_named_by
from megaops.compiler.cpu.llvm.values import LIKELY, TYPES
from megaops.compiler.nests.arithmetic import Arithmetic, Typed

START, SIZE, CAPACITY = range(3)
# Accesses that have different tags never overlap. Those of buffers' contents follow these.
REGISTERS_TAG, BUFFERS_TAG, FIRST_CONTENTS_TAG = range(3)
_STEPS_BETWEEN_POLLS = 1 << 20


def tag(number: int) -> str:
    return f"!tbaa !{2 * number + 3}"


def tag_definitions(count: int) -> list[str]:
    lines = ['!1 = !{!"memory"}']
    for n in range(2, 2 * count + 2, 2):
        lines += [f'!{n} = !{{!"part{n}", !1, i64 0}}', f"!{n + 1} = !{{!{n}, !{n}, i64 0}}"]
    return lines


class Frame(Arithmetic):
    def __init__(
        self,
        declarations: set[str],
        isa: str,
        constants: Mapping[int, int],
        kinds: Mapping[int, str],
        groups: Mapping[int, set[int]],
    ) -> None:
        """`groups` has the buffers that each one exchanges memory with."""
        super().__init__(declarations, isa)
        self.constants, self.kinds, self.groups = constants, kinds, groups
        self.helpers = {name: f"inttoptr (i64 {n} to ptr)" for name, n in _native.nest_helpers().items()}
        self.values: dict[int, Typed] = {}
        self.variables: dict[int, str] = {}
        self.written: set[int] = set()
        self.starts: dict[int, str] = {}
        self.allocations: list[str] = []
        self.budget = self.new_variable("i64")

    def new_variable(self, kind: str) -> str:
        self.allocations.append(f"%a{len(self.allocations)} = alloca {kind}")
        return f"%a{len(self.allocations) - 1}"

    def enter(self, body: Sequence[Any], live: set[int]) -> None:
        """`live` are the registers that may be read before they are set."""
        writes = collections.Counter(register for step in body for register in step.outputs)
        self.written = {*writes}
        for register, count in writes.items():
            if count > 1 or register in live:
                self.variables[register] = self.new_variable(TYPES[self.kind_of(register)])
        used = {register for step in body for register in step.inputs} | self.written
        self.reload(sorted((used - (self.written - live)).difference(self.constants)))
        moving = {
            x
            for step in body
            if step.name in ("RESERVE", "GROW", "SWAP", "HOST")
            for x in buffers_named_by(step)
        }
        for buffer in sorted({x for step in body for x in buffers_named_by(step)} - moving):
            self.starts[buffer] = self.start_of(buffer)
        self.text.append(f"store i64 {_STEPS_BETWEEN_POLLS}, ptr {self.budget}")

    # Registers

    def kind_of(self, register: int) -> str:
        return self.kinds.get(register, "i8")

    def value(self, register: int) -> Typed:
        if register in self.constants:
            return Typed(str(wrapped(self.constants[register])), "i8")
        if register in self.variables:
            kind = self.kind_of(register)
            return Typed(self.add(f"load {TYPES[kind]}, ptr {self.variables[register]}"), kind)
        return self.values[register]

    def get(self, register: int, dtype: str = "i8") -> str:
        return self.viewed(self.value(register), dtype)

    def set(self, register: int, value: Typed) -> None:
        if register in self.variables:
            kind = self.kind_of(register)
            self.text.append(
                f"store {TYPES[kind]} {self.viewed(value, kind)}, ptr {self.variables[register]}"
            )
        else:
            self.values[register] = value

    def _word_of(self, register: int) -> str:
        return f"ptr {self.add(f'getelementptr i64, ptr %registers, i64 {register}')}, {tag(REGISTERS_TAG)}"

    def spill(self, registers: Iterable[int]) -> None:
        for register in sorted(self.written.intersection(registers)):
            self.text.append(f"store i64 {self.get(register)}, {self._word_of(register)}")

    def reload(self, registers: Iterable[int]) -> None:
        for register in registers:
            word, kind = Typed(self.add(f"load i64, {self._word_of(register)}"), "i8"), self.kind_of(register)
            self.set(register, Typed(self.viewed(word, kind), kind))

    # Buffers

    def field_of(self, buffer: int, field: int) -> str:
        address = self.add(f"getelementptr i64, ptr %buffers, i64 {3 * buffer + field}")
        return f"ptr {address}, {tag(BUFFERS_TAG)}"

    def start_of(self, buffer: int) -> str:
        return self.starts.get(buffer) or self.add(f"load ptr, {self.field_of(buffer, START)}")

    def contents_tag(self, buffer: int) -> str:
        return tag(FIRST_CONTENTS_TAG + min(self.groups.get(buffer, [buffer])))

    def in_memory(self, dtype: str, size: int) -> str:
        """The type in which a value of this kind is loaded and stored."""
        return self.vector(TYPES[dtype] if dtype == f"f{size}" else f"i{8 * size}")

    def loaded(self, text: str, dtype: str, size: int) -> Typed:
        if dtype == f"f{size}":
            return Typed(text, dtype)
        return Typed(
            text if size == 8 else self.add(f"zext {self.in_memory('i8', size)} {text} to {self.type('i8')}"),
            "i8",
        )

    def to_store(self, value: Typed, size: int) -> str:
        """With its type."""
        kind = self.in_memory(value.dtype, size)
        if value.dtype == f"f{size}":
            return f"{kind} {value.text}"
        word = self.viewed(value, "i8")
        word = word if size == 8 else self.add(f"trunc {self.type('i8')} {word} to {kind}")
        return f"{kind} {word}"

    # Control

    def new_label(self) -> str:
        self.text.append("")
        return f"l{len(self.text)}"

    def place(self, label: str) -> None:
        self.text += [f"br label %{label}", f"{label}:"]

    def end_block(self, terminator: str) -> None:
        self.text += [terminator, f"{self.new_label()}:"]

    def go_on_if(self, condition: str, otherwise: str, is_likely: bool = True) -> None:
        label = self.new_label()
        self.text += [
            f"br i1 {condition}, label %{label}, label %{otherwise}{f', {LIKELY}' * is_likely}",
            f"{label}:",
        ]

    def skip_if(self, condition: str) -> str:
        """What follows is rare. The caller places the label after it."""
        rare, after = self.new_label(), self.new_label()
        self.text += [f"br i1 {condition}, label %{after}, label %{rare}, {LIKELY}", f"{rare}:"]
        return after

    def take_step(self, position: int, inputs: Iterable[int], outputs: Iterable[int] = ()) -> None:
        self.spill(inputs)
        self.go_on_if(
            self.add(f"call zeroext i1 {self.helpers['take_step']}(ptr %run, i64 {position})"), "failed"
        )
        self.reload(outputs)

    def fail_unless(self, condition: str, position: int, value: str, limit: str) -> None:
        after = self.skip_if(condition)
        self.text.append(
            f"call void {self.helpers['fail']}(ptr %run, i64 {position}, i64 {value}, i64 {limit}) cold"
        )
        self.text += ["br label %failed", f"{after}:"]

    def charge(self, steps: str | int) -> str:
        left = self.add(f"sub i64 {self.add(f'load i64, ptr {self.budget}')}, {steps}")
        self.text.append(f"store i64 {left}, ptr {self.budget}")
        return left

    def poll(self, steps: int) -> None:
        after = self.skip_if(self.add(f"icmp sge i64 {self.charge(steps)}, 0"))
        self.text.append(f"store i64 {_STEPS_BETWEEN_POLLS}, ptr {self.budget}")
        call = f"call zeroext i1 {self.helpers['poll']}(ptr %run) cold memory(inaccessiblemem: readwrite)"
        self.text += [f"br i1 {self.add(call)}, label %{after}, label %failed", f"{after}:"]
