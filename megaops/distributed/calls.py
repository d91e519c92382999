"""Runs a trace lazily: plans once for each way that its inputs are chunked, and builds a graph per call."""

from __future__ import annotations

import functools
import linecache
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask.array as da
from dask.array.core import Array

from megaops import core
from megaops._opdef import PyOpBase
from megaops.core.node import DType, supported_dtype
from megaops.distributed.graphs import PartitionGraph, in_chunks
from megaops.distributed.local_ops import local_op
from megaops.distributed.partition import Partition, Piece, Stored, as_result, as_stored, cut_into_partitions
from megaops.distributed.planning import as_expression, as_graph
from megaops.distributed.propagate import propagate
from megaops.distributed.specs import DistributedInputSpec
from megaops.distributed.tasks import PartitionTask
from megaops.distributed.values import Patterns, Value, chunks_of, patterns_of
from megaops.graph.arrays import WEAK_TYPES, as_array
from megaops.graph.inline import inline
from megaops.graph.subgraph import ControlOp, describe_op
from megaops.graph.subgraph_op import CompiledOp
from megaops.lowering.effects import has_effects
from megaops.trace.refusals import refusal

_MAX_PLANS = 16


class _Plan(NamedTuple):
    partitions: list[tuple[Partition, PartitionTask, list[Piece]]]
    results: list[Stored]
    warnings: list[str]


def _gatherings(partitions: Sequence[Partition]) -> Iterator[str]:
    for step in dict.fromkeys(run.step for partition in partitions for run in partition.runs):
        for x, labels in step.labelled_inputs():
            axes = [
                axis for axis, label in enumerate(labels) if x.patterns[axis] and label not in step.patterns
            ]
            if axes:
                source = step.origin.source
                yield (
                    f"{step.origin} needs axis {' and '.join(map(str, axes))} of an array of shape {x.shape} "
                    "whole, so its chunks are joined, and must fit in one worker's memory"
                    + (f"\n    {linecache.getline(*source).strip()}" if source else "")
                )


class LazyCall:
    """`specs` has a spec, or None, for each input of `op`."""

    def __init__(self, op: CompiledOp, output_count: int, specs: Sequence[Any]) -> None:
        self._op, self._specs = op, specs
        self._graph = inline(op, len(specs), output_count)
        self._plan_for = functools.lru_cache(_MAX_PLANS)(self._plan)
        for step in self._graph.steps:
            if isinstance(step.op, ControlOp):
                raise refusal(
                    f"{describe_op(step.op)} cannot be used with Dask arrays; use np.where, or a loop of "
                    "Python's",
                    step.source,
                )
            if has_effects(step.op):
                way_out = (
                    "call it through map_blocks"
                    if isinstance(step.op, PyOpBase)
                    else "draw with dask.array.random"
                )
                raise refusal(
                    f"{describe_op(step.op)} must run once per call and in order, which Dask's tasks do not, "
                    f"so it cannot be used with Dask arrays; {way_out}, and pass the result in",
                    step.source,
                )

    def _plan(self, types: tuple[tuple[tuple[int, ...], DType, type | None, Patterns], ...]) -> _Plan:
        inputs = [
            Value(core.placeholder(shape, dtype, weak), patterns, position)
            for position, (shape, dtype, weak, patterns) in enumerate(types)
        ]
        results = [as_result(value, inputs) for value in propagate(self._graph, inputs)]
        partitions = cut_into_partitions(results)
        plan = _Plan([], results, list(dict.fromkeys(_gatherings(partitions))))
        for partition in partitions:
            op, pieces = local_op(partition, self._op.name, self._op.gopt_level)
            plan.partitions.append((partition, PartitionTask(op), pieces))
        return plan

    def specialise(self, signature: Any) -> LazyCall:
        """A runner asks this when every input is a NumPy array, as with distributed specs it may be."""
        return self

    def __call__(self, values: Sequence[Any], journal: object = None) -> tuple[da.Array, ...]:
        inputs = []
        types: list[Any] = []
        for x, spec in zip(values, self._specs, strict=True):
            weak = type(x) if type(x) in WEAK_TYPES else None
            x = as_graph(x) if isinstance(x, da.Array) else as_array(x)
            chunks = x.chunks if isinstance(x, Array) else [(n,) for n in x.shape]
            if isinstance(spec, DistributedInputSpec):
                chunks = spec._chunks_for(x.shape)
            inputs.append(x)
            types.append((x.shape, supported_dtype(x.dtype), weak, patterns_of(chunks)))
        plan = self._plan_for(tuple(types))
        for message in plan.warnings:
            warnings.warn(message, stacklevel=2)
        results = _build(plan, inputs)
        return results if da.Array is Array else tuple(map(as_expression, results))


def _build(plan: _Plan, inputs: Sequence[Any]) -> tuple[Array, ...]:
    arrays: dict[Stored, Array] = {}

    def fetch(wanted: Stored) -> Array:
        if wanted not in arrays:
            value = wanted.value
            if value.step is not None:
                source = arrays[as_stored(value)]
            else:
                source = as_array(value.constant) if value.position is None else inputs[value.position]
            arrays[wanted] = in_chunks(source, chunks_of(value.shape, wanted.patterns))
        return arrays[wanted]

    for partition, task, pieces in plan.partitions:
        operands = [fetch(Stored(piece.value, piece.patterns(partition.grid))) for piece in pieces]
        for piece, array in PartitionGraph(partition, task, pieces, operands).outputs():
            arrays[Stored(piece.value, piece.patterns(partition.grid))] = array
    # Dask's own assignment changes an array object, so none is shared with an argument or another result.
    return tuple(fetch(stored).copy() for stored in plan.results)
