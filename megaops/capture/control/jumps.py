"""Takes `break`, `continue` and `return` out of a function.

They set flags, which guard the statements after them.

for x in xs:                    for x in xs:  # while not stop
    if x < 0:                       if x < 0:
        break                           stop = skip = True
    total += x                      else:
                                        total += x
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import NamedTuple

from megaops.capture.control.liveness import Liveness, Names, blocks_of
from megaops.capture.control.syntax import PREFIX, assign, at, hook, load

RETURNED, VALUE = PREFIX + "returned", PREFIX + "value"
_JUMPS = (ast.Break, ast.Continue, ast.Return)


class Flags(NamedTuple):
    """Of one loop: whether it is over, and whether its turn is."""

    stop: str
    skip: str


def _always_jumps(body: Sequence[ast.stmt]) -> bool:
    last = body[-1] if body else None
    return isinstance(last, _JUMPS) or (isinstance(last, ast.If) and all(map(_always_jumps, blocks_of(last))))


def move_rest_into_branches(body: list[ast.stmt]) -> None:
    """What follows `if c: return` is its `else`, which needs no flag."""
    for position, node in enumerate(body):
        rest = body[position + 1 :]
        if isinstance(node, _JUMPS):
            # Code that is never reached still makes names local, and may hold a function.
            body[position + 1 :] = at(node, ast.If(ast.Constant(False), rest, [])) if rest else []
            return
        if isinstance(node, ast.If) and rest and _always_jumps(node.body) and not _always_jumps(node.orelse):
            node.orelse += rest
            del body[position + 1 :]
        for block in blocks_of(node):
            move_rest_into_branches(block)


def may_jump(node: ast.stmt, kinds: tuple[type, ...] = _JUMPS) -> bool:
    """Out of the statement."""
    if isinstance(node, (ast.For, ast.While)):
        inner = [(child, (ast.Return,) * (ast.Return in kinds)) for child in node.body]
        return any(may_jump(*pair) for pair in inner) or any(may_jump(child, kinds) for child in node.orelse)
    return isinstance(node, kinds) or any(
        may_jump(child, kinds) for block in blocks_of(node) for child in block
    )


class JumpRemover:
    """A jump gives up those of `variables` that are dead where it goes, so that no join need keep them."""

    def __init__(self, liveness: Liveness, variables: Names, new_name: Callable[[str], str]) -> None:
        self._liveness, self._variables, self._new_name = liveness, variables, new_name
        self._loops: list[Flags] = []
        # For each loop: its own flag to stop, and all the flags that are false whenever a turn begins.
        self.flags: dict[ast.stmt, tuple[str, tuple[str, ...]]] = {}

    def function(self, body: list[ast.stmt]) -> list[ast.stmt]:
        start = at(body[0], *self._cleared())
        return [*start, *self._block(body), *at(body[-1], ast.Return(load(VALUE)))]

    def _all_flags(self) -> list[str]:
        return [RETURNED, *(flag for flags in self._loops for flag in flags)]

    def _cleared(self) -> list[ast.stmt]:
        """Says that no jump is under way."""
        return [*assign(self._all_flags(), ast.Constant(False)), *assign([VALUE], hook("UNWANTED"))]

    def _unless(self, flag: str, place: ast.stmt, body: list[ast.stmt]) -> list[ast.stmt]:
        return at(place, ast.If(ast.UnaryOp(ast.Not(), load(flag)), [*self._cleared(), *body], []))

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for position, node in enumerate(body):
            jumps, rest = may_jump(node), body[position + 1 :]
            result += self._statement(node)
            if jumps and rest:
                return result + self._unless(self._over(), rest[0], self._block(rest))
        return result

    def _over(self) -> str:
        return self._loops[-1].skip if self._loops else RETURNED

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, _JUMPS):
            return self._jump(node)
        if isinstance(node, (ast.For, ast.While)):
            return self._loop(node)
        leaves_early = isinstance(node, ast.Try) and any(map(may_jump, node.body))
        for block in blocks_of(node):
            block[:] = self._block(block)
        if leaves_early and isinstance(node, ast.Try):
            # An error from a `finally` or an `__exit__` on the way out cancels the jump.
            for handler in node.handlers:
                handler.body[:0] = at(handler, *self._cleared())
            if node.orelse:
                node.orelse = self._unless(self._over(), node.orelse[0], node.orelse)
        return [node]

    def _jump(self, node: ast.Break | ast.Continue | ast.Return) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            first, flags = assign([VALUE], node.value or ast.Constant(None)), self._all_flags()
        else:
            first, flags = [], [*self._loops[-1]] if isinstance(node, ast.Break) else [self._loops[-1].skip]
        dead = sorted(self._variables - self._liveness.after[node])
        return at(node, *first, *assign(flags, ast.Constant(True)), *assign(dead, hook("UNWANTED")))

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        flags, orelse = Flags(self._new_name("stop"), self._new_name("skip")), node.orelse
        breaks, returns = (any(may_jump(x, (kind,)) for x in node.body) for kind in (ast.Break, ast.Return))
        self._loops.append(flags)
        self.flags[node] = flags.stop, tuple(self._all_flags())
        node.body, node.orelse = (
            [*at(node, *assign([flags.skip], ast.Constant(False))), *self._block(node.body)],
            [],
        )
        self._loops.pop()
        result = [*at(node, *assign([flags.stop], ast.Constant(False))), node]
        if isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value:
            result += at(node, *assign([flags.stop], ast.Constant(True)))
        if returns and not breaks:
            # Then nothing after an endless loop is traced, such as the `return None` at the end.
            result += at(node, *assign(self._all_flags(), load(flags.stop)))
        return result + (self._unless(flags.stop, orelse[0], self._block(orelse)) if orelse else [])
