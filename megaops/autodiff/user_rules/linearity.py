"""Whether a backward pass that the user wrote is linear in its gradients, as forward mode needs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from megaops._opdef import GetVarShape, PyOpBase, Reduce, Ufunc
from megaops.graph.subgraph import Step
from megaops.trace.array import Traced, variable_of
from megaops.trace.recorder import current_recorder

_SUMS = (np.add, np.subtract, np.negative, np.positive)


def _is_linear_step(step: Step, varies: list[bool]) -> bool:
    if type(step.op) is Ufunc:
        ufunc = step.op.ufunc
        if ufunc in _SUMS:
            return True
        return (ufunc is np.multiply and not all(varies)) or (ufunc is np.divide and not varies[1])
    if type(step.op) is Reduce:
        return step.op.mode in (Reduce.Mode.SUM, Reduce.Mode.MEAN)
    if isinstance(step.op, PyOpBase):
        return False
    variables = current_recorder().variables
    return all(variables[number].node.dtype.kind == "f" for number in step.outputs)


def is_linear(steps: Sequence[Step], gradients: Sequence[Traced]) -> bool:
    """Whether the steps only move, scale and add up the gradients, and do not clip or normalise them."""
    varying = {variable_of(gradient).number for gradient in gradients}
    for step in steps:
        if not varying.isdisjoint(step.inputs) and type(step.op) is not GetVarShape:
            if not _is_linear_step(step, [number in varying for number in step.inputs]):
                return False
            varying.update(step.outputs)
    return True
