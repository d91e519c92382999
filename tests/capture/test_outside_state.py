"""What a static function reads from outside never goes stale, and what it cannot replay is refused."""

import abc
import argparse
import collections
import contextlib
import copy
import dataclasses
import functools
import logging
import optparse
import random
import sys
import threading
import types
import typing

import numpy as np
import pytest

from megaops import TraceError, to_static
from tests.support import second_module
from tests.support.static import agrees, assert_same, check, ramp, refused

SCALE = 2.0
TABLE = ramp(4)
LOGGER = logging.getLogger(__name__)


def scaled(x, power=1):
    return (x * SCALE) ** power


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + SCALE

    return wrapper


def recursive(x, n):
    return x if n == 0 else recursive(x * SCALE, n - 1)


@functools.singledispatch
def generic(x):
    return x * SCALE


@contextlib.contextmanager
def managed(x):
    yield x * SCALE


class Base(abc.ABC):
    def __init__(self):
        self.w = np.ones(3) * SCALE

    @abc.abstractmethod
    def name(self): ...

    def forward(self, x):
        return x * self.w * SCALE

    @property
    def gain(self):
        return self.w * SCALE

    @classmethod
    def make(cls):
        return cls()

    @staticmethod
    def helper(x):
        return x + SCALE


class Layer(Base):
    bias = 1.0

    def __init__(self):
        super().__init__()

    def name(self):
        return "layer"

    def forward(self, x):
        return super().forward(x) + super().gain + self.helper(x)

    def __call__(self, x):
        return self.forward(x) + self.__class__.bias + type(self).bias

    @functools.cached_property
    def cached(self):
        return SCALE


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: np.ndarray
    extra: list = dataclasses.field(default_factory=lambda: [SCALE])

    def __post_init__(self):
        object.__setattr__(self, "x", np.asarray(self.x) * SCALE)


@dataclasses.dataclass(slots=True)
class Slotted:
    x: np.ndarray

    def __add__(self, other):
        return Slotted(self.x + other.x * SCALE)


class Point(typing.NamedTuple):
    x: np.ndarray
    y: float = 1.0

    def norm(self):
        return self.x * self.y * SCALE


class Attributes(dict):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name] * SCALE

    def __getitem__(self, key):
        return super().__getitem__(key) + 1


LAYER, ATTRIBUTES, BOUND = Layer(), Attributes(w=ramp(3)), functools.partial(scaled, power=2)
WRAPPED, STATIC, BY_OBJECT = decorated(scaled), to_static(scaled), {LAYER: 3, scaled: 4}


def with_manager(x):
    with managed(x) as y:
        return y


def with_imports(x):
    import numpy
    from numpy import zeros

    from tests.capture.test_outside_state import SCALE

    out = zeros(3)
    out[0] = numpy.array([x[1], x[0]]).sum() * SCALE
    return out


def with_a_class(x):
    class Local:
        gain = SCALE

        def apply(self):
            return x * self.gain * SCALE

    return Local().apply()


READERS = {
    "local class": with_a_class,
    "helper": lambda x: scaled(x),
    "partial": BOUND,
    "global partial": lambda x: BOUND(x),
    "decorator": WRAPPED,
    "static": lambda x: STATIC(x),
    "recursion": lambda x: recursive(x, 3),
    "comprehension": lambda x: sum([x * SCALE for _ in range(2)]) + sum(map(scaled, x)),
    "singledispatch": lambda x: generic(x),
    "context manager": with_manager,
    "imports": with_imports,
    "globals()": lambda x: x * globals().get("SCALE", 0),
    "object": lambda x: LAYER(x),
    "made object": lambda x: Layer.make()(x) + Layer().cached,
    "copied object": lambda x: (copy.copy(Slotted(x)) + Slotted(x)).x + copy.deepcopy(LAYER)(x),
    "__class__": lambda x: x + LAYER.__class__().w,
    "frozen dataclass": lambda x: (Frozen(x), dataclasses.replace(Frozen(x), extra=[])),
    "operators": lambda x: Slotted(x) + Slotted(x),
    "named tuple": lambda x: (Point(x).norm(), Point(x, 2.0), type(Point(x)) is Point),
    "dict subclass": lambda x: x * ATTRIBUTES.w + Attributes(v=x).v,
    "objects as keys": lambda x: x * SCALE * BY_OBJECT.get(LAYER, 0) * BY_OBJECT.get(scaled, 0),
    "branch": lambda x: x if np.sqrt(SCALE) > 1.5 else -x,
    "logging": lambda x: LOGGER.debug("tracing") or x * SCALE,
}


@pytest.mark.parametrize("name", READERS)
def test_a_rebound_global_takes_effect(name, monkeypatch):
    f = to_static(READERS[name])
    for value in (2.0, 3.0, 0.5, np.float64(4), np.float64(1)):
        monkeypatch.setattr(sys.modules[__name__], "SCALE", value)
        assert_same(f(ramp(3)), READERS[name](ramp(3)))


def test_helpers_in_another_module(monkeypatch):
    f = check(lambda y: second_module.rotate(y) + second_module.gain, ramp(2))
    for gain in (3.0, 4.0, 5.0):
        monkeypatch.setattr(second_module, "gain", gain)
        agrees(f, ramp(2))
    assert f.get_traced_count() == 2
    monkeypatch.setattr(second_module, "rotate", np.negative)
    agrees(f, ramp(2))


def test_closure_variables():
    table, options = ramp(4), {"shifts": [1]}
    f = check(lambda i: table[i] + sum(options["shifts"]), np.array([3, 0]))
    table *= 2
    agrees(f, np.array([3, 1]))
    table = ramp(4) - 9
    agrees(f, np.array([3, 1]))
    assert f.get_traced_count() == 1
    options["shifts"].append(5)
    agrees(f, np.array([3, 1]))


def test_a_read_only_array_is_a_constant():
    sizes = np.array([2, 1])
    sizes.flags.writeable = False
    f = check(lambda x: x[: sizes[0]], ramp(4))
    assert len(f.concrete_program.inputs) == 1


def test_functions_made_for_each_call_share_a_trace():
    f = to_static(lambda g, x: g(x))
    for w in (ramp(3), -ramp(3)):
        assert_same(f(lambda x, w=w: x * w, ramp(3)), ramp(3) * w)
    assert f.get_traced_count() == 1


@pytest.mark.parametrize(
    "make", [types.SimpleNamespace, argparse.Namespace, lambda **values: optparse.Values(values)]
)
def test_attributes_of_an_argument(make):
    f, options = to_static(lambda x, o: x * o.w * o.k + getattr(o, "bias", 0)), make(w=ramp(3), k=2)
    for name, value in (("k", 2), ("k", 3), ("w", -ramp(3)), ("bias", 1)):
        setattr(options, name, value)
        agrees(f, ramp(3), options)


@pytest.mark.parametrize(
    "kind", [dict, collections.OrderedDict, collections.UserDict, collections.ChainMap, Attributes]
)
def test_mappings_of_parameters(kind):
    parameters = kind({"w": ramp(3)})
    f = to_static(lambda x: x * parameters["w"] * len(parameters))
    for key in ("w", "w", "v"):
        parameters[key] = ramp(3) + parameters["w"]
        agrees(f, ramp(3))


def test_class_attributes_and_methods(monkeypatch):
    f = check(lambda layer, x: layer(x), Layer(), ramp(3))
    monkeypatch.setattr(Layer, "bias", 7.0)
    agrees(f, Layer(), ramp(3))
    monkeypatch.setattr(Base, "forward", lambda self, x: -x)
    agrees(f, Layer(), ramp(3))


class Optimiser:
    def __init__(self):
        self.layers, self.moments = [Layer(), Layer()], {"m.0": np.zeros(3)}
        self.t, self._rate, self.last = 0, 0.5, None

    @property
    def rate(self):
        return self._rate

    @rate.setter
    def rate(self, value):
        self._rate = value / 2

    def step(self, g):
        self.t += 1
        self.rate *= 1.5
        self.moments["m.0"] += g
        self.layers[0].w = self.layers[0].w - self.rate * g / (1 - 0.9**self.t) * self.layers[1].w
        self.last = g.sum()
        return self.layers[0].w.sum() + vars(self)["t"]


class Doubling:
    def __init__(self):
        self.t = 1

    def __setattr__(self, name, value):
        super().__setattr__(name, value * 2)

    def step(self, g):
        self.t += 1
        return g * self.t


@pytest.mark.parametrize("kind", [Optimiser, Doubling])
def test_assignments_are_replayed(kind, level):
    model, plain = kind(), kind()
    step = to_static(model.step, gopt_level=level)
    for i in range(5):
        assert_same(step(ramp(3) + i), plain.step(ramp(3) + i))
        assert_same(model, plain)
    assert step.get_traced_count() <= 3


def test_parameters_and_buffers():
    class Model(Optimiser):
        @to_static
        def update(self, g):
            self.moments["m.0"] += g * self.layers[1].w

    model = Model()
    model.update(ramp(3))
    for program in (model.update.concrete_program, model.update.get_concrete_program(ramp(3))):
        assert list(program.parameters) == ["layers.1.w"] and list(program.buffers) == ["moments.m.0"]
        assert program.buffers["moments.m.0"] is model.moments["m.0"]


def test_static_methods_inherit_and_nest():
    class Parent:
        w = ramp(3)

        @to_static
        def forward(self, x):
            return x * self.w

        @to_static
        @classmethod
        def shared(cls, x):
            return x + cls.w

    class Child(Parent):
        @to_static
        def forward(self, x):
            return super().forward(x) + self.inner.forward(x) + self.shared(x)

    child, x = Child(), ramp(3)
    child.inner = Parent()
    for child.inner.w in (x * 2, x * 3):
        assert_same(child.forward(x), x * x + x * child.inner.w + 2 * x)
    assert_same(Child.shared(x), 2 * x)


def test_a_memoised_helper_keeps_nothing_traced():
    window = functools.lru_cache(lambda n: np.hanning(n))
    f = to_static(lambda x, n: x[:n] * window(n))
    for n in (3, 4, 3):
        agrees(f, ramp(5), n)


def rebind_global(x):
    global SCALE
    SCALE = x


def write_global(x):
    TABLE[0] = x[0]


def rebind_in_module(x):
    second_module.gain = 1.0


def rebind_in_class(x):
    Layer.bias += 1


def rebind_in_function(x):
    scaled.calls = 1


def make_counter():
    count = 0

    def counter(x):
        nonlocal count
        count += 1

    return counter


def swallow(x):
    try:
        return {True: x, False: -x}[x.sum() > 0]
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "match", "line"),
    [
        (rebind_global, "global", "SCALE = x"),
        (write_global, "global", "TABLE[0]"),
        (rebind_in_module, "global", "gain = 1.0"),
        (rebind_in_class, "global", "bias += 1"),
        (rebind_in_function, "attribute of a function", "calls = 1"),
        (make_counter(), "closure", "count += 1"),
        (swallow, "hashing", "x.sum() > 0"),
    ],
)
def test_refusals_give_the_users_line(function, match, line):
    refused(function, ramp(3), match=match, line=line)
    assert (SCALE, TABLE[0], Layer.bias, second_module.gain) == (2.0, 1.0, 1.0, 2.0)


def test_a_generator_seeded_inside_is_a_constant():
    check(
        lambda x, seed: x + np.random.default_rng(seed).normal(size=3) + random.Random(1).random(), ramp(3), 5
    )


def test_the_users_error_holds_the_real_array():
    def raising(x):
        raise KeyError(x)

    with pytest.raises(KeyError) as caught:
        to_static(raising, fallback=False)(ramp(3))
    assert type(caught.value.args[0]) is np.ndarray and (caught.value.args[0] == ramp(3)).all()


def test_an_escaped_value_is_refused():
    with pytest.raises(AttributeError) as caught:
        to_static(lambda x: x.misspelt, fallback=False)(ramp(3))
    leak = types.SimpleNamespace(x=caught.value.obj)
    with pytest.raises(TraceError, match="outside its trace"):
        leak.x + 1
    refused(lambda x: x + leak.x, ramp(3), match="outside its trace")
    with pytest.raises(TraceError, match="outside its trace"):
        to_static(lambda x: 1, fallback=False)(leak.x)


def test_other_threads_see_nothing_traced():
    model, seen, paused, resumed = Optimiser(), [], threading.Lock(), threading.Lock()
    paused.acquire()
    resumed.acquire()

    def watch():
        paused.acquire(timeout=10)
        seen.extend([type(np.zeros(2)), type(model.t), type(model.layers[0].w), type(STATIC(ramp(2)))])
        resumed.release()

    def f(g):
        model.layers[0].w = g * 2
        paused.release()
        resumed.acquire(timeout=10)

    thread = threading.Thread(target=watch)
    thread.start()
    to_static(f)(ramp(3))
    thread.join()
    assert seen == [np.ndarray, int, np.ndarray, np.ndarray]


def test_a_partial_that_gains_a_keyword():
    scaled = functools.partial(lambda x, factor=1: x * factor)
    static = to_static(lambda x: scaled(x))
    assert static(np.ones(1)) == 1
    scaled.keywords["factor"] = 2
    assert static(np.ones(1)) == 2
