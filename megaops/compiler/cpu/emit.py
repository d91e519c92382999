"""Describes planned kernels to the executor, which checks them once and then trusts them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from megaops import _native, llvm_support
from megaops.compiler.cpu.inner_loops import is_thread_safe, routine_loop
from megaops.compiler.cpu.instructions import SweepWriter
from megaops.compiler.cpu.memory_plan import aligned, plan_arena, plan_scratch
from megaops.compiler.cpu.pairs import PairingWriter
from megaops.compiler.cpu.prefetch import streams_ahead
from megaops.compiler.cpu.tasks import Kernel, Task
from megaops.compiler.cpu.tilings import PARALLEL_WORK
from megaops.compiler.options import Options, Signature
from megaops.core import Node, size_of
from megaops.core.node import Fault, Origin

# With less work than this, letting go of the GIL would cost a good part of the call.
_BRIEF_WORK = 100_000
_TASK_WORK = 500
# Estimates, so that when a program changes tiers does not depend on the machine's load.
WARM_UP_SECONDS = 0.02
WORK_SECONDS, _LOOP_CALL_SECONDS, _LINE_COMPILING_SECONDS = 7e-11, 1e-8, 2e-4


class Summary(NamedTuple):
    kernel_count: int
    task_count: int
    arena_bytes: int
    scratch_bytes: int
    work: float


class _Emitter:
    def __init__(self, options: Options, batch: Any, faults: Sequence[tuple[Origin, Fault]]) -> None:
        """With a `batch`, loop bodies go to it."""
        self.isa, self.batch, self.faults = options.isa, batch, [*faults]
        self.writer: Callable[..., SweepWriter] = PairingWriter if options.pair else SweepWriter
        if batch is not None:
            from megaops.compiler.cpu.llvm.writer import CompilingWriter

            self.writer = functools.partial(CompilingWriter, batch=batch)
        self.scratch_bytes = 0
        # These two are of the kernel in hand.
        self.may_raise, self.loop_calls = False, 1
        # What owns the loops that the program holds.
        self.keep: set[Any] = set()

    def routine(self, task: Task) -> tuple[Any, ...]:
        routine, rank = task.routine, task.batch_rank
        assert routine is not None
        dtypes = tuple(access.buffer.dtype for access in task.accesses)
        steps = []
        for access, axes, dtype in zip(task.accesses, routine.axes, dtypes, strict=True):
            strides = [access.strides[rank + axis] for axis in axes]
            # BLAS looks at the strides of axes of length 1 too, so those get C order's.
            for i in reversed(range(len(axes))):
                if routine.lengths[axes[i]] == 1:
                    strides[i] = (
                        abs(strides[i + 1]) * routine.lengths[axes[i + 1]] if i + 1 < len(axes) else 1
                    )
            steps += [stride * dtype.itemsize for stride in strides]
        if routine.walks == 2:
            rank -= 1
            steps[:0] = [access.strides[rank] * access.buffer.dtype.itemsize for access in task.accesses]
        fault = -1
        if routine.fault:
            fault = len(self.faults)
            self.faults.append((task.origin, routine.fault))
        loop, parameters = routine_loop(routine, dtypes, self.isa)
        self.may_raise |= loop.may_raise
        self.keep.update((routine.function, routine.combine))
        return *loop[:2], loop.is_borrowed, rank, fault, steps, parameters

    def task(self, task: Task, scratch_start: int) -> tuple[Any, ...]:
        operands = []
        for access in task.accesses:
            buffer = access.buffer
            itemsize = buffer.dtype.itemsize
            strides = [stride * itemsize for stride in access.strides]
            offset = buffer.start + access.offset * itemsize
            operands.append(
                (buffer.place, offset, access.tile_step * itemsize, strides, itemsize if buffer.size else 0)
            )
        sweep = routine = None
        if task.routine is None:
            writer = self.writer(task, scratch_start, self.faults, self.isa)
            sweep, scratch_end, may_raise = writer.write()
            self.may_raise |= may_raise
            self.loop_calls += writer.calls_per_tile()
            if may_raise:
                self.keep.update(task.ufuncs)
        else:
            routine, scratch_end = self.routine(task), scratch_start
        self.scratch_bytes = max(self.scratch_bytes, scratch_end)
        return task.dims, task.tiled_dim, task.tile_length, operands, sweep, routine

    def kernel(self, kernel: Kernel) -> tuple[Any, ...]:
        self.may_raise = False
        # A routine's own scratch memory comes first, where it will look for it.
        reserved = max(aligned(task.routine.scratch_bytes) if task.routine else 0 for task in kernel.tasks)
        scratch_start = plan_scratch(kernel, reserved)
        self.loop_calls = 1
        tasks = [self.task(task, scratch_start) for task in kernel.tasks]
        # One compiled loop reads its operands side by side, which the processor follows by itself.
        most = max(task.work for task in kernel.tasks)
        takes_turns = self.batch is None or sum(8 * task.work > most for task in kernel.tasks) > 1
        streams = streams_ahead(kernel, self.loop_calls) if kernel.tile_count > 1 and takes_turns else []
        parallel = kernel.tile_count > 1 and sum(task.work for task in kernel.tasks) >= PARALLEL_WORK
        if self.may_raise:
            parallel &= all(map(is_thread_safe, (ufunc for task in kernel.tasks for ufunc in task.ufuncs)))
        return kernel.tile_count, parallel, self.may_raise, tasks, streams


def extent_of(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    reaches = [(n - 1) * stride * itemsize for n, stride in zip(shape, strides, strict=True)]
    return sum(reach for reach in reaches if reach < 0), sum(
        reach for reach in reaches if reach > 0
    ) + itemsize


class _Plan(NamedTuple):
    """All that a program is made from. It is that program's promoter."""

    kernels: list[Kernel]
    extents: list[tuple[int, int]]
    outputs: list[tuple[Any, ...]]
    arena_bytes: int
    options: Options
    faults: tuple[tuple[Origin, Fault], ...] = ()

    def describe(self, batch: Any) -> tuple[Any, ...]:
        """The arguments of `Program`."""
        emitter = _Emitter(self.options, batch, self.faults)
        described = [emitter.kernel(kernel) for kernel in self.kernels]
        tasks = [task for kernel in self.kernels for task in kernel.tasks]
        return (
            described,
            self.extents,
            self.outputs,
            self.arena_bytes,
            emitter.scratch_bytes,
            tuple(emitter.faults),
            sum(task.work + _TASK_WORK for task in tasks) < _BRIEF_WORK,
            (emitter.keep, batch),
            Summary(
                len(self.kernels),
                len(tasks),
                self.arena_bytes,
                emitter.scratch_bytes,
                sum(task.work for task in tasks),
            ),
        )

    def patience(self) -> int:
        """How many calls take as long in their sweeps as compiling those would.

        0 if they have no arithmetic.
        """
        sweeps = [task for kernel in self.kernels for task in kernel.tasks if task.operations]
        lines = sum(len(task.operations) for task in sweeps)
        seconds = sum(task.work for task in sweeps) * WORK_SECONDS + lines * _LOOP_CALL_SECONDS
        return lines and math.ceil(max(WARM_UP_SECONDS, lines * _LINE_COMPILING_SECONDS) / seconds)

    def __call__(self, program: _native.Program) -> int:
        llvm_support.attempt(functools.partial(promote, [program]))
        program.promoter = None
        return 0


def _with_machine_code(plans: Sequence[_Plan]) -> list[_native.Program]:
    from megaops.compiler.cpu.llvm.jit import Batch

    batch = Batch(plans[0].options.isa)
    described = [plan.describe(batch) for plan in plans]
    batch.finish()
    return [_native.Program(*arguments) for arguments in described]


def promote(programs: Iterable[_native.Program]) -> None:
    """Gives machine code to those that are waiting for it. It is for `llvm_support.attempt`."""
    if waiting := {program: plan for program in programs if (plan := program.promoter) is not None}:
        for program, successor in zip(waiting, _with_machine_code([*waiting.values()]), strict=True):
            program.succeed_by(successor)


def emit(
    kernels: list[Kernel], signature: Signature, outputs: Sequence[Node], options: Options
) -> _native.Program:
    arena_bytes = plan_arena(kernels, reuse=options.reuse_memory)
    if arena_bytes >= 1 << 62:
        raise MemoryError(f"cannot allocate {arena_bytes} bytes for temporaries")
    plan = _Plan(
        kernels,
        [extent_of(shape, strides, dtype.itemsize) for dtype, _, shape, strides in signature],
        [(node.shape, node.dtype, size_of(node.shape) * node.dtype.itemsize) for node in outputs],
        arena_bytes,
        options,
    )
    arguments = plan.describe(None)
    program = _native.Program(*arguments)
    if (options.tiers or options.llvm) and (patience := plan.patience()):
        program.promoter, program.patience = plan._replace(faults=arguments[5]), patience
        if options.llvm:
            program.patience = program.promoter(program)
    return program
