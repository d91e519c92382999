"""Functions that give views of parts of an array: splits, diagonals and windows."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as numpy_sliding_window_view

from megaops._opdef import Windows
from megaops.numpy_api.dispatch import from_later_numpy, implements
from megaops.numpy_api.functions.arguments import as_axes, as_axis, as_shape, is_single
from megaops.numpy_api.functions.axes import moveaxis, of_rank
from megaops.numpy_api.functions.common import along, counting
from megaops.numpy_api.functions.shapes import stretched
from megaops.numpy_api.indexing import get_item
from megaops.trace.array import (
    ANY_ORDER,
    Traced,
    View,
    apply,
    lift,
    reshaped,
    view_of,
)
from megaops.trace.refusals import refusal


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
    ary = of_rank(ary, 1, "hsplit")
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.vsplit, aliases=True)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Traced]:
    return split(of_rank(ary, 2, "vsplit"), indices_or_sections, 0)


@implements(np.dsplit, aliases=True)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Traced]:
    return split(of_rank(ary, 3, "dsplit"), indices_or_sections, 2)


@implements(*from_later_numpy("unstack"), aliases=True)
def unstack(x: Any, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(of_rank(x, 1, "unstack"), axis, 0))


def diagonal_positions(x: Traced, offset: int) -> tuple[Any, Any]:
    """The rows and columns of a diagonal of the last two axes."""
    row, column = max(-offset, 0), max(offset, 0)
    corner = get_item(x, (..., slice(row, None), slice(column, None)))
    steps = counting(get_item(corner, (..., slice(corner.shape[-2]))).shape[-1])
    return steps + row, steps + column


@implements(np.diagonal, method="diagonal", aliases=True)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Traced:
    a, offset = moveaxis(of_rank(a, 2, "diagonal"), (axis1, axis2), (-2, -1)), operator.index(offset)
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
