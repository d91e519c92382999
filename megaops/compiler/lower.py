"""Runs each step's rule on real shapes, which turns a graph of ops into a list of core nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from megaops import core
from megaops.compiler.options import Signature
from megaops.compiler.remainder import Answer, Remainder
from megaops.core import Node
from megaops.core.node import append_new
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.lowering import Context, lower_op
from megaops.lowering.errors import BAD_INPUT, with_origin


class Request(Exception):
    """What a step needs from a running program: the integers in `nodes[0]`, or a call of `function`."""

    def __init__(
        self, nodes: Sequence[Node], function: Callable[..., Any] | None = None, results: Sequence[Node] = ()
    ) -> None:
        self.nodes, self.function, self.results = nodes, function, results


class _Specialising(Context):
    def __init__(self, answers: Iterable[Answer], values: dict[int, Node]) -> None:
        super().__init__()
        self._answers, self._values = iter(answers), values

    def _depends_on_data(self, x: Node) -> tuple[int, ...]:
        answer = next(self._answers, None)
        if answer is None:
            raise Request([x])
        return tuple(answer)

    def call_python(
        self, function: Callable[..., Any], args: Sequence[Node], results: Sequence[Node]
    ) -> Sequence[Node]:
        answer = next(self._answers, None)
        if answer is None:
            raise Request(args, function, results)
        return [self._values[variable] for variable in answer]


class Lowered(NamedTuple):
    """Lowering stopped before `steps[stop]`. If `request` is set, that step made it."""

    nodes: list[Node]
    values: dict[int, Node]
    context: Context
    stop: int
    request: Request | None


def _lower_step(step: FlatStep, context: Context, values: dict[int, Node]) -> Sequence[Node]:
    context.output_count = len(step.outputs)
    try:
        return lower_op(step.op, context, [values[variable] for variable in step.inputs])
    except BAD_INPUT as error:
        raise with_origin(error, step) from None


class _Values(dict[int, Node]):
    """A constant gets its node when it is first read, so a stage pays only for its own."""

    def __init__(self, constants: Mapping[int, Any], nodes: list[Node]) -> None:
        self._constants, self._nodes = constants, nodes

    def __missing__(self, variable: int) -> Node:
        node = self[variable] = core.const(self._constants[variable])
        append_new([node], self._nodes, "an input")
        return node


def lower(graph: FlatGraph, remainder: Remainder, signature: Signature) -> Lowered:
    nodes: list[Node] = []
    values = _Values(graph.constants, nodes)
    for position, (variable, (dtype, weak, shape, _)) in enumerate(
        zip(remainder.inputs, signature, strict=True)
    ):
        values[variable] = core.placeholder(shape, dtype, weak, position)
    values.update((variable, core.const(known.value)) for variable, known in remainder.known)
    values.update([(variable, values[written]) for variable, written in remainder.aliases])
    append_new(values.values(), nodes, "an input")
    context = _Specialising(remainder.answers, values)
    for position in range(remainder.start, remainder.end):
        step = graph.steps[position]
        try:
            results = _lower_step(step, context, values)
        except Request as request:
            append_new(request.nodes, nodes, step)
            return Lowered(nodes, values, context, position, request.with_traceback(None))
        append_new(results, nodes, step)
        values.update(zip(step.outputs, results, strict=True))
    return Lowered(nodes, values, context, remainder.end, None)
