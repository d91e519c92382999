"""A `Map` as a loop over its elements, or over chunks of them, which the threads share."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from megaops import core
from megaops._opdef import Fold, OpDef, RemoveAxis, TypeCvt, Ufunc
from megaops.compiler.control.affine import Int, is_fixed
from megaops.compiler.control.block import Block
from megaops.compiler.control.code import ZERO, Label
from megaops.compiler.control.integers import LONGEST
from megaops.compiler.control.regions import RAGGED, CompileBlock, body_of, inner_block, operands_of
from megaops.compiler.control.values import Memory, Value, is_large
from megaops.core import Shape
from megaops.core.node import FLOAT64, DType, Fault
from megaops.graph.control import Map
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.lowering.control import batch_axes
from megaops.lowering.effects import is_repeatable

_MAX_TILES, _UNTIMED_TILE_SECONDS = 64, 1.0
# Each tile has totals of its own, so that they do not depend on the number of threads.
_MAX_SUMMING_TILES, _MAX_TOTAL_BYTES = 16, 1 << 26
_SIZES_DIFFER = Fault(ValueError, "the batch sizes differ: {value} and {limit}")


class _Stack:
    """Room for a result of each element. A length that is None is learnt from the first."""

    def __init__(self, block: Block, count: Int, shape: Shape, dtype: DType) -> None:
        code, self.is_open = block.code, None in shape
        self._learnt = {axis: code.fresh() for axis, n in enumerate(shape) if n is None}
        for register in self._learnt.values():
            code.move(register, ZERO)
        lengths = [
            code.within(self._learnt[axis], 0, LONGEST) if n is None else n for axis, n in enumerate(shape)
        ]
        self._shape, self._dtype, self._buffer = (count, *lengths), dtype, block.keep(code.new_buffer())
        code.emit("RESERVE", self._buffer, ZERO)
        if not self.is_open:
            block.elements.grown(self._buffer, self._shape, dtype)

    def whole(self, block: Block) -> Memory:
        return block.elements.whole(self._buffer, self._shape, self._dtype)

    def learn(self, block: Block, shape: Shape, index: Int) -> None:
        code = block.code
        with code.only_if(code.register(code.equal(index, 0))):
            code.move_all((register, code.register(shape[axis])) for axis, register in self._learnt.items())
            block.elements.grown(self._buffer, self._shape, self._dtype)


def _put(block: Block, target: Memory, value: Value) -> None:
    code = block.code
    for wanted, n in zip(target.shape, value.shape, strict=True):
        code.check(code.equal(wanted, n), RAGGED, wanted, n)
    block.assign(target, block.elements.broadcast(block.elements.cast(value, target.dtype), target.shape))


def _with_step(graph: FlatGraph, like: FlatStep, op: OpDef, *inputs: int) -> tuple[FlatGraph, int]:
    used = [*graph.inputs, *graph.constants, *(n for step in graph.steps for n in step.outputs)]
    step = like._replace(op=op, inputs=inputs, outputs=(max(used) + 1,))
    return graph._replace(steps=[*graph.steps, step]), step.outputs[0]


class _Mapper:
    def __init__(self, block: Block, step: FlatStep, compile_block: CompileBlock) -> None:
        self.block, self.step, self.compile_block = block, step, compile_block
        self.op = cast(Map, step.op)
        operands, code = operands_of(block, step), block.code
        self.axes = batch_axes(self.op, [len(x.shape) for x in operands])
        self.inputs = [self._batch_first(*pair) for pair in zip(operands, self.axes, strict=False)]
        self.totals = operands[len(self.axes) :]
        sizes = [x.shape[0] for x, axis in zip(self.inputs, self.axes, strict=True) if axis is not None]
        self.count = min(sizes, key=lambda n: type(n) is not int)
        for size in sizes:
            code.check(code.equal(size, self.count), _SIZES_DIFFER, self.count, size)

    def _batch_first(self, x: Value, axis: int | None) -> Value:
        if axis is None:
            return x
        x = x if type(x) is Memory else self.block.copied(x)
        return self.block.elements.moved(x, axis, 0)

    def _graph(self, is_chunk: bool) -> FlatGraph:
        """It takes the inputs and the totals, and gives what the op does."""
        op, step, count = self.op, self.step, len(self.step.inputs)
        if is_chunk:
            outputs = (*range(count, count + len(step.outputs)),)
            first = Map(op._graphs[0], [axis and 0 for axis in self.axes], op.summed, scope=op.scope)
            return FlatGraph(
                range(count), {}, [step._replace(op=first, inputs=(*range(count),), outputs=outputs)], outputs
            )
        graph = body_of(self.block, op._graphs[0])
        totals, outputs = range(-op.summed, 0), graph.outputs[: op._stacked]  # type: ignore[assignment]
        for pair in zip(totals, graph.outputs[op._stacked :], strict=True):
            graph, total = _with_step(graph, step, Ufunc(np.add), *pair)
            outputs = (*outputs, total)
        return graph._replace(inputs=[*graph.inputs, *totals], outputs=outputs)

    def _run(
        self, stacks: Sequence[_Stack], totals: Sequence[Memory], start: Int, length: int | None
    ) -> None:
        """For a chunk, or with no `length` for one element."""
        block, elements = self.block, self.block.elements

        def part(x: Value) -> Value:
            return elements.at(x, start) if length is None else elements.sliced(x, 0, start, length)

        inputs = [x if axis is None else part(x) for x, axis in zip(self.inputs, self.axes, strict=True)]
        inputs = [x if x.shape else elements.small(x) for x in (*inputs, *totals)]
        with inner_block(block, self._graph(length is not None), inputs, (), self.compile_block) as (
            inner,
            outputs,
        ):
            if outputs is not None:
                inner.hold(outputs)
                for stack, value in zip(stacks, outputs, strict=False):
                    if stack.is_open:
                        stack.learn(inner, value.shape[length is not None :], start)
                targets = [*(part(stack.whole(inner)) for stack in stacks), *totals]
                for target, value in zip(targets, outputs, strict=True):
                    _put(inner, target, value)

    def _clear(self, target: Memory) -> None:
        block = self.block
        if is_large(target.shape):
            block.assign(target, block.segment.add([core.full(target.shape, 0, target.dtype)])[0])
        else:
            block.elements.fill(target, block.elements.full(target.shape, 0, target.dtype))

    def _added_up(self, total: Value, partial: Memory) -> Value:
        graph, column = _with_step(FlatGraph([0, 1], {}, [], []), self.step, Fold(np.add, [0]), 1)
        graph, column = _with_step(graph, self.step, RemoveAxis([0]), column)
        graph, result = _with_step(graph, self.step, Ufunc(np.add), 0, column)
        graph, result = _with_step(graph, self.step, TypeCvt(total.dtype), result)
        inner = Block(self.block.unit, graph._replace(outputs=[result]), [total, partial], ())
        (value,) = self.compile_block(inner)
        self.block.owned |= inner.owned
        self.block.hold([value])
        return value

    @contextlib.contextmanager
    def _shared(self, tiles: int) -> Iterator[Int]:
        code = self.block.code
        if tiles == 1:
            yield 0
            return
        tile, limit, top, end = code.counter_for(tiles), code.fresh(), Label(), Label()
        code.move(limit, code.register(tiles))
        code.place(top)
        # There are few tiles, so the first run shares them without timing one.
        code.emit("FORK", end, code.register(tile), limit, code.private_word(_UNTIMED_TILE_SECONDS))
        with code.scope():
            code.emit("LOOP")
            yield tile
            code.emit("NEXT", top, code.register(tile), limit)
        code.emit("JOIN")
        code.place(end)

    def _tile_count(self, turns: Int, stacks: Sequence[_Stack]) -> int:
        if not is_repeatable(self.op) or any(stack.is_open for stack in stacks):
            return 1
        most = _MAX_SUMMING_TILES if self.totals else _MAX_TILES
        if size := sum(math.prod(x.shape) * x.dtype.itemsize for x in self.totals if is_fixed(x.shape)):
            most = min(most, _MAX_TOTAL_BYTES // size)
        return max(min(most, self.block.code.range_of(turns)[1]), 1)

    def compile(self, types: Sequence[tuple[Shape, DType]], chunk: int) -> list[Value]:
        block, code, elements = self.block, self.block.code, self.block.elements
        stacks = [_Stack(block, self.count, shape[1:], dtype) for shape, dtype in types[: self.op._stacked]]
        turns = self.count if chunk == 1 else self.count // chunk
        tiles = self._tile_count(turns, stacks)
        # Terms that come one by one would be lost in a float32 total.
        partials = [
            elements.empty((tiles, *x.shape), FLOAT64 if chunk == 1 and x.dtype.kind == "f" else x.dtype)
            for x in self.totals
        ]
        with self._shared(tiles) as tile:
            totals = [elements.at(partial, tile) for partial in partials]
            for total in totals:
                self._clear(total)
            first, end = (code.floor_divide(code.times(turns, n), tiles) for n in (tile, tile + 1))
            with code.counting(code.maximum(end - first, 0)) as taken:
                code.move(turn := code.fresh(), code.register(first + taken))
                start = code.within(turn, 0, max(code.range_of(turns)[1] - 1, 0)) * chunk
                self._run(stacks, totals, start, None if chunk == 1 else chunk)
        if chunk > 1 and (rest := self.count % chunk):
            self._run(stacks, [elements.at(partial, 0) for partial in partials], self.count - rest, rest)
        sums = [self._added_up(*pair) for pair in zip(self.totals, partials, strict=True)]
        return [*(stack.whole(block) for stack in stacks), *sums]


def compile_map(
    block: Block,
    step: FlatStep,
    compile_block: CompileBlock,
    types: Sequence[tuple[Shape, DType]],
    chunk: int,
) -> list[Value]:
    """`types` are those of the results, with None for a length that only the body can tell."""
    return _Mapper(block, step, compile_block).compile(types, chunk)
