"""Small steps that many of NumPy's functions share: copying, moving axes, and checking masks and `out`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Arange, Broadcast, Dimshuffle, RemoveAxis, Where
from megaops.core import broadcast_shapes, unify
from megaops.core.node import DType
from megaops.numpy_api.functions.arguments import ABSENT
from megaops.numpy_api.ufuncs import deliver
from megaops.trace.array import (
    ANY_ORDER,
    CONTIGUOUS,
    Storage,
    Traced,
    apply,
    cast,
    holds_traced,
    lengths_of,
    lift,
    require,
    shape_operand,
    variable_of,
    wrap_known,
)


def without_axes(x: Traced, axes: Sequence[int], keepdims: Any = False) -> Traced:
    if not axes or (keepdims is not ABSENT and keepdims):
        return x
    return apply(RemoveAxis(sorted(axes, reverse=True)), x)


def product_of(lengths: Iterable[Any]) -> Any:
    """As `math.prod`, without recording a multiplication by 1."""
    return functools.reduce(operator.mul, list(lengths) or [1])


def recorded_copy(x: Any) -> Traced:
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


def along(x: Any, axis: int, index: Any) -> Any:
    """`x` indexed on one non-negative axis."""
    return x[(*[slice(None)] * axis, index)]


def copied(x: Any, layout: int = CONTIGUOUS) -> Traced:
    """An array with the contents of `x` and memory of its own."""
    x = lift(x)
    return Traced(Storage(variable_of(x)), np.ndarray, layout if x.ndim > 1 else CONTIGUOUS)


def counting(length: Any) -> Traced:
    """`np.arange` of an int or a traced int."""
    return apply(Arange(), length) if type(length) is Traced else wrap_known(np.arange(length))


def root_of(squares: Any) -> Any:
    """The square root, with the gradient 0 at 0. The tape knows this form, and differentiates its square."""
    root = np.sqrt(squares)
    return apply(Where(), root != 0, root, 0)


def as_inexact(x: Any) -> Traced:
    """Integers count as float64."""
    x = lift(x)
    return x if x.dtype.kind in "fc" else cast(x, np.float64)


def if_finite(x: Any, is_finite: Any) -> Any:
    """`x`, or the error that NumPy and SciPy give when they check an argument."""
    return require(x, is_finite, ValueError, "array must not contain infs or NaNs")
