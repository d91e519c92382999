"""Functions that bring their own backward half.

The forward half is traced in line. Its results then pass through a `CustomGradient` step, which also reads
the arguments, and whose rule traces the backward half. Where nothing is being differentiated, the function
itself is traced instead, and the forward half is only speculated, for `to_graph` to make a graph of.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops._opdef import CustomGradient, OpDef, StopGradient
from megaops.autodiff.backward import differentiating
from megaops.autodiff.cotangents import zeros_like
from megaops.autodiff.forward_pass import check_argnums, differentiated_copy, positions_of
from megaops.autodiff.nesting import Nesting, float_leaves, holds_floats, refill
from megaops.autodiff.state import gradient_state
from megaops.autodiff.user_rules.linearity import is_linear
from megaops.autodiff.user_rules.speculate import (
    current_speculation,
    holds_iterators,
    leaving_alone,
    may_speculate,
    speculate,
)
from megaops.autodiff.user_rules.to_graph import finish_rules, refuse_captured
from megaops.graph.slicing import free_variables
from megaops.graph.subgraph import Step
from megaops.python_versions import signature_of
from megaops.static.pickling import Decorator
from megaops.static.transformed import stand_in_for
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, variable_of, wrap
from megaops.trace.copies import as_it_is_now
from megaops.trace.recorder import current_recorder
from megaops.trace.scopes import Variable
from megaops.trace.trees import leaves


def _snapshot(tree: Any) -> Any:
    return refill(tree, map(as_it_is_now, leaves(tree)))


def _same_leaves(first: Sequence[Any], second: Sequence[Any]) -> bool:
    ours, theirs = leaves(first), leaves(second)
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))


class _Pass(NamedTuple):
    """One run of the function or of its forward half."""

    value: Any
    results: list[Variable]
    # What the backward half takes before the gradients.
    leading: Any
    # What it read besides its arguments.
    captured: list[Variable]


class _Rule:
    """For a `CustomGradient` step. Its inputs are the results, the arguments, and whatever else was read."""

    def __init__(
        self, op: CustomGradient, name: str, bwd: Any, leading: Any, arguments: Nesting, results: Nesting
    ) -> None:
        self.op, self.name, self.is_linear, self.leading = op, name, True, leading
        self._bwd, self._arguments, self._results = bwd, arguments, results
        self.first_captured = op.count + sum(map(bool, arguments.types))
        # The speculated steps that make the residuals, or None if there are no residuals to be had.
        self.forward_steps: list[Step] | None = None

    def __call__(
        self, op: Any, inputs: list[Traced], outputs: list[Traced], gradients: list[Any], wanted: list[bool]
    ) -> list[Any]:
        others = wanted[self.first_captured :]
        refuse_captured(self.name, others)
        recorder = current_recorder()
        given = [zeros_like(y) if g is None else g for y, g in zip(outputs, gradients, strict=True)]
        start = recorder.bookmark()
        # The backward half may write to what it gets, and may be traced again.
        found = self._bwd(*_snapshot(self.leading), self._results.fill(map(as_it_is_now, given)))
        if not isinstance(found, (tuple, list)):
            raise TypeError(
                f"the backward half of {self.name} must return a tuple, with a gradient for each argument"
            )
        own = self._arguments.flatten(found, f"the gradients from {self.name}")
        own = [g if g is None else wrap(variable_of(g)) for g in own]
        self.is_linear &= is_linear(start, given, own)
        return [*[None] * len(outputs), *own, *[None] * len(others)]


def _read_only_copy(leaf: Any) -> Any:
    if type(leaf) is not Traced or not holds_floats(leaf):
        return leaf
    copy = differentiated_copy(leaf)
    copy._storage.refusal_to_write = "a custom_vjp function cannot write to its arguments; write to a copy"
    return copy


class custom_vjp(Decorator):
    """Gives `fn` the gradient that `defvjp` defines. Both halves are traced, and fuse with their neighbours.

    The arguments at `nondiff_argnums` get no gradient, and are passed to the backward half first.
    """

    __module__ = "megaops"

    def __init__(self, fn: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        if not callable(fn):
            raise TypeError(f"custom_vjp takes a function, not {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self._name = f"the custom_vjp function {getattr(fn, '__name__', fn)!r}"
        self._nondiff = check_argnums(nondiff_argnums)
        self._functions, self._made_in = [fn], active_recorder()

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
        fn, *halves = stand_in_for(self._functions, self._made_in)
        if not halves:
            raise TypeError(f"{self._name} has no gradient yet: call its defvjp first")
        args = self._by_position(args, kwargs)
        fwd, bwd = halves
        if current_recorder().gradient_orders:
            # The forward half serves one order, so it may call this function again for those that remain.
            with differentiating(-1):
                return self._marked(bwd, args, self._run(fwd, args))
        if (speculation := current_speculation()) is not None and speculation.call is not None:
            functions, passed, value = speculation.call
            if functions is self._functions and _same_leaves(passed, args):
                return _snapshot(value)
        return self._marked(bwd, args, self._run(lambda *args: (fn(*args), None), args), fwd)

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The halves get defaults too, except those of a ufunc or an op, which are options and not inputs."""
        fn = self._functions[0]
        if not isinstance(fn, (np.ufunc, OpDef)):
            try:
                signature = signature_of(fn)
            except ValueError:
                signature = inspect.signature(lambda *args, **kwargs: None)
            bound = signature.bind(*args, **kwargs)
            passed = set(kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {name: x for name, x in bound.kwargs.items() if name in passed}
        if kwargs:
            raise TypeError(f"{self._name} cannot take the keyword-only argument {min(kwargs)!r}")
        return args

    def _run(self, fwd: Any, args: Sequence[Any], known_value: Any = None) -> _Pass:
        """In a speculation, a call of this function on the same arguments gives `known_value`."""
        recorder, fixed = current_recorder(), positions_of(self._nondiff, len(args))
        first = recorder.bookmark()
        passed = [
            arg if position in fixed else refill(arg, map(_read_only_copy, leaves(arg)))
            for position, arg in enumerate(args)
        ]
        if known_value is not None and (speculation := current_speculation()) is not None:
            speculation.call = self._functions, passed, known_value
        copying, start = recorder.since(first), recorder.bookmark()
        returned = fwd(*passed)
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError(f"the forward half of {self._name} must return a pair: results and residuals")
        value, residuals = returned
        results = [variable_of(y) for y in float_leaves(value)]
        read = set(free_variables(recorder.since(start), [y.number for y in results]))
        read = read.difference(*(step.outputs for step in copying))
        captured = [recorder.variables[n] for n in sorted(read) if n not in recorder.constants]
        leading = _snapshot((*(args[position] for position in sorted(fixed)), residuals))
        return _Pass(value, results, leading, captured)

    def _marked(self, bwd: Any, args: Sequence[Any], found: _Pass, fwd: Any = None) -> Any:
        """The results, behind their step. `fwd` is given if it has not run, so there are no residuals yet."""
        if not found.results:
            return found.value
        recorder, fixed = current_recorder(), positions_of(self._nondiff, len(args))
        primals = tuple(arg for position, arg in enumerate(args) if position not in fixed)
        sources = [variable_of(x) for x in float_leaves(primals)]
        op = CustomGradient(len(found.results))
        rule = _Rule(op, self._name, bwd, found.leading, Nesting(primals), Nesting(found.value))
        gradient_state().user_rules[id(op)] = rule
        recorder.add_finisher(finish_rules)
        stopped = [recorder.emit(StopGradient(), [y])[0] for y in found.results]
        marked = iter(recorder.emit(op, [*stopped, *sources, *found.captured]))
        value = refill(
            found.value, [wrap(next(marked)) if holds_floats(y) else y for y in leaves(found.value)]
        )
        if fwd is None:
            rule.forward_steps = []
        elif may_speculate() and not holds_iterators(fwd, args):
            with leaving_alone(fwd, args), speculate() as forward:
                rule.leading = self._run(fwd, args, value).leading
            rule.forward_steps = forward.steps
        return value
