"""The ops that carry a traced function's own semantics: its input types and its Python numbers."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import Expect, PythonArithmetic, StopGradient, Where
from megaops.core import Dim, Node
from megaops.core.node import FLOAT64, INT64
from megaops.lowering.registry import Context, rule

_PYTHON_TYPES = {"i": int, "u": int, "f": float, "c": complex}
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_CAN_OVERFLOW = (np.add, np.subtract, np.multiply, np.power, np.negative, np.absolute)


def _weakened(x: Node) -> Node:
    node = core.copy(x)
    node.weak, node.origin = _PYTHON_TYPES.get(x.dtype.kind), None
    return node


@rule(Expect)
def expect(op: Expect, context: Context, x: Node) -> Node:
    name, dtype = op.name, op.dtype
    shape = tuple(Dim() if n == -1 else n for n in op.shape)
    if core.unify(x.shape, shape) is None:
        raise ValueError(f"input {name!r} must have shape {shape}, not {x.shape}")
    if x.weak and dtype is not None and np.can_cast(core.result_type(x, core.placeholder((), dtype)), dtype):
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


@rule(PythonArithmetic, inputs=lambda op: op.ufunc.nin)
def python_arithmetic(op: PythonArithmetic, context: Context, *operands: Node) -> Node:
    function = op.ufunc
    args = [core.cast(x, INT64 if x.dtype.kind in "biu" else x.dtype) for x in operands]
    result: Node = core.ufunc(function, *args)
    if result.dtype == bool and {x.dtype for x in args} == {INT64, FLOAT64}:
        result = _compared_exactly(function, context, args, result)
    elif function in _DIVISIONS:
        divisor = context.known(args[1])
        if divisor is None or divisor == 0:
            nonzero = core.ufunc(np.not_equal, args[1], 0)
            result = core.checked(result, nonzero, ZeroDivisionError, "division by zero")
    elif function in _CAN_OVERFLOW and result.dtype == INT64:
        estimate = core.ufunc(function, *(core.cast(x, FLOAT64) for x in args))
        # A check would hide arithmetic on open lengths from inference. It is made once they are known.
        if (known := context.known(result)) is None or known.dtype != object:
            fits = core.ufunc(np.absolute, estimate) < 9e18
            result = core.checked(result, fits, OverflowError, "a Python integer is out of bounds for int64")
    return _weakened(result)


@rule(StopGradient)
def stop_gradient(op: StopGradient, context: Context, x: Node) -> Node:
    return x


@rule(Where, inputs=3)
def where(op: Where, context: Context, condition: Node, x: Node, y: Node) -> Node:
    return core.where(condition, x, y)
