"""Core nodes on arrays that live in registers, written out element by element."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from megaops.compiler.control.scalars import Scalar, Scalars
from megaops.compiler.control.small_linalg import FACTORISATIONS, factorise, on_stacks
from megaops.compiler.control.values import MAX_SMALL
from megaops.core import Node
from megaops.core.evaluate import Array, positions_of
from megaops.core.node import CONCAT, CONST, FLOAT64, MAP, REDUCE, RESHAPE, RESULT, ROUTINE, UPDATE, VIEW


def _is_product(node: Node) -> bool:
    return np.matmul in (node.routine.function, node.routine.combine)


def _is_factorisation(node: Node) -> bool:
    name = getattr(node.routine.function, "__name__", None)
    return name in FACTORISATIONS and node.dtype == FLOAT64 and math.prod(node.args[0].shape) <= MAX_SMALL


def _factorised(code: Scalars, node: Node, found: Mapping[Node, Array]) -> list[Array]:
    function = functools.partial(factorise, code, cast(np.ufunc, node.routine.function), node.routine.fault)
    return on_stacks(function, [found[arg] for arg in node.args])


def can_write_out(nodes: Sequence[Node]) -> bool:
    return all(
        math.prod(node.shape) <= 4 * MAX_SMALL
        and (node.kind != ROUTINE or _is_product(node) or _is_factorisation(node))
        for node in nodes
    )


def _array_of(scalars: Sequence[Scalar], shape: Any) -> Array:
    return np.fromiter(scalars, object, len(scalars)).reshape(shape)


def _reduced(code: Scalars, node: Node, x: Array) -> list[Scalar]:
    folded = [axis for axis, n in enumerate(node.shape) if n == 1]
    rows = np.moveaxis(x, folded, range(-len(folded), 0)).reshape(math.prod(node.shape), -1)
    # NumPy's sums start from +0.0.
    start = [code.constant(0, node.dtype)] if node.attr is np.add and node.dtype.kind in "fc" else []
    combine = functools.partial(code.combine, node.attr, node.dtype)
    return [
        functools.reduce(
            combine, [*start, *(code.cast(item, node.args[0].dtype, node.dtype) for item in row)]
        )
        for row in rows
    ]


def _product(code: Scalars, node: Node, a: Array, b: Array) -> list[Scalar]:
    rows, columns = np.broadcast_arrays(a[..., :, None, :], np.swapaxes(b, -1, -2)[..., None, :, :])
    add, multiply = (functools.partial(code.combine, ufunc, node.dtype) for ufunc in (np.add, np.multiply))
    return [
        functools.reduce(add, map(multiply, rows[index], columns[index])) for index in np.ndindex(node.shape)
    ]


def _written_out(code: Scalars, node: Node, args: Sequence[Array]) -> Array:
    if 0 in node.shape:
        return np.empty(node.shape, object)
    if node.kind == VIEW:
        return np.broadcast_to(np.asarray(args[0][positions_of(node, node.shape)], object), node.shape)
    if node.kind == RESHAPE:
        return args[0].reshape(node.shape)
    if node.kind == CONCAT:
        return np.concatenate(args, node.attr)
    if node.kind == UPDATE:
        result = args[0].copy()
        result[positions_of(node, args[1].shape)] = args[1][()]
        return result
    if node.kind == CONST:
        scalars = [code.constant(x, node.dtype) for x in node.array.flat]
    elif node.kind == MAP:
        dtypes = [arg.dtype for arg in node.args]
        columns = [(x if x.shape == node.shape else np.broadcast_to(x, node.shape)).flat for x in args]
        scalars = [code.apply(node.function, dtypes, each) for each in zip(*columns, strict=True)]
    else:
        scalars = _reduced(code, node, *args) if node.kind == REDUCE else _product(code, node, *args)
    return _array_of(scalars, node.shape)


def write_out(code: Scalars, nodes: Sequence[Node], inputs: Mapping[Node, Array]) -> dict[Node, Array]:
    """The scalars of each node.

    Those without a part in any result cost nothing, as their steps are dropped.
    """
    found = dict(inputs)
    for node in nodes:
        if node.kind == RESULT:
            found[node] = _factorised(code, node.args[0], found)[node.attr]
        elif node.kind == ROUTINE and _is_factorisation(node):
            found[node] = _factorised(code, node, found)[0]
        elif node not in found:
            found[node] = _written_out(code, node, [found[arg] for arg in node.args])
    return found
