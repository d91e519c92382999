"""Gradients on their way back, and how those that reach one variable are added up."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from megaops._opdef import Broadcast, OpDef, Reduce, Where
from megaops.core.dims import is_concrete
from megaops.trace.array import Traced, apply, cast, lengths_of, lift, shape_operand, variable_of, wrap


class Masked(NamedTuple):
    """A gradient that is zero where `mask` is false, whatever `value` holds there, NaN included."""

    value: Traced
    mask: Traced

    def dense(self) -> Traced:
        return apply(Where(), self.mask, self.value, np.zeros((), self.value.dtype))


class Added(NamedTuple):
    """A gradient that is zero but for a selection: `op(zeros, *operands)`, where `op` adds in place.

    It is added straight into the total, so reading a slice costs the slice on the way back too.
    """

    op: OpDef
    operands: tuple[Any, ...]


def filled_like(x: Traced, value: float, dtype: Any = None) -> Traced:
    filling = np.array(value, x.dtype if dtype is None else dtype)
    if not lengths_of(x):
        return wrap(variable_of(filling))
    return apply(Broadcast(), filling, shape_operand(x.shape))


def zeros_like(x: Traced) -> Traced:
    return filled_like(x, 0)


def _sum_like(gradient: Traced, x: Traced) -> Traced:
    """Undoes broadcasting, or spreads a gradient that does not vary along some axes."""
    found, wanted = lengths_of(gradient), lengths_of(x)
    if found == wanted:
        return gradient
    if not is_concrete(found + wanted) or np.broadcast_shapes(found, wanted) != found:
        gradient = gradient + filled_like(x, -0.0, gradient.dtype)
        if lengths_of(gradient) == wanted:
            return gradient
    return apply(Reduce("sum"), gradient, shape_operand(x.shape))


def fitted(gradient: Any, x: Traced) -> Traced | Masked | Added:
    """What a rule gave for `x`, in the shape and dtype of `x`."""
    if type(gradient) is Added:
        return gradient
    if type(gradient) is not Masked:
        return cast(_sum_like(gradient if type(gradient) is Traced else lift(gradient), x), x.dtype)
    value, mask = gradient
    if lengths_of(value) == lengths_of(x):
        return Masked(cast(value, x.dtype), mask)
    # An element that was broadcast is masked only where all of its copies are.
    reached: Any = _sum_like(cast(mask, np.float32), x) > 0
    return Masked(cast(_sum_like(gradient.dense(), x), x.dtype), reached)


def total(parts: list[Traced | Masked | Added], x: Traced) -> Traced | Masked:
    if len(parts) == 1 and type(parts[0]) is not Added:
        return parts[0]  # type: ignore[return-value]
    result: Any = None
    mask: Any = None
    for part in parts:
        if type(part) is Masked:
            mask = part.mask if mask is None or mask is part.mask else mask | part.mask
        if type(part) is not Added:
            term = part.dense() if type(part) is Masked else part
            result = term if result is None else result + term
    for part in parts:
        if type(part) is Added:
            result = apply(part.op, zeros_like(x) if result is None else result, *part.operands)
    return Masked(result, mask) if all(type(part) is Masked for part in parts) else result


def dense(gradient: Any) -> Any:
    return gradient.dense() if type(gradient) is Masked else gradient
