"""grad and value_and_grad: arguments, callables, nesting, caching, and what cuts or masks a gradient."""

import dataclasses
import functools
import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest

from megaops import (
    InputSpec,
    TraceError,
    grad,
    hessian,
    jacobian,
    jvp,
    ops,
    stop_gradient,
    to_static,
    value_and_grad,
    vjp,
)
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform

X, Y = uniform(3), uniform(3, seed=1)
SCALE = 2.0


def cubes(x):
    return np.sum(x**3)


def weighted(x, y, power=2):
    return np.sum(x**power * y)


@dataclasses.dataclass
class Line:
    slope: np.ndarray
    offset: float

    def at(self, x):
        return SCALE * self.slope * x + self.offset


class Pair(NamedTuple):
    left: np.ndarray
    right: np.ndarray


class Model:
    def __init__(self):
        self.weights = Y.copy()

    def loss(self, x):
        return np.sum(self.weights * x * x)

    __call__ = loss
    static_loss = to_static(loss)

    @to_static(input_spec=[InputSpec([3], "float64", stop_gradient=True)])
    def stopped(self, x, y):
        return np.sum(x * y)


# Arguments and results


def test_value_and_gradient_at_each_level(level):
    value, gradient = value_and_grad(to_static(cubes, gopt_level=level))(X)
    assert type(value) is np.float64
    assert_close(value, cubes(X))
    assert_close(gradient, 3 * X**2)


def test_argnums_and_keywords():
    assert_close(grad(weighted, 1)(X, Y), X**2)
    assert_close(grad(weighted, 1)(X, y=Y, power=3), X**3)
    assert_close(grad(lambda *args: weighted(*args), -1)(X, Y), X**2)
    by_y, by_x = grad(weighted, [1, 0])(X, Y)
    assert_close(by_x, 2 * X * Y)
    assert_close(by_y, X**2)
    assert type(grad(weighted, (0,))(X, Y)) is tuple


def test_one_array_in_two_places_is_differentiated_in_each():
    assert_close(grad(weighted, (0, 1))(X, X), (2 * X**2, X**2))
    assert_close(grad(weighted)(X, X), 2 * X**2)
    assert_close(grad(lambda x: np.sum(x * X))(X), X)


def test_has_aux():
    def function(x):
        return cubes(x), {"twice": 2 * x, "label": "a", "best": x.argmax()}

    gradient, aux = grad(function, has_aux=True)(X)
    (value, same_aux), same_gradient = value_and_grad(function, has_aux=True)(X)
    assert_close([gradient, same_gradient, aux["twice"]], [3 * X**2, 3 * X**2, 2 * X])
    assert_close(value, cubes(X))
    assert same_aux["label"] == "a" and same_aux["best"] == X.argmax()


def test_a_gradient_is_nested_as_its_argument():
    def function(tree):
        return tree["line"].at(X).sum() + tree["pairs"][0].left @ tree["pairs"][0].right

    found = grad(function)({"line": Line(Y, 1.0), "pairs": [Pair(X, Y)], "nothing": None})
    assert type(found["line"]) is Line and type(found["pairs"][0]) is Pair and found["nothing"] is None
    assert_close(found["line"].slope, SCALE * X)
    assert found["line"].offset == 3
    assert_close(found["pairs"], [(Y, X)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_gradient_has_its_arguments_dtype_and_unused_ones_get_zeros(dtype):
    x, unused = X.astype(dtype), np.ones((2, 0, 3), dtype)
    found = grad(lambda x, y, a, b: np.sum(x * y), (0, 2, 3))(x, Y, unused, x[0])
    assert [g.dtype for g in found] == [dtype] * 3 and found[1].shape == unused.shape and found[2] == 0
    assert_close(found[0], Y.astype(dtype))


def test_gradients_are_arrays_of_their_own():
    def function(x, y):
        a, b = grad(lambda x, y: np.sum(np.sin(x + y)), (0, 1))(x, y)
        a *= 2
        return a, b

    assert_close(to_static(function)(X, Y), (2 * np.cos(X + Y), np.cos(X + Y)))
    a, b = grad(lambda x, y: np.sum(x + y), (0, 1))(X, Y)
    assert a.flags.writeable and not np.shares_memory(a, b)


def test_python_floats_are_inputs():
    derivative = grad(lambda x: x**3 + 1 / x - np.sin(x))
    for x in (0.5, 2.0, -3.0):
        assert_close(derivative(x), 3 * x**2 - x**-2 - math.cos(x))
    assert derivative.get_traced_count() == 1
    assert_close(grad(lambda s: np.sum(s * X.astype("f4")))(2.0), X.sum())


def test_a_python_floats_derivative_may_be_infinite():
    with np.errstate(all="ignore"):
        assert grad(np.log)(0.0) == grad(np.sqrt)(0.0) == grad(lambda x: x**0.5)(0.0) == np.inf


def test_a_python_float_can_steer_control_flow():
    def function(x):
        return x * x * x if 2 * x > 1 else -x

    assert [grad(function)(x) for x in (2.0, 0.0, 3.0)] == [12, -1, 27]
    assert grad(grad(function))(2.0) == 12
    assert to_static(lambda: grad(function)(2.0))() == 12


@pytest.mark.parametrize(
    "use", [lambda x: float(x), lambda x: math.sin(x), lambda x: math.hypot(2 * x, 1), lambda x: round(x, 1)]
)
def test_a_differentiated_float_never_becomes_a_constant(use):
    gradient = grad(lambda x: x * use(x))
    for x in (2.0, 3.0):
        slope = ((x + 1e-6) * use(x + 1e-6) - (x - 1e-6) * use(x - 1e-6)) / 2e-6
        assert gradient(x) == pytest.approx(slope, rel=1e-7)
    with pytest.raises(TraceError, match="being differentiated"):
        grad(lambda x: x * next(map(float, [x])))(2.0)


def test_a_float_whose_value_was_needed_is_still_differentiated():
    assert to_static(lambda x: float(x) * grad(lambda y: y * y)(x))(3.0) == 18


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(cubes)(np.arange(3)), TypeError, "int64"),
        (lambda: grad(cubes)(3), TypeError, "not int"),
        (lambda: grad(cubes)(X > 0), TypeError, "bool"),
        (lambda: grad(cubes)(X + 1j), TypeError, "complex"),
        (lambda: grad(cubes)("x"), TypeError, "str"),
        (lambda: grad(lambda x: x.sum() * 1j)(X), TypeError, "complex"),
        (lambda: grad(np.sin)(X), TypeError, r"scalar.*\(3,\)"),
        (lambda: grad(np.argmax)(X), TypeError, "scalar.*int64"),
        (lambda: grad(lambda x: (x[0], x[1]))(X), TypeError, "tuple"),
        (lambda: grad(cubes, has_aux=True)(X), TypeError, "pair"),
        (lambda: grad(cubes, 1)(X), TypeError, "argnums"),
        (lambda: grad(cubes, 0.5), TypeError, "argnums"),
        (lambda: grad(cubes, (0, -1))(X), ValueError, "twice"),
        (lambda: grad(X), TypeError, "ndarray"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_op_with_no_rule_is_named_only_if_it_is_on_the_path():
    from scipy.special import zetac

    with pytest.raises(TypeError, match=r"zetac.*test_gradients\.py"):
        grad(lambda x: zetac(x).sum())(X)
    assert_close(grad(lambda x, y: np.sum(x * zetac(y)))(X, Y), zetac(Y))
    assert_close(grad(lambda x: (x.sum(), zetac(x)), has_aux=True)(X)[0], np.ones(3))


# What can be differentiated


def sine_sum_op(has_grad=True):
    builder = ops.SubgraphBuilder("sines")
    x = builder.input()
    builder.outputs([*builder.apply(ops.Elemwise("sin"), [x]), *builder.apply(ops.Elemwise("exp"), [x])])
    builder.outputs_has_grad([True, has_grad])
    return builder


def test_ops_as_functions():
    y, pullback = vjp(ops.Elemwise("mul"), X, Y)
    assert_close([y, *pullback(X)], [X * Y, X * Y, X * X])
    assert_close(jacobian(ops.Elemwise("sin"))(X), np.diag(np.cos(X)))
    op = to_static(cubes).get_concrete_program(X).op
    assert_close(grad(op)(X), 3 * X**2)


@pytest.mark.parametrize("has_grad", [True, False])
def test_outputs_has_grad(has_grad):
    builder = sine_sum_op(has_grad)
    outer = ops.SubgraphBuilder("outer")
    outer.outputs(outer.apply(builder.get(), [outer.input()]))
    for op in (builder.get(), builder.compile(), pickle.loads(pickle.dumps(outer.compile()))):
        assert_close(vjp(op, X)[1]((Y, Y))[0], Y * (np.cos(X) + has_grad * np.exp(X)))


@pytest.mark.parametrize(
    "pick",
    [
        lambda model: model,
        lambda model: model.loss,
        lambda model: model.static_loss,
        lambda model: functools.partial(Model.loss, model),
        lambda model: lambda x: model.static_loss(x),
    ],
)
def test_methods_and_closures_do_not_go_stale(pick):
    model = Model()
    function = pick(model)
    gradient = grad(function)
    for change in (lambda: None, lambda: model.weights.fill(3), lambda: setattr(model, "weights", X + 1)):
        change()
        expected = 2 * model.weights * X
        assert_close([gradient(X), vjp(function, X)[1](1.0)[0]], [expected, expected])
        assert_close(jvp(function, (X,), (Y,))[1], expected @ Y)
    assert gradient.get_traced_count() == 1


def test_methods_and_partials_that_are_picked_inside_a_trace():
    model = Model()

    def function(x):
        return grad(model.loss)(x), grad(Model().loss)(x), grad(functools.partial(weighted, y=x))(x)

    static = to_static(function)
    for _ in range(2):
        model.weights = model.weights + 1
        assert_close(static(X), (2 * model.weights * X, 2 * Y * X, 2 * X * X))


def test_globals_do_not_go_stale(monkeypatch):
    direct, by_method = grad(lambda x: SCALE * x.sum()), grad(lambda line: line.at(X).sum())
    for scale in (2.0, 5.0, 7.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_close([direct(X), by_method(Line(Y, 0.0)).slope], [np.full(3, scale), scale * X])


def test_a_transformation_in_a_loop_compiles_once():
    def function(x):
        return np.sum(x**4)

    for scale in range(3):
        assert_close(grad(function)(scale * X), 4 * (scale * X) ** 3)
    assert grad(function).get_traced_count() == 1


@pytest.mark.filterwarnings("error")
def test_new_closures_share_a_trace_and_keep_their_own_values():
    for scale in range(12):
        weights = scale * Y
        assert_close(vjp(lambda x, weights=weights: x * weights, X)[1](X)[0], X * weights)


@pytest.mark.parametrize("make", [grad, hessian, lambda f: to_static(grad(to_static(f)))])
def test_pickling(make):
    model = Model()
    for function in (cubes, model.loss):
        transformed = make(function)
        expected = transformed(X)
        assert_close(pickle.loads(pickle.dumps(transformed))(X), expected, 0)


def test_open_lengths_are_traced_once():
    def function(x, w):
        return np.mean(np.tanh(x * w)[1:] * x[:-1]) + np.sum(x.reshape(-1)[::2] ** 2) / x.shape[0]

    specs = [InputSpec([None, 3], "float64"), InputSpec([None, 3], "float64")]
    inherited, outer = grad(to_static(function, specs), (0, 1)), to_static(grad(function, (0, 1)), specs)
    for rows, weight_rows in [(2, 2), (5, 5), (4, 1)]:
        args = uniform(rows, 3), uniform(weight_rows, 3, seed=1)
        for gradient in (inherited, outer):
            for position, found in enumerate(gradient(*args)):
                assert_close(found, numeric_jacobian(function, args, position))
    assert inherited.get_traced_count() == outer.get_traced_count() == 1


# Nesting


def test_any_order():
    derivative = np.sin
    for expected in (math.cos(1), -math.sin(1), -math.cos(1), math.sin(1), math.cos(1)):
        derivative = grad(derivative)
        assert_close(derivative(1.0), expected)


DERIVATIVES = {
    "grad": grad,
    "jacobian": jacobian,
    "static": lambda f: to_static(grad(to_static(f))),
    "vjp": lambda f: lambda x: vjp(f, x)[1](1.0)[0],
    "jvp": lambda f: lambda x: jvp(f, (x,), (1.0,))[1],
}


@pytest.mark.parametrize("inner", DERIVATIVES.values(), ids=DERIVATIVES)
@pytest.mark.parametrize("outer", DERIVATIVES.values(), ids=DERIVATIVES)
def test_an_inner_derivative_treats_outer_values_as_constants(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(3.0) == 1
    assert outer(lambda x: inner(lambda y: x * x * y * y * y)(x))(np.float64(2)) == 96


# Cutting the gradient


def test_stop_gradient():
    assert_close(grad(lambda x: np.sum(x * stop_gradient({"x": [x]})["x"][0]))(X), X)
    assert_close(hessian(lambda x: np.sum(x * x * stop_gradient(x)))(X), np.diag(2 * X))
    assert grad(lambda x: x * stop_gradient(x))(3.0) == 3
    assert jvp(lambda x: x * stop_gradient(x), (3.0,), (1.0,)) == (9, 3)


def test_stop_gradient_copies_with_or_without_a_trace():
    def function(x):
        stopped = stop_gradient(x)
        stopped += 1
        return x + stopped

    assert_close([function(X.copy()), to_static(function)(X.copy())], [2 * X + 1] * 2)


def test_a_spec_stops_the_gradient_however_the_function_is_reached():
    static = to_static(weighted, [InputSpec([3], "float64", stop_gradient=True)])
    op = static.get_concrete_program(X, Y).op
    for function in (
        static,
        lambda x, y: static(x, y),
        lambda x, y: static(y=y, x=x),
        lambda x, y: op(x, y, 2),
    ):
        assert_close(grad(function, (0, 1))(X, Y), (0 * X, X**2))
    assert_close(grad(lambda x: static(x, x))(X), X**2)
    model = Model()
    for function in (model.stopped, lambda x, y: model.stopped(x, y), lambda x, y: Model().stopped(x, y)):
        assert_close(grad(function, (0, 1))(X, Y), (0 * X, X))


def test_a_nested_spec_stops_the_gradient_and_lets_writes_through():
    @to_static(input_spec=[{"total": InputSpec([3], "float64", stop_gradient=True)}])
    def accumulate(state):
        state["total"] += state["step"]

    def function(x, y):
        total = 2 * x
        accumulate({"total": total, "step": y})
        return np.sum(total**2)

    assert_close(grad(function, (0, 1))(X, Y), (0 * X, 2 * (2 * X + Y)))


# Masks and ties

SIGNED = np.array([-1.0, 0.0, 0.25, 4.0])
GUARDED = {
    "plain": (lambda x: np.where(x > 0, np.sqrt(x), 0), [0, 0, 1, 0.25], [0, 0, -2, -1 / 32]),
    "other branch": (lambda x: np.where(x <= 0, x, np.log(x)), [1, 1, 4, 0.25], [0, 0, -16, -1 / 16]),
    "chain": (
        lambda x: np.where(x > 0, np.sqrt(x).astype("f4").copy() * np.sqrt(x), 0),
        [0, 0, 1, 1],
        [0] * 4,
    ),
    "shared": (
        lambda x: np.where(x > 0, (root := np.sqrt(x)) * root + root, 0),
        [0, 0, 2, 1.25],
        [0, 0, -2, -1 / 32],
    ),
    "nested": (
        lambda x: np.where(x > 0, np.where(x < 1, np.sqrt(x), np.log(x - 1)), 0),
        [0, 0, 1, 1 / 3],
        [0, 0, -2, -1 / 9],
    ),
    "two masks": (
        lambda x: np.where(x > 1, root := np.sqrt(x), 0) + np.where(x > 0, root, 0),
        [0, 0, 1, 0.5],
        [0, 0, -2, -1 / 16],
    ),
    "broadcast": (
        lambda x: np.where(x > np.array([[0.0], [1.0]]), np.sqrt(x) * np.ones((2, 1)), 0).sum(axis=0),
        [0, 0, 1, 0.5],
        [0, 0, -2, -1 / 16],
    ),
    "squared after": (lambda x: np.where(x > 0, np.sqrt(x), 0) ** 4, [0, 0, 0.5, 8], [0, 0, 2, 2]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("function", "first", "second"), GUARDED.values(), ids=GUARDED)
def test_where_masks_the_branch_that_it_drops(function, first, second):
    gradient, ones = grad(lambda x: function(x).sum()), np.ones(4)
    assert_close(gradient(SIGNED), first)
    assert_close(to_static(gradient, [InputSpec([None], "float64")])(SIGNED), first)
    assert_close(jvp(function, (SIGNED,), (ones,))[1], first)
    assert_close(jacobian(gradient)(SIGNED), np.diag(second))
    assert_close(jvp(gradient, (SIGNED,), (ones,))[1], second)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_mask_reaches_a_broadcast_parameter_and_nothing_else_hides_nan():
    assert_close(grad(lambda s: np.where(SIGNED > 0, np.sqrt(s * SIGNED), 0).sum())(1.0), 1.25)
    assert np.isnan(grad(lambda x: np.sum((x > 0) * np.sqrt(x)))(SIGNED)[:2]).all()
    assert np.isnan(grad(lambda x: np.where(x < 1, np.sqrt(x), 0).sum())(SIGNED)[0])


def test_ties_share_evenly():
    x = np.array([2.0, 1.0, 2.0])
    assert_close([grad(np.max)(x), grad(lambda x: np.maximum(x, 1).sum())(x)], [[0.5, 0, 0.5], [1, 0.5, 1]])


# Writes


def writes_through_views(x):
    y = np.zeros((3, 3))
    y[0] = x
    y[1:, ::2] = x[:2, None] * x[1:]
    row = y[1]
    row *= np.sin(x)
    y.T[1] += y[2]
    np.multiply(y[0], x, out=y[2])
    return np.sum(y * y * np.arange(9).reshape(3, 3))


def test_writes_into_slices():
    assert_close(grad(writes_through_views)(X), numeric_jacobian(writes_through_views, [X]))
    assert_close(hessian(writes_through_views)(X), numeric_jacobian(grad(writes_through_views), [X]))


def test_a_write_to_an_argument_happens_once():
    def function(x):
        x[1:] *= x[0]
        return cubes(x)

    x = X.copy()
    assert_close(grad(function)(x), numeric_jacobian(function, [X]))
    assert_close(x, X * [1, X[0], X[0]])


@pytest.mark.parametrize("written", [0, 1])
def test_a_write_to_an_argument_with_an_alias_is_refused(written):
    def function(*args):
        args[written][0] = 5
        return args[0] @ args[1]

    x = X.copy()
    with pytest.raises(TraceError, match="shares memory"):
        grad(function)(x, x)


def test_writing_to_a_differentiated_argument_that_is_also_read_by_closure_is_refused():
    @to_static(fallback=False)
    def outer(x):
        def inner(y):
            y[0] = 5.0
            return np.sum(y * x)

        return grad(inner)(x)

    with pytest.raises(TraceError, match="shares memory"):
        outer(np.ones(3))
