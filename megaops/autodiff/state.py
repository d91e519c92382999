"""What differentiation keeps for the length of one trace."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from megaops.graph.subgraph import Step
from megaops.trace.array import Traced
from megaops.trace.recorder import current_recorder


class UserRule(Protocol):
    """A gradient that the user wrote. `is_linear` is false once it has been seen not to be."""

    name: str

    @property
    def is_linear(self) -> bool: ...

    def __call__(
        self, op: Any, inputs: list[Traced], outputs: list[Traced], gradients: list[Any], wanted: list[bool]
    ) -> list[Any]: ...


class GradientState:
    def __init__(self) -> None:
        # The rules that hold in this trace only, by the op's id.
        self.user_rules: dict[int, UserRule] = {}
        # The gradients that have reached a hooked function's outputs, by the variable of its token.
        self.arriving: dict[int, Sequence[Traced]] = {}
        # The variables that get a gradient even if they depend on nothing that is differentiated.
        self.always_active: set[int] = set()
        # By the id of a loop or a branch with effects: that op, and a step that repeats its work without
        # them.
        self.replays: dict[int, tuple[Any, Step]] = {}
        # The `ControlRule` of a loop or a branch, by the id of its op and the outputs of its step.
        self.control_rules: dict[Any, Any] = {}
        # Whether gradients may carry marks. A pass that is only recorded to be transposed must stay linear.
        self.may_mark = True
        # What the rule in hand is to give for an element that no result has.
        self.unused = 0.0


def gradient_state() -> GradientState:
    return current_recorder().state(GradientState)


@contextlib.contextmanager
def marking(is_wanted: bool) -> Iterator[None]:
    """Inside, gradients carry marks only if that is wanted, both here and further out."""
    state = gradient_state()
    before, state.may_mark = state.may_mark, state.may_mark and is_wanted
    try:
        yield
    finally:
        state.may_mark = before
