"""The graph that a trace is building, with the type of each variable."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from megaops import _native, core
from megaops._opdef import Broadcast, OpDef, PyOpBase, StopGradient, TypeCvt
from megaops.core import Dim, Node
from megaops.core.evaluate import Array
from megaops.core.node import INT64
from megaops.graph.control import Branch, Loop, Map
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.draft import as_loop
from megaops.graph.input_spec import expecting
from megaops.graph.slicing import free_variables, needed_steps
from megaops.graph.subgraph import (
    MAX_STEPS,
    BackwardLine,
    ControlOp,
    Step,
    Subgraph,
    all_steps_of,
    describe_op,
    freeze_constant,
    inner_graphs,
    nested_graph,
    snapshot_op,
)
from megaops.lowering import Context, count_outputs, lower_op, rule_for
from megaops.lowering.effects import is_repeatable, must_be_recorded
from megaops.lowering.errors import BAD_INPUT, with_origin
from megaops.lowering.inference import type_only
from megaops.python_ops.base import InternalPythonOp, passes_through
from megaops.python_ops.declaration import Declaration, operand_of
from megaops.python_ops.library_call import LibraryCall
from megaops.trace.active import activated, active_recorder, paused
from megaops.trace.environment import Environment
from megaops.trace.growth import Growth
from megaops.trace.guarded_lengths import GuardedLengths
from megaops.trace.refusals import Reason, escaped, refusal, refuse_lazy, users_line
from megaops.trace.regions import Region
from megaops.trace.restarts import Restart, Strategy, Switch
from megaops.trace.scopes import Bookmark, Scope, SomeScope, Variable

_SMALL_CONSTANT_BYTES = 1024
# A loop that makes a known array of this size in each turn would have the graph keep them all.
LARGE_BYTES, _MAX_LARGE_CONSTANTS, _MAX_CONSTANT_BYTES = 1 << 15, 16, 1 << 28

State = TypeVar("State")
# Given the steps and what the function has returned, it gives the steps to go on with.
Finisher: TypeAlias = Callable[[Sequence[Step], Any], list[Step]]
Replace: TypeAlias = Callable[[Step, list[Variable]], "list[Variable] | None"]


class Recorder:
    """`budget` is how many steps the user's code may record. Gradients and inlined graphs do not count."""

    def __init__(self, strategy: Strategy | None = None, budget: int = MAX_STEPS) -> None:
        self.strategy, self._budget = strategy or Strategy(), budget
        self.spent = self._copied_count = self._copied_bytes = 0
        self.variables: list[Variable] = []
        self.constants: dict[int, Any] = {}
        self.root = self.current_scope = Scope(self, None)
        # The innermost loop or side of a branch that is open.
        self.region: Region | None = None
        # By number, what an input of a loop's body is in the first turn.
        self.first_values: dict[int, Variable | None] = {}
        self.growth = Growth(self.constants)
        # How many times the steps being recorded may yet be differentiated.
        self.gradient_orders = 0
        # What `add_control` leaves to differentiation.
        self.add_replayable: Callable[[Any, Sequence[Variable], Sequence[Node]], list[Variable]] | None = None
        # Set while a loop or a branch is differentiated: the first array to have each open length, and the
        # axis. A run reads the length from there, so that no later array is kept for its shape alone.
        self.measures: dict[Dim, tuple[Variable, int]] | None = None
        self.context = Context()
        self.failure: Exception | None = None
        # The last error that came from a wrong use of megaops, which running undecorated might hide.
        self.misuse: Exception | None = None
        # Whether memory has been written to that is shared only because the inputs are C-contiguous.
        self.needs_layout = self.has_large_fill = False
        # Whether a length has been left open only because it keeps changing.
        self.has_opened = False
        self.guarded_lengths = GuardedLengths()
        # How often values of different dtypes have met in one variable, which then has the wider.
        self.mixed_type_count = 0
        # Whether a traced value stands for a Python bool that only the program can tell.
        self.makes_bools = False
        # Whether code that the call does not run has been traced.
        self.has_speculated = False
        # If set, it is shown each step with the nodes of its inputs and of its results.
        self.observer: Callable[[Step, Sequence[Node], Sequence[Node]], None] | None = None
        self._is_inlining = False
        self._environment: Environment | None = None
        self._finishers: dict[Finisher, None] = {}
        self._states: dict[type, Any] = {}
        self._line: tuple[str, int] | None = None
        self._small_constants: dict[Any, Variable] = {}
        self._large_constants: dict[Any, Any] = {}

    @property
    def environment(self) -> Environment:
        assert self._environment is not None, "a recorder that only infers types has no environment"
        return self._environment

    @environment.setter
    def environment(self, environment: Environment) -> None:
        self._environment = environment

    def state(self, kind: type[State]) -> State:
        """The one instance in which a transformation keeps what it knows of this trace."""
        if kind not in self._states:
            self._states[kind] = kind()
        return self._states[kind]

    @property
    def steps(self) -> Sequence[Step]:
        return self.root.steps

    @property
    def runs_with_call(self) -> bool:
        """Whether the open scope's steps stay in this trace's graph, and do not become one of their own."""
        scope = self.current_scope
        while type(scope) is Region and scope.parent is not None:
            scope = scope.parent
        return scope is self.root

    def bookmark(self) -> Bookmark:
        return Bookmark(self.current_scope, len(self.current_scope.steps))

    def since(self, bookmark: Bookmark) -> list[Step]:
        assert bookmark.scope is self.current_scope
        return bookmark.scope.steps[bookmark.position :]

    @contextlib.contextmanager
    def scope(self, kind: type[SomeScope]) -> Iterator[SomeScope]:
        outer = self.current_scope
        self.current_scope = inner = kind(self, outer)
        try:
            yield inner
        finally:
            self.current_scope, inner.is_open = outer, False

    def add_finisher(self, finisher: Finisher) -> None:
        self._finishers[finisher] = None

    def finish(self, returned: Any) -> None:
        if self.region is not None:
            raise refusal(
                "an exception has left a compiled loop or branch; catch it inside, or outside the function"
            )
        self.finish_scope(returned)

    def finish_scope(self, returned: Any = None) -> None:
        for finisher in [*self._finishers]:
            self.current_scope.steps = finisher(tuple(self.current_scope.steps), returned)

    def new_variable(self, node: Node, scope: Scope | None = None) -> Variable:
        self.variables.append(Variable(len(self.variables), node, scope or self.current_scope))
        if (measures := self.measures) is not None:
            for axis, n in enumerate(node.shape):
                if type(n) is Dim and not (n in measures and measures[n][0].scope.is_open):
                    measures[n] = self.variables[-1], axis
        return self.variables[-1]

    def constant(self, value: Any, frozen: bool = False) -> Variable:
        """A Python number, or a copy of an array. A `frozen` array never changes, so it needs no copy."""
        if type(value) in (int, float, complex):
            key: Any = (type(value), repr(value))
        else:
            refuse_lazy(value)
            if not (frozen and value.flags.c_contiguous and value.flags.aligned and value.dtype.isnative):
                value = freeze_constant(value)
            if value.nbytes > _SMALL_CONSTANT_BYTES:
                return self.new_constant(value) if frozen else self._large_constant(value)
            key = (value.dtype, value.shape, value.tobytes())
        return self._small_constants.get(key) or self._small_constants.setdefault(
            key, self.new_constant(value)
        )

    def _large_constant(self, value: np.ndarray) -> Variable:
        """Each turn of an unrolled loop may make the same one again."""
        if _is_uniform(value):
            return self.emit(Broadcast(list(value.shape)), [self.constant(value.flat[0])])[0]
        octets = value.reshape(-1).view(np.uint8)
        sample = (value.dtype, value.shape, octets[:: len(octets) // 64 | 1].tobytes())
        earlier, variable = self._large_constants.get(sample, (None, None))
        if variable is None or not np.array_equal(earlier, octets):
            self._note_copy(value.nbytes)
            self._large_constants[sample] = octets, (variable := self.new_constant(value))
        return variable

    def _note_copy(self, nbytes: int) -> None:
        self._copied_count += nbytes >= LARGE_BYTES
        self._copied_bytes += nbytes
        if self._copied_count > _MAX_LARGE_CONSTANTS:
            if self.strategy.folds_large is None:
                raise Switch(folds_large=False)
            if self._copied_bytes > _MAX_CONSTANT_BYTES:
                self.spend(self._budget)

    def spend(self, cost: int) -> None:
        """Counts towards the end of a trace that runs away. A step that the user's code records costs 1."""
        self.spent += cost
        if self.spent > self._budget:
            self.spent = 0  # so that the function can clean up
            raise refusal(
                f"the trace is longer than {self._budget:,} steps, or holds too many arrays, since Python's "
                "loops are unrolled; compile the body of the loop, not the loop",
                reason=Reason.TOO_LONG,
            )

    def new_constant(self, value: Any) -> Variable:
        variable = self.new_variable(core.const(value), self.root)
        self.constants[variable.number] = value
        return variable

    def emit(self, op: OpDef, inputs: Sequence[Variable]) -> list[Variable]:
        """Records a step. Nothing may change `op` afterwards."""
        if isinstance(op, PyOpBase):
            try:
                return self._emit_python(op, inputs)
            except Exception as error:
                self.misuse = error
                raise
        graph = nested_graph(op)
        try:
            count_outputs(op, len(inputs))
            if type(op) is CustomBackward:
                return self.add_step(op, inputs, [variable.node for variable in inputs[: op.count]])
            if graph is not None:
                return self.inline(graph, inputs, op.scope)
            # A compound op stays whole unless its steps are needed, so that it is compiled for exact lengths.
            rule = rule_for(op)
            if rule.loops and self.environment.is_lazy:
                raise refusal(
                    f"{describe_op(op)} has a loop, so it cannot be used with Dask arrays; "
                    "call it through map_blocks"
                )
            if rule.expand is not None and (self.gradient_orders or rule.loops or rule.has_effects(op)):
                return self.inline(rule.expand(op, [variable.node for variable in inputs]), inputs, op.scope)
            for step in (step for inner in inner_graphs(op) for step in all_steps_of(inner)):
                if type(step.op) is LibraryCall:
                    step.op.check_is_self_contained()
            results = lower_op(op, self.context, [variable.node for variable in inputs])
        except BAD_INPUT as error:
            raise with_origin(error, describe_op(op)) from None
        if isinstance(op, (Loop, Branch)):
            return self.add_control(op, inputs, results)
        if isinstance(op, Map):
            return self.add_map(op, inputs, results)
        return self.add_step(op, inputs, results)

    def add_map(self, op: Map, inputs: Sequence[Variable], results: Sequence[Node]) -> list[Variable]:
        """One with effects becomes a loop, whose gradient knows how not to repeat them."""
        if is_repeatable(op):
            return self.add_step(op, inputs, results)
        graph = as_loop(op)
        variables = [*inputs, *(self.constant(value, frozen=True) for value in graph.constants)]
        for step in graph.steps[:-1]:
            variables += self.add_as_it_is(step, [variables[number] for number in step.inputs])
        loop = graph.steps[-1]
        types = dict(zip(graph.outputs, results, strict=True))
        nodes = [types.get(number) or core.placeholder((), INT64, int) for number in loop.outputs]
        variables += self.add_control(loop.op, [variables[number] for number in loop.inputs], nodes)  # type: ignore[arg-type]
        return [variables[number] for number in graph.outputs]

    def add_control(
        self, op: ControlOp, inputs: Sequence[Variable], results: Sequence[Node]
    ) -> list[Variable]:
        """Records a loop or a branch. One that is to be differentiated must be able to run again."""
        is_differentiated = self.gradient_orders > (self.region.gradient_orders if self.region else 0)
        if is_differentiated and self.add_replayable is not None and not is_repeatable(op):
            return self.add_replayable(op, inputs, results)
        return self.add_step(op, inputs, results)

    def retrace(
        self, graph: Subgraph, inputs: Sequence[Variable], replace: Replace | None = None
    ) -> list[Variable]:
        """Records the steps of a body as they are, unless `replace` gives their outputs.

        Gives every variable.
        """
        variables = [*inputs, *(self.constant(value, frozen=True) for value in graph.constants)]
        for step in graph.steps:
            operands = [variables[number] for number in step.inputs]
            with self.attributed_to_line(step.source or ("<compiled>", 0)):
                found = replace and replace(step, operands)
                variables += self.add_as_it_is(step, operands) if found is None else found
        return variables

    def add_as_it_is(self, step: Step, inputs: Sequence[Variable]) -> list[Variable]:
        nodes, self.context.output_count = [variable.node for variable in inputs], len(step.outputs)
        if type(step.op) is CustomBackward:
            return self.add_step(step.op, inputs, nodes[: step.op.count])
        return self.add_step(step.op, inputs, lower_op(step.op, self.context, nodes))

    def add_step(self, op: OpDef, inputs: Sequence[Variable], results: Sequence[Node]) -> list[Variable]:
        outputs = [self.new_variable(type_only(node)) for node in results]
        numbers = (
            tuple([variable.number for variable in inputs]),
            tuple([variable.number for variable in outputs]),
        )
        scope = self.current_scope
        scope.steps.append(Step(op, *numbers, self._line or users_line()))
        if scope.steps_before + len(scope.steps) > MAX_STEPS:
            raise refusal(f"the trace is longer than {MAX_STEPS} steps", reason=Reason.TOO_LONG)
        if self._line is None and not self._is_inlining:
            self.spend(1)
        if self.region is not None:
            self.growth.note(scope.steps[-1], outputs)
        if self.observer is not None:
            self.observer(scope.steps[-1], [variable.node for variable in inputs], results)
        return outputs

    def _emit_python(self, op: PyOpBase, inputs: Sequence[Variable]) -> list[Variable]:
        if type(op) is LibraryCall:
            op = op.apart_from_its_trace()
        if isinstance(op, InternalPythonOp) and (expanded := op._expand(inputs)) is not None:
            return expanded
        if self._environment is not None:
            op = self.environment.unwrap_op(op)
        if passes_through(op):
            return self.add_step(op, inputs, [variable.node for variable in inputs])
        with paused():
            declaration = Declaration(op, [operand_of(x.node, self.context.known(x.node)) for x in inputs])
        if declaration.snapshot and self._environment is not None:
            self.environment.guards.expect_true(Declaration.still_holds, declaration, describe_op(op))
        if declaration.folded is not None:
            return [self.constant(array, frozen=True) for array in declaration.folded]
        inputs = [
            x if dtype is None else self.emit(TypeCvt(dtype), [x])[0]
            for x, dtype in zip(inputs, declaration.dtypes, strict=True)
        ]
        outputs = self.add_step(op, inputs, declaration.placeholders())
        # The steps that follow are recorded for these types, and the op may declare others one day.
        for position, spec in enumerate(declaration.outputs):
            (y,) = self.emit(expecting(spec, f"output {position} of {describe_op(op)}"), [outputs[position]])
            outputs[position] = self.emit(StopGradient(), [y])[0] if spec.stop_gradient else y
        return outputs

    def inline(self, graph: Subgraph, inputs: Sequence[Variable], scope: str) -> list[Variable]:
        variables = [*inputs, *(self.constant(value, frozen=True) for value in graph.constants)]
        self.spend(not self._is_inlining and self._line is None)
        was_inlining, self._is_inlining = self._is_inlining, True
        try:
            for step in graph.steps:
                op = step.op
                if scope and not isinstance(op, PyOpBase):
                    op = snapshot_op(op)
                    op.scope = f"{scope}/{op.scope}".removesuffix("/")
                variables += self.emit(op, [variables[number] for number in step.inputs])
        finally:
            self._is_inlining = was_inlining
        return [
            variables[number] if has_grad else self.emit(StopGradient(), [variables[number]])[0]
            for number, has_grad in zip(graph.outputs, graph.has_grad, strict=True)
        ]

    def are_constant(self, variables: Sequence[Variable]) -> bool:
        """Whether no input of the trace, or of a loop around, has a part in them."""
        steps, scope = list[Step](), self.current_scope
        while scope is not None:
            steps, scope = [*scope.steps, *steps], scope.parent  # type: ignore[assignment]
        numbers = [variable.number for variable in variables]
        needed = needed_steps(steps, numbers)
        return not any(must_be_recorded(step.op) for step in needed) and self.constants.keys() >= {
            *free_variables(needed, numbers)
        }

    def attributed_to(self, step: Step) -> contextlib.AbstractContextManager[None]:
        """Gives the steps of a gradient the line of the step that they come from."""
        return self.attributed_to_line(step.source and BackwardLine(step.source))

    @contextlib.contextmanager
    def attributed_to_line(self, line: tuple[str, int] | None) -> Iterator[None]:
        outer, self._line = self._line, line if type(line) is BackwardLine else self._line or line
        try:
            yield
        finally:
            self._line = outer

    @contextlib.contextmanager
    def keeping_lines(self) -> Iterator[None]:
        """For forward steps that are recorded again in a backward pass."""
        outer, self._line = self._line, None
        try:
            yield
        finally:
            self._line = outer

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """A refusal ends the trace, whatever the function has made of it."""
        _native.count_interceptions(1)
        try:
            with activated(self):
                yield
        except (Exception, Restart) as error:
            may_be_cured = isinstance(error, Restart) and error.may_cure_refusal
            if self.failure is not None and self.failure is not error and not may_be_cured:
                raise self.failure from None
            raise
        finally:
            _native.count_interceptions(-1)
        if self.failure is not None:
            raise self.failure


def _is_uniform(array: Array) -> bool:
    words = array.reshape(-1).view(f"u{min(array.itemsize, 8)}").reshape(array.size, -1)
    return bool(np.all(words[:16] == words[0]) and np.all(words == words[0]))


def current_recorder() -> Recorder:
    recorder = active_recorder()
    if recorder is None:
        raise escaped()
    return recorder
