"""Joining the items of a list that a compiled loop has grown, which are already the rows of one array."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops.numpy_api.dispatch import OF_STACKS
from megaops.trace.array import require


def _stack(rows: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    rows = require(rows, rows.shape[0] > 0, ValueError, "need at least one array to stack")
    return np.moveaxis(rows, 0, axis).astype(dtype or rows.dtype, casting="same_kind")


def _concatenate(rows: Any, axis: int | None = 0, *, dtype: Any = None) -> Any:
    if axis is None:
        return _stack(rows, dtype=dtype).ravel()
    count, *shape = rows.shape
    axis = range(len(shape))[axis]
    return _stack(rows, axis, dtype=dtype).reshape(*shape[:axis], count * shape[axis], *shape[axis + 1 :])


def _vstack(rows: Any) -> Any:
    return _concatenate(rows.reshape(rows.shape[0], *[1] * (3 - rows.ndim), *rows.shape[1:]))


OF_STACKS.update(
    {
        np.stack: _stack,
        np.concatenate: _concatenate,
        np.vstack: _vstack,
        np.hstack: lambda rows: _stack(rows) if rows.ndim == 1 else _concatenate(rows, min(rows.ndim - 2, 1)),
        np.column_stack: lambda rows: (
            _concatenate(rows, 1) if rows.ndim > 2 else np.atleast_2d(_stack(rows, -1))
        ),
    }
)
