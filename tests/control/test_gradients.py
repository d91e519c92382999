"""Gradients through loops and branches, against finite differences of the undecorated function."""

import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import megaops
from megaops import grad, ops, to_static
from megaops.primitive import InsertGradientOf
from tests.control.test_ops import BRANCH, LOOP
from tests.saved_samples import reloaded
from tests.support.control import count_of, gradient_memory, noise, same, work_of
from tests.support.finite_differences import assert_close, numeric_jacobian


def stepping(x):
    for i in range(60):
        x = x + 0.05 * np.sin(x[::-1] * (i % 3))
    return (x**2).sum()


def iterating(x):
    y = x * x + 1
    while np.abs(y * y - x * x - 1).max() > 1e-13:
        y = (y + (x * x + 1) / y) / 2
    return y.sum()


def overwriting(x):
    state = x.copy()
    for i in range(70):
        state[i % 5] = state[i * 3 % 7] * np.cos(state[i % 5])
    return (state**2).sum()


def factorising(x):
    a = np.outer(x, x) + np.diag(1 + x * x)
    lower = np.zeros_like(a)
    for i in range(int(x[0] * 0) + len(x)):
        for j in range(i):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - lower[i, :i] @ lower[i, :i])
    return np.sin(lower).sum()


def searching(x):
    best = -np.inf
    for i in range(90):
        value = x[i % len(x)] * np.sin(i * x[0])
        if value < -2:
            break
        if value > best:
            best = value
    return best**3


def masking(x):
    total = 0.0
    for i in range(40):
        total += (x[x > i / 20 - 1.013] ** 3).sum() * 0.1 + np.sin(total)
    return total


def listing(x):
    states = [x]
    for _ in range(40):
        states.append(np.tanh(states[-1]) + 0.1 * x)
    return (np.array(states)[::3] ** 2).sum()


def swapping(x):
    old, new = x.copy(), x.copy()
    for _ in range(45):
        new[1:-1] = old[1:-1] + 0.2 * np.sin(old[2:] - 2 * old[1:-1] + old[:-2])
        old, new = new, old
    return (old**2).sum()


def guarded(x):
    total = 0.0
    for i in range(40):
        v = x[i % len(x)]
        total += np.log(v) if v > 0 else np.sqrt(-v)
    return total


def wrapped(x):
    last, ys = megaops.scan(lambda level, v: (np.sin(level) * 0.5 + v, level * v), 0.0, x)
    y = megaops.while_loop(lambda y: abs(y) < 5, lambda y: y * 1.5, last)
    return megaops.cond(y > 0, lambda: y * ys.sum(), lambda: y + (ys**2).sum())


PROGRAMS = [
    stepping,
    iterating,
    overwriting,
    factorising,
    searching,
    masking,
    listing,
    swapping,
    guarded,
    wrapped,
]


@pytest.mark.parametrize(
    ("function", "size"),
    [*((function, 20) for function in PROGRAMS), (stepping, 7), (overwriting, 7), (listing, 7)],
)
def test_both_modes_to_third_order(function, size):
    x, v, gradient = noise(size, size), noise(1, size), grad(function)
    assert_close(gradient(x), numeric_jacobian(function, [x]), 1e-5)
    assert_close(megaops.jvp(function, (x,), (v,))[1], gradient(x) @ v, 1e-9)
    hessian = megaops.hessian(function)(x)
    assert_close(hessian, numeric_jacobian(gradient, [x]), 1e-4 * max(1, abs(hessian).max()))

    @to_static
    def curvature(x):
        return megaops.jvp(gradient, (x,), (v,))[1] @ v

    assert_close(curvature(x), v @ hessian @ v, 1e-8)
    assert_close(grad(curvature)(x) @ v, (curvature(x + 1e-6 * v) - curvature(x - 1e-6 * v)) / 2e-6, 1e-4)


@pytest.mark.parametrize("function", PROGRAMS)
def test_the_budget_changes_no_bit(function):
    x = noise(20, 20)
    expected = grad(function)(x)
    for budget in (0, 1, 500, 3000, 30_000):
        with gradient_memory(budget):
            assert grad(function)(x).tobytes() == expected.tobytes()


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_gradient_is_saved_and_pickled(function):
    static, x = to_static(lambda x: grad(function)(x)), noise(20, 20)
    expected = static(x)
    same(reloaded(static)(x), expected)
    assert pickle.loads(pickle.dumps(op := static.concrete_program.op)) == op
    forward = to_static(function)
    forward(x)
    assert count_of(ops.Loop, forward)
    same(grad(reloaded(forward))(x), expected)


def test_the_ops():
    same(grad(lambda x: LOOP(-1, True, x, 1.0)[1].sum())(np.full(3, 4.0)), np.full(3, 1 / 16))
    for holds, expected in ((True, np.cos(1)), (False, -np.sin(1))):
        same(grad(lambda x, holds: BRANCH(holds, x).sum())(np.ones(2), np.array(holds)), np.full(2, expected))


def test_a_side_that_is_not_taken_gives_no_nan():
    def function(x):
        root = np.sqrt(x)
        return root if x > 0 else 3 * x

    assert [grad(function)(np.float64(x)) for x in (-1, 0, 4)] == [3, 3, 0.25]


@pytest.mark.parametrize("budget", [0, 2000, 1 << 20])
def test_effects_happen_once_at_any_budget(budget):
    calls = []

    class Doubling(ops.PyOpBase):
        def infer(self, x):
            return x

        def forward(self, x):
            calls.append(x[0])
            return 2 * x

        def backward(self, inputs, outputs, grads):
            return 2 * grads[0]

    doubling = Doubling()

    def function(x, generator):
        for i in range(50):
            x = np.sin(doubling(x) * 0.4) + generator.normal(size=20) * 0.1 * x
            if generator.random() < 0.3:
                x = x * generator.uniform(0.9, 1.1) + i * 0.01
        return x.sum()

    x, ours, theirs = noise(0, 20), np.random.default_rng(1), np.random.default_rng(1)
    expected = numeric_jacobian(lambda x: function(x, np.random.default_rng(1)), [x], step=1e-5)
    calls.clear()
    value, seen, calls[:] = function(x, theirs), [*calls], []
    with gradient_memory(budget):
        found = megaops.value_and_grad(function)(x, ours)
    same((found[0], calls), (value, seen))
    assert ours.random() == theirs.random()
    np.testing.assert_allclose(found[1], expected, 1e-4, 1e-10)


@pytest.mark.parametrize("budget", [0, 1 << 20])
def test_custom_gradients_and_hooks_in_a_body(budget):
    halving, log = megaops.custom_vjp(lambda x: x * 1.0), []
    halving.defvjp(lambda x: (x * 1.0, x), lambda x, g: (np.where(x > 0, g / 2, g),))

    def noted(g):
        log.append(g.sum())
        return g * 2

    hook = InsertGradientOf(noted)

    def function(x):
        for i in range(40):
            x = hook(halving(x)) if i % 2 else halving(x)
        return x.sum()

    with gradient_memory(budget):
        same(grad(function)(np.array([1.0, -1.0])), np.array([2.0**-20, 2.0**20]))
    assert len(log) == 20


def by_element(a, n):
    a = a.copy()
    for i in range(1, n):
        a[i, 0] = a[i - 1][1] * a[i, 0] + np.sin(a[i - 1, :3]).sum()
    return a[n - 1, 0]


def by_shared_read(a, n):
    total = 0.0
    for i in range(n):
        if a[i, 0] > 0:
            total += a[i, 1] * a[i][2] * np.cos(total)
    return total


def by_list(a, n):
    rows = []
    for i in range(n):
        rows.append(a[i, :3] * a[i, 3])
    return np.array(rows).sum()


@pytest.mark.parametrize("function", [by_element, by_shared_read, by_list])
def test_a_turn_costs_what_it_touches(function):
    def per_turn(rows):
        a, gradient = np.ones((rows, 20)), to_static(lambda a, n: grad(function)(a, n))
        return (work_of(gradient, a, np.int64(90)) - work_of(gradient, a, np.int64(50))) / 40

    assert per_turn(10_000) <= per_turn(100) < 400


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read as Linux gives it")
@pytest.mark.parametrize("loop", ["for _ in range(4000):", "while u[-1] < 4000:"])
def test_memory_stays_within_the_budget(loop, tmp_path):
    """Each state would take 640 MB in all."""
    source = f"""
        import numpy as np, megaops

        def peak():
            return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) * 1024

        def function(u):
            u = u.copy()
            {loop}
                u[1:-2] += 0.1 * u[:-3] * (u[2:-1] - u[1:-2])
                u[-1] += 1
            return (u * u).sum()

        u, gradient = np.linspace(0, 1, 20_000), megaops.grad(function)
        megaops.set_gradient_memory(32 << 20)
        for _ in range(40):  # until LLVM has been loaded
            gradient(u[:100])
        before = peak()
        gradient(u)
        print(peak() - before)
    """
    (path := tmp_path / "program.py").write_text(textwrap.dedent(source))
    assert int(subprocess.check_output([sys.executable, path])) < 40 << 20


@pytest.mark.parametrize(("bad", "error"), [(-1, ValueError), (1.5, TypeError), ("1", TypeError)])
def test_a_bad_budget(bad, error):
    with pytest.raises(error):
        megaops.set_gradient_memory(bad)
    assert megaops.get_gradient_memory() == 256 << 20


def test_debug_nans_gives_the_turn_of_the_backward_pass():
    def function(x):
        total = 0.0
        for i in range(40):
            total += np.sqrt(x[i] * x[i])
        return total

    x = np.arange(40.0) - 17
    with megaops.debug_nans(), pytest.raises(FloatingPointError, match="backward pass, in turn 17"):
        grad(function)(x)


def doublings(x):
    """Item `n` has `2**n * x` and `4**n * x**2`."""
    states = [{"x": x, "square": x * x}]
    while x.sum() < 50:
        x = x * 2
        states.append({"x": x, "square": x * x})
    return states


def test_a_returned_list_has_derivatives():
    x, ones = np.array([1.0, 2.0]), np.ones(2)
    slopes = [{"x": 2.0**n * ones, "square": 2 * 4**n * x} for n in range(6)]
    same(megaops.jvp(doublings, (x,), (ones,)), (doublings(x), slopes))
    same(megaops.jacobian(doublings)(x), [{key: np.diag(y) for key, y in item.items()} for item in slopes])
    seeds = [{"x": n * ones, "square": None} for n in range(6)]

    def pulled(x):
        return megaops.vjp(doublings, x)[1](seeds)[0]

    for function in (pulled, to_static(pulled)):
        same(function(x), sum(n * 2**n for n in range(6)) * ones)


def test_a_grown_list_is_differentiated_as_an_argument():
    def function(x):
        return grad(lambda states: (states[-1]["x"] * states[1]["square"]).sum())(doublings(x))

    x = np.array([1.0, 2.0])
    found = to_static(function)(x)
    same([item["x"] for item in found], [*[0 * x] * 5, 4 * x * x])
    same(found[1]["square"], 32 * x)


def test_a_backward_half_with_a_long_loop():
    @megaops.custom_vjp
    def function(a):
        return np.log1p(a)

    def backward(a, g):
        u = g
        for _ in range(60):
            u = g - a * u
        return (u,)

    function.defvjp(lambda a: (function(a), a * 1), backward)
    x, static = np.linspace(0, 0.5, 6).reshape(2, 3), to_static(lambda a: function(a).sum())
    static(x)
    same(grad(reloaded(static))(x), 1 / (1 + x))
    same(grad(lambda a: megaops.vmap(function)(a).sum())(x), 1 / (1 + x))


@pytest.mark.parametrize("size", [3, 20])
@pytest.mark.parametrize("column", [1, 2])
def test_a_column_that_is_overwritten_is_still_read_as_it_was(size, column):
    def function(a, counts):
        a = a.copy()
        for i in range(counts[0]):
            a[0, i] *= 2
        before = a[:, 1].copy()
        a[:, counts[1]] = a[:, 1] * a[0, 0] + before
        return np.sin(a).sum() + (before * a[2]).sum()

    a, counts = noise(0, size, size), np.array([2, column])
    same(to_static(function)(a, counts), function(a, counts))
    expected = numeric_jacobian(lambda a: function(a, counts), [a]).reshape(a.shape)
    assert_close(grad(function)(a, counts), expected, 1e-6)
