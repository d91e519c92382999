"""What the arithmetic functions share: reading axes, moving them, and checking masks and `out`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from megaops._opdef import AddAxis, Broadcast, Dimshuffle, RemoveAxis, Require
from megaops.core import broadcast_shapes, unify
from megaops.core.node import DType
from megaops.numpy_api.ufuncs import deliver
from megaops.trace.array import (
    ANY_ORDER,
    Traced,
    apply,
    cast,
    holds_traced,
    lengths_of,
    lift,
    reshaped,
    shape_operand,
)
from megaops.trace.concrete import made_real

# NumPy's own default for "not given", which wrappers around its functions pass on.
ABSENT: Any = np._NoValue  # type: ignore[attr-defined]


def axes_of(x: Traced, axis: Any) -> tuple[int, ...]:
    """The non-negative axes that `axis` names: one, a tuple of them, or None for all."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(made_real(axis, "an axis"), x.ndim)


def one_axis(x: Traced, axis: Any) -> int:
    return normalize_axis_index(operator.index(axis), x.ndim)


def flat_if_none(a: Any, axis: Any) -> tuple[Traced, int]:
    """The array and its axis, for the functions that flatten when given no axis or a scalar."""
    x = lift(a)
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        x = reshaped(x, (-1,))
    return x, 0 if axis is None else one_axis(x, axis)


def along(x: Any, axis: int, item: Any) -> Any:
    return x[(*[slice(None)] * axis, item)]


def without_axes(x: Traced, axes: Sequence[int], keepdims: Any = False) -> Traced:
    if not axes or (keepdims is not ABSENT and keepdims):
        return x
    return apply(RemoveAxis(sorted(axes, reverse=True)), x)


def product_of(lengths: Iterable[Any]) -> Any:
    """As `math.prod`, without recording a multiplication by 1."""
    return functools.reduce(operator.mul, list(lengths) or [1])


def copied(x: Any) -> Traced:
    """The contents in memory of their own, and never weak or known."""
    return apply(AddAxis([]), x)


def permuted(x: Traced, axes: Sequence[int]) -> Traced:
    """The contents with their axes in this order. It may be `x` itself."""
    if list(axes) == list(range(x.ndim)):
        return x
    result = apply(Dimshuffle(list(axes)), x)
    result._layout = ANY_ORDER
    return result


def broadcast(x: Any, shape: Sequence[Any]) -> Traced:
    return apply(Broadcast(), x, shape_operand(shape))


def slab(value: Any, x: Traced, axis: int) -> Traced:
    """`value` in the shape of `x`, but with length 1 along `axis`."""
    return broadcast(value, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))


def scalar_in(value: Any, dtype: DType) -> Any:
    if np.ndim(value):
        raise ValueError(f"expected a scalar, not a value of shape {np.shape(value)}")
    return cast(value, dtype) if holds_traced(value) else np.array(value, dtype)


def require(x: Any, ok: Any, error: type[Exception], message: str) -> Traced:
    """`x`, broadcast with `ok`. A call raises `error(message)` if any of `ok` is false."""
    return apply(Require(error is ZeroDivisionError, message), x, ok)


def deliver_whole(result: Any, out: Any, casting: str = "unsafe") -> Any:
    """As `deliver`, for the functions whose `out` must have the very shape of the result."""
    target = out[0] if isinstance(out, tuple) else out
    if target is None:
        return result
    result = lift(result)
    if type(target) is Traced and unify(lengths_of(result), lengths_of(target)) is None:
        raise ValueError(f"out must have shape {lengths_of(result)}, not {lengths_of(target)}")
    return deliver(result, target, casting)


def mask_for(x: Traced, where: Any) -> Traced:
    mask = lift(where)
    if mask.dtype != bool and isinstance(where, np.ndarray):
        raise TypeError(f"where= must be a bool array, not {mask.dtype}")
    if unify(broadcast_shapes(lengths_of(mask), lengths_of(x)), lengths_of(x)) is None:
        raise ValueError(f"where= of shape {lengths_of(mask)} does not broadcast to {lengths_of(x)}")
    return cast(mask, bool)
