"""Loops and branches. A value that paths hand to each other has a *home*: registers, or a buffer.

An array gets to its home by an exchange of buffers at most, so one that is updated in place is never copied.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from megaops.compiler.control.affine import Int, is_fixed
from megaops.compiler.control.block import Block
from megaops.compiler.control.code import ZERO, Label
from megaops.compiler.control.hosts import emit_raise
from megaops.compiler.control.integers import LONGEST
from megaops.compiler.control.reversal import without_gradients
from megaops.compiler.control.scalars import registers_of
from megaops.compiler.control.turn_groups import group_size, repeated
from megaops.compiler.control.unused import live_steps
from megaops.compiler.control.values import Formula, Memory, Small, Value, buffers_of, is_same_place, is_small
from megaops.core.node import BOOL, INT64, Fault
from megaops.graph.control import Loop
from megaops.graph.inline import FlatGraph, FlatStep, flatten
from megaops.graph.slicing import VIEWS, without_repeats
from megaops.graph.subgraph import Subgraph
from megaops.lowering.control import Pattern, check_condition, check_count, join_all
from megaops.signals import comes_from_signal_handler

# Writes the code of a block's steps, and gives its outputs.
CompileBlock = Callable[[Block], list[Value]]
RAGGED = Fault(ValueError, "results that are stacked must have one shape, not lengths {value} and {limit}")


def prepared(graph: FlatGraph, merged: tuple[type, ...] = VIEWS) -> FlatGraph:
    """Equal views are `merged`: a write through one takes it again, and must be seen to go back there."""
    graph = without_gradients(graph)
    steps, outputs = without_repeats(live_steps(graph.steps, graph.outputs), graph.outputs, merged)
    return graph._replace(steps=steps, outputs=outputs)


class _Widened(Exception):
    """The homes must have these patterns."""

    def __init__(self, patterns: list[Pattern]) -> None:
        self.patterns = patterns


def _pattern_of(value: Value) -> Pattern:
    return Pattern(value.dtype, value.weak, tuple(n if type(n) is int else None for n in value.shape))


class _Home:
    def __init__(self, block: Block, pattern: Pattern, buffer: int | None) -> None:
        code, self.pattern = block.code, pattern
        self.shape = tuple(code.within(code.fresh(), 0, LONGEST) if n is None else n for n in pattern.shape)
        self.registers: Small | None = None
        if is_small(self.shape):
            scalars = [code.variable(pattern.dtype) for _ in range(block.elements.size_of(self.shape))]
            self.registers = Small.of(scalars, self.shape, pattern.dtype, pattern.weak)
        else:
            self.buffer = block.keep(code.new_buffer() if buffer is None else buffer)

    def value(self, block: Block) -> Value:
        return self.registers or block.elements.whole(self.buffer, self.shape, self.pattern.dtype)


def _starts_buffer(block: Block, value: Value) -> bool:
    """The gradient of a growing list is such a value, and a copy would cost each turn the whole list."""
    if type(value) is not Memory or value.is_whole:
        return type(value) is Memory
    return not is_fixed(value.shape) and is_same_place(
        value, block.elements.whole(value.buffer, value.shape, value.dtype)
    )


def _homes_for(
    block: Block, patterns: Sequence[Pattern], values: Sequence[Value], spare: Collection[int]
) -> list[_Home]:
    """An array stays in its buffer if it can, so one that is updated in place keeps its number."""
    homes, unclaimed = [], set(spare)
    for pattern, value in zip(patterns, values, strict=True):
        stays = _starts_buffer(block, value) and value.buffer in unclaimed and value.dtype == pattern.dtype
        homes.append(_Home(block, pattern, value.buffer if stays else None))
        if stays:
            unclaimed.remove(value.buffer)
    return homes


def _go_home(block: Block, homes: Sequence[_Home], values: Sequence[Value], spare: Collection[int]) -> None:
    """The `spare` buffers are wanted for nothing else."""
    code, elements = block.code, block.elements
    moves: list[tuple[int, int]] = []
    # By home, the buffer that has its contents.
    sources: dict[int, int] = {}
    for home, value in zip(homes, values, strict=True):
        value = elements.cast(value, home.pattern.dtype)
        if home.registers is not None:
            for target, source in zip(
                home.registers.scalars.flat, elements.small(value).scalars.flat, strict=True
            ):
                moves += zip(registers_of(target), registers_of(source), strict=True)
            continue
        if not (_starts_buffer(block, value) and value.buffer in spare) or value.buffer in sources.values():
            value = block.copied(value)
        sources[home.buffer] = value.buffer
        lengths = zip(home.shape, value.shape, strict=True)
        moves += [
            (code.register(target), code.register(n)) for target, n in lengths if type(target) is not int
        ]
    while sources:
        target, source = sources.popitem()
        if target != source:
            code.emit("SWAP", target, source)
            sources = {other: source if place == target else place for other, place in sources.items()}
    code.move_all(moves)


def _truth(block: Block, value: Value) -> Int:
    code, size = block.code, block.elements.size_of(value.shape)
    check_condition(_pattern_of(value))
    code.check(code.equal(size, 1), Fault(ValueError, "a condition must have one element, not {value}"), size)
    return code.integer(code.cast(block.elements.element(value), value.dtype, BOOL))


def operands_of(block: Block, step: FlatStep) -> list[Value]:
    block.flush()
    values = [block.copied(x) if type(x) is Formula else x for x in block.at_hand(step.inputs)]
    block.hold(values)
    return values


def _handed_over(block: Block, variables: Sequence[int], values: Sequence[Value]) -> set[int]:
    """The buffers of these that the step may do as it likes with."""
    return {
        value.buffer
        for variable, value in zip(variables, values, strict=True)
        if getattr(value, "is_whole", False) and not block.outlives_step(variable) and block.take_over(value)
    }


def body_of(block: Block, graph: Subgraph) -> FlatGraph:
    """For a graph of the step in hand."""
    step = block.graph.steps[block.position]
    if (key := (id(graph), id(step))) not in block.unit.bodies:
        block.unit.bodies[key] = prepared(flatten(graph, step))
    return block.unit.bodies[key]


@contextlib.contextmanager
def inner_block(
    block: Block,
    graph: FlatGraph,
    inputs: Sequence[Value],
    owned: Collection[int],
    compile_block: CompileBlock,
) -> Iterator[tuple[Block, list[Value] | None]]:
    """The outputs are None if the graph cannot run on these shapes, an error only if it is reached."""
    code, origin = block.code, block.code.origin
    inner = Block(block.unit, graph, inputs, {*owned, *block.free_buffers()})
    with code.scope():
        outputs: list[Value] | None = None
        try:
            with code.attempt():
                outputs = compile_block(inner)
        except (ValueError, IndexError) as error:
            if comes_from_signal_handler(error):
                raise
            inner.failure = str(error)
            emit_raise(inner, type(error), error.args, None)
        code.origin = origin
        yield inner, outputs
    block.owned |= inner.owned


def _until_types_settle(
    block: Block, step: FlatStep, patterns: Any, emit: Callable[[Any], list[Value]]
) -> list[Value]:
    key = id(step), *(block[variable].dtype for variable in step.inputs)
    earlier = block.unit.patterns.get(key)
    with contextlib.suppress(TypeError):
        patterns = (patterns and earlier and join_all(patterns, earlier, "")) or patterns
    while True:
        try:
            with block.code.attempt():
                return emit(patterns)
        except _Widened as widened:
            patterns = block.unit.patterns[key] = widened.patterns


def _require_patterns(patterns: list[Pattern], values: Sequence[Value], subject: str) -> None:
    if (joined := join_all(patterns, [*map(_pattern_of, values)], subject)) != patterns:
        raise _Widened(joined)


def compile_branch(block: Block, step: FlatStep, compile_block: CompileBlock) -> list[Value]:
    code, (condition, *operands) = block.code, operands_of(block, step)
    flag, owned = code.register(_truth(block, condition)), _handed_over(block, step.inputs[1:], operands)

    def emit(patterns: list[Pattern] | None) -> list[Value]:
        homes, other, end = None, Label(), Label()
        code.emit("JUMP_UNLESS", other, flag)
        for graph, label in zip(step.op._graphs, (other, end), strict=True):  # type: ignore[attr-defined]
            with inner_block(block, body_of(block, graph), operands, owned, compile_block) as (side, outputs):
                if outputs is not None:
                    patterns = [*map(_pattern_of, outputs)] if patterns is None else patterns
                    _require_patterns(patterns, outputs, "result")
                    homes = _homes_for(block, patterns, outputs, side.owned) if homes is None else homes
                    _go_home(side, homes, outputs, side.owned)
            if label is other:
                code.emit("JUMP", end)
            code.place(label)
        if homes is None:
            raise ValueError(f"neither side can run on operands of these shapes: {side.failure}")
        return [home.value(block) for home in homes]

    return _until_types_settle(block, step, None, emit)


class _Turns(NamedTuple):
    """A run of a loop's turns. Each time round, `body` takes `size` of them."""

    body: FlatGraph
    count: Int
    first: Int = 0
    size: int = 1


def _in_groups(block: Block, op: Loop, count: Int, go: Int, operands: Sequence[Value]) -> list[_Turns]:
    code, body, size = block.code, body_of(block, op._graphs[0]), 1
    if (
        go == 1
        and code.range_of(count)[0] >= 0
        and not all(is_small(x.shape) for x in operands[: op.carried])
    ):
        size = group_size(op, body, count, [Pattern(INT64, int, ()), *map(_pattern_of, operands)])
    if size == 1:
        return [_Turns(body, count)]
    groups = code.floor_divide(count, size)
    whole, done = _Turns(repeated(body, op.carried, size), groups, 0, size), groups * size
    if type(count) is not int:
        return [whole, _Turns(body, code.remainder(count, size), done)]
    rest = count % size
    return [whole, _Turns(repeated(body, op.carried, rest), 1, done, rest)] if rest else [whole]


def compile_loop(block: Block, step: FlatStep, compile_block: CompileBlock) -> list[Value]:
    op: Any = step.op
    code, (limit, go, *operands) = block.code, operands_of(block, step)
    check_count(_pattern_of(limit))
    carried, shared = operands[: op.carried], operands[op.carried :]
    count, starts = code.as_index(block.elements.element(limit), limit.dtype), _truth(block, go)
    spare = _handed_over(block, step.inputs[2:][: op.carried], carried).difference(*map(buffers_of, shared))
    runs = _in_groups(block, op, count, starts, operands)
    for run in runs:
        turns, *results = _compile_turns(block, step, run, starts, carried, shared, spare, compile_block)
        carried, spare = results, set().union(*map(buffers_of, results))
    return [turns if runs[0].size == 1 else block.elements.python_int(count), *results]


def _compile_turns(
    block: Block,
    step: FlatStep,
    run: _Turns,
    go: Int,
    carried: Sequence[Value],
    shared: Sequence[Value],
    spare: Collection[int],
    compile_block: CompileBlock,
) -> list[Value]:
    code, elements, body, count, end_of_carried = (
        block.code,
        block.elements,
        run.body,
        run.count,
        1 + len(carried),
    )
    starts = code.register(code.both(go, code.not_equal(count, 0)))

    def emit(patterns: list[Pattern]) -> list[Value]:
        homes = _homes_for(block, patterns, carried, spare)
        _go_home(block, homes, carried, spare)
        stacks = [block.keep(code.new_buffer()) for _ in body.outputs[end_of_carried:]]
        for buffer in stacks:
            code.emit("RESERVE", buffer, ZERO)
        turn, last, early, end = code.counter_for(count), code.register(count), Label(), Label()
        counter, stacked, rows = code.register(turn), [], []
        code.emit("JUMP_UNLESS", end, starts)
        top = code.begin_loop()
        with code.scope():
            inputs = [
                *(elements.python_int(turn * run.size + run.first + n) for n in range(run.size)),
                *(home.value(block) for home in homes),
                *shared,
            ]
            owned = [home.buffer for home in homes if home.registers is None]
            with inner_block(block, body, inputs, owned, compile_block) as (inner, outputs):
                goes_on = 1
                if outputs is not None:
                    results, stacked = outputs[1:end_of_carried], outputs[end_of_carried:]
                    _require_patterns(patterns, results, "carried value")
                    rows = [_push(inner, *pair, turn) for pair in zip(stacks, stacked, strict=True)]
                    if (goes_on := _truth(inner, outputs[0])) != 1:
                        code.move(flag := code.fresh(), code.register(goes_on))
                    _go_home(inner, homes, results, inner.owned)
                    if goes_on != 1:
                        code.emit("JUMP_UNLESS", early, flag)
        if len(stacked) < len(stacks):
            raise ValueError(f"the body cannot run on operands of these shapes: {inner.failure}")
        code.emit("NEXT", top, counter, last)
        if goes_on != 1:
            code.emit("JUMP", end)
            code.place(early)
            code.emit("ADD_I8", counter, counter, code.word(1), is_essential=False)
        code.place(end)
        code.move(taken := code.fresh(), counter)
        is_counted = goes_on == 1 and go == 1 and code.range_of(count)[0] >= 0
        turns = count if is_counted else code.within(taken, 0, code.range_of(turn)[1] + 1)
        wholes = [
            elements.whole(buffer, (turns, *row), y.dtype)
            for buffer, y, row in zip(stacks, stacked, rows, strict=True)
        ]
        return [elements.python_int(turns), *(home.value(block) for home in homes), *wholes]

    return _until_types_settle(block, step, [*map(_pattern_of, carried)], emit)


def _push(block: Block, buffer: int, value: Value, turn: Int) -> tuple[Int, ...]:
    """Gives the shape of a row. A length that only a run knows is that of the first turn."""
    code, shape = block.code, [*value.shape]
    for axis, n in enumerate(value.shape):
        if type(n) is not int:
            first = code.fresh()
            with code.only_if(code.register(code.equal(turn, 0))):
                code.move(first, code.register(n))
            shape[axis] = code.within(first, 0, LONGEST)
            code.check(code.equal(shape[axis], n), RAGGED, shape[axis], n)
    stack = block.elements.grown(buffer, (turn + 1, *shape), value.dtype)
    block.assign(block.elements.at(stack, turn), block.elements.broadcast(value, tuple(shape)))
    return tuple(shape)
