"""Compiles a graph for a signature: in one piece, or in stages where a shape depends on data or a step
calls Python.

A stage computes what the next step needs, along with the values that are still wanted. The rest of the
graph is then compiled for the answer, and kept for the next time that it comes up.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from megaops import _native, core
from megaops.callbacks.results import comes_from_python_op
from megaops.compiler.lower import Answer, Lowered, Request, Signature, append_new, lower
from megaops.compiler.pipeline import compile_nodes
from megaops.core.node import CONST
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.graph.subgraph import describe_op

_MAX_ANSWERS = 64


class Specialiser:
    """`writes` maps an input's variable to the one whose value the call leaves in that input.

    An `observer`, for reports, is shown each program and chooses the function for each request.
    """

    def __init__(
        self,
        graph: FlatGraph,
        level: int,
        writes: Mapping[int, int] | None = None,
        answers: tuple[Answer, ...] = (),
        observer: Any = None,
    ) -> None:
        self.graph, self.level, self.writes, self.answers = graph, level, writes or {}, answers
        self.observer = observer

    def specialise(self, signature: Signature) -> Any:
        lowered = lower(self.graph, signature, self.answers)
        if lowered.request is not None:
            return _stage(self, lowered, lowered.request, signature)
        values = lowered.values
        outputs = [core.strong(values[variable]) for variable in self.graph.outputs]
        append_new(outputs, lowered.nodes, "an output")
        writes = {values[argument]: values[value] for argument, value in self.writes.items()}
        return compile_nodes(lowered.nodes, outputs, writes, signature, self.level, self.observer)


class _Compiled:
    def __init__(self, program: _native.Program) -> None:
        self.program = program

    def specialise(self, signature: Signature) -> _native.Program:
        return self.program


def _stage(whole: Specialiser, lowered: Lowered, request: Request, signature: Signature) -> _native.Stage:
    graph, nodes = whole.graph, lowered.values
    steps, earlier = graph.steps[lowered.stop :], whole.answers if lowered.stop == 0 else ()
    wanted = {*graph.outputs, *whole.writes, *whole.writes.values()}.union(
        *(step.inputs for step in steps), *(answer for answer in earlier if isinstance(answer, range))
    )
    constants = {variable: value for variable, value in graph.constants.items() if variable in wanted}
    carried = []
    for variable in sorted(wanted.intersection(nodes).difference(constants)):
        node, known = nodes[variable], lowered.context.known(nodes[variable])
        if known is None:
            carried.append(variable)
        else:
            constants[variable] = node.weak(known) if node.weak else known

    # An argument that the call will write to is handed to Python as a copy.
    written = {nodes[variable] for variable in whole.writes}
    asked = [core.copy(node) if node in written else node for node in request.nodes]
    copies = [node for node in asked if node not in request.nodes]
    places = {nodes[variable]: position for position, variable in enumerate(graph.inputs)}
    needed = dict.fromkeys([*(nodes[variable] for variable in carried), *asked])
    outputs = [node for node in needed if node not in places and node.kind != CONST]
    fixed = [node for node in needed if node.kind == CONST]
    places.update((node, position) for position, node in enumerate(outputs + fixed, len(graph.inputs)))
    runner = None
    if outputs:
        program = compile_nodes(lowered.nodes + copies, outputs, {}, signature, whole.level, whole.observer)
        runner = _native.Runner(_Compiled(program))
    rest = Specialiser(
        FlatGraph(carried, constants, steps, graph.outputs),
        whole.level,
        whole.writes,
        earlier,
        whole.observer,
    )
    return _native.Stage(
        runner,
        tuple(node.weak(node.attr) if node.weak else node.attr for node in fixed),
        tuple((places[node], node.weak) for node in outputs if node.weak),
        tuple(places[nodes[variable]] for variable in carried),
        tuple(places[node] for node in asked),
        whole.observer.function_for(request) if whole.observer and request.function else request.function,
        functools.lru_cache(_MAX_ANSWERS)(functools.partial(_continuation, rest)),
        steps[0],
        _locate,
    )


def _locate(error: Exception, step: FlatStep) -> None:
    """Our own messages name the op already. The user's exceptions stay as they are."""
    if not comes_from_python_op(error) and len(error.args) == 1:
        error.args = (
            f"{error.args[0]} ({str(step).removeprefix(describe_op(step.op)).strip()})".removesuffix(" ()"),
        )


def _continuation(rest: Specialiser, outcome: int | tuple[int, ...]) -> _native.Runner:
    """`outcome` is the integers that were asked for, or how many results the function gave."""
    graph = rest.graph
    answer: Answer
    if isinstance(outcome, int):
        # The graph's own variables count up from 0, so results take negative numbers.
        end = min([0, *graph.inputs])
        answer = range(end - outcome, end)
        graph = graph._replace(inputs=[*graph.inputs, *answer])
    else:
        answer = outcome
    return _native.Runner(Specialiser(graph, rest.level, rest.writes, (*rest.answers, answer), rest.observer))
