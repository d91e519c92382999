"""Gradients on their way back, and how those that reach one variable are added up.

An element that the result does not use must pass back zero, even through a step whose derivative is infinite
there. A zero that merely comes out of the arithmetic must not, since the true value is then open. So a
gradient may say which elements are *used*: by a mask beside it, or by *marks* in the array itself.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megaops._opdef import (
    Broadcast,
    Identity,
    IncrSubtensor,
    IsUsed,
    OpDef,
    PythonArithmetic,
    Reduce,
    SetSubtensor,
    Where,
)
from megaops.core import placeholder
from megaops.core.dims import is_concrete
from megaops.trace.array import Traced, apply, cast, lengths_of, lift, shape_operand, variable_of, wrap
from megaops.trace.recorder import current_recorder
from megaops.trace.scopes import Variable

# Adding it changes no number, not even the other zero. So sums and rearrangements carry marks for nothing.
UNUSED = -0.0


class Marked(NamedTuple):
    """A gradient that is `UNUSED` at the elements that are not used, and nowhere else."""

    value: Traced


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
    # The first may be `Marked`.
    operands: tuple[Any, ...]


class Cleared(NamedTuple):
    """The gradient `whole`, but for the selection that `op` writes to.

    What is added there takes its place.
    """

    op: SetSubtensor
    whole: Traced | Marked
    bounds: tuple[Traced, ...]

    def is_filled_by(self, part: Any) -> bool:
        if type(part) is not Added or type(part.op) is not IncrSubtensor or part.op.items != self.op.items:
            return False
        return [*map(variable_of, part.operands[1:])] == [*map(variable_of, self.bounds)]


class InView(NamedTuple):
    """Parts that are added to a view. They go through it, so they too cost only what they touch."""

    read: Callable[[Traced], Traced]
    write: Callable[[Traced, Traced], Traced]
    parts: Sequence[Any]


Part: TypeAlias = Traced | Masked | Marked | Added | Cleared | InView


def dense(gradient: Any) -> Any:
    if type(gradient) is Masked:
        return gradient.dense()
    return gradient.value if type(gradient) is Marked else gradient


def conjugated(gradient: Any) -> Any:
    """Between the tape's convention and the user's."""
    return np.conjugate(gradient) if gradient is not None and np.iscomplexobj(gradient) else gradient


def with_marks(gradient: Traced | Masked | Marked) -> Traced:
    """Adding 0.0 turns a zero that only happens to be negative into the other."""
    if isinstance(gradient, Marked):
        return gradient.value
    if isinstance(gradient, Masked):
        return apply(Where(), gradient.mask, gradient.value + 0.0, np.array(UNUSED, gradient.value.dtype))
    return gradient + 0.0


def as_masked(gradient: Any) -> Any:
    return Masked(gradient.value, apply(IsUsed(), gradient.value)) if type(gradient) is Marked else gradient


def fresh_variable(x: Any) -> Variable:
    """The same value as a variable of its own, so that other uses of `x` are not differentiated."""
    variable = variable_of(x)
    op = PythonArithmetic(np.positive) if variable.node.weak else Identity()
    return current_recorder().emit(op, [variable])[0]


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


def fitted(gradient: Any, x: Traced) -> Part:
    """What a rule gave for `x`, in the shape and dtype of `x`."""
    if type(gradient) in (Added, Cleared, InView):
        return gradient
    if type(gradient) is Marked and lengths_of(gradient.value) == lengths_of(x):
        return Marked(cast(gradient.value, x.dtype))
    if type(gradient := as_masked(gradient)) is not Masked:
        return cast(_sum_like(gradient if type(gradient) is Traced else lift(gradient), x), x.dtype)
    value, mask = gradient
    if lengths_of(value) == lengths_of(x):
        return Masked(cast(value, x.dtype), mask)
    # An element that was broadcast is masked only where all of its copies are.
    reached: Any = _sum_like(cast(mask, np.float32), x) > 0
    return Masked(cast(_sum_like(gradient.dense(), x), x.dtype), reached)


def retyped(gradient: Any, x: Traced) -> Any:
    """For None, or a gradient that is sure to have the lengths of `x`, even where those are open."""
    if gradient is None or lengths_of(gradient) == lengths_of(x) or not lengths_of(x):
        return gradient
    node = placeholder(lengths_of(x), gradient.dtype)
    return wrap(current_recorder().add_step(Identity(), [variable_of(gradient)], [node])[0])


def is_sparse(parts: Sequence[Part]) -> bool:
    return all(type(part) in (Added, InView) for part in parts)


def add_part(parts: list[Part], part: Any) -> None:
    for position, other in enumerate(parts):
        if type(other) is Cleared and other.is_filled_by(part):
            pair, bounds = (other.whole, part.operands[0]), part.operands[1:]
            if Marked in map(type, pair):
                parts[position] = Marked(apply(other.op, *map(with_marks, pair), *bounds))
            else:
                parts[position] = apply(other.op, *pair, *bounds)
            return
    parts.append(part)


def _with_sparse(result: Traced, parts: Sequence[Part], as_array: Callable[[Any], Traced]) -> Traced:
    # Views of views nest deeper than Python lets a function call itself.
    outer: list[tuple[InView, Traced, Iterator[Part]]] = []
    rest = iter(parts)
    while (part := next(rest, None)) is not None or outer:
        if type(part) is Added:
            result = apply(part.op, result, as_array(part.operands[0]), *part.operands[1:])
        elif type(part) is InView:
            outer.append((part, result, rest))
            result, rest = part.read(result), iter(part.parts)
        elif part is None:
            view, whole, rest = outer.pop()
            result = view.write(whole, result)
    return result


def _sum_of_masked(terms: Sequence[Masked]) -> Masked:
    if all(term.mask is terms[0].mask for term in terms):
        return Masked(functools.reduce(operator.add, (term.value for term in terms)), terms[0].mask)
    masks = {id(term.mask): term.mask for term in terms}.values()
    return Masked(functools.reduce(operator.add, map(dense, terms)), functools.reduce(operator.or_, masks))


def total(parts: Sequence[Part], x: Traced, may_mark: bool) -> Traced | Masked | Marked:
    """There may be no parts."""
    if parts and all(type(part) is Masked for part in parts):
        return _sum_of_masked(parts)  # type: ignore[arg-type]
    marks = may_mark and Traced not in map(type, parts)
    as_array: Any = with_marks if marks else dense
    zero = UNUSED if marks else 0.0
    terms = [
        apply(part.op, as_array(part.whole), zero, *part.bounds) if type(part) is Cleared else as_array(part)
        for part in parts
        if not is_sparse([part])
    ]
    summed = functools.reduce(operator.add, terms) if terms else filled_like(x, zero)
    summed = _with_sparse(summed, parts, as_array)
    return Marked(summed) if marks else summed
