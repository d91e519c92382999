"""What a Python op says that it will give for some inputs, and the call that holds it to that.

The op may change between calls. A program takes that in its stride, since whatever follows a callback is
compiled for the arrays that came back. A trace has built on the declaration, so it guards on `still_holds`.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops import _native
from megaops._opdef import PyOpBase
from megaops.core import Node, placeholder
from megaops.core.dims import none_as_open, open_as_none
from megaops.core.evaluate import Array
from megaops.core.node import DType
from megaops.graph.arrays import WEAK_TYPES
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph import describe_op, freeze_constant
from megaops.python_ops.base import InternalPythonOp, Operand, conventions_of
from megaops.python_ops.results import annotate, annotating, as_specs, checked_outputs
from megaops.python_ops.snapshot import Derived, Snapshot, same_values


def operand_of(x: Node, known: Array | None) -> Operand:
    if known is not None and known.dtype == object:
        known = None
    return Operand(x.shape, x.dtype, x.weak, x.weak(known) if x.weak and known is not None else known)


def constant_operand(value: Any) -> Operand:
    array = np.asarray(value)
    return Operand(array.shape, array.dtype, type(value) if type(value) in WEAK_TYPES else None, value)


def _converted(value: Any, dtype: DType | None) -> Any:
    return value if value is None or dtype is None else np.asarray(value, dtype)


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def attributes_set(op: PyOpBase, before: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in vars(op).items() if name not in before or before[name] is not x}


class Declaration(Derived):
    def __init__(self, op: PyOpBase, operands: Sequence[Operand]) -> None:
        self.op, self.operands, self.snapshot = op, operands, Snapshot()
        self.dtypes: list[DType | None] = [None] * len(operands)
        self.folded: tuple[Array, ...] | None = None
        self.may_fold = False
        who, values = f"{describe_op(op)}: infer", [_read_only(x.value) for x in operands]
        use = op._for_one_use(values) if isinstance(op, InternalPythonOp) else op
        before = {} if use is op else dict(vars(use))
        with annotating(op), self.snapshot.attributes_of_ops({id(use): op}):
            self._declare(use, operands, who)
        # What inference has set, which holds for these inputs alone.
        self.attributes = {} if use is op else attributes_set(use, before)
        if not (isinstance(op, InternalPythonOp) and op._never_changes):
            self.snapshot.start(contents=self.folded is not None)

    def _declare(self, op: PyOpBase, operands: Sequence[Operand], who: str) -> None:
        self.conventions = conventions_of(op, len(operands))
        if isinstance(op, InternalPythonOp):
            self.dtypes, self.may_fold = op._input_dtypes(operands), op._may_fold()
        # A Python number stays one only where there is an array for it to be weak beside.
        if all(x.weak for x in operands):
            self.dtypes = [dtype or x.dtype for x, dtype in zip(operands, self.dtypes, strict=True)]
        pairs = list(zip(operands, self.dtypes, strict=True))
        self.inputs = [InputSpec(open_as_none(x.shape), dtype or x.dtype) for x, dtype in pairs]
        if isinstance(op, InternalPythonOp) and self.may_fold:
            folded = op._fold(self.inputs, [_read_only(_converted(x.value, dtype)) for x, dtype in pairs])
            self.folded = None if folded is None else tuple(map(freeze_constant, folded))
        if self.folded is not None:
            self.outputs = tuple(map(InputSpec.from_numpy, self.folded))
        else:
            self.outputs = as_specs(op.infer(*self.inputs), who)

    def placeholders(self) -> list[Node]:
        """An output that is declared by an input's own spec shares that input's open lengths."""
        shapes = {id(spec): x.shape for spec, x in zip(self.inputs, self.operands, strict=True)}
        return [
            placeholder(shapes.get(id(spec)) or none_as_open(spec.shape), spec.dtype) for spec in self.outputs
        ]

    def derive_again(self) -> Declaration | None:
        now = Declaration(self.op, self.operands)
        same = (now.conventions, now.inputs, now.outputs) == (self.conventions, self.inputs, self.outputs)
        return (
            now
            if same and same_values((now.folded, now.attributes), (self.folded, self.attributes))
            else None
        )


class Invocation:
    """Runs an op on inputs of given types. `count` is how many outputs its graph has, if it is in one."""

    def __init__(self, declaration: Declaration, count: int | None) -> None:
        self._op, self._count = declaration.op, count
        self._adopt(declaration)

    def _adopt(self, declaration: Declaration) -> tuple[Declaration, _native.Callback]:
        found = len(declaration.outputs)
        if self._count not in (None, found):
            raise ValueError(
                f"{describe_op(self._op)} now has {found} outputs, but its graph has {self._count}"
            )
        expected = tuple((spec.dtype, spec.shape) for spec in declaration.outputs)
        op: Any = self._op
        if declaration.attributes:
            op = types.SimpleNamespace(forward=functools.partial(op._forward_with, declaration.attributes))
        self._current = current = declaration, _native.Callback(op, expected, self, self._count is None)
        return current

    def function(self) -> Callable[..., Any]:
        """What to call with the inputs. Usually that runs no bytecode but the op's own."""
        declaration, callback = self._current
        casts = any(dtype is not None for dtype in declaration.dtypes)
        return self._call if casts or declaration.snapshot or declaration.may_fold else callback

    def _call(self, *values: Any) -> tuple[Array, ...]:
        declaration, callback = self._current
        if not declaration.snapshot.holds():
            declaration, callback = self._adopt(Declaration(self._op, declaration.operands))
        folded = declaration.folded
        if declaration.may_fold and self._count is None:
            folded = Declaration(self._op, [*map(constant_operand, values)]).folded
        if folded is not None:
            return folded if self._count is not None else tuple(map(np.array, folded))
        return callback.run(tuple(map(_converted, values, declaration.dtypes)))

    def annotate(self, error: BaseException) -> None:
        annotate(error, self._op)

    def check(self, returned: Any) -> list[Array]:
        op, (declaration, _) = self._op, self._current
        who = f"{describe_op(op)}: {op._forward_name if isinstance(op, InternalPythonOp) else 'forward'}"
        try:
            return checked_outputs(returned, declaration.outputs, who)
        except (TypeError, ValueError):
            pass
        # `infer` may have read something that has changed, and that no snapshot covers.
        declaration, _ = self._adopt(Declaration(op, declaration.operands))
        return checked_outputs(returned, declaration.outputs, who)
