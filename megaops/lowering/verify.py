"""Holds a loaded graph to what SubgraphBuilder asks of a built one."""

from __future__ import annotations

import numpy as np

from megaops.core.node import supported_dtype
from megaops.graph.arrays import WEAK_TYPES
from megaops.graph.subgraph import Subgraph, describe_op
from megaops.lowering import count_outputs


def _check_variables(variables: tuple[int, ...], defined: int) -> None:
    for variable in variables:
        if type(variable) is not int or not 0 <= variable < defined:
            raise ValueError(f"unknown variable {variable!r}; there are {defined}, counted from 0")


def _check_constant(value: object) -> None:
    if type(value) in WEAK_TYPES:
        return
    if type(value) is not np.ndarray:
        raise TypeError(f"a constant must be an array or a number, not {type(value).__name__}")
    if value.dtype != supported_dtype(value.dtype) or not value.flags.c_contiguous:
        raise ValueError("a constant must be in C order and in native byte order")


def check_graph(graph: Subgraph) -> None:
    """Raises TypeError or ValueError for a malformed graph. Those nested in it are checked on their own."""
    if type(graph.input_count) is not int or graph.input_count < 0:
        raise ValueError(f"a graph cannot have {graph.input_count!r} inputs")
    for value in graph.constants:
        _check_constant(value)
    defined = graph.input_count + len(graph.constants)
    for number, (op, inputs, outputs, _) in enumerate(graph.steps):
        try:
            _check_variables(inputs, defined)
            if (count := count_outputs(op, len(inputs))) not in (None, len(outputs)):
                raise ValueError(f"has {count} outputs, not {len(outputs)}")
            for output in outputs:
                if type(output) is not int or output != defined:
                    raise ValueError(f"its next output must be variable {defined}, not {output!r}")
                defined += 1
        except (TypeError, ValueError) as error:
            raise type(error)(f"step {number} of {graph.name!r}, {describe_op(op)}: {error}") from None
    _check_variables(graph.outputs, defined)
    if len(graph.has_grad) != len(graph.outputs) or any(type(flag) is not bool for flag in graph.has_grad):
        raise ValueError(f"{graph.name!r} must have one bool for the gradient of each output")
    labels = graph.labels
    if labels is not None and (len(labels) != defined or any(type(n) is not int for n in labels)):
        raise ValueError(f"{graph.name!r} must have an int for the label of each variable")
