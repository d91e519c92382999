"""Spells each `ControlGradient` out as loops and branches that use a tape.

The step that it is the gradient of becomes one that logs, so the forward pass runs once. A value that the
backward pass reads is worked out again if that is cheap, and is logged otherwise. So a turn's record is no
larger than what the turn touches.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops import _opdef
from megaops._opdef import GetVarShape, PythonArithmetic
from megaops.compiler.control.recomputation import steps_to_repeat
from megaops.compiler.control.tapes import Action, Tape, TapeOp
from megaops.compiler.control.unused import narrowed
from megaops.graph.control import Branch, ControlGradient, Loop
from megaops.graph.draft import Draft, Line
from megaops.graph.inline import FlatGraph, FlatStep, flatten
from megaops.graph.slicing import VIEWS, free_variables, needed_steps
from megaops.graph.subgraph import ControlOp, Step, Subgraph, same_constant
from megaops.graph.subgraph_op import SubgraphOp
from megaops.lowering.control import always_goes_on
from megaops.lowering.effects import has_effects

_CHEAP = (*VIEWS, GetVarShape, PythonArithmetic, _opdef.Identity, _opdef.Expect, _opdef.Broadcast)
# Their result may be far smaller than their first operand.
_NARROWING = (GetVarShape, _opdef.Subtensor, _opdef.IndexingMultiAxisVec)


class _Pair(NamedTuple):
    """`forward` takes and gives what the op does.

    `backward` takes its operands at `requested`, and the seeds.
    """

    forward: Subgraph
    backward: Subgraph
    requested: list[int]


def _are_same(a: Sequence[int], b: Sequence[int], constants: Mapping[int, Any]) -> bool:
    return all(
        m == n or (m in constants and n in constants and same_constant(constants[m], constants[n]))
        for m, n in zip(a, b, strict=True)
    )


def _partners(
    forward: Sequence[Any], backward: Sequence[Any], constants: Mapping[int, Any]
) -> dict[int, int]:
    """By the position of a gradient among the `backward` steps, that of its own `forward` one."""
    free = [n for n, step in enumerate(forward) if isinstance(step.op, (Loop, Branch))]
    found = {}
    for position, step in enumerate(backward):
        for n in free if type(step.op) is ControlGradient else ():
            own = forward[n].inputs
            if step.op.forward == forward[n].op and _are_same(own, step.inputs[: len(own)], constants):
                found[position] = n
                free.remove(n)
                break
    return found


class _Halves:
    """One graph of a loop or a branch, and its backward graph.

    `at_hand` has the positions of the inputs that the backward pass can have for nothing.
    """

    def __init__(
        self, op: ControlGradient, side: int, tape: Tape, at_hand: Iterable[int], draft: Draft
    ) -> None:
        graph, self._constants = op.forward._graphs[side], draft.constants
        self.inputs, self.further = draft.fresh(graph.input_count), draft.fresh(op.further_count)
        self.forward, self.backward = draft.another(), draft.another()
        variables = self.forward.splice(graph, self.inputs)
        self.outputs = [variables[number] for number in graph.outputs]
        self.gradients = self.backward.call(
            op.backward[side], [*(variables[n] for n in op.reads[side]), *self.further]
        )
        # A loop's shared inputs are worth asking for, as they are logged once and not in each turn.
        shared = self.inputs[op.forward.carried + 1 :] if isinstance(op.forward, Loop) else []
        self._free, self._steady = {self.inputs[n] for n in at_hand}, {*shared}
        self._repeatable = self._free | self._steady
        for step in self.forward.steps:
            self._classify(step)
        self._pair_inner(tape)
        self._measure_going_forward(variables)
        self._choose_logged(graph.input_count)

    def _classify(self, step: Step) -> None:
        inputs = [number for number in step.inputs if number not in self._constants]
        if isinstance(step.op, ControlOp) or has_effects(step.op) or not self._repeatable.issuperset(inputs):
            return
        if isinstance(step.op, _NARROWING) and step.inputs[0] not in (*self._free, *self._constants):
            return
        if is_steady := self._steady.issuperset(inputs):
            self._steady.update(step.outputs)
        if is_steady or isinstance(step.op, _CHEAP):
            self._repeatable.update(step.outputs)
            self._free.update(step.outputs if self._free.issuperset(inputs) else ())

    def _pair_inner(self, tape: Tape) -> None:
        forward, backward = self.forward.steps, self.backward.steps
        for position, own in _partners(forward, backward, self._constants).items():
            step, operands = backward[position], forward[own].inputs
            at_hand = [n in self._free or n in self._constants for n in operands]
            pair = _pair(step.op, tape, at_hand, self.forward.another(), (forward[own].source, step.source))
            forward[own] = forward[own]._replace(op=SubgraphOp(pair.forward))
            inputs = (*(operands[n] for n in pair.requested), *step.inputs[len(operands) :])
            backward[position] = step._replace(op=SubgraphOp(pair.backward), inputs=inputs)

    def _measure_going_forward(self, variables: Sequence[int]) -> None:
        """An array of which only the shape is needed is not logged."""
        own, kept = {*variables} - self._free, list[Step]()
        for step in needed_steps(self.backward.steps, self.gradients, has_effects):
            (self.forward.steps if type(step.op) is GetVarShape and step.inputs[0] in own else kept).append(
                step
            )
        self.backward.steps = kept

    def _choose_logged(self, input_count: int) -> None:
        read = [n for n in free_variables(self.backward.steps, self.gradients) if n not in self.further]
        self.backward.steps[:0] = steps_to_repeat(
            self.forward.steps, read, self._repeatable, self.inputs, self._constants
        )
        read = free_variables(self.backward.steps, self.gradients)
        repeatable = [
            step for step in self.forward.steps if step.outputs and self._repeatable.issuperset(step.outputs)
        ]
        self.backward.steps[:0] = needed_steps(repeatable, read)
        read = [
            n
            for n in free_variables(self.backward.steps, self.gradients)
            if n not in self._constants and n not in self.further
        ]
        self.logged = [n for n in read if n not in self._repeatable]
        self.requested = [
            position for position, n in enumerate(self.inputs) if n in read and n in self._repeatable
        ]


def _branch_pair(
    op: ControlGradient, outer: Tape | None, at_hand: Sequence[bool], draft: Draft, lines: tuple[Line, Line]
) -> _Pair:
    tape, given = Tape(outer, is_loop=False), [n for n, is_free in enumerate(at_hand[1:]) if is_free]
    sides = [_Halves(op, side, tape, given, draft) for side in range(2)]
    requested, forward, backward = sorted({n for side in sides for n in side.requested}), [], []
    for record, side in enumerate(sides):
        side.forward.line, side.backward.line = lines
        if side.logged:
            side.forward.add(TapeOp(tape, Action.PUSH, record), side.logged)
            side.backward.steps.insert(
                0, Step(TapeOp(tape, Action.POP, record), (), (*side.logged,), lines[1])
            )
        forward.append(side.forward.graph("branch", side.inputs, side.outputs))
        backward.append(
            side.backward.graph(
                "branch gradient", [*(side.inputs[n] for n in requested), *side.further], side.gradients
            )
        )
    graphs = []
    for line, (yes, no) in zip(lines, (forward, backward), strict=True):
        whole, inputs = draft.another(), draft.fresh(yes.input_count + 1)
        whole.line = line
        graphs.append(
            whole.graph(
                "branch", inputs, whole.add(Branch(yes, no, scope=op.scope), inputs, len(yes.outputs))
            )
        )
    return _Pair(graphs[0], graphs[1], [0, *(n + 1 for n in requested)])


class _LoopPair:
    def __init__(
        self,
        op: ControlGradient,
        outer: Tape | None,
        at_hand: Sequence[bool],
        draft: Draft,
        lines: tuple[Line, Line],
    ) -> None:
        assert isinstance(op.forward, Loop)
        self._op, self._draft, self._lines, self._tape = op, draft, lines, Tape(outer, is_loop=True)
        self._carried, (self._body,) = op.forward.carried, op.forward._graphs
        free = [0, *(n for n in range(self._carried + 1, self._body.input_count) if at_hand[n + 1])]
        self._halves = halves = _Halves(op, 0, self._tape, free, draft)
        # To run again, a turn needs only what leads to the log.
        turn = self._turn(halves.forward.another(), is_repeat=True)
        again = Loop(
            turn.graph(
                "loop again",
                halves.inputs,
                [turn.constant(np.array(True)), *halves.outputs[1 : self._carried + 1]],
            ),
            self._carried,
        )
        self._again, operands, _ = narrowed(again, ())
        self._needed = [n - 1 for n in operands[2:]]
        self._saved = [n for n in self._needed if n not in free]
        self._requested = sorted({*halves.requested, *(n for n in self._needed if n in free)} - {0})

    def _own(self, action: Action, is_repeat: bool = False) -> TapeOp:
        return TapeOp(self._tape, action, is_repeat=is_repeat)

    def _turn(self, draft: Draft, is_repeat: bool) -> Draft:
        draft.line = self._lines[0]
        halves, push = self._halves, self._own(Action.PUSH, is_repeat)
        # The state is logged before the turn overwrites it, and anything else where it can fuse.
        if comes_first := {*halves.logged} <= {*halves.inputs}:
            draft.add(push, halves.logged)
        draft.steps += halves.forward.steps
        if not comes_first:
            draft.add(push, halves.logged)
        return draft

    def _forward(self) -> Subgraph:
        halves, whole, turn = self._halves, self._draft.another(), self._draft.another()
        whole.line = turn.line = self._lines[0]
        (count,), operands = whole.fresh(1), whole.fresh(self._op.operand_count)
        turn.add(self._own(Action.ENTER), [count, halves.inputs[0], *(halves.inputs[n] for n in self._saved)])
        body = self._turn(turn, is_repeat=False).graph(
            self._body.name, [*halves.inputs, count], halves.outputs
        )
        whole.add(self._own(Action.BEGIN))
        known = operands[0] if always_goes_on(self._body) else whole.constant(-1)
        outputs = whole.add(
            Loop(body, self._carried, scope=self._op.scope), [*operands, known], len(body.outputs)
        )
        whole.add(self._own(Action.END), outputs[:1])
        return whole.graph("loop", operands, outputs)

    def _run_again(self, draft: Draft, last: int, values: Mapping[int, int]) -> list[int]:
        """From the latest snapshot up to the turn `last`. Gives whether that has still to be logged."""
        start, *state = draft.add(self._own(Action.RESTORE), (), 1 + len(self._saved))
        values = {**values, **dict(zip(self._saved, state, strict=True))}
        end, carried = draft.arithmetic(np.add, last, draft.constant(1)), self._needed[: self._again.carried]

        def body(inner: Draft, taken: int, *own: int) -> list[int]:
            (turn,) = inner.add(self._own(Action.AS_TURN), [inner.arithmetic(np.add, start, taken)], 1)
            now = {**values, **dict(zip(carried, own, strict=True))}
            inner.add(self._own(Action.ENTER, is_repeat=True), [end, turn, *(now[n] for n in self._saved)])
            return inner.call(self._again._graphs[0], [turn, *(now[n] for n in self._needed)])

        count = draft.arithmetic(np.subtract, end, start)
        draft.loop("loop again", count, draft.constant(np.array(True)), [values[n] for n in carried], body)
        return draft.add(self._own(Action.FIND), [last], 1)

    def _backward(self) -> Subgraph:
        halves, whole, handed_on = self._halves, self._draft.another(), len(self._op.targets)
        whole.line = self._lines[1]
        values, seeds = (
            dict(zip(self._requested, whole.fresh(len(self._requested)), strict=True)),
            whole.fresh(self._op.further_count),
        )
        given = [0, *self._requested]
        back = halves.backward.graph(
            "turn gradient",
            [*(halves.inputs[n] for n in given), *halves.logged, *halves.further],
            halves.gradients,
        )
        (turns,) = whole.add(self._own(Action.RESUME), (), 1)
        last, always = whole.arithmetic(np.subtract, turns, whole.constant(1)), whole.constant(np.array(True))

        def body(inner: Draft, taken: int, *own: int) -> list[int]:
            (turn,) = inner.add(self._own(Action.AS_TURN), [inner.arithmetic(np.subtract, last, taken)], 1)
            (is_missing,) = inner.add(self._own(Action.FIND), [turn], 1)
            inner.loop(
                "recomputation",
                inner.constant(-1),
                is_missing,
                [],
                lambda draft, _: self._run_again(draft, turn, values),
            )
            logged = inner.add(self._own(Action.POP), (), len(halves.logged))
            return [always, *inner.call(back, [turn, *values.values(), *logged, *own, *seeds[handed_on:]])]

        gradients = whole.loop("loop gradient", turns, always, seeds[:handed_on], body)
        whole.add(self._own(Action.FINISH), [turns])
        return whole.graph("loop gradient", [*values.values(), *seeds], gradients)

    def pair(self) -> _Pair:
        return _Pair(self._forward(), self._backward(), [n + 1 for n in self._requested])


def _pair(
    op: ControlGradient, outer: Tape | None, at_hand: Sequence[bool], draft: Draft, lines: tuple[Line, Line]
) -> _Pair:
    """`lines` are those of the two steps."""
    if isinstance(op.forward, Loop):
        return _LoopPair(op, outer, at_hand, draft, lines).pair()
    return _branch_pair(op, outer, at_hand, draft, lines)


def without_gradients(graph: FlatGraph) -> FlatGraph:
    """Those inside its loops and branches stay until their own graphs are compiled."""
    steps = needed_steps(graph.steps, graph.outputs, has_effects)
    if not any(type(step.op) is ControlGradient for step in steps):
        return graph._replace(steps=steps)
    used = [*graph.inputs, *graph.constants, *(number for step in steps for number in step.outputs)]
    draft = Draft(itertools.count(max(used) + 1), dict(graph.constants))
    partners, replaced = _partners(steps, steps, draft.constants), dict[int, list[FlatStep]]()

    def spliced(
        subgraph: Subgraph, inputs: Sequence[int], like: FlatStep, outputs: Sequence[int]
    ) -> list[FlatStep]:
        flat, own = flatten(subgraph, like.parent), draft.another()
        numbers = {
            **dict(zip(flat.inputs, inputs, strict=True)),
            **{n: own.constant(x) for n, x in flat.constants.items()},
        }
        numbers.update(zip(flat.outputs, outputs, strict=False))
        for step in flat.steps:
            numbers.update((n, own.fresh(1)[0]) for n in step.outputs if n not in numbers)
            own.steps.append(
                step._replace(
                    inputs=tuple(numbers[n] for n in step.inputs),
                    outputs=tuple(numbers[n] for n in step.outputs),
                )
            )
        return own.steps

    for position, step in enumerate(steps):
        if type(step.op) is ControlGradient:
            count, own = step.op.operand_count, partners.get(position)
            partner = step if own is None or own > position else steps[own]
            pair = _pair(step.op, None, [True] * count, draft, (partner.source, step.source))
            forward = spliced(
                pair.forward, step.inputs[:count], partner, () if partner is step else partner.outputs
            )
            inputs = [*(step.inputs[n] for n in pair.requested), *step.inputs[count:]]
            replaced[position if partner is step else own or 0] = forward
            replaced.setdefault(position, []).extend(spliced(pair.backward, inputs, step, step.outputs))
    steps = [new for position, step in enumerate(steps) for new in replaced.get(position, [step])]
    return graph._replace(constants=draft.constants, steps=steps)
