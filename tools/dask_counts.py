"""Prints the table of tasks and bytes in docs/dask.md: `python -m tools.dask_counts`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback
from dask.task_spec import Alias

import megaops

_ROWS, _FEATURES = 65_536, 64


def _bytes_in(result: Any) -> int:
    if isinstance(result, (tuple, dict)):
        return sum(map(_bytes_in, result.values() if isinstance(result, dict) else result))
    return np.asarray(result).nbytes


def count(*arrays: da.Array) -> tuple[int, int]:
    """How many tasks computing these runs, and the bytes in those tasks' results that other tasks read."""
    sizes: dict[Any, int] = {}
    reads = []

    def record(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        read = sum(sizes.get(dependency, 0) for dependency in graph[key].dependencies)
        if isinstance(graph[key], Alias):
            sizes[key] = read
        else:
            sizes[key] = _bytes_in(result)
            reads.append(read)

    with Callback(posttask=record):
        dask.compute(*arrays, scheduler="synchronous")
    return len(reads), sum(reads)


def _loss(w: Any, x: Any, y: Any) -> Any:
    return np.mean((x @ w - y) ** 2)


def _by_hand(w: Any, x: Any, y: Any) -> Any:
    error = x @ w - y
    return np.mean(error**2), 2 * (error @ x) / len(x)


def table() -> str:
    steps: list[Callable[..., Any]] = [megaops.value_and_grad(_loss), _by_hand]
    lines = ["| Chunks | Tasks | Bytes | Tasks, `dask.array` | Bytes, `dask.array` |", "|---:" * 5 + "|"]
    for chunks in (4, 16, 64, 256):
        x, y = (
            da.ones(shape, chunks=(_ROWS // chunks, *shape[1:])).persist(scheduler="synchronous")
            for shape in ((_ROWS, _FEATURES), (_ROWS,))
        )
        counts = [n for step in steps for n in count(*step(np.ones(_FEATURES), x, y))]
        lines.append("| " + " | ".join(f"{n:,}" for n in (chunks, *counts)) + " |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
