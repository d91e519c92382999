"""The graph that a trace is building, with the type of each variable."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from megaops import _native, core
from megaops._opdef import Broadcast, OpDef, PyOpBase, StopGradient, TypeCvt
from megaops.core import Node
from megaops.core.evaluate import Array
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.lazy import is_lazy
from megaops.graph.subgraph import (
    MAX_STEPS,
    Step,
    Subgraph,
    describe_op,
    freeze_constant,
    nested_graph,
    snapshot_op,
)
from megaops.lowering import Context, count_outputs, rule_for
from megaops.lowering.errors import BAD_INPUT, with_origin
from megaops.lowering.traced_values import expecting
from megaops.python_ops.base import InternalPythonOp
from megaops.python_ops.declaration import Declaration, operand_of

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NOT_THE_USERS = (_PACKAGE, os.path.dirname(np.__file__) + os.sep, "<frozen")
_SMALL_CONSTANT_BYTES = 1024


class TraceError(TypeError):
    """A function did something that cannot be traced. The message gives the line and a way out."""

    __module__ = "megaops"


def users_line() -> tuple[str, int] | None:
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def refusal(message: str, line: tuple[str, int] | None = None) -> TraceError:
    """The error to raise. The trace remembers it, so it fails even if the function catches this."""
    import linecache

    if line := line or users_line():
        text = linecache.getline(*line).strip()
        message += '\n  File "{}", line {}'.format(*line) + (f"\n    {text}" if text else "")
    error = TraceError(message)
    if (recorder := active_recorder()) is not None and recorder.failure is None:
        recorder.failure = error
    return error


def refuse_lazy(value: Any) -> None:
    if is_lazy(value):
        raise refusal(
            f"a lazy {type(value).__name__} that a library made during the trace would have to be computed "
            "whole by Dask; make it outside the static function and pass it in"
        )


class Variable:
    """A value in the graph. `node` has its type and, for small integers, how to work it out."""

    __slots__ = ("node", "number")

    def __init__(self, number: int, node: Node) -> None:
        self.number, self.node = number, node


class Recorder:
    def __init__(self) -> None:
        self.variables: list[Variable] = []
        self.constants: dict[int, Any] = {}
        self.steps: list[Step] = []
        self.context = Context()
        self.failure: TraceError | None = None
        # The `Captures` that stands in for the state around the function.
        self.environment: Any = None
        # Whether a reshape was taken for a view because the inputs are C-contiguous. Only writes could tell.
        self.assumes_layout = self.has_writes = False
        # How many differentiations are under way, and the rules that hold in this trace only, by the op's id.
        self.differentiating = 0
        self.custom_rules: dict[int, Any] = {}
        # What turns such rules into graphs when the function has returned, if there are any.
        self.rules_to_graphs: Callable[[Sequence[Step]], list[Step]] | None = None
        # The `Speculation` under way, and the variables that finished ones took out of `steps`.
        self.speculation: Any = None
        self.set_aside: set[int] = set()
        self.speculates = self.has_speculated = False
        # The gradients that have reached a hooked function's outputs, by the variable of its token.
        self.arriving: dict[int, Sequence[Any]] = {}
        # The variables that get a gradient even if they depend on nothing that is differentiated.
        self.always_active: set[int] = set()
        self._line: tuple[str, int] | None = None
        self._small_constants: dict[Any, Variable] = {}

    def new_variable(self, node: Node) -> Variable:
        self.variables.append(Variable(len(self.variables), node))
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
        variable = self.new_variable(core.const(value))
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
            results = rule_for(op).lower(op, self.context, *[variable.node for variable in inputs])
        except BAD_INPUT as error:
            raise with_origin(error, describe_op(op)) from None
        return self._add_step(op, inputs, [results] if isinstance(results, Node) else results)

    def _add_step(self, op: OpDef, inputs: Sequence[Variable], results: Sequence[Node]) -> list[Variable]:
        outputs = [self.new_variable(_typed(node)) for node in results]
        numbers = (
            tuple([variable.number for variable in inputs]),
            tuple([variable.number for variable in outputs]),
        )
        self.steps.append(Step(op, *numbers, self._line or users_line()))
        if len(self.steps) > MAX_STEPS:
            raise refusal(
                f"the trace is longer than {MAX_STEPS} steps; compile the body of the loop, not the loop"
            )
        return outputs

    def _emit_python(self, op: PyOpBase, inputs: Sequence[Variable]) -> list[Variable]:
        if isinstance(op, InternalPythonOp) and (expanded := op._expand(inputs)) is not None:
            return expanded
        if self.environment is not None:
            op = self.environment.unwrapper.op(op)
        if isinstance(op, InternalPythonOp) and op._passes_through:
            return self._add_step(op, inputs, [variable.node for variable in inputs])
        with paused():
            declaration = Declaration(op, [operand_of(x.node, self.context.known(x.node)) for x in inputs])
        if declaration.snapshot and self.environment is not None:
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
        outer, _state.recorder = _state.recorder, self
        _native.count_traces(1)
        try:
            yield
        except Exception as error:
            if self.failure is not None and self.failure is not error:
                raise self.failure from None
            raise
        finally:
            _native.count_traces(-1)
            _state.recorder = outer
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


class _State(threading.local):
    recorder: Recorder | None = None


_state = _State()


def active_recorder() -> Recorder | None:
    return _state.recorder


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For the user's code that is run, not traced. It may call megaops itself."""
    outer, _state.recorder = _state.recorder, None
    try:
        yield
    finally:
        _state.recorder = outer


def current_recorder() -> Recorder:
    recorder = _state.recorder
    if recorder is None:
        raise escaped()
    return recorder


def escaped() -> TraceError:
    return refusal(
        "a traced value was used outside its trace, or on another thread; return it from the function instead"
    )
