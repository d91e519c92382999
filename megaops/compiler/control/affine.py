"""Integers that are only known at run time, as a constant plus multiples of registers."""

from __future__ import annotations

from typing import Any, TypeAlias

# An int or an Affine. Nearly all arithmetic on the two is alike, so the union would cost a cast on every
# line.
Int: TypeAlias = Any


def wrapped(number: int) -> int:
    """As an int64 would hold it."""
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


class Affine:
    """`terms` has (register, factor) pairs, in order. `==` means "certainly equal"."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: tuple[tuple[int, int], ...], constant: int = 0) -> None:
        self.terms, self.constant = terms, constant

    @staticmethod
    def of(factors: dict[int, int], constant: int) -> Int:
        terms = tuple((register, wrapped(n)) for register, n in sorted(factors.items()) if wrapped(n))
        return Affine(terms, wrapped(constant)) if terms else wrapped(constant)

    def __add__(self, other: Int) -> Int:
        if type(other) is not Affine:
            return Affine(self.terms, wrapped(self.constant + other))
        factors = dict(self.terms)
        for register, factor in other.terms:
            factors[register] = factors.get(register, 0) + factor
        return Affine.of(factors, self.constant + other.constant)

    def __mul__(self, factor: int) -> Int:
        return Affine.of({register: n * factor for register, n in self.terms}, self.constant * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Int:
        return self * -1

    def __sub__(self, other: Int) -> Int:
        return self + -other

    def __rsub__(self, other: Int) -> Int:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return type(other) is Affine and (self.terms, self.constant) == (other.terms, other.constant)

    def __hash__(self) -> int:
        return hash((self.terms, self.constant))

    def __repr__(self) -> str:
        return "None"


def is_fixed(numbers: Any) -> bool:
    return Affine not in map(type, numbers)
