"""Small pieces of syntax trees, for rewriting.

`hooks` is a constant, so rewritten code runs with any globals.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

HOOKS = "\0megaops.hooks"
# Of the variables that rewriting adds. No source can spell it.
PREFIX = "."


def hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(HOOKS), name, ast.Load())


def call_hook(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(hook(name), [*args], [])


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def attribute(owner: str, name: str) -> ast.Attribute:
    return ast.Attribute(load(owner), name, ast.Load())


def call_method(owner: str, name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(attribute(owner, name), [*args], [])


def assign(names: Iterable[str], value: ast.expr) -> list[ast.stmt]:
    targets: list[ast.expr] = [ast.Name(name, ast.Store()) for name in names]
    return [ast.Assign(targets, value)] if targets else []


def at(place: Any, *nodes: Any) -> list[Any]:
    """Gives what has no place in the source the start of `place`, for errors and reports."""
    pending = [*nodes]
    for node in pending:
        if not hasattr(node, "lineno"):
            node.lineno = node.end_lineno = place.lineno
            node.col_offset = node.end_col_offset = place.col_offset
            pending += ast.iter_child_nodes(node)
    return [*nodes]
