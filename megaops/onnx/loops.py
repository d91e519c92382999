"""Loops and branches whose bodies are functions on values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops import InputSpec, ops
from megaops.onnx.values import Scope, Value, as_value, record

ALWAYS = as_value(True)


def _tensors(values: Sequence[Any]) -> Sequence[Any]:
    if not all(isinstance(x, Value) for x in values):
        raise ValueError("only tensors can go round a loop, or come out of a branch")
    return values


def _joined(before: InputSpec, after: Value) -> InputSpec:
    if (before.dtype, len(before.shape)) != (after.dtype, after.ndim):
        raise ValueError(
            f"a carried value must keep its dtype and rank, but is {before} and then {after.spec}"
        )
    return InputSpec(
        [m if m == n else None for m, n in zip(before.shape, after.shape, strict=True)], before.dtype
    )


def loop(count: Any, go: Any, firsts: Sequence[Any], body: Callable[..., Sequence[Any]]) -> list[Any]:
    """As `ops.Loop`, with `body(turn, *carried)`. Gives the carried and the stacked results."""
    specs = [x.spec for x in _tensors(firsts)]
    while True:
        with Scope("body") as scope:
            outputs = _tensors(body(scope.input(InputSpec((), np.int64)), *map(scope.input, specs)))
        # The body counts on each fixed length, so it is built again if one of them changes.
        before, specs = specs, [_joined(spec, outputs[1 + n]) for n, spec in enumerate(specs)]
        if specs == before:
            op = ops.Loop(scope.finished(outputs).get(), len(firsts))
            return record(op, count, go, *firsts, *scope.captured)[1:]


def branch(condition: Any, yes: Callable[[], Sequence[Any]], no: Callable[[], Sequence[Any]]) -> list[Any]:
    with Scope("then") as first:
        builder = first.finished(_tensors(yes()))
    with Scope("else") as second:
        for value in first.captured:
            second.variable_of(value)
        other = second.finished(_tensors(no()))
    for value in second.captured:
        first.variable_of(value)
    return record(ops.Branch(builder.get(), other.get()), condition, *second.captured)
