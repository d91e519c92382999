"""Turns a run of updates that each cover most of an array into one pass over it.

The gradient of `y = x[1:] - x[:-1]` is `z = zeros; z[1:] += g; z[:-1] -= g`, which takes three passes. Cut
at the ends of the regions, it is `concat([0 - g[:1], (0 + g[:-1]) - g[1:], 0 + g[-1:]])`. Each element has
the same operations in the same order, so no bit changes. A step in time, `u[1:-1] = f(u[2:], u[:-2])`,
likewise goes straight to new memory, and not there and back.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from megaops import core
from megaops.compiler.passes.simplify import live_nodes
from megaops.core import Node, size_of
from megaops.core.index_map import broadcast_map
from megaops.core.node import CONST, INPUT, MAP, RESHAPE, UPDATE, VIEW, overwrites

# The positions along each axis.
Box: TypeAlias = tuple[range, ...]

# A piece costs as much as a pass over this many elements, on a Zen 3.
_PIECE_ELEMENTS = 1000
# These bound the time to compile, and the depth of the walks.
_MAX_PIECES, _MAX_UPDATES, _MAX_FUNCTIONS = 128, 32, 96


class _Update(NamedTuple):
    node: Node
    box: Box
    # The elementwise nodes that only its value uses, and what those read.
    functions: set[Node]
    reads: list[Node]

    def is_old_value(self, read: Node) -> bool:
        """Whether that is just what it replaces."""
        node = self.node
        return read.kind == VIEW and (read.args[0], read.shape, read.attr) == (
            node.args[0], node.args[1].shape, node.attr
        )  # fmt: skip

    @property
    def overlaps(self) -> bool:
        return any(
            read.kind == VIEW and read.args[0] is self.node.args[0] and not self.is_old_value(read)
            for read in self.reads
        )


def _is_large_box(node: Node) -> bool:
    if node.kind != UPDATE or size_of(node.shape) < _PIECE_ELEMENTS:
        return False
    shape = node.args[1].shape
    return (
        len(shape) == node.ndim
        and 2 * size_of(shape) > size_of(node.shape)
        and [terms for _, terms in node.index_map] == [terms for _, terms in broadcast_map(shape, node.ndim)]
    )


def _as_update(node: Node, uses: collections.Counter[Node]) -> _Update | None:
    functions, reads, pending = set[Node](), [], [node.args[1]]
    while pending:
        part = pending.pop()
        if part.kind != MAP or uses[part] > 1 or part.shape != node.args[1].shape:
            reads.append(part)
        elif part.function.fault or len(functions) == _MAX_FUNCTIONS:
            # A check must see every element, even one that the next update overwrites.
            return None
        else:
            functions.add(part)
            pending += set(part.args)
    pairs = zip(node.index_map, node.args[1].shape, strict=True)
    return _Update(node, tuple(range(start, start + n) for (start, _), n in pairs), functions, reads)


def _continues(update: _Update, uses: collections.Counter[Node]) -> bool:
    """Whether nothing needs the array as it is before this update."""
    readers = collections.Counter(read for read in update.reads if update.is_old_value(read))
    return uses[update.node.args[0]] == 1 + len(readers) and all(uses[x] == n for x, n in readers.items())


def _cuts(box: Box, updates: Sequence[_Update]) -> tuple[int, list[tuple[Box, list[_Update]]]] | None:
    """The first axis along which the updates differ, and the parts, each with the updates that touch it."""
    for axis, span in enumerate(box):
        ends = {n for x in updates for n in (x.box[axis].start, x.box[axis].stop) if n in span[1:]}
        if ends:
            return axis, [
                (
                    (*box[:axis], range(start, stop), *box[axis + 1 :]),
                    [update for update in updates if start in update.box[axis]],
                )
                for start, stop in itertools.pairwise([span.start, *sorted(ends), span.stop])
            ]
    return None


def _pieces(box: Box, updates: Sequence[_Update]) -> Iterator[Box]:
    if (cuts := _cuts(box, updates)) is None:
        yield box
    else:
        for part in cuts[1]:
            yield from _pieces(*part)


def _part_of(node: Node, update: _Update, box: Box, old: Node) -> Node:
    """That of the update's value, or of something in it, which goes to `box`. `old` was there before."""
    if update.is_old_value(node):
        return old
    if node in update.functions:
        parts = {arg: _part_of(arg, update, box, old) for arg in set(node.args)}
        part = Node(MAP, tuple(parts[arg] for arg in node.args), node.attr, old.shape, node.dtype)
        part.origin = node.origin
        return part
    within = [slice(x.start - own.start, x.stop - own.start) for x, own in zip(box, update.box, strict=True)]
    return core.index(core.broadcast_to(node, update.node.args[1].shape), within)


def _assembled(base: Node, box: Box, updates: Sequence[_Update]) -> Node:
    if (cuts := _cuts(box, updates)) is not None:
        return core.concat([_assembled(base, *part) for part in cuts[1]], cuts[0])
    value = core.index(base, [slice(span.start, span.stop) for span in box])
    for update in updates:
        value = _part_of(update.node.args[1], update, box, value)
    return value


def _rebuilt(run: Sequence[_Update], copies_inputs: bool) -> Node | None:
    base = run[0].node.args[0]
    is_copied = base.kind in (CONST, VIEW, RESHAPE, MAP) or (base.kind == INPUT and copies_inputs)
    saved = (len(run) - 1 + (is_copied or run[0].overlaps)) * size_of(base.shape)
    whole, affordable = tuple(map(range, base.shape)), min(saved // _PIECE_ELEMENTS, _MAX_PIECES)
    if next(itertools.islice(_pieces(whole, run), affordable, None), None) is not None:
        return None
    return _assembled(base, whole, run)


def merge_updates(
    nodes: Sequence[Node], roots: Sequence[Node], in_place: Collection[Node], copies_inputs: bool = True
) -> tuple[list[Node], list[Node]]:
    """The nodes and the roots after the rewrite. Updates of the inputs `in_place` stay as they are."""
    if not any(map(_is_large_box, nodes)):
        return [*nodes], [*roots]
    nodes, staying = live_nodes(nodes, roots), {*in_place}
    uses = collections.Counter([*roots, *(arg for node in nodes for arg in set(node.args))])
    # By their last updates.
    runs: dict[Node, list[_Update]] = {}
    for node in nodes:
        if overwrites(node) and node.args[0] in staying:
            staying.add(node)
        elif _is_large_box(node) and (update := _as_update(node, uses)):
            goes_on = 0 < len(runs.get(node.args[0], ())) < _MAX_UPDATES and _continues(update, uses)
            runs[node] = [*(runs.pop(node.args[0]) if goes_on else ()), update]

    replaced, kept = dict[Node, Node](), list[Node]()
    for node in nodes:
        rebuilt = _rebuilt(runs[node], copies_inputs) if node in runs else None
        for fresh in _not_yet_in(replaced, rebuilt or node):
            replaced[fresh] = fresh.with_args(tuple([replaced[arg] for arg in fresh.args]))
            replaced[fresh].origin = fresh.origin or node.origin
            kept.append(replaced[fresh])
        replaced[node] = replaced[rebuilt or node]
    roots = [replaced[root] for root in roots]
    return live_nodes(kept, roots), roots


def _not_yet_in(known: Collection[Node], node: Node) -> Iterator[Node]:
    """Arguments first. The caller adds each to `known`."""
    pending = [node]
    while pending:
        if missing := [arg for arg in pending[-1].args if arg not in known]:
            pending += missing
        elif (ready := pending.pop()) not in known:
            yield ready
