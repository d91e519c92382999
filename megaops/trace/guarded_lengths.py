"""What the guards can work out of the lengths that opened by themselves.

A condition on such lengths is decided while tracing, as it was before they opened, and the cache is keyed on
its outcome. A compiled branch would make its two sides agree in type, which the function might notice.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from megaops.core import Dim, Length, Shape
from megaops.trace.guarded_number import GuardedNumber
from megaops.trace.guards import Guards, Source
from megaops.trace.refusals import users_line

# More than this, and the line is in a loop, which is better rolled.
_DECISIONS_FOR_A_LINE = 4
_ENDLESS = 1 << 62


def _length_of_axis(axis: int, array: Any) -> int:
    return int(array.shape[axis])


def _length_of_slice(item: slice, length: int) -> int:
    return len(range(length)[item])


class GuardedLengths:
    def __init__(self) -> None:
        self._by_symbol: dict[int, GuardedNumber] = {}
        # By the number of a variable.
        self.of_variables: dict[int, GuardedNumber] = {}
        self._decisions = collections.Counter[Any]()

    def __bool__(self) -> bool:
        return bool(self._by_symbol)

    def add_array(self, guards: Guards, source: Source, lengths: Shape) -> None:
        array = GuardedNumber(guards, source.value, source.register)
        for axis, n in enumerate(lengths):
            if isinstance(n, Dim) and (found := derived(functools.partial(_length_of_axis, axis), [array])):
                self._by_symbol[n.symbols[0]] = found

    def is_long(self, n: Length) -> bool:
        """Whether it is an open length that the guards keep from being 0 or 1."""
        return isinstance(n, Dim) and all(symbol in self._by_symbol for symbol in n.symbols)

    def of_length(self, n: Length, depth: int = 8) -> GuardedNumber | int | None:
        if not isinstance(n, Dim):
            return int(n)
        if self.is_long(n):
            product: Any = n.factor
            for symbol in n.symbols:
                factor = self._by_symbol[symbol]
                product = factor if product == 1 else derived(operator.mul, [product, factor])
            return product
        if n.origin is None or not depth:
            return None
        how, *operands = n.origin
        numbers = [self.of_length(operand, depth - 1) for operand in operands]
        if type(how) is not slice:
            return derived(how, numbers)
        found = derived(functools.partial(_length_of_slice, how), numbers)
        # The first few elements of a longer array are as many in each call.
        is_full = found is not None and found.value == _length_of_slice(how, _ENDLESS)
        return found.specialise() if found and is_full else found

    def decide(self, number: GuardedNumber) -> bool | None:
        self._decisions[line := users_line()] += 1
        if self._decisions[line] > _DECISIONS_FOR_A_LINE:
            return None
        number.expect(bool, outcome := bool(number.value))
        return outcome


def derived(function: Callable[..., Any], operands: Sequence[Any]) -> GuardedNumber | None:
    """Of guarded numbers and plain ones. None if one is missing, or if the function fails on them."""
    guarded = [x for x in operands if type(x) is GuardedNumber]
    if not guarded or any(x is None for x in operands):
        return None
    guards = guarded[0].guards
    args = [x if type(x) is GuardedNumber else GuardedNumber(guards, x) for x in operands]
    try:
        return GuardedNumber.of(function, args, function(*(x.value for x in args)))
    except (ArithmeticError, TypeError, ValueError):
        return None
