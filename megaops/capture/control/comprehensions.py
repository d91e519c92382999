"""Spells a list comprehension out as a loop before its statement, so that it can be compiled as one.

That is done where only names are read before it. A generator that is consumed at once counts too.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

from megaops.capture.control.liveness import blocks_of, names_bound
from megaops.capture.control.syntax import assign, at, call_hook, call_method, load
from megaops.trace.refusals import refusal

_CONSUMERS = ("sum", "min", "max", "list", "tuple", "any", "all")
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
    elif isinstance(node, (ast.BoolOp, ast.Compare, ast.IfExp)):
        yield from _evaluated(getattr(node, "test", None) or getattr(node, "left", None) or node.values[0])  # type: ignore[union-attr]
        yield node
    elif isinstance(node, _IN_ORDER):
        for child in ast.iter_child_nodes(node):
            yield from _evaluated(child)
        yield node
    elif isinstance(node, ast.expr) and not isinstance(node, (ast.Name, ast.Constant)):
        yield node


def _first_comprehension(statement: ast.stmt) -> tuple[Any, Any]:
    """It, and the call that consumes it if it is a generator."""
    is_simple = isinstance(statement, (ast.Assign, ast.AnnAssign, ast.Return, ast.Expr)) or (
        isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name)
    )
    value: Any = statement.test if isinstance(statement, ast.If) else is_simple and statement.value  # type: ignore[attr-defined]
    first = next(_evaluated(value), None)
    if first is None or any(isinstance(x, _OWN_SCOPES) for x in ast.walk(first) if x is not first):
        return None, None
    if isinstance(first, ast.GeneratorExp):
        for node in ast.walk(value):
            if (
                isinstance(node, ast.Call)
                and getattr(node.func, "id", "") in _CONSUMERS
                and first in node.args[:1]
            ):
                return first, node
    return first if isinstance(first, ast.ListComp) else None, None


class _Replacer(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> Any:
        return self._new if node is self._old else self.generic_visit(node)


def _rename_variables(node: ast.ListComp, new_name: Callable[[str], str]) -> None:
    """But for what the outermost `for` goes over, which lies outside its scope."""
    names = {name: new_name(name + ".") for name in sorted(names_bound(x.target for x in node.generators))}
    outside = {*ast.walk(node.generators[0].iter)}
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name) and inner not in outside:
            inner.id = names.get(inner.id, inner.id)


def _nest(node: ast.ListComp, body: list[ast.stmt], leaves_early: bool = False) -> list[ast.stmt]:
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = at(test, ast.If(test, body, []))
        if leaves_early and clause is not node.generators[0]:
            body = at(clause.target, ast.For(clause.target, clause.iter, body, [ast.Continue()]), ast.Break())
        else:
            body = at(clause.target, ast.For(clause.target, clause.iter, body, []))
    return body


def _as_list(node: ast.ListComp, result: str) -> list[ast.stmt]:
    body = at(node.elt, ast.Expr(call_method(result, "append", node.elt)))
    return [*at(node, *assign([result], ast.List([], ast.Load()))), *_nest(node, body)]


def _as_search(node: ast.ListComp, result: str, is_any: bool) -> list[ast.stmt]:
    test = node.elt if is_any else ast.UnaryOp(ast.Not(), node.elt)
    body = at(node.elt, ast.If(test, [*assign([result], ast.Constant(is_any)), ast.Break()], []))
    return [*at(node, *assign([result], ast.Constant(not is_any))), *_nest(node, body, leaves_early=True)]


def searched(function: Any, outcome: Any) -> Any:
    if function is not any and function is not all:
        raise refusal("`any` or `all` is not Python's own here, and is given a generator")
    return outcome


def expand_comprehensions(body: list[ast.stmt], new_name: Callable[[str], str]) -> None:
    position = 0
    while position < len(body):
        found, call = _first_comprehension(body[position])
        if found is None:
            for block in blocks_of(body[position]):
                expand_comprehensions(block, new_name)
            position += 1
            continue
        _rename_variables(found, new_name)
        result = new_name("list")
        if call is not None and call.func.id in ("any", "all"):
            old, new = call, call_hook("searched", call.func, load(result))
            loop = _as_search(found, result, call.func.id == "any")
        else:
            old, new, loop = found, load(result), _as_list(found, result)  # type: ignore[assignment]
        _Replacer(old, at(found, new)[0]).visit(body[position])
        body[position:position] = loop
