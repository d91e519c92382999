"""Reads the shapes, axes, orders and devices that NumPy's functions take."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from megaops.trace.array import (
    Traced,
    as_length,
    lift,
    reshaped,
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


def as_order(order: Any, default: str = "C") -> str:
    letter = default if order is None else str(order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return letter


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f"device must be 'cpu' or None, not {device!r}")


def is_fortran_order(x: Traced, order: Any) -> bool:
    """Whether `order` reads `x` with its first axis changing fastest."""
    order = as_order(order)
    if order in "AK" and x.ndim > 1:
        raise refusal(f"order={order!r} cannot be traced, as it depends on the layout; use 'C' or 'F'")
    return bool(order == "F")


# NumPy's own default for "not given", which wrappers around its functions pass on.
ABSENT: Any = np._NoValue  # type: ignore[attr-defined]


def flat_if_none(a: Any, axis: Any) -> tuple[Traced, int]:
    """The array and its axis, for the functions that flatten when given no axis or a scalar."""
    x = lift(a)
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        x = reshaped(x, (-1,))
    return x, 0 if axis is None else as_axis(axis, x.ndim)


def axes_of(x: Traced, axis: Any) -> tuple[int, ...]:
    """The non-negative axes that `axis` names: one, a tuple of them, or None for all."""
    return tuple(range(x.ndim)) if axis is None else as_axes(axis, x.ndim)
