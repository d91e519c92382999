"""Matrix, inner and outer products."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from megaops._opdef import AddAxis, Arange, Concat, MatrixMul, RemoveAxis
from megaops.core import may_equal
from megaops.numpy_api.dispatch import from_later_numpy, implements
from megaops.numpy_api.functions.arguments import as_axis, axes_of
from megaops.numpy_api.functions.common import broadcast, deliver_whole, permuted
from megaops.numpy_api.functions.complex_parts import conjugate
from megaops.numpy_api.functions.contraction import Term, contract, contract_pair
from megaops.numpy_api.ufuncs import deliver
from megaops.trace.array import Traced, apply, cast, lengths_of, lift, require, reshaped
from megaops.trace.concrete import made_real
from megaops.trace.refusals import refusal


def _promoted(*operands: Any, dtype: Any = None, casting: Any = "same_kind") -> list[Traced]:
    arrays = [lift(x) for x in operands]
    dtype = np.result_type(*(x.dtype for x in arrays)) if dtype is None else np.dtype(dtype)
    for x in arrays:
        if not np.can_cast(x.dtype, dtype, casting):
            raise TypeError(f"cannot cast an operand from {x.dtype} to {dtype} with casting rule {casting!r}")
    return [cast(x, dtype) for x in arrays]


def _check_rank(name: str, x: Traced, least: int, most: int = 64) -> None:
    if not least <= x.ndim <= most:
        amount = least if least == most else f"at least {least}" if most == 64 else f"{least} to {most}"
        raise ValueError(f"{name} needs an operand with {amount} axes, not one of shape {lengths_of(x)}")


@implements(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return deliver_whole(apply(MatrixMul(), *_promoted(a, b, dtype=dtype, casting=casting)), out, casting)


@implements(*from_later_numpy("matvec"))
def matvec(a: Any, b: Any, out: Any = None, *, dtype: Any = None) -> Any:
    a, b = _promoted(a, b, dtype=dtype)
    _check_rank("matvec", a, 2)
    _check_rank("matvec", b, 1)
    return deliver_whole(
        apply(RemoveAxis([-1]), apply(MatrixMul(), a, apply(AddAxis([-1]), b))), out, "same_kind"
    )


@implements(*from_later_numpy("vecmat"))
def vecmat(a: Any, b: Any, out: Any = None, *, dtype: Any = None) -> Any:
    a, b = _promoted(a, b, dtype=dtype)
    _check_rank("vecmat", a, 1)
    _check_rank("vecmat", b, 2)
    row = apply(AddAxis([-2]), conjugate(a))
    return deliver_whole(apply(RemoveAxis([-2]), apply(MatrixMul(), row, b)), out, "same_kind")


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(
    a: Any, b: Any, out: Any = None, *, axis: Any = -1, dtype: Any = None, keepdims: Any = False
) -> Any:
    a, b = _promoted(a, b, dtype=dtype)
    terms, stack = [], range(1 - max(a.ndim, b.ndim), 0)
    for x in (conjugate(a), b):
        labels: list[Any] = list(range(1 - x.ndim, 0))
        labels.insert(as_axis(axis, x.ndim), "inner")
        terms.append(Term(x, labels))
    result = contract(terms, stack)
    return deliver_whole(
        apply(AddAxis([operator.index(axis)]), result) if keepdims else result, out, "same_kind"
    )


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    (a, b), axes = _promoted(a, b), made_real(axes, "an axis")
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = axes_of(a, of_a), axes_of(b, of_b)
    if len(of_a) != len(of_b):
        raise ValueError(f"cannot pair axes {of_a} with axes {of_b}")
    labels = [of_a[of_b.index(axis)] if axis in of_b else a.ndim + axis for axis in range(b.ndim)]
    kept = set(range(a.ndim + b.ndim)).difference(of_a)
    return lift(contract_pair(Term(a, range(a.ndim)), Term(b, labels), kept).array)


def _as_scalar_if_0d(x: Any) -> Any:
    return x if x.ndim else x[()]


@implements(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = _promoted(a, b)
    if not a.ndim or not b.ndim:
        return deliver_whole(a * b, out, "no")
    return deliver_whole(apply(MatrixMul(), a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2)), out, "no")


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = _promoted(a, b)
    return _as_scalar_if_0d(tensordot(a, b, (-1, -1))) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return vecdot(reshaped(a, (-1,)), reshaped(b, (-1,)))


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return deliver(reshaped(a, (-1, 1)) * reshaped(b, (1, -1)), out)


@implements(np.linalg.outer)
def outer_of_vectors(a: Any, b: Any, /) -> Any:
    for x in (a, b):
        _check_rank("linalg.outer", lift(x), 1, 1)
    return outer(a, b)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    rank = max(a.ndim, b.ndim)
    of_a, of_b = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    blocks = reshaped(a, [n for m in of_a for n in (m, 1)]) * reshaped(b, [n for m in of_b for n in (1, m)])
    return reshaped(blocks, list(map(operator.mul, of_a, of_b)))


def _components(x: Traced, axis: Any) -> list[Any]:
    axis = as_axis(axis, x.ndim)
    length, message = lengths_of(x)[axis], "a cross product needs vectors of length 3"
    if length == 2:
        raise refusal(
            f"{message} to be traced; for length 2, write a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]"
        )
    if not may_equal(length, 3):
        raise ValueError(f"{message}, not {length}")
    if length != 3:
        x = require(x, x.shape[axis] == 3, ValueError, message)
    x = permuted(x, [*range(axis), *range(axis + 1, x.ndim), axis])
    return [x[..., i : i + 1] for i in range(3)]


@implements(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = map(_components, _promoted(a, b), (axisa, axisb))
    result = apply(Concat(-1), *(u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))))
    axis, last = as_axis(axisc, result.ndim), result.ndim - 1
    return permuted(result, [*range(axis), last, *range(axis, last)])


@implements(np.linalg.cross)
def cross_along(a: Any, b: Any, /, *, axis: Any = -1) -> Any:
    return cross(a, b, axis=axis)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    x, n, message = lift(a), operator.index(n), "matrix_power needs square matrices"
    if x.ndim < 2 or not may_equal(*lengths_of(x)[-2:]):
        raise np.linalg.LinAlgError(f"{message}, not shape {lengths_of(x)}")
    if n < 0:
        x, n = lift(np.linalg.inv(x)), -n
    if n < 2 and lengths_of(x)[-2] != lengths_of(x)[-1]:
        x = require(x, x.shape[-2] == x.shape[-1], ValueError, message)
    if n == 0:
        positions = apply(Arange(), x.shape[-1])
        return broadcast(cast(positions[:, None] == positions, x.dtype), x.shape)
    result = x
    for bit in bin(n)[3:]:
        result = result @ result
        if bit == "1":
            result = result @ x
    return result


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    arrays = _promoted(*arrays)
    count = len(arrays)
    if count < 2:
        raise ValueError(f"multi_dot needs at least two arrays, not {count}")
    if count == 2:
        return dot(arrays[0], arrays[1], out)
    terms = []
    for i, x in enumerate(arrays):
        _check_rank("multi_dot", x, 1 if i in (0, count - 1) else 2, 2)
        terms.append(Term(x, (i, i + 1) if x.ndim == 2 else (i or 1,)))
    output = [label for label, x in ((0, arrays[0]), (count, arrays[-1])) if x.ndim == 2]
    return deliver_whole(contract(terms, output), out, "no")
