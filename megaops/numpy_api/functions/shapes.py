"""Functions that reshape or broadcast an array."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import Broadcast
from megaops.core.dims import is_concrete
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import as_shape, is_fortran_order
from megaops.numpy_api.functions.axes import transpose
from megaops.numpy_api.functions.common import copied
from megaops.numpy_api.indexing import get_item, runtime_view
from megaops.trace.array import (
    ANY_ORDER,
    CONTIGUOUS,
    Traced,
    View,
    apply,
    holds_traced,
    known_array,
    lengths_of,
    lift,
    mark_may_alias,
    reshaped,
    shape_operand,
    view_of,
    wrap_known,
)
from megaops.trace.refusals import refusal


def _only_splits(old: Sequence[Any], new: Sequence[Any]) -> bool:
    cuts = {1, *itertools.accumulate(new, operator.mul)}
    return 0 in old or cuts.issuperset(itertools.accumulate(old, operator.mul))


def _reshape_in_c_order(x: Traced, shape: tuple[Any, ...], copy: bool | None) -> Traced:
    # NumPy infers any negative length.
    shape = tuple(-1 if type(n) is int and n < 0 else n for n in shape)
    view = View(lambda base: reshaped(base, shape), lambda base, contents: reshaped(contents, base.shape))
    layout, known = x._layout, known_array(x)
    if known is not None and not holds_traced(shape):
        real = known.reshape(shape)
        if copy or not (np.may_share_memory(real, known) or real.size == 0):
            if copy is False:
                raise ValueError("unable to avoid a copy while reshaping")
            return wrap_known(real.copy())
        if not _only_splits(known.shape, real.shape):
            # It may have been made like an input, whose order NumPy would then give it.
            x._storage.assumes_layout = True
        return view_of(x, view, lambda known: real, layout)
    result = copied(view.read(x))
    if copy:
        return result
    if not _only_splits(lengths_of(x), lengths_of(result)):
        if layout != CONTIGUOUS:
            if copy is False:
                raise refusal("reshape with copy=False cannot be traced here, as it depends on the layout")
            result._layout = layout
            return mark_may_alias(result, x)
        x._storage.assumes_layout = True
    return runtime_view(x, view, layout)


@implements(np.reshape, aliases=True)
def reshape(a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None) -> Traced:
    a, shape = lift(a), as_shape(newshape if shape is None else shape)
    if is_fortran_order(a, order):
        return transpose(_reshape_in_c_order(transpose(a), shape[::-1], copy))
    if order in ("A", "a", "K", "k"):
        raise refusal(f"reshape cannot be traced with order={order!r}; use 'C' or 'F'")
    return _reshape_in_c_order(a, shape, copy)


@implements(method="reshape", aliases=True)
def _reshape_method(a: Traced, first: Any, *rest: Any, order: Any = "C", copy: Any = None) -> Traced:
    return reshape(a, (first, *rest) if rest else first, order, copy=copy)


def contiguous(x: Traced) -> Traced:
    """`x` if NumPy would find it C-contiguous, or else a copy."""
    known = known_array(x)
    if known is not None:
        return x if known.flags.c_contiguous else wrap_known(known.copy())
    if x._layout != CONTIGUOUS:
        return mark_may_alias(copied(x), x)
    x._storage.assumes_layout = True
    return x


@implements(np.ravel, method="ravel", aliases=True)
def ravel(a: Any, order: Any = "C") -> Traced:
    a = lift(a)
    a = transpose(a) if is_fortran_order(a, order) else a
    if a._layout != CONTIGUOUS and known_array(a) is None:
        return mark_may_alias(flattened(a), a)
    return _reshape_in_c_order(contiguous(a), (-1,), None)


def flattened(x: Any) -> Traced:
    """A copy with one axis."""
    x = lift(x)
    known = known_array(x)
    if known is not None:
        return wrap_known(known.flatten())
    return copied(x if x.ndim == 1 else reshaped(x, (-1,)))


@implements(method="view", aliases=True)
def _view_method(a: Traced, dtype: Any = None, type: Any = None) -> Any:
    if type not in (None, np.ndarray) or not (dtype is None or dtype is np.ndarray or a.dtype == dtype):
        raise refusal(
            "ndarray.view cannot be traced with another dtype or type; to convert values use astype"
        )
    return get_item(a, ...) if a._kind is np.ndarray else a


def stretched(x: Any, shape: Sequence[Any]) -> Traced:
    """A copy of `x`, broadcast to `shape`."""
    return copied(apply(Broadcast(), x, shape_operand(shape)))


@implements(np.broadcast_to, aliases=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Traced:
    array, shape = lift(array), as_shape(shape)
    view = View(lambda base: stretched(base, shape))
    if holds_traced(shape):
        return runtime_view(array, view, ANY_ORDER)
    return view_of(array, view, lambda known: np.broadcast_to(known, shape), ANY_ORDER)


@implements(np.broadcast_arrays, aliases=True)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Traced, ...]:
    arrays = [lift(x) for x in args]
    if all(is_concrete(lengths_of(x)) for x in arrays):
        shape = lengths = np.broadcast_shapes(*map(lengths_of, arrays))
    else:
        whole = stretched(False, arrays[0].shape)
        for x in arrays[1:]:
            whole = whole | stretched(False, x.shape)
        shape, lengths = whole.shape, lengths_of(whole)
    return tuple(x if lengths_of(x) == lengths else broadcast_to(x, shape) for x in arrays)
