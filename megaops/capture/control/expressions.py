"""Rewrites the expressions that choose: `and`, `or`, `not`, `a if c else b` and `a < b < c`.

`a if c else b` becomes

    (r := hooks.choose(c)).join(r.first(a if r.takes(True) else None), b if r.takes(False) else None)
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from megaops.capture.control.liveness import Names
from megaops.capture.control.syntax import PREFIX, at, attribute, call_hook, call_method, load

_SEQUENCES = ("range", "enumerate", "zip", "reversed", "ndindex", "ndenumerate", "product", "count")


def _assigns(*nodes: ast.AST) -> bool:
    found = [
        inner.target.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr)
    ]
    return not all(name.startswith(PREFIX) for name in found)


def with_turns_hooked(node: ast.expr) -> ast.expr:
    """What a `for` goes over. `range` and the like may be given lengths that are not known."""
    if (
        not isinstance(node, ast.Call)
        or getattr(node.func, "id", getattr(node.func, "attr", "")) not in _SEQUENCES
    ):
        return node
    return at(
        node, ast.Call(call_hook("turns_of", node.func), [*map(with_turns_hooked, node.args)], node.keywords)
    )[0]


class CheckedReads(ast.NodeTransformer):
    """After a compiled loop or branch, one of these variables may be unbound, or have no one value."""

    def __init__(self, variables: Names) -> None:
        self._variables = variables

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._variables or not isinstance(node.ctx, ast.Load):
            return node
        return at(node, call_hook("bound", node, ast.Constant(node.id)))[0]

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name) or node.target.id not in self._variables:
            return node
        read = self.visit_Name(at(node, load(node.target.id))[0])
        return [*at(node, ast.Assign([ast.Name(node.target.id, ast.Store())], read)), node]  # type: ignore[arg-type]

    def visit_MatchValue(self, node: ast.AST) -> ast.AST:
        return node  # a pattern takes only dotted names

    visit_MatchClass = visit_MatchMapping = visit_MatchValue


class Expressions(ast.NodeTransformer):
    """For the statements of one function. It leaves out those of the functions and classes inside."""

    def __init__(self, new_name: Callable[[str], str]) -> None:
        self._new_name = new_name

    def _left_alone(self, node: ast.AST) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = _left_alone

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        return node  # `:=` is not allowed in what it goes over

    def condition(self, node: ast.expr) -> ast.expr:
        """For where only its truth matters."""
        if isinstance(node, ast.BoolOp):
            return self._chain(node, [*map(self.condition, node.values)], is_condition=True)
        return self.visit(node)

    def _choice(self, test: ast.expr, yes: Any, no: Any, is_condition: bool = False) -> ast.expr:
        """A side that is None is the test's own value."""
        name = self._new_name("choice")
        made = ast.NamedExpr(
            ast.Name(name, ast.Store()),
            call_hook("choose", test, self._reads(yes, no), ast.Constant(is_condition)),
        )
        sides = [
            ast.IfExp(
                call_method(name, "takes", ast.Constant(which)),
                side or attribute(name, "test"),
                ast.Constant(None),
            )
            for which, side in ((True, yes), (False, no))
        ]
        args = [call_method(name, "first", sides[0]), sides[1]]
        return at(test, ast.Call(ast.Attribute(made, "join", ast.Load()), args, []))[0]

    def _reads(self, *sides: ast.AST | None) -> ast.expr:
        names = {node.id for side in sides if side for node in ast.walk(side) if isinstance(node, ast.Name)}
        return ast.Constant(tuple(sorted(names)))  # type: ignore[arg-type]

    def _chain(self, node: ast.BoolOp, values: list[ast.expr], is_condition: bool) -> ast.expr:
        if _assigns(*values[1:]):
            node.values = values
            return node
        result = values[-1]
        for value in reversed(values[:-1]):
            yes, no = (result, None) if isinstance(node.op, ast.And) else (None, result)
            result = self._choice(value, yes, no, is_condition)
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._chain(node, [*map(self.visit, node.values)], is_condition=False)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return at(node, call_hook("negate", self.condition(node.operand)))[0]

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        node.test, node.body, node.orelse = (
            self.condition(node.test),
            self.visit(node.body),
            self.visit(node.orelse),
        )
        return node if _assigns(node.body, node.orelse) else self._choice(node.test, node.body, node.orelse)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 or _assigns(node):
            return node
        left, links = node.left, []
        for operator, right in zip(node.ops, node.comparators, strict=True):
            name = self._new_name("operand")
            links += at(
                node, ast.Compare(left, [operator], [ast.NamedExpr(ast.Name(name, ast.Store()), right)])
            )
            left = load(name)
        return self._chain(ast.BoolOp(ast.And(), links), links, is_condition=False)

    def visit_List(self, node: ast.List) -> ast.AST:
        """One that a loop is seen to add to will be made as a stand-in."""
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or len(node.elts) > 2:
            return node
        return at(node, call_hook("new_list", node, ast.Constant(node.col_offset)))[0]

    def visit_If(self, node: ast.If | ast.While) -> ast.AST:
        test, node.test = self.condition(node.test), ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    visit_While = visit_If
