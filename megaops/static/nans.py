"""Finds where a NaN comes from, for `debug_nans`.

The graph runs a step at a time. A step that makes a NaN from values with none is blamed, and the blame passes
to all that is computed from its result, until a step discards the NaNs. It must not reach an output.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from megaops import _opdef, core
from megaops.compiler.stepwise import run_step
from megaops.graph.arrays import WEAK_TYPES
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.graph.subgraph import BackwardLine, describe_op
from megaops.lowering import Context, lower_op
from megaops.lowering.effects import has_effects
from megaops.modes import is_debugging_nans, switched
from megaops.python_ops.library_call import Frame
from megaops.trace.refusals import located, users_line
from megaops.trace.trees import leaves

_DISCARDING_UFUNCS = (np.isnan, np.isfinite, np.isinf, np.fmax, np.fmin)
_DISCARDING_OPS = ("Where", "CondTake", "GetVarShape", "Split", "Subtensor", "SetSubtensor", "Indexing")


def _has_nan(value: Any) -> bool:
    is_inexact = isinstance(value, (float, complex)) or getattr(value, "dtype", np.dtype(int)).kind in "fc"
    return bool(is_inexact and np.isnan(np.asarray(value)).any())


def _may_discard(op: Any) -> bool:
    return type(op).__name__.startswith(_DISCARDING_OPS) or getattr(op, "ufunc", None) in _DISCARDING_UFUNCS


def _run(step: FlatStep, operands: Sequence[Any], frame: Frame) -> Sequence[Any]:
    results = run_step(step.op, operands, len(step.outputs), frame)
    if has_effects(step.op) or any(map(np.ndim, (*operands, *results))):
        return results
    # A result that stands for a Python number must take the dtype of the arrays that it meets.
    nodes = lower_op(
        step.op, Context(), [core.const(x if type(x) in WEAK_TYPES else np.asarray(x)) for x in operands]
    )
    return [node.weak(y) if node.weak else y for node, y in zip(nodes, results, strict=True)]


def _blame(
    number: int, op: Any, operands: Sequence[Any], blames: Sequence[int | None], result: Any
) -> int | None:
    """The number of the earliest step that is to blame for a result."""
    if not _has_nan(result):
        inherited = () if _may_discard(op) else blames
    elif not any(map(_has_nan, operands)):
        return number
    elif type(op) is _opdef.Where:
        chosen = (np.where(operands[0], operands[1], 0), np.where(operands[0], 0, operands[2]))
        inherited = [blame for blame, x in zip(blames[1:], chosen, strict=True) if _has_nan(x)]
    else:
        inherited = blames
    return min((blame for blame in inherited if blame is not None), default=None)


def _error(name: str, line: tuple[str, int] | None) -> FloatingPointError:
    direction = "backward" if type(line) is BackwardLine else "forward"
    return FloatingPointError(
        located(f"{name} made a NaN from values with none, in the {direction} pass", line)
    )


def check_for_nans(
    graph: FlatGraph, inputs: Sequence[Any], frame: Frame, written: Iterable[int] = ()
) -> None:
    """Steps with effects go into the frame's journal, so that the real run does not repeat them."""
    values = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
    readers = collections.Counter(number for step in graph.steps for number in step.inputs)
    blames: dict[int, int | None] = {}
    with switched(is_debugging_nans, False):
        for number, step in enumerate(graph.steps):
            operands, inherited = [values[x] for x in step.inputs], [*map(blames.get, step.inputs)]
            for output, result in zip(step.outputs, _run(step, operands, frame), strict=True):
                values[output], blames[output] = result, _blame(number, step.op, operands, inherited, result)
            readers.subtract(step.inputs)
            for variable in {*step.inputs, *step.outputs}:
                if not readers[variable]:
                    del values[variable]
    if found := [blame for output in (*graph.outputs, *written) if (blame := blames.get(output)) is not None]:
        step = graph.steps[min(found)]
        raise _error(
            step.op.ufunc.__name__ if type(step.op) is _opdef.Ufunc else describe_op(step.op), step.source
        )


def run_checking_for_nans(run: Callable[[], Any]) -> Any:
    """For a function that has fallen back. If it returns a NaN, the first that NumPy reported is blamed."""
    lines: list[tuple[str, int] | None] = []
    with np.errstate(invalid="call", call=lambda *_: lines.append(users_line())):
        result = run()
    if lines and any(map(_has_nan, leaves(result))):
        raise _error("NumPy", lines[0])
    return result
