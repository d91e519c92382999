"""Factorisations of float64 matrices that live in registers, written out.

They pivot as LAPACK does, but by selection, so that there are no jumps. Equal steps merge, so the inverse, a
solve and the determinant of one matrix share its factors.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops.compiler.control.affine import Int
from megaops.compiler.control.code import ZERO
from megaops.compiler.control.scalars import Scalars
from megaops.core.evaluate import Array
from megaops.core.node import FLOAT64, Fault, Function


class _Factors(NamedTuple):
    # The upper triangle, with the right-hand sides beside it.
    rows: list[list[int]]
    pivots: list[int]
    # Whether the number of exchanges is odd, and whether a pivot is 0.
    is_odd: Int
    is_singular: Int


class Algebra:
    """Matrices are arrays of registers.

    Each method named after a loop of `numpy.linalg` gives its results.
    """

    def __init__(self, code: Scalars, fault: Fault | None = None) -> None:
        self.code, self.fault = code, fault
        self.one = code.constant(1, FLOAT64)

    def do(self, ufunc: np.ufunc, *args: int) -> int:
        return self.code.apply(Function(ufunc.__name__, (FLOAT64,), ufunc), [FLOAT64] * len(args), args)

    def test(self, ufunc: np.ufunc, *args: int) -> Int:
        return self.code.test(ufunc, FLOAT64, *args)

    def select(self, condition: Int, yes: int, no: int) -> int:
        return self.code.register(self.code.select(condition, *map(self.code.integer, (yes, no))))

    def less_products(self, x: int, left: Sequence[int], right: Sequence[int]) -> int:
        for pair in zip(left, right, strict=True):
            x = self.do(np.subtract, x, self.do(np.multiply, *pair))
        return x

    def factors(self, matrix: Array) -> _Factors:
        code, rows, is_odd, is_singular = self.code, matrix.tolist(), 0, 0
        for k, top in enumerate(rows):
            for row in rows[k + 1 :]:
                is_larger = self.test(np.greater, self.do(np.absolute, row[k]), self.do(np.absolute, top[k]))
                is_odd = code.not_equal(is_odd, is_larger)
                for j in range(k, len(top)):
                    top[j], row[j] = (
                        self.select(is_larger, row[j], top[j]),
                        self.select(is_larger, top[j], row[j]),
                    )
            is_zero = self.test(np.equal, top[k], ZERO)
            is_singular = code.either(is_singular, is_zero)
            for row in rows[k + 1 :]:
                ratio = self.do(np.divide, row[k], self.select(is_zero, self.one, top[k]))
                row[k + 1 :] = [
                    self.less_products(x, [ratio], [y])
                    for x, y in zip(row[k + 1 :], top[k + 1 :], strict=True)
                ]
        return _Factors(rows, [row[k] for k, row in enumerate(rows)], is_odd, is_singular)

    def solve(self, a: Array, b: Array) -> list[Any]:
        (rows, pivots, _, is_singular), n = self.factors(np.hstack([a, b])), len(a)
        x = np.empty(b.shape, object)
        for i, j in reversed([*np.ndindex(b.shape)]):
            rest = self.less_products(rows[i][n + j], rows[i][i + 1 : n], x[i + 1 :, j].tolist())
            x[i, j] = self.do(np.divide, rest, pivots[i])
        if self.fault is not None:
            self.code.check(self.code.equal(is_singular, 0), self.fault)
            return [x]
        nan = self.code.constant(np.nan, FLOAT64)
        return [np.frompyfunc(lambda item: self.select(is_singular, nan, item), 1, 1)(x)]

    def inv(self, a: Array) -> list[Any]:
        return self.solve(a, np.where(np.eye(len(a), dtype=bool), self.one, ZERO).astype(object))

    def slogdet(self, a: Array) -> list[Any]:
        _, pivots, is_odd, is_singular = self.factors(a)
        for pivot in pivots:
            is_odd = self.code.not_equal(is_odd, self.test(np.less, pivot, ZERO))
        sign = self.select(is_singular, ZERO, self.select(is_odd, self.code.constant(-1, FLOAT64), self.one))
        logarithms = [self.do(np.log, self.do(np.absolute, pivot)) for pivot in pivots]
        total = functools.reduce(functools.partial(self.do, np.add), logarithms)
        return [sign, self.select(is_singular, self.code.constant(-np.inf, FLOAT64), total)]

    def det(self, a: Array) -> list[Any]:
        code, (_, (product, *pivots), is_odd, is_singular), is_normal = self.code, self.factors(a), 1
        for k, pivot in enumerate(pivots):
            if k:
                size, tiny = self.do(np.absolute, product), code.constant(np.finfo(FLOAT64).tiny, FLOAT64)
                is_normal = code.both(
                    is_normal, code.both(self.test(np.less, tiny, size), self.test(np.isfinite, size))
                )
            product = self.do(np.multiply, product, pivot)
        product = self.select(is_singular, ZERO, self.select(is_odd, self.do(np.negative, product), product))
        if is_normal == 1:
            return [product]
        # A part of the product has left the range of floats, though the whole may not.
        code.move(result := code.fresh(), product)
        with code.only_if(code.register(code.equal(is_normal, 0))):
            sign, logarithm = self.slogdet(a)
            code.move(result, self.do(np.multiply, sign, self.do(np.exp, logarithm)))
        return [result]

    def cholesky_lo(self, a: Array) -> list[Any]:
        assert self.fault is not None
        lower = np.full(a.shape, ZERO, object)
        for i, j in zip(*np.tril_indices(len(a)), strict=True):
            rest = self.less_products(a[i, j], lower[i, :j].tolist(), lower[j, :j].tolist())
            if i == j:
                self.code.check(self.code.equal(self.test(np.less_equal, rest, ZERO), 0), self.fault)
            lower[i, j] = self.do(np.sqrt, rest) if i == j else self.do(np.divide, rest, lower[j, j])
        return [lower]

    def cholesky_up(self, a: Array) -> list[Any]:
        return [self.cholesky_lo(a.T)[0].T]

    def cofactors(self, a: Array) -> list[Any]:
        """From the minors themselves, which holds for a singular matrix too."""
        found = np.full(a.shape, self.one, object)
        for i, j in np.ndindex(a.shape) if len(a) > 1 else ():
            (minor,) = self.det(np.delete(np.delete(a, i, 0), j, 1))
            found[i, j] = self.do(np.negative, minor) if (i + j) % 2 else minor
        return [found]


FACTORISATIONS = ("solve", "inv", "slogdet", "det", "cholesky_lo", "cholesky_up")


def on_stacks(function: Callable[..., list[Any]], args: Sequence[Array]) -> list[Array]:
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in args))
    stacks = [np.broadcast_to(x, batch + x.shape[-2:]) for x in args]
    results = zip(*(function(*(x[index] for x in stacks)) for index in np.ndindex(batch)), strict=True)
    return [np.array(each, object).reshape(batch + np.shape(each[0])) for each in results]
