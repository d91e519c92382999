"""Pairs of steps whose derivative is finite where the chain rule would multiply zero by infinity."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import PythonArithmetic, TypeCvt, Ufunc, Where
from megaops.graph.subgraph import Step
from megaops.trace.array import Traced, wrap
from megaops.trace.recorder import current_recorder

_OVERFLOWING = (np.exp, np.exp2, np.expm1, np.sinh, np.cosh, np.power)
# An infinite operand never gives a finite result.
_KEEPING_INFINITY = frozenset(
    getattr(np, name)
    for name in "add subtract multiply negative positive square sqrt absolute log log1p".split()
)
_MAX_OVERFLOWS = 4


def _ufunc_of(step: Step | None) -> np.ufunc | None:
    return step.op.ufunc if step and type(step.op) in (Ufunc, PythonArithmetic) else None  # type: ignore[attr-defined]


def _by_magnitudes(
    op: Any, inputs: list[Traced], outputs: Any, gradients: list[Any], wanted: Any
) -> list[Any]:
    return [gradients[0] * (2 * np.conjugate(x)) for x in inputs]


def _by_radicand(op: Any, inputs: list[Traced], outputs: Any, gradients: list[Any], wanted: Any) -> list[Any]:
    return gradients


class Singularities:
    """Of the steps of one tape, which it must see in order."""

    def __init__(self) -> None:
        self._recorder, self._makers = current_recorder(), dict[int, Step]()
        # By a step's outputs, the rule to use in place of its op's.
        self.rules: dict[tuple[int, ...], Any] = {}
        # By variable, the results of exponentials that make it infinite if they overflow.
        self._overflows: dict[int, tuple[int, ...]] = {}

    def _number(self, variable: int) -> Any:
        value: Any = self._recorder.constants.get(variable)
        return None if np.ndim(value) else value

    def _is_square(self, step: Step) -> bool:
        ufunc, first, last = _ufunc_of(step), step.inputs[0], step.inputs[-1]
        return (
            ufunc is np.square
            or (ufunc is np.multiply and first == last)
            or (ufunc is np.power and self._number(last) == 2)
        )

    def _radicand(self, step: Step) -> tuple[int, ...]:
        """Of `where(root != 0, root, 0)`, as `norm` and `std` have it."""
        if type(step.op) is not Where or self._number(step.inputs[2]) != 0:
            return ()
        test, root = map(self._makers.get, step.inputs[:2])
        if test and root and (_ufunc_of(test), _ufunc_of(root)) == (np.not_equal, np.sqrt):
            if test.inputs[0] == step.inputs[1] and self._number(test.inputs[1]) == 0:
                return root.inputs
        return ()

    def note(self, step: Step) -> Step:
        """The step to differentiate. The square of a magnitude is smooth at 0, so it skips the magnitude."""
        if (ufunc := _ufunc_of(step)) is None and type(step.op) not in (Where, TypeCvt):
            return step
        (y, *_), is_square = step.outputs, self._is_square(step)
        self._makers[y] = step
        if ufunc in _OVERFLOWING and not (ufunc is np.power and self._number(step.inputs[1]) is not None):
            self._overflows[y] = (y,)
        elif ufunc in _KEEPING_INFINITY or type(step.op) is TypeCvt or is_square:
            if found := dict.fromkeys(n for x in step.inputs for n in self._overflows.get(x, ())):
                self._overflows[y] = (*found,)[-_MAX_OVERFLOWS:]
        if not is_square or (maker := self._makers.get(step.inputs[0])) is None:
            return step
        if _ufunc_of(maker) in (np.absolute, np.fabs, np.hypot):
            self.rules[step.outputs] = _by_magnitudes
            return step._replace(inputs=maker.inputs)
        if radicand := self._radicand(maker):
            self.rules[step.outputs] = _by_radicand
            return step._replace(inputs=radicand)
        return step

    def is_exponential(self, step: Step) -> bool:
        return self._overflows.get(step.outputs[0]) == step.outputs

    def unsaturated(self, step: Step) -> Sequence[Traced | None]:
        """For each operand, false where it has overflowed to no harm, as in `1 / (1 + exp(-x))` far out.

        The function as it is computed is flat there.
        """
        ufunc, masks = _ufunc_of(step), list[Any]([None] * len(step.inputs))
        if ufunc is None or ufunc in _KEEPING_INFINITY or self._is_square(step):
            return masks
        out: Any = wrap(self._recorder.variables[step.outputs[0]])
        for position, x in enumerate(step.inputs):
            if x in self._overflows and (ufunc is not np.divide or position == 1):
                sources: Any = [wrap(self._recorder.variables[n]) for n in self._overflows[x]]
                masks[position] = ~(functools.reduce(operator.or_, map(np.isinf, sources)) & np.isfinite(out))
        return masks
