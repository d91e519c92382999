"""Functions that give a view of an array: its axes reordered, reshaped, reversed, cut or repeated."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view as numpy_sliding_window_view

from megaops._opdef import AddAxis, Arange, Broadcast, Dimshuffle, RemoveAxis, Windows
from megaops.core.dims import is_concrete
from megaops.trace.array import (
    ANY_ORDER,
    CONTIGUOUS,
    Memory,
    Traced,
    View,
    apply,
    as_length,
    holds_traced,
    known_array,
    lengths_of,
    lift,
    mark_rivals,
    reshaped,
    shape_operand,
    variable_of,
    view_of,
    wrap_known,
)
from megaops.trace.dispatch import ATTRIBUTES, implements, made_real
from megaops.trace.indexing import get_item, runtime_view
from megaops.trace.recorder import current_recorder, refusal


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
    return Traced(Memory(variable_of(x)), np.ndarray, layout if x.ndim > 1 else CONTIGUOUS)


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


def _permuted(x: Traced, axes: Sequence[int]) -> Traced:
    order = list(axes)
    moved = [axis for axis in order if lengths_of(x)[axis] != 1]

    def shuffled(base: Traced, pattern: list[int]) -> Traced:
        return apply(Dimshuffle(pattern), base) if pattern else base

    view = View(
        lambda base: shuffled(base, order),
        lambda base, contents: shuffled(contents, [order.index(axis) for axis in range(len(order))]),
    )
    return view_of(
        x, view, lambda known: known.transpose(order), x._layout if moved == sorted(moved) else ANY_ORDER
    )


@implements(np.transpose, np.permute_dims, aliases=True)
def transpose(a: Any, axes: Any = None) -> Traced:
    a = lift(a)
    order = range(a.ndim)[::-1] if axes is None else as_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"axes {order} don't match an array of rank {a.ndim}")
    return _permuted(a, order)


@implements(method="transpose", aliases=True)
def _transpose_method(a: Traced, *axes: Any) -> Traced:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes", aliases=True)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Traced:
    a = lift(a)
    first, second = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    return _permuted(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose, aliases=True)
def matrix_transpose(x: Any) -> Traced:
    return swapaxes(_of_rank(x, 2, "matrix_transpose"), -1, -2)


ATTRIBUTES["T"] = lambda x: transpose(x) if x._kind is np.ndarray else x
ATTRIBUTES["mT"] = matrix_transpose


@implements(np.moveaxis, aliases=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Traced:
    a = lift(a)
    source, destination = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    if len(source) != len(destination):
        raise ValueError(f"source {source} and destination {destination} must have as many axes")
    moved, rest = dict(zip(destination, source, strict=True)), (i for i in range(a.ndim) if i not in source)
    return _permuted(a, [moved[axis] if axis in moved else next(rest) for axis in range(a.ndim)])


@implements(np.rollaxis, aliases=True)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Traced:
    a = lift(a)
    axis, start = as_axis(axis, a.ndim), operator.index(start)
    start = start if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


def _of_rank(x: Any, least: int, name: str) -> Traced:
    array = lift(x)
    if array.ndim < least:
        raise ValueError(f"{name} needs an array with at least {least} axes, not {array.ndim}")
    return array


@implements(np.flip, aliases=True)
def flip(m: Any, axis: Any = None) -> Any:
    m = lift(m)
    axes = range(m.ndim) if axis is None else as_axes(axis, m.ndim)
    return get_item(m, tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim)))


@implements(np.flipud, aliases=True)
def flipud(m: Any) -> Any:
    return flip(_of_rank(m, 1, "flipud"), 0)


@implements(np.fliplr, aliases=True)
def fliplr(m: Any) -> Any:
    return flip(_of_rank(m, 2, "fliplr"), 1)


@implements(np.rot90, aliases=True)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m, turns = lift(m), operator.index(k % 4)
    first, second = as_axes(axes, m.ndim)
    m = flip(m, ((), second, (first, second), first)[turns])
    return swapaxes(m, first, second) if turns % 2 else m


@implements(np.expand_dims, aliases=True)
def expand_dims(a: Any, axis: Any) -> Any:
    a = lift(a)
    rank = a.ndim + (1 if is_single(axis) else len(axis))
    axes = as_axes(axis, rank)
    return get_item(a, (*(None if i in axes else slice(None) for i in range(rank)), ...))


@implements(np.squeeze, method="squeeze", aliases=True)
def squeeze(a: Any, axis: Any = None) -> Traced:
    a = lift(a)
    lengths = lengths_of(a)
    if axis is None and not is_concrete(lengths):
        raise refusal("squeeze cannot tell whether an open length is 1; name the axes with axis=")
    axes = [i for i, n in enumerate(lengths) if n == 1] if axis is None else sorted(as_axes(axis, a.ndim))
    view = View(
        lambda base: apply(RemoveAxis(axes[::-1]), base),
        lambda base, contents: apply(AddAxis(axes), contents),
    )
    return view_of(a, view, lambda known: known.squeeze(tuple(axes)), a._layout)


def _padded_rank(arrays: Sequence[Any], *new_axes: tuple[int, ...]) -> Any:
    """`new_axes` says where to add axes to an array of each rank that is too low."""
    results = tuple(
        expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in map(lift, arrays)
    )
    return results[0] if len(results) == 1 else results


@implements(np.atleast_1d, aliases=True)
def atleast_1d(*arys: Any) -> Any:
    return _padded_rank(arys, (0,))


@implements(np.atleast_2d, aliases=True)
def atleast_2d(*arys: Any) -> Any:
    return _padded_rank(arys, (0, 1), (0,))


@implements(np.atleast_3d, aliases=True)
def atleast_3d(*arys: Any) -> Any:
    return _padded_rank(arys, (0, 1, 2), (0, 2), (2,))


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
            current_recorder().assumes_layout = True
        return view_of(x, view, lambda known: real, layout)
    result = copied(view.read(x))
    if copy:
        return result
    if not _only_splits(lengths_of(x), lengths_of(result)):
        if layout != CONTIGUOUS:
            if copy is False:
                raise refusal("reshape with copy=False cannot be traced here, as it depends on the layout")
            result._layout = layout
            return mark_rivals(result, x)
        current_recorder().assumes_layout = True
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
        return mark_rivals(copied(x), x)
    current_recorder().assumes_layout = True
    return x


@implements(np.ravel, method="ravel", aliases=True)
def ravel(a: Any, order: Any = "C") -> Traced:
    a = lift(a)
    a = transpose(a) if is_fortran_order(a, order) else a
    if a._layout != CONTIGUOUS and known_array(a) is None:
        return mark_rivals(flattened(a), a)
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


@implements(np.array_split, aliases=True)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Traced]:
    ary = lift(ary)
    axis = as_axis(axis, ary.ndim)
    if is_single(indices_or_sections):
        count = int(indices_or_sections)
        if count <= 0:
            raise ValueError(f"the number of sections must be positive, not {count}")
        total = ary.shape[axis]
        cuts = list(itertools.accumulate((total + (count - 1 - i)) // count for i in range(count - 1)))
    else:
        cuts = list(indices_or_sections)
    return [along(ary, axis, slice(start, stop)) for start, stop in itertools.pairwise([None, *cuts, None])]


@implements(np.split, aliases=True)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Traced]:
    ary = lift(ary)
    if is_single(indices_or_sections) and (count := int(indices_or_sections)) > 0:
        total = ary.shape[as_axis(axis, ary.ndim)]
        if type(total) is Traced:
            # The reshape fails in a call where the sections would not be equal.
            step = reshaped(stretched(False, (total,)), (count, -1)).shape[1]
            indices_or_sections = [step * i for i in range(1, count)]
        elif total % count:
            raise ValueError(f"a length of {total} does not split into {count} equal sections")
    return array_split(ary, indices_or_sections, axis)


@implements(np.hsplit, aliases=True)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Traced]:
    ary = _of_rank(ary, 1, "hsplit")
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.vsplit, aliases=True)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Traced]:
    return split(_of_rank(ary, 2, "vsplit"), indices_or_sections, 0)


@implements(np.dsplit, aliases=True)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Traced]:
    return split(_of_rank(ary, 3, "dsplit"), indices_or_sections, 2)


# It is new in NumPy 2.1.
@implements(*([np.unstack] if hasattr(np, "unstack") else []), aliases=True)
def unstack(x: Any, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(_of_rank(x, 1, "unstack"), axis, 0))


def diagonal_positions(x: Traced, offset: int) -> tuple[Any, Any]:
    """The rows and columns of a diagonal of the last two axes."""
    row, column = max(-offset, 0), max(offset, 0)
    corner = get_item(x, (..., slice(row, None), slice(column, None)))
    steps = counting(get_item(corner, (..., slice(corner.shape[-2]))).shape[-1])
    return steps + row, steps + column


@implements(np.diagonal, method="diagonal", aliases=True)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Traced:
    a, offset = moveaxis(_of_rank(a, 2, "diagonal"), (axis1, axis2), (-2, -1)), operator.index(offset)
    view = View(lambda base: get_item(base, (..., *diagonal_positions(base, offset))))
    return view_of(a, view, lambda known: known.diagonal(offset, -2, -1), ANY_ORDER)


@implements(np.linalg.diagonal, aliases=True)
def _diagonal_of_matrices(x: Any, *, offset: Any = 0) -> Traced:
    return diagonal(x, offset, -2, -1)


@implements(numpy_sliding_window_view, aliases=True)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Traced:
    if writeable:
        raise refusal("sliding_window_view cannot be traced with writeable=True; write to the array itself")
    x, lengths = lift(x), tuple(map(operator.index, as_shape(window_shape)))
    axes = tuple(range(x.ndim)) if axis is None else as_axes(axis, x.ndim, allow_duplicate=True)
    if len(axes) != len(lengths) or min(lengths, default=0) < 0:
        raise ValueError(f"window_shape needs a non-negative length for each of axes {axes}, not {lengths}")

    def read(base: Traced) -> Traced:
        for position, length in zip(axes, lengths, strict=True):
            base = apply(Windows(position, length), base)
        return base

    return view_of(x, View(read), lambda known: numpy_sliding_window_view(known, lengths, axes), ANY_ORDER)  # type: ignore[call-overload]
