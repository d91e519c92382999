"""Functions that make arrays. Those made only from constants are known, and the rest are recorded."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from megaops._opdef import Concat, Where
from megaops.numpy_api.dispatch import SUBSTITUTES, TOO_LARGE, implements, run_now
from megaops.numpy_api.functions.arguments import as_order, as_shape, check_device
from megaops.numpy_api.functions.attributes import check_cast, example_of, layout_in
from megaops.numpy_api.functions.axes import atleast_1d, expand_dims, moveaxis, transpose
from megaops.numpy_api.functions.common import copied, counting, if_finite
from megaops.numpy_api.functions.shapes import broadcast_arrays, contiguous, ravel, stretched
from megaops.numpy_api.indexing import all_known, assignable
from megaops.trace.array import (
    ANY_ORDER,
    CONTIGUOUS,
    Storage,
    Traced,
    apply,
    as_length,
    cast,
    holds_traced,
    is_python_number,
    lift,
    mark_may_alias,
    open_if_changing,
    require,
    reshaped,
    variable_of,
    wrap,
)
from megaops.trace.concrete import can_be_real, traced_in
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal

_MAX_KNOWN_FILL, _MAX_KNOWN_BESIDE_DASK = 1 << 21, 4096

# Zeros go into a graph as one number, where leftover memory would go in whole.
SUBSTITUTES.update({np.empty: np.zeros, np.empty_like: np.zeros_like})


def _converted(value: Any, dtype: np.dtype[Any]) -> Traced:
    """Each number goes straight to `dtype`, not by way of a type that holds them all."""
    if type(value) is Traced or not holds_traced(value):
        return cast(assignable(value, dtype), dtype)
    return apply(Concat(0), *(expand_dims(_converted(item, dtype), 0) for item in value))


@implements(np.array, aliases=True)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: Any = 0,
    like: Any = None,
) -> Traced:
    order = as_order(order, "K")
    is_array = type(object) is Traced and object._kind is np.ndarray
    if is_array and not copy and (dtype is None or object.dtype == dtype):
        result = object
        if order in "CF":
            laid_out = contiguous(object if order == "C" else transpose(object))
            if laid_out._storage is not object._storage:
                if copy is False:
                    raise refusal("copy=False cannot be traced here, as it depends on the array's layout")
                result = laid_out if order == "C" else transpose(laid_out)
    elif copy is False:
        raise ValueError("unable to avoid a copy while making the array, but copy=False")
    elif all_known(object):
        return run_now(np.array, (object, dtype), {"order": order, "ndmin": ndmin})
    else:
        result = lift(object) if dtype is None else _converted(object, np.dtype(dtype))
        result = copied(result, layout_in(order, object) if is_array or order == "F" else CONTIGUOUS)
    missing = operator.index(ndmin) - result.ndim
    return expand_dims(result, tuple(range(missing))) if missing > 0 else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None, like: Any = None
) -> Traced:
    check_device(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return atleast_1d(asarray(a, dtype, "C"))


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return atleast_1d(asarray(a, dtype, "F"))


def _if_unchanged_by_cast(a: Traced, dtype: Any) -> Traced:
    there = cast(a, dtype)
    # A comparison may round, and a cast there and back may wrap twice.
    is_same = ((there == a) & (cast(there, a.dtype) == a)) | (np.isnan(a) & np.isnan(there))
    checked = require(a, is_same, ValueError, f"could not cast 'same_value' {a.dtype} to {np.dtype(dtype)}")
    return Traced(Storage(variable_of(checked)), a._kind, a._layout)


@implements(method="astype")
def astype(
    a: Traced, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Traced:
    if casting == "same_value":
        np.empty(0).astype(np.float32, casting=casting)  # an older NumPy refuses it
        a = a if np.dtype(dtype) in (a.dtype, bool) else _if_unchanged_by_cast(a, dtype)
    else:
        check_cast(a.dtype, dtype, casting)
    result = array(a, np.dtype(dtype), copy=copy or None, order=order)
    return result if a._kind is np.ndarray else wrap(variable_of(result))


@implements(np.astype)
def _astype_function(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> Traced:
    if type(x) is not Traced or is_python_number(x):
        raise TypeError(f"np.astype takes a NumPy array or scalar, not {x.__class__.__name__}")
    return astype(x, dtype, copy=copy)


def _may_outgrow_memory(shape: Any) -> bool:
    """If so, a run makes the array. Beside Dask arrays, its tasks do, a chunk at a time."""
    recorder, size = current_recorder(), math.prod(shape)
    if recorder.environment.is_lazy:
        return size > _MAX_KNOWN_BESIDE_DASK
    is_large = size > _MAX_KNOWN_FILL and not recorder.strategy.knows_large_fills
    recorder.has_large_fill |= is_large
    return is_large


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
) -> Any:
    check_device(device)
    shape = as_shape(shape)
    if not holds_traced(shape) and all_known(fill_value) and not _may_outgrow_memory(shape):
        return run_now(np.full, (shape, fill_value, dtype, order), {})
    value = lift(fill_value) if dtype is None else cast(fill_value, dtype)
    return copied(stretched(value, shape), ANY_ORDER if as_order(order) == "F" else CONTIGUOUS)


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None) -> Any:
    return full(shape, np.zeros((), dtype), np.dtype(dtype), order, device=device)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None) -> Any:
    return full(shape, 1, np.dtype(dtype), order, device=device)


def _is_too_large(shape: Any = (), dtype: Any = None, *rest: Any, **options: Any) -> bool:
    is_plain = type(shape) is int or (type(shape) in (tuple, list) and all(type(n) is int for n in shape))
    return is_plain and np.dtype(dtype).char in "?bBhHiIlLqQefdFD" and _may_outgrow_memory(as_shape(shape))


TOO_LARGE.update(dict.fromkeys((np.zeros, np.ones), _is_too_large))
TOO_LARGE[np.full] = lambda shape=(), fill_value=None, dtype=None, *rest, **options: (
    type(fill_value) in (bool, int, float, complex) and _is_too_large(shape, dtype)
)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    a, order = lift(a), as_order(order, "K")
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    result = full(shape, fill_value, dtype, "F" if order == "F" else "C", device=device)
    if type(result) is Traced and order != "F" and layout_in(order, a) == ANY_ORDER:
        # A known array has a definite layout, which this one does not.
        return copied(result, ANY_ORDER)
    return result


@implements(np.zeros_like)
def zeros_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Any:
    return full_like(a, np.zeros((), dtype), dtype, order, subok, shape, device=device)


@implements(np.ones_like)
def ones_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Any:
    return full_like(a, 1, dtype, order, subok, shape, device=device)


@implements(np.arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    check_device(device)
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    start, stop = map(open_if_changing, (start, stop))
    bounds = start, stop, step = start, stop, 1 if step is None else step
    if all(map(can_be_real, traced_in(bounds))):
        return run_now(np.arange, (*bounds, dtype), {})
    natural = np.result_type(np.intp, *(np.asarray(example_of(bound)).dtype for bound in bounds))
    dtype = natural if dtype is None else np.dtype(dtype)
    if natural.kind not in "if" or dtype.kind not in "iuf":
        raise refusal(f"np.arange cannot be traced from {natural} bounds to {dtype}; count in real numbers")
    if type(step) is Traced and not can_be_real(step):
        raise refusal("np.arange cannot be traced with a step that is not known; scale np.arange(count)")
    if step == 0:
        raise ZeroDivisionError("np.arange's step must not be zero")
    if natural.kind == "i" and type(start) is type(step) is int and (start, step) == (0, 1):
        return copied(cast(counting(lift(stop)), dtype))
    if natural.kind == "i":
        count = -((cast(start, natural) - stop) // step)
    else:
        count = cast(np.ceil(cast(stop - start, natural) / step), np.int64)
    first = cast(start, dtype)
    return first + cast(counting(count), dtype) * (cast(start + step, dtype) - first)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    check_device(device)
    num = as_length(num)
    if type(num) is int and all_known(start, stop):
        return run_now(np.linspace, (start, stop, num, endpoint, retstep, dtype, axis), {})
    if type(num) is int and num < 0:
        raise ValueError(f"the number of samples must not be negative, but it is {num}")
    working = np.linspace(example_of(start), example_of(stop), 1).dtype
    start, stop = cast(start, working), cast(stop, working)
    delta, intervals = stop - start, num - 1 if endpoint else num
    counts = reshaped(counting(num), (num, *[1] * delta.ndim))
    divisor = cast(np.maximum(intervals, 1), working)
    step, places = delta / divisor, cast(counts, working)
    # A step that underflows is applied in two parts.
    result = apply(Where(), step == 0, places / divisor * delta, places * step) + start
    if endpoint:
        result = apply(Where(), counts == np.maximum(intervals, 1), stop, result)
    if dtype is not None:
        result = cast(np.floor(result) if np.dtype(dtype).kind in "iu" else result, dtype)
    result = moveaxis(result, 0, axis)
    if not retstep:
        return result
    if type(num) is int:
        return result, step if intervals > 0 else np.nan
    return result, apply(Where(), intervals > 0, step, np.nan)


def diagonal_numbers(rows: Any, columns: Any) -> Traced:
    """For each element of a matrix, which diagonal it is on."""
    # The reshapes are recorded, so the graph holds two vectors and not the matrix.
    return reshaped(counting(columns), (1, columns)) - reshaped(counting(rows), (rows, 1))


@implements(np.eye)
def eye(
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    check_device(device)
    shape = as_shape((N, N if M is None else M))
    if all(map(can_be_real, traced_in((shape, k)))):
        return run_now(np.eye, (*shape, k, dtype, order), {})
    return array(diagonal_numbers(*shape) == k, np.dtype(dtype), order=order)


@implements(np.identity)
def identity(n: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: Any = None) -> Any:
    shape = as_shape((N, N if M is None else M))
    if all(map(can_be_real, traced_in((shape, k)))):
        return run_now(np.tri, (*shape, k, dtype), {})
    return array(diagonal_numbers(*shape) <= k, np.dtype(dtype))


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = as_shape(dimensions)
    if not holds_traced(shape):
        return run_now(np.indices, (shape, dtype, sparse), {})
    grids = meshgrid(*(cast(counting(n), dtype) for n in shape), sparse=sparse, indexing="ij")
    return grids if sparse else array(grids)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> tuple[Traced, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [x if x.ndim == 1 else ravel(x) for x in map(lift, xi)]
    grids = tuple(expand_dims(x, [i for i in axes if i != axis]) for x, axis in zip(lines, axes, strict=True))
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(map(copied, grids)) if copy else grids


@implements(np.logspace, defers_errors=True)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if np.ndim(base):
        raise refusal("np.logspace cannot be traced with several bases")
    result = np.power(base, np.linspace(start, stop, num, endpoint, axis=axis))
    return result if dtype is None else result.astype(dtype)


@implements(np.geomspace, defers_errors=True)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: Any = 0
) -> Any:
    first, last = lift(start), lift(stop)
    working = np.result_type(first.dtype, last.dtype, 1.0, *([] if dtype is None else [dtype]))
    first, last = cast(first, working), cast(last, working)
    first = require(first, (first != 0) & (last != 0), ValueError, "Geometric sequence cannot include zero")
    sign: Any = np.sign(first)  # type: ignore[arg-type]
    result = sign * np.power(10.0, np.linspace(np.log10(first / sign), np.log10(last / sign), num, endpoint))
    places: Any = reshaped(counting(as_length(num)), (num, *[1] * first.ndim))
    # The ends are exact.
    result = np.where(places == 0, first, np.where(places == num - 1, last, result) if endpoint else result)
    return moveaxis(result, 0, axis).astype(working if dtype is None else dtype)


@implements(np.require, aliases=True, defers_errors=True)
def _require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Any:
    letters = {name[0].upper() for name in requirements or ()}
    if not letters <= {"C", "F", "A", "E"} or {"C", "F"} <= letters:
        raise refusal("np.require can be traced only for an order")
    return asarray(a, dtype, "F" if "F" in letters else "C" if "C" in letters else None)


@implements(np.asarray_chkfinite, defers_errors=True)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    x: Any = asarray(a, dtype, order)
    return mark_may_alias(lift(if_finite(x, np.isfinite(x).all())), x)
