"""What the ops on batches of images share. They work channels-last, between transposed views."""

from __future__ import annotations

from typing import Any

from megaops import core
from megaops.core import Dim, Length, Node


def _is_channels_last(op: Any) -> bool:
    if op.format.name not in ("NCHW", "NHWC"):
        raise ValueError(f"format {op.format.name} is a packed layout, which is not supported")
    return op.format.name == "NHWC"


def to_channels_last(op: Any, x: Node, name: str = "x") -> Node:
    is_last = _is_channels_last(op)
    if x.ndim != 4:
        raise ValueError(f"{name} must have the 4 axes of {op.format.name}, not shape {x.shape}")
    return core.strong(x) if is_last else core.transpose(x, (0, 2, 3, 1))


def from_channels_last(op: Any, y: Node) -> Node:
    return y if _is_channels_last(op) else core.transpose(y, (0, 3, 1, 2))


def count_windows(length: Length, span: Length, pad: int, stride: int, side: str) -> Length:
    """How many windows fit along the `side` of an image."""
    if isinstance(length, Dim) or isinstance(span, Dim):
        return Dim()
    if span > length + 2 * pad:
        raise ValueError(f"a window of {side} {span} does not fit in a {side} of {length} with padding {pad}")
    return (length + 2 * pad - span) // stride + 1
