"""A small eager framework on the public API: tensors, a tape for gradients, and a compiler with one pass.

Each operation runs at once. `Tape.gradients` walks the tape backwards with `megaops.vjp`. `compiled` records
a function's tape into a builder instead, and `fold_scales` rewrites the graph that results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

import megaops
from megaops import InputSpec, ops

ADD, MULTIPLY, TANH = map(ops.Elemwise, ("add", "mul", "tanh"))
MATMUL = ops.MatrixMul()


class Tensor:
    def __init__(self, data: Any) -> None:
        self.data = np.asarray(data)

    def __add__(self, other: Tensor) -> Tensor:
        return run(ADD, self, other)

    def __mul__(self, other: Tensor) -> Tensor:
        return run(MULTIPLY, self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return run(MATMUL, self, other)


class Entry(NamedTuple):
    op: Callable[..., Any]
    inputs: tuple[Tensor, ...]
    output: Tensor


class Tape:
    """Records the operations in a `with` block."""

    active: ClassVar[list[Tape]] = []

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def __enter__(self) -> Tape:
        self.active.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self.active.remove(self)

    def gradients(self, loss: Tensor, sources: Sequence[Tensor]) -> list[np.ndarray]:
        found = {loss: np.ones_like(loss.data)}
        for op, inputs, output in reversed(self.entries):
            if output in found:
                _, pullback = megaops.vjp(op, *(x.data for x in inputs))
                for x, gradient in zip(inputs, pullback(found[output]), strict=True):
                    found[x] = found.get(x, 0) + gradient
        return [found.get(x, np.zeros_like(x.data)) for x in sources]


def run(op: Callable[..., Any], *inputs: Tensor) -> Tensor:
    """`op` may also be a NumPy function, or a compiled graph."""
    output = Tensor(op(*(x.data for x in inputs)))
    for tape in Tape.active:
        tape.entries.append(Entry(op, inputs, output))
    return output


def compiled(function: Callable[[Tensor], Tensor], example: Tensor) -> ops.CompiledOp:
    """For batches of any size. The other tensors that the function reads become constants."""
    with Tape() as tape:
        result = function(example)
    b = ops.SubgraphBuilder("model")
    variables: dict[Tensor, int] = {
        example: b.input(InputSpec((None, *example.data.shape[1:]), example.data.dtype))
    }
    for op, inputs, output in tape.entries:
        variables.update((x, b.apply_const(x.data)) for x in inputs if x not in variables)
        (variables[output],) = b.apply(op, [variables[x] for x in inputs])
    b.outputs([variables[result]])
    return b.compile()


def fold_scales(op: ops.CompiledOp) -> ops.CompiledOp:
    """Turns `(x @ w) * scale` into `x @ (w * scale)`, where both are constants and scale is a vector."""
    graph, b = op.graph, ops.SubgraphBuilder(op.name)
    constants, steps = dict(graph.constants), {step.outputs: step for step in graph.steps}
    reads = [*graph.outputs, *(x for step in graph.steps for x in step.inputs)]
    for step in graph.steps:
        if step.op != MULTIPLY or (product := steps.get(step.inputs[:1])) is None or product.op != MATMUL:
            continue
        (y, scale), (x, w) = step.inputs, product.inputs
        if reads.count(y) == 1 and {w, scale} <= constants.keys() and constants[scale].ndim == 1:
            # The product's number is free now, and names the new weights.
            del steps[product.outputs]
            constants[y] = constants[w] * constants[scale]
            steps[step.outputs] = step._replace(op=MATMUL, inputs=(x, y))

    new: dict[int, int] = {x: b.input(spec) for x, spec in zip(graph.inputs, graph.specs, strict=True)}

    def renamed(variables: Sequence[int]) -> list[int]:
        new.update((x, b.apply_const(constants[x])) for x in variables if x not in new)
        return [new[x] for x in variables]

    for step in steps.values():
        new.update(zip(step.outputs, b.apply(step.op, renamed(step.inputs)), strict=True))
    b.outputs(renamed(graph.outputs))
    return b.compile(op.gopt_level)


class Network:
    def __init__(self, rng: np.random.Generator, width: int = 16) -> None:
        first, second = rng.normal(size=(2, width)), rng.normal(size=(width, 1)) / width
        self.parameters = [*map(Tensor, (first, np.ones(width), rng.normal(size=width), second))]

    def __call__(self, x: Tensor) -> Tensor:
        first, scale, bias, second = self.parameters
        return run(TANH, (x @ first) * scale + bias) @ second


def squared_error(y: Any, target: Any) -> Any:
    return np.mean((y - target) ** 2)


def train(network: Network, x: Tensor, target: Tensor, steps: int) -> list[float]:
    losses = []
    for _ in range(steps):
        with Tape() as tape:
            loss = run(squared_error, network(x), target)
        for parameter, gradient in zip(
            network.parameters, tape.gradients(loss, network.parameters), strict=True
        ):
            parameter.data = parameter.data - 0.1 * gradient
        losses.append(float(loss.data))
    return losses


def main() -> None:
    rng = np.random.default_rng(0)
    network, x = Network(rng), Tensor(rng.uniform(-1, 1, (200, 2)))
    losses = train(network, x, Tensor(x.data.prod(1, keepdims=True)), 500)
    print(f"The loss fell from {losses[0]:.4f} to {losses[-1]:.4f}.")
    model = fold_scales(compiled(network, x))
    print(model)
    print(f"It takes 0.5 * 0.8 to be {model([[0.5, 0.8]]).item():.2f}.")


if __name__ == "__main__":
    main()
