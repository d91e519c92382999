"""Gives core nodes a leading axis, so that they work on a whole batch. Ops need no rules for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from megaops.core.dims import size_of
from megaops.core.index_map import IndexMap
from megaops.core.node import CONCAT, MAP, REDUCE, RESHAPE, RESULT, ROUTINE, UPDATE, VIEW, Node, cast, strong
from megaops.core.reduction import reduce
from megaops.core.routines import matmul
from megaops.core.views import broadcast_to, concat, moved, reshape, update_region, view

_SUMS = (np.add, np.subtract, np.negative, np.positive)


def _rebuilt(node: Node, args: Sequence[Node]) -> Node:
    if node.kind == VIEW:
        return view(args[0], node.shape, node.index_map)
    return Node(node.kind, (*args,), node.attr, node.shape, node.dtype)


def _is_product(node: Node) -> bool:
    return node.kind == ROUTINE and np.matmul in (node.routine.function, node.routine.combine)


class Batch:
    """`batched` has, for each node that differs from element to element, the one for all `count` of them."""

    def __init__(self, count: int, batched: Mapping[Node, Node]) -> None:
        self.count, self.batched = count, dict(batched)
        self._sums: dict[Node, Node] = {}

    def whole(self, node: Node) -> Node:
        return self.batched.get(node) or broadcast_to(node, (self.count, *node.shape))

    def _aligned(self, node: Node, rank: int) -> Node:
        """For broadcasting with others whose elements have this rank."""
        if node not in self.batched:
            return node
        return reshape(self.batched[node], (self.count, *[1] * (rank - node.ndim), *node.shape))

    def _shifted(self, index_map: IndexMap) -> IndexMap:
        rest = ((start, tuple((axis + 1, step) for axis, step in terms)) for start, terms in index_map)
        return ((0, ((0, 1),) if self.count != 1 else ()), *rest)

    def add(self, node: Node) -> Node:
        """One of its arguments is batched."""
        found = self.batched[node] = self._with_axis(node)
        return found

    def _with_axis(self, node: Node) -> Node:
        kind, shape = node.kind, (self.count, *node.shape)
        if kind == ROUTINE:
            return self._routine(node)
        if kind == MAP:
            return Node(
                MAP, tuple(self._aligned(x, node.ndim) for x in node.args), node.attr, shape, node.dtype
            )
        args = [*map(self.whole, node.args)]
        if kind == VIEW:
            return view(args[0], shape, self._shifted(node.index_map))
        if kind == RESHAPE:
            return reshape(args[0], shape)
        if kind == CONCAT:
            return concat(args, node.attr + 1)
        if kind == UPDATE:
            return update_region(args[0], self._shifted(node.index_map), args[1])
        assert kind in (REDUCE, RESULT)
        return Node(kind, (*args,), node.attr, shape, node.dtype)

    def _routine(self, node: Node) -> Node:
        routine, args = node.routine, node.args
        if _is_product(node) and not routine.batch:
            a, b = args
            if a not in self.batched:  # as its transpose, which has the batch among the rows
                return moved(matmul(moved(self.batched[b], 1, 2), moved(a, 0, 1)), 1, 2)
            return matmul(self.batched[a], self.batched.get(b, b))
        routine, target = routine._replace(batch=(self.count, *routine.batch)), []
        if routine.target is not None:
            routine, target = routine._replace(target=self._shifted(routine.target)), [self.whole(args[0])]
        operands = [
            self._aligned(x, len(node.routine.shape_of(position)))
            for position, x in enumerate(args[len(target) :])
        ]
        return Node(ROUTINE, (*target, *operands), routine, (self.count, *node.shape), node.dtype)

    # Sums over the batch. They are taken as early as can be, so that a weight's gradient is one product.

    def linear_args(self, node: Node) -> Sequence[Node]:
        """Those whose sums give the node's, if there are any."""
        if node.kind in (VIEW, RESHAPE, CONCAT, UPDATE):
            return node.args
        if node.kind == ROUTINE:
            return node.args[:1] if node.routine.target is not None and node.routine.combine is np.add else ()
        if node.kind != MAP or node.dtype.kind != "f":
            return ()
        function, varying = node.function, [x for x in node.args if x in self.batched]
        if function.ufunc in _SUMS or function.name == "copy":
            return node.args
        return varying if function.ufunc is np.multiply and len(varying) == 1 else ()

    def add_sum(self, node: Node) -> Node:
        """The sums of its `linear_args` that are batched have been added."""
        found = self._sums[node] = self._summed(node)
        return found

    def sum_of(self, node: Node) -> Node:
        if node not in self.batched:
            return strong(node) * cast(self.count, node.dtype)
        return self._sums.get(node) or reshape(reduce(np.add, self.batched[node], [0]), node.shape)

    def _summed(self, node: Node) -> Node:
        if linear := self.linear_args(node):
            args = [self.sum_of(x) if x in linear else x for x in node.args]
            if node.kind != ROUTINE:
                return _rebuilt(node, args)
            # Every element scatters into the same array.
            routine = self.batched[node].routine
            target = self._shifted(node.routine.target)[1:]  # type: ignore[arg-type]
            operands = self.batched[node].args[1:]
            return Node(
                ROUTINE, (args[0], *operands), routine._replace(target=target), node.shape, node.dtype
            )
        if len(node.args) != 2 or not all(x in self.batched for x in node.args):
            return self.sum_of(node)
        if _is_product(node) and not node.routine.batch:
            a, b = (self.batched[x] for x in node.args)
            return matmul(reshape(moved(a, 0, 1), (node.shape[0], -1)), reshape(b, (-1, node.shape[1])))
        if node.kind == MAP and node.function.ufunc is np.multiply and node.ndim == 2 and 0 not in node.shape:
            for column, row in (node.args, node.args[::-1]):
                if column.shape == (node.shape[0], 1) and row.shape[-1:] == node.shape[1:] == (
                    size_of(row.shape),
                ):
                    a, b = (reshape(self.batched[x], (self.count, -1)) for x in (column, row))
                    return matmul(moved(a, 0, 1), b)
        return self.sum_of(node)
