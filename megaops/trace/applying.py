"""Records the user's own call of an op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import OpDef, PyOpBase
from megaops.graph.subgraph import describe_op, snapshot_op
from megaops.python_ops.base import conventions_of
from megaops.trace.array import Storage, Traced, variable_of, wrap_known
from megaops.trace.concrete import made_real
from megaops.trace.recorder import current_recorder


def apply_op(op: OpDef, inputs: Sequence[Any]) -> tuple[Traced, ...]:
    recorder, inputs = current_recorder(), list(inputs)
    is_python = isinstance(op, PyOpBase)
    if isinstance(op, PyOpBase):
        for position in conventions_of(op, len(inputs)).constants:
            purpose = f"input {position} of {describe_op(op)} must be a constant, so it"
            inputs[position] = made_real(inputs[position], purpose)
    return tuple(
        # What a Python op has folded can steer control flow.
        wrap_known(np.array(recorder.constants[variable.number]))
        if is_python and variable.number in recorder.constants
        else Traced(Storage(variable))
        for variable in recorder.emit(snapshot_op(op), [variable_of(x) for x in inputs])
    )
