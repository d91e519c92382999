"""Fits logistic regression on a Dask cluster, to more data than its workers' memory holds together.

The loss is plain NumPy. Each step makes or reads a chunk, takes its share of the gradient, and drops it.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster

import megaops

FEATURES = 16
TRUE_WEIGHTS = np.linspace(-1, 1, FEATURES)
_ROWS_PER_CHUNK = 100_000


def read_chunk(block_id: tuple[int, ...]) -> np.ndarray:
    """Rows of features, each with its label at the end. Real data would come from `da.from_zarr`."""
    rng = np.random.default_rng(block_id[0])
    rows = rng.uniform(-1, 1, (_ROWS_PER_CHUNK, FEATURES + 1))
    rows[:, -1] = rows[:, :-1] @ TRUE_WEIGHTS > rng.logistic(size=_ROWS_PER_CHUNK)
    return rows


def load(size: float) -> da.Array:
    """At least `size` bytes."""
    count = int(size // (_ROWS_PER_CHUNK * (FEATURES + 1) * 8)) + 1
    chunks = ((_ROWS_PER_CHUNK,) * count, (FEATURES + 1,))
    return da.map_blocks(read_chunk, chunks=chunks, meta=np.empty((0, 0)))


def loss(weights: np.ndarray, rows: Any) -> float:
    logits = rows[:, :-1] @ weights
    return np.mean(np.logaddexp(0, logits) - rows[:, -1] * logits)


def fit(rows: da.Array, steps: int) -> np.ndarray:
    loss_and_gradient = megaops.value_and_grad(loss)
    weights = np.zeros(FEATURES)
    for step in range(steps):
        # Computing both at once reads the data once.
        value, gradient = dask.compute(*loss_and_gradient(weights, rows))
        weights -= 16 * gradient
        print(f"step {step}: loss {value:.5f}")
    return weights


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=parse_bytes, default="500MB", help="each worker's limit")
    parser.add_argument("--times", type=float, default=2, help="the data's size over all workers' memory")
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args(argv)

    memory = options.workers * options.memory
    rows = load(options.times * memory)
    print(f"{format_bytes(rows.nbytes)} of data, {format_bytes(memory)} of memory")
    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=options.memory,
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster):
        weights = fit(rows, options.steps)
    print(f"largest error in a weight: {np.abs(weights - TRUE_WEIGHTS).max():.3f}")


if __name__ == "__main__":
    main()
