"""Helpers for the gradients of factorisations.

Where two eigenvalues or singular values are equal, their vectors have no derivative. The formulas then
divide by zero, rather than give a finite number that is wrong.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import SVD, Arange, Eigh, LogDeterminant, Solve
from megaops.autodiff.helpers.reductions import times_other_factors
from megaops.trace.array import Traced, apply, apply_all


def _on_diagonal(order: Any) -> Any:
    positions = apply(Arange(), order)
    return positions[:, None] == positions


def _lower_half(x: Any) -> Any:
    """The lower triangle, with its diagonal halved."""
    return np.where(_on_diagonal(x.shape[-1]), x / 2, np.tril(x))


def _read_from_lower(by_symmetric: Any) -> Any:
    """LAPACK reads one triangle, so each element there also stands for its mirror image."""
    return _lower_half(by_symmetric + by_symmetric.mT)


def cholesky_by_input(g: Traced, lower: Traced) -> Any:
    half_solved = apply(Solve(), lower.mT, _lower_half(lower.mT @ np.tril(g)))
    return _read_from_lower(apply(Solve(), lower.mT, half_solved.mT))


def _turning(projected: Any, values: Any) -> Any:
    """How much each pair of vectors gains by turning into each other, over the gap between their values."""
    diagonal = _on_diagonal(values.shape[-1])
    gaps = np.where(diagonal, 1, values[..., None, :] - values[..., None])
    return np.where(diagonal, 0, (projected - projected.mT) / gaps)


def eigh_by_input(op: Eigh, gradients: Sequence[Any], factors: Sequence[Traced], x: Traced) -> Any:
    values, vectors = factors if op.vectors else apply_all(Eigh(op.upper), x)
    g_values, g_vectors = gradients if op.vectors else (gradients[0], None)
    terms = [] if g_values is None else [vectors * g_values[..., None, :]]
    if g_vectors is not None:
        terms.append(vectors @ (_turning(vectors.mT @ g_vectors, values) / 2))
    lower = _read_from_lower(sum(terms[1:], terms[0]) @ vectors.mT)
    return lower.mT if op.upper else lower


def _svd_by_one_side(g: Any, own: Any, s: Any, other: Any, full_matrices: bool) -> Any:
    """The gradient of `own * s @ other.T` that comes through the columns of `own`."""
    count = s.shape[-1]
    has_complement = own.shape[-2] > count
    if full_matrices and has_complement is not False:
        # The further columns turn only as far as they must to stay orthogonal to the first.
        own, further = own[..., :count], own[..., count:]
        g = g[..., :count] - further @ (g[..., count:].mT @ own)
    projected, row = own.mT @ g, s[..., None, :]
    sums = np.where(_on_diagonal(count), 1, row + s[..., None])
    result = own @ (_turning(projected, s) * (row / sums))
    if has_complement is not False:
        result = result + (g - own @ projected) / np.where(has_complement, row, np.inf)
    return result @ other[..., :count].mT


def svd_by_input(op: SVD, gradients: Sequence[Any], factors: Sequence[Traced], x: Traced) -> Any:
    u, s, vh = factors if op.compute_uv else apply_all(SVD(), x)
    g_u, g_s, g_vh = gradients if op.compute_uv else (None, gradients[0], None)
    count, terms = s.shape[-1], []
    if g_s is not None:
        terms.append((u[..., :count] * g_s[..., None, :]) @ vh[..., :count, :])
    if g_u is not None:
        terms.append(_svd_by_one_side(g_u, u, s, vh.mT, op.full_matrices))
    if g_vh is not None:
        terms.append(_svd_by_one_side(g_vh.mT, vh.mT, s, u, op.full_matrices).mT)
    return sum(terms[1:], terms[0])


def cofactors_by_input(g: Traced, x: Traced) -> Any:
    """The determinant's second derivative, in the basis where `x` is diagonal. It never divides."""
    finite = np.all(np.isfinite(x), (-2, -1), keepdims=True)
    u, s, vh = apply_all(SVD(), np.where(finite, x, 0))
    diagonal, turned = _on_diagonal(s.shape[-1]), u.mT @ g @ vh.mT
    # For each pair of singular values, the product of the rest.
    rest: Any = times_other_factors(np.ones_like(s[..., None]), np.where(diagonal, 1, s[..., None, :]))  # type: ignore[arg-type]
    rest = np.where(diagonal, 0, rest)
    stretches = np.sum(np.where(diagonal, turned, 0), -1, keepdims=True)
    inner = np.where(diagonal, rest @ stretches, -rest * turned.mT)
    sign = apply(LogDeterminant(), u @ vh)[..., None, None]
    return np.where(finite, sign, np.nan) * (u @ inner @ vh)
