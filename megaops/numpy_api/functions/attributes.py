"""Questions about an array's type, which need no values, and ways to copy and fill it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from megaops._opdef import Where
from megaops.numpy_api.dispatch import ATTRIBUTES, implements
from megaops.numpy_api.functions.arguments import as_axes, as_order, as_shape, is_fortran_order
from megaops.numpy_api.functions.axes import transpose
from megaops.numpy_api.functions.common import copied
from megaops.numpy_api.functions.shapes import broadcast_arrays, flattened, stretched
from megaops.numpy_api.indexing import all_known, assignable, destination, set_item
from megaops.trace.array import (
    ANY_ORDER,
    CONTIGUOUS,
    Traced,
    apply,
    cast,
    is_python_number,
    layout_like,
    lift,
)
from megaops.trace.concrete import is_data, made_real, real_value
from megaops.trace.numbers import as_python_number

# A longer list is left to NumPy, and stays one object.
_MAX_LISTED = 64


def _typed(x: Any) -> Traced:
    """Something with the shape and dtype of `x`."""
    return x if type(x) is Traced else lift(x)


@implements(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return _typed(a).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return _typed(a).ndim


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    lengths = shape(a)
    return math.prod(lengths if axis is None else [lengths[i] for i in as_axes(axis, len(lengths))])


ATTRIBUTES.update(
    size=size,
    itemsize=lambda x: x.dtype.itemsize,
    nbytes=lambda x: size(x) * x.dtype.itemsize,
    device=lambda x: "cpu",
)


def example_of(x: Any) -> Any:
    """A real value that NumPy's type rules treat as they would `x`."""
    if type(x) is Traced:
        if x._kind is np.ndarray:
            return np.zeros((1,) * x.ndim, x.dtype)
        return x.__class__(0)
    return type(x)(map(example_of, x)) if type(x) in (list, tuple) else x


def _answers_by_type(function: Any) -> None:
    @implements(function)
    def answer(*args: Any, **kwargs: Any) -> Any:
        return function(*example_of(args), **{name: example_of(value) for name, value in kwargs.items()})


for _function in (
    np.result_type,
    np.can_cast,
    np.common_type,
    np.iscomplexobj,
    np.isrealobj,
    np.isscalar,
    np.iterable,
):
    _answers_by_type(_function)


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return broadcast_arrays(*(stretched(False, as_shape(lengths)) for lengths in args))[0].shape


def layout_in(order: Any, source: Traced) -> int:
    """The layout of an array that is made in `order` after the pattern of `source`."""
    return {"C": CONTIGUOUS, "F": ANY_ORDER}.get(as_order(order, "K"), layout_like([source]))


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Traced:
    a = lift(a)
    return copied(a, layout_in(order, a))


@implements(method="copy")
def _copy_method(a: Traced, order: Any = "C") -> Traced:
    return copy(a, order or "C") if a._kind is np.ndarray else a


@implements(method="flatten")
def flatten(a: Traced, order: Any = "C") -> Traced:
    return flattened(transpose(a) if is_fortran_order(a, order) else a)


def check_cast(source: Any, target: Any, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast from {source} to {np.dtype(target)} with casting rule {casting!r}")


@implements(method="item")
def item(a: Traced, *index: Any) -> Any:
    if not is_data(a) or (not index and size(a) != 1):
        return real_value(a, "ndarray.item").item(*made_real(index))
    key = index[0] if len(index) == 1 else index or 0
    return as_python_number(lift(a)[key] if type(key) is tuple else flattened(a)[key])


@implements(method="tolist")
def tolist(a: Traced) -> Any:
    if not is_data(a) or size(a) > _MAX_LISTED:
        return real_value(a, "ndarray.tolist").tolist()
    return [*map(tolist, a)] if a.ndim else as_python_number(a)


@implements(method="fill", aliases=True)
def fill(a: Traced, value: Any) -> None:
    if ndim(value):
        raise ValueError(f"fill takes a scalar, not an array of shape {shape(value)}")
    set_item(a, ..., value)


@implements(np.copyto, aliases=True)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst = destination(dst, "np.copyto")
    if all_known(dst, src, where):
        np.copyto(made_real(dst), made_real(src), casting, made_real(where))
        return
    given = np.result_type(example_of(src), dst.dtype) if is_python_number(src) else _typed(src).dtype
    check_cast(given, dst.dtype, casting)
    if where is not True:
        check_cast(_typed(where).dtype, bool, "safe")
        src = apply(Where(), where, cast(assignable(src, dst.dtype), dst.dtype), dst)
    set_item(dst, ..., src)
