"""Ops that compare the elements along an axis."""

from __future__ import annotations

from megaops import core
from megaops._opdef import ArgExtreme, Sort
from megaops.core import Node
from megaops.rules.registry import Context, rule


@rule(ArgExtreme)
def arg_extreme(op: ArgExtreme, context: Context, x: Node) -> Node:
    return core.arg_extreme(x, core.normalize_axis(op.axis, x.ndim), op.largest)


@rule(Sort)
def sort(op: Sort, context: Context, x: Node) -> Node:
    return core.sort(x, core.normalize_axis(op.axis, x.ndim), op.indices)
