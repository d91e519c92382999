"""The public gradient transformations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec

import numpy as np

from megaops._opdef import OpDef, PyOpBase
from megaops.autodiff.forward_pass import Argnums, ForwardPass, check_argnums
from megaops.autodiff.jacobians import jacobian_of
from megaops.autodiff.nesting import refill, type_of
from megaops.autodiff.pullback import Pullback, split_off
from megaops.capture.control.rows import with_lists
from megaops.graph.subgraph import inner_graphs
from megaops.static.function import StaticFunction
from megaops.static.transformed import (
    DEFAULT_LEVEL,
    MAX_REMEMBERED,
    Transformed,
    innermost,
    level_of,
    module_of,
    remembered,
)
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, variable_of, wrap
from megaops.trace.copies import as_it_is_now, without_gradient
from megaops.trace.trees import leaves

P = ParamSpec("P")
# An eager framework calls vjp on each op that it applies, and a model has hundreds that differ.
_MAX_REMEMBERED_OPS, _LIGHT_BYTES = 1024, 1 << 16


def _detached(tree: Any) -> Any:
    """The values as they are now, with 0-d ones as scalars."""
    return refill(tree, (wrap(variable_of(x), x._layout) if type(x) is Traced else x for x in leaves(tree)))


def _gradient_of(forward: ForwardPass) -> Any:
    found = type_of(forward.value)
    if found is None or found.shape or found.dtype.kind != "f":
        came = forward.value.__class__.__name__ if found is None else f"{found.dtype} of shape {found.shape}"
        raise TypeError(
            f"grad needs a function that returns a float scalar, not {came}; see jacobian and vjp"
        )
    return forward.arguments.fill(forward.tape.pull_for_user([np.ones((), found.dtype)]))


class _Derivative(Transformed):
    """For `grad`, `value_and_grad` and `jacobian`."""

    def __init__(self, kind: str, function: Any, argnums: Argnums, has_aux: bool) -> None:
        super().__init__(kind, function)
        self.argnums, self.has_aux = argnums, has_aux

    def __reduce__(self) -> Any:
        return _Derivative, (self.kind, self.__wrapped__, self.argnums, self.has_aux)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        forward = ForwardPass(self._stand_in(), args, kwargs, self.argnums, self.has_aux)
        derivative = with_lists(jacobian_of(forward) if self.kind == "jacobian" else _gradient_of(forward))
        if self.kind != "value_and_grad":
            return (derivative, forward.aux) if self.has_aux else derivative
        value = wrap(variable_of(forward.outputs[0]))
        return ((value, forward.aux) if self.has_aux else value), derivative


def _check_callable(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"expected a function or an op to differentiate, not {type(function).__name__}")


def _make(function: Any, kind: str, argnums: Argnums, has_aux: bool) -> StaticFunction:
    specs = function.function_spec.input_spec if isinstance(function, StaticFunction) else None
    # The number of a Jacobian's passes depends on the lengths, so it is traced for each.
    if kind == "jacobian" and any(None in getattr(spec, "shape", ()) for spec in leaves(specs)):
        specs = None
    return StaticFunction(_Derivative(kind, function, argnums, has_aux), specs, level_of(function))


def _transform(kind: str, function: Any, argnums: Any, has_aux: bool) -> StaticFunction:
    _check_callable(function)
    return remembered(_make, function, kind, check_argnums(argnums), bool(has_aux))


def grad(
    fn: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> StaticFunction[P, Any]:
    """The function that gives the gradient of the scalar `fn` with respect to the arguments at `argnums`.

    With `has_aux`, `fn` returns `(value, aux)` and the new function `(gradient, aux)`.
    """
    return _transform("grad", fn, argnums, has_aux)


def value_and_grad(
    fn: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> StaticFunction[P, Any]:
    """As `grad`, but the new function returns what `fn` does and then the gradient."""
    return _transform("value_and_grad", fn, argnums, has_aux)


def jacobian(
    fn: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> StaticFunction[P, Any]:
    """The function that gives the derivatives of `fn`, with the result's axes before the argument's."""
    return _transform("jacobian", fn, argnums, has_aux)


def hessian(
    fn: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> StaticFunction[P, Any]:
    """The function that gives the second derivatives of `fn`."""
    return jacobian(jacobian(fn, argnums, has_aux), argnums, has_aux)


class _Product:
    """The body of the static function behind `vjp` or `jvp`.

    `fn` is an argument here, so a closure that is made anew for each call still hits the cache.
    """

    _needs_graph = True

    def __init__(self, body: Callable[..., Any], module: str, level: int, has_aux: bool) -> None:
        self.body, self.level, self.has_aux = body, level, has_aux
        self.__name__ = self.__qualname__ = body.__name__.lstrip("_")
        self.__module__ = module

    def __call__(self, fn: Any, *args: Any) -> Any:
        return self.body(fn, self.has_aux, self.level, *args)


def _new_static(body: Callable[..., Any], identity: Any, module: str, level: int, has_aux: bool) -> Any:
    """`identity` only keeps the traces of unrelated functions and ops apart."""
    return StaticFunction(_Product(body, module, level, has_aux), None, level)


_static_for_function = functools.lru_cache(MAX_REMEMBERED)(_new_static)
_static_for_op = functools.lru_cache(_MAX_REMEMBERED_OPS)(_new_static)


def _is_light_op(function: Any) -> bool:
    """Whether keeping it alive costs little. A Python op, like a function, may hold anything."""
    if not isinstance(function, OpDef) or isinstance(function, PyOpBase):
        return False
    return all(graph.constant_bytes <= _LIGHT_BYTES for graph in inner_graphs(function))


def _identity_of(function: Any) -> Any:
    if isinstance(function, OpDef):
        # Not the op itself, which may change while it is a key. Guards tell ops of one hash apart.
        return hash(function) if isinstance(function, Hashable) else id(function)
    return getattr(function, "__code__", None) or getattr(function, "__name__", type(function))


def _call_static(body: Callable[..., Any], fn: Any, has_aux: bool, *args: Any) -> Any:
    plain = innermost(fn.func if type(fn) is functools.partial else fn)
    static_for = _static_for_op if _is_light_op(fn) else _static_for_function
    return static_for(body, _identity_of(plain), module_of(fn), level_of(fn), bool(has_aux))(fn, *args)


def _evaluate_all(fn: Any, args: Sequence[Any], has_aux: bool) -> ForwardPass:
    return ForwardPass(fn, args, {}, tuple(range(len(args))), has_aux, allow_integers=True)


def _vjp(fn: Any, has_aux: bool, level: int, *args: Any) -> Any:
    forward = _evaluate_all(fn, args, has_aux)
    rows = None if forward.with_rows is forward.value else forward.with_rows
    return _detached(forward.value), rows, forward.aux, *split_off(forward, level)


def _pullback_in_trace(forward: ForwardPass) -> Callable[[Any], Any]:
    def pullback(gradients: Any) -> Any:
        given = forward.results.flatten(gradients, "the gradients")
        return with_lists(forward.arguments.fill(forward.tape.pull_for_user(given)))

    return pullback


def vjp(fn: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Returns `fn(*args)` and its pullback, and with `has_aux` the extra data after them.

    The pullback takes gradients nested as the results are, and gives a tuple with one for each argument.
    """
    _check_callable(fn)
    if active_recorder() is None:
        value, rows, aux, backward, residuals = _call_static(_vjp, fn, has_aux, *args)
        pullback: Callable[[Any], Any] = Pullback(backward, residuals, value if rows is None else rows)
    else:
        forward = _evaluate_all(fn, args, has_aux)
        value, aux, pullback = _detached(forward.value), forward.aux, _pullback_in_trace(forward)
    return (value, pullback, aux) if has_aux else (value, pullback)


def _jvp(fn: Any, has_aux: bool, level: int, primals: Any, tangents: Any) -> Any:
    # The function may write to an argument that is also a tangent.
    tangents = refill(tangents, [*map(as_it_is_now, leaves(tangents))])
    forward = _evaluate_all(fn, primals, has_aux)
    given = forward.arguments.flatten(tangents, "the tangents")
    results = (
        _detached(forward.value),
        with_lists(forward.results.fill(forward.tape.transposed().pull(given))),
    )
    return (*results, forward.aux) if has_aux else results


def jvp(
    fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Returns `fn(*primals)` and its derivative along `tangents`, and with `has_aux` the extra data."""
    _check_callable(fn)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("primals and tangents must each be a tuple or list, with an entry for each argument")
    if active_recorder() is not None:
        return _jvp(fn, has_aux, DEFAULT_LEVEL, primals, tangents)
    return _call_static(_jvp, fn, has_aux, primals, tangents)


def stop_gradient(x: Any) -> Any:
    """A copy of the values, nested in the same way, through which no gradient flows."""
    return refill(x, map(without_gradient, leaves(x)))
