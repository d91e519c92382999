"""Gives values their buffers, and turns sweeps and routines into tasks with real strides.

A temporary is laid out in the order in which its sweep runs, unless something needs it in C order.
A routine that takes any layout gets a copy of an input only if that lacks the contiguous axis it asks for.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from megaops.compiler.cpu.loop_order import (
    is_worth_packing,
    lengthen_vector_axis,
    longest_last,
    memory_order,
    pair_transposed,
)
from megaops.compiler.cpu.tasks import (
    ARENA,
    FIRST_ARRAY,
    Access,
    Buffer,
    Operation,
    Store,
    Task,
    apply_runs,
    collapse,
    moving_task,
)
from megaops.compiler.options import Signature
from megaops.compiler.passes.copy_insertion import WithCopies, chain_of
from megaops.compiler.passes.fuse import Expression, Statement, Sweep
from megaops.compiler.passes.materialize import cost_of
from megaops.core import Node, size_of
from megaops.core.dims import contiguous_strides
from megaops.core.index_map import IndexMap, apply_to_strides, broadcast_map
from megaops.core.node import CONST, FLOAT64, INPUT, MAP, REDUCE, RESHAPE, RESULT, ROUTINE, VIEW, overwrites

_SHORTEST_DOT = 32
# A dot down columns pays only on several rows at once.
_FEWEST_ROWS = 8


class _Layout:
    def __init__(self, with_copies: WithCopies, signature: Signature) -> None:
        self.aliases = with_copies.aliases
        self.tasks: list[Task] = []
        self.buffers: dict[Node, Buffer] = {}
        self.results: dict[Node, dict[int, Node]] = {}
        slots = {
            chain_of(node)[-1]: slot
            for slot, node in enumerate(with_copies.outputs, FIRST_ARRAY + len(signature))
        }
        self.in_c_order = {*slots, *(alias.root for alias in with_copies.aliases.values())}
        self.slots = slots
        for node in with_copies.nodes:
            if node.kind == INPUT:
                self.buffers[node] = Buffer(
                    node.dtype, size_of(node.shape), FIRST_ARRAY + node.attr, signature[node.attr][3]
                )
            elif node.kind == ROUTINE and node.routine.contiguous is None:
                self.in_c_order.update(arg.args[0] if arg.kind == VIEW else arg for arg in node.args)
            elif node.kind == RESULT:
                self.results.setdefault(node.args[0], {})[node.attr] = node
            if overwrites(node):
                self.in_c_order.add(node.args[0])
                self.buffers[node] = self.buffer_of(node.args[0])

    def buffer_of(self, node: Node) -> Buffer:
        buffer = self.buffers.get(node)
        if buffer is None:
            place = np.asarray(node.array, order="C") if node.kind == CONST else self.slots.get(node, ARENA)
            free = node.kind in (MAP, REDUCE) and node not in self.in_c_order and 0 not in node.shape
            strides = None if free else contiguous_strides(node.shape)
            buffer = self.buffers[node] = Buffer(node.dtype, size_of(node.shape), place, strides)
            buffer.node = node
        return buffer

    def access(self, node: Node, index_map: IndexMap, rank: int, writes: bool = False) -> Access:
        if node.kind == RESHAPE:
            root, start, base_strides = self.aliases[node]
            buffer = self.buffer_of(root)
        else:
            buffer = self.buffer_of(node)
            start, base_strides = 0, buffer.strides or contiguous_strides(node.shape)
        offset, strides = apply_to_strides(index_map, base_strides, rank)
        return Access(buffer, start + offset, strides, writes)

    def add_routine(self, statement: Statement) -> None:
        node = statement.node
        routine = node.routine
        rank = len(routine.batch)
        inputs = zip(statement.loads, node.args[overwrites(node) :], strict=True)
        accesses = [self.access(load.node, load.index_map, arg.ndim) for load, arg in inputs]
        for pick, axes in enumerate(routine.axes[len(accesses) :]):
            shape = routine.batch + tuple(routine.lengths[axis] for axis in axes)
            unused = Node(RESULT, (), pick, shape, routine.dtypes[pick])
            result = self.results.get(node, {}).get(pick, unused) if pick else node
            index_map = broadcast_map(shape, len(shape)) if routine.target is None else routine.target
            accesses.append(self.access(result, index_map, len(shape), writes=True))
        if routine.works_on_copy:
            target = Access(accesses[1].buffer, accesses[1].offset, [*accesses[1].strides], writes=True)
            self.tasks.append(moving_task([*node.shape], target, accesses.pop(0), node.origin))
            routine = routine._replace(axes=routine.axes[1:])
        for access, axes in zip(accesses, routine.axes, strict=True):
            leading = access.strides[: len(access.strides) - len(axes)]
            named = dict(zip(axes, access.strides[len(leading) :], strict=True))
            access.strides = (
                [0] * (rank - len(leading)) + leading + [named.get(i, 0) for i in range(len(routine.lengths))]
            )
        dims = [*routine.batch, *routine.lengths]
        runs = collapse(dims, accesses, [dim for dim in range(rank) if dims[dim] != 1])
        if routine.walks == 1:
            runs = longest_last(dims, runs)
        runs += [[dim] for dim in range(rank, len(dims))]
        task = Task(
            apply_runs(dims, accesses, runs, len(routine.lengths) + routine.walks), accesses, node.origin
        )
        task.routine, task.cost = routine, routine.cost
        for operand, inner in routine.contiguous or ():
            if routine.lengths[inner] > 1 and accesses[operand].strides[task.batch_rank + inner] != 1:
                axes = (*(axis for axis in routine.axes[operand] if axis != inner), inner)
                order = [*range(task.batch_rank), *(task.batch_rank + axis for axis in axes)]
                accesses[operand] = self._reorder(accesses[operand], task, order)
        self.tasks.append(task)

    def add_sweep(self, sweep: Sweep, transient: set[Statement]) -> None:
        assert sweep.space is not None
        dims = list(sweep.space)
        forwarded = {statement.target: statement.value for statement in sweep.statements}
        loads = dict.fromkeys(
            load for statement in sweep.statements for load in statement.loads if load not in forwarded
        )
        kept = [statement for statement in sweep.statements if statement not in transient]
        accesses = [self.access(load.node, load.index_map, len(dims)) for load in loads]
        accesses += [self.access(s.node, s.target.index_map, len(dims), writes=True) for s in kept]
        # A fold needs its accumulators in the sweep's own order, so one with a set layout is moved after.
        finals = {}
        for position, statement in enumerate(kept, len(loads)):
            final = accesses[position]
            if statement.fold and final.buffer.strides is not None and sum(map(bool, final.strides)) > 1:
                finals[position] = final
                accesses[position] = Access(
                    Buffer(final.buffer.dtype, final.buffer.size), 0, final.strides.copy(), True
                )

        runs = self._order(dims, accesses, kept)
        moves = []
        for position, final in finals.items():
            folded = accesses[position]
            if folded.strides == final.strides:
                accesses[position] = final
            else:
                lengths = [n if stride else 1 for n, stride in zip(dims, final.strides, strict=True)]
                moves.append(
                    moving_task(
                        lengths, final, Access(folded.buffer, 0, folded.strides), kept[-1].node.origin
                    )
                )
        task = Task(apply_runs(dims, accesses, runs, 2), accesses, kept[-1].node.origin)
        for position, access in enumerate(accesses):
            if access.strides[-1] not in (0, 1) and is_worth_packing(access, task.dims):
                accesses[position] = self._pack(access, task)

        numbers = {load: number for number, load in enumerate(loads)}
        strides = {load: accesses[number].strides[-1] for load, number in numbers.items()}
        places = [*enumerate(kept, len(loads))]
        # The runtime takes a dot in one step, but on more rows at once than a register could hold.
        if len(kept) == len(sweep.statements) and all(
            _is_dot(s, accesses[i], task.dims, strides) for i, s in places
        ):
            for place, statement in places:
                args = statement.value.args
                x, y = sorted((args[0], args[-1]), key=lambda arg: not strides[arg])
                task.stores.append(Store(place, numbers[x], np.add, numbers[y]))
        else:
            for statement in sweep.statements:
                numbers[statement.target] = _number(statement.value, numbers, task)
            task.stores = [Store(place, numbers[s.target], s.fold) for place, s in places]
        moving = [access for access in accesses if access.strides[-1] or access.writes]
        sizes = [access.buffer.dtype.itemsize for access in accesses if access.strides[-1]] or [4]
        widest = max(sizes + [min(line.function.results[0].itemsize, 4) for line in task.operations])
        task.cost = (sum(cost_of(line.function) for line in task.operations) + len(moving)) * widest / 4
        self.tasks += [task, *moves]

    def _order(self, dims: list[int], accesses: list[Access], kept: list[Statement]) -> list[list[int]]:
        """Settles the order of the dims, and with it the layout of the buffers that have none."""
        writes = zip(accesses[len(accesses) - len(kept) :], kept, strict=True)
        free = {access: statement.target for access, statement in writes if access.buffer.strides is None}
        fixed = [access for access in accesses if access not in free]

        def lay_out(order: Sequence[int]) -> None:
            for access, target in free.items():
                step = 1
                for dim in reversed(order):
                    if access.strides[dim]:
                        access.strides[dim], step = step, step * dims[dim]
                access.buffer.strides = [
                    access.strides[terms[0][0]] if terms else 0 for _, terms in target.index_map
                ]

        if len(dims) < 2:
            lay_out(range(len(dims)))
            return [[0]] if dims else []
        order = memory_order(dims, fixed)
        lay_out(order)
        order = lengthen_vector_axis(dims, fixed, list(free), order)
        lay_out(order)
        return pair_transposed(dims, accesses, collapse(dims, accesses, order))

    def _pack(self, access: Access, task: Task) -> Access:
        lengths = [n if stride else 1 for n, stride in zip(task.dims, access.strides, strict=True)]
        buffer, strides = Buffer(access.buffer.dtype, size_of(lengths)), contiguous_strides(tuple(lengths))
        self.tasks.append(
            moving_task(lengths, Access(buffer, 0, list(strides), writes=True), access, task.origin)
        )
        return Access(buffer, 0, list(strides))

    def _reorder(self, access: Access, task: Task, order: list[int]) -> Access:
        """A copy of an operand, with these of the task's dims from outermost to contiguous."""
        order = [dim for dim in order if access.strides[dim] or dim == order[-1]]
        lengths = [task.dims[dim] for dim in order]
        buffer, strides = Buffer(access.buffer.dtype, size_of(lengths)), contiguous_strides(tuple(lengths))
        source = Access(access.buffer, access.offset, [access.strides[dim] for dim in order])
        self.tasks.append(moving_task(lengths, Access(buffer, 0, list(strides), True), source, task.origin))
        by_dim = dict(zip(order, strides, strict=True))
        return Access(buffer, 0, [by_dim.get(dim, 0) for dim in range(len(task.dims))])


def _number(expression: Expression, numbers: dict[Expression, int], task: Task) -> int:
    """Appends the operations that an expression still needs. Storage bounds the depth of this walk."""
    number = numbers.get(expression)
    if number is None:
        args = tuple([_number(arg, numbers, task) for arg in expression.args])
        if expression.node.function.name == "copy":
            number = args[0]
        else:
            number = len(task.accesses) + len(task.operations)
            task.operations.append(Operation(expression.node.function, args, expression.node.origin))
        numbers[expression] = number
    return number


def _is_dot(
    statement: Statement, access: Access, dims: Sequence[int], strides: dict[Expression, int]
) -> bool:
    """Whether it is a sum of products of long rows in memory. `strides` are the loads', along a row."""
    product, (acc_row, acc_col) = statement.value, access.strides[-2:]
    return (
        statement.fold is np.add
        and statement.node.dtype == FLOAT64
        and bool(product.args)
        and product.node.function.ufunc in (np.multiply, np.square)
        and all(arg in strides for arg in product.args)
        and sum(not strides[arg] for arg in (product.args[0], product.args[-1])) <= bool(acc_col)
        and dims[-1] >= _SHORTEST_DOT
        and not (acc_col and (acc_row or dims[-2] < _FEWEST_ROWS))
    )


def lay_out(
    with_copies: WithCopies, sweeps: list[Sweep], transient: set[Statement], signature: Signature
) -> list[Task]:
    layout = _Layout(with_copies, signature)
    for sweep in sweeps:
        if sweep.space is None:
            layout.add_routine(sweep.statements[0])
        elif not transient.issuperset(sweep.statements):
            layout.add_sweep(sweep, transient)
    return layout.tasks
