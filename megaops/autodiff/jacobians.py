"""Full derivative matrices, as one pass mapped over the inputs or the outputs, whichever are fewer."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import Broadcast, Concat, Identity
from megaops.autodiff.backward import NotLinear, Tape
from megaops.autodiff.cotangents import conjugated
from megaops.autodiff.forward_pass import ForwardPass
from megaops.capture.control.mapping import ElementTrace
from megaops.core.dims import is_concrete
from megaops.trace.array import Traced, apply, cast, lengths_of, reshaped, shape_operand, variable_of, wrap
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal

# So few passes fuse with each other, and with what is around them.
_MAX_UNROLLED = 2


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


def _unrolled(tape: Tape, seeds: Sequence[Traced], seed: Traced, results: Sequence[Traced]) -> list[Traced]:
    rows = [tape.pull([unit if other is seed else None for other in seeds]) for unit in _unit_vectors(seed)]
    return [
        apply(Concat(0), *(reshaped(row[n], (1, *y.shape)) for row in rows))
        if rows
        else apply(Broadcast(), np.zeros((), y.dtype), shape_operand((0, *y.shape)))
        for n, y in enumerate(results)
    ]


def _mapped(tape: Tape, seeds: Sequence[Traced], seed: Traced) -> list[Traced] | None:
    """None if the user's own rules change state, which they must then do in each pass."""
    positions = apply(Identity(), np.arange(math.prod(seed.shape)))
    with ElementTrace([positions]) as trace:
        unit = reshaped(cast(positions == trace.elements[0], seed.dtype), seed.shape)
        results = [*map(variable_of, tape.pull([unit if other is seed else None for other in seeds]))]
    if trace.changed:
        return None
    batching = trace.batching()
    batching.record(results)
    return [wrap(batching.batch_of(y)) for y in results]


def _passes(tape: Tape, seeds: Sequence[Traced], results: Sequence[Traced]) -> list[list[Traced]]:
    """For each seed and each result, the passes with the seed's unit vectors, along a first axis."""
    if _size(seeds) == math.inf:
        raise refusal(
            "a Jacobian needs the size of its results or, if forward mode applies, of its arguments; "
            "fix it in the InputSpec"
        )
    may_map = not current_recorder().environment.is_lazy
    return [
        (may_map and _size([seed]) > _MAX_UNROLLED and _mapped(tape, seeds, seed))
        or _unrolled(tape, seeds, seed, results)
        for seed in seeds
    ]


def _blocks(tape: Tape, inputs: Sequence[Traced], outputs: Sequence[Traced]) -> list[list[Traced]]:
    def block(passes: Any, y: Traced, x: Traced) -> Traced:
        dtype = np.promote_types(x.dtype, np.complex64) if y.dtype.kind == "c" else x.dtype
        return reshaped(cast(passes, dtype), y.shape + x.shape)

    # A unit vector is real, so the passes must start from the real end.
    takes_complex, gives_complex = (any(x.dtype.kind == "c" for x in xs) for xs in (inputs, outputs))
    if takes_complex and gives_complex:
        raise TypeError(
            "a Jacobian of complex results by complex arguments needs four real numbers for each pair; "
            "pass or return the real and imaginary parts"
        )
    if gives_complex or (_size(inputs) < _size(outputs) and not takes_complex):
        with contextlib.nullcontext() if gives_complex else contextlib.suppress(NotLinear):
            columns: Any = _passes(tape.transposed(), inputs, outputs)
            return [
                [block(np.moveaxis(columns[j][i], 0, -1), y, x) for j, x in enumerate(inputs)]
                for i, y in enumerate(outputs)
            ]
    rows = _passes(tape, outputs, inputs)
    return [
        [block(conjugated(rows[i][j]), y, x) for j, x in enumerate(inputs)] for i, y in enumerate(outputs)
    ]


def jacobian_of(forward: ForwardPass) -> Any:
    """Nested as the results are and, within that, as the arguments are."""
    if not forward.outputs:
        raise TypeError("the function must return floating-point values to be differentiated")
    blocks = _blocks(forward.tape, forward.inputs, forward.outputs)
    return forward.results.fill(map(forward.arguments.fill, blocks))
