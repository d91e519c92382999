"""What a compilation is for: the signature of its inputs, and which passes do anything."""

from __future__ import annotations

from typing import TypeAlias

from megaops.core.node import DType

# For each input: its dtype, its Python type if it is weak, its shape, and its strides in elements.
Signature: TypeAlias = tuple[tuple[DType, type | None, tuple[int, ...], tuple[int, ...]], ...]
