"""All that the blocks of one graph share, and the `Control` that is made of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megaops import _native
from megaops.compiler.control.encoding import Encoder
from megaops.compiler.control.flow import Listing, loops_of
from megaops.compiler.control.promotion import plan_promotion
from megaops.compiler.control.scalars import Scalars
from megaops.compiler.control.schedule import schedule_loops
from megaops.compiler.cpu.emit import extent_of
from megaops.compiler.options import Options, Signature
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


class Unit:
    """`specialiser_for` gives what compiles a graph for each signature that it meets."""

    def __init__(
        self,
        signature: Signature,
        options: Options,
        compile_nodes: Compile,
        specialiser_for: Callable[[FlatGraph], Any],
    ) -> None:
        self.options, self.code = options, Scalars(options.isa)
        self.compile, self.specialiser_for = compile_nodes, specialiser_for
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
        code, results = self.code, [register for output in outputs for register in output.lengths]
        code.prune(results)
        counts = {
            loop.counter: code.range_of(code.integer(loop.limit)) for loop in loops_of(code.instructions)
        }
        kept = [*(output.buffer for output in outputs), *(buffer for _, buffer in writes)]
        schedule_loops(code, results, [*kept, *range(len(self.extents))], len(self.extents))
        instructions, encoder = code.without_labels(), Encoder()
        steps = tuple(map(encoder.step, instructions))
        calls, launches, hosts, faults, strips = (tuple(encoder.tables[role]) for role in "clhft")
        control = _native.Control(
            steps,
            np.array(code.words, np.uint64).tobytes(),
            code.buffer_count,
            tuple(self.extents),
            tuple((buffer, np.ascontiguousarray(array)) for array, buffer in self._constants.values()),
            calls,
            launches,
            hosts,
            faults,
            tuple(outputs),
            tuple(writes),
            not any(instruction.name == "NEXT" for instruction in instructions),
            None,
            instructions,
            strips,
        )
        plan_promotion(control, Listing(instructions, code.constants, results, counts), self.options)
        return control
