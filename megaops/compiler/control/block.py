"""The state of one graph whose code is being written: what each variable is, and whose each buffer is.

Values in a graph never change, but memory should. A block may overwrite a buffer that it owns, once it has
copied out whatever else is still wanted from it.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from megaops import core
from megaops.compiler.control.affine import is_fixed
from megaops.compiler.control.elements import Elements
from megaops.compiler.control.segment import Segment
from megaops.compiler.control.unit import Transfer, Unit
from megaops.compiler.control.values import (
    Formula,
    Holdings,
    Memory,
    Pending,
    Small,
    Value,
    buffers_of,
    covers_buffer,
    is_large,
    is_same_place,
    is_small,
)
from megaops.compiler.passes.copy_insertion import chain_of
from megaops.core import Node
from megaops.core.node import VIEW, overwrites
from megaops.graph.control import Loop, Map
from megaops.graph.inline import FlatGraph, FlatStep


class Block:
    def __init__(self, unit: Unit, graph: FlatGraph, inputs: Sequence[Value], owned: Iterable[int]) -> None:
        self.unit, self.code, self.graph, self.owned = unit, unit.code, graph, set(owned)
        self.elements = Elements(unit.code, self._take_buffer)
        self.segment = Segment(unit, self.elements, self.constant)
        # That of the step in hand.
        self.position = 0
        self.readers: dict[int, list[int]] = collections.defaultdict(list)
        for position, step in enumerate(graph.steps):
            for variable in step.inputs:
                self.readers[variable].append(position)
        for variable in graph.outputs:
            self.readers[variable].append(len(graph.steps))
        # Those that are still wanted.
        self.values = Holdings[int]()
        self.values.update(pair for pair in zip(graph.inputs, inputs, strict=True) if self.readers[pair[0]])
        # The buffers that the step in hand has taken.
        self.held: set[int] = set()
        # Why the graph cannot run on these inputs, if its code only raises.
        self.failure = ""

    def constant(self, node: Node) -> Value:
        if is_small(node.shape):
            return self.elements.constant(node.array, node.weak)
        memory = self.elements.whole(self.unit.buffer_of(node.array), node.shape, node.dtype)
        memory.constant = node.array
        return memory

    def __getitem__(self, variable: int) -> Value:
        """It may be pending."""
        if variable not in self.values:
            self.values[variable] = self.constant(core.const(self.graph.constants[variable]))
        return self.values[variable]

    def as_view(self, variable: int) -> Value:
        """It is pending only if it takes a launch to compute."""
        if type(value := self[variable]) is Pending:
            self.values[variable] = self.segment.without_launch(value.node) or value
        return self.values[variable]

    def at_hand(self, variables: Sequence[int]) -> list[Value]:
        """None of them is pending."""
        if Pending in [type(self.as_view(variable)) for variable in variables]:
            self.flush()
        return [self.values[variable] for variable in variables]

    def is_inside(self, *kinds: type) -> bool:
        """Whether the step in hand is part of one of these ops."""
        step: Any = self.graph.steps[self.position]
        while isinstance(step, FlatStep) and type(step.op) not in kinds:
            step = step.parent
        return isinstance(step, FlatStep)

    @property
    def is_repeated(self) -> bool:
        """If so, its arrays are probably short."""
        return self.is_inside(Loop, Map)

    def outlives_step(self, variable: int) -> bool:
        return bool(self.readers[variable]) and self.readers[variable][-1] > self.position

    def end_step(self, results: Sequence[Value]) -> None:
        step = self.graph.steps[self.position]
        self.values.update(zip(step.outputs, results, strict=True))
        for variable in (*step.inputs, *step.outputs):
            if not self.outlives_step(variable):
                self.values.pop(variable, None)
        self.position += 1
        self.held.clear()

    # Buffers

    def free_buffers(self) -> set[int]:
        return self.owned.difference(self.values.buffers).difference(self.held, self.segment.inputs.buffers)

    def _take_buffer(self) -> int:
        buffer = min(self.free_buffers(), default=None)
        return self.keep(self.code.new_buffer() if buffer is None else buffer)

    def keep(self, buffer: int) -> int:
        self.owned.add(buffer)
        self.held.add(buffer)
        return buffer

    def hold(self, values: Iterable[Value]) -> None:
        self.held.update(*map(buffers_of, values))

    def later_readers(self, buffer: int, ignored: Collection[int] = ()) -> list[int]:
        """The variables that are wanted after this step, and lie in the buffer or are computed from it."""
        # A pending view gets no memory of its own.
        views = [
            variable
            for variable in (self.values.holders_of(None) if self.segment.readers_of(buffer) else ())
            if buffer in buffers_of(self.segment.without_launch(self.values[variable].node))
        ]
        return [
            n for n in (*self.values.holders_of(buffer), *views) if self.outlives_step(n) and n not in ignored
        ]

    def take_over(self, value: Value, ignored: Collection[int] = ()) -> bool:
        """Whether the step may overwrite the value's buffer. If so, nothing later will notice."""
        if type(value) is not Memory or value.buffer not in self.owned:
            return False
        self.hold([value])
        if self.segment.readers_of(value.buffer):
            self.flush()
        others = self.later_readers(value.buffer, ignored)
        if any(covers_buffer(self.values[variable]) for variable in others):
            return False
        for variable in others:
            other = self.values[variable]
            self.values[variable] = (
                self.elements.small(other) if is_small(other.shape) else self.copied(other)
            )
        return True

    # Launches

    def flush(self, wanted: Sequence[Node] = (), writes: dict[Node, Node] | None = None) -> list[Value]:
        """Launches the segment, so that nothing is pending. Gives the values of the `wanted` nodes."""
        segment, writes = self.segment, dict(writes or {})
        self.hold(segment.inputs.values())
        pending = {variable: self.values[variable].node for variable in self.values.holders_of(None)}
        merged = segment.merge_updates([*pending.values(), *wanted, *writes.values()], writes)
        pending, wanted = {n: merged[node] for n, node in pending.items()}, [merged[node] for node in wanted]
        writes = {place: merged[node] for place, node in writes.items()}
        nodes, found = dict.fromkeys([*pending.values(), *wanted]), {}
        shown = {*nodes, *(node.args[0] for node in nodes if node.kind == VIEW)}
        for node in nodes:
            if (
                overwrites(node)
                and (root := chain_of(node)[-1]) not in writes
                and root not in shown
                and self._is_spare(root)
            ):
                writes[root], found[node] = node, segment.inputs[root]
        changed = {getattr(segment.inputs[node], "buffer", None) for node in writes}
        for node in nodes:
            if node not in found and (value := segment.without_launch(node)) is not None:
                if changed.isdisjoint(buffers_of(value)):
                    found[node] = value
        found.update(segment.launch([node for node in nodes if node not in found], writes))
        for node, value in found.items():
            if not node.shape:
                found[node] = Small.of([self.elements.element(value)], (), node.dtype, node.weak)
        self.values.update((variable, found[node]) for variable, node in pending.items())
        return [found[node] for node in wanted]

    def _is_spare(self, node: Node) -> bool:
        """Whether it is an input of the segment whose memory nothing else wants."""
        value = self.segment.inputs.get(node)
        return (
            type(value) is Memory
            and value.is_whole
            and value.buffer in self.owned
            and self.segment.readers_of(value.buffer) == [node]
            and value.buffer not in self.values.buffers
        )

    def copied(self, value: Value) -> Memory:
        """In a buffer of its own."""
        if not is_large(value.shape) or (type(value) is Formula and value.args):
            return self.elements.copied(value)
        self.hold([value])
        return self.flush([self.segment.copy_of(value)])[0]

    def assign(self, target: Memory, value: Value) -> None:
        """The value has the target's shape and dtype. Nothing later wants the target's old contents."""
        if is_same_place(target, value):
            return
        self.hold([target, value])
        if is_large(target.shape) and is_fixed(target.strides) and type(value) in (Pending, Memory):
            source, place = self.segment.node_for(value), self.segment.node_for(target)
            self.segment.add([source])
            if self.segment.readers_of(target.buffer) != [place]:
                self.assign(target, self.copied(value))
            else:
                self.flush(writes={place: source})
        else:
            self.elements.fill(target, self.flush([value.node])[0] if type(value) is Pending else value)

    def transfer(self, value: Value) -> Transfer:
        memory = value if type(value) is Memory and value.is_whole else self.copied(value)
        return Transfer(memory.buffer, value.dtype, value.weak, tuple(map(self.code.register, value.shape)))
