"""Solves triangular systems, for which `numpy.linalg` has no loop."""

from __future__ import annotations

from megaops.core.dims import broadcast_shapes, is_concrete
from megaops.core.lapack import check_rows, order_of
from megaops.core.node import Node, placeholder
from megaops.core.routines import Division, Routine, call, matmul
from megaops.core.views import broadcast_to, concat, full, index

# A system of up to this order is plain arithmetic, which fuses, and in a loop stays in registers.
_WRITTEN_OUT = 4
# A larger one is cut in halves down to this order, or into this many blocks. The rest is matrix products.
_BLOCK, _MOST_BLOCKS = 64, 32


def _part(x: Node, rows: slice, columns: slice = slice(None)) -> Node:
    return index(x, [*[slice(None)] * (x.ndim - 2), rows, columns])


def _substituted(a: Node, b: Node, upper: bool, unit: bool) -> Node:
    order, count = b.shape[-2:]
    routine = Routine(
        f"triangular.{a.dtype.str[1:]}",
        b.shape[:-2],
        (order, count, order),
        ((0, 2), (0, 1), (0, 1)),
        (a.dtype,),
        (Division(1, least=128),),
        cost=a.dtype.itemsize / 8 * (1 if count >= 32 else 8),
        parameters=(upper, unit),
        contiguous=(),
    )
    return call(routine, a, b)[0]


def _by_halves(a: Node, b: Node, upper: bool, unit: bool, block: int) -> Node:
    order = a.shape[-1]
    if order == 1:
        return b if unit else b / a
    if order <= block:
        return _substituted(a, b, upper, unit)
    middle = order // 2 if order < 2 * _BLOCK else (order + 16) // 32 * 16
    first, second = (slice(middle), slice(middle, None))[:: -1 if upper else 1]
    known = _by_halves(_part(a, first, first), _part(b, first), upper, unit, block)
    rest = _part(b, second) - matmul(_part(a, second, first), known)
    halves = [known, _by_halves(_part(a, second, second), rest, upper, unit, block)]
    return concat(halves[:: -1 if upper else 1], b.ndim - 2)


def solve_triangular(a: Node, b: Node, upper: bool, unit: bool) -> Node:
    check_rows(a, b, order := order_of(a))
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), order, b.shape[-1])
    if not is_concrete(a.shape + b.shape):
        return placeholder(shape, a.dtype)
    if 0 in shape:
        return full(shape, 0, a.dtype)
    block = 1 if order <= _WRITTEN_OUT else max(_BLOCK, order // _MOST_BLOCKS)
    return _by_halves(a, broadcast_to(b, shape), upper, unit, block)
