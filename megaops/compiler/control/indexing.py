"""Reads and writes whose place, or whose lengths, are known only as the code runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops import _opdef, core
from megaops.compiler.control.affine import Int, is_fixed
from megaops.compiler.control.block import Block
from megaops.compiler.control.routines import call_routine
from megaops.compiler.control.scalars import Scalar, Scalars
from megaops.compiler.control.values import (
    Formula,
    Memory,
    Pending,
    Positions,
    Value,
    buffers_of,
    covers_buffer,
    is_large,
    is_same_place,
    is_small,
)
from megaops.core import Shape
from megaops.core.node import INT64, Fault
from megaops.core.routines import gathering, scattering
from megaops.graph.inline import FlatStep
from megaops.lowering.indexing import axes_of

READS = (_opdef.Subtensor, _opdef.IndexingMultiAxisVec)
WRITES: dict[type, np.ufunc | None] = {
    **dict.fromkeys((_opdef.SetSubtensor, _opdef.IndexingSetMultiAxisVec, _opdef.UfuncAt)),
    **dict.fromkeys((_opdef.IncrSubtensor, _opdef.IndexingIncrMultiAxisVec), np.add),
}
_SINGLE = (_opdef.Subtensor, _opdef.SetSubtensor, _opdef.IncrSubtensor)


class _Selection(NamedTuple):
    """A view, and then `indices` into its `axes`, whose own axes go at `position`."""

    shape: Shape
    index_map: list[Any]
    axes: list[int]
    indices: list[Value]
    position: int


def _sliced(code: Scalars, length: Int, start: Int, stop: Int, step: Int) -> tuple[Int, Int, Int]:
    """The first position, the step and the count, as Python's slices have them."""
    step = 1 if step is None else step
    code.check(code.not_equal(step, 0), Fault(ValueError, "slice step cannot be zero"))
    is_backward = code.less(step, 0)
    lower, upper = -is_backward, length - is_backward

    def clamped(bound: Int, forward: Int, backward: Int) -> Int:
        if bound is None:
            return code.select(is_backward, backward, forward)
        if (is_negative := code.less(bound, 0)) == 0:
            return code.minimum(bound, upper)
        return code.select(
            is_negative, code.maximum(code.minimum(bound, 0) + length, lower), code.minimum(bound, upper)
        )

    start, stop = clamped(start, lower, upper), clamped(stop, upper, lower)
    count = code.maximum(-code.floor_divide(start - stop, step), 0)
    return start, step, code.minimum(count, code.range_of(length)[1])


def _select(block: Block, op: Any, shape: Shape, bounds: Sequence[Value]) -> _Selection:
    code, elements, remaining = block.code, block.elements, iter(bounds)
    items = dict(zip(axes_of(op.items, len(shape)), op.items, strict=True))
    given = {axis: [next(remaining) if flag else None for flag in item[1:]] for axis, item in items.items()}
    has_arrays = not isinstance(op, _SINGLE) and any(parts[3] and parts[3].shape for parts in given.values())
    lengths: list[Int] = []
    selection = _Selection((), [], [], [], 0)
    for axis, length in enumerate(shape):
        *ends, index = given.get(axis, [None] * 4)
        if index is not None and not has_arrays:
            selection.index_map.append((code.wrap(_single(block, index), length, axis), ()))
            continue
        start, step, count = (
            _sliced(code, length, *(end and _single(block, end) for end in ends))
            if any(ends)
            else (0, 1, length)
        )
        selection.index_map.append((start, ((len(lengths), step),)))
        lengths.append(count)
        if index is not None:
            selection.axes.append(axis)
            selection.indices.append(elements.lazy(index))
    axes = selection.axes
    is_adjacent = axes and axes[-1] - axes[0] == len(axes) - 1
    return selection._replace(shape=tuple(lengths), position=axes[0] if is_adjacent else 0)


def _single(block: Block, value: Value) -> Int:
    size = block.elements.size_of(value.shape)
    block.code.check(
        block.code.equal(size, 1), Fault(ValueError, "an index must have one element, not {value}"), size
    )
    return block.code.as_index(block.elements.element(value), value.dtype)


def _spread(block: Block, region: Memory, selection: _Selection) -> tuple[list[int | None], list[Value]]:
    """Each axis of the selection as the region's, or None for an index's. Also the indices over them all."""
    elements, (_, _, axes, indices, position) = block.elements, selection
    picked = elements.common_shape([index.shape for index in indices])
    rest = [axis for axis in range(len(region.shape)) if axis not in axes]
    lengths = [region.shape[axis] for axis in rest]
    shape = (*lengths[:position], *picked, *lengths[position:])
    spread = [(0, ((position + axis, 1),)) for axis in range(len(picked))]
    args = [elements.view(elements.broadcast(index, picked), shape, spread) for index in indices]
    return [*rest[:position], *[None] * len(picked), *rest[position:]], args


def _suits_routine(block: Block, selection: _Selection) -> bool:
    """A routine is quick without machine code, but costs a call, and reads its indices from memory."""
    return not block.is_repeated and all(type(x) is Memory and x.dtype == INT64 for x in selection.indices)


def _by_routine(
    block: Block, region: Memory, selection: _Selection, value: Value = None, combine: np.ufunc | None = None
) -> Memory:
    """Gathers or, given a `value`, scatters."""
    order, indices = _spread(block, region, selection)
    shape, lengths = indices[0].shape, tuple(region.shape[axis] for axis in selection.axes)
    seen, work = (
        block.elements.rearranged(region, [*order, *selection.axes]),
        block.elements.size_of(shape) * 4,
    )
    if value is None:
        return call_routine(
            block, gathering((), (1,) * len(lengths), region.dtype), [seen, *indices], shape, lengths, work
        )[0]
    routine = scattering((), (1,) * len(lengths), region.dtype, combine)._replace(target=())
    inputs = [_fitted(block, value, shape, region.dtype), *indices]
    return call_routine(block, routine, inputs, shape, lengths, work, [seen])[0]


def _addresses(block: Block, region: Memory, selection: _Selection) -> Formula:
    """The offset in the buffer of each element that the index arrays pick."""
    code, (order, args), (_, _, axes, indices, _) = block.code, _spread(block, region, selection), selection
    shape = args[0].shape
    base = Positions(region.offset, [0 if axis is None else region.strides[axis] for axis in order], shape)

    def address(scalars: Sequence[Scalar]) -> Scalar:
        offset = code.integer(scalars[0])
        for axis, index, scalar in zip(axes, indices, scalars[1:], strict=True):
            wrapped = code.wrap(code.as_index(scalar, index.dtype), region.shape[axis], axis)
            offset += code.times(wrapped, region.strides[axis])
        return code.register(offset)

    return Formula(address, [base, *args], shape, base.dtype, code.origin)


def _suits_nodes(block: Block, step: FlatStep, first_bound: int) -> bool:
    """Whether the op's own rule does as well: shapes are fixed, and the work is large or in registers."""
    values = [block[variable] for variable in step.inputs]
    base, bounds = block.as_view(step.inputs[0]), values[first_bound:]
    if not all(is_fixed(value.shape) for value in values):
        return False
    if any(is_large(bound.shape) for bound in bounds) or getattr(step.op, "slice_items", None):
        return True
    if any(block.elements.known(bound) is None for bound in bounds):
        return False
    if type(base) is Pending or (is_small(base.shape) and not any(bound.shape for bound in bounds)):
        return True
    selection = _select(block, step.op, base.shape, bounds)
    if first_bound == 2 and type(base) is Memory and not selection.axes:
        if is_same_place(block.elements.view(base, selection.shape, selection.index_map), values[1]):
            return False  # it has been written where it lies
    rest = [n for axis, n in enumerate(selection.shape) if axis not in selection.axes]
    return is_large(
        (*rest, *block.elements.common_shape([(), *(index.shape for index in selection.indices)]))
    )


def read(block: Block, step: FlatStep) -> Value:
    code, elements = block.code, block.elements
    base, *bounds = block.at_hand(step.inputs)
    selection = _select(block, step.op, base.shape, bounds)
    if not selection.axes:
        return elements.view(base, selection.shape, selection.index_map)
    source = base if type(base) is Memory else elements.copied(base)
    region = elements.view(source, selection.shape, selection.index_map)
    if _suits_routine(block, selection):
        return _by_routine(block, region, selection)
    addresses = _addresses(block, region, selection)

    def load(scalars: Sequence[Scalar]) -> Scalar:
        return code.load(source.buffer, code.integer(scalars[0]), source.dtype)

    return Formula(load, [addresses], addresses.shape, source.dtype, code.origin, source.buffer)


def _put_back_into(block: Block, step: FlatStep) -> list[int]:
    """For `a[i][j] = x`, whose updated view goes straight back where it came from: the arrays around it."""
    around, steps, position = [], block.graph.steps, block.position
    while block.readers[step.outputs[0]] == [position + 1] and position + 1 < len(steps):
        position, inner, outer = position + 1, step, steps[position + 1]
        source = next(
            (steps[n] for n in block.readers[outer.inputs[0]][:-1] if steps[n].outputs == inner.inputs[:1]),
            None,
        )
        if (
            type(outer.op) is not _opdef.SetSubtensor
            or source is None
            or type(source.op) is not _opdef.Subtensor
        ):
            break
        is_same = source.op.items == outer.op.items and source.inputs[1:] == outer.inputs[2:]
        if (
            not is_same
            or block.readers[outer.inputs[0]][-1] != position
            or block.readers[inner.inputs[0]][-1] >= position
        ):
            break
        around.append(outer.inputs[0])
        step = outer
    return around


def _writable(block: Block, step: FlatStep) -> Memory:
    variable, around = step.inputs[0], _put_back_into(block, step)
    base, outermost = block[variable], block.as_view(around[-1] if around else variable)
    is_in_place = type(base) is Memory and covers_buffer(outermost) and outermost.buffer == base.buffer
    if is_in_place and not block.outlives_step(variable) and block.take_over(base, around):
        return base
    return block.copied(base)


def _fitted(block: Block, value: Value, shape: Shape, dtype: Any) -> Value:
    """As NumPy assigns, the value may have leading axes of length 1 that the place lacks."""
    elements, extra = block.elements, len(value.shape) - len(shape)
    if value.weak is int and dtype.kind in "iu" and dtype != value.dtype:
        code, limits, number = block.code, np.iinfo(dtype), elements.integers(value)[0]
        fits = code.both(
            code.less_equal(int(limits.min), number),
            code.less_equal(number, min(int(limits.max), (1 << 63) - 1)),
        )
        code.check(fits, Fault(OverflowError, f"Python integer {{value}} out of bounds for {dtype}"), number)
    if extra > 0:
        leading = elements.size_of(value.shape[:extra])
        block.code.check(block.code.equal(leading, 1), Fault(ValueError, "the value has too many axes"))
        value = elements.rearranged(value, range(extra, len(value.shape)))
    return elements.broadcast(elements.cast(value, dtype), shape)


def _assign_pending(block: Block, step: FlatStep) -> Memory | None:
    """Has the launch that computes a value write it straight to its place."""
    variable, value = step.inputs[0], block[step.inputs[1]]
    base, bounds = block[variable], [block[bound] for bound in step.inputs[2:]]
    if type(value) is not Pending or type(step.op) is not _opdef.SetSubtensor or Pending in map(type, bounds):
        return None
    if (
        type(base) is not Memory
        or not base.is_whole
        or base.buffer not in block.owned
        or block.later_readers(base.buffer)
    ):
        return None
    selection = _select(block, step.op, base.shape, bounds)
    if not is_large(selection.shape) or len(value.shape) > len(selection.shape):
        return None
    node = core.broadcast_to(core.cast(value.node, base.dtype), selection.shape)
    if not block.outlives_step(step.inputs[1]):
        del block.values[step.inputs[1]]
    block.assign(
        block.elements.view(base, selection.shape, selection.index_map), block.segment.add([node])[0]
    )
    return base


def write(block: Block, step: FlatStep) -> Memory:
    if (done := _assign_pending(block, step)) is not None:
        return done
    code, elements, op = block.code, block.elements, step.op
    block.hold(block.at_hand(step.inputs))
    _, value, *bounds = block.at_hand(step.inputs)
    base, combine = _writable(block, step), getattr(op, "ufunc", WRITES[type(op)])
    bounds = [elements.copied(x) if x.shape and base.buffer in buffers_of(x) else x for x in bounds]
    selection = _select(block, op, base.shape, bounds)
    region = elements.view(base, selection.shape, selection.index_map)
    if not selection.axes:
        value = _fitted(block, value, region.shape, base.dtype)
        if combine is not None:
            args = [region, elements.lazy(value)]
            value = Formula(
                lambda x: code.combine(combine, base.dtype, *x), args, region.shape, base.dtype, code.origin
            )
        block.assign(region, value)
        return base
    value = elements.copied(value) if base.buffer in buffers_of(value) else value
    if _suits_routine(block, selection):
        _by_routine(block, region, selection, value, combine)
        return base
    addresses = _addresses(block, region, selection)
    with elements.each(
        [addresses, _fitted(block, value, addresses.shape, base.dtype)], len(addresses.shape)
    ) as parts:
        address, scalar = code.integer(elements.element(parts[0])), elements.element(parts[1])
        if combine is not None:
            scalar = code.combine(combine, base.dtype, code.load(base.buffer, address, base.dtype), scalar)
        code.store(scalar, base.buffer, address, base.dtype)
    return base


def compile_indexing(block: Block, step: FlatStep, may_decline: bool) -> list[Value] | None:
    is_read = isinstance(step.op, READS)
    if may_decline and _suits_nodes(block, step, 1 if is_read else 2):
        return None
    return [read(block, step) if is_read else write(block, step)]
