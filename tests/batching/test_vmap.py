"""`vmap` gives what a loop of Python's over the undecorated function does."""

import dataclasses
import functools
import pickle
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from scipy import linalg

import megaops
from megaops import InputSpec, TraceError, grad, ops, to_static, vmap
from megaops.compiler.control import batches
from tests.control.test_ops import built
from tests.saved_samples import reloaded
from tests.support.control import count_of, looped, noise, same
from tests.support.finite_differences import assert_close, numeric_jacobian
from tests.support.levels import using_threads
from tests.support.tiers import opcodes_of


def network(w, x):
    return np.tanh(np.tanh(w @ x) @ w).sum()


def recurrent(w, xs):
    h, states = np.zeros(len(w)), np.zeros((len(xs), len(w)))
    for t in range(len(xs)):
        h = np.tanh(w @ h * 0.2 + xs[t])
        states[t] = h
        if t % 3 == 0:
            h = h @ w * 0.1
    return states[::7].sum()


def recurrent_list(w, xs):
    h, states = xs[0], []
    for t in range(1, len(xs)):
        h = np.tanh(h @ w * 0.2 + xs[t])
        states.append(h)
    return (np.stack(states) ** 2).sum()


def settling(w, x):
    y = w @ x
    while np.abs(y).max() > 0.5:
        y = 0.6 * np.sin(y) * y
    return (y @ w).sum()


def pendulum(w, x):
    angle, speed = x[0], x[1]
    for _ in range(50):
        speed -= 0.1 * w[0, 0] * np.sin(angle)
        angle += 0.1 * speed
    return angle


def masked(w, x):
    return x[x > w[0, 0]].sum() * w[1, 1] + x[: np.argmax(x)].sum()


def looking_up(w, x):
    return np.sin(w[np.argsort(x)[:3]]).sum() * x[0] + w[np.argmax(x), 2]


def either(w, x):
    return (w @ x).sum() if x[0] > 0 else np.log(-x[0]) * w[0, 0]


W = noise(0, 20, 20)
PROGRAMS = {
    **dict.fromkeys((network, settling, pendulum, masked, looking_up, either), (20,)),
    **dict.fromkeys((recurrent, recurrent_list), (40, 20)),
}


@pytest.mark.parametrize("size", [0, 1, 5, 70])
@pytest.mark.parametrize("function", PROGRAMS)
def test_values_and_gradients(function, size):
    xs, mapped = noise(size, size, *PROGRAMS[function]), vmap(function, (None, 0))
    same(mapped(W, xs), np.array([function(W, x) for x in xs]))
    each = grad(function, (0, 1))
    by_w, by_x = (
        np.reshape([each(W, x)[n] for x in xs], (size, *y)) for n, y in enumerate((W.shape, xs.shape[1:]))
    )
    same(vmap(each, (None, 0))(W, xs), (by_w, by_x))
    same(grad(lambda w, xs: mapped(w, xs).sum(), (0, 1))(W, xs), (by_w.sum(0), by_x))
    dw, dx = noise(1, *W.shape), noise(2, *xs.shape)
    slopes = [np.vdot(a, dw) + np.vdot(b, d) for a, b, d in zip(by_w, by_x, dx, strict=True)]
    same(megaops.jvp(mapped, (W, xs), (dw, dx))[1], np.array(slopes))


@pytest.mark.parametrize("function", PROGRAMS)
def test_nested_and_to_second_order(function):
    ws, xs = noise(1, 20, 2, 20), noise(2, 3, *PROGRAMS[function])
    inner = vmap(function, (None, 0))
    same(vmap(inner, (1, None), 1)(ws, xs), np.array([[function(ws[:, n], x) for n in range(2)] for x in xs]))

    def loss(scales):
        return np.sin(inner(W * scales[0] + scales[1], xs * scales[2])).sum()

    point = np.array([0.3, 0.01, 0.5])
    assert_close(megaops.hessian(loss)(point), numeric_jacobian(grad(loss), [point]), 1e-4)


@pytest.mark.parametrize("function", PROGRAMS)
def test_saved_and_pickled(function):
    xs, mapped = noise(1, 20, *PROGRAMS[function]), vmap(functools.partial(function), (None, 0))
    summed = grad(lambda w, xs: mapped(w, xs).sum())
    expected = mapped(W, xs), summed(W, xs)
    same((reloaded(mapped)(W, xs), reloaded(summed)(W, xs)), expected)
    same(pickle.loads(pickle.dumps(mapped))(W, xs), expected[0])


def test_a_batch_of_products_is_one_product():
    xs = noise(1, 500, 20)
    for function in (vmap(network, (None, 0)), grad(lambda w, xs: vmap(network, (None, 0))(w, xs).sum())):
        assert opcodes_of(function, W, xs).count("LAUNCH") == 1
        assert "NEXT" not in opcodes_of(function, W, xs)
    large, xs = noise(0, 300, 300), noise(1, 2000, 300)
    function(large, xs)
    tracemalloc.start()
    function(large, xs)
    assert tracemalloc.get_traced_memory()[1] < 50e6  # each element's own gradient would take 1.4 GB
    tracemalloc.stop()


@pytest.mark.parametrize("function", [recurrent, pendulum])
def test_a_loop_that_all_take_alike_stays_one_loop(function):
    found = opcodes_of(vmap(function, (None, 0)), W, noise(1, 64, *PROGRAMS[function]))
    assert found.count("NEXT") == 1 and "FORK" not in found


def test_own_paths_are_shared_among_threads_and_give_the_same_bits():
    mapped, xs = vmap(settling, (None, 0)), noise(1, 300, 20)
    summed = grad(lambda w: mapped(w, xs).sum())
    assert "FORK" in opcodes_of(mapped, W, xs) and count_of(ops.Map, mapped) >= 2
    results = []
    for threads in (1, 2, 5):
        with using_threads(threads):
            results.append((mapped(W, xs).tobytes(), summed(W).tobytes()))
    assert len({*results}) == 1


@pytest.mark.parametrize("size", [7, 64, 101])
def test_large_temporaries_are_made_a_chunk_at_a_time(size, monkeypatch):
    def function(w, x):
        return np.cumsum(np.outer(x, x) @ w, 0).sum(1)

    monkeypatch.setattr(batches, "_MAX_BYTES", 20_000)
    monkeypatch.setattr(batches, "_CHUNK_BYTES", 10_000)
    xs, mapped = noise(size, size, 20), vmap(lambda w, x: function(w, x), (None, 0))
    same(mapped(W, xs), looped(function, (None, 0), W, xs))
    assert "FORK" in opcodes_of(mapped, W, xs)
    same(
        grad(lambda w: mapped(w, xs).sum())(W), sum(grad(lambda w, x: function(w, x).sum())(W, x) for x in xs)
    )


def test_a_loop_is_not_entered_by_the_elements_that_its_branch_keeps_out():
    def function(v):
        turns = 0
        if v > 0:
            while v < 1000:
                v, turns = v * 1.1, turns + 1
        return v, turns

    for x in (noise(0, 9), np.array([0.0, -1.0, 2000.0, 1e-3])):
        same(vmap(function)(x), looped(function, (0,), x))


def test_writes_at_each_elements_own_indices():
    def function(start, slots, values):
        out = start.copy()
        for i in range(len(slots)):
            out[slots[i]] = 0.5 * out[slots[i]] + values[i]
        return out

    for size in (6, 40):
        args = noise(0, 6, 2), np.random.default_rng(0).integers(-6, 6, (50, size)), noise(1, 50, 2)
        same(vmap(function, (None, 1, None))(*args), looped(function, (None, 1, None), *args))


@dataclasses.dataclass
class Pair:
    left: object
    right: object


def test_axes_are_nested_as_the_values_are():
    def function(pair, options, scale=2.0, *, shift):
        return {"sum": pair.left + pair.right * options["w"] * scale + shift, "rest": (options["w"], None, 3)}

    mapped = vmap(function, (Pair(0, -1), {"w": None, "name": None}), {"sum": -1, "rest": (None, 0, 0)})
    a, b, w, shift = noise(0, 4, 3), noise(1, 3, 4), noise(2, 3), noise(3, 4)
    found = mapped(Pair(a, b), {"w": w, "name": "text"}, shift=shift)
    same(found, {"sum": a.T + b * w[:, None] * 2 + shift, "rest": (w, None, np.full(4, 3))})


def test_inside_a_static_function_with_open_lengths():
    @to_static(input_spec=[InputSpec([None, None], "float64"), InputSpec([None], "float64")])
    def function(xs, scales):
        total = 0.0
        for i in range(40):
            total += vmap(lambda x, scale, i: np.sort(x)[::-1] * scale + i, (0, 0, None))(xs, scales, i)
        return total

    for shape in ((3, 4), (0, 2), (20, 30)):
        xs, scales = noise(0, *shape), noise(1, shape[0])
        same(function(xs, scales), 40 * np.sort(xs)[:, ::-1] * scales[:, None] + 780)
    with pytest.raises(ValueError, match="batch sizes"):
        function(xs, scales[1:])
    assert function.get_traced_count() == 1


def test_lengths_that_come_from_data():
    mapped = vmap(lambda x, start: x[start : start + 3])
    xs = noise(0, 4, 9)
    same(mapped(xs, np.array([0, 6, 2, 2])), np.array([xs[0, :3], xs[1, 6:], xs[2, 2:5], xs[3, 2:5]]))
    with pytest.raises(ValueError, match="must have one shape"):
        mapped(xs, np.array([0, 7, 2, 2]))


def test_a_write_to_an_element_reaches_the_argument():
    def function(x, scale):
        x[1:] *= scale

    xs, expected = noise(0, 3, 5), noise(0, 3, 5)
    expected[1:] *= np.arange(5.0)
    assert vmap(function, (1, 0))(xs, np.arange(5.0)) is None
    same(xs, expected)


def test_effects_happen_for_each_element_in_order():
    log = []

    class Noting(ops.PyOpBase):
        def __init__(self, name):
            super().__init__()
            self.name = name

        def infer(self, x):
            return x

        def forward(self, x):
            log.append((self.name, x[0]))
            return 2 * x

        def backward(self, inputs, outputs, grads):
            return 2 * grads[0]

    first, second = Noting("first"), Noting("second")

    def function(w, x, generator):
        y = second(first(w @ x) + generator.normal(size=20))
        return (y @ w).sum()

    xs = noise(1, 6, 20)
    expected = looped(function, (None, 0, None), W, xs, np.random.default_rng(1))
    names, log[:] = [name for name, _ in log], []
    mapped = vmap(function, (None, 0, None))
    value, found = megaops.value_and_grad(lambda *args: mapped(*args).sum())(W, xs, np.random.default_rng(1))
    assert [name for name, _ in log] == names
    same(value, expected.sum())
    total = lambda w: looped(function, (None, 0, None), w, xs, np.random.default_rng(1)).sum()  # noqa: E731
    assert_close(found, numeric_jacobian(total, [W]), 1e-5)


def test_a_library_is_called_for_each_element():
    def function(a):
        return linalg.sqrtm(a @ a.T + np.eye(3)).real.sum()

    stack = noise(0, 5, 3, 3)
    same(vmap(function)(stack), looped(function, (0,), stack))


def test_a_custom_gradient_sees_each_element():
    clipped = megaops.custom_vjp(lambda x: x * 1.0)
    clipped.defvjp(lambda x: (x * 1.0, None), lambda _, g: (g / np.linalg.norm(g),))
    xs = noise(0, 5, 3)
    found = grad(lambda xs: vmap(lambda x: (clipped(x) ** 2).sum())(xs).sum())(xs)
    same(found, xs / np.linalg.norm(xs, axis=1, keepdims=True))


@pytest.mark.parametrize("as_text", [False, True])
def test_an_error_that_all_raise_has_the_first_elements_values(as_text):
    def function(x):
        raise KeyError(f"{x[1] * 2:.0f}" if as_text else x[1] * 2)

    with pytest.raises(KeyError) as caught:
        vmap(function)(np.arange(6.0).reshape(2, 3))
    assert caught.value.args == ("2" if as_text else 2,)


def test_the_first_elements_error_is_raised():
    def function(x, table):
        while x > 1:
            x = x / 2
        if x < 0:
            raise KeyError(x)
        return table[int(x * 10)]

    xs, mapped = np.linspace(0, 0.9, 500), vmap(function, (0, None))
    xs[[200, 490]] = -1, -2
    with pytest.raises(KeyError) as raised:
        mapped(xs, np.arange(10))
    assert raised.value.args == (-1,)
    with pytest.raises(IndexError, match=r"index 2 is out of bounds.*") as raised:
        mapped(xs, np.arange(2))
    assert "test_vmap.py" in str(raised.value)


@pytest.mark.parametrize("endless", [0, 63])
def test_ctrl_c_stops_an_endless_element(endless):
    def function(x):
        while x < 1:
            x = x * 2
        return x

    mapped, xs = vmap(function), np.full(64, 1e-300)
    mapped(xs)
    xs[endless] = 0
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            mapped(xs)
    finally:
        signal.signal(signal.SIGINT, before)


def add(x, y):
    return x + y


def add_to(x, y):
    y += x


class Counter:
    count = 0

    def step(self, x):
        self.count += 1
        return x


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: vmap(add)(W, W[1:]), ValueError, "`x` has 20 along axis 0, and argument `y` has 19"),
        (lambda: vmap(add)(W, {"a": W, "b": W[1:]}), ValueError, r"argument `y`\['b'\] has 19"),
        (lambda: vmap(add)(W, y=W[1:]), ValueError, "keyword argument `y` has 19"),
        (lambda: vmap(add, (0,))(W, W), ValueError, "none for argument `y`"),
        (lambda: vmap(add, (0, 0, 0))(W, W), ValueError, "3 entries, for 2"),
        (lambda: vmap(add, (0, 2))(W, W), ValueError, r"argument `y` has shape \(20, 20\).*axis 2"),
        (lambda: vmap(add)(W, 1.5), ValueError, r"argument `y` has shape \(\)"),
        (lambda: vmap(add)(W, "text"), ValueError, "argument `y` is a str"),
        (lambda: vmap(add, (0, (0, 0)))(W, W), ValueError, r"\(0, 0\) for argument `y`"),
        (lambda: vmap(add, None)(W, W), ValueError, "gives no argument an axis"),
        (lambda: vmap(add, 0, None)(W, W), ValueError, "differs from element to element"),
        (lambda: vmap(add, 0, 2)(W, W), ValueError, "at axis 2"),
        (lambda: vmap(add, 0, (0, 0))(W, W), ValueError, "out_axes has"),
        (lambda: vmap(add, "0"), TypeError, "in_axes must be"),
        (lambda: vmap(3), TypeError, "expected a function"),
        (lambda: vmap(lambda x: "text")(W), TypeError, "cannot stack"),
        (lambda: vmap(add_to, (0, None))(W, np.zeros(20)), TraceError, "an array that all elements share"),
        (lambda: vmap(Counter().step)(W), TraceError, "the attribute 'count'"),
    ],
)
def test_bad_input(use, error, message):
    with pytest.raises(error, match=message):
        use()


PRODUCT = built("product", 2, lambda step, x, w: [*step(ops.MatrixMul(), x, w), *step("sin", x)])


def test_the_op(level):
    op = built("outer", 2, lambda step, *xs: step(ops.Map(PRODUCT, in_axes=[-1, None]), *xs), level)
    xs = noise(1, 20, 7)
    same(op(xs, W), (xs.T @ W, np.sin(xs.T)))
    same(
        grad(lambda xs, w: op(xs, w)[0].sum(), (0, 1))(xs, W),
        (W.sum(1)[:, None] + 0 * xs, xs.sum(1)[:, None] + 0 * W),
    )
    same(ops.Map(PRODUCT, [1, None], summed=1)(xs, W, np.ones(20)), (xs.T @ W, 1 + np.sin(xs).sum(1)))


def test_the_op_with_effects_along_the_axis_that_means_all_to_megengine():
    op = ops.Map(built("dropping", 1, lambda step, x: step(ops.Dropout(0.0), x)[:1]), in_axes=7)
    xs = noise(0, 2, 1, 1, 1, 1, 1, 1, 3)
    same(to_static(lambda xs: op(xs), fallback=False)(xs), np.moveaxis(xs, 7, 0))


def test_the_op_is_a_value():
    op = ops.Map(PRODUCT, [0, None])
    assert op == reloaded(op) == pickle.loads(pickle.dumps(op)) != ops.Map(PRODUCT)
    assert hash(op) == hash(ops.Map(PRODUCT, (0, None))) and repr(op) == "Map('product', in_axes=[0, None])"
    for axes, message in (([0], "1 entries"), ([None, None], "at least one")):
        with pytest.raises(ValueError, match=message):
            ops.Map(PRODUCT, axes)
    with pytest.raises(ValueError, match="input 0 has 20, and input 1 has 3"):
        ops.Map(PRODUCT)(W, np.ones((3, 20, 20)))


def test_debug_nans_gives_the_element():
    with megaops.debug_nans(), pytest.raises(FloatingPointError, match=r"sqrt.*turn 2"):
        vmap(lambda x: np.sqrt(x))(np.array([1.0, 2, -1]))


def path(x, n):
    steps = [(x, x.sum())]
    for _ in range(n):
        x = np.sin(x) + 0.1
        steps.append((x, x.sum()))
    return steps


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("axis", [0, -1])
def test_a_list_that_a_loop_grows_stays_a_list(n, axis):
    xs = noise(0, 5, 3)
    paths = [path(x, n) for x in xs]
    expected = [
        tuple(np.stack(leaf, axis) for leaf in zip(*step, strict=True)) for step in zip(*paths, strict=True)
    ]
    same(vmap(path, (0, None), axis)(xs, n), expected)

    def last_of_each(xs):
        return vmap(lambda steps: steps[-1][0] * len(steps))(vmap(path, (0, None))(xs, n))

    same(to_static(last_of_each)(xs), np.stack([steps[-1][0] * (n + 1) for steps in paths]))


def test_a_library_result_whose_length_comes_from_data():
    def function(values, counts):
        return np.repeat(values[: counts.sum()], counts[: counts.sum()])

    values, counts = noise(0, 2, 3), np.array([[1, 1, 1], [1, 2, 0]])
    same(vmap(function)(values, counts), looped(function, (0, 0), values, counts))
    with pytest.raises(ValueError, match="must have one shape"):
        vmap(function)(values, counts + np.eye(2, 3, dtype=int)[:, [1, 1, 2]])


def test_a_float32_gradient_of_many_paths_does_not_drift():
    def function(w, v):
        while v < 0.05:
            v = v * w
        return w * v

    values = np.full(2_000_000, 0.1, "float32")
    found = grad(lambda w, values: vmap(function, (None, 0))(w, values).sum())(np.float32(2), values)
    assert found.dtype == np.float32 and found == pytest.approx(200_000, rel=1e-6)


@pytest.mark.parametrize("transformation", [vmap, grad])
def test_a_subclass_does_not_lose_its_meaning(transformation):
    class Tagged(np.ndarray):
        unit = "m"

    same(transformation(np.mean)(W.view(Tagged)), transformation(np.mean)(W))
    with pytest.raises(TypeError, match="MaskedArray, which would lose"):
        transformation(np.mean)(np.ma.masked_less(W, 0))
