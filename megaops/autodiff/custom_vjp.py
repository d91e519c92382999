"""Functions that bring their own backward half."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from megaops._opdef import CustomGradient, StopGradient
from megaops.autodiff.backward import fresh_variable, is_differentiable
from megaops.autodiff.cotangents import zeros_like
from megaops.autodiff.evaluation import as_traced, is_numeric, matching, refill
from megaops.trace.array import Memory, Traced, variable_of, wrap
from megaops.trace.recorder import Recorder, active_recorder
from megaops.trace.trees import leaves, map_leaves


def _floats(tree: Any) -> list[Traced | None]:
    found = (as_traced(leaf) if is_numeric(leaf) else None for leaf in leaves(tree))
    return [wrap(variable_of(x)) if x is not None and is_differentiable(x) else None for x in found]


def _own_copy(leaf: Any) -> Any:
    if type(leaf) is not Traced or not is_differentiable(leaf):
        return leaf
    copy = Traced(Memory(fresh_variable(leaf)), leaf._kind, leaf._layout)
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
        self._nondiff = tuple(nondiff_argnums)
        self._halves = [fun]

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns `(results, residuals)`. `bwd(residuals, gradients)` returns a tuple with a
        gradient, or None, for each argument.
        """
        if not (callable(fwd) and callable(bwd)):
            raise TypeError("defvjp takes two functions, the forward half and the backward half")
        self._halves[1:] = [fwd, bwd]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recorder = active_recorder()
        if recorder is None:
            return self._halves[0](*args, **kwargs)
        fun, *halves = recorder.outside.adopt(self._halves)
        if not halves:
            raise TypeError(
                f"the custom_vjp function {self._name} has no gradient yet: call its defvjp first"
            )
        bound = inspect.signature(self._halves[0]).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(f"the custom_vjp function {self._name} cannot have keyword-only parameters")
        fwd, bwd = halves
        return self._record(
            recorder, fwd if recorder.differentiating else lambda *a: (fun(*a), None), bwd, bound.args
        )

    @property
    def _name(self) -> str:
        return repr(getattr(self, "__name__", self._halves[0]))

    def _record(self, recorder: Recorder, fwd: Any, bwd: Any, args: Sequence[Any]) -> Any:
        fixed = [args[position] for position in self._nondiff]
        primals = tuple(arg for position, arg in enumerate(args) if position not in self._nondiff)
        inputs, first_own = _floats(primals), len(recorder.variables)
        copies = [arg if i in self._nondiff else map_leaves(_own_copy, arg) for i, arg in enumerate(args)]
        start = len(recorder.steps)
        returned = fwd(*copies)
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError(
                f"the forward half of {self._name} must return a pair: its results and the residuals"
            )
        value, residuals = returned
        residuals = map_leaves(
            lambda x: Traced(Memory(variable_of(x)), x._kind) if type(x) is Traced else x, residuals
        )
        outputs = _floats(value)
        results = [variable_of(y) for y in outputs if y is not None]
        if not results:
            return value
        read = {number for step in recorder.steps[start:] for number in step.inputs}.union(
            y.number for y in results
        )
        captured = [recorder.variables[number] for number in sorted(read) if number < first_own]
        sources = [variable_of(x) for x in inputs if x is not None]

        def rule(
            op: Any, _inputs: Any, given: list[Traced], gradients: list[Any], wanted: list[bool]
        ) -> list[Any]:
            if any(wanted[len(results) + len(sources) :]):
                raise TypeError(
                    f"{self._name} uses a differentiated value that is not one of its arguments; pass it in"
                )
            filled = iter([zeros_like(y) if g is None else g for y, g in zip(given, gradients, strict=True)])
            found = bwd(
                *fixed, residuals, refill(value, (None if y is None else next(filled) for y in outputs))
            )
            if not isinstance(found, (tuple, list)) or len(found) != len(primals):
                raise TypeError(
                    f"the backward half of {self._name} must return a tuple of {len(primals)} gradients"
                )
            whole = tuple(
                map_leaves(lambda _: None, x) if g is None else g for x, g in zip(primals, found, strict=True)
            )
            checked = matching(whole, primals, inputs, f"gradients from {self._name}")
            own = [g for g, x in zip(checked, inputs, strict=True) if x is not None]
            return [*[None] * len(results), *own, *[None] * len(captured)]

        op = CustomGradient(len(results))
        recorder.custom_rules[id(op)] = rule
        stopped = [recorder.emit(StopGradient(), [y])[0] for y in results]
        marked = iter(recorder.emit(op, [*stopped, *sources, *captured]))
        return refill(
            value,
            (
                leaf if y is None else wrap(next(marked))
                for leaf, y in zip(leaves(value), outputs, strict=True)
            ),
        )
