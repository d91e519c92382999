"""Gives each register a type.

In control code they are all just words, but floats must stay out of integer units.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from megaops.compiler.control.code import OPCODES

_COMPARISONS = ("LESS", "EQUAL", "NOT_EQUAL")


@functools.cache
def types_of(name: str) -> tuple[str, str] | None:
    """The dtype of an opcode's result and that of its operands, if it has them. Every integer is an "i8"."""
    if "_TO_" in name:
        source, _, target = name.lower().partition("_to_")
        return target, source
    if name.endswith(("_F4", "_F8")):
        return "i8" if name.startswith(_COMPARISONS) else name[-2:].lower(), name[-2:].lower()
    return ("i8", "i8") if name.endswith(("_I8", "_U8", "_EXACT")) or name in ("EXTEND", "WRAP") else None


def _evidence(instruction: Any) -> Iterable[tuple[int, str]]:
    name, operands = instruction.name, instruction.operands
    if name == "CALL":
        call = operands[0]
        dtypes = (*call.dtypes, *call.function.results) if call.function else ()
        return [(register, dtype.str[1:]) for register, dtype in zip(call.registers, dtypes, strict=False)]
    if name in ("LOAD_8", "STORE_8"):
        return [(operands[0], "wide")]
    if (types := types_of(name)) is None:
        return ()
    return [
        (x, types[role == "r"]) for role, x in zip(OPCODES[name][1], operands, strict=True) if role in "wr"
    ]


def infer_kinds(instructions: Iterable[Any], constants: Mapping[int, int]) -> dict[int, str]:
    """Registers that are moved to each other share one. Those that are left out are "i8".

    Only "f4" could lose bits, so it is chosen only where nothing speaks against it.
    """
    leaders: dict[int, int] = {}

    def leader(register: int) -> int:
        while leaders.setdefault(register, register) != register:
            leaders[register] = leaders[leaders[register]]
            register = leaders[register]
        return register

    evidence: list[tuple[int, str]] = []
    for instruction in instructions:
        evidence += _evidence(instruction)
        if instruction.name in ("MOVE", "SELECT"):
            target = instruction.operands[0]
            for source in instruction.operands[1 if instruction.name == "MOVE" else 2 :]:
                if source not in constants:
                    leaders[leader(source)] = leader(target)
                elif constants[source] >> 32:
                    evidence.append((target, "wide"))
    seen = collections.defaultdict(set)
    for register, dtype in evidence:
        seen[leader(register)].add(dtype)
    kinds = {
        first: "f8" if "f8" in found else "f4" if found == {"f4"} else "i8" for first, found in seen.items()
    }
    return {register: kinds.get(leader(register), "i8") for register in [*leaders]}
