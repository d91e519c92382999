"""Recurrent cells, and layers of them that run along a sequence."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import EVERY, checked, compound, shaped, with_rank
from megaops.compounds.loops import loop
from megaops.trace.array import apply

# From the gates before their activation, and the state after the hidden one, to the whole new state.
Cell = Callable[..., Sequence[Any]]


def _simple_cell(op: Any, gates: Any) -> list[Any]:
    return [gates if op.nonlineMode.name == "IDENTITY" else apply(ops.Elemwise(op.nonlineMode.name), gates)]


def _lstm_cell(gates: Any, memory: Any) -> list[Any]:
    size, sigmoid = memory.shape[-1], functools.partial(apply, ops.Elemwise("sigmoid"))
    admit, forget, candidate, show = (gates[:, n * size : (n + 1) * size] for n in range(4))
    memory = sigmoid(forget) * memory + sigmoid(admit) * np.tanh(candidate)
    return [sigmoid(show) * np.tanh(memory), memory]


def _gates(count: int, x: Any, w_input: Any, b_input: Any, hidden: Any, w_hidden: Any, b_hidden: Any) -> Any:
    batch, size = with_rank(hidden, "the hidden state", 2).shape
    x, terms = shaped(x, "x", batch, None), []
    for name, value, w, b in ("input", x, w_input, b_input), ("hidden", hidden, w_hidden, b_hidden):
        terms.append(value @ shaped(w, f"the {name} weight", count * size, value.shape[1]).T)
        terms[-1] += shaped(np.ravel(b), f"the {name} bias", count * size)
    return terms[0] + terms[1]


@compound(ops.RNNCell, inputs=6, floats=EVERY)
def simple_cell(op: ops.RNNCell, *inputs: Any) -> list[Any]:
    return _simple_cell(op, _gates(1, *inputs))


@compound(ops.LSTMCell, inputs=7, outputs=3, floats=EVERY)
def lstm_cell(op: ops.LSTMCell, *inputs: Any) -> list[Any]:
    gates = _gates(4, *inputs[:6])
    by_gate = gates.reshape(gates.shape[0], 4, inputs[3].shape[1]).swapaxes(0, 1).reshape(gates.shape)
    return [*_lstm_cell(gates, shaped(inputs[6], "the cell state", *inputs[3].shape)), by_gate]


def _along_sequence(
    cell: Cell, inputs: Any, w_hidden: Any, state: Sequence[Any], is_backwards: bool
) -> list[Any]:
    """`inputs` has what each turn adds to the gates. Gives the last state, and then every hidden one."""
    inputs = inputs[::-1] if is_backwards else inputs

    def step(turn: Any, hidden: Any, *rest: Any) -> list[Any]:
        new = cell(inputs[turn] + hidden @ w_hidden, *rest)
        return [np.array(True), *new, new[0]]

    *last, every = loop(inputs.shape[0], step, state)
    return [*last, every[::-1] if is_backwards else every]


def _layers(op: Any, cell: Cell, gate_count: int, x: Any, states: Sequence[Any], weights: Any) -> list[Any]:
    directions, size, gates = 1 + op.bidirectional, op.hidden_size, gate_count * op.hidden_size
    _, batch, features = with_rank(x, "x", 3).shape
    states = [shaped(state, "each state", op.num_layers * directions, batch, size) for state in states]
    widths = [features, *[directions * size] * (op.num_layers - 1)]
    count = sum(directions * gates * (width + size + 2 * op.bias) for width in widths)
    weights = np.ravel(weights)
    weights = checked(weights, weights.shape[0] == count, "the weights are not as many as these layers have")
    lasts: list[list[Any]] = []
    start = 0
    for width in widths:
        outputs = []
        for direction in range(directions):
            parts = []
            for columns in (width, size, *[1, 1] * op.bias):
                parts.append(weights[start : start + gates * columns].reshape(gates, columns).T)
                start = start + gates * columns
            inputs = x @ parts[0] + (parts[2] + parts[3]) if op.bias else x @ parts[0]
            state = [whole[len(lasts)] for whole in states]
            *last, output = _along_sequence(cell, inputs, parts[1].copy(), state, bool(direction))
            lasts.append(last)
            outputs.append(output)
        x = np.concatenate(outputs, 2)
    return [x, *map(np.stack, zip(*lasts, strict=True)), np.zeros(0, np.uint8)]


@compound(ops.RNN, inputs=3, outputs=3, floats=EVERY, loops=True)
def simple_layers(op: ops.RNN, x: Any, hidden: Any, weights: Any) -> list[Any]:
    return _layers(op, functools.partial(_simple_cell, op), 1, x, [hidden], weights)


@compound(ops.LSTM, inputs=4, outputs=4, floats=EVERY, loops=True)
def lstm_layers(op: ops.LSTM, x: Any, hidden: Any, memory: Any, weights: Any) -> list[Any]:
    if op.proj_size:
        raise ValueError(f"proj_size must be 0, as in MegEngine, not {op.proj_size}")
    return _layers(op, _lstm_cell, 4, x, [hidden, memory], weights)
