"""The base of megaops's own Python ops, with what they can say besides `infer` and `forward`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from megaops._opdef import OpDef, PyOpBase
from megaops.core import Shape
from megaops.core.node import DType


class Operand(NamedTuple):
    shape: Shape
    dtype: DType
    # int, float or complex for a Python number.
    weak: type | None = None
    # None unless it is a constant.
    value: Any = None


class Conventions(NamedTuple):
    """The positions of the inputs that must be constants, and of those that are written back.

    The new contents of the latter are further outputs, after the op's own.
    """

    constants: tuple[int, ...] = ()
    written: tuple[int, ...] = ()


class InternalPythonOp(PyOpBase):
    # Its outputs are its inputs, so nothing is called and nothing is cut in two.
    _passes_through: ClassVar[bool] = False
    # Nothing that it holds can be changed, so it needs no snapshot.
    _never_changes: ClassVar[bool] = False
    # The attributes that hold functions to trace, rather than to call back.
    _traced_attributes: ClassVar[tuple[str, ...]] = ()
    # What messages call the function that gave the results.
    _forward_name: ClassVar[str] = "forward"

    def _describe_op(self) -> str:
        return type(self).__name__

    def _conventions(self, input_count: int) -> Conventions:
        return Conventions()

    def _output_count(self) -> int | None:
        """If that does not depend on the inputs."""
        return None

    def _for_one_use(self, values: Sequence[Any]) -> InternalPythonOp:
        """What `infer` is called on. `values` has None for each input that is not a constant."""
        return self

    def _forward_with(self, attributes: dict[str, Any], *arrays: Any) -> Any:
        """As `forward`, for a use on which inference has set these attributes."""
        raise NotImplementedError

    def _reads_values(self) -> bool:
        """Whether `infer` sees the values, so that equal types need not give equal outputs."""
        return False

    def _input_dtypes(self, operands: Sequence[Operand]) -> list[DType | None]:
        """What to cast each input to first, or None."""
        return [None] * len(operands)

    def _may_fold(self) -> bool:
        return False

    def _fold(self, specs: Sequence[Any], values: Sequence[Any]) -> tuple[Any, ...] | None:
        """The outputs, if they follow from the values that are known."""
        return None

    def _expand(self, variables: Sequence[Any]) -> list[Any] | None:
        """Records other steps in place of this op, if it stands for some."""
        return None

    def _holds_only_in(self, recorder: Any) -> bool:
        """Whether its gradient is code that holds the stand-ins of that trace."""
        return False

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        """As `backward`, but a gradient is None where there is none, and the result is not checked."""
        raise NotImplementedError


def conventions_of(op: PyOpBase, input_count: int) -> Conventions:
    return op._conventions(input_count) if isinstance(op, InternalPythonOp) else Conventions()


def passes_through(op: OpDef) -> bool:
    return isinstance(op, InternalPythonOp) and op._passes_through
