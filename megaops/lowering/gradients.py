"""Ops that only matter to differentiation."""

from __future__ import annotations

from collections.abc import Sequence

from megaops._opdef import CustomGradient
from megaops.core import Node
from megaops.lowering.registry import Context, rule


@rule(CustomGradient, inputs=lambda op: (op.count, None), outputs=lambda op, _: op.count)
def custom_gradient(op: CustomGradient, context: Context, *inputs: Node) -> Sequence[Node]:
    return inputs[: op.count]
