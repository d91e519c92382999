"""Reads the shapes, axes and orders that NumPy's functions take, and small steps that many of them share."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from megaops._opdef import Arange
from megaops.numpy_api.indexing import get_item
from megaops.trace.array import (
    CONTIGUOUS,
    Storage,
    Traced,
    apply,
    as_length,
    lift,
    variable_of,
    wrap_known,
)
from megaops.trace.concrete import made_real
from megaops.trace.refusals import refusal


def is_single(value: Any) -> bool:
    """Whether an argument that may be one number or several is one."""
    return not value.ndim if type(value) in (Traced, np.ndarray) else not np.iterable(value)


def as_shape(shape: Any) -> tuple[Any, ...]:
    """Ints and traced ints, from one length or a sequence of them."""
    return tuple(map(as_length, (shape,) if is_single(shape) else shape))


def as_axes(axes: Any, rank: int, allow_duplicate: bool = False) -> tuple[int, ...]:
    return normalize_axis_tuple(made_real(axes, "an axis"), rank, allow_duplicate=allow_duplicate)


def as_axis(axis: Any, rank: int) -> int:
    return normalize_axis_index(operator.index(axis), rank)


def along(x: Traced, axis: int, index: Any) -> Any:
    """`x` indexed on one non-negative axis."""
    return get_item(x, (*[slice(None)] * axis, index))


def copied(x: Any, layout: int = CONTIGUOUS) -> Traced:
    """An array with the contents of `x` and memory of its own."""
    x = lift(x)
    return Traced(Storage(variable_of(x)), np.ndarray, layout if x.ndim > 1 else CONTIGUOUS)


def counting(length: Any) -> Traced:
    """`np.arange` of an int or a traced int."""
    return apply(Arange(), length) if type(length) is Traced else wrap_known(np.arange(length))


def as_order(order: Any, default: str = "C") -> str:
    letter = default if order is None else str(order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return letter


def is_fortran_order(x: Traced, order: Any) -> bool:
    """Whether `order` reads `x` with its first axis changing fastest."""
    order = as_order(order)
    if order in "AK" and x.ndim > 1:
        raise refusal(f"order={order!r} cannot be traced, as it depends on the layout; use 'C' or 'F'")
    return bool(order == "F")
