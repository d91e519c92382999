"""Rewrites the few constructs that would see through a stand-in, into calls of functions that do not.

    a is b                  hooks.same(a, b)
    case True:              case hooks.TRUE:
    case Point():           case a_variable_with_the_real_class():
    f"loss {x:.2f}"         hooks.join("loss ", (x, None, ".2f"))
    "%f" % x                hooks.percent("%f", x)
    text.format(x)          hooks.format_method(text)(x)

`hooks` is a constant of the new code, so that this runs with any globals.
"""

from __future__ import annotations

import ast
import functools
import types
from typing import Any

from megaops.capture.source import recompiled

_PLACEHOLDER = "\0megaops.hooks"


def _hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(_PLACEHOLDER), name, ast.Load())


def _call(name: str, like: ast.AST, *args: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(ast.copy_location(_hook(name), like), [*args], []), like)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._classes: list[ast.stmt] = []
        self._count = 0

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        (operator, *others), (right, *_) = node.ops, node.comparators
        is_none = isinstance(right, ast.Constant) and right.value is None
        if others or is_none or not isinstance(operator, (ast.Is, ast.IsNot)):
            return node
        return _call("same" if isinstance(operator, ast.Is) else "distinct", node, node.left, right)

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.AST:
        return (
            node
            if node.value is None
            else ast.copy_location(ast.MatchValue(_hook(str(node.value).upper())), node)
        )

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        self.generic_visit(node)
        self._count += 1
        name = f"_class_of_pattern_{self._count}"
        assignment = ast.Assign([ast.Name(name, ast.Store())], _call("real_class", node, node.cls))
        self._classes.append(ast.copy_location(assignment, node))
        node.cls = ast.Name(name, ast.Load())
        return node

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        outer, self._classes = self._classes, []
        self.generic_visit(node)
        own, self._classes = self._classes, outer
        return [*own, node]

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts: list[ast.expr] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                value, spec = self.visit(part.value), self.visit(part.format_spec or ast.Constant(""))
                conversion = ast.Constant(None if part.conversion < 0 else chr(part.conversion))
                part = _call("field", node, value, conversion, spec)
            parts.append(part)
        return _call("join", node, *parts)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _call("percent", node, node.left, node.right) if isinstance(node.op, ast.Mod) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "format":
            node.func = _call("format_method", node.func, node.func.value)
        return node


def _with_hooks(code: types.CodeType, hooks: object) -> types.CodeType:
    def replaced(value: Any) -> Any:
        if type(value) is types.CodeType:
            return _with_hooks(value, hooks)
        return hooks if type(value) is str and value == _PLACEHOLDER else value

    return code.replace(co_consts=tuple(map(replaced, code.co_consts)))


@functools.lru_cache(maxsize=1024)
def _rewritten_code(code: types.CodeType, file: str, hooks: object) -> types.CodeType | None:
    """Code compares by value, and its file does not count."""
    changed = recompiled(code, _Rewriter().visit)
    if changed is None or changed.co_freevars != code.co_freevars:
        return None
    return _with_hooks(changed, hooks)


def rewritten(code: types.CodeType, hooks: object) -> types.CodeType | None:
    """None if it has no source."""
    return _rewritten_code(code, code.co_filename, hooks)
