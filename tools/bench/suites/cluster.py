"""One function on the same Dask arrays and the same cluster, as it is ("dask") and through to_static.

The data is already in the workers' memory. A call builds the graph and waits for the result.
"""

from __future__ import annotations

import atexit
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import megaops
from tools.bench.suites import Call, Case

ENGINES = ("dask", "megaops2")
_WORKERS, _CHUNKS, _CHUNK_LENGTH = 2, 8, 8_000_000


def _gaussian_log_likelihood(x: Any, y: Any) -> Any:
    scale = 0.5 + np.exp(-x * x)
    error = (y - np.tanh(2 * x + 1)) / scale
    return np.mean(-0.5 * error * error - np.log(scale))


def _huber_loss(x: Any, y: Any) -> Any:
    error = np.abs(1.5 * x + 0.25 - y)
    return np.mean(np.where(error < 1, 0.5 * error * error, error - 0.5))


@functools.cache
def _data() -> tuple[Any, ...]:
    import dask.array as da
    from distributed import Client, wait

    client = Client(n_workers=_WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    atexit.register(client.shutdown)
    # Made as one array, so that matching chunks of x and y lie on one worker.
    both = da.random.default_rng(0).standard_normal(
        (2, _CHUNKS * _CHUNK_LENGTH), dtype=np.float32, chunks=(2, _CHUNK_LENGTH)
    )
    arrays = client.persist([both[0], both[1]])
    wait(arrays)
    return tuple(arrays)


def _case(function: Callable[..., Any]) -> Case:
    def prepare(engine: str) -> Call:
        arrays, run = _data(), function if engine == "dask" else megaops.to_static(function)
        return lambda: run(*arrays).compute()

    def check(result: Any) -> None:
        expected = function(*(array.astype(np.float64) for array in _data())).compute()
        np.testing.assert_allclose(result, expected, rtol=1e-5)

    return Case(prepare, check)


CASES = {"log_likelihood": _case(_gaussian_log_likelihood), "huber_loss": _case(_huber_loss)}
