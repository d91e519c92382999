"""What depends on where an array's elements lie. It is traced for arrays that are known to be in C order."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from megaops.core.dims import contiguous_strides
from megaops.numpy_api.dispatch import ATTRIBUTES, SETTERS, implements
from megaops.numpy_api.functions.arguments import as_shape
from megaops.numpy_api.functions.common import broadcast, recorded_copy
from megaops.numpy_api.functions.shapes import reshape
from megaops.numpy_api.indexing import get_item
from megaops.trace.array import ANY_ORDER, CONTIGUOUS, Traced, View, known_array, lift, reshaped, view_of
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal


def _strides(x: Traced) -> tuple[int, ...]:
    if (known := known_array(x)) is not None:
        return known.strides
    shape = tuple(map(operator.index, x.shape))
    if x._layout != CONTIGUOUS or min(shape, default=2) < 2:
        raise refusal("the strides of this array are not known while tracing; use np.ascontiguousarray")
    current_recorder().needs_layout = True
    return tuple(stride * x.dtype.itemsize for stride in contiguous_strides(shape))


def _set_shape(x: Traced, shape: Any) -> None:
    recorder = current_recorder()
    is_outside = x._views is None and recorder.environment.owns(x._storage)
    if is_outside or x._scope is not recorder.current_scope or x._storage.is_chosen:
        raise refusal("the shape of an array from outside cannot be assigned; use reshape")
    reshaped_view = reshape(get_item(x, ...), shape)
    if reshaped_view._storage is not x._storage:
        raise refusal("NumPy can assign this shape only in some layouts; use reshape")
    recorder.needs_layout = True
    for name in ("_views", "_cached", "_known", "_layout"):
        setattr(x, name, getattr(reshaped_view, name))


ATTRIBUTES["strides"], SETTERS["shape"] = _strides, _set_shape


def _overlaps(shape: tuple[int, ...], steps: list[int]) -> bool:
    reach = 0
    for step, n in sorted(zip(steps, shape, strict=True)):
        if n > 1 and step <= reach:
            return True
        reach += (n - 1) * step
    return False


@implements(np.lib.stride_tricks.as_strided, aliases=True, defers_errors=True)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True
) -> Traced:
    x = lift(x)
    own, itemsize, size = _strides(x), x.dtype.itemsize, math.prod(x.shape)
    shape = tuple(map(operator.index, x.shape if shape is None else as_shape(shape)))
    strides = own if strides is None else tuple(map(operator.index, strides))
    steps = [stride // itemsize for stride in strides]
    reach = sum((n - 1) * step for n, step in zip(shape, steps, strict=True))
    if x._layout != CONTIGUOUS or reach >= size or any(stride < 0 or stride % itemsize for stride in strides):
        raise refusal("as_strided is traced for whole elements within a contiguous array")

    def positions() -> Any:
        grids = np.indices(shape, sparse=True)
        return broadcast(
            sum((recorded_copy(grid) * step for grid, step in zip(grids, steps, strict=True)), 0), shape
        )

    def write(base: Traced, contents: Traced) -> Traced:
        if _overlaps(shape, steps):
            raise refusal("a write through a view whose elements overlap cannot be traced")
        row = reshaped(base, (-1,))
        row[positions()] = contents
        return reshaped(row, base.shape)

    view = View(lambda base: reshaped(base, (-1,))[positions()], write if writeable else None)
    return view_of(
        x,
        view,
        lambda known: np.lib.stride_tricks.as_strided(known, shape, strides, writeable=writeable),
        ANY_ORDER,
    )
