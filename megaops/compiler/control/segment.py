"""Gathers steps on large arrays of fixed shape, so that one program fuses them, and launches that program."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from megaops import core
from megaops.compiler.control.affine import is_fixed
from megaops.compiler.control.code import ZERO
from megaops.compiler.control.elements import Elements
from megaops.compiler.control.flow import Launch, Window
from megaops.compiler.control.unit import Unit
from megaops.compiler.control.values import Formula, Holdings, Memory, Pending, Small, Value, is_same_place
from megaops.compiler.cpu.emit import extent_of
from megaops.compiler.passes.simplify import live_nodes
from megaops.compiler.passes.stencils import merge_updates
from megaops.core import Node
from megaops.core.node import CONST, RESHAPE, VIEW, append_new


class Segment:
    def __init__(self, unit: Unit, elements: Elements, constant: Callable[[Node], Value]) -> None:
        self._unit, self._elements, self._constant = unit, elements, constant
        self.nodes: list[Node] = []
        self.inputs = Holdings[Node]()
        # By the id of each that is small.
        self._small_inputs: dict[int, Node] = {}
        # In elements, about.
        self.work = 0

    def node_for(self, value: Value) -> Node:
        if type(value) is Pending:
            return value.node
        if (known := self._elements.known(value)) is not None:
            return core.const(value.weak(known) if value.weak else known)
        if type(value) is Formula and not value.args and 0 not in value.shape:
            scalar = Small.of([self._elements.element(value)], (), value.dtype)
            return core.broadcast_to(self.node_for(scalar), value.shape)
        if type(value) is not Small and not (type(value) is Memory and is_fixed(value.strides)):
            value = self._elements.copied(value)
        if id(value) in self._small_inputs:
            return self._small_inputs[id(value)]
        for node in self.readers_of(value.buffer) if type(value) is Memory else ():
            if is_same_place(self.inputs[node], value):
                return node
        self.adopt((), {(node := core.placeholder(value.shape, value.dtype, value.weak)): value})
        return node

    def add(self, results: Sequence[Node]) -> list[Pending]:
        nodes: list[Node] = []
        append_new(results, nodes, self._unit.code.origin)
        return self.extend(nodes, results)

    def extend(self, nodes: Sequence[Node], results: Sequence[Node]) -> list[Pending]:
        self.nodes += nodes
        self.work += sum(math.prod(node.shape) for node in nodes if node.kind != VIEW)
        return [*map(Pending, results)]

    def copy_of(self, value: Value) -> Node:
        node = core.copy(self.node_for(value))
        node.origin = None  # so that it is listed
        return self.add([node])[0].node

    def adopt(self, nodes: Sequence[Node], inputs: Mapping[Node, Small | Memory]) -> None:
        self.nodes += nodes
        self.inputs.update(inputs)
        self._small_inputs.update((id(x), node) for node, x in inputs.items() if type(x) is Small)

    def readers_of(self, buffer: int) -> list[Node]:
        return self.inputs.holders_of(buffer)

    def without_launch(self, node: Node) -> Value | None:
        """The value, if it is only another look at an input or a constant."""
        if node in self.inputs:
            return self.inputs[node]
        if node.kind == CONST:
            return self._constant(node)
        base = self.without_launch(node.args[0]) if node.kind in (VIEW, RESHAPE) else None
        if base is not None and node.kind == VIEW:
            return self._elements.view(base, node.shape, node.index_map)
        if type(base) is Memory and base.is_whole:
            return self._elements.whole(base.buffer, node.shape, node.dtype)
        return None

    def merge_updates(self, results: Sequence[Node], in_place: Collection[Node]) -> dict[Node, Node]:
        """What stands for each result. It comes before the choice of the inputs to overwrite."""
        roots = results
        if self._unit.options.fuse:
            self.add([*in_place])
            self.nodes, roots = merge_updates(
                self.nodes, [*results, *in_place], in_place, copies_inputs=False
            )
        return dict(zip(results, roots, strict=False))

    def launch(self, outputs: Collection[Node], writes: Mapping[Node, Node]) -> dict[Node, Memory]:
        """Ends the segment. `writes` maps an input to what is left in its memory."""
        elements, code = self._elements, self._unit.code
        self.add([*writes])
        nodes = live_nodes(self.nodes, [*outputs, *writes.values(), *writes])
        inputs = {node: self.inputs[node] for node in nodes if node in self.inputs}
        work, self.nodes, self.work = self.work, [], 0
        results = {node: elements.empty(node.shape, node.dtype) for node in outputs}
        if results or writes:
            signature, windows = list[Any](), []
            for node, value in inputs.items():
                memory = elements.copied(value) if isinstance(value, Small) else value
                pairs = zip(memory.shape, memory.strides, strict=True)
                strides = tuple(stride // node.dtype.itemsize if n > 1 else 0 for n, stride in pairs)
                node.attr = len(signature)
                signature.append((node.dtype, node.weak, node.shape, strides))
                offset = code.register(memory.offset) if 0 not in node.shape else ZERO
                extent = extent_of(node.shape, strides, node.dtype.itemsize)
                windows.append(Window(memory.buffer, offset, *extent, node in writes))
            windows += [
                Window(memory.buffer, ZERO, 0, math.prod(memory.shape) * memory.dtype.itemsize, True)
                for memory in results.values()
            ]
            program = self._unit.compile(nodes, [*outputs], writes, tuple(signature))
            code.emit(
                "LAUNCH", Launch(program, work + 100, windows), reads=[window.offset for window in windows]
            )
        self.inputs, self._small_inputs = Holdings(), {}
        return results
