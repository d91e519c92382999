"""Gathers the work into sweeps: single passes over one index space, with any number of results.

Each value with memory becomes a statement, such as `t[i, j] = exp(x[i, j] - m[i])` or
`s[i] += t[i, j]`, in which views have become index arithmetic on the loads. Statements over the same
space share a sweep when one takes the other's result at the same position, or both read the same data.

A sweep's depth is above those of all that it waits for, so no merge can make a cycle.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from megaops.compiler.passes.copy_insertion import WithCopies
from megaops.core import Node, Shape, copy, size_of
from megaops.core.index_map import IndexMap, broadcast_map, compose, squeeze_map
from megaops.core.node import CONCAT, MAP, REDUCE, RESHAPE, RESULT, ROUTINE, UPDATE, VIEW, overwrites

# Bounds on a sweep, in functions and in operands.
_MAX_FUNCTIONS, _MAX_OPERANDS = 300, 96
# Below this many elements a sweep's fixed cost is what counts, so unrelated statements merge too.
_TINY = 512
# Statements that only share an input each add a buffer that is alive early, so only a few merge.
_MAX_SIBLINGS = 8
# Past this many pieces of a join, one waits for the rest, so that a reader need only wait for that one.
_MAX_WRITERS = 16


class Expression:
    """`node` at the positions `index_map`: computed from `args`, or loaded if there are none."""

    __slots__ = ("args", "functions", "index_map", "loads", "node")

    def __init__(self, node: Node, index_map: IndexMap, args: tuple[Expression, ...] = ()) -> None:
        self.node, self.index_map, self.args = node, index_map, args
        self.functions: int = 1 + sum([arg.functions for arg in set(args)]) if args else 0
        self.loads: dict[Expression, None] = {}
        for arg in args:
            self.loads.update(arg.loads or {arg: None})


class Statement:
    """Stores `value` at `target`, or folds it in. A routine's statement has only its node."""

    __slots__ = ("after", "fold", "loads", "node", "position", "sweep", "target", "value")
    sweep: Sweep
    target: Expression
    value: Expression

    def __init__(self, node: Node, position: int) -> None:
        self.node, self.position = node, position
        self.fold: np.ufunc | None = None
        self.loads: list[Expression] = []
        self.after: list[Statement] = []


class Sweep:
    """`space` is None for a routine, which runs alone."""

    __slots__ = ("depth", "functions", "operands", "space", "statements")

    def __init__(self, space: Shape | None, depth: int) -> None:
        self.space, self.depth = space, depth
        self.statements: list[Statement] = []
        self.functions = 0
        self.operands: set[Expression] = set()

    def has_room_for(self, statements: list[Statement]) -> bool:
        functions = self.functions + sum([statement.value.functions for statement in statements])
        operands = len(self.operands) + sum([len(statement.loads) + 1 for statement in statements])
        return functions <= _MAX_FUNCTIONS and operands <= _MAX_OPERANDS

    def add(self, statement: Statement) -> None:
        statement.sweep = self
        self.statements.append(statement)
        if self.space is not None:
            self.functions += statement.value.functions
            self.operands.update(statement.loads, [statement.target])


_Places: TypeAlias = dict[Node, tuple[Node, IndexMap]]


def _pieces_of(join: Node, places: _Places) -> Iterator[tuple[Node, IndexMap]]:
    """Each with its region of the memory that the join lies in."""
    start = 0
    for piece in join.args:
        region = list(broadcast_map(piece.shape, piece.ndim))
        region[join.attr] = (start, region[join.attr][1])
        yield piece, compose(places[join][1], tuple(region)) if join in places else tuple(region)
        start += piece.shape[join.attr]


def _inner_joins(with_copies: WithCopies) -> _Places:
    """A join that is only a piece of another is written straight to its region of the outermost."""
    joins = [node for node in with_copies.nodes if node.kind == CONCAT]
    places: _Places = {}
    if len(joins) > 1:
        uses = Counter([*with_copies.outputs, *(arg for node in with_copies.nodes for arg in node.args)])
        for join in reversed(joins):
            for piece, region in _pieces_of(join, places):
                if piece.kind == CONCAT and uses[piece] == 1:
                    places[piece] = (places[join][0] if join in places else join), region
    return places


class Fuser:
    def __init__(self, with_copies: WithCopies, materialized: dict[Node, str], merge: bool) -> None:
        self.with_copies, self.materialized, self.merge = with_copies, materialized, merge
        self.statements: list[Statement] = []
        self.writers: dict[Node, list[Statement]] = {}
        self.readers: dict[Node, list[tuple[Statement, Expression]]] = {}
        self._expressions: dict[tuple[Node, IndexMap, Shape], Expression] = {}
        self._latest: dict[Shape, Statement] = {}
        self._inner_joins = _inner_joins(with_copies) if merge else {}

    def root_of(self, node: Node) -> Node:
        return self.with_copies.aliases[node].root if node.kind == RESHAPE else node

    def _load(self, node: Node, index_map: IndexMap, space: Shape) -> Expression:
        key = (node, index_map, space)
        return self._expressions.get(key) or self._expressions.setdefault(key, Expression(node, index_map))

    def _expand(self, node: Node, index_map: IndexMap, space: Shape) -> Expression:
        if node.kind == VIEW:
            node, index_map = node.args[0], compose(node.index_map, index_map)
        if node.kind != MAP or node in self.materialized:
            return self._load(node, index_map, space)
        key = (node, index_map, space)
        return self._expressions.get(key) or self._expressions.setdefault(key, self._compute(*key))

    def _compute(self, node: Node, index_map: IndexMap, space: Shape) -> Expression:
        args = []
        for arg in node.args:
            seen = index_map
            if arg.shape != node.shape:
                seen = compose(broadcast_map(arg.shape, node.ndim), index_map) if arg.shape else ()
            args.append(self._expand(arg, seen, space))
        return Expression(node, index_map, tuple(args))

    def _regions(self, node: Node) -> Iterator[tuple[Node, IndexMap | None]]:
        """The values that make up a node, each with where it goes."""
        if node.kind == REDUCE:
            yield node.args[0], broadcast_map(node.shape, node.ndim)
        elif node.kind == UPDATE:
            yield node.args[1], node.index_map
        elif node.kind == CONCAT:
            yield from (
                pair for pair in _pieces_of(node, self._inner_joins) if pair[0] not in self._inner_joins
            )
        elif node in self.materialized:
            yield node, None

    def add(self, node: Node) -> None:
        if node.kind == ROUTINE:
            self._add_routine(node)
        elif node.kind == RESULT:
            self.writers[node] = self.writers.get(node.args[0], [])
        whole = self._inner_joins[node][0] if node in self._inner_joins else node
        for value, region in self._regions(node):
            if 0 not in value.shape:
                self._add_statement(whole, value, region)

    def _add_routine(self, node: Node) -> None:
        if 0 in node.routine.batch:
            return
        statement = Statement(node, len(self.statements))
        for arg in node.args[overwrites(node) :]:
            base, index_map = (
                (arg.args[0], arg.index_map)
                if arg.kind == VIEW
                else (arg, broadcast_map(arg.shape, arg.ndim))
            )
            statement.loads.append(Expression(base, index_map))
        self._place(statement, None)

    def _add_statement(self, node: Node, value: Node, region: IndexMap | None) -> None:
        space, everywhere = squeeze_map(value.shape)
        expression = (self._compute if region is None else self._expand)(value, everywhere, space)
        target = self._load(node, everywhere if region is None else compose(region, everywhere), space)
        loads = list(expression.loads or [expression])
        if node.kind == UPDATE and any(
            self.root_of(load.node) is node.args[0] and not _same_place(load, node.args[0], target)
            for load in loads
        ):
            # It reads elements that it overwrites at other positions, so all reading comes first.
            snapshot = copy(value)
            self.materialized[snapshot] = "it overlaps the elements that it replaces"
            self._add_statement(snapshot, snapshot, None)
            self._add_statement(node, snapshot, region)
            return
        statement = Statement(node, len(self.statements))
        statement.target, statement.value, statement.loads = target, expression, loads
        statement.fold = node.attr if node.kind == REDUCE else None
        self._place(statement, space)

    def _place(self, statement: Statement, space: Shape | None) -> None:
        """`alongside` may run in the same sweep, while `before` must have finished."""
        node = statement.node
        alongside: list[Statement] = []
        before: list[Statement] = []
        for load in statement.loads:
            for writer in self.writers.get(self.root_of(load.node), ()):
                forwards = writer.sweep.space is not None and writer.target is load and writer.fold is None
                (alongside if forwards else before).append(writer)
        if overwrites(node):
            before += self.writers.get(node.args[0], ())
            for reader, load in self.readers.get(node.args[0], ()):
                in_step = space is not None and reader.sweep.space == space
                (
                    alongside if in_step and _same_place(load, node.args[0], statement.target) else before
                ).append(reader)
        if len(self.writers.get(node, ())) >= _MAX_WRITERS:
            before += self.writers.pop(node)
        statement.after = alongside + before

        depth = max([other.sweep.depth + 1 for other in before], default=0)
        sweep = (
            self._find_sweep(statement, space, depth, alongside) if self.merge and space is not None else None
        )
        if sweep is None:
            sweep = Sweep(space, max([depth, *(other.sweep.depth + 1 for other in alongside)]))
        sweep.add(statement)
        self.statements.append(statement)
        self.writers.setdefault(node, []).append(statement)
        for load in statement.loads:
            self.readers.setdefault(self.root_of(load.node), []).append((statement, load))
        if space is not None:
            self._latest[space] = statement

    def _find_sweep(
        self, statement: Statement, space: Shape, depth: int, alongside: list[Statement]
    ) -> Sweep | None:
        top = max([other.sweep.depth for other in alongside], default=-1)
        if top >= depth:
            first, *rest = dict.fromkeys(other.sweep for other in alongside if other.sweep.depth == top)
            moved = [other for sweep in rest for other in sweep.statements]
            if not first.has_room_for([*moved, statement]):
                return None
            for other in moved:
                first.add(other)
            return first
        tiny = size_of(space) <= _TINY
        related = [self._latest[space]] if tiny and space in self._latest else []
        for load in statement.loads:
            if len({axis for _, terms in load.index_map for axis, _ in terms}) == len(space):
                related += [reader for reader, _ in self.readers.get(self.root_of(load.node), [])[-4:]]
        for other in reversed(related):
            sweep = other.sweep
            if (
                sweep.space == space
                and sweep.depth >= depth
                and sweep.depth > top
                and sweep.has_room_for([statement])
            ):
                if tiny or statement.fold or len(sweep.statements) < _MAX_SIBLINGS:
                    return sweep
        return None

    def sink(self) -> None:
        """Moves a value that only one later sweep uses into that sweep, so that it needs no memory."""
        overwritten = {node.args[0] for node in self.with_copies.nodes if overwrites(node)}
        for statement in reversed(self.statements):
            readers = self.readers.get(statement.node)
            if statement.node.kind != MAP or not readers or statement.node in overwritten:
                continue
            sweep = readers[0][0].sweep
            if (
                sweep is not statement.sweep
                and all(reader.sweep is sweep and load is statement.target for reader, load in readers)
                and not any(self.root_of(load.node) in overwritten for load in statement.loads)
                and sweep.has_room_for([statement])
            ):
                statement.sweep.statements.remove(statement)
                sweep.add(statement)

    def in_order(self) -> list[Sweep]:
        """As near to program order as the merges allow, which keeps lifetimes short."""
        sweeps = dict.fromkeys(statement.sweep for statement in self.statements)
        waiting: dict[Sweep, int] = {}
        followers: dict[Sweep, list[Sweep]] = {sweep: [] for sweep in sweeps}
        ready: list[tuple[int, Any]] = []
        for sweep in sweeps:
            sweep.statements.sort(key=lambda statement: statement.position)
            earlier = {other.sweep for statement in sweep.statements for other in statement.after} - {sweep}
            waiting[sweep] = len(earlier)
            for other in earlier:
                followers[other].append(sweep)
            if not earlier:
                heapq.heappush(ready, (sweep.statements[-1].position, sweep))
        ordered = []
        while ready:
            ordered.append(heapq.heappop(ready)[1])
            for sweep in followers[ordered[-1]]:
                waiting[sweep] -= 1
                if not waiting[sweep]:
                    heapq.heappush(ready, (sweep.statements[-1].position, sweep))
        assert len(ordered) == len(sweeps)
        return ordered

    def is_read_elsewhere(self, statement: Statement) -> bool:
        return any(reader.sweep is not statement.sweep for reader, _ in self.readers.get(statement.node, ()))


def _same_place(load: Expression, base: Node, target: Expression) -> bool:
    return load.node is base and load.index_map == target.index_map


def fuse(
    with_copies: WithCopies, materialized: dict[Node, str], merge: bool
) -> tuple[list[Sweep], set[Statement]]:
    """The sweeps in order, and the statements whose results never leave their sweep."""
    fuser = Fuser(with_copies, materialized, merge)
    for node in with_copies.nodes:
        fuser.add(node)
    if merge:
        fuser.sink()
    in_memory = {*with_copies.outputs, *(node.args[0] for node in with_copies.nodes if overwrites(node))}
    transient = {
        statement
        for statement in fuser.statements
        if statement.node.kind == MAP
        and statement.node not in in_memory
        and not fuser.is_read_elsewhere(statement)
    }
    return fuser.in_order(), transient
