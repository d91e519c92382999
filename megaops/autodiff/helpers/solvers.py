"""Helpers for the gradients of ops on triangular, banded and sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._opdef import Arange, BandedSolve, SparseProduct
from megaops.autodiff.helpers import Shaped
from megaops.trace.array import Traced, apply


def triangle(x: Any, upper: bool, without_diagonal: bool) -> Any:
    return np.triu(x, int(without_diagonal)) if upper else np.tril(x, -int(without_diagonal))


def transposed_band(op: BandedSolve, diagonals: Any) -> Any:
    """What rolls round an end lands in a corner that is not read."""
    last = op.lower + op.upper
    return np.stack([np.roll(diagonals[last - k], op.lower - k) for k in range(last + 1)])


def band_of_product(op: BandedSolve, a: Any, b: Any) -> Any:
    """The diagonals of `a @ b.T`."""
    padded, order = np.pad(a, ((op.upper, op.lower), (0, 0))), a.shape[0]
    return np.stack([np.sum(padded[k : k + order] * b, 1) for k in range(op.lower + op.upper + 1)])


def sparse_transposed(op: SparseProduct) -> SparseProduct:
    return SparseProduct({"CSR": "CSC", "CSC": "CSR", "COO": "COO"}[op.format.name])


def sparse_by_values(op: SparseProduct, g: Traced, values: Shaped, rows: Any, columns: Any, x: Traced) -> Any:
    if op.format.name == "COO":
        return np.sum(g[rows] * x[columns], 1)
    starts, others = (rows, columns) if op.format.name == "CSR" else (columns, rows)
    places = apply(Arange(), values.shape[0])
    # The arrays may have room to spare, which no line reads.
    is_stored = (places >= starts[0]) & (places < starts[-1])
    pair = np.searchsorted(starts[1:-1], places, "right"), np.where(is_stored, others, 0)
    rows, columns = pair if op.format.name == "CSR" else pair[::-1]
    return np.where(is_stored, np.sum(g[rows] * x[columns], 1), 0)
