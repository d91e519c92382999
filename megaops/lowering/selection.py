"""Picking elements by one index for each line, or by a mask."""

from __future__ import annotations

from megaops import core
from megaops._opdef import CondTake, IndexingOneHot, IndexingSetOneHot
from megaops.core import Node
from megaops.lowering.indexing import checked_index
from megaops.lowering.positions import true_positions
from megaops.lowering.promotion import int32_positions
from megaops.lowering.registry import Context, rule


def _positions_and_axis(op: IndexingOneHot | IndexingSetOneHot, x: Node, index: Node) -> tuple[Node, int]:
    # MegEngine's one_hot gives the rank of the indices.
    if op.ndim not in (0, x.ndim, x.ndim - (type(op) is IndexingSetOneHot)):
        raise ValueError(f"ndim is {op.ndim}, but x has shape {x.shape}")
    axis = core.normalize_axis(op.axis, x.ndim)
    wanted = x.shape[:axis] + x.shape[axis + 1 :]
    lines = core.unify(wanted, index.shape)
    if lines is None:
        raise ValueError(
            f"the indices must have shape {wanted}, that of x without axis {axis}, not {index.shape}"
        )
    return core.reshape(checked_index(index, single=False), (*lines[:axis], 1, *lines[axis:])), axis


@rule(IndexingOneHot, inputs=2)
def read_one_hot(op: IndexingOneHot, context: Context, x: Node, index: Node) -> Node:
    return core.take_along(x, *_positions_and_axis(op, x, index))


@rule(IndexingSetOneHot, inputs=3)
def set_one_hot(op: IndexingSetOneHot, context: Context, x: Node, index: Node, value: Node) -> Node:
    return core.scatter(x, range(x.ndim), core.indices_along(*_positions_and_axis(op, x, index)), 0, value)


@rule(CondTake, inputs=2, outputs=2)
def cond_take(op: CondTake, context: Context, x: Node, mask: Node) -> tuple[Node, Node]:
    if mask.dtype != bool:
        raise TypeError(f"the mask must be bool, not {mask.dtype}")
    if core.unify(x.shape, mask.shape) is None:
        raise ValueError(f"the mask must have the shape of x, {x.shape}, not {mask.shape}")
    size, positions = core.size_of(x.shape), true_positions(context, mask)
    return core.take_along(core.reshape(x, (size,)), positions, 0), int32_positions(positions, size)
