"""With `array.query-planning` on, a Dask array is an expression. Our tasks are added to plain graphs."""

from __future__ import annotations

from typing import Any

from dask.array.core import Array
from dask.core import flatten


def as_graph(array: Any) -> Array:
    if isinstance(array, Array):
        return array
    planned = array.optimize()
    return Array(planned.__dask_graph__(), planned.name, planned.chunks, meta=planned._meta)


def as_expression(array: Array) -> Any:
    from dask.array._array_expr._collection import from_graph

    keys = [*flatten(array.__dask_keys__())]
    return from_graph(dict(array.dask), array._meta, array.chunks, keys, "megaops-result")
