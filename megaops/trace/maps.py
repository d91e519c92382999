"""Records steps that were traced for one element, so that they run for a whole batch.

What the elements share is computed once. The rest becomes a `Map`, which the compiler runs on the whole batch
at once if it is *straight*, and otherwise element by element. So that a loop does not hold back the products
around and inside it, the steps may be split among several, and a loop that all elements take alike is
*entered*: it stays one loop, with the `Map` in its body.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from megaops import _opdef
from megaops._opdef import (
    Broadcast,
    Dimshuffle,
    Identity,
    IncrSubtensor,
    PythonArithmetic,
    SetSubtensor,
    Subtensor,
)
from megaops.core import Dim, Node, placeholder
from megaops.core.dims import is_concrete
from megaops.graph.control import Branch, Loop, Map
from megaops.graph.slicing import (
    dependent_steps,
    extract,
    free_variables,
    needed_steps,
    without_repeats,
)
from megaops.graph.subgraph import Step, Subgraph, all_steps_of, inner_graphs
from megaops.lowering.effects import is_repeatable, is_straight, must_be_recorded
from megaops.python_ops.base import passes_through
from megaops.trace.array import apply, cast, reshaped, shape_operand, variable_of, wrap
from megaops.trace.bodies import add_branch, add_loop, like, results_of
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Scope, Variable

_PRODUCTS = (_opdef.MatrixMul, _opdef.BatchedMatrixMul)
_INDEXING = (Subtensor, SetSubtensor, IncrSubtensor)
# A shared matrix of this many elements is worth one product for the batch.
_LEAST_MATRIX = 256
# A batch this long fills vectors that elements of up to this size would leave idle.
_LEAST_BATCH, _SMALL_ELEMENT = 16, 64


def element_like(batch: Variable) -> Variable:
    """An input of the open scope."""
    return like(placeholder(batch.node.shape[1:], batch.node.dtype))


def _is_shared(op: Any) -> bool:
    """Whether running it once serves for all elements. A hook is to see the gradient of each."""
    ops = [op, *(step.op for graph in inner_graphs(op) for step in all_steps_of(graph))]
    return is_repeatable(op) and not any(map(passes_through, ops))


def _varying(graph: Subgraph, inputs: Collection[int]) -> list[bool]:
    """For each output, whether it depends on those inputs."""
    reached = {*inputs}.union(*(step.outputs for step in dependent_steps(graph.steps, inputs)[0]))
    return [number in reached for number in graph.outputs]


class Batching:
    """`batches` has, by the number of a variable of the `scope`, the batch that it is an element of.

    The scope has just closed. With `is_entered`, it is the body of a loop or a branch.
    """

    def __init__(
        self, scope: Scope, batches: Mapping[int, Variable], first: Variable, is_entered: bool = False
    ) -> None:
        self._recorder, self._scope, self._batches = current_recorder(), scope, dict(batches)
        self._first, self._is_entered = first, is_entered
        self._varying = {*batches}
        # Steps that wait for their `Map`: any that run element by element, and the straight ones after those.
        self._serial: list[Step] = []
        self._straight: list[Step] = []
        self._readers = collections.Counter[int]()
        # By position among the results: its number and the total so far.
        self._totals: dict[int, tuple[int, Variable]] = {}
        self._sums: dict[int, Variable] = {}

    def _node(self, number: int) -> Node:
        return self._recorder.variables[number].node

    def _batch_type(self, node: Node) -> Node:
        return placeholder((self._first.node.shape[0], *node.shape), node.dtype)

    def varies(self, variable: Variable) -> bool:
        return variable.number in self._varying

    def batch_of(self, variable: Variable) -> Variable:
        if variable.number in self._batches:
            return self._batches[variable.number]
        x = cast(wrap(variable), variable.node.dtype)
        return variable_of(apply(Broadcast(), x, shape_operand([wrap(self._first).shape[0], *x.shape])))

    def record(
        self, results: Sequence[Variable], summed: Sequence[tuple[Variable, Variable]] = ()
    ) -> list[Variable]:
        """Afterwards `batch_of` has each result. Gives a sum for each `summed` term and its total."""
        wanted = [y.number for y in (*results, *(term for term, _ in summed))]
        steps = needed_steps(self._scope.steps, wanted, must_be_recorded)
        for number in free_variables(steps, wanted):
            if not (self._recorder.variables[number].scope.is_open or number in self._batches):
                raise refusal(
                    "a value from inside a mapped function, a compiled loop or a branch is used after it"
                )
        self._readers.update(
            [*(number for step in steps for number in step.inputs), *(y.number for y in results)]
        )
        self._totals = {n: (term.number, total) for n, (term, total) in enumerate(summed)}
        may_split = _has_fixed_shapes(steps, self._batches)
        effects = [position for position, step in enumerate(steps) if not is_repeatable(step.op)]
        for position, step in enumerate(steps):
            if self._varying.isdisjoint(step.inputs) and _is_shared(step.op):
                self._scope.keep([step])
                continue
            # One element's effects all come before the next one's.
            is_free = may_split and not (effects and effects[0] <= position <= effects[-1])
            if is_free and self._enter(step):
                continue
            self._varying.update(step.outputs)
            if is_free and is_straight(step.op):
                self._straight.append(step)
            else:
                if self._shared_matrix(self._straight):
                    self._flush()
                self._serial, self._straight = [*self._serial, *self._straight, step], []
        self._flush()
        if self._totals:
            self._add_map([], sums_all=True)
        return [self._sums[n] for n in range(len(summed))]

    def _shared_matrix(self, steps: Sequence[Step]) -> int:
        """The size of the largest that is worth one product."""
        sizes = [
            math.prod(self._node(number).shape)
            for step in steps
            if isinstance(step.op, _PRODUCTS) and not self._varying.isdisjoint(step.inputs)
            for number in step.inputs
            if number not in self._varying and is_concrete(self._node(number).shape)
        ]
        return max((size for size in sizes if size >= _LEAST_MATRIX), default=0)

    def _flush(self) -> None:
        serial, straight, self._serial, self._straight = self._serial, self._straight, [], []
        for steps in (serial, straight) if self._shared_matrix(straight) else (serial + straight,):
            if steps:
                self._add_map(steps)

    def _add_map(self, steps: Sequence[Step], sums_all: bool = False) -> None:
        recorder, made = self._recorder, dict.fromkeys(number for step in steps for number in step.outputs)
        self._readers.subtract(number for step in steps for number in step.inputs)
        stacked = [number for number in made if self._readers[number]]
        sums = {
            n: self._totals.pop(n) for n, (term, _) in [*self._totals.items()] if sums_all or term in made
        }
        steps, results = without_repeats(steps, [*stacked, *(term for term, _ in sums.values())])
        graph, read = extract("map", steps, results, recorder.constants)
        operands = [self._batches.get(number) or recorder.variables[number] for number in read]
        axes = [0 if number in self._batches else None for number in read]
        if 0 not in axes:  # a batch must say how often to run
            graph, _ = extract("map", steps, results, recorder.constants, [*read, -1])
            operands, axes = [*operands, self._first], [*axes, 0]
        totals = [total for _, total in sums.values()]
        types = [*(self._batch_type(self._node(number)) for number in stacked), *(x.node for x in totals)]
        with recorder.attributed_to_line(steps[0].source if steps else None):
            outputs = recorder.add_map(Map(graph, axes, len(totals)), [*operands, *totals], types)
        self._batches.update(zip(stacked, outputs, strict=False))
        self._sums.update(zip(sums, outputs[len(stacked) :], strict=True))

    # Entering

    def _enter(self, step: Step) -> bool:
        """Whether it has recorded the step."""
        op, varying = step.op, {n for n, number in enumerate(step.inputs) if number in self._varying}
        if type(op) in _INDEXING:
            if not (self._is_entered and _indexes_alike(step, varying)):
                return False
        elif (
            type(op) not in (Loop, Branch)
            or not is_repeatable(op)
            or not self._is_worth_entering(step, varying)
        ):
            return False
        self._flush()
        self._readers.subtract(step.inputs)
        operands = [self._recorder.variables[number] for number in step.inputs]
        with self._recorder.attributed_to_line(step.source):
            add = self._loop if type(op) is Loop else self._branch if type(op) is Branch else self._index
            results = add(step, operands, varying)
        for number, (variable, is_batch) in zip(step.outputs, results, strict=True):
            if is_batch:
                variable.node = self._batch_type(self._node(number))
                self._batches[number] = variable
                self._varying.add(number)
            else:
                same = PythonArithmetic(np.positive) if variable.node.weak else Identity()
                self._scope.keep([Step(same, (variable.number,), (number,), step.source)])
        return True

    def _index(self, step: Step, operands: list[Variable], varying: set[int]) -> list[tuple[Variable, bool]]:
        """In a `Map`, the gradient of this step would cost the whole array in each turn."""
        op: Any = step.op
        x, *rest = operands
        items = [(axis % x.node.ndim + 1, *flags) for axis, *flags in op.items]
        if type(op) is not Subtensor and 1 in varying:
            value, rank = wrap(self.batch_of(rest[0])), x.node.ndim - sum(item[4] for item in items)
            shape = (*[1] * rank, *value.shape[1:])
            rest[0] = variable_of(reshaped(value, (value.shape[0], *shape[len(shape) - rank :])))
        return [(self._recorder.emit(type(op)(items, scope=op.scope), [self.batch_of(x), *rest])[0], True)]

    def _is_worth_entering(self, step: Step, varying: set[int]) -> bool:
        op: Any = step.op
        inputs = _varying_inputs(op, varying)
        if inputs is None:
            return False
        matrix, largest, is_all_straight = 0, 0, True
        for graph in op._graphs:
            with self._recorder.scope(Scope) as scope:
                own = [*map(like, self._input_types(step))]
                results_of(graph, own)
            inner = Batching(scope, {own[n].number: own[n] for n in inputs}, self._first)
            if not _has_fixed_shapes(scope.steps, inner._batches):
                return False
            steps = []
            for each in dependent_steps(scope.steps, inner._batches)[0]:
                places = {n for n, number in enumerate(each.inputs) if number in inner._varying}
                inner._varying.update(each.outputs)
                if not (type(each.op) in _INDEXING and _indexes_alike(each, places)):
                    steps.append(each)
            touched = inner._varying.intersection(n for each in steps for n in (*each.inputs, *each.outputs))
            largest = max([largest, *(math.prod(self._node(number).shape) for number in touched)])
            matrix = max(matrix, inner._shared_matrix(steps))
            is_all_straight &= all(is_straight(each.op) for each in steps)
        count = self._first.node.shape[0]
        is_long = isinstance(count, Dim) or count >= _LEAST_BATCH
        # No value may be larger than the matrix, or passing it through a `Map` would outweigh the product.
        return 0 < largest <= matrix or (is_long and is_all_straight and largest <= _SMALL_ELEMENT)

    def _input_types(self, step: Step) -> list[Node]:
        """Of its graphs."""
        own = step.op.carried + 1 if isinstance(step.op, Loop) else 0
        return [*map(self._node, (*step.outputs[:own], *step.inputs[own + 1 :]))]

    def _body(
        self, graph: Subgraph, inputs: Sequence[Variable], varying: Collection[int], as_batch: Sequence[bool]
    ) -> list[Variable]:
        """The inputs at `varying` are batches."""
        with self._recorder.scope(Scope) as scope, self._recorder.keeping_lines():
            own = [element_like(x) if n in varying else x for n, x in enumerate(inputs)]
            results = results_of(graph, own)
        inner = Batching(scope, {own[n].number: inputs[n] for n in varying}, self._first, is_entered=True)
        inner.record(results)
        return [inner.batch_of(y) if is_batch else y for y, is_batch in zip(results, as_batch, strict=True)]

    def _branch(self, step: Step, operands: list[Variable], varying: set[int]) -> list[tuple[Variable, bool]]:
        graphs, own = inner_graphs(step.op), {n - 1 for n in varying}
        inputs = [self.batch_of(x) if n in own else x for n, x in enumerate(operands[1:])]
        flags = [*map(any, zip(*(_varying(graph, own) for graph in graphs), strict=True))]
        results = add_branch(operands[0], lambda side: self._body(graphs[side], inputs, own, flags))
        return [*zip(results, flags, strict=True)]

    def _loop(self, step: Step, operands: list[Variable], varying: set[int]) -> list[tuple[Variable, bool]]:
        op: Any = step.op
        (graph,), end, own = op._graphs, op.carried + 1, _varying_inputs(op, varying) or set()
        inputs = [self.batch_of(x) if n in own else x for n, x in enumerate(operands[1:])]
        flags = [n in own if n < end else varies for n, varies in enumerate(_varying(graph, own))]
        types = [self._batch_type(x) if n in own else x for n, x in enumerate(self._input_types(step)[:end])]
        results = add_loop(
            operands[0],
            operands[1],
            inputs[1:end],
            types[1:],
            lambda *carried: self._body(graph, [*carried, *inputs[end:]], own, flags),
        )
        for n in range(end, len(results)):
            if flags[n]:
                results[n] = self._recorder.emit(
                    Dimshuffle([1, 0, *range(2, results[n].node.ndim)]), [results[n]]
                )[0]
        return [*zip(results, flags, strict=True)]


def _has_fixed_shapes(steps: Sequence[Step], sources: Collection[int]) -> bool:
    """Whether all that depends on them could be stacked."""
    variables, (dependent, others) = current_recorder().variables, dependent_steps(steps, sources)
    made = [n for step in (*dependent, *(x for x in others if not _is_shared(x.op))) for n in step.outputs]
    return all(is_concrete(variables[number].node.shape) for number in (*sources, *made))


def _indexes_alike(step: Step, varying: Collection[int]) -> bool:
    """Whether each element reads or writes the same place."""
    op: Any = step.op
    return max(varying, default=2) <= (type(op) is not Subtensor) and not getattr(op, "slice_items", None)


def _varying_inputs(op: Any, operands: Collection[int]) -> set[int] | None:
    """Those of its graphs that differ among the elements in some turn, or None if their paths would."""
    found = {n - 1 for n in operands}
    if -1 in found or not all(_is_shared(step.op) for graph in op._graphs for step in graph.steps):
        return None
    while type(op) is Loop:
        outputs = _varying(op._graphs[0], found)
        if 0 in found or outputs[0]:
            return None
        if found >= (carried := {n for n in range(op.carried + 1) if outputs[n]}):
            break
        found |= carried
    return found
