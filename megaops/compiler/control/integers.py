"""Arithmetic on indices and lengths. It keeps a range for each, by which most checks and clamps fold away."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from megaops.compiler.control.affine import Affine, Int, wrapped
from megaops.compiler.control.code import ZERO, Code
from megaops.core.node import Fault

LEAST, MOST = -(1 << 63), (1 << 63) - 1
# No array is longer, and no loop gets further.
LONGEST = 1 << 59


class Integers(Code):
    def __init__(self) -> None:
        super().__init__()
        self._forms: dict[int, Affine] = {}
        self._ranges: dict[int, tuple[int, int]] = {}
        # By register, what it is whenever it is positive.
        self._if_positive: dict[int, Int] = {}
        # By a loop's counter, the most that it can be.
        self._last_turns: dict[int, Affine] = {}

    def integer(self, register: int) -> Int:
        if register in self.constants:
            return wrapped(self.constants[register])
        return self._forms.get(register) or Affine(((register, 1),))

    def register(self, x: Int) -> int:
        if type(x) is not Affine:
            return self.word(x)
        if x.constant == 0 and len(x.terms) == 1 and x.terms[0][1] == 1:
            return x.terms[0][0]
        *earlier, (last, factor) = x.terms
        rest = self.register(Affine.of(dict(earlier), x.constant))
        if abs(factor) == 1:
            result = self.compute("ADD_I8" if factor == 1 else "SUBTRACT_I8", rest, last)
        else:
            result = self.compute("MULTIPLY_ADD_I8", last, self.word(factor), rest)
        self._forms[result] = x
        return result

    def _exact_range(self, x: Int) -> tuple[int, int]:
        if type(x) is not Affine:
            return x, x
        low = high = x.constant
        for register, factor in x.terms:
            ends = [factor * end for end in self._ranges.get(register, (LEAST, MOST))]
            low, high = low + min(ends), high + max(ends)
        return self._bounded_by_turns(x, low, high) if self._last_turns else (low, high)

    def _bounded_by_turns(self, x: Affine, low: int, high: int) -> tuple[int, int]:
        """A triangular loop's counter is bounded by the other terms of an index."""
        for register, factor in reversed(x.terms):
            if (last := self._last_turns.get(register)) is not None:
                ends = self._exact_range(x + (last - Affine(((register, 1),))) * factor)
                return (low, min(high, ends[1])) if factor > 0 else (max(low, ends[0]), high)
        return low, high

    def range_of(self, x: Int) -> tuple[int, int]:
        low, high = self._exact_range(x)
        return (low, high) if LEAST <= low and high <= MOST else (LEAST, MOST)

    def within(self, register: int, low: int, high: int) -> Int:
        """The value of a register that never holds one outside this range."""
        if LEAST <= low and high <= MOST:
            self._ranges[register] = low, high
        return Affine(((register, 1),))

    def _computed(self, name: str, operands: tuple[Int, ...], low: int, high: int) -> Int:
        return self.within(self.compute(name, *map(self.register, operands)), low, high)

    def settled(self, x: Int) -> Int:
        """In a register from here on, so that a loop further in does not work it out again."""
        if type(x) is not Affine or len(x.terms) == 1:
            return x
        return self.within(self.register(x), *self.range_of(x))

    def _gap(self, a: Int, b: Int) -> tuple[int, int]:
        """The range of `a - b`."""
        (a_low, a_high), (b_low, b_high) = self.range_of(a), self.range_of(b)
        if max(map(abs, (a_low, a_high, b_low, b_high))) < 1 << 61:
            low, high = self._exact_range(a - b)
            return max(low, a_low - b_high), min(high, a_high - b_low)
        return (0, 0) if a == b else (a_low - b_high, a_high - b_low)

    def less(self, a: Int, b: Int) -> Int:
        low, high = self._gap(a, b)
        return 1 if high < 0 else 0 if low >= 0 else self._computed("LESS_I8", (a, b), 0, 1)

    def less_equal(self, a: Int, b: Int) -> Int:
        low, high = self._gap(a, b)
        return 1 if high <= 0 else 0 if low > 0 else self._computed("LESS_EQUAL_I8", (a, b), 0, 1)

    def equal(self, a: Int, b: Int) -> Int:
        low, high = self._gap(a, b)
        return 1 if low == high == 0 else self._computed("EQUAL_I8", (a, b), 0, 1) if low <= 0 <= high else 0

    def not_equal(self, a: Int, b: Int) -> Int:
        low, high = self._gap(a, b)
        return (
            0 if low == high == 0 else self._computed("NOT_EQUAL_I8", (a, b), 0, 1) if low <= 0 <= high else 1
        )

    def both(self, a: Int, b: Int) -> Int:
        return (
            self.times(a, b) if int in (type(a), type(b)) else self._computed("BITWISE_AND_I8", (a, b), 0, 1)
        )

    def either(self, a: Int, b: Int) -> Int:
        if int in (type(a), type(b)):
            return 1 if 1 in (a, b) else a + b
        return self._computed("BITWISE_OR_I8", (a, b), 0, 1)

    def select(self, condition: Int, a: Int, b: Int) -> Int:
        if type(condition) is int or a == b:
            return b if condition == 0 else a
        ends = (*self.range_of(a), *self.range_of(b))
        return self._computed("SELECT", (condition, a, b), min(ends), max(ends))

    def minimum(self, a: Int, b: Int) -> Int:
        low, high = self._gap(a, b)
        if high <= 0 or low >= 0:
            return a if high <= 0 else b
        return self._computed("MINIMUM_I8", (a, b), *map(min, self.range_of(a), self.range_of(b)))

    def maximum(self, a: Int, b: Int) -> Int:
        low, high = self._gap(a, b)
        if high <= 0 or low >= 0:
            return b if high <= 0 else a
        result = self._computed("MAXIMUM_I8", (a, b), *map(max, self.range_of(a), self.range_of(b)))
        if 0 in (a, b):
            self._if_positive[self.register(result)] = a + b
        return result

    def _product_range(self, a: Int, b: Int) -> tuple[int, int]:
        ends = [x * y for x in self.range_of(a) for y in self.range_of(b)]
        return min(ends), max(ends)

    def times(self, a: Int, b: Int) -> Int:
        if type(a) is Affine and type(b) is Affine:
            return self._computed("MULTIPLY_I8", (a, b), *self._product_range(a, b))
        return a * b

    def floor_divide(self, a: Int, b: Int) -> Int:
        if type(b) is int and (abs(b) <= 1 or type(a) is int):
            return a * b if abs(b) <= 1 else a // b
        ends = [end // b for end in self.range_of(a)] if type(b) is int else [LEAST, MOST]
        return self._computed("FLOOR_DIVIDE_I8", (a, b), min(ends), max(ends))

    def remainder(self, a: Int, b: Int) -> Int:
        (a_low, a_high), (b_low, b_high) = self.range_of(a), self.range_of(b)
        if 0 <= a_low and a_high < b_low:
            return a
        return self._computed("REMAINDER_I8", (a, b), min(b_low + 1, 0), max(b_high - 1, 0))

    def exactly(self, name: str, a: Int, b: Int, fault: Fault) -> Int:
        """ADD, SUBTRACT or MULTIPLY, which fails where an int64 would wrap."""
        if name == "MULTIPLY":
            low, high = self._product_range(a, b)
        else:
            (a_low, a_high), (b_low, b_high) = self.range_of(a), self.range_of(b)
            low, high = (a_low + b_low, a_high + b_high) if name == "ADD" else self._gap(a, b)
        if LEAST <= low and high <= MOST:
            return self.times(a, b) if name == "MULTIPLY" else a + b if name == "ADD" else a - b
        result = self.compute(f"{name}_EXACT", self.register(a), self.register(b), fault)
        return self.within(result, max(low, LEAST), min(high, MOST))

    def check(self, condition: Int, fault: Fault, value: Int = 0, limit: Int = 0) -> None:
        key = "CHECK", condition
        if condition != 1 and not self.recall(key):
            self.emit("CHECK", *map(self.register, (condition, value, limit)), fault)
            self.remember(key, True)

    def wrap(self, index: Int, length: Int, axis: int) -> Int:
        """An index that may count from the end, as one that does not."""
        for candidate in (index, index + length) if self.range_of(index)[1] < 0 else (index,):
            if self.range_of(candidate)[0] >= 0 and self._gap(candidate, length)[1] < 0:
                return candidate
        fault = Fault(IndexError, f"index {{value}} is out of bounds for axis {axis} with size {{limit}}")
        result = self.compute("WRAP", self.register(index), self.register(length), fault)
        return self.within(result, 0, max(self.range_of(length)[1] - 1, 0))

    def counter_for(self, count: Int) -> Int:
        """A new counter, set to 0. A negative count is no limit."""
        low, high = self.range_of(count)
        self.move(register := self.fresh(), ZERO)
        if type(count) is Affine and low >= 0:
            most = self._if_positive.get(self.register(count), count)
            if max(map(abs, self._exact_range(most))) < 1 << 32:
                self._last_turns[register] = most - 1
        return self.within(register, 0, max(min(high, LONGEST) - 1, 0) if low >= 0 else LONGEST)

    @contextlib.contextmanager
    def counting(self, count: Int) -> Iterator[Int]:
        """What is written inside is run for each value of the counter. `count` is not negative."""
        if count == 1:
            yield 0
            return
        counter, limit = self.counter_for(self.maximum(count, 0)), self.register(count)
        with contextlib.nullcontext() if self.range_of(count)[0] > 0 else self.only_if(limit), self.scope():
            top = self.begin_loop()
            yield counter
            self.emit("NEXT", top, self.register(counter), limit)
