"""What the extension calls the first time that an op is applied."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from megaops import _native, locks
from megaops._opdef import OpDef, PyOpBase
from megaops.compiler.options import Signature
from megaops.compiler.stages import Specialiser
from megaops.graph.arrays import as_input
from megaops.graph.inline import inline
from megaops.graph.subgraph import describe_op, nested_graph, snapshot_op
from megaops.lowering import count_outputs
from megaops.lowering.effects import must_be_recorded
from megaops.lowering.errors import BAD_INPUT, with_origin
from megaops.modes import is_debugging_nans
from megaops.python_ops import direct
from megaops.python_ops.base import InternalPythonOp
from megaops.python_ops.journal import Journal
from megaops.python_ops.library_call import Frame
from megaops.trace.active import active_recorder
from megaops.trace.applying import apply_op
from megaops.trace.array import Traced
from megaops.trace.opaque import is_opaque

_DIRECT_LEVEL = 2
_MAX_SHARED_RUNNERS = 1024


def specialiser_for(op: OpDef, input_count: int) -> Specialiser:
    try:
        output_count = count_outputs(op, input_count) or 0
    except BAD_INPUT as error:
        raise with_origin(error, describe_op(op)) from None
    return Specialiser(inline(op, input_count, output_count), getattr(op, "_level", _DIRECT_LEVEL))


class _Applied:
    def __init__(self, op: OpDef) -> None:
        self.op = op
        self.specialiser: Specialiser | None = None

    def specialise(self, signature: Signature) -> Any:
        if isinstance(self.op, PyOpBase):
            return direct.program_for(self.op, signature)
        return self._specialiser_for(signature).specialise(signature)

    def open_form(self, signature: Signature, key: bytes) -> _native.OpenForm | None:
        return self._specialiser_for(signature).open_form(signature, key)

    def _specialiser_for(self, signature: Signature) -> Specialiser:
        specialiser = self.specialiser
        if specialiser is None or len(specialiser.graph.inputs) != len(signature):
            specialiser = self.specialiser = specialiser_for(self.op, len(signature))
        return specialiser

    def call_slowly(self, runner: _native.Runner, arguments: Sequence[Any]) -> Any:
        if any(type(x) is Traced or is_opaque(x) for x in arguments) or (
            active_recorder() and must_be_recorded(self.op)
        ):
            return apply_op(self.op, arguments)
        converted = []
        for position, argument in enumerate(arguments):
            try:
                converted.append(as_input(argument))
            except BAD_INPUT as error:
                raise with_origin(error, f"{describe_op(self.op)}, input {position}") from None
        if not is_debugging_nans.get() or isinstance(self.op, PyOpBase):
            return runner.run(tuple(converted))
        with locks.loading:
            from megaops.static.nans import check_for_nans

        journal = Journal()
        check_for_nans(specialiser_for(self.op, len(converted)).graph, converted, Frame([], journal))
        return runner.run(tuple(converted), Frame([], journal))


@functools.lru_cache(_MAX_SHARED_RUNNERS)
def _shared_runner(op: OpDef, scope: str, isa: str) -> _native.Runner:
    return _native.Runner(_Applied(op))


def _has_open_inputs(op: OpDef) -> bool:
    """Whether its builder was told that lengths will change."""
    graph = nested_graph(op)
    return graph is not None and any(spec and None in spec.shape for spec in graph.specs_and_steps()[0])


def runner_for(op: OpDef) -> Callable[..., Any]:
    """Equal built-in ops share their programs, since people make one for each call."""
    if isinstance(op, InternalPythonOp) and not op._never_changes:
        return functools.partial(direct.writing_back, op, _native.Runner(_Applied(op)))
    if isinstance(op, PyOpBase) or nested_graph(op) is not None or not hasattr(op, "__copy__"):
        return _native.Runner(_Applied(snapshot_op(op)), _has_open_inputs(op))
    return _shared_runner(snapshot_op(op), op.scope, _native.get_isa())
