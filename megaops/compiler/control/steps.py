"""Chooses how each step is compiled, and compiles a whole graph."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from megaops import _native, core
from megaops._opdef import (
    Cofactors,
    Concat,
    Dot,
    Fold,
    GetVarShape,
    IndexingMultiAxisVec,
    IsUsed,
    MatrixMul,
    Nonzero,
    PythonArithmetic,
    Scan,
    TypeCvt,
    Ufunc,
    UfuncAt,
    Unread,
    Where,
)
from megaops.compiler.control import layers, routine_ops  # noqa: F401  (completes the handlers)
from megaops.compiler.control.affine import is_fixed
from megaops.compiler.control.batches import chunk_length, lower_map
from megaops.compiler.control.block import Block
from megaops.compiler.control.dynamic import HANDLERS
from megaops.compiler.control.hosts import call_host
from megaops.compiler.control.indexing import READS, WRITES, compile_indexing
from megaops.compiler.control.maps import compile_map
from megaops.compiler.control.regions import compile_branch, compile_loop, prepared
from megaops.compiler.control.small_linalg import Algebra, on_stacks
from megaops.compiler.control.small_nodes import can_write_out, write_out
from megaops.compiler.control.tapes import TapeOp, compile_tape_op
from megaops.compiler.control.unit import Transfer, Unit
from megaops.compiler.control.values import (
    MAX_SMALL,
    Formula,
    Memory,
    Pending,
    Small,
    Value,
    is_small,
    parts_of,
)
from megaops.compiler.cpu.inner_loops import is_thread_safe
from megaops.compiler.options import Signature
from megaops.core import Dim, Length, Node
from megaops.core.dims import contiguous_strides
from megaops.core.node import FLOAT64, Fault, append_new
from megaops.graph.control import Branch, Loop, Map
from megaops.graph.inline import FlatGraph, FlatStep, flatten
from megaops.graph.slicing import VIEWS
from megaops.graph.subgraph import Subgraph, all_steps_of, inner_graphs
from megaops.lowering import Context, lower_op, rule_for
from megaops.lowering.control import batch_axes, batch_size
from megaops.lowering.effects import has_effects, is_straight
from megaops.lowering.errors import BAD_INPUT, with_origin
from megaops.python_ops.base import passes_through
from megaops.python_ops.library_call import LibraryCall

_EXACT = {np.add: "ADD", np.subtract: "SUBTRACT", np.multiply: "MULTIPLY"}
_OVERFLOW = Fault(OverflowError, "a Python integer is out of bounds for int64")
# A small step joins a segment that has this much work, so as not to cut it in two.
_WORTH_FUSING = 4096
_MAX_FORMULA_PARTS = 40
# Above all, equal masks must be seen to select equally many elements.
_ONCE_IF_EQUAL = (
    *VIEWS,
    Ufunc,
    TypeCvt,
    Fold,
    Nonzero,
    IndexingMultiAxisVec,
    GetVarShape,
    PythonArithmetic,
    Concat,
)
_ON_SHORT_VECTORS, _LONGEST_SHORT = (Ufunc, TypeCvt, Where, IsUsed, Fold, MatrixMul, Dot), 256


class _DependsOnData(Exception):
    pass


class _FixedShapes(Context):
    def _depends_on_data(self, x: Node) -> tuple[Length, ...]:
        raise _DependsOnData


def _type_of(block: Block, value: Value, dims: dict[Any, Dim]) -> Node:
    if (known := block.elements.known(value)) is not None:
        return core.const(value.weak(known) if value.weak else known)
    shape = tuple(n if type(n) is int else dims.setdefault(n, Dim()) for n in value.shape)
    return core.placeholder(shape, value.dtype, value.weak)


def _inferred(block: Block, step: FlatStep, dims: dict[Any, Dim] | None = None) -> Sequence[Node]:
    context, dims = Context(), {} if dims is None else dims
    context.output_count = len(step.outputs)
    return lower_op(step.op, context, [_type_of(block, block[variable], dims) for variable in step.inputs])


def _on_python_ints(block: Block, step: FlatStep) -> list[Value] | None:
    """The rule's own check for overflow would hide the range of an index."""
    values, code = [block[variable] for variable in step.inputs], block.code
    if not all(type(x) is Small and x.dtype.kind == "i" and not x.shape for x in values):
        return None
    numbers, ufunc = [block.elements.integers(x)[0] for x in values], step.op.ufunc  # type: ignore[attr-defined]
    if ufunc is np.negative:
        ufunc, numbers = np.subtract, [0, *numbers]
    if ufunc not in _EXACT:
        return None
    return [block.elements.python_int(code.exactly(_EXACT[ufunc], numbers[0], numbers[1], _OVERFLOW))]


def _small_cofactors(block: Block, step: FlatStep) -> list[Value] | None:
    """The rule asks Python whether the matrix is regular."""
    (result,), elements = _inferred(block, step), block.elements
    if result.dtype.kind != "f" or not is_small(shape := block[step.inputs[0]].shape) or 0 in shape:
        return None
    matrices = elements.cast(elements.small(block.at_hand(step.inputs)[0]), FLOAT64)
    (found,) = on_stacks(Algebra(block.code).cofactors, [matrices.scalars])
    return [elements.cast(Small(found, FLOAT64), result.dtype)]


def _by_nodes(block: Block, step: FlatStep) -> list[Value]:
    """For fixed shapes. The op's rule gives nodes, which are written out or join the segment."""
    elements, segment, context = block.elements, block.segment, _FixedShapes()
    values = [block[variable] for variable in step.inputs]
    is_fused = Pending in map(type, values) and segment.work >= _WORTH_FUSING
    if is_fused or not all(is_small(x.shape) for x in values):
        results = lower_op(step.op, context, [*map(segment.node_for, values)])
        known = [context.known(node) if is_small(node.shape) else None for node in results]
        if all(array is not None for array in known):
            return [elements.constant(array, node.weak) for array, node in zip(known, results, strict=True)]
        return [*segment.add(results)]
    smalls = [*map(elements.small, block.at_hand(step.inputs))]
    inputs = [_type_of(block, x, {}) for x in smalls]
    results = lower_op(step.op, context, inputs)
    nodes: list[Node] = []
    append_new(results, nodes, step)
    given = {node: x for node, x in zip(inputs, smalls, strict=True) if not node.args and node.attr is None}
    if not (can_write_out(nodes) and all(is_small(node.shape) for node in results)):
        segment.adopt(nodes, given)
        return [*map(Pending, results)]
    known = [context.known(node) for node in results] if not given else [None]
    if all(array is not None for array in known):
        return [elements.constant(array, node.weak) for array, node in zip(known, results, strict=True)]
    found = write_out(block.code, nodes, {node: x.scalars for node, x in given.items()})
    return [Small(found[node], node.dtype, node.weak) for node in results]


def _mapped(block: Block, step: FlatStep) -> Sequence[Value]:
    """All at once if it can be, and otherwise in a loop."""
    segment, chunk, values = block.segment, 1, [block[variable] for variable in step.inputs]
    if is_straight(step.op) and all(is_fixed(x.shape) for x in values):
        operands, nodes = [x.node for x in segment.add([*map(segment.node_for, values)])], list[Node]()
        with contextlib.suppress(_DependsOnData):
            results = lower_map(step, _FixedShapes(), operands, nodes)
            append_new(results, nodes, step)
            count = batch_size(batch_axes(step.op, [x.ndim for x in operands]), operands)  # type: ignore[arg-type]
            if (chunk := chunk_length(count, nodes, results)) == count:
                return segment.extend(nodes, results)
    dims: dict[Any, Dim] = {}
    types, lengths = _inferred(block, step, dims), {dim: n for n, dim in dims.items()}
    shapes = [tuple(lengths.get(n) if isinstance(n, Dim) else n for n in y.shape) for y in types]
    return compile_map(
        block, step, compile_block, [*zip(shapes, (y.dtype for y in types), strict=True)], chunk
    )


def _suits_strips(block: Block, step: FlatStep) -> bool:
    """On short vectors in a loop, machine code is done before a launch would have begun."""
    if type(step.op) not in _ON_SHORT_VECTORS or not block.is_inside(Loop):
        return False
    values = [block.as_view(variable) for variable in step.inputs]
    shapes = [x.shape for x in values]
    if Pending in map(type, values) or max(map(len, shapes)) != 1 or not all(map(is_fixed, shapes)):
        return False
    return MAX_SMALL < max(map(math.prod, shapes)) <= _LONGEST_SHORT and all(
        x.dtype.kind != "c" for x in values
    )


def _expanded(block: Block, step: FlatStep, expand: Callable[..., Subgraph]) -> list[Value]:
    """The steps of a compound op, in a block of their own."""
    block.hold(operands := block.at_hand(step.inputs))
    dims: dict[Any, Dim] = {}
    graph = prepared(flatten(expand(step.op, [_type_of(block, x, dims) for x in operands]), step))
    block.unit.bodies[id(graph), id(step)] = graph  # its steps are known by their ids
    inner = Block(block.unit, graph, operands, block.free_buffers())
    results = compile_block(inner)
    block.owned |= inner.owned
    block.code.origin = step
    return results


def _results_of(block: Block, step: FlatStep) -> Sequence[Value]:
    op, kind = step.op, type(step.op)
    if kind in (Loop, Branch):
        return (compile_loop if kind is Loop else compile_branch)(block, step, compile_block)
    if kind is Map:
        return _mapped(block, step)
    if type(op) is TapeOp:
        return compile_tape_op(block, op, step.inputs)
    if passes_through(op):
        return [block[variable] for variable in step.inputs]
    rule = rule_for(op)
    if rule.expand is not None and (rule.loops or has_effects(op)):
        return _expanded(block, step, rule.expand)
    if has_effects(op):
        return call_host(block, step, _inferred(block, step), has_effects=True)
    if kind is PythonArithmetic and (found := _on_python_ints(block, step)):
        return found
    if kind is Cofactors and (found := _small_cofactors(block, step)):
        return found
    is_indexing = kind in READS or kind in WRITES
    if is_indexing:
        _inferred(block, step)
        if found := compile_indexing(block, step, may_decline=True):
            return found
    if (
        kind is not Unread
        and not _suits_strips(block, step)
        and all(is_fixed(block[variable].shape) for variable in step.inputs)
    ):
        try:
            return _by_nodes(block, step)
        except _DependsOnData:
            pass
    if is_indexing and not getattr(op, "slice_items", None):
        return compile_indexing(block, step, may_decline=False) or ()
    if rule.expand is not None:
        return _expanded(block, step, rule.expand)
    inferred = _inferred(block, step)
    if kind in HANDLERS:
        block.hold(operands := block.at_hand(step.inputs))
        if (found := HANDLERS[kind](block, op, inferred[0], *operands)) is not None:
            return found if type(found) is list else [found]
    return call_host(block, step, inferred, has_effects=False)


def _kept(block: Block, variable: int, value: Value) -> Value:
    """A formula is worked out now if it would otherwise be worked out twice."""
    if type(value) is Small or type(value) is Pending or not block.outlives_step(variable):
        return value
    if not value.shape or (type(value) is not Memory and is_small(value.shape)):
        return block.elements.small(value)
    if type(value) is Formula and value.args:
        steps = block.graph.steps
        readers = [
            n for n in block.readers[variable] if n == len(steps) or type(steps[n].op) is not GetVarShape
        ]
        if len(readers) > 1 or sum(1 for _ in parts_of(value)) > _MAX_FORMULA_PARTS:
            return block.elements.stored(value)
    return value


def compile_block(block: Block) -> list[Value]:
    for step in block.graph.steps:
        block.code.origin = step
        try:
            results = _results_of(block, step)
            block.hold(results)
            block.end_step([_kept(block, *pair) for pair in zip(step.outputs, results, strict=True)])
        except BAD_INPUT as error:
            raise with_origin(error, step) from None
    block.flush()
    return block.at_hand(block.graph.outputs)


def _all_ops(graph: FlatGraph) -> Iterator[Any]:
    for step in graph.steps:
        yield step.op
        yield from (inner.op for body in inner_graphs(step.op) for inner in all_steps_of(body))


def compile_control(
    unit: Unit, graph: FlatGraph, writes: Mapping[int, int], signature: Signature, writes_last: bool
) -> _native.Control:
    """`writes` maps an input's variable to the one whose value the call leaves in that input."""
    code, count = unit.code, len(graph.outputs)
    graph = prepared(graph._replace(outputs=[*graph.outputs, *writes.values()]), _ONCE_IF_EQUAL)
    places, inputs = [], []
    for buffer, (dtype, weak, lengths, strides) in enumerate(signature):
        is_whole, shape = tuple(strides) == contiguous_strides(lengths), (*map(unit.integer, lengths),)
        steps = [unit.integer(stride) * dtype.itemsize for stride in strides]
        # An axis of no elements has the stride 0.
        offset = sum(
            code.times(1 - n, step)
            for n, step in zip(shape, steps, strict=True)
            if type(step) is int and step < 0
        )
        places.append(Memory(offset, steps, shape, dtype, buffer, is_whole))
        inputs.append(places[-1] if shape else Small.of([code.load(buffer, 0, dtype)], (), dtype, weak))
    positions = {variable: position for position, variable in enumerate(graph.inputs)}
    written = [positions[variable] for variable in writes]
    ops = [*_all_ops(graph)]
    # After a library's result of another form, a call starts again, on its arguments as they were.
    in_place = (
        [] if writes_last or any(type(op) is LibraryCall and op.may_surprise for op in ops) else written
    )
    block = Block(unit, graph, inputs, [buffer for buffer in in_place if places[buffer].is_whole])
    results = compile_block(block)

    # Each gets a buffer of its own before any argument changes.
    transfers: list[Transfer] = []
    taken = set(written) - block.owned
    for value in results:
        is_shared = type(value) is Memory and value.buffer in taken
        transfers.append(block.transfer(block.copied(value) if is_shared else value)._replace(weak=None))
        taken.add(transfers[-1].buffer)
    swaps = []
    for position, transfer in zip(written, transfers[count:], strict=True):
        place = places[position]
        if 0 in place.shape:
            continue
        if place.is_whole:
            swaps.append((position, transfer.buffer))
        else:
            block.assign(place, block.elements.whole(transfer.buffer, place.shape, place.dtype))
    control = unit.finish(transfers[:count], swaps)
    control.is_serial = not all(
        is_thread_safe(op.ufunc) for op in ops if isinstance(op, (Ufunc, Fold, Scan, UfuncAt))
    )
    return control
