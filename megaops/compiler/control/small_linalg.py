"""Factorisations of float64 matrices that live in registers, written out.

They pivot as LAPACK does, but by selection. Equal steps merge, so the inverse, a solve and the determinant of
one matrix share its factors. Rounding decides whether a matrix near to singular is taken for it, so such a
one goes to NumPy's own loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops import _native
from megaops.compiler.control.affine import Int
from megaops.compiler.control.code import ZERO
from megaops.compiler.control.scalars import ScalarCall, Scalars
from megaops.compiler.cpu.inner_loops import InnerLoop, borrow
from megaops.core.evaluate import Array
from megaops.core.node import BOOL, FLOAT64, Fault, Function

FACTORISATIONS = ("solve", "inv", "slogdet", "det", "cholesky_lo", "cholesky_up")
# Of a pivot to the size of the matrix. Within the other bound, no product of pivots leaves the range of
# floats.
_LEAST_RATIO, _LARGEST_SIZE = 1e-6, 1e60


class _Factors(NamedTuple):
    # The upper triangle, with the right-hand sides beside it.
    rows: list[list[int]]
    pivots: list[int]
    # Whether the number of exchanges is odd.
    is_odd: Int


class Algebra:
    """Matrices are arrays of registers.

    Each method that is named after a loop of `numpy.linalg` gives whether it can be trusted, and its results.
    """

    def __init__(self, code: Scalars) -> None:
        self.code, self.one = code, code.constant(1, FLOAT64)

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

    def folded(self, ufunc: np.ufunc, items: Iterable[int]) -> int:
        return functools.reduce(functools.partial(self.do, ufunc), items)

    def is_above(self, x: int, size: int) -> Int:
        return self.test(np.greater, x, self.do(np.multiply, size, self.code.constant(_LEAST_RATIO, FLOAT64)))

    def factors(self, matrix: Array) -> _Factors:
        code, rows, is_odd = self.code, matrix.tolist(), 0
        for k, top in enumerate(rows):
            for row in rows[k + 1 :]:
                is_larger = self.test(np.greater, self.do(np.absolute, row[k]), self.do(np.absolute, top[k]))
                is_odd = code.not_equal(is_odd, is_larger)
                for j in range(k, len(top)):
                    top[j], row[j] = [
                        self.select(is_larger, *pair) for pair in ((row[j], top[j]), (top[j], row[j]))
                    ]
            divisor = self.select(self.test(np.equal, top[k], ZERO), self.one, top[k])
            for row in rows[k + 1 :]:
                ratio = self.do(np.divide, row[k], divisor)
                for j in range(k + 1, len(top)):
                    row[j] = self.less_products(row[j], [ratio], [top[j]])
        return _Factors(rows, [row[k] for k, row in enumerate(rows)], is_odd)

    def is_regular(self, a: Array) -> Int:
        size = self.folded(np.add, [self.do(np.absolute, x) for x in a.flat])
        least, most = (self.code.constant(x, FLOAT64) for x in (1 / _LARGEST_SIZE, _LARGEST_SIZE))
        pivots = [self.is_above(self.do(np.absolute, pivot), size) for pivot in self.factors(a).pivots]
        in_range = [self.test(np.less, least, size), self.test(np.less, size, most)]
        return functools.reduce(self.code.both, pivots + in_range)

    def determinant(self, a: Array) -> int:
        _, pivots, is_odd = self.factors(a)
        product = self.folded(np.multiply, pivots)
        return self.select(is_odd, self.do(np.negative, product), product)

    def solve(self, a: Array, b: Array) -> list[Any]:
        (rows, pivots, _), n, x = self.factors(np.hstack([a, b])), len(a), np.empty(b.shape, object)
        for i, j in reversed([*np.ndindex(b.shape)]):
            rest = self.less_products(rows[i][n + j], rows[i][i + 1 : n], x[i + 1 :, j].tolist())
            x[i, j] = self.do(np.divide, rest, pivots[i])
        return [self.is_regular(a), x]

    def inv(self, a: Array) -> list[Any]:
        return self.solve(a, np.where(np.eye(len(a), dtype=bool), self.one, ZERO).astype(object))

    def det(self, a: Array) -> list[Any]:
        return [self.is_regular(a), self.determinant(a)]

    def slogdet(self, a: Array) -> list[Any]:
        is_regular, x = self.det(a)
        return [is_regular, self.do(np.copysign, self.one, x), self.do(np.log, self.do(np.absolute, x))]

    def cholesky_lo(self, a: Array) -> list[Any]:
        lower, is_definite = np.full(a.shape, ZERO, object), 1
        for i, j in zip(*np.tril_indices(len(a)), strict=True):
            rest = self.less_products(a[i, j], lower[i, :j].tolist(), lower[j, :j].tolist())
            if i == j:
                is_definite = self.code.both(is_definite, self.is_above(rest, self.do(np.absolute, a[i, i])))
            lower[i, j] = self.do(np.sqrt, rest) if i == j else self.do(np.divide, rest, lower[j, j])
        return [is_definite, lower]

    def cholesky_up(self, a: Array) -> list[Any]:
        is_definite, lower = self.cholesky_lo(a.T)
        return [is_definite, lower.T]

    def cofactors(self, a: Array) -> list[Any]:
        """From the minors themselves, which holds for a singular matrix too."""
        found = np.full(a.shape, self.one, object)
        for i, j in np.ndindex(a.shape) if len(a) > 1 else ():
            minor = self.determinant(np.delete(np.delete(a, i, 0), j, 1))
            found[i, j] = self.do(np.negative, minor) if (i + j) % 2 else minor
        return [found]


def _in_a_row(code: Scalars, registers: Any) -> Array:
    first, count = code.fresh(np.size(registers)), np.size(registers)
    code.move_all(enumerate(np.ravel(registers).tolist(), first))
    return np.arange(first, first + count).astype(object).reshape(np.shape(registers))


def factorise(code: Scalars, ufunc: np.ufunc, fault: Fault | None, *args: Array) -> list[Array]:
    """For one of `FACTORISATIONS`, on single matrices."""
    if results := code.recall(key := (ufunc, fault, *(tuple(x.flat) for x in args))):
        return results
    is_trusted, *results = getattr(Algebra(code), ufunc.__name__)(*args)
    results = [_in_a_row(code, x) for x in results]
    with code.only_if(code.register(code.equal(is_trusted, 0))):
        given, failed = [_in_a_row(code, x) for x in args], code.variable(BOOL)
        loop = borrow(ufunc, (FLOAT64,) * ufunc.nargs)
        words = [*map(code.word, (loop.address, loop.data, len(args[0]), args[-1].shape[1], ufunc.nargs))]
        firsts = [*words, failed, *(x.flat[0] for x in (*given, *results))]
        call = ScalarCall(InnerLoop(_native.find_routine("small_lapack")), firsts, [8] * len(firsts))
        reads, writes = ([register for x in side for register in x.flat] for side in (given, results))
        code.emit("CALL", call, reads=reads, writes=[failed, *writes])
        if fault is not None:
            code.check(code.equal(code.integer(failed), 0), fault)
    return code.remember(key, [x[()] for x in results])


def on_stacks(function: Callable[..., list[Any]], args: Sequence[Array]) -> list[Array]:
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in args))
    stacks = [np.broadcast_to(x, batch + x.shape[-2:]) for x in args]
    results = zip(*(function(*(x[index] for x in stacks)) for index in np.ndindex(batch)), strict=True)
    return [np.array(each, object).reshape(batch + np.shape(each[0])) for each in results]
