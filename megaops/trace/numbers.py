"""Python numbers that are inputs of a trace.

Arithmetic on them is recorded, and is also done on the spot. So each one knows its value in this call
and can tell the guards how to find it in the next: `if dt > 0` then keys the cache on the outcome of
the comparison, `range(n)` on `n`, and `x * dt` on nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops._opdef import PythonArithmetic
from megaops.trace.array import (
    Storage,
    Traced,
    apply,
    cast,
    is_python_number,
    known_array,
    require,
    variable_of,
)
from megaops.trace.concrete import made_real, real_value
from megaops.trace.guarded_lengths import derived
from megaops.trace.guarded_number import GuardedNumber
from megaops.trace.guards import Source, fits_in_a_graph
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal

# Where Python's result is always of the one type, and never an exception.
_TOTAL_ON_FLOATS = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos, operator.abs)
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_ARITHMETIC = (*_TOTAL_ON_FLOATS, operator.truediv, operator.floordiv, operator.mod, operator.pow)
_WIDEST = {"i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}


def as_python_number(x: Any) -> Traced:
    """A traced scalar as the bool, int, float or complex that `.item()` would give."""
    if x.dtype.kind == "b":
        current_recorder().makes_bools = True
        return Traced(Storage(variable_of(x)), bool)
    # A uint64 stays one, for the op to check that it fits.
    dtype = x.dtype if x.dtype == np.uint64 else _WIDEST[x.dtype.kind]
    return apply(PythonArithmetic(np.positive), cast(x, dtype))


def as_python_int(x: Traced) -> Traced | int:
    """`operator.index` of an integer scalar. One from outside stays free to take other values."""
    guarded = free_number(x)
    if known_array(x) is not None or (x._number is not None and (guarded is None or x.dtype == np.uint64)):
        return operator.index(x)
    result = as_python_number(x)
    if guarded is not None:
        result._number = GuardedNumber.of(int, [guarded], operator.index(guarded.value))
        result._number.keeps_changing = guarded.keeps_changing
    return result


def _type_of(number: Any) -> type:
    return number._kind if type(number) is Traced else type(number)


def _power(base: Any, exponent: Any) -> Traced:
    """Where Python would give another type than is traced, this raises OverflowError, as for a large int."""
    kinds = {_type_of(base), _type_of(exponent)}
    if type(exponent) is int and exponent < 0 and kinds <= {int, bool}:
        base, kinds = base * 1.0, {float}
    if kinds <= {int, bool}:
        if type(exponent) is Traced:
            exponent = require(
                exponent, exponent >= 0, OverflowError, "an int to a negative power is a float"
            )
        return apply(PythonArithmetic(np.power), base, exponent)
    result = apply(PythonArithmetic(np.power), base, exponent)
    if complex not in kinds:
        valid = np.not_equal(base, 0) | ~np.less(exponent, 0)
        result = require(result, valid, ZeroDivisionError, "0.0 cannot be raised to a negative power")
    in_range = np.isfinite(result) | ~(np.isfinite(base) & np.isfinite(exponent))
    return as_python_number(require(result, in_range, OverflowError, "the power is too large, or not real"))


def _arithmetic_on_data(ufunc: np.ufunc, *operands: Any) -> Traced:
    """For numbers that come from arrays or from open lengths, so that only the program has their values."""
    kinds = set(map(_type_of, operands))
    if kinds <= {int, bool} and not all(map(fits_in_a_graph, operands)):
        raise refusal("a traced int cannot be combined with one of more than 62 bits")
    if kinds == {bool} and ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        return as_python_number(ufunc(*operands))
    if ufunc is np.power:
        return _power(*operands)
    result = apply(PythonArithmetic(ufunc), *operands)
    return as_python_number(result) if result._kind is np.generic else result


def python_arithmetic(function: Callable[..., Any], ufunc: np.ufunc, *operands: Any) -> Any:
    """An operator on Python numbers, of which some are traced."""
    traced = [x for x in operands if type(x) is Traced]
    if any(known_array(x) is None and x._number is None for x in traced):
        result, lengths = _arithmetic_on_data(ufunc, *operands), current_recorder().guarded_lengths
        if (
            lengths
            and function is not operator.pow
            and (found := derived(function, [*map(as_guarded, operands)]))
        ):
            lengths.of_variables[variable_of(result).number] = found
        return result
    guarded_operands = [x._number for x in traced if x._number is not None]
    guards = guarded_operands[0].guards
    numbers = [(type(x) is Traced and x._number) or GuardedNumber(guards, x) for x in operands]
    values = [guarded.value for guarded in numbers]
    try:
        value = function(*values)
    except ArithmeticError:
        value = None
    if complex in map(type, values) and any(guarded.differentiated for guarded in numbers):
        return _arithmetic_on_data(ufunc, *operands)
    plain = all(type(number) in (int, float) and fits_in_a_graph(number) for number in values)
    # An int to a negative power is a float, and a negative float to a fractional one is complex.
    as_numpy = type(value) is (float if function is operator.truediv or float in map(type, values) else int)
    recordable = function in _COMPARISONS or (function in _ARITHMETIC and as_numpy and fits_in_a_graph(value))
    if not (plain and recordable) or all(x.is_specialised for x in guarded_operands):
        return function(*made_real(operands))
    result = apply(PythonArithmetic(ufunc), *operands)
    result._kind, result._number = type(value), GuardedNumber.of(function, numbers, value)
    result._number.keeps_changing = any(guarded.keeps_changing for guarded in numbers)
    result._number.differentiated = type(value) is float and any(
        guarded.differentiated for guarded in numbers
    )
    if type(value) is int or (type(value) is float and function not in _TOTAL_ON_FLOATS):
        guards.expect_number(result._number.locate(), type(value))
    return result


def as_guarded(x: Any) -> Any:
    """A Python number as the guards can find it, or else None."""
    if type(x) is not Traced:
        return x
    lengths = current_recorder().guarded_lengths
    if not (lengths and is_python_number(x)):
        return None
    return x._number or lengths.of_variables.get(variable_of(x).number)


def decided_by_lengths(x: Any) -> Any:
    """The truth of `x`, if only lengths that opened by themselves decide it. Otherwise `x`."""
    number = as_guarded(x) if type(x) is Traced and x._number is None else None
    outcome = number and current_recorder().guarded_lengths.decide(number)
    return x if outcome is None else outcome


def call_math(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A function of the math module. Its result on a number from outside is a further input."""
    guarded = free_number(args[0]) if len(args) == 1 and not kwargs else None
    if guarded is None:
        return function(*args, **kwargs)
    if type(value := _attempt(function, guarded)) is not float or guarded.differentiated:
        return decide(function, args[0], function.__name__)
    source = Source(value, guarded.guards.call(function, guarded.locate()), function.__name__)
    return current_recorder().environment.add_number(source)


def decide(convert: Callable[[Any], Any], x: Traced, purpose: str) -> Any:
    """`convert` of the real value. For a number from outside, the cache is keyed on the outcome alone."""
    if convert is bool and type(outcome := decided_by_lengths(x)) is bool:
        return outcome
    guarded = free_number(x)
    if guarded is None or type(guarded.value) is type(outcome := _attempt(convert, guarded)):
        return convert(real_value(x, purpose))
    if guarded.differentiated and type(outcome) not in (bool, int):
        guarded.specialise()
    guarded.expect(convert, outcome)
    return outcome


def free_number(x: Any) -> GuardedNumber | None:
    is_free = (
        type(x) is Traced
        and known_array(x) is None
        and x._number is not None
        and not x._number.is_specialised
    )
    return x._number if is_free else None


def _attempt(function: Callable[[Any], Any], guarded: GuardedNumber) -> Any:
    try:
        return function(guarded.value)
    except Exception:
        guarded.specialise()  # the traced function may catch this, and other values may not raise it
        raise
