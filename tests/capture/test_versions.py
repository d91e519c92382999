"""What differs between Pythons and between NumPys. Each test asks for whatever the installed ones do."""

import inspect
import random
import runpy
import sys

import numpy as np
import pytest

import megaops
from megaops import to_static
from megaops.capture.bytecode import loads_to_call
from tests.support.static import assert_same

X = np.array([[3.0, np.nan, -0.0, 1.0], [0.0, 1.0, 1.0, -2.0]])


def outcome(function, *args):
    try:
        return function(*args)
    except (AttributeError, TypeError, ValueError) as error:
        return type(error).__name__


def compiled_outcome(function, *args):
    """A concrete program cannot fall back, and its op must have no library call."""

    def run(*args):
        op = to_static(function).get_concrete_program(*args).op
        assert "call(" not in str(op)
        return op(*args)

    return outcome(run, *args)


ARGUMENTS = [
    *["", "a", "a, b", "a or b", "a and b or c", "c, a or b", "a if b else c", "(a or b) if a and c else c"],
    *["a < b < c", "not a", "k=a or b", "a, k=c if a else b", "*[a or b]", "**{'k': a}", "*(), k=a or b"],
    *[
        "[n for n in (a, b) if n or c]",
        "any(n for n in (a, b))",
        "lambda: a or b",
        "f'{a or b}'",
        "a is None",
    ],
]
NOT_CALLS = [
    "g({})",
    "g({}, a)",
    "g(a or {})",
    "g({} or a)",
    "g(k={})",
    "g(*{})",
    "g(a, *{})",
    "[{}, g(a or b)]",
]
NOT_CALLS += ["{}.count(a or b)", "g([n for n in {}])", "g({} if b else a)", "g({}, a or b, k=c)"]


class Probe(dict):
    """It notes whether the name or attribute `it` is loaded to be called."""

    class Value(tuple):
        def __call__(self, *args, **kwargs):
            return 0

    def __getitem__(self, name):
        if name == "it":
            self.is_called = loads_to_call(sys._getframe(1))
        return {"it": self.Value(), "g": self.Value(), "own": self, "a": 0, "b": 1, "c": 2}[name]

    @property
    def it(self):
        self.is_called = loads_to_call(sys._getframe(1))
        return self.Value()


@pytest.mark.parametrize("name", ["it", "own.it"])
def test_the_bytecode_tells_a_callee_from_an_argument(name):
    cases = {f"{name}({text})": True for text in ARGUMENTS} | {text.format(name): False for text in NOT_CALLS}
    for text, is_called in cases.items():
        eval(f"lambda: {text}", probe := Probe())()
        assert probe.is_called == is_called, text


def test_a_draw_with_a_default_argument_is_made_on_each_call():
    seed, static = None, to_static(lambda x: x + random.Random(seed or None).random())
    assert len({float(static(np.zeros(()))) for _ in range(4)}) == 4


def test_a_newer_python_falls_back(monkeypatch):
    monkeypatch.setattr("megaops.static.attempts.NEWEST_KNOWN", (3, 9))
    with pytest.warns(megaops.FallbackWarning, match=r"up to 3\.9"):
        assert_same(to_static(lambda x: x + 1)(X), X + 1)
    with pytest.raises(megaops.TraceError, match=r"up to 3\.9"):
        megaops.grad(lambda x: x * x)(1.0)


def module_from(folder, text):
    (folder / "module.py").write_text(inspect.cleandoc(text))
    return runpy.run_path(str(folder / "module.py"))


def test_an_annotation_may_name_what_is_not_there(tmp_path):
    future = "" if sys.version_info >= (3, 14) else "from __future__ import annotations; "
    square = module_from(tmp_path, f"{future}pass\ndef square(x: Absent) -> Absent: return x * x")["square"]
    static = to_static(square)
    assert static(3.0) == megaops.custom_vjp(square)(3.0) == 9 and megaops.grad(square)(3.0) == 6
    megaops.save(static, tmp_path / "square")
    assert megaops.load(tmp_path / "square")(2.0) == 4


def test_a_lazy_import_is_followed(tmp_path):
    lazy = "lazy " * (sys.version_info >= (3, 15))
    text = f"{lazy}import math\n{lazy}from numpy import sin\ndef wave(x): return sin(x) * math.pi"
    (tmp_path / "module.py").write_text(text)
    exec(compile(text, str(tmp_path / "module.py"), "exec"), namespace := {"__name__": "module"})
    static = to_static(namespace["wave"])
    assert megaops.grad(static)(0.0) == np.pi and static(0.0) == static(0.0) == 0


def test_a_frozen_dict_is_read_on_each_call():
    frozen = getattr(sys.modules["builtins"], "frozendict", dict)
    settings = frozen(w=np.ones(4), steps=[1.0])
    static = to_static(lambda x, given: frozen(y=x * settings["w"] * settings["steps"][-1] + given["b"]))
    for n in range(3):
        settings["w"][:] = n
        settings["steps"].append(n + 2.0)
        found = static(X, frozen(b=np.full(4, n)))
        assert type(found) is frozen
        assert_same(found["y"], X * n * (n + 2) + n)
    assert megaops.grad(lambda p: p["a"] ** 2)(frozen(a=3.0)) == frozen(a=6.0)


def unpacked(x):
    match x:
        case [[first, *_], [*rest]]:
            return first + rest[-1]
        case [first, second] | (first, _, second):
            return first - second
        case [*_]:
            return x * 2
    return -x


@pytest.mark.parametrize("x", [X, X[1], X[1, :3], X.T, np.float64(2), 3.0, [X, X]], ids=np.shape)
def test_sequence_patterns(x):
    assert_same(to_static(unpacked)(x), unpacked(x))


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i1", "u8", "?"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x, descending=True),
        lambda x: np.sort(x, 0, stable=True, descending=False),
        lambda x: x.argsort(stable=True, descending=True),
        lambda x: np.partition(x, 1, descending=True)[:, 1],
        lambda x: (y := x.copy()).sort(descending=True) or y,
    ],
)
def test_descending_order(function, dtype):
    x = (X if dtype[0] in "fc" else np.array([[3, -128, 0, 1], [0, 1, 1, 127]])).astype(dtype)
    assert_same(compiled_outcome(function, x), outcome(function, x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (
            np.array(np.minmax(x)),
            *np.minmax(x, 0, keepdims=True),
            np.array(np.minmax(x, initial=1, where=x > 0)),
        ),
        lambda x: np.minmax(x, 1, (x[:, 0] * 0, x[:, 0] * 0)),
        lambda x: (*np.top_k(x, 2), *np.top_k(x, 1, axis=0, mode="smallest"), *np.top_k(x, 5, axis=None)),
        lambda x: (*np.top_k(x, 0), *np.top_k(x, 4)),
        lambda x: np.top_k(x, 5),
        lambda x: np.top_k(x, -1),
        lambda x: np.top_k(x, 1, mode="middle"),
    ],
)
def test_extremes_of_numpy_2_6(function):
    for x in (
        np.array([[3, -1, np.nan, 2], [0, 5, 4, -7]]),
        np.array([[3, -128, 6, 2], [0, 5, 127, 4]], "i1"),
    ):
        assert_same(compiled_outcome(function, x), outcome(function, x))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "i8", "u8", "?"])
@pytest.mark.parametrize("value", [2.0, 1.5, 0.1, np.nan, np.inf, 1e300, -1, 200, 2**53 + 1, 2**63, True])
def test_casts_that_keep_the_value(value, dtype):
    x, function = np.array([value]), lambda x: x.astype(dtype, casting="same_value")
    with np.errstate(all="ignore"):
        assert_same(compiled_outcome(function, x), outcome(function, x))


def test_the_array_namespace():
    def function(x):
        xp = x.__array_namespace__()
        return xp.exp(x) + xp.ones(x.shape) * hasattr(x.size * 1.5, "__array_namespace__")

    assert_same(compiled_outcome(function, X), function(X))
