"""Functions that bring their own backward half.

The forward half is traced in line. Its results then pass through a `CustomGradient` step, which also reads
the arguments, and whose rule traces the backward half.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from megaops._opdef import CustomGradient, StopGradient
from megaops.autodiff.backward import differentiating
from megaops.autodiff.cotangents import zeros_like
from megaops.autodiff.evaluation import check_argnums, positions_of, stand_in_for, watched_copy
from megaops.autodiff.linearity import is_linear
from megaops.autodiff.nesting import Nesting, float_leaves, holds_floats, refill
from megaops.trace.array import Traced, variable_of, wrap
from megaops.trace.recorder import active_recorder, current_recorder
from megaops.trace.stopping import as_it_is_now
from megaops.trace.trees import leaves


def _snapshot(tree: Any) -> Any:
    return refill(tree, map(as_it_is_now, leaves(tree)))


class _Rule:
    """For a `CustomGradient` step. Its inputs are the results, the arguments, and whatever else was read."""

    def __init__(self, name: str, bwd: Any, leading: Any, arguments: Nesting, results: Nesting) -> None:
        self.name, self.is_linear = name, True
        self._bwd, self._leading, self._arguments, self._results = bwd, leading, arguments, results

    def __call__(
        self, op: Any, inputs: list[Traced], outputs: list[Traced], gradients: list[Any], wanted: list[bool]
    ) -> list[Any]:
        others = wanted[len(outputs) + sum(map(bool, self._arguments.types)) :]
        if any(others):
            raise TypeError(
                f"{self.name} uses a differentiated value that is not one of its arguments; pass it in"
            )
        recorder = current_recorder()
        given = [zeros_like(y) if g is None else g for y, g in zip(outputs, gradients, strict=True)]
        start = len(recorder.steps)
        # The backward half may write to what it gets, and may be traced again.
        found = self._bwd(*_snapshot(self._leading), self._results.fill(map(as_it_is_now, given)))
        if not isinstance(found, (tuple, list)):
            raise TypeError(
                f"the backward half of {self.name} must return a tuple, with a gradient for each argument"
            )
        own = self._arguments.flatten(found, f"the gradients from {self.name}")
        own = [g if g is None else wrap(variable_of(g)) for g in own]
        self.is_linear = is_linear(recorder.steps[start:], given)
        return [*[None] * len(outputs), *own, *[None] * len(others)]


def _read_only_copy(leaf: Any) -> Any:
    if type(leaf) is not Traced or not holds_floats(leaf):
        return leaf
    copy = watched_copy(leaf)
    copy._memory.refusal_to_write = "a custom_vjp function cannot write to its arguments; write to a copy"
    return copy


class custom_vjp:
    """Gives `fun` the gradient that `defvjp` defines. Both halves are traced, and fuse with their neighbours.

    The arguments at `nondiff_argnums` get no gradient, and are passed to the backward half first.
    """

    __module__ = "megaops"

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        if not callable(fun):
            raise TypeError(f"custom_vjp takes a function, not {type(fun).__name__}")
        functools.update_wrapper(self, fun, updated=())
        self._name = f"the custom_vjp function {getattr(fun, '__name__', fun)!r}"
        self._nondiff = check_argnums(nondiff_argnums)
        self._functions, self._made_in = [fun], active_recorder()

    def __reduce__(self) -> Any:
        """By name if it has taken the place of `fun`, which pickle can then no longer find."""
        fun = self._functions[0]
        name = getattr(fun, "__qualname__", "")
        if getattr(fun, "__globals__", {}).get(name) is self:
            return name
        return custom_vjp, (fun, self._nondiff), {"_functions": self._functions}

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns `(results, residuals)`. `bwd(residuals, gradients)` returns a tuple with a
        gradient, or None, for each argument.
        """
        if not (callable(fwd) and callable(bwd)):
            raise TypeError("defvjp takes two functions, the forward half and the backward half")
        self._functions[1:] = [fwd, bwd]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recorder = active_recorder()
        if recorder is None:
            return self._functions[0](*args, **kwargs)
        fun, *halves = stand_in_for(self._functions, self._made_in)
        if not halves:
            raise TypeError(f"{self._name} has no gradient yet: call its defvjp first")
        bound = inspect.signature(self._functions[0]).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(f"{self._name} cannot have keyword-only parameters")
        fwd, bwd = halves
        if not recorder.differentiating:
            return self._record(lambda *args: (fun(*args), None), bwd, bound.args)
        # The forward half serves one order, so it may call this function again for the orders that remain.
        with differentiating(-1):
            return self._record(fwd, bwd, bound.args)

    def _record(self, fwd: Any, bwd: Any, args: Sequence[Any]) -> Any:
        recorder = current_recorder()
        fixed = sorted(positions_of(self._nondiff, len(args)))
        primals = tuple(arg for position, arg in enumerate(args) if position not in fixed)
        sources = [variable_of(x) for x in float_leaves(primals)]
        first_own = len(recorder.variables)
        passed = [
            arg if position in fixed else refill(arg, map(_read_only_copy, leaves(arg)))
            for position, arg in enumerate(args)
        ]
        start = len(recorder.steps)
        returned = fwd(*passed)
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError(f"the forward half of {self._name} must return a pair: results and residuals")
        value, residuals = returned
        results = [variable_of(y) for y in float_leaves(value)]
        if not results:
            return value

        read = {y.number for y in results}.union(*(step.inputs for step in recorder.steps[start:]))
        captured = [recorder.variables[number] for number in sorted(read) if number < first_own]
        leading = _snapshot((*(args[position] for position in fixed), residuals))
        op = CustomGradient(len(results))
        recorder.custom_rules[id(op)] = _Rule(self._name, bwd, leading, Nesting(primals), Nesting(value))
        stopped = [recorder.emit(StopGradient(), [y])[0] for y in results]
        marked = iter(recorder.emit(op, [*stopped, *sources, *captured]))
        return refill(value, [wrap(next(marked)) if holds_floats(leaf) else leaf for leaf in leaves(value)])
