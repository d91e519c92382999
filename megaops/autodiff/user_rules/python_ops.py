"""The gradient of an op written in Python, which comes from tracing its `backward`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megaops._opdef import PyOpBase
from megaops.autodiff.cotangents import zeros_like
from megaops.autodiff.nesting import type_of
from megaops.autodiff.user_rules.linearity import is_linear
from megaops.graph.subgraph import describe_op
from megaops.python_ops.base import InternalPythonOp
from megaops.python_ops.results import annotating, check_type, counted
from megaops.trace.array import Traced, cast, variable_of, wrap
from megaops.trace.recorder import current_recorder


def zero_filled(gradients: Sequence[Any], values: Sequence[Traced]) -> tuple[Traced, ...]:
    """Arrays of their own, since the user's function may write to them."""
    return tuple(
        zeros_like(x) if gradient is None else wrap(variable_of(gradient))
        for gradient, x in zip(gradients, values, strict=True)
    )


def checked_gradients(returned: Any, inputs: Sequence[Traced], who: str) -> list[Traced | None]:
    gradients = counted(returned, len(inputs), who, "gradient")
    return [
        _checked(gradient, x, f"{who}: the gradient of input {position}")
        for position, (gradient, x) in enumerate(zip(gradients, inputs, strict=True))
    ]


def _checked(gradient: Any, x: Traced, subject: str) -> Traced | None:
    wanted, found = type_of(x), type_of(gradient)
    assert wanted is not None
    if gradient is None or wanted.dtype.kind not in "fc":
        return None
    if found is None:
        raise TypeError(f"{subject} must be an array or None, not {gradient.__class__.__name__}")
    converts = (found.weak or wanted.weak) and found.dtype.kind != "c"
    # A Python number was broadcast by whatever it met, so its gradient is summed afterwards.
    shape = wanted.shape if wanted.weak else found.shape
    check_type(shape, wanted.dtype if converts else found.dtype, wanted, subject)
    return cast(wrap(variable_of(gradient)), wanted.dtype)


class PythonRule:
    def __init__(self, op: PyOpBase) -> None:
        # Rules are found by their op's id, which must not pass to another op.
        self.op, self.name, self.is_linear = op, describe_op(op), True

    def __call__(
        self,
        op: PyOpBase,
        inputs: list[Traced],
        outputs: list[Traced],
        gradients: list[Any],
        wanted: list[bool],
    ) -> list[Any]:
        recorder = current_recorder()
        # Through its stand-in, whatever the gradient reads from the op is guarded.
        stand_in: Any = recorder.environment.wrap_constant(op)
        start = recorder.bookmark()
        with annotating(op):
            if isinstance(op, InternalPythonOp):
                found = list(stand_in._pull(inputs, outputs, gradients, wanted))
            elif getattr(stand_in, "backward", None) is None:
                raise TypeError(
                    f"cannot differentiate {self.name}: define its backward(self, inputs, outputs, grads), "
                    "or put stop_gradient on its inputs"
                )
            else:
                given = (zero_filled(values, values) for values in (inputs, outputs))
                returned = stand_in.backward(*given, zero_filled(gradients, outputs))
                found = checked_gradients(returned, inputs, f"{self.name}: backward")
        self.is_linear &= is_linear(start, gradients, found)
        return found
