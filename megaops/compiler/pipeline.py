"""The compiler's passes, from core nodes to a Program. `Options` says which of them do anything."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Protocol

from megaops import _native
from megaops.compiler.cpu.emit import emit
from megaops.compiler.cpu.kernels import tile
from megaops.compiler.cpu.layout import lay_out
from megaops.compiler.cpu.products import choose_product
from megaops.compiler.options import Options, Signature
from megaops.compiler.passes.copy_insertion import insert_copies
from megaops.compiler.passes.fuse import fuse
from megaops.compiler.passes.materialize import choose_materialized
from megaops.compiler.passes.simplify import simplify
from megaops.compiler.passes.stencils import merge_updates
from megaops.core import Node


class Observer(Protocol):
    def after_pass(self, name: str, result: object) -> None:
        """`name` is that of the pass's function, and `result` is the IR that it has left."""


def compile_nodes(
    nodes: list[Node],
    outputs: Sequence[Node],
    writes: Mapping[Node, Node],
    signature: Signature,
    options: Options,
    observer: Observer | None = None,
) -> _native.Program:
    """`writes` maps an input to the value that the call leaves in it."""

    def show(name: str, result: object) -> None:
        if observer is not None:
            observer.after_pass(name, result)

    show("lower", nodes)
    roots = [*outputs, *writes.values(), *writes]
    if options.fuse:
        nodes, roots = merge_updates(nodes, roots, writes)
        show("merge_updates", nodes)
    if options.simplify:
        products = functools.partial(choose_product, options.isa) if options.own_products else None
        nodes, roots = simplify(nodes, roots, products)
        show("simplify", nodes)
    outputs, writes = roots[: len(outputs)], dict(zip(writes, roots[len(outputs) :], strict=False))
    with_copies = insert_copies(nodes, outputs, writes, [strides for *_, strides in signature])
    show("insert_copies", with_copies.nodes)
    materialized = choose_materialized(with_copies, options.fuse)
    show("choose_materialized", materialized)
    sweeps, transient = fuse(with_copies, materialized, merge=options.fuse)
    show("fuse", sweeps)
    tasks = lay_out(with_copies, sweeps, transient, signature)
    show("lay_out", tasks)
    kernels = tile(tasks, options.fuse)
    show("tile", kernels)
    program = emit(kernels, signature, outputs, options)
    show("emit", program)
    # The kernels may be kept to be compiled again, and must not keep the graph's constants alive.
    for task in tasks:
        for access in task.accesses:
            access.buffer.node = None
    return program
