"""Random programs whose numbers are hidden behind random Python, as source text.

A *place* holds one value. It is a chain of wrappers. Each can be built round an expression, and gives the
expressions that read and replace what is inside. So `Slotted([{"k": 2.0}])` is read as `p.value[0]["k"]`.
"""

import random
from typing import NamedTuple

PRELUDE = """
import collections, dataclasses, functools, math, threading, types, typing
import numpy as np, pandas as pd
from scipy import interpolate, ndimage, sparse

class Plain:
    def __init__(self, value): self.value = value

class Slotted:
    __slots__ = ("value",)
    def __init__(self, value): self.value = value

@dataclasses.dataclass
class Data:
    value: object

class Named(typing.NamedTuple):
    box: list
    def first(self): return self.box[0]

class WithProperty:
    def __init__(self, value): self._value = value
    @property
    def value(self): return self._value
    @value.setter
    def value(self, value): self._value = value

class Descriptor:
    def __set_name__(self, owner, name): self.name = name
    def __get__(self, instance, owner=None): return self if instance is None else instance.__dict__[self.name]
    def __set__(self, instance, value): instance.__dict__[self.name] = value

class Described:
    value = Descriptor()
    def __init__(self, value): self.value = value

class Cached:
    def __init__(self, value): self.source = value
    @functools.cached_property
    def value(self): return self.source
    def put(self, value):
        self.source = self.value = value

class Forwarding:
    def __init__(self, value): self.table = {"value": value}
    def __getattr__(self, name):
        if name != "value": raise AttributeError(name)
        return self.table[name]

class Inheriting(Plain):
    def get(self): return self.value

class Reversing(list):
    def __getitem__(self, position): return super().__getitem__(-1 - position)

class Defaulting(dict):
    def __missing__(self, key): return self["default"]

class Iterable:
    def __init__(self, value): self.items = [value]
    def __iter__(self):
        yield from self.items

def closure(value):
    box = [value]
    return types.SimpleNamespace(get=lambda: box[0], put=lambda new: box.__setitem__(0, new))

def local(value):
    made = threading.local()
    made.value = value
    return made

def take(holder, key): return holder[key]
"""


class Wrapper(NamedTuple):
    """`{}` is the value when building, and else the wrapper. `{new}` is the value to put in."""

    build: str
    read: str
    write: str = ""


WRAPPERS = [
    Wrapper("[0, {}]", "{}[1]"),
    Wrapper("[{}]", "{}[-1]", "{}.append({new})"),
    Wrapper("({}, 1)", "{}[0]", "-"),
    Wrapper("dict(k={}, other=None)", "{}['k']"),
    Wrapper("dict(k={})", "{}.get('k')", "{}.update(k={new})"),
    Wrapper("collections.OrderedDict(k={})", "next(iter({}.values()))", "{}['k'] = {new}"),
    Wrapper("collections.defaultdict(list, k={})", "{}['k']"),
    Wrapper("collections.deque([{}], 2)", "{}[-1]", "{}.append({new})"),
    Wrapper("collections.ChainMap(dict(), dict(k={}))", "{}['k']"),
    Wrapper("collections.UserDict(k={})", "{}['k']"),
    Wrapper("types.SimpleNamespace(value={})", "{}.value"),
    Wrapper("Plain({})", "vars({})['value']"),
    Wrapper("Plain({})", "getattr({}, 'value', None)", "setattr({}, 'value', {new})"),
    *(Wrapper(name + "({})", "{}.value") for name in "Plain Slotted Data WithProperty Described".split()),
    Wrapper("Named([{}])", "{}.first()", "{}.box[0] = {new}"),
    Wrapper("Cached({})", "{}.value", "{}.put({new})"),
    Wrapper("Forwarding({})", "{}.value", "{}.table['value'] = {new}"),
    Wrapper("Inheriting({})", "{}.get()", "{}.value = {new}"),
    Wrapper("Reversing([0, {}])", "{}[0]", "{}[1] = {new}"),
    Wrapper("Defaulting(default={})", "{}['absent']", "{}['default'] = {new}"),
    Wrapper("Iterable({})", "[item for item in {}][0]", "{}.items[0] = {new}"),
    Wrapper("closure({})", "{}.get()", "{}.put({new})"),
    Wrapper("functools.partial(take, dict(k={}))", "{}('k')", "{}.args[0]['k'] = {new}"),
]
# A library's object. To change the user's objects by way of one falls back, so it holds only the value.
LOCAL = Wrapper("local({})", "{}.value")
# What a place may hold: how to make one from the number `{}`, to get numbers out of one, and to change one.
LEAVES = [
    ("{}", "{}", ""),
    ("int({} * 3)", "{}", ""),
    ("np.float32({})", "{}", ""),
    ("np.arange(4.0) * {}", "{}", "{}[1] += 1"),
    ("np.arange(4) + int({} * 5)", "{}", "{}[::2] *= 2"),
    ("pd.Series([{}, 1.0, np.nan, 4.0])", "{}.std()", "{}.iloc[0] += 1"),
    ("pd.DataFrame(dict(a=np.arange(4.0) + {}))", "{}['a'].values", "{}.loc[1, 'a'] += 1"),
    ("interpolate.CubicSpline([0, 1, 2], [0, {}, 1])", "{}(np.tanh(x))", "{}.c[-1] += 1"),
    ("sparse.csr_matrix(np.eye(4) * {})", "({} @ x)", "{}.data[0] += 1"),
    ("np.random.default_rng(int({} * 9))", "{}.normal(size=4)", "{}.random()"),
    ("(n * {} for n in range(1000))", "next({})", "next({})"),
    ("(lambda v, k={}: v * k)", "{}(x)", ""),
]
STATEMENTS = [
    "x = np.sin(x) + {}",
    "x = x * np.tanh({} * np.float64(1))",
    "x = np.where(x + 0.123 > {}, x, -x)",
    "x = x + math.cos(np.sum({}))",
    "x = ndimage.uniform_filter1d(x + {}, 2)",
    "x = x + (1 if isinstance({}, float) else 2)",
    "x[1:] += np.mean({})",
    'print(f"{{np.max({}):.4f}}")',
    "log.append(x - {})",
]


class Place:
    def __init__(self, name, rng):
        self.name, self.leaf = name, rng.choice(LEAVES)
        self.wrappers = rng.choices(WRAPPERS, k=rng.randint(1, 3)) + [LOCAL] * (rng.random() < 0.1)

    def built(self, rng, depth=0):
        text = self.leaf[0].format(round(rng.uniform(0.5, 2), 2))
        for wrapper in reversed(self.wrappers[depth:]):
            text = wrapper.build.format(text)
        return text

    def read(self, depth=None):
        text = self.name
        for wrapper in self.wrappers[:depth]:
            text = wrapper.read.format(text)
        return text

    def replacing(self, depth, new):
        """The statement that puts `new` into the wrapper at this depth."""
        wrapper = self.wrappers[depth]
        template = wrapper.write or wrapper.read + " = {new}"
        return "pass" if template == "-" else template.format(self.read(depth), new=new)

    def change(self, rng):
        depth = rng.randint(-1, len(self.wrappers))
        if depth < 0:
            return f"{self.name} = {self.built(rng)}"
        if depth == len(self.wrappers):
            return self.leaf[2].format(self.read()) or "pass"
        return self.replacing(depth, self.built(rng, depth + 1))


def random_program(seed):
    """A module with `function(x, p0, log)`, statements to run between calls, and state to compare."""
    rng = random.Random(seed)
    places = [Place(f"p{number}", rng) for number in range(3)]
    body = ["x = x * 1.0"]
    for place in rng.choices(places, k=rng.randint(2, 6)):
        if place.leaf[1] == "{}" and rng.random() < 0.4:
            body.append(
                place.replacing(
                    -1 + len(place.wrappers), f"{place.read()} * 0.5 + {rng.choice(['1', 'x[0]'])}"
                )
            )
        body.append(rng.choice(STATEMENTS).format(place.leaf[1].format(place.read())))
    lines = [f"{place.name} = {place.built(rng)}" for place in places]
    lines += ["def function(x, p0, log):", *(f"    {line}" for line in body), "    return x"]
    changes = [rng.choice(places).change(rng) if rng.random() < 0.8 else "pass" for _ in range(6)]
    return "\n".join(lines), changes, [place.read() for place in places if place.leaf[1] == "{}"]
