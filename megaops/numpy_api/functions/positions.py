"""Functions that work out positions, and that pack bits."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from megaops._opdef import Bits
from megaops.numpy_api.dispatch import implements, run_now
from megaops.numpy_api.functions.arguments import as_shape, flat_if_none
from megaops.trace.array import apply, cast, lift, require, reshaped
from megaops.trace.refusals import refusal


def _for_the_shape(function: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    like = np.broadcast_to(False, [*map(operator.index, lift(arr).shape)])
    return run_now(function, (like, *args), kwargs)


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    implements(_function)(functools.partial(_for_the_shape, _function))


def _as_positions(x: Any) -> Any:
    return lift(x).astype(np.intp, casting="same_kind")


@implements(np.ix_, defers_errors=True)
def ix_(*args: Any) -> tuple[Any, ...]:
    vectors = [*map(lift, args)]
    if any(x.ndim != 1 or x.dtype.kind not in "biu" for x in vectors):
        raise refusal("np.ix_ is traced for vectors of integers or bools")
    return tuple(
        (np.flatnonzero(x) if x.dtype == bool else x)[(*[None] * axis, ..., *[None] * (len(args) - 1 - axis))]  # type: ignore[arg-type]
        for axis, x in enumerate(vectors)
    )


def _in_order(items: Any, order: str) -> Any:
    """With the axis that changes fastest last."""
    return items[:: {"C": 1, "F": -1}.get(order, 0)]


@implements(np.ravel_multi_index, defers_errors=True)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    dims, total = as_shape(dims), 0
    modes = [mode] * len(dims) if isinstance(mode, str) else mode
    for index, n, own in _in_order([*zip(map(_as_positions, multi_index), dims, modes, strict=True)], order):
        if own == "raise":
            index = require(
                index, (index >= 0) & (index < n), ValueError, "invalid entry in coordinates array"
            )
        elif own in ("wrap", "clip"):
            index = index % n if own == "wrap" else np.clip(index, 0, n - 1)
        else:
            raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {own!r}")
        total = total * n + index
    return total


@implements(np.unravel_index, defers_errors=True)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    shape, rest, found = as_shape(shape), _as_positions(indices), []
    rest = require(
        rest, (rest >= 0) & (rest < math.prod(shape)), ValueError, "an index is out of bounds for the shape"
    )
    for n in reversed(_in_order(shape, order)):
        found.append(rest % n)
        rest = rest // n
    return tuple(_in_order(found[::-1], order))


def _is_little(bitorder: str) -> bool:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    return bitorder == "little"


@implements(np.packbits, defers_errors=True)
def packbits(a: Any, /, axis: Any = None, bitorder: Any = "big") -> Any:
    x, axis = flat_if_none(a, axis)
    if x.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits: Any = np.moveaxis(cast(x, bool), axis, -1)  # type: ignore[type-var]
    count = (bits.shape[-1] + 7) // 8
    bits = np.pad(bits, [(0, 0)] * (x.ndim - 1) + [(0, 8 * count - bits.shape[-1])])
    packed = apply(Bits(little=_is_little(bitorder)), reshaped(bits, (*bits.shape[:-1], count, 8)))
    return np.moveaxis(packed, -1, axis)  # type: ignore[type-var]


@implements(np.unpackbits, defers_errors=True)
def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Any:
    x, axis = flat_if_none(a, axis)
    if x.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    rows: Any = np.moveaxis(x, axis, -1)  # type: ignore[type-var]
    length = 8 * rows.shape[-1]
    bits: Any = reshaped(apply(Bits(True, _is_little(bitorder)), rows), (*rows.shape[:-1], length))
    if count is not None:
        if (count := operator.index(count)) < -length:
            raise ValueError("-count larger than number of elements")
        bits = np.pad(bits, [(0, 0)] * (x.ndim - 1) + [(0, max(count - length, 0))])[..., :count]
    return np.moveaxis(bits, -1, axis)
