"""Calls a routine on lengths that only a run knows."""

from __future__ import annotations

from collections.abc import Sequence

from megaops.compiler.control.affine import Int
from megaops.compiler.control.block import Block
from megaops.compiler.control.flow import OpenOperand, OpenRoutine
from megaops.compiler.control.values import Formula, Memory, Small, Value
from megaops.compiler.cpu.inner_loops import routine_loop
from megaops.compiler.cpu.memory_plan import aligned
from megaops.core import Shape
from megaops.core.routines import Division, Routine

# As in ext/runtime/open_routine.c.
_MAX_TILES = 16


def in_memory(block: Block, value: Value, is_contiguous: bool = False) -> Memory:
    """If it `is_contiguous`, that is along its last axis."""
    if type(value) is Formula and not value.args and not is_contiguous:
        scalar = block.copied(Small.of([block.elements.element(value)], (), value.dtype))
        return block.elements.view(scalar, value.shape, [])
    is_fit = type(value) is Memory and not (is_contiguous and value.strides[-1] != value.dtype.itemsize)
    return value if is_fit else block.copied(value)


def _as_operand(block: Block, routine: Routine, position: int, x: Value) -> Memory:
    """Contiguous along the axis on which the routine counts."""
    if (wanted := dict(routine.contiguous or ()).get(position)) is None:
        return in_memory(block, x)
    elements, own = block.elements, routine.axes[position]
    axis = own.index(wanted) - len(own)
    return elements.moved(in_memory(block, elements.moved(x, axis, -1), is_contiguous=True), -1, axis)


def results_for(block: Block, routine: Routine, batch: Shape, lengths: Shape) -> list[Memory]:
    own = zip(routine.axes[-len(routine.dtypes) :], routine.dtypes, strict=True)
    return [block.elements.empty((*batch, *(lengths[axis] for axis in axes)), dtype) for axes, dtype in own]


def _over_batch(block: Block, routine: Routine, operands: Sequence[Memory], batch: Shape) -> list[Memory]:
    """With the same leading axes: as few as can be, but as many as the loop walks."""
    elements = block.elements
    spread = [
        elements.broadcast(x, (*batch, *x.shape[len(x.shape) - len(axes) :]))
        for x, axes in zip(operands, routine.axes, strict=True)
    ]
    merged, rank = elements.merged(spread, len(batch))
    padding = [None] * (routine.walks - rank)
    return [elements.rearranged(x, [*padding, *range(len(x.shape))]) for x in merged]


def _least_of(division: Division, lengths: Shape) -> int:
    """The runtime knows no granules. A length that has one is fixed, so its tiles are settled here."""
    if division.granule == 1:
        return division.least
    least = max(division.least, -(-lengths[division.axis] // _MAX_TILES))
    return -(-least // division.granule) * division.granule


def call_routine(
    block: Block,
    routine: Routine,
    inputs: Sequence[Value],
    batch: Shape,
    lengths: Shape,
    work: Int,
    results: Sequence[Memory] = (),
) -> Sequence[Memory]:
    """`routine` may have been made for other lengths, if they need as much scratch memory."""
    code, inputs = block.code, [_as_operand(block, routine, position, x) for position, x in enumerate(inputs)]
    results = results or results_for(block, routine, batch, lengths)
    views = _over_batch(block, routine, [*inputs, *results], batch)
    rank = len(views[0].shape) - len(routine.axes[0])
    operands, core_steps = [], [x.strides[rank - 1] for x in views if routine.walks == 2]
    for x, axes in zip(views, routine.axes, strict=True):
        named = dict(zip(axes, x.strides[rank:], strict=True))
        strides = [*x.strides[:rank], *(named.get(axis, 0) for axis in range(len(lengths)))]
        dims = sum(1 << dim for dim in (*range(rank), *(rank + axis for axis in axes)))
        place = x.buffer, code.register(x.offset), x.dtype.itemsize
        operands.append(OpenOperand(*place, dims, [*map(code.register, strides)]))
        core_steps += named.values()
    is_divisible = not routine.threaded and routine.target is None
    divisions = [(rank + division.axis, _least_of(division, lengths)) for division in routine.divisions]
    divisions += [(dim, 1) for dim in range(rank) if dim not in dict(divisions)]
    described = OpenRoutine(
        routine,
        *routine_loop(routine, tuple(x.dtype for x in views), block.unit.options.isa),
        rank,
        [*map(code.register, (*views[0].shape[:rank], *lengths))],
        operands,
        [*map(code.register, core_steps)],
        divisions * is_divisible,
        code.register(work),
        aligned(routine.scratch_bytes),
    )
    reads = [*described.dims, described.work, *(n for x in operands for n in (x.offset, *x.strides))]
    code.emit("ROUTINE", described, reads=reads)
    return results
