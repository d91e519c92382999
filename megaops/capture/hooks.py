"""What rewritten code calls. With no trace under way, each does just what Python would."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from megaops.capture import text
from megaops.capture.control import branches, loops
from megaops.capture.control.comprehensions import searched
from megaops.capture.control.forms import UNWANTED
from megaops.capture.control.turns import turns_of
from megaops.capture.libraries import real_library_value
from megaops.capture.proxies import real_of
from megaops.trace.array import Traced, check_has_identity
from megaops.trace.concrete import real_value
from megaops.trace.guarded_number import GuardedNumber
from megaops.trace.recorder import current_recorder


def _guarded(x: Any) -> GuardedNumber | None:
    return x._number if type(x) is Traced else GuardedNumber(current_recorder().environment.guards, x)


def same(a: Any, b: Any) -> Any:
    """A traced number is another object than the real one, which may be `True`, `np.nan` or a default."""
    if a is not b and a.__class__ is b.__class__ is np.ndarray:
        check_has_identity(a)
        check_has_identity(b)
    traced = [x for x in (a, b) if type(x) is Traced and x._kind is not np.ndarray]
    if a is b or not traced or a.__class__ is not b.__class__:
        return a is b or real_library_value(real_of(a)) is real_library_value(real_of(b))
    if a.__class__ in (bool, np.bool_):
        return bool(a) == bool(b)
    first, second = _guarded(a), _guarded(b)
    if first is None or second is None:
        # What comes from an array is a new object, but for the small ints that Python keeps one of.
        return a.__class__ is int and bool(a == b) and -5 <= real_value(traced[0], "`is`") <= 256
    outcome = first.value is second.value
    first.guards.expect_is(first.guards.call(operator.is_, first.locate(), second.locate()), outcome)
    return outcome


class _Singleton:
    """Equal to just what `is` its value, for a pattern."""

    __array_ufunc__ = None

    def __init__(self, value: bool) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return bool(same(other, self._value))

    __hash__ = object.__hash__


class Hooks:
    TRUE, FALSE = _Singleton(True), _Singleton(False)
    Traced = Traced
    same = staticmethod(same)
    real_class = staticmethod(real_of)
    field = text.Field
    join = staticmethod(text.join)
    percent = staticmethod(text.percent)
    UNWANTED = UNWANTED
    searched = staticmethod(searched)
    bound, branch, choose = (
        staticmethod(branches.bound),
        staticmethod(branches.branch),
        staticmethod(branches.choose),
    )
    loop, loop_over = staticmethod(loops.loop), staticmethod(loops.loop_over)
    negate, new_list, turns_of = (
        staticmethod(branches.negate),
        staticmethod(loops.new_list),
        staticmethod(turns_of),
    )

    @staticmethod
    def distinct(a: Any, b: Any) -> bool:
        return not same(a, b)

    @staticmethod
    def format_method(value: Any) -> Any:
        return functools.partial(text.made_by, str.format, value) if type(value) is str else value.format
