"""A number that is known in this call, and that the guards can work out in the next."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from megaops.trace.guards import Guards
from megaops.trace.refusals import refusal


class GuardedNumber:
    """A number's value in this call: in a register of the guards, or `function` of other numbers."""

    __slots__ = (
        "args",
        "differentiated",
        "function",
        "guards",
        "is_specialised",
        "keeps_changing",
        "register",
        "value",
    )

    def __init__(self, guards: Guards, value: Any, register: int | None = None) -> None:
        self.guards, self.value, self.register = guards, value, register
        self.function: Callable[..., Any] = operator.pos
        self.args: list[GuardedNumber] = []
        # A number that is being differentiated may be compared, but must not become a constant.
        self.is_specialised = self.differentiated = False
        # If so, it is an open length where a length is wanted.
        self.keeps_changing = False

    @staticmethod
    def of(function: Callable[..., Any], args: list[GuardedNumber], value: Any) -> GuardedNumber:
        """`value` is what the function gives in this call."""
        result = GuardedNumber(args[0].guards, value)
        result.function, result.args = function, args
        return result

    def alias(self, differentiated: bool) -> GuardedNumber:
        other = GuardedNumber.of(operator.pos, [self], self.value)
        other.differentiated = differentiated
        return other

    def expect(self, function: Callable[[Any], Any], outcome: Any) -> None:
        """Keys the cache on what the function makes of it."""
        self.guards.expect_equal(self.guards.call(function, self.locate()), outcome)

    def locate(self) -> int:
        pending = [self]
        while pending:
            top = pending[-1]
            missing = [arg for arg in top.args if arg.register is None]
            if top.register is None and missing:
                pending += missing
                continue
            if top.register is None:
                guards = top.guards
                registers = [arg.register for arg in top.args if arg.register is not None]
                top.register = (
                    guards.call(top.function, *registers) if registers else guards.constant(top.value)
                )
            pending.pop()
        assert self.register is not None
        return self.register

    def specialise(self) -> Any:
        if self.differentiated:
            raise refusal("this needs the value of a number that is being differentiated; use NumPy on it")
        if not self.is_specialised:
            self.guards.expect_equal(self.locate(), self.value)
            self.is_specialised = True
        return self.value
