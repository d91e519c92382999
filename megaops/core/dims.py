"""Lengths, which may be open until a graph is called, and arithmetic on shapes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from numpy.exceptions import AxisError

MAX_RANK = 64

_symbols = itertools.count()


class Dim:
    """An open length: a whole number times a product of unknowns.

    Products are tracked so that reshaping (n, 28, 28) to (n, -1) finds 784. Other arithmetic gives a
    new unknown. `==` means "certainly equal", and there is no order.
    """

    __slots__ = ("factor", "origin", "symbols")

    def __init__(
        self, factor: int = 1, symbols: tuple[int, ...] = (), origin: tuple[Any, ...] | None = None
    ) -> None:
        """A new unknown's `origin` has a function or a slice, and the lengths that it was applied to."""
        self.factor, self.origin = factor, origin
        self.symbols = symbols or (next(_symbols),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and (self.factor, self.symbols) == (other.factor, other.symbols)

    def __hash__(self) -> int:
        return hash((self.factor, self.symbols))

    def __repr__(self) -> str:
        return "None"

    def __mul__(self, other: Length) -> Length:
        if isinstance(other, Dim):
            return Dim(self.factor * other.factor, tuple(sorted(self.symbols + other.symbols)))
        return Dim(self.factor * other, self.symbols) if other else 0

    def __floordiv__(self, other: Length) -> Length:
        factor, divisors = (other.factor, other.symbols) if isinstance(other, Dim) else (other, ())
        left = list(self.symbols)
        for symbol in divisors:
            if symbol not in left:
                return Dim()
            left.remove(symbol)
        if not factor or self.factor % factor:
            return Dim()
        return Dim(self.factor // factor, tuple(left)) if left else self.factor // factor

    def __add__(self, other: Length) -> Length:
        return self if other == 0 else Dim()

    def _unknown(self, other: Length) -> Length:
        return Dim()

    __rmul__ = __mul__
    __radd__ = __sub__ = __add__
    __rsub__ = __rfloordiv__ = __mod__ = __rmod__ = _unknown


# An int or a Dim. Nearly all code sees only ints, so the union would cost a cast on every line.
Length: TypeAlias = Any
Shape: TypeAlias = tuple[Length, ...]


def size_of(shape: Iterable[Length]) -> Length:
    return math.prod(shape)


def is_concrete(lengths: Iterable[Length]) -> bool:
    return Dim not in map(type, lengths)


def open_as_none(shape: Shape) -> tuple[int | None, ...]:
    """The shape as an InputSpec spells it."""
    return tuple(None if isinstance(n, Dim) else n for n in shape)


def none_as_open(shape: Iterable[int | None]) -> Shape:
    return tuple(Dim() if n is None else n for n in shape)


def may_equal(a: Length, b: Length) -> bool:
    return a == b or isinstance(a, Dim) or isinstance(b, Dim)


def unify(a: Shape, b: Shape) -> Shape | None:
    """The most that is known of a shape that is both `a` and `b`, or None if there is no such shape."""
    if len(a) != len(b) or not all(map(may_equal, a, b)):
        return None
    return tuple(n if isinstance(m, Dim) and not isinstance(n, Dim) else m for m, n in zip(a, b, strict=True))


def joined_length(a: Length, b: Length) -> Length:
    return a + b if is_concrete((a, b)) or 0 in (a, b) else Dim(origin=(operator.add, a, b))


def _broadcast_length(m: int, n: int) -> int:
    return n if m == 1 else m


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result:
            result = shape
        elif shape and shape != result:
            merged = []
            for m, n in itertools.zip_longest(reversed(result), reversed(shape), fillvalue=1):
                if m == n or n == 1:
                    merged.append(m)
                elif m == 1:
                    merged.append(n)
                elif isinstance(m, Dim):
                    merged.append(Dim(origin=(_broadcast_length, m, n)) if isinstance(n, Dim) else n)
                elif isinstance(n, Dim):
                    merged.append(m)
                else:
                    raise ValueError(f"shapes {', '.join(map(str, shapes))} do not broadcast together")
            result = tuple(reversed(merged))
    return result


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for an array of rank {rank}")
    return axis % rank


def check_shape(shape: Shape) -> None:
    """Refuses a shape that no array can have."""
    if len(shape) > MAX_RANK:
        raise ValueError(f"an array has at most {MAX_RANK} axes, not {len(shape)}")
    known = [n for n in shape if not isinstance(n, Dim)]
    if known and min(known) < 0:
        raise ValueError(f"lengths must not be negative, but the shape is {shape}")
    if math.prod(filter(None, known)) >= 1 << 59:
        raise ValueError(f"an array of shape {shape} is too big")


def contiguous_strides(shape: Shape) -> tuple[int, ...]:
    """The strides of C order, in elements, with 0 for an axis of length 1."""
    strides, step = [], 1
    for n in reversed(shape):
        strides.append(step if n != 1 else 0)
        step *= n
    return tuple(reversed(strides))


def may_fit(shape: Sequence[Length | None], wanted: Sequence[Length | None]) -> bool:
    """Whether they agree in rank, and in each length that neither leaves open, as a Dim or as None."""
    return len(shape) == len(wanted) and all(
        m == n or any(length is None or isinstance(length, Dim) for length in (m, n))
        for m, n in zip(shape, wanted, strict=True)
    )
