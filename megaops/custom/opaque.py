"""The base of the ops that run the user's part of a backward pass on real arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from megaops.python_ops.base import InternalPythonOp


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def check_callable(function: Any, what: str) -> None:
    if not callable(function):
        raise TypeError(f"{what} must be callable, not {function.__class__.__name__}")


class OpaqueGradient(InternalPythonOp):
    _never_changes = True

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> NoReturn:
        raise TypeError(
            f"cannot differentiate {self._describe_op()} a second time, as it runs on real arrays; write the "
            "gradient as the backward of a PyOpBase, a bprop or an InsertGradientOf, which are traced"
        )
