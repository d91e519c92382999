"""Arguments, results, numbers, writes and the cache of a static function."""

import collections
import copy
import dataclasses
import fractions
import functools
import gc
import inspect
import math
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import megaops
from megaops import InputSpec, ops, to_static
from tests.support.static import agrees, assert_same, check, ramp, refused

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class State:
    x: np.ndarray
    dt: float = 0.5


@to_static
def doubled(x):
    return x * 2


class Scaler:
    def __init__(self):
        self.w = ramp(3)

    @to_static
    def forward(self, x, shift=0):
        return x * self.w + shift

    def __call__(self, x):
        return x - self.w


def test_results_keep_their_nesting(level):
    def f(pair, state, *rest, table, **more):
        y = pair.a * state.dt + table["k"][0] + rest[0] + more["z"]
        return {"y": [y, (y.sum(), None, "s")], "p": Pair(y, 1), "s": State(state.x + 1, state.dt * 2)}

    x = ramp(3, dtype="float32")
    agrees(to_static(f, gopt_level=level), Pair(x, 2), State(ramp(2)), x + 1, table={"k": [x * 2]}, z=3)


def test_a_result_without_axes_is_a_scalar():
    results = to_static(lambda x: (x.sum(), x[:1].reshape(()), np.asarray(x[0]), np.zeros(())))(ramp(3))
    assert [type(result) for result in results] == [np.float64] * 4


def test_results_are_fresh_and_hold_nothing_traced():
    f = to_static(lambda x, n: (np.zeros(2), x[1:], {n: slice(n)}, np.float32))
    x = ramp(3)
    zeros, view, keyed, kind = f(x, 2)
    zeros += 1
    assert not f(x, 2)[0].any() and not np.shares_memory(view, x) and kind is np.float32
    assert keyed == {2: slice(2)} and f(x, 3)[2] == {3: slice(3)}
    refused(lambda x: iter([x]), x, match="cannot return")


def test_every_spelling_of_a_call_shares_a_trace():
    f, x = to_static(lambda x, scale=2.0: x * scale), ramp(3)
    for result in (f(x), f(x, 2.0), f(scale=2.0, x=x)):
        assert_same(result, x * 2)
    assert f.get_traced_count() == 1
    with pytest.raises(TypeError, match="'x'"):
        f(scale=1.0)


def test_ops_and_static_functions_can_be_called():
    f = to_static(lambda x: ops.Elemwise("add")(doubled(x), x))
    assert_same(f(ramp(3)), ramp(3) * 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: x * a + a / 3 - a**2,
        lambda x, a: x * math.exp(-a) * np.sqrt(a),
        lambda x, a: x * a if a > 0 and a else x,
        lambda x, a: x * max(a, 0.1) * np.float32(a),
        lambda x, a: (x * a)[: int(a / 100) + 1],
        lambda x, a: (a // 2, a % 2, -a, a < 3, divmod(a, 2)),
    ],
)
@pytest.mark.parametrize("values", [(0.5, 1.5, 7.25), (1, 2, 9)])
def test_numbers_change_without_a_new_trace(function, values):
    f = to_static(function)
    for value in values:
        agrees(f, ramp(3, dtype="float32"), value)
    assert f.get_traced_count() == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: sum(x * i for i in range(n + 1)),
        lambda x, n: x.sum(axis=n - 1),
        lambda x, n: x.reshape(n, -1) + np.ones((n, 1)),
        lambda x, n: (x[:n], x[n], x[::n], x[-n:, n - 1]),
        lambda x, n: x * [5, 6, 7][n] * {1: 2, 2: 3}[n] * len([0] * n),
        lambda x, n: x[: int(np.ceil(n / 2 + 0.25))],
        lambda x, n: x if np.sqrt(n) > 1.2 else -x,
        lambda x, n: x * pow(n, 5, 7) * (1 << n) * math.comb(4, n) * float(fractions.Fraction(n, 3)),
        lambda x, n: (f"{n} {n!r}", str((n,)), n**-1, (-n) ** 0.5),
    ],
)
def test_a_number_whose_value_is_needed_is_a_key(function):
    f = to_static(function)
    for n in (1, 2, 1):
        agrees(f, ramp(4, 4), n)


def test_python_integers_never_wrap():
    f = to_static(lambda x, n: (x * (n * n), n * n * n + 1))
    for n in (3, 2**25, 2**40, -(2**63), 10**30, 4):
        agrees(f, ramp(2), n)
    add = check(lambda x, n: x + n, ramp(3, dtype="int8"), 100)
    with pytest.raises(OverflowError):
        add(ramp(3, dtype="int8"), 300)


@pytest.mark.parametrize("risky", [lambda a: 1 / a, lambda a: 1 % a, lambda a: math.log(a)])
@pytest.mark.parametrize("values", [(2.0, 0.0, 4.0), (0, 2, 0)])
def test_errors_of_python_arithmetic_can_be_caught(risky, values):
    @to_static
    def f(x, a):
        try:
            return x * risky(a)
        except (ZeroDivisionError, ValueError):
            return -x

    for value in values:
        agrees(f, ramp(2), value)


@pytest.mark.parametrize("value", [1, 1.0, True, 1j, np.float32(1), np.float64(1), np.int8(1), ramp(1)])
def test_types_are_those_of_the_real_values(value):
    def f(v):
        kinds = (int, float, bool, complex, np.ndarray, np.generic, np.floating, np.float32)
        return [isinstance(v, kind) for kind in kinds], [type(v) is kind for kind in kinds], np.isscalar(v)

    check(f, value)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scalar_types_are_themselves(dtype):
    def f(x, dtype):
        alias = np.float32
        same = dtype is np.float32, np.float32 is dtype, alias is x.dtype.type, dtype in {np.float32}
        chosen = np.float32(x if x.ndim else -x), np.float32([item for item in x if item.ndim == 0])
        return same, chosen, np.float32(x), np.float64(x.sum(axis=0)), np.zeros(2, np.float32), x * dtype(2)

    check(f, ramp(3, dtype=dtype), dtype)


def test_immutable_values_are_keyed_by_type_and_value():
    f = to_static(lambda x, keys: [x * key for key in keys])
    for keys in (frozenset({1}), frozenset({1.0}), {True}, {1: 0}, {1.0: 0}):
        agrees(f, ramp(2, dtype="int8"), keys)
    g = to_static(lambda x, ratio: x * ratio.numerator)
    for numerator in (1, 1, 2):
        agrees(g, ramp(2), fractions.Fraction(numerator, 3))
    assert g.get_traced_count() == 2


def test_writes(level):
    def f(u, v):
        inner = u[1:-1]
        inner[:, 0] += v[:2]
        np.multiply(v, 2, out=v)
        u.T[1] = v
        made = np.empty(3)
        made[0], made[1:] = u[1, 0], np.asarray(v)[:2]
        return made, inner.sum()

    agrees(to_static(f, gopt_level=level), ramp(4, 3), ramp(4))


def bump(a, b):
    a += 1
    return a + b


def test_the_same_array_twice():
    f, x = to_static(bump), ramp(3)
    for args in ((x, ramp(3)), (x, x), (x, ramp(3))):
        agrees(f, *args)


def test_overlapping_and_read_only_arguments_are_left_alone():
    f, x = agrees(to_static(bump, fallback=False), ramp(3), ramp(3)), ramp(6)
    with pytest.raises(TypeError, match="shares memory"):
        f(x[:3], x[1:4])
    with pytest.raises(ValueError, match="read-only"):
        f(np.broadcast_to(x[:3], 3), ramp(3))
    assert_same(x, ramp(6))
    f(x[::2], x[1::2])
    assert_same(x, ramp(6) + np.tile([1, 0], 3))


def test_a_written_argument_in_another_byte_order():
    x = ramp(3).astype(">f8")
    assert_same(to_static(bump)(x, 1), ramp(3) + 2)
    assert x.tolist() == [2, 3, 4]


def test_a_call_that_fails_while_tracing_writes_nothing():
    def f(x):
        x += 1
        return {True: x, False: -x}[x[0] > 0]

    refused(f, x := ramp(3), match="np.where", line="x[0] > 0")
    assert_same(x, ramp(3))


def test_retracing_warns_once_and_the_cache_is_bounded():
    f = to_static(lambda x: x + {len(x): 1}[len(x)], gopt_level=0)  # a key must be known
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in (*range(1, 71), 70, 1):
            f(ramp(n))
    assert [(w.filename, "`x`" in str(w.message)) for w in caught] == [(__file__, True)]
    assert f.get_traced_count() == 71


def test_a_trace_keeps_no_argument_alive():
    f = to_static(lambda x, state, table, model, g: g(x) + state.x + table["k"] + model(x))
    arrays = [ramp(3) for _ in range(4)]
    rest = [State(arrays[1]), Scaler(), functools.partial(lambda a, b: a + b, arrays[3])]
    references = [weakref.ref(value) for value in arrays + rest]
    gc.disable()
    try:
        f(arrays[0], rest[0], {"k": arrays[2]}, rest[1], rest[2])
        del arrays, rest
        assert [reference() for reference in references] == [None] * 7
    finally:
        gc.enable()


def test_each_instance_has_a_cache_and_is_held_weakly():
    first, second = Scaler(), Scaler()
    first.forward(ramp(3))
    assert (first.forward.get_traced_count(), second.forward.get_traced_count()) == (1, 0)
    method = first.forward
    del first
    with pytest.raises(RuntimeError, match="gone"):
        method(ramp(3))
    assert_same(Scaler().forward(ramp(3)), ramp(3) ** 2)
    assert_same(Scaler().forward(ramp(3), shift=1), ramp(3) ** 2 + 1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_pickling(clone):
    model, x = Scaler(), ramp(3)
    assert clone(doubled) is doubled
    assert_same(clone(to_static(bump))(ramp(3), 1), x + 2)
    assert_same(clone(model.forward)(x), x * x)
    assert_same(clone(to_static(Scaler()))(x), x * 0)


def test_threads_share_a_function():
    f = to_static(lambda x, a: (x * a + np.ones(len(x))).sum())
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: f(ramp(1 + i % 3), float(i)), range(60)))
    assert found == [f.__wrapped__(ramp(1 + i % 3), float(i)) for i in range(60)]
    assert f.get_traced_count() == 3


def test_code_and_bad_uses():
    assert "return x * 2" in doubled.code
    for bad in (3, State, [None]):
        with pytest.raises(TypeError, match="takes a function"):
            to_static(bad)
    with pytest.raises(TypeError, match="multiply"):
        doubled(np.array(["a"]))


@pytest.mark.parametrize("others", [0, 40])
@pytest.mark.parametrize(
    "cut", [lambda y: y[y > 2], lambda y: megaops.py_func(np.negative, y, InputSpec(y.shape, y.dtype))]
)
def test_a_write_after_a_cut_does_not_reach_earlier_copies(level, others, cut):
    def function(x, y):
        before, kept = x.copy(), [y + i for i in range(others)]
        first, second = cut(y), cut(y + 1)
        x[:] = x[::-1]
        return before, first.sum() + second.sum() + sum(kept)

    x, y = np.arange(50_000.0).reshape(10, -1), np.arange(5.0)
    expected_x = x.copy()
    found = megaops.to_static(function, gopt_level=level)(x, y)
    np.testing.assert_equal([found, x], [function(expected_x, y), expected_x])


def test_a_function_spec_names_its_function():
    def scaled(x, factor=2):
        return x * factor

    static = to_static(scaled, [InputSpec((None,))])
    spec = static.function_spec
    assert spec.dygraph_function is scaled and "scaled(x, factor)" in repr(spec) and "(None,)" in repr(spec)
    assert pickle.loads(pickle.dumps(spec)).args_name == ["x", "factor"]
    assert inspect.signature(static) == inspect.signature(megaops.grad(static)) == inspect.signature(scaled)
    with pytest.raises(ValueError, match=r"scaled\(\) takes .* got 3"):
        spec.unified_args_and_kwargs((1, 2, 3), {})
    with pytest.raises(TypeError, match=r"scaled\(\) takes"):
        static(np.ones(1, "float32"), 2, 3)
