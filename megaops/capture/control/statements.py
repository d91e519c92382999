"""Rewrites a function so that each `if`, `for` and `while` asks a driver what to run.

    r = hooks.branch(site, test)            r = hooks.loop_over(site, iterable)
    if r.takes(True): BODY                  while r.next(not stop):
    if r.switch(): x, y = r.values              if r.sets_names: x, y = r.values
    if r.takes(False): ORELSE                   target = r.item()
    if r.finish(): x, y = r.values              BODY
                                            if r.sets_names: x, y = r.values

Each body is in a `try` too, since an error in a side that is only traced is not the call's error yet.
"""

from __future__ import annotations

import ast
import itertools
import sys
from collections.abc import Sequence
from typing import Any

from megaops.capture.control.comprehensions import expand_comprehensions
from megaops.capture.control.expressions import CheckedReads, Expressions, with_turns_hooked
from megaops.capture.control.jumps import RETURNED, JumpRemover, may_jump, move_rest_into_branches
from megaops.capture.control.liveness import (
    Liveness,
    Names,
    blocks_of,
    names_bound,
    names_read,
    names_read_later,
    own_nodes,
)
from megaops.capture.control.syntax import PREFIX, assign, at, attribute, call_hook, call_method, load

_CONTROL = (ast.If, ast.For, ast.While)
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await)
_SEEING_THE_FRAME = frozenset({"locals", "vars", "eval", "exec", "dir"})


def _can_convert(function: ast.FunctionDef) -> bool:
    for node in own_nodes(function.body):
        if isinstance(node, _SUSPENDING) or type(node).__name__ == "TryStar":
            return False
        if isinstance(node, ast.Try) and any(map(may_jump, node.finalbody)):
            return False
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _SEEING_THE_FRAME:
            if not node.args or getattr(node.func, "id", "") in ("eval", "exec"):
                return False
    return True


def _expand_asserts(body: list[ast.stmt]) -> None:
    for position, node in enumerate(body):
        if isinstance(node, ast.Assert) and not sys.flags.optimize:
            error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
            (body[position],) = at(node, ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Raise(error)], []))
        for block in blocks_of(node):
            _expand_asserts(block)


def _move_assigning_tests(body: list[ast.stmt]) -> None:
    """A test with `:=` cannot be one side of the `and` that puts a loop's flag before it."""
    for node in body:
        if isinstance(node, ast.While) and not node.orelse and any(map(may_jump, node.body)):
            if names_bound([node.test]):
                node.body[:0] = at(node.test, ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], []))
                (node.test,) = at(node, ast.Constant(True))
        for block in blocks_of(node):
            _move_assigning_tests(block)


class _Function:
    def __init__(self, function: ast.FunctionDef, converter: ControlConverter) -> None:
        self._function, self._converter, self._new_name = function, converter, converter.new_name

    def convert(self) -> None:
        function = self._function
        body = [*function.body, *at(function.body[-1], ast.Return(None))]
        _expand_asserts(body)
        _move_assigning_tests(body)
        expand_comprehensions(body, self._new_name)
        nodes = [*own_nodes(body)]
        self._outer = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        self._globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        always = names_read_later(body)
        move_rest_into_branches(body)
        variables = names_bound(node for node in own_nodes(body) if isinstance(node, _CONTROL))
        self._jumps = JumpRemover(Liveness(body, always), variables - self._globals, self._new_name)
        body = self._jumps.function(body)
        self._liveness = Liveness(body, always)
        self._sites = {node: self._site(node) for node in own_nodes(body) if isinstance(node, _CONTROL)}

        set_by_drivers = frozenset(name for site in self._sites.values() for name in site[1])
        expressions, reads = Expressions(self._new_name), CheckedReads(set_by_drivers - {RETURNED})
        for node in self._sites:
            if isinstance(node, ast.While):
                node.test = at(node, ast.BoolOp(ast.And(), [self._goes_on(node), node.test]))[0]
            elif isinstance(node, ast.For):
                node.iter = with_turns_hooked(node.iter)
        module = reads.visit(expressions.visit(ast.Module(body, [])))
        function.body = self._block(module.body)

    def _goes_on(self, loop: ast.stmt) -> ast.expr:
        return ast.UnaryOp(ast.Not(), load(self._jumps.flags[loop][0]))

    def _site(self, node: ast.If | ast.For | ast.While) -> tuple[Any, ...]:
        """The fields of a `Site`."""
        parts: list[ast.AST] = [*node.body, *node.orelse]
        parts += [node.target] if isinstance(node, ast.For) else [node.test] * isinstance(node, ast.While)
        stop, flags = self._jumps.flags.get(node, ("", ()))
        names = (names_bound(parts) | {stop}) - self._globals - {""}
        live: Names = self._liveness.at_head.get(node, self._liveness.after[node])
        # A loop's flag is read by its driver, which the liveness of the statements inside does not show.
        live |= {name for name in names if name.startswith(PREFIX + "stop") and name != stop}
        groups = names, names & live, names & self._outer, names_read(*parts)
        return node.col_offset, *(tuple(sorted(group)) for group in groups), stop, flags

    def _block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for node in body:
            for block in blocks_of(node):
                block[:] = self._block(block)
            if isinstance(node, ast.If):
                result += at(node, *self._branch(node))
            else:
                result += at(node, *self._loop(node)) if isinstance(node, (ast.For, ast.While)) else [node]
        return result

    def _set_names(self, node: Any, driver: str, test: ast.expr) -> ast.stmt:
        names = ast.Tuple([ast.Name(name, ast.Store()) for name in self._sites[node][1]], ast.Store())
        return ast.If(test, [ast.Assign([names], attribute(driver, "values"))], [])

    def _guarded(self, driver: str, body: list[ast.stmt], after: Sequence[ast.stmt] = ()) -> list[ast.stmt]:
        if not (self._converter.catches_errors and body):
            return body or [ast.Pass()]
        passed_on = ast.If(call_method(driver, "defers_error"), [*after] or [ast.Pass()], [ast.Raise()])
        return [ast.Try(body, [ast.ExceptHandler(None, None, [passed_on])], [], [])]

    def _branch(self, node: ast.If) -> list[ast.stmt]:
        driver = self._new_name("branch")
        result = assign([driver], call_hook("branch", ast.Constant(self._sites[node]), node.test))  # type: ignore[arg-type]
        for which, side, ending in ((True, node.body, "switch"), (False, node.orelse, "finish")):
            takes = call_method(driver, "takes", ast.Constant(which))
            result += [
                ast.If(takes, self._guarded(driver, side), []),
                self._set_names(node, driver, call_method(driver, ending)),
            ]
        return result

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        driver, site = self._new_name("loop"), ast.Constant(self._sites[node])  # type: ignore[arg-type]
        stop = self._jumps.flags[node][0]
        turn = [self._set_names(node, driver, attribute(driver, "sets_names"))]
        if isinstance(node, ast.For):
            start, go = call_hook("loop_over", site, node.iter), call_hook("negate", load(stop))
            turn.append(ast.Assign([node.target], call_method(driver, "item")))
        else:
            start, go = call_hook("loop", site), node.test  # type: ignore[assignment]
        body = self._guarded(driver, [*turn, *node.body], assign([stop], ast.Constant(True)))
        loop = ast.While(call_method(driver, "next", go), body, [])
        return [
            *assign([driver], start),
            loop,
            self._set_names(node, driver, attribute(driver, "sets_names")),
        ]


class ControlConverter(ast.NodeTransformer):
    """Python allows only 20 nested blocks. Past that there is no room for `catches_errors`."""

    def __init__(self, catches_errors: bool) -> None:
        self.catches_errors = catches_errors
        self._numbers = itertools.count()

    def new_name(self, role: str) -> str:
        return f"{PREFIX}{role}{next(self._numbers)}"

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if _can_convert(node):
            _Function(node, self).convert()
        return self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        if not any(isinstance(inner, _SUSPENDING) for inner in ast.walk(node)):
            node.body = Expressions(self.new_name).visit(node.body)
        return self.generic_visit(node)
