"""Writes the steps of a turn that neither jump nor need the runtime, for one turn or for a vector of them."""

from __future__ import annotations

from typing import Any

from megaops.compiler.nests.arithmetic import Typed
from megaops.compiler.nests.frame import Frame
from megaops.compiler.nests.kinds import types_of


class StepWriter:
    """For single turns."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def value(self, register: int) -> Typed:
        return self.frame.value(register)

    def set(self, register: int, value: Typed) -> None:
        self.frame.set(register, value)

    def get(self, register: int, dtype: str = "i8") -> str:
        return self.frame.viewed(self.value(register), dtype)

    def require(self, condition: str, position: int, value: str, limit: str) -> None:
        self.frame.fail_unless(condition, position, value, limit)

    def load(self, register: int, buffer: int, address: str, size: int) -> None:
        frame, kind = self.frame, self.frame.kind_of(register)
        text = frame.add(
            f"load {frame.in_memory(kind, size)}, ptr {address}, align 1, {frame.contents_tag(buffer)}"
        )
        self.set(register, frame.loaded(text, kind, size))

    def store(self, register: int, buffer: int, address: str, size: int) -> None:
        value = self.frame.to_store(self.value(register), size)
        self.frame.text.append(f"store {value}, ptr {address}, align 1, {self.frame.contents_tag(buffer)}")

    def access(self, step: Any) -> None:
        frame, (register, buffer, *parts) = self.frame, step.operands
        address = frame.start_of(buffer)
        for part in parts:
            address = frame.add(f"getelementptr i8, ptr {address}, i64 {self.get(part)}")
        (self.load if step.name.startswith("LOAD") else self.store)(
            register, buffer, address, int(step.name[-1])
        )

    def checked(self, name: str, x: str, y: str, position: int) -> str:
        result, is_valid = self.frame.checked(name, x, y)
        self.require(is_valid, position, *((x, y) if name == "WRAP" else ("0", "0")))
        return result

    def wrap_index(self, index: str, length: str, position: int) -> str:
        """One that counts from the start costs a comparison, and the load need not wait for that."""
        frame, found = self.frame, self.frame.new_variable("i64")
        frame.text.append(f"store i64 {index}, ptr {found}")
        after = frame.skip_if(frame.on_words("icmp ult", index, length))
        frame.text.append(f"store i64 {self.checked('WRAP', index, length, position)}, ptr {found}")
        frame.place(after)
        return frame.add(f"load i64, ptr {found}")

    def write(self, step: Any, position: int) -> bool:
        """False if it is no such step."""
        frame, name, operands = self.frame, step.name, step.operands
        if name == "MOVE":
            self.set(operands[0], self.value(operands[1]))
        elif name == "SELECT":
            kind = frame.kind_of(operands[0])
            sides = [self.get(register, kind) for register in operands[2:]]
            self.set(operands[0], Typed(frame.select(self.get(operands[1], "b1"), kind, *sides), kind))
        elif name.startswith(("LOAD", "STORE")):
            self.access(step)
        elif name == "CHECK":
            self.require(self.get(operands[0], "b1"), position, self.get(operands[1]), self.get(operands[2]))
        elif name == "WRAP" or name.endswith("_EXACT"):
            x, y = self.get(operands[1]), self.get(operands[2])
            is_single = name == "WRAP" and frame.lanes == 1
            result = self.wrap_index(x, y, position) if is_single else self.checked(name, x, y, position)
            self.set(operands[0], Typed(result, "i8"))
        elif types := types_of(name):
            self.set(
                operands[0], frame.operate(name, [self.get(register, types[1]) for register in operands[1:]])
            )
        elif name == "CALL" and (write := frame.in_place_of(call := operands[0])):
            args = [
                self.get(*pair)
                for pair in zip(call.registers, (x.str[1:] for x in call.dtypes), strict=False)
            ]
            self.set(call.registers[-1], Typed(write(args), call.function.results[0].str[1:]))
        else:
            return False
        return True
