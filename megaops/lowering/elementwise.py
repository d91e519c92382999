"""Ops that work on each element alone. Elemwise is a table with a row for each mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from megaops import core
from megaops._opdef import (
    ComplexPart,
    Copy,
    Elemwise,
    ElemwiseMultiType,
    Identity,
    Require,
    RequireInRange,
    TypeCvt,
    Ufunc,
    Where,
)
from megaops.core import Node, ufunc, where
from megaops.core.node import BOOL, DType
from megaops.lowering import formulas
from megaops.lowering.promotion import follows_numpy, kind_rank, promote, promote_to_float, widened
from megaops.lowering.registry import Context, rule


class Domain(NamedTuple):
    """The dtypes that a mode takes."""

    kinds: str
    description: str
    promote: Callable[[Sequence[Node]], DType] = promote


def _promote_power(operands: Sequence[Node]) -> DType:
    # NumPy keeps a power of integers whole, and MegEngine does not.
    return promote(operands) if follows_numpy(operands) else promote_to_float(operands)


ANY = Domain("biufc", "numbers or bools")
NUMBERS = Domain("iufc", "numbers")
REALS = Domain("biuf", "real numbers")
INTEGERS = Domain("iu", "integers")
BOOLS = Domain("b", "bools")
TO_FLOAT = Domain("fc", "numbers", promote_to_float)
TO_REAL_FLOAT = Domain("f", "real numbers", promote_to_float)

_PREDICATES: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NEQ": np.not_equal,
    "LT": np.less,
    "LEQ": np.less_equal,
    "ISNAN": np.isnan,
    "ISINF": np.isinf,
}

# For each mode: how many inputs it has, their domain, and a ufunc or a formula.
_MODES: dict[str, tuple[int, Domain, Callable[..., Any]]] = {
    **{name: (function.nin, ANY, function) for name, function in _PREDICATES.items()},
    # Arithmetic
    "ABS": (1, ANY, np.absolute),
    "NEGATE": (1, NUMBERS, np.negative),
    "SIGN": (1, NUMBERS, formulas.sign),
    "SQUARE": (1, ANY, np.square),
    "CEIL": (1, REALS, formulas.ceil),
    "FLOOR": (1, REALS, formulas.floor),
    "ROUND": (1, REALS, formulas.round_half_away),
    "ADD": (2, ANY, np.add),
    "SUB": (2, NUMBERS, np.subtract),
    "MUL": (2, ANY, np.multiply),
    "TRUE_DIV": (2, TO_FLOAT, np.divide),
    "FLOOR_DIV": (2, REALS, np.floor_divide),
    "MOD": (2, REALS, formulas.mod),
    "POW": (2, Domain("iufc", "numbers", _promote_power), np.power),
    "MAX": (2, ANY, np.maximum),
    "MIN": (2, ANY, np.minimum),
    "CLIP": (3, REALS, formulas.clip),
    "FUSE_MUL_ADD3": (3, ANY, lambda a, b, c: a * b + c),
    "FUSE_MUL_ADD4": (4, ANY, lambda a, b, c, d: a * b + c * d),
    # Selection
    "SWITCH_GT0": (2, REALS, lambda x, y: where(x > 0, y, 0)),
    "COND_LEQ_MOV": (3, REALS, lambda x, y, z: where(x <= y, z, 0)),
    "COND_LT_MOV": (3, REALS, lambda x, y, z: where(x < y, z, 0)),
    # Logic and bits
    "NOT": (1, BOOLS, np.logical_not),
    "AND": (2, BOOLS, np.logical_and),
    "OR": (2, BOOLS, np.logical_or),
    "XOR": (2, BOOLS, np.logical_xor),
    "SHL": (2, INTEGERS, np.left_shift),
    "SHR": (2, INTEGERS, np.right_shift),
    "RMULH": (2, INTEGERS, formulas.rounded_high_product),
    # Maths functions
    "SQRT": (1, TO_FLOAT, np.sqrt),
    "EXP": (1, TO_FLOAT, np.exp),
    "EXPM1": (1, TO_FLOAT, np.expm1),
    "LOG": (1, TO_FLOAT, np.log),
    "LOG1P": (1, TO_FLOAT, np.log1p),
    "LOG_SUM_EXP": (2, TO_REAL_FLOAT, formulas.log_sum_exp),
    "SIN": (1, TO_FLOAT, np.sin),
    "COS": (1, TO_FLOAT, np.cos),
    "TAN": (1, TO_FLOAT, np.tan),
    "ASIN": (1, TO_FLOAT, np.arcsin),
    "ACOS": (1, TO_FLOAT, np.arccos),
    "ATAN2": (2, TO_REAL_FLOAT, np.arctan2),
    "SINH": (1, TO_FLOAT, np.sinh),
    "COSH": (1, TO_FLOAT, np.cosh),
    "TANH": (1, TO_FLOAT, np.tanh),
    "ASINH": (1, TO_FLOAT, np.arcsinh),
    "ACOSH": (1, TO_FLOAT, np.arccosh),
    "ATANH": (1, TO_FLOAT, np.arctanh),
    "ERF": (1, TO_REAL_FLOAT, partial(core.own_function, "erf")),
    "ERFC": (1, TO_REAL_FLOAT, partial(core.own_function, "erfc")),
    "ERFINV": (1, TO_REAL_FLOAT, partial(core.own_function, "erfinv")),
    "ERFCINV": (1, TO_REAL_FLOAT, partial(core.own_function, "erfcinv")),
    # Activations
    "RELU": (1, REALS, formulas.relu),
    "RELU6": (1, REALS, lambda x: formulas.clip(x, 0, 6)),
    "PRELU": (2, REALS, lambda x, slope: where(x > 0, x, x * slope)),
    "SIGMOID": (1, TO_REAL_FLOAT, formulas.sigmoid),
    "LOGSIGMOID": (1, TO_REAL_FLOAT, formulas.log_sigmoid),
    "HSIGMOID": (1, TO_REAL_FLOAT, formulas.hard_sigmoid),
    "SILU": (1, TO_REAL_FLOAT, formulas.silu),
    "H_SWISH": (1, TO_REAL_FLOAT, formulas.hard_swish),
    "GELU": (1, TO_REAL_FLOAT, formulas.gelu),
    "SOFTPLUS": (1, TO_REAL_FLOAT, formulas.softplus),
    "FAST_TANH": (1, TO_REAL_FLOAT, formulas.fast_tanh),
    "FUSE_ADD_RELU": (2, REALS, lambda x, y: formulas.relu(x + y)),
    "FUSE_ADD_SIGMOID": (2, TO_REAL_FLOAT, lambda x, y: formulas.sigmoid(x + y)),
    "FUSE_ADD_TANH": (2, TO_FLOAT, lambda x, y: np.tanh(x + y)),
    "FUSE_ADD_H_SWISH": (2, TO_REAL_FLOAT, lambda x, y: formulas.hard_swish(x + y)),
    # Gradients, from the forward input x or the forward result y
    "ABS_GRAD": (2, REALS, lambda x, dy: where(x > 0, dy, -dy)),
    "RELU6_GRAD": (2, REALS, lambda x, dy: where((x <= 0) | (x >= 6), 0, dy)),
    "PRELU_GRAD": (3, REALS, lambda x, dy, slope: where(x >= 0, dy, dy * slope)),
    "SIGMOID_GRAD": (2, NUMBERS, lambda y, dy: y * (1 - y) * dy),
    "TANH_GRAD": (2, NUMBERS, lambda y, dy: (1 - y) * (1 + y) * dy),
    "HSIGMOID_GRAD": (2, TO_REAL_FLOAT, lambda x, dy: where(np.absolute(x) >= 3, 0, dy / 6)),
    "SILU_GRAD": (2, TO_REAL_FLOAT, formulas.silu_grad),
    "H_SWISH_GRAD": (2, TO_REAL_FLOAT, formulas.hard_swish_grad),
    "GELU_GRAD": (2, TO_REAL_FLOAT, formulas.gelu_grad),
    "SOFTPLUS_GRAD": (2, TO_REAL_FLOAT, lambda x, dy: formulas.sigmoid(x) * dy),
    "FAST_TANH_GRAD": (2, TO_REAL_FLOAT, formulas.fast_tanh_grad),
    "ASINH_GRAD": (2, TO_REAL_FLOAT, lambda x, dy: dy / np.hypot(x, 1)),
    "ACOSH_GRAD": (2, TO_REAL_FLOAT, lambda x, dy: dy / np.sqrt(x - 1) / np.sqrt(x + 1)),
    "ATANH_GRAD": (2, TO_REAL_FLOAT, lambda x, dy: dy / (1 - x) / (1 + x)),
}


@cache
def _power_of_half_is_root() -> bool:
    """It depends on NumPy's version."""
    with np.errstate(invalid="ignore"):
        return bool(np.isnan(np.power(np.full(2, -np.inf), 0.5)[0]))


def _as_root_if_half(power: Node, context: Context) -> Node:
    """The two differ at -0.0 and at minus infinity."""
    base, exponent = power.args
    if not _power_of_half_is_root() or ((known := context.known(exponent)) is not None and known != 0.5):
        return power
    if known is not None:
        return ufunc(np.sqrt, base)
    differs = ufunc(np.equal, exponent, 0.5) & (base <= 0)
    return core.where(differs, core.where(base < 0, np.nan, base), power)


@rule(Ufunc, inputs=lambda op: op.ufunc.nin, outputs=lambda op, _: op.ufunc.nout)
def apply_ufunc(op: Ufunc, context: Context, *operands: Node) -> Node | Sequence[Node]:
    result = ufunc(op.ufunc, *operands)
    if op.ufunc is np.power and result.dtype.char in "fd" and result.shape and not operands[1].shape:
        return _as_root_if_half(result, context)
    return result


def _test(predicate: np.ufunc, operands: Sequence[Node], dtype: DType) -> Node:
    if all(kind_rank(x) == 1 for x in operands) and predicate.nin == 2:
        # Integers compare by value, even if no dtype holds both.
        return ufunc(predicate, *operands)
    return ufunc(predicate, *[core.cast(x, dtype) for x in operands])


@rule(Elemwise, inputs=lambda op: _MODES[op.mode.name][0])
def elemwise(op: Elemwise, context: Context, *operands: Node) -> Node:
    name = op.mode.name
    _, domain, function = _MODES[name]
    dtype = domain.promote(operands)
    if dtype.kind not in domain.kinds:
        given = ", ".join(x.weak.__name__ if x.weak else x.dtype.name for x in operands)
        raise TypeError(f"mode {name} takes {domain.description}, not {given}")
    if name in _PREDICATES:
        result = _test(_PREDICATES[name], operands, dtype)
    elif isinstance(function, np.ufunc):
        result = ufunc(function, *[core.cast(x, dtype) for x in operands])
    else:
        result = function(*[core.cast(x, np.int8) if dtype == BOOL else widened(x, dtype) for x in operands])
    # The magnitude of a complex number is real.
    return result if name == "ABS" else core.cast(result, dtype)


def _predicate_of(op: ElemwiseMultiType) -> np.ufunc:
    if op.mode.name not in _PREDICATES:
        raise ValueError(f"mode {op.mode.name} is not supported; expected one of {', '.join(_PREDICATES)}")
    return _PREDICATES[op.mode.name]


@rule(ElemwiseMultiType, inputs=lambda op: _predicate_of(op).nin)
def elemwise_multi_type(op: ElemwiseMultiType, context: Context, *operands: Node) -> Node:
    predicate = _predicate_of(op)
    if op.dtype is not None and op.dtype != BOOL:
        raise TypeError(f"mode {op.mode.name} gives bool, so dtype must be bool or None, not {op.dtype}")
    return _test(predicate, operands, promote(operands))


@rule(TypeCvt)
def convert(op: TypeCvt, context: Context, x: Node) -> Node:
    if op.dtype is None:
        raise TypeError("dtype must be the dtype to convert to, not None")
    return core.cast(x, op.dtype)


@rule(Identity)
@rule(Copy)
def identity(op: Identity | Copy, context: Context, x: Node) -> Node:
    # Values never change inside a program, and each of its outputs gets memory of its own.
    return core.strong(x)


@rule(Where, inputs=3)
def choose(op: Where, context: Context, condition: Node, x: Node, y: Node) -> Node:
    return where(condition, x, y)


@rule(ComplexPart)
def complex_part(op: ComplexPart, context: Context, x: Node) -> Node:
    if x.dtype.kind != "c":
        raise TypeError(f"takes a complex array, not {x.dtype}")
    return core.own_function("imag" if op.imaginary else "real", core.strong(x), np.finfo(x.dtype).dtype)


def _required(x: Node, ok: Node, error: type[Exception], message: str) -> Node:
    # A fault's message is a template for str.format.
    template = message.replace("{", "{{").replace("}", "}}") or "a required condition does not hold"
    return core.checked(core.strong(x), core.cast(ok, bool), error, template)


@rule(Require, inputs=2)
def require(op: Require, context: Context, x: Node, ok: Node) -> Node:
    return _required(x, ok, ZeroDivisionError if op.division else ValueError, op.message)


@rule(RequireInRange, inputs=2)
def require_in_range(op: RequireInRange, context: Context, x: Node, ok: Node) -> Node:
    return _required(x, ok, OverflowError, op.message)
