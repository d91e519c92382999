"""The ufunc methods `reduce`, `accumulate` and `outer`, and the handling of axes that builds on them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from megaops._opdef import AddAxis, Broadcast, Concat, Fold, RemoveAxis, Require, Scan, Where
from megaops.core import broadcast_shapes, unify
from megaops.core.node import DType, supported_dtype
from megaops.trace.array import Traced, apply, cast, holds_traced, lengths_of, lift, reshaped, shape_operand
from megaops.trace.dispatch import UFUNC_METHODS, made_real
from megaops.trace.recorder import refusal
from megaops.trace.ufuncs import call_ufunc, deliver

# NumPy's own default for "not given", which wrappers around its functions pass on.
ABSENT: Any = np._NoValue  # type: ignore[attr-defined]

_REORDERABLE = frozenset(
    {np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot, np.gcd, np.logaddexp, np.logaddexp2}
    | {np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
)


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
    return apply(Require(error is ZeroDivisionError, list(map(ord, message))), x, ok)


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


@functools.lru_cache(maxsize=512)
def _loop_dtypes(ufunc: np.ufunc, element: DType, asked: str | None, out: DType | None) -> tuple[DType, ...]:
    options: dict[str, Any] = {"signature": (np.dtype(asked), None, None)} if asked else {}
    return ufunc.resolve_dtypes((out, element, None), reduction=True, casting="unsafe", **options)


def _in_loop_dtype(ufunc: np.ufunc, x: Traced, dtype: Any, out: Any) -> Traced:
    target = out[0] if isinstance(out, tuple) else out
    asked = None if dtype is None else np.dtype(dtype).name
    total, element, _ = _loop_dtypes(ufunc, x.dtype, asked, getattr(target, "dtype", None))
    if element != total:
        raise refusal(f"{ufunc.__name__} cannot be traced folding {element} values into {total}; cast them first")
    return cast(x, supported_dtype(total))


def _fold(ufunc: np.ufunc, x: Traced, axes: tuple[int, ...], initial: Any, where: Any) -> Traced:
    if ufunc in (np.hypot, np.gcd):
        # A lone element loses its sign against the identity.
        x = lift(np.absolute(x))
    # The ufuncs with no identity pick an extreme, so `initial` may stand in for one as often as needed.
    neutral = initial if ufunc.identity is None else np.array(ufunc.identity).astype(x.dtype)
    if where is not True:
        if neutral is None:
            raise ValueError(f"{ufunc.__name__} has no identity, so where= needs initial= too")
        x = apply(Where(), mask_for(x, where), x, neutral)
    if ufunc.identity is None and initial is not None:
        for axis in axes:
            if type(length := lengths_of(x)[axis]) is not int or length == 0:
                x = apply(Concat(axis), slab(initial, x, axis), x)
    total = apply(Fold(ufunc, list(axes)), x)
    return total if initial is None else call_ufunc(ufunc, initial, total)


def _fold_in_order(ufunc: np.ufunc, x: Traced, axes: tuple[int, ...], initial: Any, where: Any) -> Traced:
    if len(axes) > 1:
        raise ValueError(f"{ufunc.__name__} is not reorderable, so it reduces at most one axis, not {axes}")
    if where is not True:
        raise refusal(f"{ufunc.__name__}.reduce cannot be traced with where=; select the elements first")
    if not axes:
        return apply(Fold(ufunc, []), x) if initial is None else call_ufunc(ufunc, initial, x)
    (axis,) = axes
    if initial is not None:
        x = apply(Concat(axis), slab(initial, x, axis), x)
    last = along(apply(Scan(ufunc, axis), x), axis, slice(-1, None))
    # A fold with no identity refuses an empty axis, also one that turns out empty only in a call.
    return apply(Fold(np.maximum, [axis]), last)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    x = _in_loop_dtype(ufunc, lift(array), dtype, out)
    axes = () if x.ndim == 0 and axis in (0, -1) else axes_of(x, axis)
    if initial is None and ufunc.identity is not None:
        raise refusal(f"{ufunc.__name__}.reduce cannot be traced with initial=None; leave it out")
    initial = None if initial is ABSENT or initial is None else scalar_in(initial, x.dtype)
    fold = _fold if ufunc in _REORDERABLE else _fold_in_order
    total = fold(ufunc, x, axes, initial, True if where is ABSENT else where)
    return deliver_whole(without_axes(total, axes, keepdims), out)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    x = _in_loop_dtype(ufunc, lift(array), dtype, out)
    if x.ndim == 0:
        raise TypeError("cannot accumulate on a scalar")
    axes = axes_of(x, axis)
    if len(axes) != 1:
        raise ValueError(f"accumulate takes one axis, not {axes}")
    return deliver_whole(apply(Scan(ufunc, axes[0]), x), out)


def outer(ufunc: np.ufunc, a: Any, b: Any, **kwargs: Any) -> Any:
    a, b = lift(a), lift(b)
    return call_ufunc(ufunc, apply(AddAxis([-1] * b.ndim), a), b, **kwargs)


UFUNC_METHODS.update(reduce=reduce, accumulate=accumulate, outer=outer)
