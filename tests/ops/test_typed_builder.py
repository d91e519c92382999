"""What a framework needs of the builder: types, functions as steps, and graphs that can be read."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import InputSpec, ops
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform

X, W = uniform(4, 3), uniform(3, 2, seed=1)
ROWS, ADD = InputSpec((None, 3), "float64"), ops.Elemwise("add")


def finished(builder, outputs, level=2):
    builder.outputs(outputs)
    return builder.compile(level)


# Types


def test_types_follow_from_the_inputs():
    b = ops.SubgraphBuilder("typed")
    x, unknown = b.input(ROWS), b.input()
    (y,) = b.apply(ops.MatrixMul(), [x, b.apply_const(W)])
    (shape,) = b.apply(ops.GetVarShape(), [y])
    assert b.spec(x) == ROWS and b.spec(y) == InputSpec((None, 2), "float64")
    assert b.spec(*b.apply(ops.Broadcast(), [b.apply_const(1, "int8"), shape])) == InputSpec(
        (None, 2), "int8"
    )
    assert b.spec(unknown) is None and b.spec(*b.apply(ADD, [y, unknown])) is None


def test_a_bad_step_fails_at_once_and_changes_nothing():
    b = ops.SubgraphBuilder("typed")
    x, w = b.input(ROWS), b.apply_const(W.T)
    with pytest.raises(ValueError, match=r"MatrixMul.*'typed'.*%1: float64\[None, 3\], %2: float64\[2, 3\]"):
        b.apply(ops.MatrixMul(), [x, w])
    assert b.apply(ops.MatrixMul(transposeB=True), [x, w]) == [3]
    assert_allclose(finished(b, [3])(X), X @ W)


def test_types_pass_through_subgraphs_and_loops():
    body = ops.SubgraphBuilder("body")
    _, total = body.input(), body.input()
    (doubled,) = body.apply(ADD, [total, total])
    loop = ops.Loop(finished(body, [body.apply_const(True), doubled, doubled]), carried=1)
    b = ops.SubgraphBuilder("outer")
    results = b.apply(loop, [b.apply_const(5), b.apply_const(True), b.input(ROWS)])
    assert [b.spec(y).shape for y in results] == [(), (None, 3), (5, None, 3)]
    assert finished(b, results[1:]).infer(InputSpec((7, 3), "float64"))[1].shape == (5, 7, 3)


@pytest.mark.parametrize(
    ("bad", "error"), [(X.T, ValueError), (X[0], ValueError), (X.astype("f4"), TypeError)]
)
def test_a_call_must_keep_to_the_specs(bad, error, level):
    b = ops.SubgraphBuilder("typed")
    b.apply_const(0)
    op = finished(b, b.apply(ops.Elemwise("negate"), [b.input(ROWS)]), level)
    with pytest.raises(error, match="'%2' must"):
        op(bad)
    assert_array_equal(op(X[:2]), -X[:2])


def test_a_spec_may_stop_the_gradient():
    b = ops.SubgraphBuilder("stopped")
    pair = b.input(InputSpec((), "float64", stop_gradient=True)), b.input(InputSpec((), "float64"))
    assert megaops.grad(finished(b, b.apply(ops.Elemwise("mul"), pair)), (0, 1))(2.0, 3.0) == (0, 2)


def test_any_op_infers():
    x = InputSpec((None, 6), "int8")
    assert ops.Elemwise("exp").infer(x) == (InputSpec((None, 6), "float32"),)
    assert ops.Split(1, 2).infer(x) == (InputSpec((None, 3), "int8"),) * 2
    assert ops.Reshape().infer(x, [-1, 2, 3])[0].shape == (None, 2, 3)
    assert ops.Reshape().infer(x, InputSpec((3,), "int32"))[0].shape == (None,) * 3
    assert ops.Ufunc(np.add).infer(x, 1)[0].dtype == np.int8
    with pytest.raises(ValueError, match=r"Dot.*vectors"):
        ops.Dot().infer(x, x)
    with pytest.raises(ValueError, match=r"Dot.*2 inputs"):
        ops.Dot().infer(x)


def test_a_python_op_says_how_many_outputs_it_has():
    class Halves(ops.PyOpBase):
        def infer(self, x):
            return x, x

        def forward(self, x):
            return x / 2, x / 2

    b = ops.SubgraphBuilder("halves")
    x = b.input(ROWS)
    with pytest.raises(ValueError, match="2 outputs"):
        b.apply(Halves(), [x], 1)
    assert_array_equal(finished(b, b.apply(ADD, b.apply(Halves(), [x])))(X), X)


# Variables


def test_a_variable_of_another_builder_is_refused():
    first, second = ops.SubgraphBuilder("first"), ops.SubgraphBuilder("second")
    x, _ = first.input(), second.input()
    for mistake in (lambda: second.apply(ADD, [x, x]), lambda: second.outputs([x]), lambda: second.spec(x)):
        with pytest.raises(ValueError, match=r"'second'.*another builder"):
            mistake()
    assert isinstance(x, int) and repr(x) == "1" and second.apply(ADD, [int(x), x + 0]) == [2]


def test_a_copy_shares_the_variables_made_before_it():
    first = ops.SubgraphBuilder("first")
    x = first.input()
    second, same = copy.deepcopy((first, x))
    (ours,), (theirs,) = first.apply(ADD, [x, x]), second.apply(ADD, [x, same])
    for builder, variable in (first, theirs), (second, ours):
        with pytest.raises(ValueError, match="another builder"):
            builder.outputs([variable])
    assert type(pickle.loads(pickle.dumps(x))) is int


@pytest.mark.parametrize(
    "mistake",
    [
        lambda b, v: megaops.py_func(np.sin, v, ROWS),
        lambda b, v: ADD(v, 1),
        lambda b, v: ops.Concat()([v, v]),
        lambda b, v: megaops.to_static(lambda x: x + 1)(v),
        lambda b, v: b.apply_const(v),
    ],
)
def test_a_variable_is_not_a_number(mistake):
    b = ops.SubgraphBuilder("confused")
    with pytest.raises(TypeError, match="%1 is a builder's variable"):
        mistake(b, b.input())


def test_text_and_errors_have_the_builders_numbers():
    b = ops.SubgraphBuilder("late")
    (negated,) = b.apply(ops.Elemwise("negate"), [b.input(ROWS)])
    op = finished(b, b.apply(ADD, [negated, b.input()]))
    for same in op, pickle.loads(pickle.dumps(op)):
        assert str(same).splitlines() == [
            "subgraph 'late' (%1: float64[None, 3], %3):",
            "  %2 = Elemwise(mode=Elemwise.Mode.NEGATE)(%1)",
            "  %4 = Elemwise(mode=Elemwise.Mode.ADD)(%2, %3)",
            "  return %4",
        ]
        with pytest.raises(ValueError, match="in subgraph 'late' at %4"):
            same(X, W)


def test_new_outputs_forget_the_gradient_mask():
    b = ops.SubgraphBuilder("again")
    x = b.input()
    b.outputs_has_grad([False])
    assert megaops.grad(finished(b, [x]))(1.0) == 0
    assert megaops.grad(finished(b, [x]))(1.0) == 1
    assert len(finished(b, [x, x])(X)) == 2


# Functions as steps


def layer(x, w):
    return np.tanh(x @ w).sum()


@megaops.custom_vjp
def steep(x, w):
    return layer(x, w)


steep.defvjp(lambda x, w: (layer(x, w), (x, w)), lambda both, g: tuple(g * np.ones_like(x) for x in both))


def settled(x, w):
    while np.abs(x).max() > 0.2:
        x = x * 0.7
    return x @ w


FUNCTIONS = {
    "plain": (layer, layer),
    "generalised ufunc": (np.matmul, np.matmul),
    "library": (np.dot, np.dot),
    "static": (megaops.to_static(layer), layer),
    "grad": (megaops.grad(layer, 1), lambda x, w: x.T @ (1 - np.tanh(x @ w) ** 2)),
    "vmap": (megaops.vmap(layer, (0, None)), lambda x, w: np.tanh(x @ w).sum(1)),
    "loop": (settled, settled),
}


@pytest.mark.parametrize("spec", [ROWS, None], ids=["typed", "untyped"])
@pytest.mark.parametrize(("function", "reference"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_function_is_a_step(function, reference, spec):
    b = ops.SubgraphBuilder("outer")
    op = finished(b, b.apply(np.sin, b.apply(function, [b.input(spec), b.apply_const(W)])))
    for x in X, X[:2]:
        assert_allclose(op(x), np.sin(reference(x, W)))
    assert_close(megaops.jacobian(op)(X), numeric_jacobian(lambda x: np.sin(reference(x, W)), [X]))


@pytest.mark.parametrize("spec", [ROWS, None], ids=["typed", "untyped"])
def test_a_custom_gradient_is_kept_and_saved(spec, tmp_path):
    b = ops.SubgraphBuilder("outer")
    op = finished(b, b.apply(steep, [b.input(spec), b.apply_const(W)]))
    megaops.save(op, tmp_path / "op")
    for same in op, megaops.load(tmp_path / "op", allow_import=spec is None), pickle.loads(pickle.dumps(op)):
        assert_allclose(same(X), layer(X, W))
        assert_array_equal(megaops.grad(same)(X), np.ones_like(X))


def test_what_a_typed_function_reads_becomes_constants():
    shift, state = np.ones(3), {"scale": 2.0}
    b = ops.SubgraphBuilder("outer")
    x, axis = b.input(ROWS), b.apply_const(1)
    outputs = b.apply(lambda x, axis: {"a": ((x + shift).sum(axis) * state["scale"], x), "b": 3}, [x, axis])
    shift[:], state["scale"] = 9, 9.0
    assert [b.spec(y).shape for y in outputs] == [(None,), (None, 3), ()]
    for found, expected in zip(finished(b, outputs)(X), [(X + 1).sum(1) * 2, X, 3], strict=True):
        assert_allclose(found, expected)


@pytest.mark.parametrize(
    "spec", [ROWS, InputSpec(X.shape, "float64"), None], ids=["open", "fixed", "untyped"]
)
@pytest.mark.parametrize(
    ("function", "value"),
    [(np.diff, 1), (np.reshape, [2, 6]), (np.transpose, [1, 0]), (np.tile, [2, 3]), (np.expand_dims, 1)],
)
def test_a_constant_may_give_a_shape_or_an_axis(function, value, spec):
    b = ops.SubgraphBuilder("outer")
    op = finished(b, b.apply(function, [b.input(spec), b.apply_const(value, "int32")]))
    for same in op, pickle.loads(pickle.dumps(op)), rebuilt(op):
        assert_array_equal(same(X), function(X, value))


def test_a_function_may_draw_from_a_generator():
    b, ours, theirs = ops.SubgraphBuilder("noisy"), np.random.default_rng(0), np.random.default_rng(0)
    op = finished(b, b.apply(lambda x: x + ours.normal(size=3), [b.input(ROWS)]))
    for _ in range(3):
        assert_allclose(op(X), X + theirs.normal(size=3))


def test_a_typed_function_fuses_with_its_neighbours():
    b = ops.SubgraphBuilder("outer")
    op = finished(b, b.apply(ops.Elemwise("relu"), b.apply(lambda x: x * x - 0.1, [b.input(ROWS)])))
    assert len(megaops.explain(op, X).kernels) == 1


def test_a_static_function_brings_its_own_specs():
    b = ops.SubgraphBuilder("outer")
    outputs = b.apply(megaops.to_static(lambda x: (x.min(), x.max()), [ROWS]), [b.input()])
    assert finished(b, outputs)(X) == (X.min(), X.max())


def scaled_in_place(x):
    x *= 2


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (scaled_in_place, TypeError, "scaled_in_place.*changes"),
        (lambda x: x @ x.T[:2], ValueError, "'outer', on .%1: float64.*3 columns"),
        (ops.Identity, TypeError, "the class Identity"),
    ],
)
def test_a_bad_function_fails_at_once(function, error, words):
    b = ops.SubgraphBuilder("outer")
    with pytest.raises(error, match=words):
        b.apply(function, [b.input(ROWS)])


def test_py_func_is_an_op(level):
    got = []

    def backward(y, z, dy, dz):
        got.append(dz)
        return dy * y

    b = ops.SubgraphBuilder("outer")
    op = ops.PyFunc(lambda x: (np.exp(x), x), [ROWS, ROWS], backward, skip=[0])
    y, _ = b.apply(op, [b.input()])
    assert_allclose(megaops.grad(finished(b, b.apply(ops.Reduce(), [y]), level))(X), np.exp(X))
    assert got == [None] and op.infer(ROWS) == (ROWS, ROWS)
    with pytest.raises(ValueError, match="skip holds 2"):
        b.apply(ops.PyFunc(np.exp, ROWS, skip=[2]), [y])


# Reading a graph


def rebuilt(op):
    graph, b = op.graph, ops.SubgraphBuilder(op.name)
    new = {v: b.input(spec) for v, spec in zip(graph.inputs, graph.specs, strict=True)}
    new.update((v, b.apply_const(value)) for v, value in graph.constants.items())
    for step in graph.steps:
        new.update(
            zip(step.outputs, b.apply(step.op, map(new.get, step.inputs), len(step.outputs)), strict=True)
        )
    b.outputs([new[v] for v in graph.outputs])
    b.outputs_has_grad(graph.outputs_has_grad)
    return b.compile(op.gopt_level)


def small_graph():
    b, named = ops.SubgraphBuilder("small"), InputSpec((None, 3), "float64", "x", stop_gradient=True)
    b.outputs(b.apply(ops.Split(1, 2), b.apply(ops.MatrixMul(), [b.input(named), b.apply_const(W)])))
    b.outputs_has_grad([True, False])
    return b.compile(1), named


def test_a_graph_shows_what_was_built():
    op, named = small_graph()
    graph = op.graph
    assert (graph.inputs, graph.specs, [*graph.constants], graph.outputs) == ((1,), (named,), [2], (4, 5))
    assert graph.steps == ((ops.MatrixMul(), (1, 2), (3,)), (ops.Split(1, 2), (3,), (4, 5)))
    assert rebuilt(op) == op


def test_a_graph_cannot_change_its_op():
    op, _ = small_graph()
    op.graph.steps[0].op.transposeB = True
    with pytest.raises(ValueError, match="WRITEABLE"):
        op.graph.constants[2].flags.writeable = True
    with pytest.raises(TypeError):
        op.graph.constants[2] = W
    assert op == small_graph()[0]


@pytest.mark.parametrize("function", [layer, steep, settled, megaops.grad(lambda x, w: settled(x, w).sum())])
def test_a_traced_graph_can_be_built_again(function):
    op = megaops.to_static(function).get_concrete_program(X, W).op
    assert rebuilt(op) == op
    assert_allclose(rebuilt(op)(X, W), function(X, W))


def test_a_tape_of_many_ops_traces_each_once(monkeypatch):
    many = [ops.Padding(front_offset_dim0=n) for n in range(200)]
    for op in many:
        megaops.vjp(op, X)
    monkeypatch.setattr("megaops.static.cache.trace_call", None)
    for n in range(200):
        y, pullback = megaops.vjp(ops.Padding(front_offset_dim0=n), X)
        assert_array_equal(pullback(y)[0], X)
