"""Takes the turns of an elementwise loop several at a time, so that they fuse into one pass over memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from megaops._opdef import Elemwise, PythonArithmetic, TypeCvt, Ufunc, Where
from megaops.compiler.control.affine import Int
from megaops.graph.control import Loop
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.lowering.control import Pattern, always_goes_on, infer
from megaops.lowering.errors import BAD_INPUT

_ELEMENTWISE = (Elemwise, PythonArithmetic, TypeCvt, Ufunc, Where)
# A longer sweep takes more time to compile, and is no faster.
_MAX_STEPS = 160


def group_size(op: Loop, body: FlatGraph, count: Int, inputs: Sequence[Pattern]) -> int:
    """`inputs` are the body's. Turns can follow each other directly only if they keep the carried types."""
    if not body.steps or len(body.outputs) > 1 + op.carried or not always_goes_on(op._graphs[0]):
        return 1
    if not all(type(step.op) in _ELEMENTWISE for step in body.steps) or any(None in x.shape for x in inputs):
        return 1
    try:
        if infer(op._graphs[0], [x.placeholder() for x in inputs])[1:] != inputs[1 : 1 + op.carried]:
            return 1
    except BAD_INPUT:
        return 1  # an error only if there is a turn
    size = max(_MAX_STEPS // len(body.steps), 1)
    return max(min(size, count), 1) if type(count) is int else size


def repeated(body: FlatGraph, carried: int, size: int) -> FlatGraph:
    """It takes `size` turns in place of one."""
    used = [*body.inputs, *body.constants, *(variable for step in body.steps for variable in step.outputs)]
    fresh = itertools.count(max(used) + 1)
    turns, state, steps = [next(fresh) for _ in range(size)], body.inputs[1 : 1 + carried], list[FlatStep]()
    for turn in turns:
        names = dict(zip(body.inputs, [turn, *state], strict=False))
        for step in body.steps:
            inputs = tuple(names.get(variable, variable) for variable in step.inputs)
            names.update(zip(step.outputs, fresh, strict=False))
            steps.append(step._replace(inputs=inputs, outputs=tuple(map(names.__getitem__, step.outputs))))
        state = [names.get(variable, variable) for variable in body.outputs[1:]]
    return FlatGraph([*turns, *body.inputs[1:]], body.constants, steps, [body.outputs[0], *state])
