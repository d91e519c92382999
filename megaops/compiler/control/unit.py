"""All that the blocks of one graph share, and the `Control` that is made of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megaops import _native
from megaops.compiler.control.code import OPCODES
from megaops.compiler.control.scalars import Scalars
from megaops.compiler.cpu.emit import extent_of
from megaops.compiler.options import Signature
from megaops.core import Node
from megaops.core.evaluate import Array
from megaops.core.node import DType, Origin
from megaops.graph.inline import FlatGraph
from megaops.lowering.control import Pattern

Compile: TypeAlias = Callable[[list[Node], Sequence[Node], Mapping[Node, Node], Signature], _native.Program]


class Transfer(NamedTuple):
    """A value that goes to or comes from Python. It fills its buffer, and `lengths` are registers."""

    buffer: int
    dtype: DType
    weak: type | None
    lengths: tuple[int, ...]


class Host(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Transfer, ...]
    results: tuple[Transfer, ...]
    origin: Origin


class Launch(NamedTuple):
    """Each of `windows` is a buffer, and the register with the offset into it."""

    program: _native.Program
    work: int
    windows: Sequence[tuple[int, int]]


class Unit:
    """`specialiser_for` gives what compiles a graph for each signature that it meets."""

    def __init__(
        self,
        signature: Signature,
        isa: str,
        compile_nodes: Compile,
        specialiser_for: Callable[[FlatGraph], Any],
    ) -> None:
        self.code, self.compile, self.specialiser_for = Scalars(isa), compile_nodes, specialiser_for
        self.extents = [extent_of(shape, strides, dtype.itemsize) for dtype, _, shape, strides in signature]
        self.code.buffer_count = len(signature)
        # By the id of the array: the array and its buffer.
        self._constants: dict[int, tuple[Array, int]] = {}
        # By the id of a loop or a branch, the types that its values turned out to have when it was last
        # compiled.
        self.patterns: dict[Any, list[Pattern]] = {}
        # By the ids of a graph and of its step.
        self.bodies: dict[tuple[int, int], FlatGraph] = {}
        # By tape, and the register with the bytes that they hold in all.
        self.stacks: dict[Any, Any] = {}
        self.tape_bytes = self.code.fresh()

    def buffer_of(self, constant: Array) -> int:
        if id(constant) not in self._constants:
            self._constants[id(constant)] = constant, self.code.new_buffer()
        return self._constants[id(constant)][1]

    def finish(self, outputs: Sequence[Transfer], writes: Sequence[tuple[int, int]]) -> _native.Control:
        code = self.code
        instructions = code.finished(register for output in outputs for register in output.lengths)
        tables: dict[str, list[Any]] = {role: [] for role in "fclh"}

        def encoded(role: str, operand: Any, origin: Origin) -> int:
            if role not in tables:
                return operand.position if role == "j" else operand
            tables[role].append((origin, operand) if role == "f" else operand)
            return len(tables[role]) - 1

        steps = []
        for name, operands, origin, *_ in instructions:
            number, roles = OPCODES[name]
            steps.append((number, *(encoded(*pair, origin) for pair in zip(roles, operands, strict=True))))
        is_short = not any(instruction.name == "NEXT" for instruction in instructions)
        return _native.Control(
            tuple(steps),
            np.array(code.words, np.uint64).tobytes(),
            code.buffer_count,
            tuple(self.extents),
            tuple((buffer, np.ascontiguousarray(array)) for array, buffer in self._constants.values()),
            tuple((*call.loop, call.registers, call.itemsizes) for call in tables["c"]),
            tuple(tables["l"]),
            tuple(tables["h"]),
            tuple(tables["f"]),
            tuple(outputs),
            tuple(writes),
            is_short,
            [call.ufunc for call in tables["c"]],
            instructions,
        )
