"""The backward pass: one loop over steps in reverse, which records the steps of their gradients.

Rules are written with ordinary ops, so what this records can be differentiated again. Forward mode is
the same pass applied twice: a backward pass is linear in its incoming gradient, so the gradient with
respect to that is the forward derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import Elemwise, Identity, PythonArithmetic, StopGradient, TypeCvt, Ufunc, Where
from megaops.autodiff.cotangents import Masked, dense, fitted, total, zeros_like
from megaops.autodiff.rules import find_rule
from megaops.graph.subgraph import Step, describe_op
from megaops.trace.array import Traced, variable_of, wrap
from megaops.trace.recorder import Recorder, Variable, current_recorder

# A mask from `where` is carried back through these.
_ELEMENTWISE = (Ufunc, Elemwise, PythonArithmetic, TypeCvt, Identity, Where)


def is_differentiable(x: Traced | Variable) -> bool:
    return (x.node if type(x) is Variable else x).dtype.kind == "f"  # type: ignore[union-attr]


def _fail(step: Step, reason: str) -> TypeError:
    place = " at {}:{}".format(*step.source) if step.source else ""
    return TypeError(f"cannot differentiate {describe_op(step.op)}{place}: {reason}")


class Tape:
    """The steps recorded from `start` until now, as a function of `sources`."""

    def __init__(self, start: int, sources: Sequence[Variable]) -> None:
        self.recorder: Recorder = current_recorder()
        self.sources = sources
        variables = self.recorder.variables
        self.active = active = {source.number for source in sources}
        self.steps = []
        for step in self.recorder.steps[start:]:
            if type(step.op) is not StopGradient and not active.isdisjoint(step.inputs):
                self.steps.append(step)
                active.update(number for number in step.outputs if variables[number].node.dtype.kind in "fc")

    def _value(self, number: int) -> Traced:
        return wrap(self.recorder.variables[number])

    def pull(self, outputs: Sequence[Variable], gradients: Sequence[Any]) -> list[Traced]:
        """The gradient of each source, given those of `outputs`, of which some may be None."""
        parts: dict[int, list[Any]] = {}
        for output, gradient in zip(outputs, gradients, strict=True):
            if gradient is not None and output.number in self.active:
                parts.setdefault(output.number, []).append(fitted(gradient, wrap(output)))
        for step in reversed(self.steps):
            if any(number in parts for number in step.outputs):
                with self.recorder.attributed_to(step):
                    self._pull_step(step, parts)
        found = []
        for source in self.sources:
            x = wrap(source)
            found.append(dense(total(parts[source.number], x)) if source.number in parts else zeros_like(x))
        return found

    def _pull_step(self, step: Step, parts: dict[int, list[Any]]) -> None:
        inputs, outputs = [*map(self._value, step.inputs)], [*map(self._value, step.outputs)]
        wanted = [number in self.active for number in step.inputs]
        if any(x.dtype.kind == "c" for x in inputs + outputs):
            raise _fail(step, "there are no rules for complex numbers")
        rule = self.recorder.custom_rules.get(id(step.op)) or find_rule(step.op)
        if isinstance(rule, str):
            raise _fail(step, rule)
        arriving = [
            total(parts.pop(n), y) if n in parts else None for n, y in zip(step.outputs, outputs, strict=True)
        ]
        mask = None
        if len(arriving) == 1 and type(arriving[0]) is Masked and isinstance(step.op, _ELEMENTWISE):
            arriving[0], mask = arriving[0]
        gradients = rule(step.op, inputs, outputs, [g if g is None else dense(g) for g in arriving], wanted)
        for number, x, gradient, is_wanted in zip(step.inputs, inputs, gradients, wanted, strict=True):
            if is_wanted and gradient is not None:
                if mask is not None:
                    own = type(gradient) is Masked
                    gradient = Masked(gradient.value, gradient.mask & mask) if own else Masked(gradient, mask)
                parts.setdefault(number, []).append(fitted(gradient, x))

    def linearized(self, outputs: Sequence[Variable]) -> Callable[[Sequence[Any]], list[Traced]]:
        """The function from the tangents of the sources to those of `outputs`."""
        probes = [fresh_variable(zeros_like(wrap(output))) for output in outputs]
        start = len(self.recorder.steps)
        pulled = [variable_of(gradient) for gradient in self.pull(outputs, [wrap(probe) for probe in probes])]
        transposed = Tape(start, probes)
        return lambda tangents: transposed.pull(pulled, tangents)


def fresh_variable(x: Any) -> Variable:
    """The same value as a variable of its own, so that other uses of `x` are not differentiated."""
    variable = variable_of(x)
    op = PythonArithmetic(np.positive) if variable.node.weak else Identity()
    return current_recorder().emit(op, [variable])[0]
