"""The ufunc methods `reduce`, `accumulate` and `outer`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Concat, Fold, Scan, Where
from megaops.core.node import DType, supported_dtype
from megaops.numpy_api.dispatch import UFUNC_METHODS
from megaops.numpy_api.functions.arguments import ABSENT, axes_of
from megaops.numpy_api.functions.common import (
    along,
    deliver_whole,
    mask_for,
    recorded_copy,
    scalar_in,
    slab,
    without_axes,
)
from megaops.numpy_api.ufuncs import call_ufunc
from megaops.trace.array import (
    Traced,
    apply,
    cast,
    lengths_of,
    lift,
)
from megaops.trace.refusals import refusal

_REORDERABLE = frozenset(
    {
        np.add,
        np.multiply,
        np.maximum,
        np.minimum,
        np.fmax,
        np.fmin,
        np.hypot,
        np.gcd,
        np.logaddexp,
        np.logaddexp2,
    }
    | {np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
)


@functools.lru_cache(maxsize=512)
def _loop_dtypes(ufunc: np.ufunc, element: DType, asked: str | None, out: DType | None) -> tuple[DType, ...]:
    options: dict[str, Any] = {"signature": (np.dtype(asked), None, None)} if asked else {}
    return ufunc.resolve_dtypes((out, element, None), reduction=True, casting="unsafe", **options)


def _in_loop_dtype(ufunc: np.ufunc, x: Traced, dtype: Any, out: Any) -> Traced:
    target = out[0] if isinstance(out, tuple) else out
    asked = None if dtype is None else np.dtype(dtype).name
    total, element, _ = _loop_dtypes(ufunc, x.dtype, asked, getattr(target, "dtype", None))
    if element != total:
        raise refusal(
            f"{ufunc.__name__} cannot be traced folding {element} values into {total}; cast them first"
        )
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
        return recorded_copy(x) if initial is None else call_ufunc(ufunc, initial, x)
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


# An older NumPy makes an array of a Python number first.
_OUTER_HAS_WEAK_NUMBERS = np.add.outer(1, np.zeros(1, np.int8)).dtype == np.int8


def outer(ufunc: np.ufunc, a: Any, b: Any, **kwargs: Any) -> Any:
    if _OUTER_HAS_WEAK_NUMBERS and {a.__class__, b.__class__} & {int, float, complex}:
        return call_ufunc(ufunc, a, b, **kwargs)
    a, b = lift(a), lift(b)
    return call_ufunc(ufunc, apply(AddAxis([-1] * b.ndim), a), b, **kwargs)


UFUNC_METHODS.update(reduce=reduce, accumulate=accumulate, outer=outer)
