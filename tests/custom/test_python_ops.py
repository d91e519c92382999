"""PyOpBase and py_func: what runs, in which order, on whose memory, and how it fails."""

import gc
import pickle
import sys
import threading
import tracemalloc
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import megaops
from megaops import InputSpec, TraceError, grad, ops, py_func, to_static
from tests.support.levels import assert_fresh, compile_op

X = np.array([0.5, -1.0, 2.0])
LIKE_X = InputSpec([3], "float64")


class Cube(ops.PyOpBase):
    def forward(self, x):
        return x**3

    def backward(self, inputs, outputs, grads):
        return (3 * inputs[0] ** 2 * grads[0],)


class Scale(ops.PyOpBase):
    def __init__(self, factor):
        self.factor, self.calls = factor, 0

    def forward(self, x):
        self.calls += 1
        return x * self.factor

    def backward(self, inputs, outputs, grads):
        return grads[0] * self.factor


class Head(ops.PyOpBase):
    def __init__(self, length):
        self.length = [length]

    def infer(self, x):
        return InputSpec(self.length, x.dtype)

    def forward(self, x):
        return x[: self.length[0]]


class Returning(ops.PyOpBase):
    def __init__(self, value):
        self.value = value

    def forward(self, *arrays):
        return self.value


def ways_to_run(op, level):
    return [op, compile_op(op, 1, level), to_static(lambda x: op(x + 0) + 0, gopt_level=level)]


def test_is_a_c_subtype_that_compares_by_identity():
    assert ops.PyOpBase.__base__ is ops.OpDef and not ops.PyOpBase.__flags__ & (1 << 9)
    op = Cube(scope="here")
    assert op == op != Cube() and len({op, op, Cube()}) == 2
    assert repr(op) == "<Cube, scope 'here'>"
    assert compile_op(op, 1, 2) == compile_op(op, 1, 2) != compile_op(Cube(), 1, 2)
    loaded = pickle.loads(pickle.dumps(compile_op(Scale(3.0), 1, 2)))
    np.testing.assert_array_equal(loaded(X), 3 * X)


def test_runs_every_way_and_differentiates_to_any_order(level):
    for run in ways_to_run(Cube(), level):
        np.testing.assert_array_equal(run(X), X**3)
        assert_fresh([run(X)], [X])
        first = to_static(grad(lambda x, run=run: run(x).sum()), gopt_level=level)
        np.testing.assert_allclose(first(X), 3 * X**2)
        np.testing.assert_allclose(megaops.jacobian(first)(X), np.diag(6 * X))
        np.testing.assert_allclose(megaops.jvp(run, (X,), (X,))[1], 3 * X**3)
    assert grad(grad(grad(Cube())))(2.0) == 6
    assert to_static(lambda x: megaops.apply(CUBE, x)[0])(X)[2] == 8


CUBE = Cube()


def test_a_frozen_dataclass_can_be_an_op():
    @dataclass(frozen=True)
    class Shift(ops.PyOpBase):
        amount: float
        mode: str = "fast"

        def forward(self, x):
            return x + self.amount

    assert compile_op(Shift(1.0), 1, 2) == compile_op(Shift(1.0), 1, 2)
    np.testing.assert_array_equal(to_static(lambda x: Shift(2.0)(x) + Shift(1.0)(x))(X), 2 * X + 3)


def test_several_outputs_and_lengths_that_the_result_settles(level):
    class Positive(ops.PyOpBase):
        def infer(self, x):
            return InputSpec([None], x.dtype), InputSpec([], "int64")

        def forward(self, x):
            return x[x > 0], np.count_nonzero(x > 0)

    builder = ops.SubgraphBuilder("several")
    values, count = builder.apply(Positive(), [builder.input()], 2)
    builder.outputs([*builder.apply(ops.Elemwise("exp"), [values]), count])
    static = to_static(lambda x: np.exp(Positive()(x)[0]).mean(), [InputSpec([None], "f8")], level)
    for x in (X, -X, np.ones(7)):
        values, count = builder.compile(level)(x)
        np.testing.assert_allclose(values, np.exp(x[x > 0]))
        assert count == len(values)
        np.testing.assert_allclose(static(x), values.mean())
    assert static.get_traced_count() == 1
    with pytest.raises(ValueError, match=r"Positive.*2 outputs.*has 1.*nr_outputs"):
        compile_op(Positive(), 1, level)(X)


def test_python_numbers_are_weak_beside_arrays():
    result = to_static(lambda x, k: py_func(np.multiply, [x, k], InputSpec([3])))(X.astype("f4"), 2.0)
    assert result.dtype == np.float32
    assert py_func(lambda k: k.copy(), 2.0, InputSpec([], "f8")) == 2


def test_effects_run_once_per_call_and_in_order(level):
    log, source = [], iter(range(1000))

    def f(x):
        py_func(lambda a: log.append(("first", a[0])), x, None)
        drawn = [py_func(lambda: next(source), None, InputSpec([], "int64")) for _ in range(3)]
        py_func(lambda a: log.append(("constant", a[0])), np.ones(1), None)
        return (x * drawn[0] * 10 + drawn[1]).sum()

    static, gradient = to_static(f, gopt_level=level), to_static(grad(f), gopt_level=level)
    assert [static(X), static(X)] == [3, 57]
    assert [gradient(X)[0], gradient(X)[0]] == [60, 90]
    assert log == [("first", 0.5), ("constant", 1)] * 4
    assert static.get_traced_count() == gradient.get_traced_count() == 1

    builder = ops.SubgraphBuilder("no outputs")
    builder.apply(
        to_static(lambda x: py_func(log.append, x, None)).get_concrete_program(X).op, [builder.input()]
    )
    builder.outputs([])
    assert builder.compile(level)(X) == () and len(log) == 9


LOG, OFFSET = [], 0.0


def test_a_callback_sees_the_real_surroundings(monkeypatch):
    count, table, seen = 0, np.zeros(3), []

    class Model:
        def __init__(self):
            self.history = {}

        @to_static
        def step(self, x, n):
            local, alias = np.arange(3.0), table

            def callback(a):
                nonlocal count
                count += 1
                self.history[count] = type(np), type(alias), type(local), type(n)
                return a + OFFSET + alias + local + n

            py_func(LOG.append, x, None)
            py_func(seen.append, x, None)
            return py_func(callback, x, LIKE_X)

    model = Model()
    for turn in range(10):
        monkeypatch.setattr(sys.modules[__name__], "OFFSET", float(turn))
        table[:] = 100 * turn
        np.testing.assert_array_equal(model.step(X, 7), X + 101 * turn + np.arange(3) + 7)
    assert count == len(seen) == len(LOG) == 10 and model.step.get_traced_count() == 1
    assert model.history[10] == (type(sys), np.ndarray, np.ndarray, int)
    assert model.step(X, 8)[0] == 917.5


def test_what_both_sides_read_stays_guarded():
    factors = [2.0]

    def helper(a):
        return a * factors[0]

    static = to_static(lambda x: py_func(helper, x, LIKE_X) + helper(x))

    @to_static
    def forgiving(x):
        try:
            extra = factors[0]
            x = x + extra
        except Exception:
            pass
        return py_func(lambda a: a * factors[0], x, LIKE_X)

    for factors[0] in (2.0, 3.0, 4.0):
        np.testing.assert_array_equal(static(X), 2 * X * factors[0])
        np.testing.assert_array_equal(forgiving(X), (X + factors[0]) * factors[0])


def test_each_object_argument_gets_its_own_callbacks():
    class Log:
        def __init__(self):
            self.rows = []

        def add(self, x):
            self.rows.append(x)

    static, logs = to_static(lambda log, x: py_func(log.add, x, None)), [Log(), Log()]
    for log in (*logs, logs[0]):
        static(log, X)
    assert [len(log.rows) for log in logs] == [2, 1]


def test_callbacks_made_in_a_loop_keep_their_own_values():
    def f(x):
        op = Scale(1.0)
        for i in range(3):
            x = py_func(lambda a: a + 10**i, x, LIKE_X)  # noqa: B023
            op.factor = i + 2
            x = op(x)
        return x

    np.testing.assert_array_equal(to_static(f)(X), f(X))


def test_a_callback_cannot_hold_a_traced_value():
    with pytest.raises(TraceError, match=r"traced value `y`.*as an input"):
        to_static(lambda x, y: py_func(lambda a: a + y, x, LIKE_X), fallback=False)(X, X + 1)
    with pytest.raises(TraceError, match=r"Scale holds the traced value `factor`"):
        to_static(lambda x: Scale(x + 1)(x), fallback=False)(X)


def test_kept_arrays_are_never_overwritten(level):
    kept = []

    def step(x):
        py_func(lambda *arrays: kept.append(arrays), [x, x * 2], None)
        x += 1
        return py_func(lambda a: kept.append((a, a * 2)) or a, x * 1, InputSpec(x.shape, x.dtype))

    static, x = to_static(step, gopt_level=level), np.zeros(100_000)
    for _ in range(3):
        static(x)[:] = -1
    assert [a[0] for a, _ in kept] == [0, 1, 1, 2, 2, 3]
    assert all((a == a[0]).all() and (b == 2 * a).all() and not a.flags.writeable for a, b in kept)


def test_returned_arrays_are_neither_written_nor_trusted_to_stay(level):
    buffer = np.zeros(3)

    def into_buffer(a):
        return np.multiply(a, 2, out=buffer)

    def f(x):
        first, second = py_func(into_buffer, x, LIKE_X), py_func(into_buffer, x + 1, LIKE_X)
        same = py_func(lambda a: a, x, LIKE_X)
        same += 1
        second[0] = 7
        return first, second, same

    x = X.copy()
    results = to_static(f, gopt_level=level)(x)
    np.testing.assert_array_equal(results, [2 * X, [7, 0, 6], X + 1])
    np.testing.assert_array_equal([x, buffer], [X, 2 * X + 2])
    assert_fresh([*results, Returning(buffer)(X), py_func(np.flip, X, LIKE_X)], [x, buffer, X])


def test_large_arrays_arrive_without_a_copy():
    x, addresses = np.ones(1_000_000), []
    fresh = py_func(lambda a: addresses.append((y := a + 1).ctypes.data) or y, x, InputSpec.from_numpy(x))
    assert addresses.pop() == fresh.ctypes.data
    to_static(lambda x: py_func(lambda a: addresses.append(a.ctypes.data), x, None))(x)
    assert addresses == [x.ctypes.data]


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ((X, X), ValueError, "must return 1 output, not 2"),
        (None, TypeError, "output 0 must be an array, not NoneType"),
        ("text", TypeError, "output 0 must be an array, not str"),
        (X.astype("f4"), TypeError, "output 0 must be float64, not float32"),
        (X[:2], ValueError, r"output 0 must have shape \(3,\), not \(2,\)"),
        (np.ma.array(X), TypeError, "masked"),
    ],
)
def test_wrong_results_are_named(value, error, message):
    op = Returning(X)
    op.scope = "stem"
    for run in ways_to_run(op, 2):
        op.value = value
        with pytest.raises(error, match=rf"Returning \(scope 'stem'\): forward.*{message}") as caught:
            run(X)
        assert ("in subgraph" in str(caught.value)) == (run is not op)
        op.value = X.astype(">f8")[::-1]
        np.testing.assert_array_equal(run(X), X[::-1])


@pytest.mark.parametrize(
    ("gradients", "error", "message"),
    [
        (lambda g: (g, g), ValueError, "must return 1 gradient, not 2"),
        (lambda g: g[:2], ValueError, r"input 0 must have shape \(3,\), not \(2,\)"),
        (lambda g: g.astype("f4"), TypeError, "input 0 must be float64, not float32"),
        (lambda g: "text", TypeError, "input 0 must be an array.*not str"),
    ],
)
def test_wrong_gradients_are_named(gradients, error, message):
    class Wrong(Cube):
        def backward(self, inputs, outputs, grads):
            return gradients(grads[0])

    with pytest.raises(error, match=f"Wrong: backward.*{message}"):
        grad(lambda x: Wrong()(x).sum())(X)
    with pytest.raises(error, match=rf"backward_func of py_func\(sin\).*{message}"):
        grad(lambda x: py_func(np.sin, x, LIKE_X, lambda x, y, g: gradients(g)).sum())(X)


def test_what_is_missing_says_how_to_supply_it():
    with pytest.raises(NotImplementedError, match=r"define forward\(self"):
        ops.PyOpBase()(X)
    with pytest.raises(TypeError, match="define infer"):
        Returning(X)()
    with pytest.raises(TypeError, match=r"Returning: define its backward"):
        grad(lambda x: Returning(X)(x).sum())(X + 1)
    with pytest.raises(TypeError, match="give it a backward_func"):
        grad(lambda x: py_func(np.sin, x, LIKE_X).sum())(X)
    with pytest.raises(ValueError, match="cannot both be empty"):
        py_func(print, None, [])
    with pytest.raises(TypeError, match="InputSpec for output 0, not ndarray"):
        py_func(np.sin, X, X)
    with pytest.raises(ValueError, match="not a member of x or out"):
        py_func(np.sin, X, LIKE_X, np.cos, X.copy())


@pytest.mark.parametrize("method", ["infer", "forward"])
@pytest.mark.parametrize("kind", [ValueError, KeyError, KeyboardInterrupt])
def test_exceptions_pass_unchanged_and_leak_nothing(method, kind):
    def fail(*args):
        raise kind("mine")

    op, x = Cube(), X.copy()
    setattr(op, method, fail)
    runs = ways_to_run(op, 2)
    references = sys.getrefcount(x)
    for run in runs:
        with pytest.raises(kind) as caught:
            run(x)
        assert caught.value.args == ("mine",) and caught.value.__notes__ == ["in the Python op Cube"]
    del caught
    gc.collect()
    assert sys.getrefcount(x) == references
    delattr(op, method)
    for run in runs:
        np.testing.assert_array_equal(run(x), X**3)


def test_a_graph_keeps_its_op_alive_and_cycles_are_collected():
    op = Cube()
    graph = op.graph = compile_op(op, 1, 2)
    op.static = to_static(lambda x, op=op: op(x))
    op(X), op.static(X)
    reference = weakref.ref(op)
    del op
    gc.collect()
    np.testing.assert_array_equal(graph(X), X**3)
    del graph
    gc.collect()
    assert reference() is None


def test_a_callback_may_call_its_own_graph_from_any_thread():
    def countdown(x):
        if x[0] <= 0:
            return x
        results = []
        thread = threading.Thread(target=lambda: results.append(static(x - 2)))
        thread.start()
        thread.join(60)
        return results[0] + static(x - 100)

    static = to_static(lambda x: py_func(countdown, x + 1, InputSpec(x.shape, x.dtype)) * 1)
    assert (static(np.full(200_000, 1.0)) == -97 - 98).all()


def test_changed_attributes_take_effect():
    scale, head = Scale(2.0), Head(1)
    functions = [
        *ways_to_run(scale, 2),
        grad(lambda x: (scale(x) * X).sum()),
        to_static(lambda x: x * scale.factor),
    ]
    heads, mean = ways_to_run(head, 2), to_static(lambda x: head(x).mean())
    frozen = mean.get_concrete_program(X).op
    for scale.factor, head.length[0] in [(2.0, 1), (3.0, 2), (np.array([1.0, 2, 3]), 3)]:
        for function in functions:
            np.testing.assert_array_equal(function(X), X * scale.factor)
        for function in heads:
            np.testing.assert_array_equal(function(X), X[: head.length[0]])
        assert mean(X) == X[: head.length[0]].mean()
    assert functions[2].get_traced_count() == 1
    with pytest.raises(ValueError, match=r"output 0 of Head.*shape \(1,\), not \(3,\)"):
        frozen(X)
    with pytest.raises(TraceError, match="cannot be changed while tracing"):
        to_static(lambda x: setattr(scale, "factor", 5.0) or scale(x), fallback=False)(X)


def test_backward_cannot_read_what_forward_stores():
    class Stateful(ops.PyOpBase):
        def forward(self, x):
            self.saved = np.exp(x)
            return self.saved

        def backward(self, inputs, outputs, grads):
            return self.saved * grads[0]

    op = Stateful()
    op(X * 0)
    with pytest.raises(TraceError, match="`saved` was set during the call"):
        grad(lambda x: op(x).sum())(X)


def test_backward_func_gets_inputs_outputs_and_gradients(level):
    calls, received = [], []
    specs = [InputSpec([None], "f8"), InputSpec([None], "f8")]

    def forward(a, n, b):
        calls.append("forward")
        return a * n + b * b, a

    def backward(*args):
        received.append(args)
        n, b, _, g, _ = args
        return g * n, None, None if b[0] > 100 else 2 * b * g

    def f(a, b):
        y, _ = py_func(forward, [a, np.int32(3), b], specs, backward, [a, specs[0]])
        return (y * y).sum()

    gradient = megaops.value_and_grad(to_static(f, specs, level), (0, 1))
    _, (da, db) = gradient(X, X + 1)
    y = 3 * X + (X + 1) ** 2
    np.testing.assert_allclose([da, db], [6 * y, 4 * y * (X + 1)])
    assert calls == ["forward"] and received[0][-1] is None
    np.testing.assert_array_equal(received[0][2], X)
    assert gradient(np.ones(5), np.full(5, 200.0))[1][1].tolist() == [0] * 5


def test_skipped_variables_are_not_kept():
    def held_by_pullback(skip):
        def f(x):
            y, spec = x * 2, InputSpec(x.shape, x.dtype)
            return py_func(np.negative, y, spec, lambda *args: -args[-1], [y, spec] if skip else None).sum()

        x = np.ones(1_000_000)
        tracemalloc.start()
        _, pullback = megaops.vjp(f, x)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert (pullback(1.0)[0] == -2).all()
        return held // x.nbytes

    assert (held_by_pullback(False), held_by_pullback(True)) == (2, 0)


def test_an_opaque_gradient_is_first_order_and_reverse_only():
    calls = []

    def f(x):
        return py_func(np.sin, x, InputSpec([], "f8"), lambda x, y, g: calls.append(g) or g * np.cos(x))

    with pytest.raises(TypeError, match=r"backward_func of py_func\(sin\) a second time"):
        grad(grad(f))(1.0)
    with pytest.raises(TypeError, match="forward mode"):
        megaops.jvp(f, (1.0,), (1.0,))
    np.testing.assert_allclose(megaops.jacobian(lambda x: f(x) * X)(1.0), np.cos(1) * X)
    assert calls == list(X)


def test_the_rest_stays_fused():
    static = to_static(lambda x: np.tanh(Cube()(np.exp(x) * 2 + 1)) * 3 - 1)
    op, x = static.get_concrete_program(X).op, (X,)
    stage = megaops.runners.runner_for(op).program_for(x)
    runner, values = stage.advance(x)
    assert (
        stage.runner.program_for(x).summary.task_count == runner.program_for(values).summary.task_count == 1
    )


def test_a_network_of_py_funcs_trains_as_the_native_one_does(level):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(32, 5)), rng.integers(0, 3, 32)

    def cross_entropy(p, labels):
        return -np.log(p[np.arange(32), labels])

    def cross_entropy_gradient(p, labels, g):
        result = np.zeros_like(p)
        result[np.arange(32), labels] = -g / p[np.arange(32), labels]
        return result, None

    def python_tanh(z):
        return py_func(np.tanh, z, InputSpec(z.shape, z.dtype), lambda y, g: g * (1 - y * y), z)

    def python_loss(p, labels):
        out = InputSpec([32], p.dtype)
        return py_func(cross_entropy, [p, labels], out, cross_entropy_gradient, out)

    def train(tanh, losses_of):
        def loss(weights):
            e = np.exp(tanh(tanh(x @ weights[0]) @ weights[1]) @ weights[2])
            return losses_of(e / e.sum(1, keepdims=True), labels).mean()

        def step(weights):
            value, gradients = megaops.value_and_grad(loss)(weights)
            for w, g in zip(weights, gradients, strict=True):
                w -= 0.3 * g
            return value

        static = to_static(step, gopt_level=level)
        weights = [np.random.default_rng(1).normal(size=shape) for shape in [(5, 8), (8, 8), (8, 3)]]
        return [static(weights) for _ in range(30)]

    native = train(np.tanh, cross_entropy)
    np.testing.assert_allclose(train(python_tanh, python_loss), native, rtol=1e-10)
    assert native[-1] < native[0] / 2


@pytest.mark.parametrize("spec_of", [lambda x: InputSpec(x.shape, x.dtype), InputSpec.from_numpy])
def test_a_spec_made_from_a_traced_array_keeps_its_lengths_open(spec_of):
    def tanh(x):
        return megaops.py_func(np.tanh, x, spec_of(x), lambda y, dy: dy * (1 - y * y), [x]).sum()

    gradient = megaops.to_static(megaops.grad(tanh), [InputSpec([None, 2], "float64")])
    for x in (np.ones((1, 2)), np.eye(3, 2)):
        np.testing.assert_allclose(gradient(x), np.cosh(x) ** -2)
    assert gradient.get_traced_count() == 1


@pytest.mark.parametrize("backward", [None, lambda x, y, dy: dy])
def test_an_output_spec_can_stop_the_gradient(backward):
    out = InputSpec([], "float64", stop_gradient=True)
    assert megaops.grad(lambda x: x * megaops.py_func(np.square, x, out, backward))(3.0) == 9
