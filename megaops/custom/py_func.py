"""Calls a Python function from a graph, with another for its gradient."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import GetVarShape, apply
from megaops.core.dims import is_concrete, open_as_none
from megaops.custom.opaque import OpaqueGradient, check_callable, name_of
from megaops.graph.input_spec import InputSpec
from megaops.python_ops.base import Conventions, InternalPythonOp
from megaops.python_ops.results import as_specs, checked_array, counted
from megaops.trace.array import Traced, lengths_of


class PyFunc(InternalPythonOp):
    """`py_func` as an op. `out` is an InputSpec, a list of them or None.

    `skip` holds positions among the inputs and then the outputs, which `backward_func` does not get.
    """

    __module__ = "megaops.ops"
    _never_changes = True
    _forward_name = "func"

    def __init__(
        self,
        func: Callable[..., Any],
        out: InputSpec | Sequence[InputSpec] | None,
        backward_func: Callable[..., Any] | None = None,
        skip: Iterable[int] = (),
        *,
        scope: str = "",
    ) -> None:
        check_callable(func, "py_func: func")
        if backward_func is not None:
            check_callable(backward_func, "py_func: backward_func")
        self.forward, self.backward_func = func, backward_func  # type: ignore[method-assign]
        self._specs, self._skipped = as_specs(out, "py_func: out"), tuple(map(operator.index, skip))
        self.scope = scope

    def _output_count(self) -> int:
        return len(self._specs)

    def _conventions(self, input_count: int) -> Conventions:
        count = input_count + len(self._specs)
        if strays := [position for position in self._skipped if not 0 <= position < count]:
            raise ValueError(
                f"skip holds {strays[0]}, but there are {count} inputs and outputs, counted from 0"
            )
        return Conventions()

    def _describe_op(self) -> str:
        return f"py_func({name_of(self.forward)})"

    def __repr__(self) -> str:
        return self._describe_op()

    def infer(self, *specs: InputSpec) -> tuple[InputSpec, ...]:
        return self._specs

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> list[Any]:
        if self.backward_func is None:
            raise TypeError(
                f"cannot differentiate {self._describe_op()}: give it a backward_func, or put stop_gradient "
                "on its inputs"
            )
        kept = [x for position, x in enumerate([*inputs, *outputs]) if position not in self._skipped]
        operands = [*kept, *gradients]
        targets = {position: x for position, x in enumerate(inputs) if wanted[position]}
        # A skipped input is gone by then, so its open lengths are measured now.
        shapes = [GetVarShape()(x) for x in targets.values() if not is_concrete(lengths_of(x))]
        specs = {position: _spec_of(x) for position, x in targets.items()}
        op = PyFuncGradient(self, [x is not None for x in operands], [*map(specs.get, range(len(inputs)))])
        found = apply(op, *(x for x in operands if x is not None), *shapes)
        return [*map(dict(zip(targets, found, strict=True)).get, range(len(inputs)))]


class PyFuncWithGaps(PyFunc):
    """`func` gets None at the positions `gaps`, for which the op has no inputs."""

    def __init__(self, whole: PyFunc, gaps: Sequence[int]) -> None:
        self.func, self.backward_func, self.gaps = whole.forward, whole.backward_func, tuple(gaps)
        self._specs, self._skipped = whole._specs, whole._skipped

    def _describe_op(self) -> str:
        return f"py_func({name_of(self.func)})"

    def _with_gaps(self, items: Sequence[Any]) -> list[Any]:
        remaining = iter(items)
        return [None if n in self.gaps else next(remaining) for n in range(len(items) + len(self.gaps))]

    def _conventions(self, input_count: int) -> Conventions:
        return super()._conventions(input_count + len(self.gaps))

    def forward(self, *arrays: Any) -> Any:
        return self.func(*self._with_gaps(arrays))

    def _pull(self, inputs: Any, outputs: Any, gradients: Any, wanted: Sequence[bool]) -> list[Any]:
        found = PyFunc._pull(self, self._with_gaps(inputs), outputs, gradients, self._with_gaps(wanted))
        return [gradient for position, gradient in enumerate(found) if position not in self.gaps]


def _spec_of(x: Traced) -> InputSpec:
    return InputSpec(open_as_none(lengths_of(x)), x.dtype)


class PyFuncGradient(OpaqueGradient):
    """`present` says which of the function's arguments are not None, and `specs` which gradients to keep."""

    def __init__(self, source: PyFunc, present: Sequence[bool], specs: Sequence[InputSpec | None]) -> None:
        self.function: Any = source.backward_func
        self.label = f"the backward_func of {source._describe_op()}"
        self.present, self.specs = tuple(present), tuple(specs)

    def _describe_op(self) -> str:
        return self.label

    def infer(self, *specs: InputSpec) -> list[InputSpec]:
        return [spec for spec in self.specs if spec is not None]

    def forward(self, *arrays: Any) -> tuple[Any, ...]:
        remaining = iter(arrays)
        returned = self.function(*[next(remaining) if present else None for present in self.present])
        if returned is None:
            returned = [None] * len(self.specs)
        results = []
        for position, gradient in enumerate(counted(returned, len(self.specs), self.label, "gradient")):
            if (spec := self.specs[position]) is not None:
                spec = InputSpec(next(remaining), spec.dtype) if None in spec.shape else spec
                if gradient is None:
                    gradient = np.zeros(spec.shape, spec.dtype)  # type: ignore[arg-type]
                results.append(
                    checked_array(gradient, spec, f"{self.label}: the gradient of input {position}")
                )
        return tuple(results)


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: InputSpec | Sequence[InputSpec] | None,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Calls `func(*x)` on real, read-only arrays, once for each call of the graph and in program order.

    `x` is a value, a list of them or None; a None in the list is passed on. `out` is an InputSpec, a list of
    them or None, and the result has the same form.

    `backward_func` gets the inputs, the outputs, and then each output's gradient or None. It returns a
    gradient or None for each input. The members of `x` and `out` in `skip_vars_in_backward_input` are left
    out of its arguments, and are not kept for it.
    """
    inputs, specs = _as_list(x), as_specs(out, "py_func: out")
    if not inputs and not specs:
        raise ValueError("py_func: x and out cannot both be empty")
    members, skipped = [*inputs, *specs], []
    for index, named in enumerate(_as_list(skip_vars_in_backward_input)):
        positions = [position for position, member in enumerate(members) if member is named]
        if not positions:
            raise ValueError(
                f"py_func: item {index} of skip_vars_in_backward_input is not a member of x or out"
            )
        skipped += positions
    op = PyFunc(func, specs, backward_func, skipped)
    if gaps := [position for position, item in enumerate(inputs) if item is None]:
        op = PyFuncWithGaps(op, gaps)
    results = apply(op, *(item for item in inputs if item is not None))
    return list(results) if isinstance(out, (list, tuple)) else results[0] if results else None
