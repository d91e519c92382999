"""Work that does not fuse element by element, as loops with a generalised ufunc's signature.

A matrix product is `(m,k),(k,n)->(m,n)` and a gather from two axes is `(a,b),(),()->()`: the named
axes come last and belong to the loop, while the leading ones broadcast and belong to the executor.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from megaops.core.dims import Shape, broadcast_shapes, is_concrete, may_equal
from megaops.core.index_map import IndexMap, broadcast_map
from megaops.core.node import (
    BOOL,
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
from megaops.core.reduction import reduce
from megaops.core.views import broadcast_to, expand_dims, full, reshape, transpose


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
    # NumPy's "sort", "argsort", "argmax" or "argmin" of a row. Its address goes before the parameters.
    array_function: str | None = None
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
    axes = ((0, 1), (1, 2), (0, 2))
    routine = Routine(np.matmul, batch, (m, k, n), axes, (a.dtype,), cost=0.25, threaded=True)
    if a.dtype.char not in "fdFD" and 0 not in (m, n):
        routine = Routine(
            "plain_product", batch, (m, k, n), axes, (a.dtype,), (Division(0),), cost=4.0, combine=np.matmul
        )
    return call(routine, a, b)[0]


_OUT_OF_BOUNDS = Fault(IndexError, "index {value} is out of bounds for an axis of length {limit}")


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
    ok = reshape(reduce(np.logical_and, flags, range(flags.ndim)), ())
    return checked(result, ok, IndexError, "an index is out of bounds")


def gather(x: Node, axes: Sequence[int], indices: Sequence[Node], position: int) -> Node:
    """Integer-array indexing of `axes`. The indices' own axes go at `position` among those that are left."""
    shape, source, operands = _index_operands(strong(x), axes, indices, position)
    if 0 in shape:
        return _with_bounds_checked(full(shape, 0, x.dtype), x, axes, indices)
    core_axes = (tuple(range(len(axes))), *[()] * (len(axes) + 1))
    routine = Routine(
        "gather",
        shape,
        source.shape[len(shape) :],
        core_axes,
        (x.dtype,),
        parameters=(len(axes), x.dtype.itemsize),
        fault=_OUT_OF_BOUNDS,
    )
    return call(routine, source, *operands)[0]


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
    adds_inline = combine is np.add and len(axes) == 1 and x.dtype.str[1:] in ("f4", "f8", "i8")
    routine = Routine(
        f"scatter_add.{x.dtype.str[1:]}" if adds_inline else "scatter",
        shape,
        target.shape[len(shape) :],
        (*[()] * (len(axes) + 1), tuple(range(len(axes)))),
        (x.dtype,),
        parameters=(len(axes), x.dtype.itemsize),
        fault=_OUT_OF_BOUNDS,
        target=target.attr if target.args else broadcast_map(x.shape, x.ndim),
        combine=combine,
    )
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
