"""The ops that carry a traced function's own semantics: its input types and its Python numbers."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import Expect, PythonArithmetic
from megaops.core import Dim, Node
from megaops.core.node import FLOAT64, INT64, UINT64
from megaops.lowering.promotion import kind_rank
from megaops.lowering.registry import Context, rule

_PYTHON_TYPES = {"i": int, "u": int, "f": float, "c": complex}
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_CAN_OVERFLOW = (np.add, np.subtract, np.multiply, np.power, np.negative, np.absolute)
_SHIFTS = (np.left_shift, np.right_shift)
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_COMPARISONS = (*_ORDERINGS, np.equal, np.not_equal)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
_OPERATORS = frozenset({*_DIVISIONS, *_CAN_OVERFLOW, *_SHIFTS, *_COMPARISONS, *_BITWISE, np.positive})
_TOO_LARGE = "a Python integer is out of bounds for int64"


def _weakened(x: Node) -> Node:
    node = core.copy(x)
    node.weak, node.origin = _PYTHON_TYPES.get(x.dtype.kind), None
    return node


@rule(Expect)
def expect(op: Expect, context: Context, x: Node) -> Node:
    name, dtype = op.name, op.dtype
    if dtype is None:
        raise ValueError("needs a dtype, but none was given")
    shape = tuple(Dim() if n == -1 else n for n in op.shape)
    if core.unify(x.shape, shape) is None:
        raise ValueError(f"input {name!r} must have shape {shape}, not {x.shape}")
    if op.weak and shape:
        raise ValueError(f"input {name!r} stands for a Python number, so it cannot have shape {x.shape}")
    if x.weak and np.can_cast(core.result_type(x, core.placeholder((), dtype)), dtype):
        x = core.cast(x, dtype)
    if x.dtype != dtype:
        raise TypeError(f"input {name!r} must be {dtype}, not {x.weak.__name__ if x.weak else x.dtype}")
    return _weakened(x) if op.weak else x


def _compared_exactly(function: np.ufunc, context: Context, args: list[Node], rounded: Node) -> Node:
    """Python does not round an int to compare it with a float."""
    if any(
        (known := context.known(x)) is not None and (known.dtype == object or abs(known) < 2**53)
        for x in args
    ):
        return rounded
    whole, real = args if args[0].dtype == INT64 else args[::-1]
    # The subtraction wraps where the float is 2**63, and so is right there too.
    excess = whole - core.where(real < 2.0**63, core.cast(real, INT64), np.iinfo(INT64).min)
    exact = core.ufunc(function, *((excess, 0) if whole is args[0] else (0, excess)))
    return core.where(core.ufunc(np.equal, core.cast(whole, FLOAT64), real), exact, rounded)


def _check_operands(function: np.ufunc, operands: tuple[Node, ...]) -> None:
    if function not in _OPERATORS:
        raise ValueError(f"takes the ufunc of one of Python's operators, not {function.__name__}")
    for x in operands:
        if x.shape:
            raise ValueError(f"takes scalars, not shape {x.shape}")
        if x.dtype.kind == "c" and function in _ORDERINGS:
            raise TypeError(f"{function.__name__} takes real numbers, not {x.dtype}")
    # An int beyond 64 bits is held as a float, so an int made from it would be rounded.
    gives_int = all(kind_rank(x) <= 1 for x in operands) and function not in (*_COMPARISONS, np.divide)
    if gives_int and any(x.dtype == FLOAT64 for x in operands):
        raise OverflowError(_TOO_LARGE)


def _as_operand(x: Node) -> Node:
    if x.dtype == UINT64:
        x = core.strong(x)
        x = core.checked(x, x <= np.iinfo(INT64).max, OverflowError, _TOO_LARGE)
    return core.cast(x, INT64 if x.dtype.kind in "biu" else x.dtype)


def _checked_shift(function: np.ufunc, context: Context, number: Node, count: Node, result: Node) -> Node:
    if (known := context.known(count)) is None or (known.dtype != object and known < 0):
        result = core.checked(result, count >= 0, ValueError, "negative shift count")
    if function is np.left_shift:
        is_whole = core.ufunc(np.equal, core.ufunc(np.right_shift, result, count), number)
        result = core.checked(result, is_whole, OverflowError, _TOO_LARGE)
    return result


@rule(PythonArithmetic, inputs=lambda op: op.ufunc.nin)
def python_arithmetic(op: PythonArithmetic, context: Context, *operands: Node) -> Node:
    function = op.ufunc
    _check_operands(function, operands)
    args = [*map(_as_operand, operands)]
    result: Node = core.ufunc(function, *args)
    if result.dtype == bool and {x.dtype for x in args} == {INT64, FLOAT64}:
        result = _compared_exactly(function, context, args, result)
    elif function in _DIVISIONS:
        divisor = context.known(args[1])
        if divisor is None or divisor == 0:
            nonzero = core.ufunc(np.not_equal, args[1], 0)
            result = core.checked(result, nonzero, ZeroDivisionError, "division by zero")
        if function is np.floor_divide and result.dtype == INT64 and (divisor is None or divisor == -1):
            fits = (args[0] > np.iinfo(INT64).min) | core.ufunc(np.not_equal, args[1], -1)
            result = core.checked(result, fits, OverflowError, _TOO_LARGE)
    elif function in _SHIFTS:
        result = _checked_shift(function, context, args[0], args[1], result)
    elif function in _CAN_OVERFLOW and result.dtype == INT64:
        estimate = core.ufunc(function, *(core.cast(x, FLOAT64) for x in args))
        # A check would hide arithmetic on open lengths from inference. It is made once they are known.
        if (known := context.known(result)) is None or known.dtype != object:
            fits = core.ufunc(np.absolute, estimate) < 9e18
            result = core.checked(result, fits, OverflowError, _TOO_LARGE)
    return _weakened(result)
