"""The ops that call a routine where a length is known only as the code runs.

See `dynamic.py` for the others.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops import _opdef, core
from megaops.compiler.control import folds
from megaops.compiler.control.affine import Int, is_fixed
from megaops.compiler.control.block import Block
from megaops.compiler.control.dynamic import handles, not_negative, product_by_elements, require_equal
from megaops.compiler.control.routines import call_routine, in_memory, results_for
from megaops.compiler.control.values import Formula, Small, Value
from megaops.compiler.cpu.inner_loops import has_fma
from megaops.compiler.cpu.products import multiplying, packed_matrix
from megaops.core import Node, Shape, ordering
from megaops.core.node import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType, Fault
from megaops.core.routines import Routine, blas_product, gathering
from megaops.lowering.fourier import transforming
from megaops.lowering.ordering import search_dtype, searching
from megaops.lowering.positions import converting_bits, correlating, listing_true

# For a routine's description, in place of a length that is not known.
_LONG, _TYPICAL = 1 << 20, 1 << 10
# For each element, in simple vector operations.
_SORTING_COST = 40
_COUNTING = Routine("count_true", (), (_LONG,), ((0,), ()), (INT64,), contiguous=((0, 0),))


def _flat(block: Block, x: Value) -> Value:
    (merged,), rank = block.elements.merged([x], len(x.shape))
    if rank == 1:
        return merged
    return block.elements.whole(block.copied(x).buffer, (block.elements.size_of(x.shape),), x.dtype)


@handles(_opdef.Nonzero)
def _nonzero(block: Block, op: Any, result: Node, x: Value) -> Value:
    code, elements = block.code, block.elements
    mask = in_memory(block, _flat(block, elements.cast(elements.lazy(x), BOOL)), is_contiguous=True)
    (length,) = mask.shape
    (counted,) = call_routine(block, _COUNTING, [mask], (), (length,), 0)
    count = code.within(elements.element(counted), 0, code.range_of(length)[1])
    return call_routine(block, listing_true(_LONG, _LONG), [mask], (), (length, count), length)[0]


@handles(_opdef.CondTake)
def _take_where(block: Block, op: Any, result: Node, x: Value, mask: Value) -> list[Value]:
    code, size = block.code, block.elements.size_of(x.shape)
    for pair in zip(mask.shape, x.shape, strict=True):
        require_equal(block, *pair, "the mask has {value} elements along an axis where x has {limit}")
    code.check(
        code.less_equal(size, 1 << 31),
        Fault(OverflowError, "int32 cannot hold every position of {value}"),
        size,
    )
    places = _nonzero(block, op, result, mask)
    inputs = [_flat(block, in_memory(block, x)), places]
    (taken,) = call_routine(
        block, gathering((), (1,), x.dtype), inputs, places.shape, (size,), places.shape[0]
    )
    return [taken, block.elements.cast(places, np.dtype(np.int32))]


@handles(_opdef.Sort)
def _sort(block: Block, op: Any, result: Node, x: Value, *places: Value) -> Value:
    elements, axis = block.elements, op.axis % len(x.shape)
    rows, routine = elements.moved(x, axis, -1), ordering.sorting((_LONG,), x.dtype, op.indices, bool(places))
    bounds = [Small.of([block.code.register(elements.integers(place)[0])], (), INT64) for place in places]
    work = elements.size_of(x.shape) * _SORTING_COST
    (found,) = call_routine(block, routine, [rows, *bounds], rows.shape[:-1], rows.shape[-1:], work)
    return elements.moved(found, -1, axis)


@handles(_opdef.ArgExtreme)
def _arg_extreme(block: Block, op: Any, result: Node, x: Value) -> Value:
    elements, axis = block.elements, op.axis % len(x.shape)
    if x.dtype.kind != "c" and (block.is_repeated or is_fixed([x.shape[axis]])):
        return folds.arg_extreme(elements, x, axis, op.largest)
    folds.require_extreme(elements, x, axis, op.largest)
    rows, routine = elements.moved(x, axis, -1), ordering.finding_extremes((_LONG,), x.dtype, op.largest)
    (found,) = call_routine(
        block, routine, [rows], rows.shape[:-1], rows.shape[-1:], elements.size_of(x.shape) * 2
    )
    return elements.rearranged(found, [*range(axis), None, *range(axis, len(found.shape))])


def _search_key(block: Block, x: Value) -> Value:
    code, elements = block.code, block.elements
    key = elements.cast(elements.lazy(x), search_dtype(x.dtype))
    if x.dtype != UINT64:
        return key
    top = code.word(1 << 63)
    return Formula(
        lambda args: code.combine(np.bitwise_xor, INT64, args[0], top), [key], key.shape, INT64, None
    )


@handles(_opdef.SearchSorted)
def _search(block: Block, op: Any, result: Node, table: Value, values: Value) -> Value:
    routine, keys = (
        searching((), _LONG, table.dtype, op.right),
        [_search_key(block, x) for x in (table, values)],
    )
    work = block.elements.size_of(values.shape) * _SORTING_COST
    return call_routine(block, routine, keys, values.shape, table.shape, work)[0]


@handles(_opdef.Correlate)
def _correlate(block: Block, op: Any, result: Node, x: Value, w: Value, start: Value, count: Value) -> Value:
    code, elements = block.code, block.elements
    first, length = elements.integers(start)[0], not_negative(block, elements.integers(count)[0])
    inputs, work = [x, w, Small.of([code.register(first)], (), INT64)], code.times(length, w.shape[0] + 4)
    return call_routine(
        block, correlating((_LONG,) * 3, x.dtype), inputs, (), (*x.shape, *w.shape, length), work
    )[0]


@handles(_opdef.Bits)
def _bits(block: Block, op: Any, result: Node, x: Value) -> Value:
    batch = x.shape if op.unpack else x.shape[:-1]
    return call_routine(block, converting_bits(op, ()), [x], batch, (8,), block.elements.size_of(batch))[0]


@handles(_opdef.Fourier)
def _fourier(block: Block, op: Any, result: Node, x: Value, count: Value, factor: Value) -> Value:
    code, elements, mode, axis = block.code, block.elements, op.mode.name, op.axis % len(x.shape)
    (points,), rows = elements.integers(count), in_memory(block, elements.moved(x, axis, -1))
    code.check(
        code.less(0, points),
        Fault(ValueError, "Invalid number of FFT data points ({value}) specified."),
        points,
    )
    points = code.maximum(points, 1)
    half = code.floor_divide(points, 2) + 1
    given, length = {"RFFT": (points, half), "IRFFT": (half, points)}.get(mode, (points, points))
    require_equal(block, rows.shape[-1], given, "the transform cannot take {value} elements, but {limit}")
    scale = elements.rearranged(elements.cast(elements.lazy(factor), np.finfo(x.dtype).dtype), [])
    routines = [transforming(mode, _TYPICAL + odd, (), (_TYPICAL, _TYPICAL), result.dtype) for odd in (0, 1)]
    inputs, batch, lengths = [rows, in_memory(block, scale)], rows.shape[:-1], (rows.shape[-1], length)
    results, work = results_for(block, routines[0], batch, lengths), elements.size_of(x.shape) * 100
    # NumPy has a loop for each parity of a real transform's length.
    for odd, routine in enumerate(routines[: 1 + (mode == "RFFT")]):
        with code.only_if(code.register(code.equal(code.remainder(points, 2), odd) if mode == "RFFT" else 1)):
            call_routine(block, routine, inputs, batch, lengths, work, results)
    return elements.moved(results[0], -1, axis)


def _as_matrices(block: Block, x: Value, is_transposed: bool, as_matrix: list[int | None]) -> Value:
    """`as_matrix` has the axes that a vector gets."""
    if len(x.shape) == 1:
        return block.elements.rearranged(x, as_matrix)
    return block.elements.moved(x, -2, -1) if is_transposed else x


def _for_blas(block: Block, x: Value) -> Value:
    """NumPy's loop calls BLAS only on matrices whose rows or columns are contiguous."""
    x = in_memory(block, x)
    return x if x.dtype.itemsize in x.strides[-2:] else block.copied(x)


def _suits_blas(block: Block, result: Node, ranks: Shape) -> bool:
    """A product with a vector fuses, which is better for the short ones that loops have."""
    return max(ranks) > 2 or (result.dtype.kind in "fc" and sum(ranks) > 2 + block.is_repeated)


def _by_own_routine(block: Block, op: Any, dtype: DType, a: Value, b: Value) -> Value:
    """For a constant matrix, which it packs once, and for stacks, which it shares among the threads."""
    code, elements, options = block.code, block.elements, block.unit.options
    if (
        not (options.own_products and has_fma(options.isa) and dtype in (FLOAT32, FLOAT64))
        or not a.dtype == b.dtype == dtype
    ):
        return None
    if min(len(a.shape), len(b.shape)) < 2 or code.range_of(b.shape[-1 if op.transposeB else -2])[0] < 1:
        return None
    packed, known = None, elements.known(b)
    if known is not None and known.ndim == 2:
        packed = packed_matrix(
            options.isa, core.transpose(core.const(known), (1, 0) if op.transposeB else (0, 1))
        )
    if packed is None and len(b.shape) == 2:
        return None
    a, b = (
        _as_matrices(block, in_memory(block, a), op.transposeA, []),
        _as_matrices(block, b, op.transposeB, []),
    )
    require_equal(block, a.shape[-1], b.shape[-2], "cannot multiply {value} columns by {limit} rows")
    batch, (k, n) = elements.common_shape([a.shape[:-2], b.shape[:-2]]), b.shape[-2:]
    result = target = elements.empty((*batch, a.shape[-2], n), dtype)
    if packed is not None:
        (rows, places), rank = elements.merged([a, result], len(batch) + 1)
        if rank == 1:
            a, target, batch = rows, places, ()
    typical = (_TYPICAL // 4, k if type(k) is int else _TYPICAL, n if type(n) is int else _TYPICAL + 1)
    routine = multiplying(blas_product((), typical, dtype), options.isa, packed is not None)
    work = code.floor_divide(code.times(elements.size_of(result.shape), k), 3)
    operands = [a, b if packed is None else block.constant(packed)]
    call_routine(block, routine, operands, batch, (a.shape[-2], k, n), work, [target])
    return result


@handles(_opdef.MatrixMul, _opdef.BatchedMatrixMul, _opdef.Dot)
def _product(block: Block, op: Any, result: Node, a: Value, b: Value) -> Value:
    code, elements, ranks = block.code, block.elements, (len(a.shape), len(b.shape))
    if not _suits_blas(block, result, ranks):
        return product_by_elements(block, op, result, a, b)
    if (found := _by_own_routine(block, op, result.dtype, a, b)) is not None:
        return found
    dtype = FLOAT32 if result.dtype == np.float16 else result.dtype
    a, b = (_for_blas(block, elements.cast(x, dtype)) for x in (a, b))
    a, b = _as_matrices(block, a, op.transposeA, [None, 0]), _as_matrices(block, b, op.transposeB, [0, None])
    require_equal(block, a.shape[-1], b.shape[-2], "cannot multiply {value} columns by {limit} rows")
    batch, lengths = elements.common_shape([a.shape[:-2], b.shape[:-2]]), (*a.shape[-2:], b.shape[-1])
    work: Int = code.times(elements.size_of(batch), elements.size_of(lengths))
    (product,) = call_routine(block, blas_product((), (64, 64, 64), dtype), [a, b], batch, lengths, work)
    kept = [*range(len(batch)), *(len(batch) + side for side in (0, 1) if ranks[side] > 1)]
    return elements.cast(elements.rearranged(product, kept), result.dtype)
