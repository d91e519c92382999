"""A gradient of the user's own holds in an op and in a file, and costs a forward call nothing but tracing."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import InputSpec, custom_vjp, grad, ops, py_func, to_static
from megaops.primitive import InsertGradientOf
from tests.saved_samples import reloaded

X = np.array([-1.0, 0.5, 2.0])
VECTOR = [InputSpec([None], "float64")]
CALLS = []


def nested(static):
    builder = ops.SubgraphBuilder("outer")
    builder.outputs(builder.apply(static.concrete_program.op, [builder.input()]))
    op = builder.get()
    op.scope = "outer"
    return op


@pytest.fixture(
    params=[
        reloaded,
        nested,
        lambda static: pickle.loads(pickle.dumps(static.concrete_program.op)),
        lambda static: reloaded(to_static(lambda x, inner=reloaded(static): inner(x), VECTOR)),  # noqa: B008
    ]
)
def detached(request):
    return lambda function: request.param(to_static(function, VECTOR))


def custom(function, forward, backward, **options):
    made = custom_vjp(function, **options)
    made.defvjp(forward, backward)
    return made


def slope(function):
    return grad(lambda x: function(x).sum())


def test_residuals_nesting_and_constants(detached):
    def parts(n, x, options):
        return {"y": x * options["k"], "n": n, "z": x.sum()}

    function = custom(
        parts,
        lambda n, x, options: (parts(n, x, options), np.cos(x)),
        lambda n, cosine, g: (g["y"] * cosine * n + g["z"] * cosine.shape[0], None),
        nondiff_argnums=(0,),
    )

    def outer(x):
        found = function(7, x * 2, {"k": 3.0})
        return found["y"] + found["z"]

    loaded = detached(outer)
    for x in (X, X[:2]):
        assert_allclose(loaded(x), 6 * x + 2 * x.sum())
        assert_allclose(slope(loaded)(x), 2 * (7 * np.cos(2 * x) + len(x) ** 2))


def test_halves_that_call_each_other_serve_higher_orders(detached):
    sine = custom(np.sin, lambda x: (sine(x), x), lambda x, g: (2 * g * cosine(x),))
    cosine = custom(np.cos, lambda x: (cosine(x), x), lambda x, g: (-3 * g * sine(x),))
    loaded = detached(lambda x: sine(x))
    assert_allclose(megaops.jvp(loaded, (X,), (X,))[1], 2 * X * np.cos(X))
    assert_allclose(slope(slope(loaded))(X), -6 * np.sin(X))
    assert_allclose(slope(slope(slope(loaded)))(X), -12 * np.cos(X))
    assert_allclose(slope(detached(slope(sine)))(X), -6 * np.sin(X))


def test_a_gradient_inserted_inside_the_trace(detached):
    loaded = detached(lambda x: 5 * x * InsertGradientOf(lambda g: np.clip(g, -x.max(), 3))(x))
    assert_allclose(slope(loaded)(X), 5 * X + [-2, 2.5, 3])
    with pytest.raises(TypeError, match="not linear"):
        megaops.jvp(loaded, (X,), (X,))


def counted_exp(x):
    CALLS.append(1)
    return np.exp(x)


def test_a_forward_callback_runs_once():
    def function(x):
        return py_func(counted_exp, x, InputSpec(x.shape, x.dtype))

    reusing = custom(function, lambda x: (reusing(x),) * 2, lambda y, g: (g * y,))
    CALLS.clear()
    assert_allclose(slope(to_static(reusing, VECTOR).concrete_program.op)(X), np.exp(X))
    assert len(CALLS) == 1
    repeating = custom(function, lambda x: (function(x),) * 2, lambda y, g: (g * y,))
    with pytest.raises(TypeError, match="could not be traced along with the forward pass"):
        slope(to_static(repeating, VECTOR).concrete_program.op)(X)


class Scaled:
    def __init__(self):
        self.scale, self.total, self.count = np.array(2.0), np.zeros(()), 0

    def forward(self, x):
        return custom(lambda x: x, lambda x: (x, None), lambda _, g: (g * self.scale,))(x)


def test_what_only_the_backward_half_reads_stays_live():
    model = Scaled()
    loaded = reloaded(to_static(model.forward, VECTOR))
    gradient = slope(loaded)
    assert_array_equal(gradient(X), [2, 2, 2])
    loaded.parameters["scale"] = np.array(5.0)
    assert_array_equal(gradient(X), [5, 5, 5])


def test_a_value_that_is_not_an_argument_is_not_given_a_zero_gradient():
    model = Scaled()
    function = custom(lambda x: x * model.scale, lambda x: (x * model.scale, None), lambda _, g: (g,))
    op = to_static(function, VECTOR).concrete_program.op
    with pytest.raises(TypeError, match="not one of its arguments"):
        grad(lambda scale: op(X, scale).sum())(model.scale)


@pytest.mark.parametrize("half", ["forward", "backward"])
@pytest.mark.parametrize(
    "fault",
    [
        lambda model, x: 1 / 0,
        lambda model, x: 1 if x.sum() > 0 else 2,
        lambda model, x: CALLS.append(1),
        lambda model, x: setattr(model, "count", model.count + 1),
        lambda model, x: np.add(model.total, x.sum(), out=model.total),
    ],
)
def test_a_half_that_fails_or_changes_something_leaves_forward_calls_alone(half, fault):
    def function(model, x):
        def forward(x):
            return 2 * x, half == "forward" and fault(model, x) is None

        def backward(_, g):
            return (g,) if half == "forward" or fault(model, g) is None else (-g,)

        return custom(lambda x: 2 * x, forward, backward)(x)

    model, static = Scaled(), to_static(function)
    CALLS.clear()
    for _ in range(2):
        assert_array_equal(static(model, X), 2 * X)
    assert (model.count, model.total, CALLS, static.get_traced_count()) == (0, 0, [], 1)
    with pytest.raises(TypeError, match="could not be traced along with the forward pass"):
        slope(static.concrete_program.op)(X)


def counting_in_a_list(x):
    seen = []
    twice = custom(lambda x: 2 * x, lambda x: (2 * x, seen.append(1)), lambda _, g: (g,))
    return twice(x) + len(seen)


def counting_in_a_variable(x):
    count = 0

    def forward(x):
        nonlocal count
        count += 1
        return 2 * x, None

    return custom(lambda x: 2 * x, forward, lambda _, g: (g,))(x) + count


def counting_with_an_iterator(x):
    numbers = iter(range(9))
    return custom(lambda x: 2 * x, lambda x: (2 * x, next(numbers)), lambda _, g: (g,))(x) + next(numbers)


def drawing(x):
    rng = np.random.default_rng(0)
    return custom(lambda x: 2 * x, lambda x: (2 * x, rng.random()), lambda _, g: (g,))(x) + rng.random()


def adding_to_the_result(x):
    results = []
    results.append(InsertGradientOf(lambda g: results.append(x) or g)(x))
    return results


@pytest.mark.parametrize(
    "function",
    [counting_in_a_list, counting_in_a_variable, counting_with_an_iterator, drawing, adding_to_the_result],
)
def test_a_half_that_changes_local_state_leaves_forward_calls_alone(function):
    assert_array_equal(to_static(function)(X), function(X), strict=True)


@pytest.mark.parametrize(
    "function", [np.sin, ops.Elemwise("sin"), functools.partial(lambda x, k: np.sin(x * k), k=1)]
)
def test_any_callable_can_be_given_a_gradient(function):
    doubled = custom(function, lambda x: (np.sin(x), None), lambda _, g: (2 * g,))
    loaded = reloaded(to_static(lambda x: doubled(x), VECTOR))
    assert_allclose(loaded(X), np.sin(X))
    assert_array_equal([slope(doubled)(X), slope(loaded)(X)], np.full((2, 3), 2))


def test_a_carried_gradient_adds_no_kernel():
    function = custom(np.sin, lambda x: (np.sin(x), np.sort(x)), lambda r, g: (r * g,))
    assert len(megaops.explain(to_static(lambda x: function(x * 2) + 1), X).kernels) == 1
