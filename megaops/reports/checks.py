"""`check` and `check_grad`, which compare megaops with what does not depend on it."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from megaops.autodiff.forward_pass import check_argnums, positions_of
from megaops.autodiff.nesting import refill
from megaops.autodiff.transforms import grad
from megaops.capture.calls.first_call import GeneratorStates, global_generators
from megaops.capture.calls.rules import is_generator
from megaops.capture.reach import Checkpoint, Reach
from megaops.capture.user_code import Ownership
from megaops.modes import disabled, is_disabled, switched
from megaops.reports.differences import differences
from megaops.static.function import StaticFunction, to_static
from megaops.trace.active import active_recorder
from megaops.trace.trees import leaves, leaves_with_paths

# An array with more elements is checked along random directions, and not element by element.
_MAX_ELEMENTS, _RANDOM_DIRECTIONS = 32, 8


@contextlib.contextmanager
def _leaving_no_trace(function: Any) -> Iterator[None]:
    """Afterwards, the user's state and the random generators that the function can reach are as they were."""
    reach = Reach([function], Ownership(getattr(function, "_function", function)).is_users)
    generators = [*global_generators(), *filter(is_generator, reach.objects.values())]
    checkpoint, states = Checkpoint(reach.holders, reach.users_arrays), GeneratorStates(generators)
    try:
        yield
    finally:
        checkpoint.restore()
        states.restore(generators)


def _copied(value: Any, shared: Sequence[Any] = ()) -> Any:
    try:
        return copy.deepcopy(value, {id(x): x for x in shared})
    except (TypeError, copy.Error):
        return value  # such as a file or a module


def _copied_arguments(tree: Any) -> Any:
    """One that cannot be copied is shared, and the others are still copied."""
    if (copied := _copied(tree)) is not tree:
        return copied
    return _copied(tree, [leaf for leaf in leaves(tree) if _copied(leaf) is leaf])


def _outcome(static: StaticFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All that a call on copies gives and changes, by name."""
    args, kwargs = _copied_arguments((args, kwargs))
    with _leaving_no_trace(static):
        try:
            outcome = {"the result": _copied(static(*args, **kwargs))}
        except Exception as error:
            return {"the error": error}
        outcome["self"] = _copied(static._get_instance())
    names = [str(static.function_spec.path_of(position)[0]) for position in range(len(args))]
    names = [name if names.count(name) == 1 else f"{name}[{n}]" for n, name in enumerate(names)]
    return {**outcome, **dict(zip(names, args, strict=True)), **kwargs}


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, (float, complex)) or (
        isinstance(leaf, (np.ndarray, np.generic)) and leaf.dtype.kind in "fc"
    )


def _largest(tree: Any) -> float:
    arrays = [np.abs(np.asarray(leaf)) for leaf in leaves(tree) if _is_float(leaf)]
    return max((float(np.max(x, where=np.isfinite(x), initial=0)) for x in arrays), default=0.0)


def check(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Runs `fn` compiled and undecorated, on copies, and raises AssertionError with what differs.

    It compares the results, and what becomes of the arguments and of `self`. Both runs get the same draws.
    """
    static = fn if isinstance(fn, StaticFunction) else to_static(fn)
    if static._needs_graph:
        raise TypeError(
            f"{fn!r} cannot run undecorated; check the function that it comes from, or use check_grad"
        )
    with switched(is_disabled, False):
        found = _outcome(static, args, kwargs)
    with disabled():
        expected = _outcome(static, args, kwargs)
    errors = [outcome.get("the error") for outcome in (found, expected)]
    if any(errors) and type(errors[0]) is type(errors[1]):
        raise expected["the error"]
    if any(errors):
        ours, theirs = ("returns" if error is None else f"raises {error!r}" for error in errors)
        raise AssertionError(f"compiled, {static!r} {ours}; undecorated, it {theirs}") from (
            errors[0] or errors[1]
        )
    scale = _largest((args, kwargs))
    lines = [line for name in expected for line in differences(found[name], expected[name], name, scale)]
    if lines:
        raise AssertionError(
            "\n  ".join([f"compiled, {static!r} differs from the undecorated function:", *lines])
        )


def _directions(shape: tuple[int, ...], rng: np.random.Generator) -> Iterator[tuple[str, Any]]:
    if np.prod(shape) > _MAX_ELEMENTS:
        yield from (
            (" along a random direction", rng.standard_normal(shape)) for _ in range(_RANDOM_DIRECTIONS)
        )
        return
    for index in np.ndindex(shape):
        direction = np.zeros(shape)
        direction[index] = 1
        yield str(list(index) or ""), direction


def _directions_for(x: Any, rng: np.random.Generator) -> Iterator[tuple[str, Any]]:
    for label, direction in _directions(np.shape(x), rng) if _is_float(x) else ():
        yield label, direction
        if np.iscomplexobj(x):
            yield f"{label} in its imaginary part", 1j * direction


def _slope(value_at: Callable[[float], Any], scale: float) -> tuple[float, float]:
    """By central differences at the step where two in a row agree best, and the doubt that is left."""
    estimates = []
    for step in scale * 10.0 ** np.arange(-2, -9, -1):
        (above, noise), (below, _) = value_at(step), value_at(-step)
        estimates.append(((above - below) / (2 * step), noise / step))
    doubts = [abs(a - b) + noise for (a, _), (b, noise) in itertools.pairwise(estimates)]
    best = int(np.argmin(np.nan_to_num(doubts, nan=np.inf)))
    return estimates[best + 1][0], doubts[best]


class _Weighted:
    """A function's results as one number, from its arguments at `positions` and the others."""

    def __init__(self, function: Callable[..., Any], positions: Sequence[int]) -> None:
        self._function, self._positions = function, positions
        self.__module__ = getattr(function, "__module__", "")

    def results(self, chosen: Sequence[Any], others: dict[int, Any]) -> list[Any]:
        given, recorder = {**others, **dict(zip(self._positions, chosen, strict=True))}, active_recorder()
        function = self._function if recorder is None else recorder.environment.wrap_constant(self._function)
        return [*filter(_is_float, leaves(function(*(given[position] for position in range(len(given))))))]

    def __call__(self, chosen: Sequence[Any], others: dict[int, Any], weights: Sequence[Any]) -> Any:
        return sum(
            np.sum(np.real(y * weight))
            for y, weight in zip(self.results(chosen, others), weights, strict=True)
        )


def check_grad(fn: Callable[..., Any], /, *args: Any, argnums: int | Sequence[int] = 0) -> None:
    """Compares the gradient of `fn` with finite differences, and raises AssertionError with what differs.

    The differences are of the undecorated function, in float64. Results that are not scalars are summed with
    random weights.
    """
    positions, rng = positions_of(check_argnums(argnums), len(args)), np.random.default_rng(0)
    chosen = tuple(args[position] for position in positions)

    others = {position: arg for position, arg in enumerate(args) if position not in positions}
    weighted = _Weighted(fn, positions)

    def evaluate(values: Sequence[Any]) -> list[Any]:
        with _leaving_no_trace(fn), disabled(), np.errstate(all="ignore"):
            return weighted.results(*_copied_arguments((values, others)))

    results = evaluate(chosen)
    if not results:
        raise TypeError("check_grad needs a function that returns floats")
    is_scalar = len(results) == 1 and not np.ndim(results[0])
    weights: list[Any] = [1.0 if is_scalar else rng.standard_normal(np.shape(y)) for y in results]
    weights = [
        w + 1j * rng.standard_normal(np.shape(y)) if np.iscomplexobj(y) else w
        for w, y in zip(weights, results, strict=True)
    ]
    with _leaving_no_trace(fn):
        own, rest = _copied_arguments((chosen, others))
        gradients = grad(weighted)(own, rest, weights)

    wide = [
        np.asarray(leaf, np.result_type(leaf, np.float64))[()] if _is_float(leaf) else leaf
        for leaf in leaves(chosen)
    ]
    tolerance = (
        max(np.finfo(np.asarray(x).dtype).eps for x in (*results, *filter(_is_float, leaves(chosen)))) ** 0.4
    )
    lines = []
    for number, ((path, x), gradient) in enumerate(
        zip(leaves_with_paths(chosen), leaves(gradients), strict=True)
    ):
        for label, direction in _directions_for(x, rng):

            def value_at(
                step: float, number: int = number, direction: Any = direction
            ) -> tuple[float, float]:
                moved = [*wide[:number], wide[number] + step * direction, *wide[number + 1 :]]
                outputs = evaluate(refill(chosen, moved))
                terms = [np.real(y * weight) for y, weight in zip(outputs, weights, strict=True)]
                eps = max(float(np.finfo(np.asarray(y).dtype).eps) for y in outputs)
                return float(sum(map(np.sum, terms))), eps * float(
                    sum(np.sum(np.abs(term)) for term in terms)
                )

            expected, doubt = _slope(
                value_at, float(np.sum(np.abs(x * direction)) / np.sum(np.abs(direction))) or 1.0
            )
            found, size = np.vdot(gradient, direction).real, float(np.sum(np.abs(gradient * direction)))
            if not abs(found - expected) <= 10 * doubt + tolerance * max(size, 1e-3 * _largest(gradient)):
                name = f"argument {positions[path[0]]}" + "".join(f"[{key!r}]" for key in path[1:])
                lines.append(f"for {name}{label} it is {found:.6g}, not {expected:.6g}")
    if lines:
        raise AssertionError("\n  ".join(["the gradient differs from finite differences:", *lines[:10]]))
