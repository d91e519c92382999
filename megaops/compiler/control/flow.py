"""Facts about finished control code: its loops, the memory that steps touch, and what is live.

The code may still have its labels, or not. Either way each label knows its position.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from megaops import _native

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

    def holds(self, position: int) -> bool:
        return self.header <= position <= self.next


def loops_of(instructions: Sequence[Any]) -> list[Span]:
    """Each comes before those inside it."""
    found, headers = [], []
    for position, instruction in enumerate(instructions):
        if instruction.name in HEADERS:
            headers.append(position)
        elif instruction.name == "NEXT":
            header, (_, counter, limit) = headers.pop(), instruction.operands
            is_forked = header > 0 and instructions[header - 1].name == "FORK"
            found.append(Span(header, position, counter, limit, is_forked))
    return sorted(found)


def buffers_of(instruction: Any) -> Sequence[int]:
    name, operands = instruction.name, instruction.operands
    if name.startswith(("LOAD", "STORE")):
        return operands[1:2]
    if name == "LAUNCH":
        return [window.buffer for window in operands[0].windows]
    if name == "HOST":
        return [transfer.buffer for transfer in (*operands[0].operands, *operands[0].results)]
    return operands if name == "SWAP" else operands[:1] if name in ("RESERVE", "GROW") else ()


def exchanged_with(instructions: Iterable[Any]) -> dict[int, set[int]]:
    """For each buffer that is swapped, all whose memory it may come to have."""
    groups: dict[int, set[int]] = {}
    for instruction in instructions:
        if instruction.name == "SWAP":
            group = set().union(*(groups.get(buffer, {buffer}) for buffer in instruction.operands))
            groups.update(dict.fromkeys(group, group))
    return groups


def _mask(numbers: Iterable[int], shift: int = 0) -> int:
    mask = 0
    for number in numbers:
        mask |= 1 << number
    return mask << shift


def _members(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := (mask & -mask).bit_length() - 1)
        mask ^= 1 << lowest


class Liveness:
    """Which registers, and which buffers' contents, may be read after each position before they are set."""

    def __init__(
        self, instructions: Sequence[Any], buffer_count: int, results: Iterable[int], kept: Iterable[int] = ()
    ) -> None:
        """The registers `results`, and the buffers `kept`, are read at the end."""
        self._shift = shift = buffer_count
        effects = []
        for instruction in instructions:
            read, written = _mask(instruction.inputs, shift), _mask(instruction.outputs, shift)
            if instruction.name == "RESERVE":
                written |= 1 << instruction.operands[0]
            else:
                read |= _mask(buffers_of(instruction))
            target = instruction.operands[0].position if instruction.name in JUMPS else None
            effects.append((read, ~written, target, instruction.name != "JUMP"))
        self._live = live = [*[0] * len(instructions), _mask(results, shift) | _mask(kept)]
        has_changed = True
        while has_changed:
            has_changed = False
            for position in reversed(range(len(instructions))):
                read, surviving, target, goes_on = effects[position]
                later = (live[position + 1] if goes_on else 0) | (0 if target is None else live[target])
                if (now := later & surviving | read) != live[position]:
                    live[position], has_changed = now, True

    def registers(self, position: int) -> set[int]:
        """Just before the step there."""
        return {*_members(self._live[position] >> self._shift)}

    def has_register(self, position: int, register: int) -> bool:
        return bool(self._live[position] >> self._shift + register & 1)

    def has_buffer(self, position: int, buffer: int) -> bool:
        return bool(self._live[position] >> buffer & 1)
