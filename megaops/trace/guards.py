"""Writes down what a trace read from outside, as a short program that the extension runs on each call.

The program fetches values into registers, starting from the arguments, and tests them. For
`lambda x: x * scale` it is: fetch argument 0; expect a float32 array of shape (3,); fetch the global
`scale`; expect 0.5. A trace serves a call if all of its tests pass, and its inputs are registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops._native import MISSING, GuardCode
from megaops.python_ops.snapshot import contents_of

POSITIONAL, KEYWORDS, INSTANCE = range(3)


class Source(NamedTuple):
    """A value from outside, and the register in which the guards will have it on a later call."""

    value: Any
    register: int
    name: str
    # Its place among the arguments, if only containers lead to it.
    path: tuple[Any, ...] | None = None
    # Whether it was reached from an argument, and whether by way of an attribute of an object.
    from_call: bool = False
    in_object: bool = False
    # Whether a library works it out, so that each fetch may give another object.
    is_derived: bool = False

    @property
    def may_be_written(self) -> bool:
        return self.from_call or self.in_object

    def converted(self, convert: Callable[[Any], Any], guards: Guards) -> Source:
        return self._replace(value=convert(self.value), register=guards.call(convert, self.register))


class Guard(NamedTuple):
    """One instruction. `first` and `second` are registers, or -1. ext/guards.pxi has each code's meaning."""

    code: GuardCode
    first: int
    second: int = -1
    key: Any = None
    detail: Any = None

    @property
    def is_fetch(self) -> bool:
        return self.code <= GuardCode.FETCH_CALL

    @property
    def registers_read(self) -> tuple[int, ...]:
        if self.code in (GuardCode.FETCH_CONSTANT, GuardCode.FETCH_GLOBAL, GuardCode.FETCH_CELL):
            return ()
        has_second = self.code in (GuardCode.FETCH_CALL, GuardCode.EXPECT_SAME) and self.second >= 0
        return (self.first, self.second) if has_second else (self.first,)

    def fetch(self, *operands: Any) -> Any:
        """What the extension would fetch, given the values of `registers_read`."""
        if self.code == GuardCode.FETCH_CONSTANT:
            return self.key
        if self.code == GuardCode.FETCH_GLOBAL:
            return self.detail.get(self.key, MISSING)
        if self.code == GuardCode.FETCH_CELL:
            return contents_of(self.key)
        if self.code == GuardCode.FETCH_ATTRIBUTE:
            return getattr(operands[0], self.key, MISSING)
        return operands[0][self.key] if self.code == GuardCode.FETCH_ITEM else self.key(*operands)


def fits_in_a_graph(number: Any) -> bool:
    return type(number) is not int or abs(number) < 1 << 62


def overlap(array: Any, other: Any) -> bool:
    """Whether two arrays may share memory."""
    try:
        return np.shares_memory(array, other, max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class Guards:
    def __init__(self) -> None:
        self.program: list[Guard] = []
        # What each register is called in messages.
        self.names = ["the arguments", "the keyword arguments", "self"]
        self._distinct: dict[int, int] = {}

    def _fetch(
        self,
        name: str,
        code: GuardCode,
        first: int = 0,
        second: int = -1,
        key: Any = None,
        detail: Any = None,
    ) -> int:
        self.program.append(Guard(code, first, second, key, detail))
        self.names.append(name)
        return len(self.names) - 1

    def constant(self, value: Any, name: str = "a constant") -> int:
        return self._fetch(name, GuardCode.FETCH_CONSTANT, key=value)

    def attribute(self, owner: int, attribute: str, name: str) -> int:
        return self._fetch(name, GuardCode.FETCH_ATTRIBUTE, owner, key=attribute)

    def item(self, container: int, key: Any, name: str) -> int:
        return self._fetch(name, GuardCode.FETCH_ITEM, container, key=key)

    def global_variable(self, namespace: dict[str, Any], name: str) -> int:
        return self._fetch(name, GuardCode.FETCH_GLOBAL, key=name, detail=namespace)

    def cell(self, cell: Any, name: str) -> int:
        return self._fetch(name, GuardCode.FETCH_CELL, key=cell)

    def call(self, function: Callable[..., Any], first: int, second: int = -1) -> int:
        name = self.names[second if self.names[first] == "a constant" and second >= 0 else first]
        return self._fetch(name, GuardCode.FETCH_CALL, first, second, function)

    def _expect(
        self, code: GuardCode, first: int, key: Any = None, detail: Any = None, second: int = -1
    ) -> None:
        self.program.append(Guard(code, first, second, key, detail))

    def expect_is(self, register: int, value: Any) -> None:
        last = self.program[-1] if self.program and register == len(self.names) - 1 else None
        if not (last and last.code == GuardCode.FETCH_CONSTANT and last.key is value):
            self._expect(GuardCode.EXPECT_IS, register, value)

    def expect_type(self, register: int, kind: type) -> None:
        self._expect(GuardCode.EXPECT_TYPE, register, kind)

    def expect_equal(self, register: int, value: Any) -> None:
        self._expect(GuardCode.EXPECT_EQUAL, register, value)

    def expect_length(self, register: int, length: int) -> None:
        self._expect(GuardCode.EXPECT_LENGTH, register, second=length)

    def expect_keys(self, register: int, keys: tuple[Any, ...]) -> None:
        self._expect(GuardCode.EXPECT_KEYS, register, keys)

    def expect_array(self, register: int, dtype: Any, shape: tuple[int | None, ...], least: int = 0) -> None:
        """`least` is for the open lengths."""
        self._expect(GuardCode.EXPECT_ARRAY, register, dtype, shape, least)

    def expect_number(self, register: int, kind: type) -> None:
        self._expect(GuardCode.EXPECT_NUMBER, register, kind)

    def expect_same(self, register: int, other: int) -> None:
        self._expect(GuardCode.EXPECT_SAME, register, second=other)

    def expect_true(self, test: Callable[[Any], bool], subject: Any, name: str) -> None:
        self.expect_is(self._fetch(name, GuardCode.FETCH_CALL, self.constant(subject), key=test), True)

    def note_distinct(self, source: Source) -> None:
        """Says that the trace takes this object to be none of the others so noted."""
        self._distinct.setdefault(id(source.value), source.register)

    def finish(self) -> tuple[Any, ...]:
        registers = tuple(self._distinct.values())
        if len(registers) > 1:
            self._expect(GuardCode.EXPECT_DISTINCT, registers[0], registers)
        return tuple(map(tuple, self.program))

    def fetches(self) -> dict[int, Guard]:
        """The guard that fills each register."""
        return dict(enumerate((guard for guard in self.program if guard.is_fetch), INSTANCE + 1))

    def fetch_from(self, instance: Any, register: int) -> Any:
        """What a register that is reached from the instance alone would hold now."""
        if register == INSTANCE:
            return instance
        guard = self.fetches()[register]
        return guard.fetch(*(self.fetch_from(instance, parent) for parent in guard.registers_read))

    def expect_apart(self, registers: Sequence[int], written: int) -> None:
        """That the first so many of these arrays can be written to, and share no memory with any."""
        self._expect(GuardCode.EXPECT_APART, registers[0], tuple(registers), overlap, written)

    def explain(self, position: int) -> str:
        """Why the guard at `position` rejected a call."""
        code, register, *_ = self.program[position]
        name = self.names[register]
        if code == GuardCode.EXPECT_ARRAY:
            return f"the shape or dtype of `{name}` changes, and the trace depends on it"
        if code == GuardCode.EXPECT_EQUAL:
            return f"the value of `{name}` changes, and the trace depends on it"
        if code in (GuardCode.EXPECT_SAME, GuardCode.EXPECT_DISTINCT, GuardCode.EXPECT_APART):
            return "which arguments are the same object changes"
        return f"`{name}` changes"
