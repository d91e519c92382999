"""The compiler's passes, from core nodes to a Program. Levels differ only in which of them do anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from megaops import _native
from megaops.compiler.cpu.emit import emit
from megaops.compiler.cpu.kernels import tile
from megaops.compiler.cpu.layout import lay_out
from megaops.compiler.cpu.products import choose_product
from megaops.compiler.options import Signature
from megaops.compiler.passes.copy_insertion import insert_copies
from megaops.compiler.passes.fuse import fuse
from megaops.compiler.passes.materialize import choose_materialized
from megaops.compiler.passes.simplify import simplify
from megaops.core import Node


def compile_nodes(
    nodes: list[Node],
    outputs: Sequence[Node],
    writes: Mapping[Node, Node],
    signature: Signature,
    level: int,
    observer: Any = None,
) -> _native.Program:
    """`writes` maps an input to the value that the call leaves in it."""
    if level >= 1:
        nodes, roots = simplify(
            nodes, [*outputs, *writes.values(), *writes], choose_product if level >= 2 else None
        )
        outputs, writes = roots[: len(outputs)], dict(zip(writes, roots[len(outputs) :], strict=False))
    with_copies = insert_copies(nodes, outputs, writes, [strides for *_, strides in signature])
    materialized = choose_materialized(with_copies, fuse=level >= 2)
    sweeps, transient = fuse(with_copies, materialized, merge=level >= 2)
    tasks = lay_out(with_copies, sweeps, transient, signature)
    kernels = tile(tasks, fuse=level >= 2)
    program = emit(kernels, signature, outputs, level)
    if observer is not None:
        observer.compiled(program, kernels, materialized)
    return program
