"""Applies a Python op on its own. There is nothing to compile, so its callback is the whole program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import PyOpBase
from megaops.graph.subgraph import describe_op
from megaops.python_ops.base import InternalPythonOp, Operand
from megaops.python_ops.declaration import Declaration, Invocation, constant_operand


def program_for(op: PyOpBase, signature: Sequence[Any]) -> Callable[[tuple[Any, ...]], Any]:
    if isinstance(op, InternalPythonOp) and op._reads_values():
        return lambda values: Invocation(Declaration(op, [*map(constant_operand, values)]), None).function()(
            *values
        )
    operands = [Operand(shape, dtype, weak) for dtype, weak, shape, _ in signature]
    function = Invocation(Declaration(op, operands), None).function()
    return getattr(function, "run", None) or (lambda values: function(*values))


def writing_back(op: InternalPythonOp, run: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `run`, and stores the further outputs in the inputs that the op writes to, real or traced."""
    written = op._conventions(len(arguments)).written
    if not written:
        return run(*arguments)
    for position in written:
        target = arguments[position]
        if not isinstance(target, np.ndarray):
            came = target.__class__.__name__
            raise TypeError(
                f"{describe_op(op)}: input {position} is written to, so it must be an array, not {came}"
            )
        if type(target) is np.ndarray and not target.flags.writeable:
            raise ValueError(f"{describe_op(op)}: input {position} is written to, but it is read-only")
    results = run(*arguments)
    for position, contents in zip(written, results[-len(written) :], strict=True):
        arguments[position][...] = contents
    return results[: -len(written)]
