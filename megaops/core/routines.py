"""Work that does not fuse element by element, as loops with a generalised ufunc's signature.

A matrix product is `(m,k),(k,n)->(m,n)` and a gather from two axes is `(a,b),(),()->()`: the named
axes come last and belong to the loop, while the leading ones broadcast and belong to the executor.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops.core.dims import Shape, broadcast_shapes, is_concrete, may_equal, size_of
from megaops.core.index_map import IndexMap, broadcast_map
from megaops.core.node import (
    BOOL,
    CONST,
    INT64,
    RESULT,
    ROUTINE,
    UINT64,
    DType,
    Fault,
    Node,
    arange,
    cast,
    checked,
    placeholder,
    strong,
    ufunc,
)
from megaops.core.reduction import all_true
from megaops.core.views import broadcast_to, expand_dims, full, reshape, transpose, view


class Division(NamedTuple):
    """A routine's length that may be cut into tiles: of `least` or more, in multiples of `granule`.

    Axis -1 is the last of the leading axes.
    """

    axis: int
    least: int = 1
    granule: int = 1


class Routine(NamedTuple):
    """How to call a loop. Operands are the node's arguments and then its results."""

    # A generalised ufunc, or the name of one of the runtime's routines.
    function: np.ufunc | str
    # The lengths of the leading axes, and those of the named ones.
    batch: Shape
    lengths: Shape
    # For each operand, which of `lengths` its last axes are.
    axes: tuple[tuple[int, ...], ...]
    dtypes: tuple[DType, ...]
    # Leading axes may be cut into tiles too, wherever the results have them.
    divisions: tuple[Division, ...] = ()
    # About how many simple vector operations there are for each point of `batch + lengths`.
    cost: float = 1.0
    parameters: tuple[int, ...] = ()
    scratch_bytes: int = 0
    # A generalised ufunc's loop signals it by raising the floating-point flag for an invalid operation.
    fault: Fault | None = None
    # If set, the result starts as args[0], which is not an operand, and the loop sees this view of it.
    target: IndexMap | None = None
    # A ufunc whose loop the routine calls.
    combine: np.ufunc | None = None
    # How many of the leading axes the loop walks itself. The steps of a second come before the named axes'.
    walks: int = 1
    # Whether the loop brings threads of its own, as BLAS does.
    threaded: bool = False
    # If set, inputs need not be in C order. Each pair is an input and a length that must be contiguous.
    contiguous: tuple[tuple[int, int], ...] | None = None
    # If set, the first result starts as a copy of the one argument, which the loop does not see.
    works_on_copy: bool = False

    def shape_of(self, operand: int) -> Shape:
        return self.batch + tuple(self.lengths[i] for i in self.axes[operand])


def call(routine: Routine, *args: Node) -> tuple[Node, ...]:
    """The results of a routine that writes fresh arrays."""
    shapes = [*map(routine.shape_of, range(len(args), len(routine.axes)))]
    first = Node(ROUTINE, args, routine, shapes[0], routine.dtypes[0])
    rest = (Node(RESULT, (first,), i, shapes[i], routine.dtypes[i]) for i in range(1, len(shapes)))
    return (first, *rest)


def blas_product(batch: Shape, lengths: Shape, dtype: DType) -> Routine:
    return Routine(np.matmul, batch, lengths, ((0, 1), (1, 2), (0, 2)), (dtype,), cost=0.25, threaded=True)


def matmul(a: Node, b: Node) -> Node:
    """The product of stacks of matrices of one dtype, whose leading axes broadcast."""
    (m, k), (rows, n) = a.shape[-2:], b.shape[-2:]
    if not may_equal(k, rows):
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}: {k} columns against {rows} rows")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if not is_concrete(a.shape + b.shape):
        return placeholder((*batch, m, n), a.dtype)
    if k == 0:
        return full((*batch, m, n), 0, a.dtype)
    if a.ndim > 2 and b.ndim == 2:
        return reshape(matmul(reshape(a, (-1, k)), b), (*batch, m, n))
    routine = blas_product(batch, (m, k, n), a.dtype)
    if a.dtype.char not in "fdFD" and 0 not in (m, n):
        routine = routine._replace(
            function="plain_product", divisions=(Division(0),), cost=4.0, combine=np.matmul, threaded=False
        )
    return call(routine, a, b)[0]


_OUT_OF_BOUNDS = Fault(IndexError, "index {value} is out of bounds for an axis of length {limit}")
_INDEXING_COST = 8
_TYPED_SCATTERS = (np.add, np.subtract, np.multiply, np.maximum, np.minimum)


def _index_operands(
    x: Node, axes: Sequence[int], indices: Sequence[Node], position: int
) -> tuple[Shape, Node, list[Node]]:
    """The shape of `x[indices]`, and `x` and the indices laid out as operands over that shape."""
    for item in indices:
        if item.dtype.kind not in "iu" and item.weak is not int:
            raise IndexError(f"an index must be an integer, not {item.dtype}")
    try:
        picked = broadcast_shapes(*(item.shape for item in indices))
    except ValueError as error:
        raise IndexError(f"the indices' {error}") from None
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    lengths = tuple(x.shape[axis] for axis in rest)
    source = expand_dims(transpose(x, [*rest, *axes]), range(position, position + len(picked)))
    trailing = (1,) * (len(rest) - position)
    # Clamping keeps a huge unsigned index out of bounds, where a cast would make it count from the end.
    signed = [ufunc(np.minimum, item, (1 << 63) - 1) if item.dtype == UINT64 else item for item in indices]
    operands = [reshape(cast(item, INT64), item.shape + trailing) for item in signed]
    return lengths[:position] + picked + lengths[position:], source, operands


def _with_bounds_checked(result: Node, x: Node, axes: Sequence[int], indices: Sequence[Node]) -> Node:
    """An empty selection moves nothing, so a gather of flags looks at its indices instead."""
    if not all(is_concrete(item.shape) and 0 not in item.shape for item in indices):
        return result
    lengths = tuple(x.shape[axis] for axis in axes)
    flags = gather(full(lengths, True, BOOL), range(len(axes)), indices, 0)
    return checked(result, all_true(flags), IndexError, "an index is out of bounds")


def gathering(shape: Shape, lengths: Shape, dtype: DType) -> Routine:
    """It takes an array whose last axes have these lengths, and an index for each of them."""
    axes, parameters = (
        (tuple(range(len(lengths))), *[()] * (len(lengths) + 1)),
        (len(lengths), dtype.itemsize),
    )
    cost = _INDEXING_COST / max(size_of(lengths), 1) if is_concrete(lengths) else 1.0
    return Routine(
        "gather", shape, lengths, axes, (dtype,), (), cost, parameters, fault=_OUT_OF_BOUNDS, walks=2
    )


def scattering(shape: Shape, lengths: Shape, dtype: DType, combine: np.ufunc | None) -> Routine:
    """It takes the values, and an index for each of these last axes of the result."""
    routine = gathering(shape, lengths, dtype)
    is_typed = combine in _TYPED_SCATTERS and len(lengths) == 1 and dtype.str[1:] in ("f4", "f8", "i4", "i8")
    name = f"scatter_{combine.__name__}.{dtype.str[1:]}" if combine and is_typed else "scatter"
    return routine._replace(function=name, axes=routine.axes[::-1], combine=combine)


def _as_view(x: Node, axes: Sequence[int], indices: Sequence[Node], position: int) -> Node | None:
    """Known indices that take even steps, as along a diagonal, need no gather."""
    index_map: dict[int, Any] = {}
    for axis, item in zip(axes, indices, strict=True):
        if (
            item.kind != CONST
            or item.shape != indices[0].shape
            or item.ndim != 1
            or item.array.dtype.kind != "i"
        ):
            return None
        first, last, count = int(item.array[0]), int(item.array[-1]), len(item.array)
        step = (last - first) // max(count - 1, 1)
        if not 0 <= min(first, last) <= max(first, last) < x.shape[axis]:
            return None
        if not np.array_equal(item.array, first + step * np.arange(count)):
            return None
        index_map[axis] = first, ((position, step),) * bool(step)
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    for own, axis in enumerate(rest):
        index_map[axis] = 0, ((own + (own >= position), 1),) * (x.shape[axis] != 1)
    lengths = [x.shape[axis] for axis in rest]
    shape = (*lengths[:position], count, *lengths[position:])
    return view(x, shape, tuple(index_map[axis] for axis in range(x.ndim)))


def gather(x: Node, axes: Sequence[int], indices: Sequence[Node], position: int) -> Node:
    """Integer-array indexing of `axes`. The indices' own axes go at `position` among those that are left."""
    shape, source, operands = _index_operands(strong(x), axes, indices, position)
    if 0 in shape:
        return _with_bounds_checked(full(shape, 0, x.dtype), x, axes, indices)
    if is_concrete(x.shape) and (seen := _as_view(x, axes, indices, position)) is not None:
        return seen
    return call(gathering(shape, source.shape[len(shape) :], x.dtype), source, *operands)[0]


def scatter(
    x: Node,
    axes: Sequence[int],
    indices: Sequence[Node],
    position: int,
    value: Node,
    combine: np.ufunc | None = None,
) -> Node:
    """`x` with `value` written where `gather` would read, or folded in as by `combine.at`.

    The value is cast and broadcast. Of repeated indices, the last is written last.
    """
    x = strong(x)
    # A stand-in keeps the target's map relative to `x`, even if that is a view itself.
    shape, target, operands = _index_operands(placeholder(x.shape, x.dtype), axes, indices, position)
    value = broadcast_to(cast(value, x.dtype), shape)
    if not is_concrete(shape + x.shape):
        return placeholder(x.shape, x.dtype)
    if 0 in shape:
        return _with_bounds_checked(x, x, axes, indices)
    if 0 in x.shape:
        raise IndexError(f"every index is out of bounds for an array of shape {x.shape}")
    routine = scattering(shape, target.shape[len(shape) :], x.dtype, combine)
    routine = routine._replace(target=target.attr if target.args else broadcast_map(x.shape, x.ndim))
    return Node(ROUTINE, (x, value, *operands), routine, x.shape, x.dtype)


def indices_along(positions: Node, axis: int) -> list[Node]:
    """An index for every axis, which together pick `positions` along one, as `np.take_along_axis` does."""
    return [
        positions if other == axis else expand_dims(arange(n), range(1, positions.ndim - other))
        for other, n in enumerate(positions.shape)
    ]


def take_along(x: Node, positions: Node, axis: int) -> Node:
    """`positions` has the lengths of `x`, except along the non-negative `axis`."""
    if not is_concrete(x.shape + positions.shape):
        return placeholder(positions.shape, x.dtype)
    return gather(x, range(x.ndim), indices_along(positions, axis), 0)
