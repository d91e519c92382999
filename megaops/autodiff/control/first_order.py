"""The gradient of a loop or a branch: a `ControlGradient` step, with the backward pass of each body."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from megaops.autodiff.cotangents import Marked, Masked, dense, with_marks
from megaops.autodiff.state import gradient_state
from megaops.core import Node, placeholder
from megaops.graph.control import ControlGradient, Loop
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.slicing import extract, free_variables, needed_steps
from megaops.graph.subgraph import GraphHolder, Step, Subgraph
from megaops.lowering import rule_for
from megaops.lowering.effects import has_effects, is_repeatable
from megaops.trace.array import Traced, cast, reshaped, variable_of, wrap
from megaops.trace.bodies import like, results_of
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import NoGradient, located
from megaops.trace.scopes import Scope, Variable

if TYPE_CHECKING:
    from megaops.autodiff.backward import Tape


@contextlib.contextmanager
def measuring_at_first_sight(measures: dict[Any, Any]) -> Iterator[None]:
    """An array that is read only for its length would have to be kept, or computed again."""
    recorder = current_recorder()
    outer, recorder.measures = recorder.measures, measures
    try:
        yield
    finally:
        recorder.measures = outer


def _is_flat(graph: Subgraph) -> bool:
    ops = [step.op for step in graph.steps if type(step.op) is not CustomBackward]
    return all(graph.has_grad) and not any(isinstance(op, GraphHolder) or rule_for(op).expand for op in ops)


class Body:
    """A graph, with a variable of the trace for each of its own. Those of `types` are its inputs."""

    def __init__(self, graph: Subgraph, types: Sequence[Node], tape_type: type[Tape]) -> None:
        recorder, self._tape_type, self._measures = current_recorder(), tape_type, dict[Any, Any]()
        if not _is_flat(graph):
            with recorder.scope(Scope) as scope:
                inputs = [*map(like, types)]
                numbers = [y.number for y in results_of(graph, inputs)]
            graph, _ = extract(
                graph.name, scope.steps, numbers, recorder.constants, [x.number for x in inputs]
            )
        with (
            measuring_at_first_sight(self._measures),
            recorder.scope(Scope) as self._scope,
            recorder.keeping_lines(),
        ):
            self.inputs = [*map(like, types)]
            self.variables = recorder.retrace(graph, self.inputs)
        self.graph, self.outputs = graph, [self.variables[number] for number in graph.outputs]

    def tape(
        self, active: Collection[int], outputs: Sequence[Variable] = (), exposed: Collection[int] = ()
    ) -> Tape:
        """From the inputs at the positions `active`."""
        inputs = [wrap(self.inputs[n]) for n in active]
        return self._tape_type(
            self._scope.steps, inputs, [*map(wrap, outputs)], [self.inputs[n] for n in exposed]
        )

    @contextlib.contextmanager
    def going_back(self) -> Iterator[Scope]:
        self._scope.is_open = True
        with measuring_at_first_sight(dict(self._measures)), current_recorder().scope(Scope) as scope:
            yield scope
        self._scope.is_open = False

    def check_rules(self) -> None:
        check_rules(self._scope.steps)


def check_rules(steps: Sequence[Step]) -> None:
    """Those of a body's `custom_vjp` functions must have become graphs."""
    rules = gradient_state().user_rules
    for step in steps:
        if hasattr(rule := rules.get(id(step.op)), "leading"):
            problem = "inside a compiled loop, a branch or vmap, its halves must not fail or change state"
            raise NoGradient(located(f"cannot differentiate {rule.name}: {problem}", step.source))  # type: ignore[union-attr]


def _gradient_like(variable: Variable) -> Variable:
    return like(placeholder(variable.node.shape, variable.node.dtype))


class _Backward(NamedTuple):
    """The backward pass of one body."""

    steps: list[Step]
    results: list[int]
    seeds: list[int]


class _Marks(NamedTuple):
    """The positions of the outputs, and of the inputs, whose gradients are `Marked`."""

    outputs: set[int]
    inputs: set[int]

    def of_seeds(self, outputs: Sequence[int], running: Sequence[int]) -> list[bool]:
        return [*(n in self.outputs for n in outputs), *(n in self.inputs for n in running)]


class ControlRule:
    """For one step.

    A *position* is that of an input or an output of its graphs, which is the same for each.
    """

    def __init__(self, step: Step, tape_type: type[Tape]) -> None:
        op: Any = step.op
        self._step, self._recorder, self._is_loop = step, current_recorder(), type(op) is Loop
        self._carried = range(1, 1 + op.carried) if self._is_loop else range(0)
        self._operands = [self._recorder.variables[number] for number in step.inputs[1:]]
        self._outputs = [self._recorder.variables[number] for number in step.outputs]
        types = [
            x.node for x in (*self._outputs[: self._carried.stop], *self._operands[self._carried.stop :])
        ]
        self.bodies = [Body(graph, types, tape_type) for graph in op._graphs]
        self._activity: dict[tuple[int, ...], tuple[list[int], list[Tape]]] = {}

    def _active(self, active: Collection[int]) -> tuple[list[int], list[Tape]]:
        """The inputs that depend on an active variable in some turn, and each graph's tape from them."""
        found = [n for n, x in enumerate(self._operands) if x.number in active and (n or not self._is_loop)]
        if (key := tuple(found)) not in self._activity:
            while True:
                tapes = [body.tape(found) for body in self.bodies]
                outputs = self.bodies[0].outputs
                if not (
                    more := [n for n in self._carried if n not in found and tapes[0].is_active(outputs[n])]
                ):
                    break
                found = sorted([*found, *more])
            self._activity[key] = found, tapes
        return self._activity[key]

    def active_positions(self, active: Collection[int]) -> tuple[list[int], list[int]]:
        """Of inputs, and of outputs."""
        inputs, tapes = self._active(active)
        pairs = zip(tapes, self.bodies, strict=True)
        outputs = {n for tape, body in pairs for n, y in enumerate(body.outputs) if tape.is_active(y)}
        return inputs, sorted(
            outputs.union(n for n in inputs if n in self._carried) - ({0} if self._is_loop else set())
        )

    def active_outputs(self, active: Collection[int]) -> list[int]:
        return [self._outputs[n].number for n in self.active_positions(active)[1]]

    def _reached(self, active: Collection[int], reached: Collection[int]) -> tuple[list[int], list[set[int]]]:
        """The outputs that get a gradient in some turn, and for each graph the inputs that it goes on to."""
        inputs, tapes = self._active(active)
        outputs = {n for n, y in enumerate(self._outputs) if y.number in reached}
        while True:
            found = []
            for tape, body in zip(tapes, self.bodies, strict=True):
                numbers = tape.reached_from(body.outputs[n] for n in outputs)
                found.append({n for n in inputs if body.inputs[n].number in numbers})
            if outputs >= (carried := found[0].intersection(self._carried)):
                found[0].update(outputs.intersection(self._carried))  # there may be no turn
                return sorted(outputs), found
            outputs |= carried

    def reached_inputs(self, active: Collection[int], reached: Collection[int]) -> list[int]:
        return [self._operands[n].number for n in set().union(*self._reached(active, reached)[1])]

    def _backward(
        self,
        body: Body,
        outputs: Sequence[int],
        running: Sequence[int],
        inputs: Sequence[int],
        exposed: Collection[int],
        marks: _Marks,
    ) -> _Backward:
        """Adds to the marks of the inputs where this body has found that some elements may be unused."""
        body.check_rules()
        ends = [*(body.outputs[n] for n in outputs), *(body.inputs[n] for n in running)]
        is_marked = marks.of_seeds(outputs, running)
        with body.going_back() as scope:
            seeds = [*map(_gradient_like, ends)]
            given = [*map(wrap, seeds)]
            for place, n in enumerate(outputs):
                if self._is_loop and n not in self._carried:
                    seeds[place] = _gradient_like(self._outputs[n])
                    given[place] = wrap(seeds[place])[wrap(body.inputs[0])]
            found = body.tape(inputs, ends, exposed).pull_with_usage(
                [Marked(x) if it else x for x, it in zip(given, is_marked, strict=True)]
            )
            pairs = [*zip(inputs, found, strict=True)]
            marks.inputs.update(n for n, x in pairs if n in exposed and type(x) is not Traced)
            results = [variable_of(with_marks(x) if n in marks.inputs else dense(x)).number for n, x in pairs]
        return _Backward(needed_steps(scope.steps, results, has_effects), results, [x.number for x in seeds])

    def pull(self, outer: Tape, active: Collection[int], parts: dict[int, list[Any]]) -> None:
        step, recorder, operands = self._step, self._recorder, self._operands
        if not is_repeatable(step.op):
            raise NoGradient(
                located("cannot differentiate this loop or branch, whose effects were not noted", step.source)
            )
        outputs, reached = self._reached(active, parts)
        inputs = sorted(set().union(*reached))
        # What a shared array has gathered goes in, so that a turn adds to it in place.
        firsts = {operands[n].number: n for n in reversed(inputs) if n not in self._carried}
        running = [
            n
            for n in inputs
            if n not in self._carried
            and (self._is_loop or (firsts[operands[n].number] == n and operands[n].number in parts))
        ]
        ends = [*(self._outputs[n] for n in outputs), *(operands[n] for n in running)]
        arriving = [outer.total(parts.pop(x.number, ()), x) for x in ends]
        may_mark = gradient_state().may_mark
        exposed = {n for n in inputs if outer.keeps_marks(operands[n]) or (may_mark and n in self._carried)}
        seeds = [*outputs, *(~(n + 1) for n in running)]
        partial = {n for n, x in zip(seeds, arriving, strict=True) if may_mark and type(x) is not Traced}
        marks = _Marks(partial.intersection(outputs), {n for n in running if ~(n + 1) in partial})
        marks.inputs.update(marks.outputs.intersection(self._carried))
        while True:
            # All turns, or both sides, must agree on which gradients have marks.
            count = len(marks.inputs)
            pieces = [self._backward(body, outputs, running, inputs, exposed, marks) for body in self.bodies]
            marks.outputs.update(marks.inputs.intersection(self._carried))
            if len(marks.inputs) == count:
                break
        is_marked = marks.of_seeds(outputs, running)
        values = [
            variable_of(with_marks(x) if it else dense(x)) for x, it in zip(arriving, is_marked, strict=True)
        ]
        # A loop hands those of its carried and shared inputs from turn to turn, so they come first.
        order = sorted(
            range(len(seeds)), key=lambda place: self._is_loop and seeds[place] >= self._carried.stop
        )
        op, further = self._op(pieces, [seeds[place] for place in order], order, inputs)
        given = [
            *(recorder.variables[number] for number in step.inputs),
            *(values[place] for place in order),
            *further,
        ]
        types = [placeholder(operands[n].node.shape, self.bodies[0].inputs[n].node.dtype) for n in inputs]
        for n, variable in zip(inputs, recorder.add_step(op, given, types), strict=True):
            gradient: Any = wrap(variable)
            if n in marks.inputs:
                gradient = Marked(gradient)
            elif not self._is_loop and n not in running and (n in reached[0]) != (n in reached[1]):
                holds: Any = reshaped(cast(wrap(given[0]), bool), ())
                gradient = Masked(gradient, holds if n in reached[0] else np.logical_not(holds))
            if operands[n].number in active:
                outer.add(parts, operands[n], gradient)

    def _op(
        self,
        pieces: Sequence[_Backward],
        seeds: Sequence[int],
        order: Sequence[int],
        inputs: Sequence[int],
    ) -> tuple[ControlGradient, list[Variable]]:
        """Also gives what the user's own rules have read from outside."""
        recorder, reads, further = self._recorder, [], dict[int, None]()
        for body, (steps, results, own_seeds) in zip(self.bodies, pieces, strict=True):
            local = {variable.number: n for n, variable in enumerate(body.variables)}
            free = [
                n
                for n in free_variables(steps, results)
                if n not in recorder.constants and n not in own_seeds
            ]
            reads.append({number: local[number] for number in free if number in local})
            further.update(dict.fromkeys(number for number in free if number not in local))
        graphs = [
            extract(
                f"{body.graph.name} gradient",
                steps,
                results,
                recorder.constants,
                [*read, *(own[place] for place in order), *further],
            )[0]
            for body, read, (steps, results, own) in zip(self.bodies, reads, pieces, strict=True)
        ]
        forward = self._step.op._with_graphs([body.graph for body in self.bodies])  # type: ignore[attr-defined]
        op = ControlGradient(
            forward,
            graphs,
            [[*read.values()] for read in reads],
            seeds,
            [n + 1 for n in inputs],
            scope=forward.scope,
        )
        return op, [recorder.variables[number] for number in further]


def rule_of(step: Step, tape_type: type[Tape]) -> ControlRule:
    known, key = gradient_state().control_rules, (id(step.op), step.outputs)
    if key not in known:
        known[key] = ControlRule(step, tape_type)
    return known[key]
