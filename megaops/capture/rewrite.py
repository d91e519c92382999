"""Rewrites the few constructs that would see through a stand-in, into calls of functions that do not.

    a is b                  hooks.same(a, b)
    case True:              case hooks.TRUE:
    case Point():           case a_variable_with_the_real_class():
    case [a, b]:            case [a, b] | hooks.Traced(_rows=[a, b]):
    f"loss {x:.2f}"         hooks.join("loss ", hooks.field(x, None, ".2f"))
    "%f" % x                hooks.percent("%f", x)
    text.format(x)          hooks.format_method(text)(x)

Loops and branches are rewritten after that, by `control`.
"""

from __future__ import annotations

import ast
import functools
import types
from typing import Any

from megaops.capture.bytecode import USERS_BLOCKS
from megaops.capture.control.statements import ControlConverter
from megaops.capture.control.syntax import HOOKS, hook
from megaops.capture.hooks import Hooks
from megaops.capture.source import codes_in, recompiled
from megaops.capture.values import ARRAYS_MATCH_SEQUENCES


def _call(name: str, like: ast.AST, *args: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(ast.copy_location(hook(name), like), [*args], []), like)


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
            else ast.copy_location(ast.MatchValue(hook(str(node.value).upper())), node)
        )

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        self.generic_visit(node)
        return self._with_class_in_variable(node)

    def visit_MatchSequence(self, node: ast.MatchSequence) -> ast.AST:
        self.generic_visit(node)
        if not ARRAYS_MATCH_SEQUENCES:
            return node
        on_rows = ast.copy_location(ast.MatchClass(hook("Traced"), [], ["_rows"], [node]), node)
        return ast.copy_location(ast.MatchOr([node, self._with_class_in_variable(on_rows)]), node)

    def _with_class_in_variable(self, node: ast.MatchClass) -> ast.MatchClass:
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


def _with_hooks(code: types.CodeType) -> types.CodeType:
    def replaced(value: Any) -> Any:
        if type(value) is types.CodeType:
            return _with_hooks(value)
        return Hooks if type(value) is str and value == HOOKS else value

    return code.replace(co_consts=tuple(map(replaced, code.co_consts)))


def _protected_lines(tree: ast.AST, kinds: tuple[type, ...]) -> frozenset[int]:
    blocks = [node for node in ast.walk(tree) if isinstance(node, (ast.Try, ast.With))]
    bodies = [
        node.body
        for node in blocks
        if isinstance(node, kinds) or "suppress" in ast.dump(getattr(node, "items", [ast.Pass()])[0])
    ]
    return frozenset(
        line for body in bodies for line in range(body[0].lineno, (body[-1].end_lineno or 0) + 1)
    )


@functools.lru_cache(maxsize=1024)
def _rewritten_code(code: types.CodeType, file: str) -> types.CodeType | None:
    """Code compares by value, and its file does not count."""
    lines: list[frozenset[int]] = []

    def change(catches_errors: bool, tree: ast.AST) -> ast.AST:
        lines[:] = _protected_lines(tree, (ast.Try, ast.With)), _protected_lines(tree, (ast.Try,))
        return ControlConverter(catches_errors).visit(ast.fix_missing_locations(_Rewriter().visit(tree)))

    changed = recompiled(code, functools.partial(change, True)) or recompiled(
        code, functools.partial(change, False)
    )
    if changed is None or changed.co_freevars != code.co_freevars:
        return None
    changed = _with_hooks(changed)
    USERS_BLOCKS.update(dict.fromkeys(codes_in(changed), (lines[0], lines[1])))
    return changed


def rewritten(code: types.CodeType) -> types.CodeType | None:
    """None if it has no source."""
    return _rewritten_code(code, code.co_filename)
