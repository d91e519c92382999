"""Groups steps into partitions. A partition has a grid, and one task for each position in it.

The walk goes backwards from the results. Asking for a value in certain chunks asks its step for the same
chunks, so a broadcast or a NumPy argument is cut to fit whatever it meets. The walk stops, and the value is
stored by an earlier partition, at partial results, where chunks must move, and at work too heavy to repeat.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from megaops.distributed.values import Labels, Pattern, Patterns, ShardedStep, Value

Grid = tuple[Pattern, ...]


class Stored(NamedTuple):
    """A value that exists as a Dask array with these patterns."""

    value: Value
    patterns: Patterns


class Piece(NamedTuple):
    """What one task sees of a value. For each axis, `dims` has the axis of the grid that cuts it, or None."""

    value: Value
    dims: tuple[int | None, ...]

    def patterns(self, grid: Grid) -> Patterns:
        return tuple(None if dim is None else grid[dim] for dim in self.dims)


class Run(NamedTuple):
    """A step on pieces."""

    step: ShardedStep
    inputs: tuple[Piece, ...]
    outputs: tuple[Piece, ...]


@dataclasses.dataclass
class Partition:
    grid: Grid
    # Ordered sets.
    loads: dict[Piece, None]
    runs: dict[Run, None]
    outputs: list[Piece]


def _run_of(step: ShardedStep, dims: Mapping[Hashable, int | None]) -> Run:
    def pieces(values: Sequence[Value], axes: Sequence[Labels]) -> tuple[Piece, ...]:
        return tuple(Piece(x, tuple(map(dims.get, labels))) for x, labels in zip(values, axes, strict=True))

    return Run(step, pieces(step.inputs, step.axes.inputs), pieces(step.outputs, step.axes.outputs))


def _run_in_place(piece: Piece, grid: Grid, phase: int) -> Run | None:
    """The run that makes a piece inside the task that needs it, unless it must be, or is better, loaded."""
    value, step = piece.value, piece.value.step
    if step is None or step.is_partial:
        return None
    labels = step.labels_of(value)
    for label, own, wanted in zip(labels, value.patterns, piece.patterns(grid), strict=True):
        if own != wanted and (own or (wanted and not step.can_cut(label, wanted))):
            return None
    cut = {axis for axis, dim in enumerate(piece.dims) if dim is not None}
    runs_once = step.phase == phase and len(cut) == len(grid)
    if runs_once or step.repeated_from is not None or cut & value.repeats:
        return _run_of(step, dict(zip(labels, piece.dims, strict=True)))
    return None


def _partition_for(stored: Stored, step: ShardedStep) -> Partition:
    asked = zip(step.labels_of(stored.value), stored.patterns, strict=True)
    patterns = step.patterns | {label: pattern for label, pattern in asked if pattern}
    labels = sorted(patterns, key=patterns.__getitem__)
    last = _run_of(step, {label: dim for dim, label in enumerate(labels)})
    output = last.outputs[step.outputs.index(stored.value)]
    partition = Partition(tuple(patterns[label] for label in labels), {}, {last: None}, [output])
    pending = [last]
    while pending:
        for piece in pending.pop().inputs:
            run = _run_in_place(piece, partition.grid, step.phase)
            if run is None:
                partition.loads[piece] = None
            elif run not in partition.runs:
                partition.runs[run] = None
                pending.append(run)
    return partition


def as_stored(value: Value) -> Stored:
    return Stored(value, value.patterns)


def as_result(value: Value, inputs: Sequence[Value]) -> Stored:
    """A result that only repeats along an axis, as the gradient of a sum does, is chunked like an input."""
    patterns = list(value.patterns)
    for axis in sorted(value.repeats):
        assert value.step is not None
        alike = [x.patterns[axis] for x in inputs if x.shape == value.shape and any(x.patterns)]
        alike += [x.patterns[0] for x in inputs if axis == 0 and x.shape[:1] == value.shape[:1]]
        pattern = next(filter(None, alike), None)
        if pattern and not patterns[axis] and value.step.can_cut(value.step.labels_of(value)[axis], pattern):
            patterns[axis] = pattern
    return Stored(value, tuple(patterns))


def cut_into_partitions(results: Sequence[Stored]) -> list[Partition]:
    """The partitions in an order in which they can run. Values of one phase and grid share a partition."""
    alone: dict[Stored, tuple[ShardedStep, Partition]] = {}
    pending = list(results)
    while pending:
        stored = pending.pop()
        if stored not in alone and (step := stored.value.step) is not None:
            alone[stored] = step, _partition_for(stored, step)
            pending += [as_stored(piece.value) for piece in alone[stored][1].loads]

    # A turn is a phase, and an order in it: first what is whole, then each partition after those it loads.
    turns: dict[Stored, tuple[int, int]] = {}
    shared: dict[tuple[tuple[int, int], Grid], Partition] = {}
    for stored, (step, partition) in sorted(alone.items(), key=lambda item: item[1][0].number):
        earlier = [turns[as_stored(piece.value)] for piece in partition.loads if piece.value.step]
        turn = max(
            [(step.phase, int(bool(partition.grid))), *((phase, order + 1) for phase, order in earlier)]
        )
        turns[stored] = turn
        if (first := shared.setdefault((turn, partition.grid), partition)) is not partition:
            first.loads.update(partition.loads)
            first.runs.update(partition.runs)
            first.outputs += partition.outputs
    return [shared[key] for key in sorted(shared)]
