"""Inserts the copies that let every update happen in place and every output have memory of its own.

After this pass, an update's base is a computed value (or an argument that the call writes to) of
which nothing later reads the old contents, and a reshape is only new strides on existing memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from megaops.compiler.passes.simplify import live_nodes
from megaops.core import Node, copy, size_of
from megaops.core.dims import contiguous_strides
from megaops.core.index_map import apply_to_strides, broadcast_map, reshape_strides
from megaops.core.node import CONST, INPUT, RESHAPE, ROUTINE, UPDATE, VIEW, overwrites
from megaops.core.views import strip_reshapes


class Alias(NamedTuple):
    """Where a reshape's elements lie in the memory of `root`."""

    root: Node
    offset: int
    strides: Sequence[int]


class WithCopies(NamedTuple):
    nodes: list[Node]
    # Each has the elements of an output in C order, though perhaps not its shape.
    outputs: list[Node]
    aliases: dict[Node, Alias]


def chain_of(node: Node) -> list[Node]:
    """The node and the earlier values that its memory held."""
    chain = [node]
    while overwrites(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain


def _close_off(
    nodes: list[Node], outputs: Sequence[Node], writes: Mapping[Node, Node]
) -> tuple[list[Node], list[Node], set[Node]]:
    """Appends what fills the outputs and the written arguments. Also gives the updates of arguments."""
    in_arguments: set[Node] = set()
    last_writes, ends = [], []
    for argument, value in writes.items():
        chain = chain_of(value)
        if chain[-1] is not argument:
            whole = Node(
                UPDATE, (argument, value), broadcast_map(value.shape, value.ndim), value.shape, value.dtype
            )
            whole.origin, chain = value.origin, [whole, argument]
            last_writes.append(whole)
        in_arguments.update(chain[:-1])
        ends.append(chain[0])
    sources: dict[Node, None] = {}
    for output in outputs:
        source = strip_reshapes(output)
        if source.kind in (INPUT, CONST, VIEW) or source in sources or source in in_arguments:
            source = copy(source)
            nodes.append(source)
        sources[source] = None
    return live_nodes(nodes + last_writes, [*sources, *ends]), list(sources), in_arguments


def _views_first(nodes: list[Node]) -> list[Node]:
    """Moves a view ahead of the update of its base, so that keeping it costs the view and not the base."""
    earlier: dict[Node, list[Node]] = {}
    groups = []
    for node in nodes:
        if node.kind == VIEW and node.args[0] in earlier:
            earlier[node.args[0]].insert(-1, node)
        else:
            groups.append([node])
            if overwrites(node):
                earlier.setdefault(node.args[0], groups[-1])
    return [node for group in groups for node in group]


class _Copier:
    def __init__(
        self, nodes: list[Node], outputs: list[Node], input_strides: Sequence[Sequence[int]]
    ) -> None:
        self.last_use = {arg: position for position, node in enumerate(nodes) for arg in node.args}
        self.last_use.update(dict.fromkeys(outputs, len(nodes)))
        # Of the nodes that lie in an argument's memory.
        self.argument_strides = {node: input_strides[node.attr] for node in nodes if node.kind == INPUT}
        self.nodes: list[Node] = []
        self.aliases: dict[Node, Alias] = {}
        # These three are in terms of the original nodes.
        self.replaced: dict[Node, Node] = {}
        self.windows: dict[Node, list[Node]] = {}
        self.roots: dict[Node, Node] = {}

    def add_copy(self, node: Node) -> Node:
        self.nodes.append(copy(node))
        return self.nodes[-1]

    def take_over(self, base: Node, position: int, must: bool) -> Node:
        """The node whose memory an update of `base` at `position` may have."""
        current = self.replaced[base]
        # A window's own windows are listed under its root, so even a copy of one may still be looked at.
        if not must and (current in self.argument_strides or base.kind in (CONST, VIEW, RESHAPE)):
            return self.add_copy(current)
        live = [seen for seen in (base, *self.windows.get(base, ())) if self.last_use.get(seen, 0) > position]
        if not must and live and sum(size_of(seen.shape) for seen in live) >= size_of(base.shape):
            return self.add_copy(current)
        for seen in live:
            self.replaced[seen] = self.add_copy(self.replaced[seen])
        return current

    def alias(self, source: Node, shape: tuple[int, ...]) -> Alias | None:
        base = source.args[0] if source.kind == VIEW else source
        root, offset, strides = self.aliases.get(base) or (
            base, 0, self.argument_strides.get(base) or contiguous_strides(base.shape)
        )  # fmt: skip
        if source.kind == VIEW:
            start, strides = apply_to_strides(source.index_map, strides, source.ndim)
            offset += start
        new_strides = reshape_strides(source.shape, strides, shape)
        return None if new_strides is None else Alias(root, offset, new_strides)

    def add(self, old: Node, position: int, in_argument: bool) -> None:
        args = [self.replaced[arg] for arg in old.args]
        alias = None
        if old.kind in (VIEW, RESHAPE):
            root = self.roots[old] = self.roots.get(old.args[0], old.args[0])
            self.windows.setdefault(root, []).append(old)
            if old.kind == RESHAPE and (alias := self.alias(args[0], old.shape)) is None:
                args[0] = self.add_copy(args[0])
                alias = self.alias(args[0], old.shape)
        elif overwrites(old):
            args[0] = self.take_over(old.args[0], position, in_argument)
            if old.kind == ROUTINE:
                args[1:] = [self.add_copy(arg) if self.root_of(arg) is args[0] else arg for arg in args[1:]]
        node = self.replaced[old] = old.with_args(tuple(args))
        self.nodes.append(node)
        if alias is not None:
            self.aliases[node] = alias
        elif in_argument:
            self.argument_strides[node] = self.argument_strides[args[0]]

    def root_of(self, node: Node) -> Node:
        base = node.args[0] if node.kind == VIEW else node
        return self.aliases[base].root if base.kind == RESHAPE else base


def insert_copies(
    nodes: list[Node],
    outputs: Sequence[Node],
    writes: Mapping[Node, Node],
    input_strides: Sequence[Sequence[int]],
) -> WithCopies:
    """`writes` maps an input to the value that the call leaves in it."""
    nodes, sources, in_arguments = _close_off(nodes, outputs, writes)
    nodes = _views_first(nodes)
    copier = _Copier(nodes, sources, input_strides)
    for position, node in enumerate(nodes):
        copier.add(node, position, node in in_arguments)
    return WithCopies(copier.nodes, [copier.replaced[source] for source in sources], copier.aliases)
