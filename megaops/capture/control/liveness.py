"""Which of a function's variables may yet be read, at each of its statements."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Names: TypeAlias = frozenset[str]
NONE: Names = frozenset()
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LATE = (*DEFINITIONS, ast.Lambda, ast.GeneratorExp)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """But for those inside a further function or class."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
            pending += ast.iter_child_nodes(node)


def names_read(*roots: ast.AST | None) -> Names:
    nodes = [node for root in roots if root is not None for node in ast.walk(root)]
    read = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)}
    updated = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    return frozenset(read.union(target.id for target in updated if isinstance(target, ast.Name)))


def names_bound(roots: Iterable[ast.AST]) -> Names:
    found, of_comprehensions = set[str](), set[int]()
    for node in own_nodes(roots):
        if isinstance(node, ast.comprehension):
            of_comprehensions.update(map(id, ast.walk(node.target)))
        elif isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and id(node) not in of_comprehensions:
                found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*DEFINITIONS, ast.MatchAs, ast.MatchStar, ast.MatchMapping)):
            found.add(getattr(node, "name", None) or getattr(node, "rest", None) or "")
    return frozenset(found - {""})


def names_read_later(body: Sequence[ast.stmt]) -> Names:
    """Those that an inner function, a generator or an outer function may read at any time."""
    nodes = [*own_nodes(body)]
    outer = [name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names]
    return names_read(*(node for node in nodes if isinstance(node, _LATE))).union(outer)


class _Targets(NamedTuple):
    """What is live after a `break`, after a `continue`, and wherever an exception may be caught."""

    on_break: Names
    on_continue: Names
    always: Names


class Liveness:
    """`after` is by statement; for a jump, it is what is live where that goes. `at_head` is by loop."""

    def __init__(self, body: Sequence[ast.stmt], always: Names) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self._reads: dict[ast.AST | None, Names] = {}
        self._block(body, always, _Targets(NONE, NONE, always))

    def _read_by(self, node: ast.AST | None) -> Names:
        if node not in self._reads:
            self._reads[node] = names_read(node)
        return self._reads[node]

    def _block(self, body: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        for statement in reversed(body):
            if isinstance(statement, (ast.Return, ast.Raise)):
                live = NONE
            elif isinstance(statement, (ast.Break, ast.Continue)):
                live = targets.on_break if isinstance(statement, ast.Break) else targets.on_continue
            self.after[statement] = live = live | targets.always
            live = self._before(statement, live, targets)
        return live | targets.always

    def _before(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        if isinstance(node, ast.If):
            return self._read_by(node.test).union(
                *(self._block(side, live, targets) for side in (node.body, node.orelse))
            )
        if isinstance(node, (ast.For, ast.While)):
            return self._before_loop(node, live, targets)
        if isinstance(node, ast.With):
            inner = self._block(node.body, live, targets._replace(always=targets.always | live))
            return inner.union(*map(self._read_by, node.items))
        if isinstance(node, (ast.Try, ast.Match)):
            if isinstance(node, ast.Try):
                targets = targets._replace(always=targets.always | live | self._read_by(node))
            blocks = [self._block(block, live, targets) for block in blocks_of(node)]
            return (live | self._read_by(node)).union(*blocks)
        assigned = node.targets if isinstance(node, ast.Assign) else []
        return (live - names_bound(assigned)) | self._read_by(node)

    def _before_loop(self, node: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        own = names_bound([node.target]) if isinstance(node, ast.For) else NONE
        head_reads = self._read_by(node.target if isinstance(node, ast.For) else node.test)
        leaving, earlier = self._block(node.orelse, live, targets), None
        head = leaving | head_reads | self.at_head.get(node, NONE)
        while head != earlier:
            earlier, inside = head, self._block(node.body, head, _Targets(live, head, targets.always))
            head |= inside - own
        self.at_head[node] = head
        return head | self._read_by(getattr(node, "iter", None))


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a compound statement."""
    if isinstance(node, DEFINITIONS):
        return []
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    own = [getattr(node, field) for field in ("body", "orelse", "finalbody") if hasattr(node, field)]
    return [*own, *(clause.body for clause in clauses)]
