"""Full derivative matrices, at one pass for each input or for each output, whichever are fewer."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import Broadcast, Concat, Identity
from megaops.autodiff.backward import NotLinear, Tape
from megaops.autodiff.forward_pass import ForwardPass
from megaops.core.dims import is_concrete
from megaops.trace.array import Traced, apply, cast, lengths_of, reshaped, shape_operand
from megaops.trace.refusals import refusal


def _size(values: Sequence[Traced]) -> float:
    shapes: list[Any] = [lengths_of(x) for x in values]
    return sum(map(math.prod, shapes)) if all(map(is_concrete, shapes)) else math.inf


def _unit_vectors(like: Traced) -> list[Traced]:
    """They are slices of one vector, so the constants grow with the size and not with its square."""
    size = math.prod(like.shape)
    if size <= 1:
        return [apply(Identity(), np.ones(like.shape, like.dtype))] * size
    whole = apply(Identity(), np.eye(1, 2 * size - 1, size - 1, like.dtype)[0])
    units = [whole[size - 1 - i : 2 * size - 1 - i] for i in range(size)]
    return units if like.ndim == 1 else [reshaped(unit, like.shape) for unit in units]


def _joined(pieces: Sequence[Traced], axis: int, y: Traced, x: Traced) -> Traced:
    """The derivatives of `y` by `x`, from their rows (axis 0) or their columns (axis -1)."""
    shape = y.shape + x.shape
    if not pieces:
        return apply(Broadcast(), np.zeros((), x.dtype), shape_operand(shape))
    if axis:
        pieces = [reshaped(piece, (*y.shape, 1)) for piece in pieces]
    elif not x.ndim:
        pieces = [reshaped(piece, (1,)) for piece in pieces]
    return reshaped(cast(apply(Concat(axis), *pieces), x.dtype), shape)


def _passes(tape: Tape, seeds: Sequence[Traced]) -> list[list[list[Traced]]]:
    """For each seed, the results of a pass with each of its unit vectors."""
    if _size(seeds) == math.inf:
        raise refusal(
            "a Jacobian needs the size of its results or, if forward mode applies, of its arguments; "
            "fix it in the InputSpec"
        )
    return [
        [tape.pull([unit if other is seed else None for other in seeds]) for unit in _unit_vectors(seed)]
        for seed in seeds
    ]


def _blocks(tape: Tape, inputs: Sequence[Traced], outputs: Sequence[Traced]) -> list[list[Traced]]:
    if _size(inputs) < _size(outputs):
        with contextlib.suppress(NotLinear):
            columns = _passes(tape.transposed(), inputs)
            return [
                [_joined([found[i] for found in columns[j]], -1, y, x) for j, x in enumerate(inputs)]
                for i, y in enumerate(outputs)
            ]
    rows = _passes(tape, outputs)
    return [
        [_joined([found[j] for found in rows[i]], 0, y, x) for j, x in enumerate(inputs)]
        for i, y in enumerate(outputs)
    ]


def jacobian_of(forward: ForwardPass) -> Any:
    """Nested as the results are and, within that, as the arguments are."""
    if not forward.outputs:
        raise TypeError("the function must return real floating-point values to be differentiated")
    blocks = _blocks(forward.tape, forward.inputs, forward.outputs)
    return forward.results.fill(map(forward.arguments.fill, blocks))
