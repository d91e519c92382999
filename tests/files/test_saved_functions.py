"""A loaded static function behaves as the NumPy function does, or refuses the call."""

import copy
import dataclasses
import fractions
import functools
import gzip
import inspect
import math
import os
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import InputSpec, grad, to_static
from tests.saved_samples import Batch, Model, Pair, Side, reloaded, saved, static_step

X = np.linspace(-1, 2, 12).reshape(4, 3)
ROWS = InputSpec([None, 3], "float64")
TABLE = np.array([1.0, 2.0, 3.0])


def after_call(function, *args, **kwargs):
    static = to_static(function)
    static(*args, **kwargs)
    return reloaded(static)


@pytest.mark.parametrize(
    "clone", [lambda f: f, reloaded, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))]
)
def test_a_method_carries_its_state_and_goes_on(clone):
    model, plain = Model(), Model()
    static = static_step(model)
    static(X), plain.step(X)
    loaded = clone(reloaded(static))
    assert inspect.signature(loaded) == inspect.signature(plain.step)
    program = static.concrete_program
    assert (set(loaded.parameters), set(loaded.buffers)) == (set(program.parameters), set(program.buffers))
    total = loaded.buffers["total"]
    for rows, rate in [(4, 0.5), (1, 0.25), (3, 0.1)]:
        found, expected = loaded(X[:rows], rate=rate, mode="tanh"), plain.step(X[:rows], rate)
        assert list(found) == list(expected) and found["note"] == (None, "done")
        assert_allclose(found["y"], expected["y"])
        assert_allclose(found["range"], expected["range"])
        assert type(found["range"].low) is np.float64 and type(found["range"]).__name__ == "Pair"
        assert type(found["rows"]) is int and found["rows"] == rows
    assert_allclose(total, plain.total)
    assert_allclose(loaded.buffers["mean"], plain.mean)
    assert dict(loaded.numbers) == {"steps": 4} and model.steps == 1 and loaded.get_traced_count() == 1


def test_parameters_are_live():
    model, plain = Model(), Model()
    loaded = reloaded(static_step(model))
    penalty = to_static(lambda x: loaded(x)["y"].sum() + loaded.parameters["layers.0.w"].sum())
    penalty(X)
    loaded.parameters["layers.0.w"][0] = plain.layers[0]["w"][0] = 7
    assert_allclose(loaded(X)["y"], plain.step(X)["y"])
    loaded.parameters["layers.0.w"] = plain.layers[0]["w"] = np.ones((3, 2))
    assert_allclose(penalty(X), plain.step(X)["y"].sum() + 6)
    loaded.numbers["steps"] = 10
    loaded(X)
    assert reloaded(loaded).numbers["steps"] == 11
    with pytest.raises(ValueError, match="read-only when it was saved"):
        loaded.parameters["bias"] = np.zeros(2)
    with pytest.raises(KeyError):
        loaded.parameters["other"] = np.zeros(2)
    loaded.parameters["layers.0.w"] = np.ones((2, 2))
    with pytest.raises(ValueError, match=r"must have shape \(3, 2\)"):
        loaded(X)


def test_gradients_and_nesting(level):
    def function(x, frozen, scale=2.0):
        return (np.sin(x * TABLE) * frozen * scale).sum()

    loaded = reloaded(to_static(function, [ROWS, InputSpec([3], "float64", stop_gradient=True)], level))
    assert loaded.concrete_program.op.gopt_level == level
    for x in (X, X[:2]):
        dx, dfrozen, dscale = grad(loaded, (0, 1, 2))(x, TABLE + 1, 3.0)
        assert_allclose(dx, 3 * np.cos(x * TABLE) * TABLE * (TABLE + 1))
        assert_allclose(dscale, function(x, TABLE + 1, 1.0))
        assert not dfrozen.any()
    outer = to_static(lambda x: loaded(x * 2, frozen=np.ones(3)) + 1, [ROWS])
    assert_allclose(reloaded(outer)(X[:3]), function(X[:3] * 2, 1) + 1)
    assert_allclose(reloaded(grad(outer))(X), 4 * np.cos(2 * X * TABLE) * TABLE)
    assert_allclose(loaded([[1.0, 2.0, 3.0]], TABLE), function(TABLE, TABLE))
    assert megaops.explain(loaded, X, TABLE).kernels


def test_globals_and_closures_keep_their_values_from_the_save():
    offset, counter = np.ones(3), types.SimpleNamespace(calls=0)

    def function(x):
        counter.calls += 1
        return x * TABLE + offset + counter.calls

    static = to_static(function)
    static(X)
    offset[:] = 5
    loaded = reloaded(static)
    offset[:] = 9
    assert_array_equal(loaded(X), X * TABLE + 5 + 2)
    assert_array_equal(loaded(X), X * TABLE + 5 + 3)
    assert not loaded.parameters and not loaded.buffers and counter.calls == 1


def test_nested_arguments_and_results():
    def function(batch, pair, extras, /, *rest, side=Side.LEFT, **named):
        y = batch.weighted() + pair.low - pair.high + extras["a"][0] + rest[0] * named["k"]
        return [Batch(y, 2.0), types.SimpleNamespace(y=y, side=side, dtype=y.dtype), {(1, 2): y.sum()}]

    args = (Batch(X, 3.0), Pair(TABLE, 1.0), {"a": [TABLE * 2]}, 2)
    loaded = after_call(function, *args, k=TABLE * 3, side=Side.RIGHT)
    args = (Batch(X + 1, 0.5), Pair(TABLE, 2.0), {"a": [TABLE]}, 5)
    batch, namespace, mapping = loaded(*args, side=Side.RIGHT, k=TABLE)
    expected = function(*args, k=TABLE)[0].x
    assert dataclasses.is_dataclass(batch) and type(batch).__name__ == "Batch" and batch.weight == 2.0
    assert_allclose(pickle.loads(pickle.dumps(batch)).x, expected)
    assert_allclose(mapping[1, 2], expected.sum())
    assert (namespace.side.name, namespace.side.value, namespace.dtype) == ("RIGHT", 2, np.float64)
    again = loaded(batch, *args[1:], side=namespace.side, k=TABLE)
    assert_allclose(again[0].x, function(Batch(expected, 2.0), *args[1:], k=TABLE)[0].x)
    for wrong, keywords, error, message in [
        (args, {"k": TABLE}, ValueError, "`side` must be"),
        (args, {"k": TABLE, "side": Side.RIGHT, "j": 1}, ValueError, "keys"),
        ((*args, 1), {"k": TABLE, "side": Side.RIGHT}, ValueError, "must have 1 items"),
        ((args[0], (TABLE, 2.0), *args[2:]), {"k": TABLE, "side": Side.RIGHT}, TypeError, "of type Pair"),
    ]:
        with pytest.raises(error, match=message):
            loaded(*wrong, **keywords)


def test_a_gradient_with_respect_to_a_dataclass():
    gradient = grad(lambda batch: (batch.x**2).sum() * batch.weight)
    gradient(Batch(X, 2.0))
    found = reloaded(gradient)(Batch(X + 1, 3.0))
    assert_allclose(found.x, 6 * (X + 1))
    assert_allclose(found.weight, ((X + 1) ** 2).sum())


def test_calls_outside_the_trace_are_refused():
    def function(x, n, dt, how="sum", *, scale=2):
        for _ in range(n):
            x = x + (math.sqrt(dt) if dt > 0 else 0)
        return getattr(x, how)() * scale

    loaded = after_call(function, X, 2, 0.25)
    for call in (loaded, to_static(lambda *args, **kwargs: loaded(*args, **kwargs))):
        assert_allclose(call(X, 2, 9.0, scale=2), function(X, 2, 9.0))
        for args, keywords, error, message in [
            ((X, 3, 0.25), {}, ValueError, "`n` must be 2, not 3"),
            ((X, 2, -1.0), {}, ValueError, r"gt\(dt, 0\)"),
            ((X, 2, 1j), {}, TypeError, "`dt` must be of type float, not complex"),
            ((X, True, 1.0), {}, TypeError, "`n` must be of type int"),
            ((X, 2, 0.25, "max"), {}, ValueError, "`how` must be 'sum'"),
            ((X, 2, 0.25), {"scale": 3}, ValueError, "`scale` must be left at its default"),
            ((X[:2], 2, 0.25), {}, ValueError, r"`x` must have shape \(4, 3\)"),
            ((X.astype("float32"), 2, 0.25), {}, TypeError, "must be float64"),
            ((1.0, 2, 0.25), {}, TypeError, "must be an array"),
        ]:
            with pytest.raises(error, match=message):
                call(*args, **keywords)


def test_the_order_of_a_dict_counts():
    loaded = after_call(lambda parts: np.concatenate(list(parts.values())), {"a": TABLE, "b": -TABLE})
    with pytest.raises(ValueError, match="in that order"):
        loaded({"b": -TABLE, "a": TABLE})


TRACED_DICT, OTHER_DICT = {"a": TABLE, "b": X}, {"b": X * 2, "a": -TABLE}
BYTES = np.array([100, 200], "uint8")


def truncated(k):
    y = np.full(2, k)
    y[0] = 0.5
    return y * 1.0


@pytest.mark.parametrize(
    ("function", "traced", "other"),
    [
        (lambda d: d["a"] - d.get("b") * len(d), TRACED_DICT, OTHER_DICT),
        (lambda d: d["a"]["a"] - d["b"], {"a": TRACED_DICT, "b": -X}, {"b": X, "a": OTHER_DICT}),
        (lambda pair: pair[0] - pair[1], (TABLE, X), [-TABLE, X]),
        (lambda layers: sum(w * b for w, b in layers), [(TABLE, 2.0), (X, 1.0)], ([TABLE, 3], [X, 4.0])),
        (lambda k: X.astype("float32") * k + np.exp(-k) / (k * k + 1), 0.5, 2),
        (lambda k: np.where(X > k, k, X) * (math.sqrt(k) if k > 0 else 0), 0.5, 1),
        (lambda k: BYTES / k, 0.5, 2),
    ],
)
def test_another_form_of_an_argument_that_gives_the_same_answer(function, traced, other):
    loaded, expected = reloaded(after_call(function, traced)), function(other)
    for found in (loaded(other), to_static(lambda: loaded(other))()):
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "traced", "other"),
    [
        (lambda d: next(iter({**d}.values())), TRACED_DICT, OTHER_DICT),
        (lambda d: d.copy().popitem()[1], TRACED_DICT, OTHER_DICT),
        (grad(lambda d: next(iter(d.values())).sum()), TRACED_DICT, OTHER_DICT),
        (lambda d: d["a"], TRACED_DICT, {"a": TABLE, "c": X}),
        (lambda index: X[index], (0, 1), [0, 1]),
        (lambda pair: pair[isinstance(pair, list)], (TABLE, X), [TABLE, X]),
        (lambda k: X * isinstance(k, int), 0.5, 2),
        (lambda k: BYTES * k * 1.0, 0.5, 2),
        (lambda k: k + 1, 0.5, 2),
        (truncated, 0.5, 2),
    ],
)
def test_another_form_of_an_argument_that_could_give_another_answer(function, traced, other):
    loaded = after_call(function, traced)
    for strict in (loaded, after_call(lambda argument: loaded(argument), traced)):
        with pytest.raises((TypeError, ValueError), match="only the trace that was saved"):
            strict(other)


def test_writes_to_arguments():
    def function(x, y):
        x[0] += y[1]
        x[1] = y[0]
        return x

    loaded = after_call(function, X.copy(), X + 1)
    for call in (loaded, to_static(lambda x, y: loaded(x, y), fallback=False)):
        x = X.copy()
        assert call(x, X * 2) is x
        assert_array_equal(x, function(X.copy(), X * 2))
        for other in (x, x[::-1]):
            with pytest.raises((ValueError, megaops.TraceError), match=r"shares? memory"):
                call(x, other)
    with pytest.raises(ValueError, match="share memory"):
        to_static(lambda x: loaded(x, x[::-1]))(X.copy())


def test_writes_to_attributes_of_arguments():
    def function(a, b):
        a.x = a.x + 1
        return b.x * 2

    loaded = after_call(function, Batch(X), Batch(X + 1))
    first = Batch(TABLE * X)
    assert_array_equal(loaded(first, Batch(X)), X * 2)
    assert_array_equal(first.x, TABLE * X + 1)
    with pytest.raises(ValueError, match="share memory"):
        loaded(first, first)


def test_which_arguments_were_one_array():
    assert_array_equal(after_call(np.subtract, X, X + 1)(X, X), 0 * X)
    with pytest.raises(ValueError, match="must be the same object"):
        after_call(lambda a, b: a - b, X, X)(X, X + 1)
    with pytest.raises(TypeError, match="as one object"):
        after_call(lambda a: a - TABLE, TABLE)


def test_a_write_through_a_reshape_needs_the_traced_layout():
    def function(x):
        x.reshape(-1)[1] = 9

    loaded, x = after_call(function, X.copy()), X.copy()
    assert loaded(x) is None and x[0, 1] == 9
    with pytest.raises(ValueError, match="C-contiguous"):
        loaded(np.asfortranarray(X))


class Tied:
    def __init__(self):
        self.a = self.b = np.ones(3)
        self.last = None

    def read(self, x):
        self.last = x * 2
        return x * self.a + self.b

    def part(self, x):
        self.a = self.a + self.b + x
        return self.a

    def through_dict(self, x):
        self.a = vars(self)["a"] + x
        return self.a


def test_state_under_two_names():
    model, specs = Tied(), [InputSpec([3], "float64")]
    loaded = reloaded(to_static(model.read, specs))
    loaded.parameters["a"][:] = 2
    assert_array_equal(loaded(TABLE), TABLE * 2 + 2)
    assert_array_equal(loaded.buffers["last"], TABLE * 2)
    loaded = reloaded(to_static(model.part, specs))
    assert_array_equal(loaded(TABLE), TABLE + 2)
    with pytest.raises(ValueError, match="must be the same object"):
        loaded(TABLE)
    del model.b
    loaded = reloaded(to_static(model.through_dict, specs))
    loaded(TABLE)
    assert_array_equal(loaded(TABLE), 1 + 2 * TABLE)


def test_a_training_step_matches_the_one_that_was_saved():
    class Trainer:
        def __init__(self):
            self.w, self.m, self.t = np.asfortranarray(X.T / 3), np.zeros((3, 4)), 0

        @to_static
        def step(self, x):
            self.t += 1
            loss, g = megaops.value_and_grad(lambda w: (np.tanh(x @ w) ** 2).sum())(self.w)
            self.m = 0.9 * self.m + 0.1 * g
            self.w -= self.m / (1 - 0.9**self.t) / math.sqrt(self.t)
            return loss

    trainer = Trainer()
    trainer.step(X)
    loaded = reloaded(trainer.step)
    assert_allclose([loaded(X) for _ in range(4)], [trainer.step(X) for _ in range(4)], rtol=1e-12)
    assert_allclose(loaded.buffers["w"], trainer.w, rtol=1e-12)


def test_specs_given_to_get_concrete_program_stay_open():
    static = to_static(lambda *, x: x.sum(axis=0) / x.shape[0])
    static.get_concrete_program(x=ROWS)
    loaded = reloaded(static)
    for rows in (1, 2, 4):
        assert_allclose(loaded(x=X[:rows]), X[:rows].mean(axis=0))
    assert loaded.get_traced_count() == 1


def _softsign(x):
    return x / (1 + abs(x))


def test_what_cannot_be_stored():
    def function(x, activation=_softsign, shift=TABLE, *, ratio=fractions.Fraction(1, 2)):
        return activation(x + shift) * float(ratio)

    loaded = reloaded(to_static(function, [ROWS]))
    assert_allclose(loaded(X), function(X))
    assert_allclose(loaded(X, shift=-TABLE), function(X, shift=-TABLE))
    for keywords in ({"activation": np.tanh}, {"ratio": fractions.Fraction(1, 3)}):
        with pytest.raises(ValueError, match="left at its default"):
            loaded(X, **keywords)
    assert_allclose(after_call(function, X, np.tanh)(X, np.tanh), function(X, np.tanh))
    for activation in (np.sum, lambda x: x):
        with pytest.raises(TypeError, match=r"cannot be saved.*`activation`"):
            after_call(function, X, activation)


def test_arrays_as_defaults_can_be_replaced():
    def function(x, shift=TABLE, *, scales=(TABLE + 1, 2.0)):
        return ((x + shift) * scales[0] * scales[1]).sum()

    static = to_static(function, [ROWS])
    assert_allclose(reloaded(static)(X), function(X))
    assert_allclose(
        reloaded(static)(X, -TABLE, scales=(TABLE, 3.0)), function(X, -TABLE, scales=(TABLE, 3.0))
    )
    assert_allclose(reloaded(grad(static))(X, scales=(TABLE * 2, 3.0))[0], TABLE * 6)


def test_it_needs_specs_or_one_trace_that_still_holds():
    settings = {"how": "sum"}
    static = to_static(lambda x: getattr(x, settings["how"])())
    with pytest.raises(ValueError, match="it has 0"):
        saved(static)
    static(X)
    settings["how"] = "max"
    with pytest.raises(ValueError, match="has changed since its last call"):
        saved(static)
    static(X)
    assert reloaded(static)(X) == X.max()
    static(X[:2])
    with pytest.raises(ValueError, match="it has 2"):
        saved(static)


def test_a_function_that_writes_only_its_own_array_takes_any_layout():
    def function(x):
        y = np.zeros(6)
        y[1:] = x.reshape(-1)[1:] * 2
        return y

    x = np.arange(6.0).reshape(2, 3)
    assert_array_equal(after_call(function, x)(np.asfortranarray(x)), function(x))


@pytest.mark.parametrize(
    "opener", [functools.partial(open, mode="ab"), functools.partial(gzip.open, mode="wb")]
)
def test_saving_to_a_file_that_cannot_go_back(opener, tmp_path):
    weights = np.arange(30_000.0).reshape(-1, 3)  # larger than the file's buffer
    static = to_static(lambda x: weights @ x)
    static(np.ones(3))
    with opener(tmp_path / "f") as file:
        megaops.save(static, file)
    with opener.func(tmp_path / "f", "rb") as file:
        assert_array_equal(megaops.load(file)(np.ones(3)), weights.sum(1))


def test_command_line_in_an_ascii_locale(tmp_path):
    static = to_static(lambda größe: größe * 2)
    static(X)
    megaops.save(static, tmp_path / "f")
    command, environment = [sys.executable, "-m", "megaops", tmp_path / "f"], {"PYTHONIOENCODING": "ascii"}
    assert b"gr\\xf6\\xdfe" in subprocess.check_output(command, env={**os.environ, **environment})
