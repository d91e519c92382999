"""Spells a list comprehension out as a loop before its statement, so that it can be compiled as one.

That is done where only names are read before it. A generator that is summed or listed at once counts too.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

from megaops.capture.control.liveness import blocks_of, names_bound
from megaops.capture.control.syntax import assign, at, call_method, load

_CONSUMERS = ("sum", "min", "max", "list", "tuple")
# The order of these nodes' fields is that of evaluation.
_IN_ORDER = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.Subscript, ast.keyword)
_OWN_SCOPES = (ast.Lambda, ast.GeneratorExp, ast.SetComp, ast.DictComp, ast.NamedExpr)


def _evaluated(node: Any) -> Iterator[ast.AST]:
    """What is worked out, in order, apart from names and their attributes."""
    if isinstance(node, ast.Attribute):
        yield from _evaluated(node.value)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in _CONSUMERS and node.args:
        yield from [node.args[0]] if isinstance(node.args[0], ast.GeneratorExp) else _evaluated(node.args[0])
        yield node
    elif isinstance(node, _IN_ORDER):
        for child in ast.iter_child_nodes(node):
            yield from _evaluated(child)
        yield node
    elif isinstance(node, ast.expr) and not isinstance(node, (ast.Name, ast.Constant)):
        yield node


def _first_comprehension(statement: ast.stmt) -> Any:
    if not isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)):
        return None
    if isinstance(statement, ast.AugAssign) and not isinstance(statement.target, ast.Name):
        return None
    first = next(_evaluated(statement.value), None)
    is_consumed = any(
        isinstance(node, ast.Call) and getattr(node.func, "id", "") in _CONSUMERS and first in node.args[:1]
        for node in ast.walk(statement)
    )
    if not isinstance(first, ast.ListComp) and not (isinstance(first, ast.GeneratorExp) and is_consumed):
        return None
    return (
        None if any(isinstance(node, _OWN_SCOPES) for node in ast.walk(first) if node is not first) else first
    )


class _Replacer(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> Any:
        return self._new if node is self._old else self.generic_visit(node)


def _as_loop(node: ast.ListComp, result: str, new_name: Callable[[str], str]) -> list[ast.stmt]:
    """Its variables get names of their own, but for what the outermost `for` goes over."""
    names = {name: new_name(name + ".") for name in sorted(names_bound(x.target for x in node.generators))}
    outside = {*ast.walk(node.generators[0].iter)}
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name) and inner not in outside:
            inner.id = names.get(inner.id, inner.id)
    body: list[ast.stmt] = at(node.elt, ast.Expr(call_method(result, "append", node.elt)))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = at(test, ast.If(test, body, []))
        body = at(clause.target, ast.For(clause.target, clause.iter, body, []))
    return [*at(node, *assign([result], ast.List([], ast.Load()))), *body]


def expand_comprehensions(body: list[ast.stmt], new_name: Callable[[str], str]) -> None:
    position = 0
    while position < len(body):
        if (found := _first_comprehension(body[position])) is not None:
            result = new_name("list")
            _Replacer(found, at(found, load(result))[0]).visit(body[position])
            body[position:position] = _as_loop(found, result, new_name)
            continue
        for block in blocks_of(body[position]):
            expand_comprehensions(block, new_name)
        position += 1
