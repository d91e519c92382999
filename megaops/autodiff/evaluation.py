"""Calls a function inside a trace, and keeps the tape from some of its arguments to its results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from megaops.autodiff.backward import Tape, fresh_variable, is_differentiable
from megaops.core import unify
from megaops.graph.arrays import WEAK_TYPES
from megaops.trace.array import (
    Memory,
    Traced,
    assign,
    cast,
    is_python_number,
    lengths_of,
    lift,
    variable_of,
    wrap,
)
from megaops.trace.recorder import Variable, current_recorder
from megaops.trace.trees import leaves, leaves_with_paths, map_leaves


def is_numeric(value: Any) -> bool:
    return type(value) is Traced or isinstance(value, (np.ndarray, np.number, np.bool_, *WEAK_TYPES))


def as_traced(value: Any) -> Traced:
    return value if type(value) is Traced else wrap(variable_of(value))


def refill(tree: Any, values: Iterable[Any]) -> Any:
    """A tree like `tree` with these leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


def check_argnums(argnums: Any) -> int | tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, argnums)) if isinstance(argnums, (tuple, list, range)) else None
        return operator.index(argnums) if numbers is None else numbers
    except TypeError:
        raise TypeError(f"argnums must be an int or a sequence of ints, not {argnums!r}") from None


def _positions(argnums: int | tuple[int, ...], count: int) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= number < count for number in numbers):
        raise TypeError(
            f"argnums={argnums} needs more positional arguments than the {count} that were passed"
        )
    if len({number % count for number in numbers}) < len(numbers):
        raise ValueError(f"argnums={argnums} names an argument twice")
    return [number % count for number in numbers]


def matching(given: Any, tree: Any, like: Sequence[Any], what: str) -> list[Traced | None]:
    """The leaves of `given`, which must be nested as `tree` is, and typed as `like` where that has floats."""
    found = dict(leaves_with_paths(given))
    paths = [path for path, _ in leaves_with_paths(tree)]
    if found.keys() != set(paths):
        raise TypeError(
            f"the {what} must be nested as their values are: expected leaves at {paths}, not {list(found)}"
        )
    checked: list[Traced | None] = []
    for path, x in zip(paths, like, strict=True):
        if x is None or found[path] is None:
            checked.append(None)
            continue
        value, name = as_traced(found[path]), f"the {what}{''.join(f'[{key!r}]' for key in path)}"
        if unify(lengths_of(value), lengths_of(x)) is None:
            raise ValueError(f"{name} must have shape {lengths_of(x)}, not {lengths_of(value)}")
        if value.dtype != x.dtype and not (is_python_number(value) or is_python_number(x)):
            raise TypeError(f"{name} must be {x.dtype}, not {value.dtype}")
        checked.append(cast(value, x.dtype))
    return checked


class Evaluation:
    """`primals` are the chosen arguments, nested as `argnums` is. `inputs` and `outputs` have an entry for
    each leaf of those and of `value`, which is None unless it holds floats.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: int | tuple[int, ...],
        has_aux: bool = False,
        allow_integers: bool = False,
    ) -> None:
        recorder = current_recorder()
        self.inputs: list[Traced | None] = []
        self._copies: list[tuple[Any, Traced]] = []
        args, positions = list(args), _positions(argnums, len(args))
        for position in positions:
            args[position] = map_leaves(
                lambda leaf, position=position: self._watch(leaf, position, allow_integers), args[position]
            )
        self.primals = args[positions[0]] if isinstance(argnums, int) else tuple(args[i] for i in positions)
        start = len(recorder.steps)
        recorder.differentiating += 1
        try:
            self.value = recorder.outside.adopt(function)(*args, **kwargs)
        finally:
            recorder.differentiating -= 1
        self.aux = None
        if has_aux:
            if not isinstance(self.value, (tuple, list)) or len(self.value) != 2:
                raise TypeError(
                    "with has_aux=True, the function must return a pair: its value and the extra data"
                )
            self.value, self.aux = self.value
        self.outputs = [self._result(leaf) for leaf in leaves(self.value)]
        self.tape = Tape(start, _variables(self.inputs))
        for original, watched in self._copies:
            if watched._memory.written:
                assign(lift(original), watched)

    def _watch(self, leaf: Any, position: int, allow_integers: bool) -> Any:
        x = as_traced(leaf) if is_numeric(leaf) else None
        if x is None or not is_differentiable(x):
            if leaf is not None and (x is None or x.dtype.kind == "c" or not allow_integers):
                found = type(leaf).__name__ if x is None else x.dtype
                raise TypeError(
                    f"argument {position} must hold real floating-point values to be differentiated, not {found}"
                )
            self.inputs.append(None)
            return leaf
        variable = fresh_variable(x)
        self.inputs.append(wrap(variable))
        self._copies.append((leaf, Traced(Memory(variable), x._kind, x._layout)))
        return self._copies[-1][1]

    @staticmethod
    def _result(leaf: Any) -> Traced | None:
        if not is_numeric(leaf):
            return None
        y = wrap(variable_of(leaf))
        if y.dtype.kind == "c":
            raise TypeError(f"the function must return real values to be differentiated, not {y.dtype}")
        return y if is_differentiable(y) else None

    def pull(self, gradients: Sequence[Any]) -> list[Traced | None]:
        """From a gradient or None for each of `outputs`, to one for each of `inputs`."""
        given = [gradient for gradient, y in zip(gradients, self.outputs, strict=True) if y is not None]
        return _spread(self.tape.pull(_variables(self.outputs), given), self.inputs)

    def linearized(self) -> Callable[[Sequence[Any]], list[Traced | None]]:
        """The reverse of `pull`."""
        push = self.tape.linearized(_variables(self.outputs))
        return lambda tangents: _spread(
            push([tangent for tangent, x in zip(tangents, self.inputs, strict=True) if x is not None]),
            self.outputs,
        )


def _variables(values: Sequence[Traced | None]) -> list[Variable]:
    return [variable_of(x) for x in values if x is not None]


def _spread(values: Iterable[Traced], places: Sequence[Traced | None]) -> list[Traced | None]:
    remaining = iter(values)
    return [
        None if place is None else wrap(variable_of(cast(next(remaining), place.dtype))) for place in places
    ]
