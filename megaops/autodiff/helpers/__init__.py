"""What the formulas in megaops/schema/backward.yaml may call: each public function of these modules.

A parameter annotated `Shaped` promises to read no values, so it may be given a `no_need_buffer` input.
"""

from __future__ import annotations

from typing import Any, Protocol


class Shaped(Protocol):
    """An array without its values."""

    @property
    def shape(self) -> tuple[Any, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> Any: ...
