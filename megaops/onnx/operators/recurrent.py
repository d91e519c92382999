"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops.onnx import arrays
from megaops.onnx.arrays import along, elementwise, length, where
from megaops.onnx.loops import ALWAYS, loop
from megaops.onnx.operators import elementwise as functions
from megaops.onnx.operators.table import one_of, operator

# By name: the function of (x, alpha, beta), and the defaults of those two that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    **{name: (functools.partial(elementwise, name), ()) for name in ("sigmoid", "softplus", "tanh")},
    "relu": (functions.relu, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1, 0)),
    "elu": (lambda x, alpha: functions.exponential_unit(x, alpha=alpha), (1,)),
    "hardsigmoid": (lambda x, alpha, beta: functions.hard_sigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: functions.leaky(x, alpha=alpha), (0.01,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1, 1)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0), (1,)),
}


class _Direction(NamedTuple):
    """What a cell needs. `recurrent` and `bias` are for the hidden state's part in the gates."""

    number: int
    recurrent: Any
    bias: Any
    activations: Sequence[Callable[[Any], Any]]
    limit: float | None

    def activate(self, which: int, x: Any) -> Any:
        return self.activations[which](
            x if self.limit is None else functions.clip(x, -self.limit, self.limit)
        )


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Callable[[Any], Any]]:
    remaining = iter(alphas), iter(betas)
    for name in names:
        function, defaults = one_of(_ACTIVATIONS, "an activation", name.lower())
        parameters = [next(given, default) for given, default in zip(remaining, defaults, strict=False)]
        yield functools.partial(
            lambda function, parameters, x: function(x, *parameters), function, parameters
        )


def _parts(gates: Any, count: int) -> list[Any]:
    size = length(gates, -1) // count
    return [along(gates, -1, slice(n * size, (n + 1) * size)) for n in range(count)]


def _layer(
    cell: Callable[..., Sequence[Any]],
    usual: Sequence[str],
    x: Any,
    w: Any,
    r: Any,
    b: Any,
    counts: Any,
    firsts: Sequence[Any],
    *,
    direction: str,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Any, ...]:
    # Opset 1 misspells its default.
    orders = one_of(
        {"forward": [1], "foward": [1], "reverse": [-1], "bidirectional": [1, -1]}, "direction", direction
    )
    x, *firsts = (item.transpose(1, 0, 2) if layout and item is not None else item for item in (x, *firsts))
    steps, zeros = length(x, 0), arrays.full([length(x, 1), length(r, 2)], 0, x.dtype)
    chosen = [*_activations(activations or [*usual] * len(orders), activation_alpha, activation_beta)]

    def run(number: int, is_backwards: bool) -> list[Any]:
        inputs, biases = x @ w[number].transpose(1, 0), (0, 0) if b is None else _parts(b[number], 2)
        own = _Direction(number, r[number].transpose(1, 0), biases[1], chosen[number * len(usual) :], clip)
        inputs = inputs if b is None else inputs + biases[0]

        def step(turn: Any, *state: Any) -> list[Any]:
            time = steps - 1 - turn if is_backwards else turn
            new = cell(own, inputs[time], *state)
            if counts is None:
                return [ALWAYS, *new, new[0]]
            is_real = (time < counts)[:, None]
            return [
                ALWAYS,
                *(where(is_real, *pair) for pair in zip(new, state, strict=True)),
                where(is_real, new[0], 0),
            ]

        *last, every = loop(
            steps, ALWAYS, [zeros if first is None else first[number] for first in firsts], step
        )
        return [every[::-1] if is_backwards else every, *last]

    every, *lasts = zip(*(run(number, order < 0) for number, order in enumerate(orders)), strict=True)
    y = arrays.stack(every, 1)
    return y.transpose(2, 0, 1, 3) if layout else y, *(arrays.stack(last, layout) for last in lasts)


@operator("RNN")
def simple(
    x: Any, w: Any, r: Any, b: Any = None, counts: Any = None, first: Any = None, **attributes: Any
) -> Any:
    def cell(own: _Direction, inputs: Any, hidden: Any) -> list[Any]:
        return [own.activate(0, inputs + hidden @ own.recurrent + own.bias)]

    return _layer(cell, ["tanh"], x, w, r, b, counts, [first], **attributes)


@operator("GRU")
def gated(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    counts: Any = None,
    first: Any = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> Any:
    def cell(own: _Direction, inputs: Any, hidden: Any) -> list[Any]:
        inputs, weights = _parts(inputs, 3), _parts(own.recurrent, 3)
        biases = [0] * 3 if b is None else _parts(own.bias, 3)
        update, reset = (own.activate(0, inputs[n] + hidden @ weights[n] + biases[n]) for n in (0, 1))
        kept = (
            reset * (hidden @ weights[2] + biases[2])
            if linear_before_reset
            else (reset * hidden) @ weights[2] + biases[2]
        )
        return [(1 - update) * own.activate(1, inputs[2] + kept) + update * hidden]

    return _layer(cell, ["sigmoid", "tanh"], x, w, r, b, counts, [first], **attributes)


@operator("LSTM")
def long_memory(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    counts: Any = None,
    first: Any = None,
    first_memory: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int,
    **attributes: Any,
) -> Any:
    def cell(own: _Direction, inputs: Any, hidden: Any, memory: Any) -> list[Any]:
        gates = _parts(inputs + hidden @ own.recurrent + own.bias, 4)

        def gate(n: int, seen: Any) -> Any:
            """They are in the order input, output, forget."""
            return own.activate(
                0, gates[n] if peepholes is None else gates[n] + _parts(peepholes[own.number], 3)[n] * seen
            )

        admit = gate(0, memory)
        memory = (1 - admit if input_forget else gate(2, memory)) * memory + admit * own.activate(1, gates[3])
        return [gate(1, memory) * own.activations[2](memory), memory]

    return _layer(cell, ["sigmoid", "tanh", "tanh"], x, w, r, b, counts, [first, first_memory], **attributes)
