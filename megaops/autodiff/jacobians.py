"""Full derivative matrices, at one pass for each input or for each output, whichever are fewer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import Concat
from megaops.autodiff.evaluation import Evaluation, refill
from megaops.core.dims import is_concrete
from megaops.trace.array import Traced, apply, cast, lengths_of, lift, reshaped
from megaops.trace.recorder import refusal


def _size(values: Sequence[Traced | None]) -> float:
    shapes = [lengths_of(x) for x in values if x is not None]
    return sum(map(math.prod, shapes)) if all(map(is_concrete, shapes)) else math.inf


def _unit_passes(
    run: Callable[[Sequence[Any]], Any], seeds: Sequence[Traced | None], position: int
) -> list[Any]:
    """The results of `run` with each unit vector in turn as the seed at `position`."""
    seed = seeds[position]
    assert seed is not None
    size = math.prod(seed.shape)
    # Each unit vector is a slice of this one.
    shifted = apply(Concat(0), np.eye(1, max(2 * size - 1, 1), max(size - 1, 0), seed.dtype)[0])
    units = (reshaped(shifted[size - 1 - i : 2 * size - 1 - i], seed.shape) for i in range(size))
    return [run([unit if i == position else None for i in range(len(seeds))]) for unit in units]


def jacobian_of(evaluation: Evaluation) -> Any:
    """Nested as the results are and, within that, as the arguments are."""
    inputs, outputs = evaluation.inputs, evaluation.outputs
    if not any(y is not None for y in outputs):
        raise TypeError("the function must return real floating-point values to be differentiated")
    forward = _size(inputs) < _size(outputs)
    seeds, others = (inputs, outputs) if forward else (outputs, inputs)
    if _size(seeds) == math.inf:
        raise refusal(
            "a Jacobian needs the size of its arguments or of its results; fix one in the InputSpec"
        )
    run = evaluation.linearized() if forward else evaluation.pull
    blocks = {}
    for i, seed in enumerate(seeds):
        passes = [] if seed is None else _unit_passes(run, seeds, i)
        for j, other in enumerate(others):
            if seed is not None and other is not None:
                y, x = (other, seed) if forward else (seed, other)
                shape = (*other.shape, 1) if forward else (1, *other.shape)
                pieces = [reshaped(results[j], shape) for results in passes]
                joined = apply(Concat(-forward), *pieces) if pieces else lift(np.zeros(0))
                blocks[(j, i) if forward else (i, j)] = cast(reshaped(joined, y.shape + x.shape), x.dtype)
    rows = (
        refill(evaluation.primals, (blocks.get((i, j)) for j in range(len(inputs))))
        for i in range(len(outputs))
    )
    return refill(evaluation.value, rows)
