"""Writes control code.

A register is set once, unless it belongs to a loop or a branch, so equal steps merge.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from megaops import _native
from megaops.core.node import Fault, Origin

OPCODES = {name: (number, letters) for number, (name, letters) in enumerate(_native.control_opcodes())}
# The register that holds 0.
ZERO = 0


class Label:
    position = 0


class Instruction(NamedTuple):
    """For a call, a launch or a call of the host, the one operand is its description."""

    name: str
    operands: tuple[Any, ...]
    origin: Origin
    # The registers that its description names.
    reads: Sequence[int] = ()
    writes: Sequence[int] = ()
    # Whether it must run even if nothing reads its result.
    is_essential: bool = True


class Code:
    def __init__(self) -> None:
        self.instructions: list[Instruction | Label] = []
        # What each register holds at the start.
        self.words = [0]
        self.constants = {ZERO: 0}
        self.origin: Origin = None
        self.buffer_count = 0
        self._by_word = {0: ZERO}
        self._done: dict[Any, Any] = {}

    def fresh(self, count: int = 1) -> int:
        self.words += [0] * count
        return len(self.words) - count

    def word(self, bits: int) -> int:
        bits %= 1 << 64
        if bits not in self._by_word:
            register = self._by_word[bits] = self.fresh()
            self.words[register] = self.constants[register] = bits
        return self._by_word[bits]

    def new_buffer(self) -> int:
        self.buffer_count += 1
        return self.buffer_count - 1

    def emit(self, name: str, *operands: Any, **details: Any) -> None:
        self.instructions.append(Instruction(name, operands, self.origin, **details))

    def move(self, target: int, source: int) -> None:
        self.emit("MOVE", target, source, is_essential=False)

    def place(self, label: Label) -> None:
        self.instructions.append(label)

    def recall(self, key: Any) -> Any:
        return self._done.get(key)

    def remember(self, key: Any, result: Any) -> Any:
        self._done[key] = result
        return result

    def compute(self, name: str, *operands: Any) -> int:
        """The register with the result. A step that may fail takes its `Fault` last, and is never dropped."""
        if (result := self.recall((name, operands))) is None:
            result = self.remember((name, operands), self.fresh())
            self.emit(name, result, *operands, is_essential=type(operands[-1]) is Fault)
        return result

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """For steps that may not run, whose results the code after them cannot reuse."""
        count = len(self._done)
        try:
            yield
        finally:
            while len(self._done) > count:
                self._done.popitem()

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """If this raises, nothing has been written."""
        count, done = len(self.instructions), len(self._done)
        try:
            yield
        except Exception:
            del self.instructions[count:]
            while len(self._done) > done:
                self._done.popitem()
            raise

    @contextlib.contextmanager
    def only_if(self, condition: int) -> Iterator[None]:
        self.emit("JUMP_UNLESS", end := Label(), condition)
        with self.scope():
            yield
        self.place(end)

    def move_all(self, moves: Iterable[tuple[int, int]]) -> None:
        """As if all at once."""
        moves = [(target, source) for target, source in moves if target != source]
        targets, saved = {target for target, _ in moves}, {}
        for _, source in moves:
            if source in targets and source not in saved:
                saved[source] = self.fresh()
                self.move(saved[source], source)
        for target, source in moves:
            self.move(target, saved.get(source, source))

    def finished(self, results: Iterable[int]) -> list[Instruction]:
        """The instructions that the results or an effect depend on. Labels get their positions."""
        writers: dict[int, list[int]] = {}
        pending, needed = [], set()
        for position, instruction in enumerate(self.instructions):
            if isinstance(instruction, Instruction):
                for register in (*instruction.writes, *_operands(instruction, "w")):
                    writers.setdefault(register, []).append(position)
                if instruction.is_essential:
                    pending.append(position)
        pending += [position for register in results for position in writers.pop(register, ())]
        while pending:
            position = pending.pop()
            instruction = self.instructions[position]
            if position not in needed and isinstance(instruction, Instruction):
                needed.add(position)
                for register in (*instruction.reads, *_operands(instruction, "rw")):
                    pending += writers.pop(register, ())
        kept: list[Instruction] = []
        for position, instruction in enumerate(self.instructions):
            if isinstance(instruction, Label):
                instruction.position = len(kept)
            elif position in needed:
                kept.append(instruction)
        return kept


def _operands(instruction: Instruction, roles: str) -> list[Any]:
    pairs = zip(OPCODES[instruction.name][1], instruction.operands, strict=True)
    return [operand for role, operand in pairs if role in roles]
