"""The graph that a trace is building, with the type of each variable."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from megaops import _native, core
from megaops._opdef import Broadcast, OpDef, PyOpBase, StopGradient, TypeCvt
from megaops.core import Node
from megaops.core.evaluate import Array
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.subgraph import (
    MAX_STEPS,
    Step,
    Subgraph,
    describe_op,
    freeze_constant,
    nested_graph,
    snapshot_op,
)
from megaops.lowering import Context, count_outputs, lower_op
from megaops.lowering.errors import BAD_INPUT, with_origin
from megaops.lowering.traced_values import expecting
from megaops.python_ops.base import InternalPythonOp, passes_through
from megaops.python_ops.declaration import Declaration, operand_of
from megaops.trace.active import activated, active_recorder, paused
from megaops.trace.environment import Environment
from megaops.trace.refusals import TraceError, escaped, refusal, refuse_lazy, users_line
from megaops.trace.restarts import Restart
from megaops.trace.scopes import Mark, Scope, SomeScope, Variable

_SMALL_CONSTANT_BYTES = 1024

State = TypeVar("State")
# Given the steps and what the function has returned, it gives the steps to go on with.
Finisher: TypeAlias = Callable[[Sequence[Step], Any], list[Step]]


class Recorder:
    def __init__(self, speculates: bool = True) -> None:
        self.variables: list[Variable] = []
        self.constants: dict[int, Any] = {}
        self.root = self.current_scope = Scope(self, None)
        self.context = Context()
        self.failure: TraceError | None = None
        # Whether a reshape was taken for a view because the inputs are C-contiguous. Only writes could tell.
        self.assumes_layout = self.has_writes = False
        # Whether code that the call does not run may be traced, and whether any has been.
        self.speculates, self.has_speculated = speculates, False
        self._environment: Environment | None = None
        self._finishers: dict[Finisher, None] = {}
        self._states: dict[type, Any] = {}
        self._line: tuple[str, int] | None = None
        self._small_constants: dict[Any, Variable] = {}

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

    def mark(self) -> Mark:
        return Mark(self.current_scope, len(self.current_scope.steps))

    def since(self, mark: Mark) -> list[Step]:
        assert mark.scope is self.current_scope
        return mark.scope.steps[mark.position :]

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
        for finisher in [*self._finishers]:
            self.root.steps = finisher(tuple(self.steps), returned)

    def new_variable(self, node: Node, scope: Scope | None = None) -> Variable:
        self.variables.append(Variable(len(self.variables), node, scope or self.current_scope))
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
                if not frozen and _is_uniform(value):
                    return self.emit(Broadcast(list(value.shape)), [self.constant(value.flat[0])])[0]
                return self.new_constant(value)
            key = (value.dtype, value.shape, value.tobytes())
        return self._small_constants.get(key) or self._small_constants.setdefault(
            key, self.new_constant(value)
        )

    def new_constant(self, value: Any) -> Variable:
        variable = self.new_variable(core.const(value), self.root)
        self.constants[variable.number] = value
        return variable

    def emit(self, op: OpDef, inputs: Sequence[Variable]) -> list[Variable]:
        """Records a step. Nothing may change `op` afterwards."""
        if isinstance(op, PyOpBase):
            return self._emit_python(op, inputs)
        graph = nested_graph(op)
        try:
            count_outputs(op, len(inputs))
            if type(op) is CustomBackward:
                return self._add_step(op, inputs, [variable.node for variable in inputs[: op.count]])
            if graph is not None:
                return self.inline(graph, inputs, op.scope)
            results = lower_op(op, self.context, [variable.node for variable in inputs])
        except BAD_INPUT as error:
            raise with_origin(error, describe_op(op)) from None
        return self._add_step(op, inputs, results)

    def _add_step(self, op: OpDef, inputs: Sequence[Variable], results: Sequence[Node]) -> list[Variable]:
        outputs = [self.new_variable(_typed(node)) for node in results]
        numbers = (
            tuple([variable.number for variable in inputs]),
            tuple([variable.number for variable in outputs]),
        )
        scope = self.current_scope
        scope.steps.append(Step(op, *numbers, self._line or users_line()))
        if scope.steps_before + len(scope.steps) > MAX_STEPS:
            raise refusal(
                f"the trace is longer than {MAX_STEPS} steps; compile the body of the loop, not the loop"
            )
        return outputs

    def _emit_python(self, op: PyOpBase, inputs: Sequence[Variable]) -> list[Variable]:
        if isinstance(op, InternalPythonOp) and (expanded := op._expand(inputs)) is not None:
            return expanded
        if self._environment is not None:
            op = self.environment.unwrap_op(op)
        if passes_through(op):
            return self._add_step(op, inputs, [variable.node for variable in inputs])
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
        outputs = self._add_step(op, inputs, declaration.placeholders())
        # The steps that follow are recorded for these types, and the op may declare others one day.
        for position, spec in enumerate(declaration.outputs):
            (y,) = self.emit(expecting(spec, f"output {position} of {describe_op(op)}"), [outputs[position]])
            outputs[position] = self.emit(StopGradient(), [y])[0] if spec.stop_gradient else y
        return outputs

    def inline(self, graph: Subgraph, inputs: Sequence[Variable], scope: str) -> list[Variable]:
        variables = [*inputs, *(self.constant(value, frozen=True) for value in graph.constants)]
        for step in graph.steps:
            op = step.op
            if scope and not isinstance(op, PyOpBase):
                op = snapshot_op(op)
                op.scope = f"{scope}/{op.scope}".removesuffix("/")
            variables += self.emit(op, [variables[number] for number in step.inputs])
        return [
            variables[number] if has_grad else self.emit(StopGradient(), [variables[number]])[0]
            for number, has_grad in zip(graph.outputs, graph.has_grad, strict=True)
        ]

    @contextlib.contextmanager
    def attributed_to(self, step: Step) -> Iterator[None]:
        """Gives the steps of a gradient the line of the step that they come from."""
        outer, self._line = self._line, step.source
        try:
            yield
        finally:
            self._line = outer

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """A refusal ends the trace, whatever the function has made of it."""
        _native.count_traces(1)
        try:
            with activated(self):
                yield
        except (Exception, Restart) as error:
            may_be_cured = isinstance(error, Restart) and error.may_cure_refusal
            if self.failure is not None and self.failure is not error and not may_be_cured:
                raise self.failure from None
            raise
        finally:
            _native.count_traces(-1)
        if self.failure is not None:
            raise self.failure


def _is_uniform(array: Array) -> bool:
    words = array.reshape(-1).view(f"u{min(array.itemsize, 8)}").reshape(array.size, -1)
    return bool(np.all(words[:16] == words[0]) and np.all(words == words[0]))


def _typed(node: Node) -> Node:
    """Only what might be a shape keeps its history."""
    if node.dtype.kind in "iu" and node.ndim <= 1:
        return node
    return core.placeholder(node.shape, node.dtype, node.weak)


def current_recorder() -> Recorder:
    recorder = active_recorder()
    if recorder is None:
        raise escaped()
    return recorder
