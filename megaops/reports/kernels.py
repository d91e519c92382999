"""Describes a compiled program in the user's terms: what each kernel does, and why it ends where it does."""

from __future__ import annotations

import collections
import dataclasses
import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from megaops._opdef import Fold, Ufunc
from megaops.compiler.cpu.tasks import FIRST_ARRAY, Buffer, Kernel, Task
from megaops.compiler.cpu.tilings import PARALLEL_WORK, is_large
from megaops.compiler.options import Options
from megaops.compiler.passes.materialize import cost_of
from megaops.core import Node
from megaops.core.node import Origin
from megaops.graph.inline import FlatStep
from megaops.graph.subgraph import describe_op
from megaops.python_ops.library_call import LibraryCall


class Part(NamedTuple):
    """A step's share of a kernel's work, by the compiler's estimate."""

    name: str
    scope: str
    source: tuple[str, int] | None
    share: float


class Handover(NamedTuple):
    """An array that a kernel leaves in memory for later ones, which are counted from it."""

    description: str
    nbytes: int
    readers: tuple[int, ...]
    reason: str


class Role(enum.Enum):
    """What an entry is, unless it is a kernel."""

    PYTHON, CALLED, CONTROL = "Python", "called", "control code"


@dataclasses.dataclass
class KernelReport:
    """One kernel, one call of Python, or the control code around them. Only a profile has `seconds`."""

    parts: list[Part]
    passes: int = 0
    tiles: int = 0
    handovers: list[Handover] = dataclasses.field(default_factory=list)
    seconds: float | None = None
    # How many of the program's kernels this stands for.
    _span: int = dataclasses.field(default=1, repr=False)
    _work: float = dataclasses.field(default=1, repr=False)
    _role: Role = dataclasses.field(default=Role.PYTHON, repr=False)

    @property
    def ops(self) -> list[str]:
        """The names of the steps that it fused."""
        return [part.name for part in self.parts]

    @property
    def scopes(self) -> list[str]:
        return list(dict.fromkeys(part.scope for part in self.parts if part.scope))

    @property
    def reasons(self) -> list[str]:
        """Why fusion stopped here."""
        return list(dict.fromkeys(handover.reason for handover in self.handovers))


def name_of(origin: Origin) -> str:
    if not isinstance(origin, FlatStep):
        return "copy"
    if isinstance(origin.op, Ufunc):
        return origin.op.ufunc.__name__
    if isinstance(origin.op, Fold):
        return f"{origin.op.ufunc.__name__}.reduce"
    return describe_op(origin.op).removesuffix(f" (scope {origin.op.scope!r})")


def scope_of(origin: Origin) -> str:
    scopes = []
    while isinstance(origin, FlatStep):
        scopes.append(origin.op.scope)
        origin = origin.parent
    return "/".join(filter(None, reversed(scopes)))


def part_of(origin: Origin, share: float) -> Part:
    return Part(name_of(origin), scope_of(origin), getattr(origin, "source", None), share)


def role_of(origin: Origin) -> Role:
    """For a step that Python runs."""
    return Role.CALLED if type(getattr(origin, "op", None)) is LibraryCall else Role.PYTHON


def _work_by_origin(task: Task) -> Iterator[tuple[Origin, float]]:
    costs = [(line.origin, cost_of(line.function)) for line in task.operations]
    for store in task.stores:
        node = task.accesses[store.access].buffer.node
        if store.fold or not costs:
            costs.append((task.origin if node is None else node.origin, 1))
    costs = costs or [(task.origin, 1)]
    total = sum(cost for _, cost in costs)
    return ((origin, task.work * cost / total) for origin, cost in costs)


def _parts(kernel: Kernel) -> list[Part]:
    # By identity, since two steps may be equal.
    origins, work = {}, collections.defaultdict[int, float](float)
    for task in kernel.tasks:
        for origin, amount in _work_by_origin(task):
            origins[id(origin)] = origin
            work[id(origin)] += amount + 1
    total = sum(work.values())
    return [part_of(origin, work[key] / total) for key, origin in origins.items()]


def _reason(
    buffer: Buffer, writer: Task, reader: Task, materialized: Mapping[Node, str], options: Options
) -> str:
    if not options.fuse:
        return "fusion starts at level 2"
    for task in (writer, reader):
        if task.routine is not None and task.routine.threaded:
            return f"{name_of(task.origin)} runs in BLAS or LAPACK, on whole arrays and threads of its own"
    for store in writer.stores:
        if store.fold and writer.accesses[store.access].buffer is buffer:
            return f"the {store.fold.__name__} reduction must finish before it is used"
    if reader.routine is not None:
        return f"{name_of(reader.origin)} needs its operands in memory"
    if writer.routine is not None:
        return f"{name_of(writer.origin)} writes its result to memory"
    reason = materialized.get(buffer.node, "it is put together in memory")  # type: ignore[arg-type]
    if not (is_large(writer) and is_large(reader)):
        return f"{reason}, and small passes gain nothing from sharing tiles"
    return f"{reason}, and {name_of(reader.origin)} cannot work on the same tiles"


def _description(buffer: Buffer) -> str:
    return f"{buffer.dtype}{[buffer.size] if buffer.node is None else list(buffer.node.shape)}"


def _with_their_endings(kernels: Sequence[Kernel]) -> list[tuple[Kernel, int]]:
    """A small kernel that only finishes the last one's steps, as by adding up partial sums, is part of it."""
    joined: list[tuple[Kernel, int]] = []
    steps: set[int] = set()
    for kernel in kernels:
        own = {id(origin) for task in kernel.tasks for origin, _ in _work_by_origin(task)}
        if joined and own <= steps and sum(task.work for task in kernel.tasks) < PARALLEL_WORK:
            last, span = joined.pop()
            joined.append((last._replace(tasks=last.tasks + kernel.tasks), span + 1))
        else:
            joined.append((kernel, 1))
            steps = own
    return joined


def describe(
    kernels: Sequence[Kernel], materialized: Mapping[Node, str], options: Options
) -> list[KernelReport]:
    joined = _with_their_endings(kernels)
    kernels = [kernel for kernel, _ in joined]
    reports = [
        KernelReport(
            _parts(k), len(k.tasks), k.tile_count, _span=span, _work=1 + sum(x.work for x in k.tasks)
        )
        for k, span in joined
    ]
    writers: dict[Buffer, list[tuple[int, Task]]] = {}
    readers: dict[tuple[int, Buffer], tuple[Task, Task, dict[int, None]]] = {}
    for number, kernel in enumerate(kernels):
        for task in kernel.tasks:
            for access in task.accesses:
                for earlier, writer in () if access.writes else writers.get(access.buffer, ())[-8:]:
                    if earlier != number:
                        readers.setdefault((earlier, access.buffer), (writer, task, {}))[2][
                            number - earlier
                        ] = None
            for access in task.accesses:
                if access.writes:
                    writers.setdefault(access.buffer, []).append((number, task))
    for (number, buffer), (writer, reader, distances) in readers.items():
        is_temporary = isinstance(buffer.place, int) and buffer.place < FIRST_ARRAY
        reason = _reason(buffer, writer, reader, materialized, options)
        reports[number].handovers.append(
            Handover(_description(buffer), buffer.nbytes * is_temporary, tuple(distances), reason)
        )
    return reports
