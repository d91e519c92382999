"""Finds an op's gradient rule."""

from __future__ import annotations

from typing import Any

from megaops._opdef import OpDef


def find_rule(op: OpDef) -> Any:
    """A function `(op, inputs, outputs, gradients, wanted)` with a result for each input, or why there is none."""
    return "it has no gradient rule"
