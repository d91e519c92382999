"""The ops that become loops over elements where a length is known only as the code runs.

Each function here gets the op, a node with its result's dtype, and its operands. The op's rule has checked
all that it can without the lengths. A result of None leaves the op to a call of Python.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops import _opdef, core
from megaops.compiler.control import folds
from megaops.compiler.control.affine import Int
from megaops.compiler.control.block import Block
from megaops.compiler.control.routines import call_routine
from megaops.compiler.control.small_nodes import write_out
from megaops.compiler.control.values import Formula, Memory, Positions, Small, Value
from megaops.core import Node, Shape
from megaops.core.node import FLOAT32, MAP, DType, Fault, Function, append_new
from megaops.core.routines import Division, Routine
from megaops.lowering import Context, lower_op
from megaops.lowering.shapes import NO_AXIS

Handler = Callable[..., Any]
HANDLERS: dict[type, Handler] = {}
# For each element, in simple vector operations.
_LOOP_COST = 12


def handles(*kinds: type) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def require_equal(block: Block, found: Int, wanted: Int, message: str) -> None:
    block.code.check(block.code.equal(found, wanted), Fault(ValueError, message), found, wanted)


@handles(_opdef.Identity, _opdef.Copy, _opdef.StopGradient)
def _same(block: Block, op: Any, result: Node, x: Value) -> Value:
    return x


@handles(_opdef.CustomGradient)
def _results(block: Block, op: Any, result: Node, *operands: Value) -> list[Value]:
    return [*operands[: op.count]]


@handles(_opdef.Expect)
def _expect(block: Block, op: Any, result: Node, x: Value) -> Value:
    for found, wanted in zip(x.shape, op.shape, strict=True):
        if wanted != -1:
            require_equal(block, found, wanted, "an axis has {value} elements, where {limit} were traced")
    return x


def _needs_whole_arrays(block: Block, function: Function, dtypes: Sequence[DType]) -> bool:
    """Whether it is left to its library's loop, which is slow unless it gets long rows."""
    code = block.code
    with code.aside() as steps:
        code.apply(function, dtypes, [*map(code.variable, dtypes)])
    calls = [step.operands[0] for step in steps if step.name == "CALL"]
    return not block.is_repeated and any(call.loop.is_borrowed or max(call.itemsizes) > 8 for call in calls)


def _on_whole_arrays(
    block: Block, result: Node, operands: Sequence[Value], shape: Shape
) -> list[Value] | None:
    elements, function, dtypes = block.elements, result.function, [arg.dtype for arg in result.args]
    if any(x.kind == MAP and x.function.fault for x in result.args) or not _needs_whole_arrays(
        block, function, dtypes
    ):
        return None
    assert function.ufunc is not None
    typed = [elements.cast(elements.lazy(x), dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    axes, divisions = ((),) * function.ufunc.nargs, (Division(-1, least=64),)
    routine = Routine(function.ufunc, (), (), axes, function.results, divisions, _LOOP_COST)
    return [*call_routine(block, routine, typed, shape, (), elements.size_of(shape) * _LOOP_COST)]


@handles(_opdef.Ufunc, _opdef.Elemwise, _opdef.ElemwiseMultiType, _opdef.TypeCvt, _opdef.Where)
@handles(_opdef.ComplexPart, _opdef.IsUsed, _opdef.Require, _opdef.RequireInRange)
def _elementwise(block: Block, op: Any, result: Node, *operands: Value) -> list[Value]:
    return on_each_element(block, op, operands)


def on_each_element(block: Block, op: Any, operands: Sequence[Value]) -> list[Value]:
    """The rule is run on one element of each operand."""
    elements, inputs, arrays = block.elements, [], {}
    for x in operands:
        if not x.shape and (known := elements.known(x)) is not None:
            inputs.append(core.const(x.weak(known) if x.weak else known))
        else:
            inputs.append(core.placeholder((), x.dtype, x.weak))
            arrays[inputs[-1]] = x
    shape = elements.common_shape([x.shape for x in operands])
    args = [elements.broadcast(elements.lazy(x), shape) for x in arrays.values()]
    results = lower_op(op, Context(), inputs)
    if type(op) is _opdef.Ufunc and results[0].kind == MAP and results[0].function.ufunc is op.ufunc:
        if (found := _on_whole_arrays(block, results[0], operands, shape)) is not None:
            return found
    nodes: list[Node] = []
    append_new(results, nodes, block.code.origin)

    def formula(node: Node) -> Formula:
        def compute(scalars: Sequence[Any]) -> Any:
            given = {key: np.array(scalar, object) for key, scalar in zip(arrays, scalars, strict=True)}
            return write_out(block.code, nodes, given)[node][()]

        return Formula(compute, args, shape, node.dtype, block.code.origin)

    return [*map(formula, results)]


@handles(_opdef.GetVarShape)
def _measure(block: Block, op: Any, result: Node, x: Value) -> Value:
    code, registers = block.code, []
    for n in x.shape if op.axis == NO_AXIS else [x.shape[op.axis]]:
        code.check(
            code.less(n, 1 << 31), Fault(OverflowError, "the result is int32, which cannot hold {value}"), n
        )
        registers.append(code.narrowed(code.minimum(code.maximum(n, 0), (1 << 31) - 1), result.dtype))
    return Small.of(registers, result.shape, result.dtype)


@handles(_opdef.AddAxis, _opdef.RemoveAxis, _opdef.Dimshuffle)
def _rearrange(block: Block, op: Any, result: Node, x: Value) -> Value:
    axes: list[int | None] = [*range(len(x.shape))]
    if type(op) is _opdef.Dimshuffle:
        axes = [None if axis == -1 else axis for axis in op.pattern]
    for axis in getattr(op, "axis", ()):
        axes.insert(axis % (len(axes) + 1), None) if type(op) is _opdef.AddAxis else axes.pop(axis)
    for axis, n in enumerate(x.shape):
        if axis not in axes:
            require_equal(block, n, 1, "an axis of length {value} cannot be removed")
    return block.elements.rearranged(x, axes)


def _lengths(block: Block, op: Any, shape: Value | None) -> list[Int]:
    return [*op.shape] if shape is None else block.elements.integers(shape)


def not_negative(block: Block, n: Int) -> Int:
    block.code.check(block.code.less_equal(0, n), Fault(ValueError, "negative dimensions are not allowed"))
    return block.code.maximum(n, 0)


@handles(_opdef.Broadcast)
def _broadcast(block: Block, op: Any, result: Node, x: Value, shape: Value | None = None) -> Value:
    lengths = tuple(not_negative(block, n) for n in _lengths(block, op, shape))
    return block.elements.broadcast(block.elements.lazy(x), lengths)


@handles(_opdef.Unread)
def _unread(block: Block, op: Any, result: Node, x: Value, shape: Value) -> Value:
    return block.elements.empty(tuple(not_negative(block, n) for n in _lengths(block, op, shape)), x.dtype)


@handles(_opdef.Reshape)
def _reshape(block: Block, op: Any, result: Node, x: Value, shape: Value | None = None) -> Value:
    code, elements, lengths = block.code, block.elements, _lengths(block, op, shape)
    size, long_axes = elements.size_of(x.shape), [axis for axis, n in enumerate(x.shape) if n != 1]
    free = op.axis if op.axis != NO_AXIS else lengths.index(-1) if -1 in lengths else None
    if free is not None:
        lengths[free] = 1
    lengths = [not_negative(block, n) for n in lengths]
    if free is not None:
        rest = elements.size_of(tuple(lengths))
        code.check(code.less(0, rest), Fault(ValueError, "-1 cannot stand for a length beside a length of 0"))
        lengths[free] = code.floor_divide(size, rest)
    too_big, wanted = Fault(ValueError, "the array is too big"), 1
    for n in lengths:
        wanted = code.exactly("MULTIPLY", wanted, n, too_big)
    require_equal(block, size, wanted, "cannot reshape an array of size {value} to one of size {limit}")
    own = [n for n in lengths if n != 1]
    if own == [x.shape[axis] for axis in long_axes] or len(own) == len(long_axes) == 1:
        remaining = iter(long_axes)
        return elements.rearranged(elements.lazy(x), [None if n == 1 else next(remaining) for n in lengths])
    whole = x if type(x) is Memory and x.is_whole else block.copied(x)
    return elements.whole(whole.buffer, tuple(lengths), x.dtype)


@handles(_opdef.Concat)
def _concat(block: Block, op: Any, result: Node, *pieces: Value) -> Value:
    """What is added to the end of an array goes in its own buffer, so that a list grows in linear time."""
    elements = block.elements
    pieces = tuple(x if x.shape else elements.rearranged(elements.lazy(x), [None]) for x in pieces)
    first, axis = pieces[0], op.axis % len(pieces[0].shape)
    for piece in pieces[1:]:
        for other, pair in enumerate(zip(first.shape, piece.shape, strict=True)):
            if other != axis:
                require_equal(
                    block, *pair, "the pieces must match in their other axes, but have {value} and {limit}"
                )
    shape = (*first.shape[:axis], sum(piece.shape[axis] for piece in pieces), *first.shape[axis + 1 :])
    variable = block.graph.steps[block.position].inputs[0]
    may_grow = axis == 0 and getattr(first, "is_whole", False) and first.dtype == result.dtype
    if may_grow and not block.outlives_step(variable) and block.take_over(first):
        target = elements.grown(first.buffer, shape, result.dtype)
    else:
        target = elements.empty(shape, result.dtype)
    start = 0
    for piece in pieces:
        place = elements.sliced(target, axis, start, piece.shape[axis])
        block.assign(dataclasses.replace(place, shape=piece.shape), elements.cast(piece, result.dtype))
        start += piece.shape[axis]
    return target


@handles(_opdef.Split)
def _split(block: Block, op: Any, result: Node, x: Value, *lengths: Value) -> list[Value] | None:
    if not lengths:
        return None
    axis, counts = (
        op.axis % len(x.shape),
        [not_negative(block, block.elements.integers(n)[0]) for n in lengths],
    )
    require_equal(block, sum(counts), x.shape[axis], "pieces of {value} elements cannot be cut from {limit}")
    x = block.copied(x) if type(x) is Formula else x
    starts = itertools.accumulate(counts, initial=0)
    return [block.elements.sliced(x, axis, *piece) for piece in zip(starts, counts, strict=False)]


def _zeros(block: Block, shape: Shape, dtype: DType) -> Memory:
    return block.elements.copied(block.elements.full(shape, 0, dtype))


def _add_into(block: Block, places: Value, x: Value) -> None:
    """Several of the `places` may be one."""
    elements = block.elements
    with elements.each([places, x], len(x.shape)) as (place, term):
        total = block.code.combine(np.add, x.dtype, elements.element(place), elements.element(term))
        elements.set_element(place, total)


@handles(_opdef.Reduce)
def _sum_to_shape(block: Block, op: Any, result: Node, x: Value, shape: Value | None = None) -> Value:
    if shape is None or op.mode != _opdef.Reduce.Mode.SUM or result.dtype != x.dtype:
        return None
    elements, lengths = block.elements, tuple(_lengths(block, op, shape))
    extra = len(x.shape) - len(lengths)
    aligned = (*[1] * extra, *lengths)
    if all(n in (1, m) for n, m in zip(aligned, x.shape, strict=True)):
        axes = [axis for axis, pair in enumerate(zip(aligned, x.shape, strict=True)) if pair[0] != pair[1]]
        return elements.rearranged(
            folds.fold(elements, np.add, x, axes) if axes else x, range(extra, len(aligned))
        )
    # Only a run can tell which axes are summed.
    total = _zeros(block, tuple(not_negative(block, n) for n in lengths), x.dtype)
    _add_into(block, elements.broadcast(total, x.shape), x)
    return total


@handles(_opdef.Arange)
def _arange(block: Block, op: Any, result: Node, stop: Value) -> Value:
    return Positions(0, [1], (block.code.maximum(block.elements.integers(stop)[0], 0),))


@handles(_opdef.Windows)
def _windows(block: Block, op: Any, result: Node, x: Value) -> Value:
    code, axis, rank = block.code, op.axis % len(x.shape), len(x.shape)
    message = f"a window of {op.length} does not fit in an axis of length {{value}}"
    code.check(code.less_equal(op.length, x.shape[axis]), Fault(ValueError, message), x.shape[axis])
    shape = (*x.shape[:axis], code.maximum(x.shape[axis] - op.length + 1, 0), *x.shape[axis + 1 :], op.length)
    index_map = [(0, ((own, 1), (rank, 1))[: 1 + (own == axis)]) for own in range(rank)]
    return block.elements.view(block.copied(x) if type(x) is Formula else x, shape, index_map)


@handles(_opdef.OverlapAdd)
def _overlap_add(block: Block, op: Any, result: Node, x: Value) -> Value:
    *rest, width = x.shape
    axis, rank = op.axis % len(rest), len(rest)
    total = _zeros(
        block, (*rest[:axis], not_negative(block, rest[axis] + width - 1), *rest[axis + 1 :]), x.dtype
    )
    index_map = [(0, ((own, 1), (rank, 1))[: 1 + (own == axis)]) for own in range(rank)]
    _add_into(block, block.elements.view(total, x.shape, index_map), x)
    return total


def _is_left_to_numpy(block: Block, op: Any, x: Value) -> bool:
    function = Function(op.ufunc.__name__, (x.dtype,), op.ufunc)
    return op.ufunc is not np.add and _needs_whole_arrays(block, function, (x.dtype, x.dtype))


@handles(_opdef.Fold)
def _fold(block: Block, op: Any, result: Node, x: Value) -> Value:
    if _is_left_to_numpy(block, op, x):
        return None
    return folds.fold(block.elements, op.ufunc, x, sorted({axis % len(x.shape) for axis in op.axes}))


@handles(_opdef.Scan)
def _scan(block: Block, op: Any, result: Node, x: Value) -> Value:
    return (
        None
        if _is_left_to_numpy(block, op, x)
        else folds.scan(block.elements, op.ufunc, x, op.axis % len(x.shape))
    )


def product_by_elements(block: Block, op: Any, result: Node, a: Value, b: Value) -> Value:
    """For vectors and matrices."""
    code, elements = block.code, block.elements
    dtype = FLOAT32 if result.dtype == np.float16 else result.dtype
    # Both get the axes (rows, terms, columns).
    left: Any = [None, 0, None] if len(a.shape) == 1 else [1, 0, None] if op.transposeA else [0, 1, None]
    right: Any = [None, 0, None] if len(b.shape) == 1 else [None, 1, 0] if op.transposeB else [None, 0, 1]
    require_equal(
        block, a.shape[left[1]], b.shape[right[1]], "cannot multiply {value} columns by {limit} rows"
    )
    if len(a.shape) + len(b.shape) > 2:
        a, b = (elements.copied(x) if type(x) is Formula else x for x in (a, b))
    a, b = elements.rearranged(elements.lazy(a), left), elements.rearranged(elements.lazy(b), right)
    shape = (a.shape[0], a.shape[1], b.shape[2])
    maps = [
        [(0, ((axis, 1),) if axes[axis] is not None else ()) for axis in range(3)] for axes in (left, right)
    ]
    args = [
        elements.cast(elements.view(x, shape, index_map), dtype)
        for x, index_map in zip((a, b), maps, strict=True)
    ]
    terms = Formula(lambda pair: code.combine(np.multiply, dtype, *pair), args, shape, dtype, code.origin)
    kept = [axis for axis, axes in ((0, left), (2, right)) if axes[axis] is not None]
    return elements.cast(elements.rearranged(folds.fold(elements, np.add, terms, [1]), kept), result.dtype)
