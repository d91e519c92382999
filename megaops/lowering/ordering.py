"""Ops that compare the elements along an axis."""

from __future__ import annotations

import math

import numpy as np

from megaops import core
from megaops._opdef import ArgExtreme, Argmax, Argmin, Argsort, SearchSorted, Sort, TopK
from megaops.core import Dim, Length, Node, Shape
from megaops.core.dims import is_concrete
from megaops.core.node import FLOAT32, INT64, UINT64, DType
from megaops.core.ordering import SORT_KINDS
from megaops.core.routines import Routine, call
from megaops.lowering.indexing import checked_index
from megaops.lowering.promotion import int32_positions
from megaops.lowering.registry import Context, rule


@rule(ArgExtreme)
def arg_extreme(op: ArgExtreme, context: Context, x: Node) -> Node:
    return core.arg_extreme(x, core.normalize_axis(op.axis, x.ndim), op.largest)


@rule(Sort, inputs=(1, 3))
def sort(op: Sort, context: Context, x: Node, *places: Node) -> Node:
    if len(places) == 1:
        raise ValueError("takes both a first and a last place, or neither")
    places = tuple(checked_index(place, single=True) for place in places)
    return core.sort(x, core.normalize_axis(op.axis, x.ndim), op.indices, places)


@rule(Argmax)
@rule(Argmin)
def argmax_or_argmin(op: Argmax | Argmin, context: Context, x: Node) -> Node:
    axis = core.normalize_axis(op.axis, x.ndim)
    return int32_positions(core.arg_extreme(x, axis, isinstance(op, Argmax)), x.shape[axis])


def _row_length(x: Node) -> Length:
    if not x.ndim:
        raise ValueError("x must have at least one axis, not shape ()")
    return x.shape[-1]


def _values_and_positions(x: Node, positions: Node) -> tuple[Node, Node]:
    return core.take_along(x, positions, x.ndim - 1), int32_positions(positions, x.shape[-1])


@rule(Argsort, outputs=2)
def argsort(op: Argsort, context: Context, x: Node) -> tuple[Node, Node]:
    return _values_and_positions(x, core.top_k(x, _row_length(x), op.order.name == "DESCENDING"))


@rule(TopK, inputs=2, outputs=lambda op, input_count: 1 if op.mode.name == "KTH_ONLY" else 2)
def top_k(op: TopK, context: Context, x: Node, k: Node) -> Node | tuple[Node, Node]:
    length, wanted = _row_length(x), context.integer(k)
    if is_concrete((length, wanted)):
        positions = core.top_k(x, min(abs(wanted), length), largest=wanted < 0)
    else:
        positions = core.placeholder((*x.shape[:-1], Dim()), INT64)
    if op.mode.name != "KTH_ONLY":
        return _values_and_positions(x, positions)
    if 0 in (length, wanted):
        raise ValueError(f"KTH_ONLY needs an element to pick, but k is {wanted} and x has shape {x.shape}")
    last = x.ndim - 1
    return core.squeeze(core.take_along(x, core.along(positions, last, slice(-1, None)), last), [last])


def search_dtype(dtype: DType) -> DType:
    """The one that is searched in its place. A uint64 also has its top bit turned over."""
    return dtype if dtype.str[1:] in SORT_KINDS else FLOAT32 if dtype.kind == "f" else INT64


def _as_search_key(x: Node) -> Node:
    key = core.cast(x, search_dtype(x.dtype))
    return core.ufunc(np.bitwise_xor, key, np.iinfo(INT64).min) if x.dtype == UINT64 else key


def searching(shape: Shape, length: int, dtype: DType, right: bool) -> Routine:
    """It takes the keys of a table of this length, and of values of this shape."""
    cost, parameters = 10 * (1 + math.log2(length)) / length, (SORT_KINDS[search_dtype(dtype).str[1:]], right)
    return Routine(
        "search_sorted", shape, (length,), ((0,), (), ()), (INT64,), (), cost, parameters, contiguous=()
    )


@rule(SearchSorted, inputs=2)
def search_sorted(op: SearchSorted, context: Context, table: Node, values: Node) -> Node:
    if table.ndim != 1:
        raise ValueError(f"the sorted array must have one axis, not shape {table.shape}")
    if table.dtype != values.dtype or table.dtype.kind == "c":
        raise TypeError(f"takes two arrays of one real dtype, not {table.dtype} and {values.dtype}")
    if not is_concrete(table.shape + values.shape):
        return core.placeholder(values.shape, INT64)
    if 0 in table.shape + values.shape:
        return core.full(values.shape, 0, INT64)
    return call(
        searching(values.shape, table.shape[0], table.dtype, op.right), *map(_as_search_key, (table, values))
    )[0]
