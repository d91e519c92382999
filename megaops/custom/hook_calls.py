"""The step of a backward pass that calls a hook."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from megaops._opdef import apply
from megaops.custom.opaque import OpaqueGradient
from megaops.graph.input_spec import InputSpec
from megaops.python_ops.results import checked_array, counted
from megaops.trace.array import Traced


class HookCall(OpaqueGradient):
    """Its inputs are `shown` gradients that the hook only sees, and then those that it may replace."""

    def __init__(self, hook: Callable[..., Any], label: str, cell_id: str | None, shown: int) -> None:
        self.hook, self.label, self.cell_id, self.shown = hook, label, cell_id, shown

    def _describe_op(self) -> str:
        return self.label

    def infer(self, *specs: InputSpec) -> tuple[InputSpec, ...]:
        return specs[self.shown :]

    def forward(self, *arrays: Any) -> tuple[Any, ...]:
        shown, own = arrays[: self.shown], arrays[self.shown :]
        returned = self.hook(own) if self.cell_id is None else self.hook(self.cell_id, shown, own)
        if returned is None:
            return own
        if not isinstance(returned, (tuple, list)) and not hasattr(returned, "__array__"):
            raise TypeError(
                f"{self.label} must return None or a tuple of arrays, not {type(returned).__name__}"
            )
        pairs = zip(counted(returned, len(own), self.label, "gradient"), own, strict=True)
        return tuple(
            old if new is None else checked_array(new, old, f"{self.label}: gradient {position}")
            for position, (new, old) in enumerate(pairs)
        )


def run_hook(
    hook: Callable[..., Any],
    label: str,
    gradients: Sequence[Traced],
    cell_id: str | None = None,
    shown: Sequence[Traced] = (),
) -> tuple[Any, ...]:
    """Records a call of `hook(gradients)` or, with a `cell_id`, of `hook(cell_id, shown, gradients)`."""
    return apply(HookCall(hook, label, cell_id, len(shown)), *shown, *gradients)
