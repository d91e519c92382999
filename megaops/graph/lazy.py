"""Recognises Dask's collections without importing Dask, and without computing them."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from megaops.core.evaluate import Array


def is_dask_array(value: Any) -> bool:
    kind = getattr(sys.modules.get("dask.array"), "Array", None)
    return kind is not None and isinstance(value, kind)


def is_lazy(value: Any) -> bool:
    """Whether `np.asarray` would have Dask compute it, as for an xarray object that holds a Dask array."""
    return hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None


def outline(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array of this type that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def outline_of(value: Any) -> Any:
    """The outline of a Dask array. Any other lazy value is refused, and the rest come back as they are."""
    if is_dask_array(value):
        if any(map(math.isnan, value.shape)):
            raise TypeError(
                f"a Dask array must have known chunk sizes, but its shape is {value.shape}; "
                "call its compute_chunk_sizes() first"
            )
        if isinstance(value._meta, np.ma.MaskedArray):
            raise TypeError(
                "masked arrays are not supported, as the mask would be lost; use dask.array.ma.filled"
            )
        return outline(value.shape, value.dtype)
    if is_lazy(value):
        raise TypeError(
            f"this {type(value).__name__} would have to be computed whole by Dask; pass the Dask array that "
            "it holds (.data, or .to_dask_array(lengths=True)), or compute it first"
        )
    return value
