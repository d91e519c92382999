"""Ops that only matter to differentiation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from megaops import core
from megaops._opdef import CustomGradient, IsUsed, StopGradient
from megaops.core import Node
from megaops.core.node import BOOL, FLOAT32
from megaops.lowering.registry import Context, rule


@rule(CustomGradient, inputs=lambda op: (op.count, None), outputs=lambda op, _: op.count)
def custom_gradient(op: CustomGradient, context: Context, *inputs: Node) -> Sequence[Node]:
    return inputs[: op.count]


@rule(IsUsed)
def is_used(op: IsUsed, context: Context, x: Node) -> Node:
    if x.dtype.kind not in "fc":
        raise TypeError(f"takes a float or complex array, not {x.dtype}")
    real = core.own_function("real", core.strong(x), np.finfo(x.dtype).dtype) if x.dtype.kind == "c" else x
    return core.own_function("is_used", core.cast(real, np.promote_types(real.dtype, FLOAT32)), BOOL)


@rule(StopGradient)
def stop_gradient(op: StopGradient, context: Context, x: Node) -> Node:
    return x
