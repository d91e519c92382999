"""Matrix and inner products. Both matrix ops take whatever `np.matmul` does."""

from __future__ import annotations

import numpy as np

from megaops import core
from megaops._opdef import BatchedMatrixMul, Dot, MatrixMul
from megaops.core import Node
from megaops.lowering.promotion import promote, widened
from megaops.lowering.registry import Context, rule


def _oriented(x: Node, name: str, stated_rank: int, transposed: bool) -> Node:
    if stated_rank not in (0, x.ndim):
        raise ValueError(f"dim{name} is {stated_rank}, but {name} has shape {x.shape}")
    if x.ndim == 0:
        raise ValueError(f"{name} must have at least one axis, not shape ()")
    if transposed and x.ndim > 1:
        return core.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    return x


@rule(MatrixMul, inputs=2)
@rule(BatchedMatrixMul, inputs=2)
def matmul(op: MatrixMul | BatchedMatrixMul, context: Context, a: Node, b: Node) -> Node:
    if op.format.name != "DEFAULT":
        raise ValueError(f"format {op.format.name} is a packed layout, which is not supported")
    dtype = promote((a, b))
    # BLAS has no float16, so sums are in float32 or better whatever compute_mode says.
    left = _oriented(widened(a, dtype), "A", op.dimA, op.transposeA)
    right = _oriented(widened(b, dtype), "B", op.dimB, op.transposeB)
    # A vector is a row on the left and a column on the right, and the product lacks that axis.
    added = []
    if a.ndim == 1:
        left = core.expand_dims(left, [0])
        added.append(-2)
    if b.ndim == 1:
        right = core.expand_dims(right, [1])
        added.append(-1)
    product = core.matmul(left, right)
    return core.cast(core.squeeze(product, added) if added else product, dtype)


@rule(Dot, inputs=2)
def dot(op: Dot, context: Context, a: Node, b: Node) -> Node:
    if a.ndim != 1 or core.unify(a.shape, b.shape) is None:
        raise ValueError(f"takes two vectors of one length, not shapes {a.shape} and {b.shape}")
    dtype = promote((a, b))
    total = core.reduce(np.add, widened(a, dtype) * widened(b, dtype), [0])
    return core.cast(core.squeeze(total, [0]), dtype)
