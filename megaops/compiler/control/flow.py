"""Facts about finished control code: its loops, the memory that steps touch, and what is live.

The code may still have its labels, or not. Either way each label knows its position.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from megaops import _native
from megaops.compiler.cpu.inner_loops import InnerLoop
from megaops.core.routines import Routine

HEADERS = ("LOOP", "STRIPS")
JUMPS = ("JUMP", "JUMP_UNLESS", "NEXT", "STRIPS")


class Window(NamedTuple):
    """An operand of a launch.

    It reaches from `low` to `high` bytes past the value of the register `offset`.
    """

    buffer: int
    offset: int
    low: int
    high: int
    is_written: bool


class Launch(NamedTuple):
    program: _native.Program
    work: int
    windows: Sequence[Window]


class OpenOperand(NamedTuple):
    """`offset` and the `strides` are registers. `dims` has a bit for each of the routine's that it has."""

    buffer: int
    offset: int
    itemsize: int
    dims: int
    strides: Sequence[int]


class OpenRoutine(NamedTuple):
    """A routine whose `dims`, `core_steps` and `work` are registers.

    `divisions` has dims and least lengths.
    """

    routine: Routine
    loop: InnerLoop
    parameters: Sequence[int]
    batch_rank: int
    dims: Sequence[int]
    operands: Sequence[OpenOperand]
    core_steps: Sequence[int]
    divisions: Sequence[tuple[int, int]]
    work: int
    scratch_bytes: int


class Listing(NamedTuple):
    """Finished code, without labels, and what is known of its registers."""

    instructions: Sequence[Any]
    constants: Mapping[int, int]
    # Those that are read at the end.
    results: Sequence[int]
    # By each loop's counter, the least and the most turns that it has. A negative number is no limit.
    ranges: Mapping[int, tuple[int, int]]


class Span(NamedTuple):
    """A loop, by the positions of its header and of its NEXT."""

    header: int
    next: int
    counter: int
    limit: int
    is_forked: bool
    # How many loops are around it, and the headers of those directly inside it.
    depth: int
    inner: tuple[int, ...]

    def holds(self, position: int) -> bool:
        return self.header <= position <= self.next


def loops_of(instructions: Sequence[Any]) -> list[Span]:
    """Each comes before those inside it."""
    found, around = [], list[list[int]]()
    for position, instruction in enumerate(instructions):
        if instruction.name in HEADERS:
            for outer in around[-1:]:
                outer.append(position)
            around.append([position])
        elif instruction.name == "NEXT":
            (header, *inner), (_, counter, limit) = around.pop(), instruction.operands
            is_forked = header > 0 and instructions[header - 1].name == "FORK"
            found.append(Span(header, position, counter, limit, is_forked, len(around), tuple(inner)))
    return sorted(found)


def buffers_named_by(instruction: Any) -> Sequence[int]:
    name, operands = instruction.name, instruction.operands
    if name.startswith(("LOAD", "STORE")):
        return operands[1:2]
    if name == "LAUNCH":
        return [window.buffer for window in operands[0].windows]
    if name == "ROUTINE":
        return [operand.buffer for operand in operands[0].operands]
    if name == "HOST":
        return [transfer.buffer for transfer in (*operands[0].operands, *operands[0].results)]
    return operands if name == "SWAP" else operands[:1] if name in ("RESERVE", "GROW") else ()


def buffers_written_by(instruction: Any) -> Sequence[int]:
    """Those whose elements it may change."""
    name, operands = instruction.name, instruction.operands
    if name == "LAUNCH":
        return [window.buffer for window in operands[0].windows if window.is_written]
    if name == "ROUTINE":
        return buffers_named_by(instruction)[-len(operands[0].routine.dtypes) :]
    return operands[1:2] if name.startswith("STORE") else ()


def exchanged_with(instructions: Iterable[Any]) -> dict[int, set[int]]:
    """For each buffer that is swapped, all whose memory it may come to have."""
    groups: dict[int, set[int]] = {}
    for instruction in instructions:
        if instruction.name == "SWAP":
            group = set().union(*(groups.get(buffer, {buffer}) for buffer in instruction.operands))
            groups.update(dict.fromkeys(group, group))
    return groups


def _members(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := (mask & -mask).bit_length() - 1)
        mask ^= 1 << lowest


def _effects_of(block: Sequence[Any]) -> tuple[set[int], set[int]]:
    """What it reads before setting it, and what it sets.

    A buffer is there as the complement of its number.
    """
    read, written = set[int](), set[int]()
    for instruction in reversed(block):
        is_reset = instruction.name == "RESERVE"
        outputs = [~instruction.operands[0]] if is_reset else instruction.outputs
        written.update(outputs)
        read.difference_update(outputs)
        read.update(
            instruction.inputs, () if is_reset else [~buffer for buffer in buffers_named_by(instruction)]
        )
    return read, written


class Liveness:
    """Which of the registers that steps set, and which buffers, may be read before they are set again.

    It knows this at each header and FORK, and wherever a jump leads or ends.
    """

    def __init__(self, instructions: Sequence[Any], results: Iterable[int], kept: Iterable[int] = ()) -> None:
        """The registers `results`, and the buffers `kept`, are read at the end."""
        cuts = {0, len(instructions)}
        for position, instruction in enumerate(instructions):
            if instruction.name in (*HEADERS, "FORK"):
                cuts.add(position)
            if instruction.name in (*JUMPS, "FORK"):
                cuts.update((position + 1, instruction.operands[0].position))
        blocks = [*itertools.pairwise(sorted(cuts))]
        effects = [_effects_of(instructions[start:end]) for start, end in blocks]
        at_end = {*results, *(~buffer for buffer in kept)}
        # Most registers never leave their block, and need no bit.
        read = at_end.union(*(read for read, _ in effects))
        written = set().union(*(written for _, written in effects))
        self._names = sorted(name for name in read if name < 0 or name in written)
        self._bits = {name: bit for bit, name in enumerate(self._names)}
        transfers = []
        for (start, end), (read, written) in zip(blocks, effects, strict=True):
            last = instructions[end - 1]
            jumps_to = last.operands[0].position if last.name in JUMPS else end
            falls_to = jumps_to if last.name == "JUMP" else end
            transfers.append((start, falls_to, jumps_to, self._mask(read), ~self._mask(written)))
        self._live = live = dict.fromkeys(cuts, 0) | {len(instructions): self._mask(at_end)}
        has_changed = True
        while has_changed:
            has_changed = False
            for start, first, second, reading, surviving in reversed(transfers):
                if (now := (live[first] | live[second]) & surviving | reading) != live[start]:
                    live[start], has_changed = now, True

    def _mask(self, names: Iterable[int]) -> int:
        return sum(1 << self._bits[name] for name in names if name in self._bits)

    def registers(self, position: int) -> set[int]:
        """Just before the step there."""
        return {name for bit in _members(self._live[position]) if (name := self._names[bit]) >= 0}

    def outlasts_turn(self, loop: Span, register: int) -> bool:
        """Whether the next turn, or the code after the loop, may read what a turn leaves in it."""
        live = self._live[loop.header] | self._live[loop.next + 1]
        return register in self._bits and bool(live >> self._bits[register] & 1)

    def buffer_outlasts_turn(self, loop: Span, buffer: int) -> bool:
        return self.outlasts_turn(loop, ~buffer)
