"""Compiles a function again from its source, with changes to the syntax tree.

The source is trusted only if, unchanged, it gives the very code that is running.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import linecache
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

_FUTURE_FLAGS = __future__.annotations.compiler_flag


def _text_of(code: types.CodeType) -> str:
    if code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return "".join(linecache.getlines(code.co_filename))


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if type(inner) is types.CodeType:
            yield from codes_in(inner)


def _compile(statements: list[ast.stmt], like: types.CodeType) -> list[types.CodeType]:
    flags = (like.co_flags & _FUTURE_FLAGS) | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = ast.fix_missing_locations(ast.Module(statements, []))
    return [*codes_in(compile(module, like.co_filename, "exec", flags, dont_inherit=True))]


def _imports_of(module: ast.Module) -> list[ast.stmt]:
    """Python compiles `name.method()` in another way if the name is imported in the same module."""
    found: list[ast.stmt] = []
    pending = [*module.body]
    for node in pending:
        if isinstance(node, (ast.Import, ast.ImportFrom)) and getattr(node, "module", "") != "__future__":
            found.append(node)
        elif not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]  # type: ignore[misc]
    return found


def _identity(code: types.CodeType) -> tuple[Any, ...]:
    return code.co_name, code.co_firstlineno, code.co_varnames[: code.co_argcount]


def _has_rewritten_asserts(code: types.CodeType) -> bool:
    """pytest compiles a test module from a tree of its own, which does what the source says."""
    return any("@pytest_ar" in inner.co_names for inner in codes_in(code))


def recompiled(code: types.CodeType, change: Callable[[ast.AST], Any]) -> types.CodeType | None:
    """None if there is no source. `change` must not add or remove functions, or reorder those on one line."""
    module = _parse(_text_of(code))
    if module is None:
        return None
    line = code.co_firstlineno
    own = [node for node in module.body if _first_line(node) <= line <= (node.end_lineno or 0)]
    # A notebook compiles each statement of a cell by itself.
    for imports in (_imports_of(module), []):
        try:
            codes = _compile([*imports, *own], code)
            if code in codes or _has_rewritten_asserts(code):
                changed = _compile([*imports, *change(ast.Module(copy.deepcopy(own), [])).body], code)
                namesakes = [
                    [x for x in found if _identity(x) == _identity(code)] for found in (codes, changed)
                ]
                if len({*namesakes[0]}) == 1 or (code in codes and len(namesakes[0]) == len(namesakes[1])):
                    return (
                        namesakes[1][namesakes[0].index(code) if code in codes else 0]
                        if namesakes[1]
                        else None
                    )
        except (SyntaxError, RecursionError):
            return None
    return None


def _first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
