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

# By opcode, the operands that are registers which it reads, and which it writes.
_READ = {
    name: [k for k, role in enumerate(roles) if role == "r" or roles[: k + 1] == "jw"]
    for name, (_, roles) in OPCODES.items()
}
_WRITTEN = {name: [k for k, role in enumerate(roles) if role == "w"] for name, (_, roles) in OPCODES.items()}


class Label:
    """Among instructions, it reads as one that does nothing."""

    position = 0
    name, operands, inputs, outputs = "LABEL", (), (), ()
    # Pruning keeps it.
    is_essential, may_fail = True, False


class Instruction(NamedTuple):
    """A call, a launch, a call of the host or a strip is an operand by its description."""

    name: str
    operands: tuple[Any, ...]
    origin: Origin
    # The registers that its description names.
    reads: Sequence[int] = ()
    writes: Sequence[int] = ()
    # Whether it must run even if nothing reads its result.
    is_essential: bool = True

    @property
    def inputs(self) -> list[int]:
        return [*[self.operands[k] for k in _READ[self.name]], *self.reads]

    @property
    def outputs(self) -> list[int]:
        return [*[self.operands[k] for k in _WRITTEN[self.name]], *self.writes]

    @property
    def may_fail(self) -> bool:
        if self.name == "ROUTINE":
            return True
        return self.operands[0].program.may_fail if self.name == "LAUNCH" else "f" in OPCODES[self.name][1]


class Code:
    def __init__(self) -> None:
        # Instructions and labels.
        self.instructions: list[Any] = []
        # What each register holds at the start.
        self.words = [0]
        self.constants = {ZERO: 0}
        self.origin: Origin = None
        self.buffer_count = 0
        # The totals that may take their terms in any order. Those of the user's own loops may not.
        self.reorderable: set[int] = set()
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

    def begin_loop(self) -> Label:
        """Gives the label for its NEXT."""
        self.place(top := Label())
        self.emit("LOOP")
        return top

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
    def aside(self) -> Iterator[list[Any]]:
        """What is written inside goes to a list of its own, and reuses no earlier result."""
        outer = self.instructions, self._done
        self.instructions, self._done = [], {}
        try:
            yield self.instructions
        finally:
            self.instructions, self._done = outer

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

    def prune(self, results: Iterable[int]) -> None:
        """Keeps the instructions that the results or an effect depend on.

        Labels get their places in the list.
        """
        writers: dict[int, list[int]] = {}
        pending, needed = [], set()
        for position, instruction in enumerate(self.instructions):
            for register in instruction.outputs:
                writers.setdefault(register, []).append(position)
            if instruction.is_essential:
                pending.append(position)
        pending += [position for register in results for position in writers.pop(register, ())]
        while pending:
            if (position := pending.pop()) not in needed:
                needed.add(position)
                for register in self.instructions[position].inputs:
                    pending += writers.pop(register, ())
        self.instructions = [self.instructions[position] for position in sorted(needed)]
        for position, label in enumerate(self.instructions):
            if type(label) is Label:
                label.position = position

    def without_labels(self) -> list[Instruction]:
        """Each label gets the position of the instruction after it."""
        kept: list[Instruction] = []
        for instruction in self.instructions:
            if type(instruction) is Label:
                instruction.position = len(kept)
            else:
                kept.append(instruction)
        return kept
