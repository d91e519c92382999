"""Describes control code: its loops and branches, and where a run of it spends its time."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from megaops import _native
from megaops.compiler.control.code import Instruction
from megaops.graph.control import Raise
from megaops.graph.inline import FlatStep
from megaops.graph.subgraph import BackwardLine, ControlOp
from megaops.reports.kernels import KernelReport, Role, part_of, role_of

# In steps that have an opcode.
_COST_OF_A_CALL = 8


class RegionReport(NamedTuple):
    """A loop or a branch, with the counts of all that is inside it."""

    step: FlatStep
    depth: int
    instructions: int
    launches: int
    hosts: int

    @property
    def kind(self) -> str:
        """A gradient's graphs are named for what they do."""
        name = self.step.op._graphs[0].name if type(self.step.source) is BackwardLine else None  # type: ignore[attr-defined]
        return name or type(self.step.op).__name__.lower()


def _around(step: Any) -> list[FlatStep]:
    """The loops and branches that it is or is in, the outermost first."""
    found = []
    while isinstance(step, FlatStep):
        found += [step] * isinstance(step.op, ControlOp)
        step = step.parent
    return found[::-1]


def _name(instruction: Instruction) -> str:
    """To raise an error is not to call Python in a turn."""
    op = getattr(instruction.origin, "op", None)
    is_error = type(op) is Raise or isinstance(op, ControlOp) or getattr(op, "raises", False)
    return "RAISE" if instruction.name == "HOST" and is_error else instruction.name


def regions_of(control: _native.Control) -> list[RegionReport]:
    found: dict[int, tuple[FlatStep, int, collections.Counter[str]]] = {}
    for instruction in control.summary:
        for depth, step in enumerate(_around(instruction.origin)):
            found.setdefault(id(step), (step, depth, collections.Counter()))[2][_name(instruction)] += 1
    return [
        RegionReport(step, depth, names.total(), names["LAUNCH"] + names["ROUTINE"], names["HOST"])
        for step, depth, names in found.values()
    ]


def _in_registers(
    instructions: Sequence[Instruction], counts: Sequence[int], seconds: float | None
) -> KernelReport:
    origins, work = {}, collections.Counter[int]()
    for instruction, count in zip(instructions, counts, strict=False):
        if instruction.name not in ("LAUNCH", "ROUTINE", "HOST") and instruction.origin is not None:
            origins[id(instruction.origin)] = instruction.origin
            work[id(instruction.origin)] += count * (_COST_OF_A_CALL if instruction.name == "CALL" else 1)
    total = work.total() or 1
    parts = [part_of(origin, work[key] / total) for key, origin in origins.items()]
    return KernelReport(parts, seconds=seconds, _role=Role.CONTROL)


def entries_of(
    control: _native.Control, described: Mapping[_native.Program, list[KernelReport]], total: float | None
) -> list[KernelReport]:
    """`total` is the time of the run that has filled the profile, if there was one."""
    instructions, entries = control.summary, []
    counts, seconds = control.profile or ([1] * len(instructions), [0.0] * len(instructions))
    for instruction, spent in zip(instructions, seconds, strict=False):
        own = []
        if instruction.name == "LAUNCH":
            own = described[instruction.operands[0].program]
        elif instruction.name == "ROUTINE":
            own = [KernelReport([part_of(instruction.origin, 1.0)])]
        elif _name(instruction) == "HOST":
            own = [KernelReport([part_of(instruction.origin, 1.0)], _role=role_of(instruction.origin))]
        for entry in own if total is not None else ():
            entry.seconds = float(spent) * entry._work / sum(other._work for other in own)
        entries += own
    rest = None if total is None else max(total - float(sum(seconds)), 0.0)
    return [_in_registers(instructions, counts, rest), *entries]
