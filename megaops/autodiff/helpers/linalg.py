"""Helpers for the gradients of factorisations.

Where two eigenvalues or singular values are equal, their vectors have no derivative. If the result uses one
of them, the formulas divide by zero, rather than give a finite number that is wrong.

The formulas are for the user's gradients, which are the conjugates of the tape's, as that is how books have
them.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import (
    SVD,
    Arange,
    Eig,
    Eigh,
    IsUsed,
    LogDeterminant,
    MatrixInverse,
    Solve,
    TriangularSolve,
)
from megaops.autodiff.cotangents import conjugated
from megaops.autodiff.helpers.reductions import times_other_factors
from megaops.autodiff.helpers.shapes import unused
from megaops.trace.array import Traced, apply, apply_all, lift

# The phase of a vector is too ill-defined by a smaller element.
_LEAST_PIVOT = 1e-6
# Up to this order, halving the matrix saves less than it costs to compile.
_CHOLESKY_BLOCK = 256


def _adjoint(x: Any) -> Any:
    return conjugated(x).mT


def _sum(terms: Sequence[Any]) -> Any:
    return sum(terms[1:], terms[0])


def _on_diagonal(order: Any) -> Any:
    positions = apply(Arange(), order)
    return positions[:, None] == positions


def _lower_half(x: Any) -> Any:
    """The lower triangle, with its diagonal halved."""
    return np.where(_on_diagonal(x.shape[-1]), x / 2, np.tril(x))


def _read_from_lower(by_hermitian: Any) -> Any:
    """LAPACK reads one triangle, so each element there also stands for its mirror image."""
    return _lower_half(by_hermitian + _adjoint(by_hermitian))


def _by_hermitian(g: Any, lower: Any) -> Any:
    """Twice the gradient by the whole matrix that `lower` is the factor of. It reads one triangle of `g`."""
    solve, order = TriangularSolve(upper=True), lower.shape[-1]
    if type(order) is not int or order <= _CHOLESKY_BLOCK:
        half_solved = apply(solve, _adjoint(lower), _lower_half(_adjoint(lower) @ np.tril(g)))
        one_sided: Any = apply(solve, _adjoint(lower), _adjoint(half_solved))
        return one_sided + _adjoint(one_sided)
    # Going back through a factorisation by halves takes a fifth of the arithmetic of that formula.
    top, bottom = slice(order // 2), slice(order // 2, None)
    corner, below = lower[..., top, top], lower[..., bottom, top]
    last = _by_hermitian(g[..., bottom, bottom], lower[..., bottom, bottom])
    beside = apply(solve, _adjoint(corner), _adjoint(g[..., bottom, top] - last @ below))
    first = _by_hermitian(g[..., top, top] - beside @ below, corner)
    return np.block([[first, beside], [_adjoint(beside), last]])


def cholesky_by_input(g: Traced, lower: Traced) -> Any:
    return conjugated(_lower_half(_by_hermitian(conjugated(g), lower)))


def log_determinant_by_input(g_sign: Any, g_logarithm: Any, sign: Traced, x: Traced) -> Any:
    terms = [] if g_logarithm is None else [g_logarithm]
    if g_sign is not None and np.iscomplexobj(x):
        terms.append(1j * (g_sign * sign).imag)
    return _sum(terms)[..., None, None] * apply(MatrixInverse(), x).mT if terms else None


def _used_columns(g: Any) -> Any:
    """As a row."""
    return (
        apply(IsUsed(), g).any(-2, keepdims=True)
        if np.signbit(unused())
        else np.ones_like(g[..., :1, :], bool)
    )


def _only_used(vectors: Any, g_values: Any) -> Any:
    """A second derivative then leaves out the vectors of the other values, which may repeat."""
    return np.where(_used_columns(g_values[..., None, :]), vectors, 0) if np.signbit(unused()) else vectors


def _over_gaps(x: Any, values: Any, is_wanted: Any) -> Any:
    is_wanted = is_wanted & ~_on_diagonal(values.shape[-1])
    return np.where(is_wanted, x / np.where(is_wanted, values[..., None, :] - values[..., None], 1), 0)


def _keeping_real(g: Any, vectors: Any, row: Any) -> Any:
    """LAPACK turns each vector so that one element is real.

    This adds the effect of that to their gradient.
    """
    gains = np.sum(conjugated(vectors) * g, -2, keepdims=True).imag
    is_pivot = (apply(Arange(), vectors.shape[-2])[:, None] == row) & (abs(vectors.real) > _LEAST_PIVOT)
    return g - 1j * np.where(is_pivot, gains / np.where(is_pivot, vectors.real, 1), 0)


def eigh_by_input(op: Eigh, gradients: Sequence[Any], factors: Sequence[Traced], x: Traced) -> Any:
    values, vectors = factors if op.vectors else apply_all(Eigh(op.upper), x)
    g_values, g = gradients if op.vectors else (gradients[0], None)
    vectors = _only_used(vectors, g_values) if g is None else vectors
    terms = [] if g_values is None else [vectors * g_values[..., None, :]]
    if g is not None:
        used, g = _used_columns(g), conjugated(g)
        if np.iscomplexobj(x):
            g = _keeping_real(g, vectors, x.shape[-1] - 1 if op.upper else 0)
        projected = _adjoint(vectors) @ g
        terms.append(vectors @ (_over_gaps(projected - _adjoint(projected), values, used | used.mT) / 2))
    lower = _read_from_lower(_sum(terms) @ _adjoint(vectors))
    return lower.mT if op.upper else conjugated(lower)


def eig_by_input(op: Eig, gradients: Sequence[Any], factors: Sequence[Traced], x: Traced) -> Any:
    values, vectors = factors if op.vectors else apply_all(Eig(), x)
    g_values, g = gradients if op.vectors else (gradients[0], None)
    left = _adjoint(vectors)
    terms = [] if g_values is None else [conjugated(g_values)[..., None] * left]
    if g is not None:
        used, g = _used_columns(g), conjugated(g)
        pivots = np.argmax(np.where(vectors.imag == 0, abs(vectors), 0), -2, keepdims=True)
        g = _keeping_real(g, vectors, pivots)
        # The vectors keep their length.
        g = g - vectors * np.sum(conjugated(vectors) * g, -2, keepdims=True).real
        terms.append(_over_gaps(left @ g, conjugated(values), used) @ left)
    return conjugated(apply(Solve(), left, _sum(terms)))


def _without_further_columns(g: Any, basis: Any, count: Any) -> tuple[Any, Any]:
    """The further columns turn only as far as they must to stay orthogonal to the first."""
    if basis.shape[-1] is count or (basis.shape[-1] == count) is True:
        return g, basis
    own, further = basis[..., :count], basis[..., count:]
    return g[..., :count] - further @ (_adjoint(g[..., count:]) @ own), own


def _used_pairs_of_vectors(gradients: Sequence[Any], count: Any) -> Any:
    """The further columns of a full basis depend on all the others."""
    rows = [_used_columns(g) for g in gradients]
    return functools.reduce(
        operator.or_, (x[..., :count] | x[..., count:].any(-1, keepdims=True) for x in rows)
    )


def _svd_by_one_side(g: Any, used: Any, own: Any, s: Any, other: Any) -> Any:
    """The gradient of `own * s @ other.H` that comes through the columns of `own`."""
    count = s.shape[-1]
    has_complement = own.shape[-2] > count
    (g, own), row, diagonal = _without_further_columns(g, own, count), s[..., None, :], _on_diagonal(count)
    projected, pairs = _adjoint(own) @ g, used | used.mT
    skew, sums = projected - _adjoint(projected), np.where(pairs & ~diagonal, row + s[..., None], 1)
    turning = _over_gaps(skew, s, pairs) * (row / sums)
    if np.iscomplexobj(g):
        turning = np.where(diagonal, skew / np.where(used, 4 * row, 1), turning)
    result = own @ turning
    if has_complement is not False:
        result = result + (g - own @ projected) / np.where(used & has_complement, row, np.inf)
    return result @ _adjoint(other[..., :count])


def svd_by_input(op: SVD, gradients: Sequence[Any], factors: Sequence[Traced], x: Traced) -> Any:
    """Complex vectors have arbitrary phases, and this is for results that do not depend on those."""
    u, s, vh = factors if op.compute_uv else apply_all(SVD(), x)
    g_u, g_s, g_vh = gradients if op.compute_uv else (None, gradients[0], None)
    count, v, terms = s.shape[-1], _adjoint(vh), []
    if g_s is not None:
        left, right = (_only_used(side[..., :count], g_s) for side in (u, vh.mT))
        terms.append((left * g_s[..., None, :]) @ right.mT)
    g_u, g_v = conjugated(g_u), None if g_vh is None else g_vh.mT
    given = [g for g in (g_u, g_v) if g is not None]
    used = _used_pairs_of_vectors(given, count) if given else None
    if g_u is not None:
        terms.append(_svd_by_one_side(g_u, used, u, s, v))
    if g_v is not None:
        terms.append(_adjoint(_svd_by_one_side(g_v, used, v, s, u)))
    return conjugated(_sum(terms))


def qr_by_input(g_q: Any, g_r: Any, q: Any, r: Any, x: Any) -> Any:
    m, n = x.shape[-2:]
    count = m + (n - m) * (n < m)
    g_q, q = _without_further_columns(np.zeros_like(q) if g_q is None else conjugated(g_q), q, count)
    g_r = np.triu((np.zeros_like(r) if g_r is None else conjugated(g_r))[..., :count, :])
    # The further columns of a wide matrix are just q @ r's.
    g_q, square = g_q + x[..., count:] @ _adjoint(g_r[..., count:]), r[..., :count, :count]
    half = _lower_half(square @ _adjoint(g_r[..., :count]) - _adjoint(g_q) @ q)
    solved = apply(TriangularSolve(upper=True), square, _adjoint(g_q + q @ (half + _adjoint(half))))
    return np.concatenate([solved.mT, conjugated(q @ g_r[..., count:])], -1)


def pseudo_inverse_by_input(g: Any, x: Traced, cutoff: Any) -> Any:
    """By divided differences of 1 / s, so it holds where singular values are cut off, or equal."""
    u, s, vh = apply_all(SVD(), x)
    row: Any = s[..., None, :]
    is_kept = row > lift(cutoff)[..., None, None] * row[..., :1]
    inverse, is_mixed = np.where(is_kept, 1 / np.where(is_kept, row, 1), 0), is_kept != is_kept.mT
    both, g, v = inverse * inverse.mT, g.mT, _adjoint(vh)
    by_hermitian = np.where(is_mixed, (inverse - inverse.mT) / np.where(is_mixed, row - row.mT, 1), -both)
    by_skew = np.where(is_mixed, (inverse + inverse.mT) / np.where(is_mixed, row + row.mT, 1), both)
    left, right = _adjoint(u) @ g, g @ v
    inner = left @ v
    turned = (by_hermitian * (inner + _adjoint(inner)) + by_skew * (inner - _adjoint(inner))) / 2
    squares = inverse * inverse
    return conjugated((u @ turned + (right - u @ inner) * squares) @ vh + (u * squares) @ (left - inner @ vh))


def least_squares_by_matrix(g_x: Any, g_values: Any, a: Traced, b: Traced, cutoff: Traced) -> Any:
    terms = [] if g_x is None else [pseudo_inverse_by_input(g_x @ b.mT, a, cutoff)]
    if g_values is not None:
        terms.append(svd_by_input(SVD(compute_uv=False), [g_values], [], a))
    return _sum(terms)


def cofactors_by_input(g: Traced, x: Traced) -> Any:
    """The determinant's second derivative, in the basis where `x` is diagonal. It never divides."""
    finite = np.all(np.isfinite(x), (-2, -1), keepdims=True)
    u, s, vh = apply_all(SVD(), np.where(finite, x, 0))
    diagonal, turned = _on_diagonal(s.shape[-1]), _adjoint(u) @ g @ _adjoint(vh)
    # For each pair of singular values, the product of the rest.
    rest: Any = times_other_factors(np.ones_like(s[..., None]), np.where(diagonal, 1, s[..., None, :]))  # type: ignore[arg-type]
    rest = np.where(diagonal, 0, rest)
    stretches = np.sum(np.where(diagonal, turned, 0), -1, keepdims=True)
    inner = np.where(diagonal, rest @ stretches, -rest * turned.mT)
    sign = apply(LogDeterminant(), u @ vh)[..., None, None]
    return np.where(finite, sign, np.nan) * (conjugated(u) @ inner @ conjugated(vh))
