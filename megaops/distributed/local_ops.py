"""Writes a partition as one compiled op on chunks. It measures its inputs, so it serves uneven chunks too."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops import core
from megaops.core import Dim
from megaops.core.node import BOOL
from megaops.distributed.partition import Partition, Piece
from megaops.distributed.values import Measure, Value, chunks_of
from megaops.graph.input_spec import InputSpec, expecting
from megaops.graph.subgraph import Step, Subgraph, freeze_constant
from megaops.graph.subgraph_op import CompiledOp

# A larger constant is an input, which Dask sends to a worker once and not with each task.
_MAX_CONSTANT_BYTES = 2048


def _is_built_in(piece: Piece) -> bool:
    constant = piece.value.constant
    is_whole = all(dim is None for dim in piece.dims)
    return constant is not None and is_whole and getattr(constant, "nbytes", 0) <= _MAX_CONSTANT_BYTES


def _inputs_of(partition: Partition) -> list[Piece]:
    """Where no input is cut by an axis of the grid, an empty array is, so that a task can measure it."""
    inputs = [piece for piece in partition.loads if piece.value.measure is None and not _is_built_in(piece)]
    for dim, pattern in enumerate(partition.grid):
        if not any(dim in piece.dims for piece in inputs):
            ruler = np.empty((sum(pattern), 0), BOOL)
            inputs.append(Piece(Value.whole(core.const(ruler), constant=ruler), (dim, None)))
    return inputs


class _Writer:
    def __init__(self, partition: Partition, inputs: list[Piece]) -> None:
        self.partition, self.inputs = partition, inputs
        self.fresh = itertools.count(len(inputs))
        self.constants: dict[int, Any] = {}
        self.steps: list[Step] = []
        self.variables: dict[Piece, int] = {}

    def emit(self, op: ops.OpDef, *inputs: int) -> int:
        self.steps.append(Step(op, inputs, (next(self.fresh),)))
        return self.steps[-1].outputs[0]

    def constant(self, value: Any) -> int:
        self.constants[variable := next(self.fresh)] = freeze_constant(value)
        return variable

    def check_inputs(self) -> None:
        """A Dask array's blocks need not be what it declares."""
        for position, piece in enumerate(self.inputs):
            node = piece.value.node
            chunks = chunks_of(node.shape, piece.patterns(self.partition.grid))
            shape = [
                None if isinstance(n, Dim) or len(set(lengths)) > 1 else lengths[0]
                for n, lengths in zip(node.shape, chunks, strict=True)
            ]
            expect = expecting(InputSpec(shape, node.dtype), "a block of a Dask array", bool(node.weak))
            self.variables[piece] = self.emit(expect, position)

    def length(self, n: int, dim: int | None) -> int:
        """A vector with the local length of an axis whose global length is `n`."""
        if dim is None:
            return self.constant([n])
        ruler = next(piece for piece in self.inputs if dim in piece.dims)
        axis, parts = ruler.dims.index(dim), sum(self.partition.grid[dim])
        measured = self.emit(ops.GetVarShape(axis - len(ruler.dims)), self.variables[ruler])
        unit = self.emit(
            ops.Ufunc(np.floor_divide), measured, self.constant([ruler.value.shape[axis] // parts])
        )
        return self.emit(ops.Ufunc(np.multiply), unit, self.constant([n // parts]))

    def shape(self, piece: Piece) -> int:
        if all(dim is None for dim in piece.dims):
            return self.constant(np.array(piece.value.shape, np.int64))
        return self.emit(ops.Concat(0), *map(self.length, piece.value.shape, piece.dims))

    def make(self, piece: Piece) -> int:
        if piece.value.measure is None:
            return self.constant(piece.value.constant)
        shape = self.shape(piece)
        if piece.value.measure is Measure.SHAPE:
            return shape
        count = self.emit(ops.Fold(np.multiply, [0]), shape)
        return self.emit(ops.Reshape(), self.emit(ops.Arange(), count), shape)

    def write(self, name: str) -> Subgraph:
        variables = self.variables
        self.check_inputs()
        for piece in self.partition.loads:
            if piece not in variables:
                variables[piece] = self.make(piece)
        for run in sorted(self.partition.runs, key=lambda run: run.step.number):
            outputs = tuple(next(self.fresh) for _ in run.outputs)
            self.steps.append(Step(run.step.op, tuple(variables[piece] for piece in run.inputs), outputs))
            variables.update(zip(run.outputs, outputs, strict=True))
        results = [variables[piece] for piece in self.partition.outputs]
        return Subgraph.from_variables(name, range(len(self.inputs)), self.constants, self.steps, results)


def local_op(partition: Partition, name: str, level: int) -> tuple[CompiledOp, list[Piece]]:
    """The op, and the pieces that it takes."""
    inputs = _inputs_of(partition)
    return CompiledOp(_Writer(partition, inputs).write(name), level), inputs
