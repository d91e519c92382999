"""Runs one step of a graph by itself, for those who must see each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megaops import _native
from megaops._opdef import OpDef, apply
from megaops.compiler.stages import Specialiser
from megaops.graph.arrays import as_input
from megaops.graph.inline import inline
from megaops.lowering.effects import has_effects
from megaops.python_ops.base import passes_through
from megaops.python_ops.library_call import Frame


def run_step(op: OpDef, operands: Sequence[Any], output_count: int, frame: Frame) -> Sequence[Any]:
    """The outputs, as arrays. A step with effects goes by the frame's journal."""
    if passes_through(op):
        return operands
    if not has_effects(op):
        return apply(op, *operands)
    runner = _native.Runner(Specialiser(inline(op, len(operands), output_count), level=0))
    return runner.run(tuple(map(as_input, operands)), frame)
