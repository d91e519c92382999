"""Compiles a graph for a signature: in one piece, or in stages where a shape depends on data.

A stage computes what the next step needs to know, along with the values that are still wanted. The
rest of the graph is then compiled for that answer, and kept for the next time that it comes up.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from megaops import _native, core
from megaops.compiler.lower import Lowered, Signature, append_new, lower
from megaops.compiler.pipeline import compile_nodes
from megaops.core import Node
from megaops.graph.inline import FlatGraph

_MAX_ANSWERS = 64


class Specialiser:
    """`writes` maps an input's variable to the one whose value the call leaves in that input."""

    def __init__(
        self,
        graph: FlatGraph,
        level: int,
        writes: Mapping[int, int] | None = None,
        answers: tuple[tuple[int, ...], ...] = (),
    ) -> None:
        self.graph, self.level, self.writes, self.answers = graph, level, writes or {}, answers

    def specialise(self, signature: Signature) -> Any:
        lowered = lower(self.graph, signature, self.answers)
        if lowered.request is not None:
            return _Stage(self, lowered, lowered.request, signature)
        values = lowered.values
        outputs = [core.strong(values[variable]) for variable in self.graph.outputs]
        append_new(outputs, lowered.nodes, "an output")
        writes = {values[argument]: values[value] for argument, value in self.writes.items()}
        return compile_nodes(lowered.nodes, outputs, writes, signature, self.level)


class _Compiled:
    def __init__(self, program: _native.Program) -> None:
        self.program = program

    def specialise(self, signature: Signature) -> _native.Program:
        return self.program


class _Stage:
    def __init__(self, whole: Specialiser, lowered: Lowered, request: Node, signature: Signature) -> None:
        graph, values = whole.graph, lowered.values
        steps = graph.steps[lowered.stop :]
        wanted = {*graph.outputs, *whole.writes, *whole.writes.values()}.union(
            *(step.inputs for step in steps)
        )
        constants = {variable: value for variable, value in graph.constants.items() if variable in wanted}
        self.passed = [position for position, variable in enumerate(graph.inputs) if variable in wanted]
        computed = []
        for variable in sorted(wanted.intersection(values).difference(constants, graph.inputs)):
            node, known = values[variable], lowered.context.known(values[variable])
            if known is None:
                computed.append(variable)
            else:
                constants[variable] = node.weak(known) if node.weak else known
        self.weak_types = [values[variable].weak for variable in computed]
        outputs = [*(values[variable] for variable in computed), request]
        self.runner = _native.Runner(
            _Compiled(compile_nodes(lowered.nodes, outputs, {}, signature, whole.level))
        )

        rest = FlatGraph(
            [*(graph.inputs[i] for i in self.passed), *computed], constants, steps, graph.outputs
        )
        earlier = whole.answers if lowered.stop == 0 else ()
        level, writes = whole.level, whole.writes
        self.runner_for = functools.lru_cache(_MAX_ANSWERS)(
            lambda answer: _native.Runner(Specialiser(rest, level, writes, (*earlier, answer)))
        )

    def __call__(self, arguments: Sequence[Any]) -> Any:
        *results, request = self.runner.run(arguments)
        computed = [
            weak(value) if weak else value for weak, value in zip(self.weak_types, results, strict=True)
        ]
        answer = tuple(map(int, request.flat))
        return self.runner_for(answer).run((*(arguments[i] for i in self.passed), *computed))
