"""The public transformations. Each is a static function on its own, and is inlined inside another."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import StopGradient
from megaops.autodiff.evaluation import Evaluation, check_argnums, is_numeric, matching, refill
from megaops.autodiff.jacobians import jacobian_of
from megaops.autodiff.pullback import Pullback, split_off
from megaops.trace.array import Memory, Traced, is_python_number, known_array, lengths_of, variable_of, wrap
from megaops.trace.recorder import active_recorder, current_recorder
from megaops.trace.static_function import StaticFunction
from megaops.trace.trees import leaves, map_leaves

_MAX_REMEMBERED = 64


def _level_of(function: Any) -> int:
    return (
        getattr(function, "_level", 2)
        if isinstance(function, StaticFunction) or hasattr(function, "gopt_level")
        else 2
    )


def _check_callable(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"expected a function or an op to differentiate, not {type(function).__name__}")


def _value_and_grad(evaluation: Evaluation) -> tuple[Any, Any]:
    value = evaluation.value
    y = evaluation.outputs[0] if is_numeric(value) else None
    if y is None or lengths_of(y):
        found = (
            f"{np.result_type(value)} of shape {np.shape(value)}"
            if is_numeric(value)
            else type(value).__name__
        )
        raise TypeError(
            f"grad needs a function that returns a real floating-point scalar, not {found}; see jacobian and vjp"
        )
    return wrap(variable_of(y)), refill(evaluation.primals, evaluation.pull([np.ones((), y.dtype)]))


def _grad_only(evaluation: Evaluation, has_aux: bool) -> Any:
    gradient = _value_and_grad(evaluation)[1]
    return (gradient, evaluation.aux) if has_aux else gradient


def _grad_with_value(evaluation: Evaluation, has_aux: bool) -> Any:
    value, gradient = _value_and_grad(evaluation)
    return ((value, evaluation.aux) if has_aux else value), gradient


def _jacobian(evaluation: Evaluation, has_aux: bool) -> Any:
    return (jacobian_of(evaluation), evaluation.aux) if has_aux else jacobian_of(evaluation)


def _make(
    name: str, finish: Callable[..., Any], function: Any, argnums: Any, has_aux: bool
) -> StaticFunction:
    def transformed(*args: Any, **kwargs: Any) -> Any:
        return finish(Evaluation(function, args, kwargs, argnums, has_aux), has_aux)

    transformed.__name__ = transformed.__qualname__ = (
        f"{name}({getattr(function, '__name__', type(function).__name__)})"
    )
    transformed.differentiates = function  # type: ignore[attr-defined]
    input_spec = None
    if isinstance(function, StaticFunction):
        input_spec = function.function_spec.input_spec
    with contextlib.suppress(TypeError, ValueError):
        plain = function._function if isinstance(function, StaticFunction) else function
        parameters = list(inspect.signature(plain, follow_wrapped=False).parameters.values())
        is_method = isinstance(function, StaticFunction) and function._instance_ref is not None
        transformed.__signature__ = inspect.Signature(parameters[is_method:])  # type: ignore[attr-defined]
    return StaticFunction(transformed, input_spec, _level_of(function))


_make_once = functools.lru_cache(_MAX_REMEMBERED)(_make)


def _transform(
    name: str, finish: Callable[..., Any], function: Any, argnums: Any, has_aux: bool
) -> StaticFunction:
    """`grad(f)(x)` in a loop compiles once. Closures and methods are not remembered, as they may hold much."""
    _check_callable(function)
    plain = (
        function._function
        if isinstance(function, StaticFunction) and not function._instance_ref
        else function
    )
    while hasattr(plain, "differentiates"):
        plain = getattr(plain.differentiates, "_function", plain.differentiates)
    lasting = type(plain) is types.FunctionType and not plain.__closure__ and active_recorder() is None
    return (_make_once if lasting else _make)(name, finish, function, check_argnums(argnums), bool(has_aux))


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> StaticFunction:
    """The function that gives the gradient of the scalar `fn` with respect to the arguments at `argnums`.

    With `has_aux`, `fn` returns `(value, aux)` and the new function `(gradient, aux)`.
    """
    return _transform("grad", _grad_only, fn, argnums, has_aux)


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> StaticFunction:
    """As `grad`, but the new function returns what `fn` does and then the gradient."""
    return _transform("value_and_grad", _grad_with_value, fn, argnums, has_aux)


def jacobian(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> StaticFunction:
    """The function that gives the derivatives of `fn`, with the result's axes first and then the argument's."""
    return _transform("jacobian", _jacobian, fn, argnums, has_aux)


def hessian(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> StaticFunction:
    """The function that gives the second derivatives of `fn`."""
    return jacobian(jacobian(fn, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


@functools.lru_cache(_MAX_REMEMBERED)
def _static_for(body: Callable[..., Any], code: Any, level: int, has_aux: bool) -> StaticFunction:
    """The function is an argument here, so a closure that is made anew for each call still hits the cache."""
    return StaticFunction(lambda fn, *args: body(fn, level, has_aux, *args), None, level)


def _call_static(body: Callable[..., Any], fn: Any, has_aux: bool, *args: Any) -> Any:
    _check_callable(fn)
    plain = getattr(fn, "_function", None) or getattr(fn, "func", fn)
    return _static_for(body, getattr(plain, "__code__", type(plain)), _level_of(fn), has_aux)(fn, *args)


def _evaluate_all(fn: Any, args: Sequence[Any], has_aux: bool) -> Evaluation:
    return Evaluation(fn, args, {}, tuple(range(len(args))), has_aux, allow_integers=True)


def _detached(tree: Any) -> Any:
    """The values as they are now, with 0-d ones as scalars."""
    return map_leaves(
        lambda leaf: wrap(variable_of(leaf), leaf._layout) if type(leaf) is Traced else leaf, tree
    )


def _vjp_apart(fn: Any, level: int, has_aux: bool, *args: Any) -> Any:
    evaluation = _evaluate_all(fn, args, has_aux)
    return _detached(evaluation.value), evaluation.aux, *split_off(evaluation, level)


def vjp(fn: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Returns `fn(*args)` and its pullback, and with `has_aux` the extra data after them.

    The pullback takes gradients nested as the results are, and gives a tuple with one for each argument.
    """
    if active_recorder() is None:
        value, aux, backward, residuals = _call_static(_vjp_apart, fn, has_aux, *args)
        pullback: Callable[[Any], Any] = Pullback(backward, residuals, value)
    else:
        evaluation = _evaluate_all(fn, args, has_aux)
        value, aux = _detached(evaluation.value), evaluation.aux

        def pullback(gradients: Any) -> Any:
            given = matching(gradients, value, evaluation.outputs, "gradients")
            return refill(evaluation.primals, evaluation.pull(given))

    return (value, pullback, aux) if has_aux else (value, pullback)


def _jvp(fn: Any, level: int, has_aux: bool, primals: Any, tangents: Any) -> Any:
    evaluation = _evaluate_all(fn, primals, has_aux)
    given = matching(tuple(tangents), evaluation.primals, evaluation.inputs, "tangents")
    results = _detached(evaluation.value), refill(evaluation.value, evaluation.linearized()(given))
    return (*results, evaluation.aux) if has_aux else results


def jvp(
    fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> Any:
    """Returns `fn(*primals)` and its derivative along `tangents`, and with `has_aux` the extra data."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("primals and tangents must each be a tuple or list, with an entry for each argument")
    return _call_static(_jvp, fn, has_aux, primals, tangents)


def _stopped(leaf: Any) -> Any:
    if type(leaf) is not Traced or known_array(leaf) is not None or (is_python_number(leaf) and leaf._host):
        return leaf
    (variable,) = current_recorder().emit(StopGradient(), [variable_of(leaf)])
    return Traced(Memory(variable), leaf._kind, leaf._layout)


def stop_gradient(x: Any) -> Any:
    """The same values, nested in the same way, through which no gradient flows."""
    return map_leaves(_stopped, x) if any(type(leaf) is Traced for leaf in leaves(x)) else x
