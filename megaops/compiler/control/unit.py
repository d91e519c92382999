"""All that the blocks of one graph share, and the `Control` that is made of it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megaops import _native
from megaops.compiler.control.affine import Int
from megaops.compiler.control.encoding import Encoder
from megaops.compiler.control.flow import Listing, buffers_written_by, loops_of
from megaops.compiler.control.promotion import plan_promotion
from megaops.compiler.control.scalars import Scalars
from megaops.compiler.control.schedule import schedule_loops
from megaops.compiler.open_lengths import unknowns_of
from megaops.compiler.options import Options, Signature
from megaops.core import Dim, Length, Node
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
        self.input_count = len(signature)
        # The register of each symbol of an open signature.
        self.unknowns = {
            symbol: self.code.register(self.code.within(self.code.fresh(), *ends))
            for symbol, ends in unknowns_of(signature).items()
        }
        # How many steps call a program that is compiled again for each length.
        self.recompiled = 0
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

    def integer(self, n: Length) -> Int:
        """A length or a stride of the signature."""
        if not isinstance(n, Dim):
            return n
        factors = [self.code.integer(self.unknowns[symbol]) for symbol in n.symbols]
        return functools.reduce(self.code.times, factors) * n.factor

    @property
    def checks_after_writing(self) -> bool:
        """Whether shapes that do not fit may come to light only after an argument has been changed."""
        steps = itertools.dropwhile(
            lambda step: all(buffer >= self.input_count for buffer in buffers_written_by(step)),
            self.code.instructions,
        )
        return any(
            x.name == "HOST" or (x.name == "CHECK" and x.operands[3].error is ValueError) for x in steps
        )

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
        schedule_loops(code, results, [*kept, *range(self.input_count)], self.input_count)
        instructions, encoder = code.without_labels(), Encoder()
        steps = tuple(map(encoder.step, instructions))
        calls, launches, hosts, faults, strips, routines = (tuple(encoder.tables[role]) for role in "clhftg")
        control = _native.Control(
            steps,
            np.array(code.words, np.uint64).tobytes(),
            code.buffer_count,
            self.input_count,
            tuple((buffer, np.ascontiguousarray(array)) for array, buffer in self._constants.values()),
            calls,
            launches,
            hosts,
            faults,
            tuple(outputs),
            tuple(sorted(writes)),
            not any(instruction.name in ("NEXT", "ROUTINE") for instruction in instructions),
            None,
            instructions,
            strips,
            routines,
        )
        plan_promotion(control, Listing(instructions, code.constants, results, counts), self.options)
        return control
