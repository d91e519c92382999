"""Turns partitions into Dask's tasks, and their outputs into Dask arrays.

Every name is a token of the op and of the names that it reads, down to the contents of NumPy arrays.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dask.array.blockwise import blockwise
from dask.array.core import Array, from_array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from megaops.distributed import tasks
from megaops.distributed.partition import Partition, Piece
from megaops.distributed.values import chunks_of

# The most partial results that one task combines.
FAN_IN = 8

Key = tuple[Any, ...]


def in_chunks(array: Any, chunks: tuple[tuple[int, ...], ...]) -> Array:
    """A NumPy or Dask array in these chunks, none of which is empty unless the array is."""
    if not isinstance(array, Array):
        return from_array(array, chunks)  # which copies it, and names it after its contents
    if array.chunks == chunks or array.npartitions == 1 == math.prod(map(len, chunks)):
        return array
    if array.size == 0:
        return from_array(np.empty(array.shape, array.dtype), chunks)
    for axis, lengths in enumerate(array.chunks):
        if not all(lengths):
            array = array.blocks[(*[slice(None)] * axis, np.flatnonzero(lengths).tolist())]
    return array.rechunk(chunks)


class PartitionGraph:
    """The tasks of one partition, each of which gives a tuple, and those that take the tuples apart."""

    def __init__(
        self,
        partition: Partition,
        task: tasks.PartitionTask,
        pieces: Sequence[Piece],
        arrays: Sequence[Array],
    ) -> None:
        self._partition = partition
        self._token = tokenize(task, [array.name for array in arrays], [piece.dims for piece in pieces])
        self._name = f"megaops-stage-{self._token}"
        rank = len(partition.grid)
        if not rank:
            # Dask would fuse a blockwise layer into those that read it, and so run it for each chunk.
            layer = {(self._name,): (task, *[(array.name, *[0] * array.ndim) for array in arrays])}
            self._graph = HighLevelGraph.from_collections(self._name, layer, arrays)
            self._padding: tuple[int, ...] = ()
            return
        # Whole axes stay in the index of the output, since a block that is contracted comes in a list.
        indices = [[rank + axis if dim is None else dim for axis, dim in enumerate(p.dims)] for p in pieces]
        everything = sorted(set().union(*indices))
        operands = itertools.chain.from_iterable(zip(arrays, map(tuple, indices), strict=True))
        meta = np.empty((0,) * len(everything), object)
        blocks = blockwise(task, tuple(everything), *operands, name=self._name, meta=meta, align_arrays=False)
        self._graph, self._padding = blocks.dask, (0,) * (len(everything) - rank)

    def _positions(self, dims: Sequence[int]) -> Iterator[dict[int | None, int]]:
        for position in np.ndindex(*[len(self._partition.grid[dim]) for dim in dims]):
            yield dict(zip(dims, position, strict=True))

    def _key(self, position: dict[int | None, int]) -> Key:
        return (self._name, *[position[dim] for dim in range(len(self._partition.grid))], *self._padding)

    def _trees(self, kept: Sequence[int], outputs: Sequence[int]) -> tuple[HighLevelGraph, str, list[Key]]:
        """Combines these outputs over the other axes of the grid. There is a root for each kept position."""
        steps: list[Any] = [self._partition.outputs[output].value.step for output in outputs]
        functions = [step.axes.combine for step in steps]
        name = f"megaops-combine-{tokenize(self._token, kept, outputs, [f.__name__ for f in functions])}"
        combine, select = (
            functools.partial(tasks.combine, functions),
            functools.partial(tasks.select, outputs),
        )
        layer: dict[Key, Any] = {}

        def add(*task: Any) -> Key:
            layer[key := (name, len(layer))] = task
            return key

        roots = []
        folded = [dim for dim in range(len(self._partition.grid)) if dim not in kept]
        for position in self._positions(kept):
            keys = [self._key(position | other) for other in self._positions(folded)]
            if len(outputs) < len(self._partition.outputs):
                # The other outputs may be large, and must not travel with these.
                keys = [add(select, key) for key in keys]
            while len(keys) > 1:
                groups = [keys[start : start + FAN_IN] for start in range(0, len(keys), FAN_IN)]
                keys = [add(combine, *group) if len(group) > 1 else group[0] for group in groups]
            roots += keys
        return _extended(self._graph, self._name, name, layer), name, roots

    def outputs(self) -> Iterator[tuple[Piece, Array]]:
        partition = self._partition
        by_dims: dict[tuple[int, ...], list[int]] = {}
        for output, piece in enumerate(partition.outputs):
            by_dims.setdefault(tuple(sorted(dim for dim in piece.dims if dim is not None)), []).append(output)
        for kept, outputs in by_dims.items():
            positions, is_partial = list(self._positions(kept)), len(kept) < len(partition.grid)
            if is_partial:
                graph, source, keys = self._trees(kept, outputs)
            else:
                graph, source, keys = self._graph, self._name, [*map(self._key, positions)]
            for place, output in enumerate(outputs):
                piece = partition.outputs[output]
                node, name = piece.value.node, f"megaops-result-{tokenize(source, output, piece.dims)}"
                pick = functools.partial(tasks.result, place if is_partial else output, node.dtype)
                layer = {
                    (name, *[position.get(dim, 0) for dim in piece.dims]): (pick, key)
                    for position, key in zip(positions, keys, strict=True)
                }
                chunks = chunks_of(node.shape, piece.patterns(partition.grid))
                meta = np.empty((0,) * node.ndim, node.dtype)
                yield piece, Array(_extended(graph, source, name, layer), name, chunks, meta=meta)


def _extended(graph: HighLevelGraph, source: str, name: str, layer: dict[Key, Any]) -> HighLevelGraph:
    layers: dict[str, Any] = {**graph.layers, name: layer}
    return HighLevelGraph(layers, {**graph.dependencies, name: {source}})
