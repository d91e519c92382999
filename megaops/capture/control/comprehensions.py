"""Spells a list comprehension out as a loop before its statement, so that it can be compiled as one.

That is done where only names and their attributes are read before it. The loop may change those, so they are
read into new variables first. A generator that is consumed at once counts too.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from megaops.capture.control.liveness import blocks_of, names_bound
from megaops.capture.control.syntax import PREFIX, assign, at, call_hook, call_method, load
from megaops.trace.refusals import refusal

_CONSUMERS = ("sum", "min", "max", "list", "tuple", "any", "all")
# The order of these nodes' fields is that of evaluation.
_IN_ORDER = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.Subscript, ast.keyword)
_OWN_SCOPES = (ast.Lambda, ast.GeneratorExp, ast.SetComp, ast.DictComp, ast.NamedExpr)


def _is_dotted_name(node: ast.AST) -> bool:
    return _is_dotted_name(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _evaluated(node: Any) -> Iterator[ast.AST]:
    """What is worked out, in order. A callee's own name is left out, since it must be loaded at its call."""
    if _is_dotted_name(node):
        yield node
    elif isinstance(node, ast.Attribute):
        yield from _evaluated(node.value)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in _CONSUMERS and node.args:
        yield from [node.args[0]] if isinstance(node.args[0], ast.GeneratorExp) else _evaluated(node.args[0])
        yield node
    elif isinstance(node, (ast.BoolOp, ast.Compare, ast.IfExp)):
        yield from _evaluated(getattr(node, "test", None) or getattr(node, "left", None) or node.values[0])  # type: ignore[union-attr]
        yield node
    elif isinstance(node, _IN_ORDER):
        for child in ast.iter_child_nodes(node):
            if child is getattr(node, "func", None) and _is_dotted_name(child):
                yield from _evaluated(getattr(child, "value", None))
            else:
                yield from _evaluated(child)
        yield node
    elif isinstance(node, ast.expr) and not isinstance(node, ast.Constant):
        yield node


def _first_expression(statement: ast.stmt) -> Any:
    is_simple = isinstance(statement, (ast.Assign, ast.AnnAssign, ast.Return, ast.Expr)) or (
        isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name)
    )
    return statement.test if isinstance(statement, ast.If) else is_simple and statement.value  # type: ignore[attr-defined]


def _first_comprehension(statement: ast.stmt) -> tuple[Any, Any]:
    """It, and the call that consumes it if it is a generator."""
    value = _first_expression(statement)
    first = next(itertools.filterfalse(_is_dotted_name, _evaluated(value)), None)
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


def _with_early_reads(statement: Any, new_name: Callable[[str], str]) -> tuple[list[Any], list[Any]]:
    """What goes before the loop, and what takes the place of the statement after it."""
    reads: list[Any] = [*itertools.takewhile(_is_dotted_name, _evaluated(_first_expression(statement)))]
    before, after = [], [statement]
    if isinstance(statement, ast.AugAssign):
        target: Any = statement.target
        before += at(target, *assign([name := new_name("read")], load(target.id)))
        (statement.target,) = at(target, ast.Name(name, ast.Store()))
        after += at(statement, ast.Assign([target], load(name)))
    for read in reads:
        if not getattr(read, "id", "").startswith(PREFIX):
            before += at(read, *assign([name := new_name("read")], read))
            _Replacer(read, at(read, load(name))[0]).visit(statement)
    return before, after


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
        reads, rest = _with_early_reads(body[position], new_name)
        _rename_variables(found, new_name)
        result = new_name("list")
        if call is not None and call.func.id in ("any", "all"):
            old, new = call, call_hook("searched", call.func, load(result))
            loop = _as_search(found, result, call.func.id == "any")
        else:
            old, new, loop = found, load(result), _as_list(found, result)  # type: ignore[assignment]
        _Replacer(old, at(found, new)[0]).visit(body[position])
        body[position : position + 1] = [*reads, *loop, *rest]
