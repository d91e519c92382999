"""vjp, jvp, jacobian, hessian and custom_vjp, and what they cost in steps and memory."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import megaops
from megaops import (
    InputSpec,
    TraceError,
    custom_vjp,
    grad,
    hessian,
    jacobian,
    jvp,
    ops,
    to_static,
    value_and_grad,
    vjp,
)
from megaops.runners import runner_for
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform
from tests.support.tiers import emitted_programs

X, Y = uniform(3), uniform(3, seed=1)


def op_of(function, *args):
    return to_static(function).get_concrete_program(*args).op


def step_count(function, *args):
    return len(op_of(function, *args)._graph.steps)


def summary_of(function, *args):
    return runner_for(op_of(function, *args)).program_for(args).summary


# Pullbacks and tangents


def nested(tree, count):
    return {"product": tree["a"] * tree["b"] * count, "rest": (tree["a"].sum(), tree["a"].argmax())}


@pytest.mark.parametrize("wrapper", [lambda f: f, to_static], ids=["alone", "static"])
def test_pullbacks_and_tangents_are_nested_and_skip_integers(wrapper):
    def both(x, y, count):
        _, pullback = vjp(nested, {"a": x, "b": y}, count)
        pulled = pullback({"rest": (2.0, None), "product": x}), pullback({"rest": None, "product": x})
        return pulled, jvp(nested, ({"a": x, "b": y}, count), [{"b": x, "a": y}, None])[1]

    ((tree, by_count), (partly, _)), tangents = wrapper(both)(X, Y, np.array(3))
    assert by_count is None and tangents["rest"][1] is None
    assert_close([tree["a"], tree["b"], partly["a"]], [3 * X * Y + 2, 3 * X * X, 3 * X * Y])
    assert_close(tangents["product"], 3 * (X * X + Y * Y))
    assert_close(tangents["rest"][0], Y.sum())


@pytest.mark.parametrize("wrapper", [lambda f: f, to_static], ids=["alone", "static"])
@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ((X[:1],), ValueError, r"\[0\] must have shape \(3,\), not \(1,\)"),
        ((1.0,), ValueError, "shape"),
        ((X.astype("f4"),), TypeError, "float64, not float32"),
        ((X, X), TypeError, "tuple"),
        (([X],), TypeError, "list"),
    ],
)
def test_gradients_and_tangents_are_checked(wrapper, given, error, message):
    with pytest.raises(error, match=message):
        wrapper(lambda g: vjp(lambda x: (2 * x,), X)[1](g))(given)
    with pytest.raises(error, match=message):
        wrapper(lambda t: jvp(np.sin, (X,), t))(given)


def test_an_open_length_of_a_tangent_is_checked_when_it_is_known():
    static = to_static(lambda x, t: jvp(np.sin, (x,), (t,))[1], [InputSpec([None], "float64")] * 2)
    assert_close(static(X, Y), np.cos(X) * Y)
    with pytest.raises(ValueError):
        static(X, Y[:1])


def test_has_aux_and_degenerate_functions():
    def function(x):
        return x * x, x + 1

    assert_close(vjp(function, X, has_aux=True)[2], X + 1)
    assert_close(jvp(function, (X,), (Y,), has_aux=True), (X * X, 2 * X * Y, X + 1))
    assert_close(jacobian(function, has_aux=True)(X)[1], X + 1)
    assert_close(vjp(lambda x: (x, x, Y), X)[1]((X, Y, X))[0], X + Y)
    assert_close(jvp(lambda x: (x, x, Y), (X,), (Y,))[1], (Y, Y, 0 * Y))
    assert vjp(lambda n: n * 2.0, np.arange(3))[1](X) == (None,)


def test_a_pullback_keeps_the_values_from_when_vjp_ran():
    x, weights = X.copy(), Y.copy()
    y, pullback = vjp(lambda x: np.exp(x * x * weights), x)
    for _ in range(2):
        x[:] = y[:] = weights[:] = 9
        (found,) = pullback(np.ones(3))
        assert_close(found, 2 * X * Y * np.exp(X * X * Y))
        found[:] = 9


def test_a_pullback_inside_a_trace_keeps_them_too():
    def function(x):
        y, pullback = vjp(np.exp, x)
        x[:] = y[:] = 9
        return pullback(y)[0]

    assert_close(to_static(function)(X.copy()), 9 * np.exp(X))


def test_a_pullback_can_be_differentiated_and_follows_a_mask():
    _, pullback = vjp(lambda x: x * Y, X)
    assert_close(grad(lambda g: np.sum(pullback(g)[0] ** 2))(X), 2 * X * Y * Y)
    for x in (X, -X):
        y, pullback = vjp(lambda x: x[x > 0] ** 2, x)
        assert_close(pullback(np.ones_like(y))[0], 2 * np.maximum(x, 0))


def test_a_pullback_releases_arrays_of_which_it_needs_only_the_shape():
    def held_after(function):
        vjp(function, np.ones(10_000))
        tracemalloc.start()
        try:
            pullback = vjp(function, np.ones(10_000))[1]
            gc.collect()
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert pullback(1.0)[0].shape == (10_000,)
        return held

    assert held_after(lambda x: np.sum(np.concatenate([x, x + 1])[1:].reshape(-1, 1) - x.mean())) < 8_000
    assert held_after(lambda x: np.sum(np.sin(x))) >= 80_000


# Jacobians


def tall(x):
    return np.sin(np.outer(np.arange(1.0, 5), x)) * x[0]


def wide(x):
    return np.tanh(x.reshape(2, -1)).sum(axis=1) * x[0, 0]


@pytest.mark.parametrize(
    ("function", "x"),
    [(tall, X), (wide, uniform(3, 2)), (np.cumsum, X), (np.sum, X), (lambda s: s * s * X, 2.0)],
)
def test_jacobians_and_hessians(function, x):
    assert_close(jacobian(function)(x), numeric_jacobian(function, [x]))
    assert_close(hessian(function)(x), numeric_jacobian(jacobian(function), [x]))


@pytest.mark.parametrize("repeats", [1, 4], ids=["reverse", "forward"])
def test_a_jacobian_is_nested_as_the_results_and_then_the_arguments(repeats):
    def function(x, tree):
        return [np.tile(x * tree["s"], repeats), x @ x]

    (by_x, by_tree), (square_by_x, square_by_tree) = jacobian(function, (0, 1))(X, {"s": np.float32(2)})
    assert_close(by_x, np.tile(2 * np.eye(3), (repeats, 1)))
    assert_close(by_tree["s"], np.tile(X, repeats))
    assert_close(square_by_x, 2 * X)
    assert by_tree["s"].dtype == np.float32 and square_by_tree["s"] == 0


def test_hessian_blocks_and_empty_jacobians():
    blocks = hessian(lambda x, y: np.sum(x * x * y), (0, 1))(X, Y)
    assert_close(blocks, [[np.diag(2 * Y), np.diag(2 * X)], [np.diag(2 * X), np.zeros((3, 3))]])
    assert jacobian(lambda x: x[:0])(X).shape == (0, 3)
    assert jacobian(lambda x: X + x.sum())(X[:0]).shape == (3, 0)


def test_a_jacobian_does_not_grow_with_its_size():
    def size(inputs, outputs):
        def function(x, a):
            return np.tanh(a @ x)

        static, args = jacobian(function), (uniform(inputs), uniform(outputs, inputs))
        assert_close(static(*args), (1 - function(*args)[:, None] ** 2) * args[1], 1e-12)
        return static.concrete_program.op._graph.size

    assert size(2, 10) == size(2, 500) and size(10, 2) == size(500, 2)
    assert size(3, 500) == size(400, 500) < 30 and size(500, 3) == size(500, 500) < 30


NOT_LINEAR = [
    *(lambda g: g - g.max(), np.sort, lambda g: g + 1, lambda g: (g @ g) * np.ones(3), np.ones_like),
    *(
        lambda g: np.where([True, False, True], g, 2.0),
        np.cumprod,
        lambda g: np.pad(g[1:], (0, 1), constant_values=1),
    ),
    lambda g: megaops.fori_loop(0, 3, lambda i, total: total + g, np.ones(3)),
    megaops.stop_gradient,
]
LINEAR = [
    *(lambda g: g - g.mean(), np.cumsum, lambda g: np.where([True, False, True], g, 0), np.zeros_like),
    *(
        lambda g: np.pad(g[1:], (0, 1)),
        lambda g: np.linalg.solve(np.eye(3) + 1, g),
        lambda g: sum(g) * np.arange(3) / 2,
    ),
    lambda g: megaops.fori_loop(0, 3, lambda i, total: 2 * total + g[::-1], np.zeros(3)),
]


@pytest.mark.parametrize("backward", NOT_LINEAR + LINEAR)
def test_a_jacobian_agrees_with_the_pullback_of_any_backward_half(backward):
    custom = megaops.custom_vjp(lambda x: x * 1.0)
    custom.defvjp(lambda x: (x * 1.0, None), lambda _, g: (backward(g),))

    def twice(x):
        return np.concatenate([custom(x), custom(x)])

    pullback = vjp(twice, X)[1]
    expected = np.array([pullback(unit)[0] for unit in np.eye(6)])
    assert_close(jacobian(twice)(X), expected)
    if backward in LINEAR:
        assert_close(jvp(twice, (X,), (Y,))[1], expected @ Y)
    else:
        with pytest.raises(TypeError, match="not linear"):
            jvp(twice, (X,), (Y,))


def test_jacobians_with_open_lengths():
    fixed, anything = InputSpec([3], "float64"), InputSpec([None], "float64")
    by_weights = to_static(jacobian(lambda w, t: w[0] * np.exp(w[1] * t)), [fixed, anything])
    for t in (X, uniform(5)):
        assert_close(by_weights(Y, t), numeric_jacobian(lambda w, t: w[0] * np.exp(w[1] * t), [Y, t]))
        assert_close(hessian(to_static(lambda x: x @ x, [anything]))(t), 2 * np.eye(len(t)))
    assert by_weights.get_traced_count() == 1
    with pytest.raises(TraceError, match="InputSpec"):
        to_static(jacobian(np.sin), [anything])(X)


# Memory and steps


def test_a_dead_gradients_buffer_is_reused():
    def chain(length):
        def function(x):
            y = x * 2
            for i in range(length):
                y[i] = 0
                y = y.reshape(-1, 2).reshape(-1)
            return np.sum(y * x)

        return summary_of(grad(function), uniform(100_000)).arena_bytes

    assert chain(12) <= chain(2) + 4096 and chain(2) <= 2 * 800_000 + 4096


def recurrence(x, count):
    y = np.zeros_like(x)
    for i in range(1, count):
        y[i] = np.sin(y[i - 1]) + x[i] * x[i - 1]
    return y @ y


def test_a_loop_over_elements_costs_the_same_for_each():
    assert_close(grad(recurrence)(uniform(8), 8), numeric_jacobian(recurrence, [uniform(8), 8]))
    x = uniform(50_000)
    gradients = [grad(lambda x, count=count: recurrence(x, int(count))) for count in (10, 20, 30)]
    few, more, most = (step_count(lambda x, gradient=gradient: gradient(x), x) for gradient in gradients)
    assert most - more == more - few
    assert summary_of(lambda x: gradients[2](x), x).arena_bytes < 4 * x.nbytes


def running_product(x, count):
    y = x.copy()
    for i in range(1, count):
        y[i] *= y[i - 1]
    return y.sum()


def by_rows(x, count):
    x, y = x.reshape(-1, 4), np.ones((len(x) // 4, 4))
    for i in range(1, count):
        y[i][1:] += np.tanh(y[i - 1][:-1] * x[i, 0])
    return y.sum()


@pytest.mark.parametrize("function", [running_product, by_rows])
def test_loops_that_update_elements_in_place(function):
    assert_close(grad(function)(uniform(24), 6), numeric_jacobian(function, [uniform(24), 6]))


@pytest.mark.parametrize("function", [recurrence, running_product, by_rows])
def test_a_loop_over_elements_does_not_sweep_the_whole_array_each_time(function):
    with emitted_programs() as emitted:
        for count in (8, 24):
            grad(function)(uniform(20_000), count)
    sweeps = [
        sum(np.prod(task.dims) > 1000 for kernel in kernels for task in kernel.tasks)
        for _, kernels in emitted
    ]
    assert len(sweeps) == 2 and sweeps[0] == sweeps[1]


# custom_vjp


@custom_vjp
def softplus(x):
    return np.log1p(np.exp(x))


softplus.defvjp(lambda x: (softplus(x), x), lambda x, g: (g / (1 + np.exp(-x)),))


def with_backward(bwd, function=lambda x: x):
    custom = custom_vjp(function)
    custom.defvjp(lambda *args: (function(*args), None), bwd)
    return custom


def test_a_custom_gradient_is_used_in_every_transformation():
    sigmoid = 1 / (1 + np.exp(-X))
    assert_close([softplus(X), to_static(softplus)(X)], [np.log1p(np.exp(X))] * 2)
    with np.errstate(over="ignore"):
        assert grad(softplus)(1000.0) == 1
    assert_close(vjp(softplus, X)[1](Y)[0], sigmoid * Y)
    assert_close(jvp(softplus, (X,), (Y,))[1], sigmoid * Y)
    assert_close(hessian(lambda x: softplus(x).sum())(X), np.diag(sigmoid * (1 - sigmoid)))
    assert_close(pickle.loads(pickle.dumps(grad(softplus)))(0.0), 0.5)


def test_both_halves_are_fused():
    assert summary_of(lambda x: vjp(softplus, x)[1](x), uniform(1000)).kernel_count == 1


def test_nested_arguments_nondiff_argnums_and_none():
    def scaled(activation, tree, y, count=2):
        return {"out": activation(tree["x"]) * y, "count": count}

    custom = custom_vjp(scaled, nondiff_argnums=(0,))
    custom.defvjp(
        lambda activation, tree, y, count: (scaled(activation, tree, y, count), (y, count)),
        lambda activation, kept, g: ({"x": activation(kept[0]) * kept[1] * g["out"]}, None, None),
    )
    found = value_and_grad(lambda x, y: custom(np.sin, {"x": x}, y=y)["out"].sum(), (0, 1))(X, Y)
    assert_close(found[0], np.sin(X) @ Y)
    assert_close(found[1], (2 * np.sin(Y), 0 * Y))


def test_a_backward_half_may_write_to_its_gradient():
    def doubled(_, g):
        g *= 2
        return (g,)

    custom = with_backward(doubled)
    assert_close(grad(lambda x, y: np.sum(np.sin(y + custom(x))), (0, 1))(X, Y), np.cos(X + Y) * [[2], [1]])


def test_a_backward_half_that_is_not_linear_is_never_transposed():
    custom = with_backward(lambda _, g: (np.clip(g, -1, 1),))
    assert_close(jacobian(lambda x: custom(x) * np.array([0.5, 3.0]))(2.0), [0.5, 1])
    with pytest.raises(TypeError, match="not linear"):
        jvp(custom, (X,), (Y,))


def test_a_backward_half_that_calls_a_custom_vjp_function_is_transposed():
    custom = custom_vjp(lambda x: 2 * x)
    custom.defvjp(lambda x: (2 * x, None), lambda _, g: (custom(g),))
    assert_close(jvp(custom, (X,), (Y,))[1], 2 * Y)


def test_a_new_backward_half_takes_effect():
    custom = with_backward(lambda _, g: (2 * g,))
    gradient = grad(custom)
    assert gradient(1.0) == 2
    custom.defvjp(lambda x: (x, None), lambda _, g: (3 * g,))
    assert gradient(1.0) == 3


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (custom_vjp(np.sin), TypeError, "defvjp"),
        (with_backward(lambda _, g: g), TypeError, "tuple"),
        (with_backward(lambda _, g: (g, g)), TypeError, "tuple"),
        (with_backward(lambda _, g: (g[:2],)), ValueError, "shape"),
        (
            lambda x: with_backward(lambda _, g: (g,), lambda y: x * y)(x),
            TypeError,
            "not one of its arguments",
        ),
    ],
)
def test_custom_vjp_refusals(function, error, message):
    with pytest.raises(error, match=message):
        grad(lambda x: function(x).sum())(X)


@pytest.mark.filterwarnings("error")
def test_many_ops_of_one_type_do_not_count_as_retracing():
    x = np.arange(1.0, 4.0)
    changing = ops.Reshape()
    for n in range(1, 11):
        builder = ops.SubgraphBuilder("scaled")
        builder.outputs(builder.apply(ops.Elemwise("mul"), [builder.input(), builder.apply_const(n)]))
        changing.shape = [*[1] * n, 3]
        for op, factor in ((builder.compile(), n), (changing, 1)):
            y, pullback = vjp(op, x)
            np.testing.assert_array_equal(pullback(np.ones_like(y))[0], np.full(3, factor))
            np.testing.assert_array_equal(jvp(op, [x], [x])[1], op(x))
