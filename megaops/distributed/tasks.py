"""What runs on the workers."""

from __future__ import annotations

import functools
import hashlib
import multiprocessing
import pickle
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import _native
from megaops._opdef import apply
from megaops.core.evaluate import Array
from megaops.graph.arrays import as_array
from megaops.graph.subgraph_op import CompiledOp
from megaops.locks import ProcessLock

_MAX_LOADED = 128
_MAX_KINDS = 64
_loading = ProcessLock()


class _Loaded:
    """A partition's op in this process. Threads that meet a new kind of chunk together compile it once."""

    def __init__(self, pickled: bytes) -> None:
        self._op: CompiledOp = pickle.loads(pickled)
        self._compiled: set[Any] = set()
        self._compiling = ProcessLock()

    def run(self, blocks: Sequence[Array]) -> tuple[Array, ...]:
        kind = tuple((block.shape, block.strides) for block in blocks)
        if kind not in self._compiled:
            with self._compiling():
                if kind not in self._compiled:
                    results = apply(self._op, *blocks)
                    if len(self._compiled) == _MAX_KINDS:
                        self._compiled.clear()
                    self._compiled.add(kind)
                    return results
        return apply(self._op, *blocks)


_load = functools.lru_cache(_MAX_LOADED)(_Loaded)


def _runs_alone() -> bool:
    """Dask gives a task one core, except that its synchronous scheduler runs nothing else."""
    return threading.current_thread() is threading.main_thread() and multiprocessing.parent_process() is None


class PartitionTask:
    """Runs a partition on blocks. It travels as the bytes of its op, which a process unpickles only once."""

    def __init__(self, op: CompiledOp) -> None:
        self._pickled = pickle.dumps(op, protocol=5)
        self._token = hashlib.sha256(self._pickled).hexdigest()

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, *blocks: Any) -> tuple[Array, ...]:
        with _loading():
            loaded = _load(self._pickled)
        previous = _native.cap_this_thread(0 if _runs_alone() else 1)
        try:
            return loaded.run([as_array(block) for block in blocks])
        finally:
            _native.cap_this_thread(previous)


def select(positions: Sequence[int], results: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(results[position] for position in positions)


def combine(functions: Sequence[np.ufunc], *partials: Sequence[Array]) -> tuple[Array, ...]:
    """Folds each of several partial results with its function. Sums go on in double precision."""
    totals = []
    for function, (first, *others) in zip(functions, zip(*partials, strict=True), strict=True):
        widens = function is np.add and first.dtype.kind in "fc"
        total = np.array(first, np.promote_types(first.dtype, np.float64) if widens else first.dtype)
        with np.errstate(all="ignore"):
            for other in others:
                function(total, other, out=total)
        totals.append(total)
    return tuple(totals)


def result(position: int, dtype: Any, results: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        return results[position].astype(dtype, copy=False)


# Pickled Dask arrays have it under this name.
StageTask = PartitionTask
