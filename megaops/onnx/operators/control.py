"""If, Loop and Scan. A graph among the attributes comes as a function on values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops.onnx import arrays
from megaops.onnx.arrays import is_known, known, length, scalar
from megaops.onnx.loops import ALWAYS, branch, loop
from megaops.onnx.operators.sequences import Appended, extended
from megaops.onnx.operators.table import operator
from megaops.onnx.values import Value

Body = Callable[..., list[Any]]


@operator("If")
def choose(condition: Any, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    if is_known(condition):
        return tuple(then_branch() if known(scalar(condition)) else else_branch())
    return tuple(branch(condition, then_branch, else_branch))


@operator("Loop")
def repeat(count: Any = None, go: Any = None, *firsts: Any, body: Body) -> tuple[Any, ...]:
    """What is appended to a carried sequence is stacked instead, after the body's own stacked outputs."""
    tensors = [n for n, x in enumerate(firsts) if type(x) is Value]
    sequences = {n: Appended(n) for n, x in enumerate(firsts) if type(x) is not Value}
    growing: dict[int, Any] = {}

    def turn(number: Any, *carried: Any) -> list[Any]:
        state = sequences | dict(zip(tensors, carried, strict=True))
        goes_on, *results = body(number, ALWAYS, *(state[n] for n in range(len(firsts))))
        if any(type(results[n]) is not Appended or results[n].origin != n for n in sequences):
            raise ValueError("a loop can only append to a sequence that it carries")
        growing.update({n: arrays.stack(results[n].items, 0) for n in sequences if results[n].items})
        # With a count and no condition, ONNX ignores the body's.
        goes_on = ALWAYS if go is None and count is not None else scalar(goes_on)
        return [goes_on, *(results[n] for n in tensors), *results[len(firsts) :], *growing.values()]

    limit = -1 if count is None else np.maximum(scalar(count), 0)
    results = loop(limit, ALWAYS if go is None else scalar(go), [firsts[n] for n in tensors], turn)
    lasts, end = (
        dict(enumerate(firsts)) | dict(zip(tensors, results, strict=False)),
        len(results) - len(growing),
    )
    for n, added in zip(growing, results[end:], strict=True):
        turns, each, *shape = arrays.lengths(added)
        lasts[n] = extended(firsts[n], arrays.reshape(added, [turns * each, *shape]))
    return *lasts.values(), *results[len(tensors) : end]


def _in_order(x: Any, is_reversed: int) -> Any:
    return x[::-1] if is_reversed else x


def _scanned(
    inputs: Sequence[Any],
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Any]:
    count = len(inputs) - num_scan_inputs
    sequences = [
        _in_order(arrays.move_axis(x, axis, 0), direction)
        for x, axis, direction in itertools.zip_longest(
            inputs[count:], scan_input_axes, scan_input_directions, fillvalue=0
        )
    ]
    turns = length(sequences[0], 0)
    for other in sequences[1:]:
        turns = arrays.required(turns, turns == length(other, 0), "the scanned inputs differ in length")
    results = loop(
        turns,
        ALWAYS,
        inputs[:count],
        lambda turn, *state: [ALWAYS, *body(*state, *(x[turn] for x in sequences))],
    )
    stacked = itertools.zip_longest(results[count:], scan_output_axes, scan_output_directions, fillvalue=0)
    return [
        *results[:count],
        *(arrays.move_axis(_in_order(y, direction), 0, axis) for y, axis, direction in stacked),
    ]


@operator("Scan")
def scan(*inputs: Any, version: int, directions: Sequence[int] = (), **attributes: Any) -> tuple[Any, ...]:
    if version > 8:
        return tuple(_scanned(inputs, **attributes))
    if inputs[0] is not None:
        raise ValueError("megaops does not support sequence_lens")

    def for_one(item: Any) -> list[Any]:
        """In opset 8, everything has a further first axis for the batch."""
        return [
            ALWAYS,
            *_scanned([x[item] for x in inputs[1:]], scan_input_directions=directions, **attributes),
        ]

    return tuple(loop(length(inputs[1], 0), ALWAYS, [], for_one))
