"""Random NumPy programs, each made from a seed. `print(generate(seed))` shows one as source text.

A program is built one line at a time, and each line is run on NumPy as it is added, so shapes, dtypes and
aliasing are NumPy's own. Floats only ever hold small whole numbers, so no order of summation rounds and
results can be compared exactly. With `smooth=True` the program is instead a differentiable function of
float64 arrays, which returns a scalar and leaves its arguments alone.
"""

import math
import random
import warnings
from typing import NamedTuple

import numpy as np

import megaops

SMALL, MEDIUM, LARGE = (1, 2, 3, 4, 6), (2, 3, 8, 12, 17, 32, 40), (3, 16, 64, 130, 257, 600)

_DTYPES = ("f8", "f8", "f4", "f4", "i8", "i4", "i2", "u1", "?", "c16")
_LAYOUTS = ("C", "C", "C", "F", "permuted", "reversed", "strided", "broadcast")
_KINDS = [
    *["elementwise"] * 6,
    *["view", "reduction", "assignment"] * 4,
    *["shift", "reshape", "copy"] * 2,
    *["outer", "cast", "fresh", "join", "gather", "ordering", "matmul", "scatter", "mask"],
]
_MAX_SIZE = 400_000
_MAX_MAGNITUDE = 2000
_REFUSALS = (TypeError, ValueError, OverflowError, np.exceptions.ComplexWarning)

_EXACT_FORMULAS = (
    *(
        "{a} + {b}",
        "{a} - {b}",
        "{a} * {b}",
        "{a} + {b} * {c}",
        "{a} * 2 - {b}",
        "{a} + 1",
        "-{a}",
        "{a} * 1",
    ),
    *("np.maximum({a}, {b})", "np.where({a} > {b}, {c}, {a})", "{a} < {b}", "abs({a})", "{a} ** 2"),
    *("{a} % 5", "{a} // 2", "{a} ^ {b}", "np.divmod({a}, 3)[1] + np.divmod({a}, 3)[0]", "{a}.copy()"),
    *("np.rint(4 * np.tanh({a} * 1.0)) + {b}", "np.floor(np.sqrt(abs({a} * 1.0)))"),
)
_SMOOTH_FORMULAS = (
    *("{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} + {b} * {c}", "0.5 * {a} - 1", "-{a}", "{a} ** 2"),
    *("np.tanh({a})", "np.sin({a}) * {b}", "np.exp(-{a} * {a})", "np.log(1 + {a} ** 2)", "{a}.copy()"),
    *("{a} / (2 + np.cos({b}))", "np.sqrt(1 + {a} * {a})"),
)


class Argument(NamedTuple):
    shape: tuple
    dtype: str
    layout: str
    seed: int

    def make(self, smooth):
        rng, rank = np.random.default_rng(self.seed), len(self.shape)
        low = 0 if self.dtype in ("u1", "?") else -3
        values = rng.uniform(-1, 1, self.shape) if smooth else rng.integers(low, 4, self.shape)
        values = np.array(values, self.dtype)
        if self.layout == "C" or not rank:
            return values
        if self.layout == "broadcast":
            return np.broadcast_to(values[:1], self.shape)
        if self.layout == "F":
            return np.asfortranarray(values)
        if self.layout == "permuted":
            order = rng.permutation(rank)
            return values.transpose(order).copy().transpose(np.argsort(order))
        steps = rng.choice([-1, 1] if self.layout == "reversed" else [-2, 1, 2], rank)
        whole = np.full(np.abs(steps) * self.shape, 77, self.dtype)
        part = whole[tuple(slice(None, None, step) for step in steps)]
        part[...] = values
        return part


class RandomProgram(NamedTuple):
    source: str
    arguments: tuple
    smooth: bool

    def function(self):
        namespace = _namespace()
        exec(self.source, namespace)
        return namespace["program"]

    def with_cuts(self):
        """The same program, with a Python op after every other line."""
        first, *lines, last = self.source.splitlines()
        cut = "\n    py_func(len, np.ones(1), None)"
        return self._replace(
            source="\n".join([first, *(x + cut * (i % 2) for i, x in enumerate(lines)), last])
        )

    def args(self):
        """Fresh arrays each time, with the same values and strides."""
        return [argument.make(self.smooth) for argument in self.arguments]

    def __str__(self):
        return "".join(f"# x{i}: {argument}\n" for i, argument in enumerate(self.arguments)) + self.source


def _namespace():
    windows = np.lib.stride_tricks.sliding_window_view
    return {"__name__": __name__, "np": np, "windows": windows, "py_func": megaops.py_func}


class _Unsuitable(Exception):
    """The line is not valid NumPy, or its result is too big."""


class _Generator:
    def __init__(self, seed, lengths, smooth):
        self.random, self.smooth = random.Random(seed), smooth
        self.choice = self.random.choice
        # Few distinct lengths make shapes agree often.
        self.lengths = self.random.choices(lengths, k=3)
        # A program leans to a few kinds of line, so that it gets deep into how those combine.
        self.kinds = _KINDS + self.random.choices(_KINDS, k=self.random.randint(0, 5)) * 12
        self.namespace, self.names, self.lines = _namespace(), [], []
        self.arguments = tuple(self.argument() for _ in range(self.random.randint(1, 4)))
        self.inputs = [argument.make(smooth) for argument in self.arguments]
        for position, array in enumerate(self.inputs):
            self.names.append(f"x{position}")
            self.namespace[f"x{position}"] = array

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        shape = self.lengths[-self.choice([1, 2, 2, 3, 3]) :]
        if self.chance(0.3):
            shape = self.random.choices([*self.lengths, 1], k=self.random.randint(0, 4))
        while math.prod(shape) > _MAX_SIZE // 2:
            shape = shape[1:]
        return tuple(shape)

    def dtype(self):
        return "f8" if self.smooth else self.choice(_DTYPES)

    def argument(self):
        layouts = _LAYOUTS[:-1] if self.smooth else _LAYOUTS
        return Argument(self.shape(), self.dtype(), self.choice(layouts), self.random.getrandbits(16))

    def pick(self, suits=lambda x: True):
        """A name and its value, more often a recent one."""
        names = [name for name in self.names if suits(self.namespace[name])]
        if not names:
            raise _Unsuitable
        name = self.choice(names[-3:] if self.chance(0.5) else names)
        return name, self.namespace[name]

    def pick_array(self):
        return self.pick(lambda x: x.ndim > 0)

    def pick_target(self):
        def is_writable(x):
            if not isinstance(x, np.ndarray) or not x.flags.writeable:
                return False
            return not (self.smooth and any(np.may_share_memory(x, array) for array in self.inputs))

        return self.pick(is_writable)

    def cut(self, n, length=None):
        """A slice of an axis of length `n`."""
        if length is None:
            length = self.choice([n, n, n - 1, n - 2, n // 2, self.random.randint(0, n)])
            length = min(max(length, int(self.smooth or self.chance(0.9))), n)
        if length == 0:
            return "0:0"
        step = self.choice([s for s in (1, 1, 1, 1, -1, 2, -2, 3) if abs(s) * (length - 1) < n])
        span = abs(step) * (length - 1)
        low = self.random.randint(0, n - 1 - span)
        start, stop = (low, low + span + 1) if step > 0 else (low + span, low - 1 if low else "")
        return ":" if (length, step) == (n, 1) else f"{start}:{stop}" + (f":{step}" if step != 1 else "")

    def region(self, x):
        items = [
            str(self.random.randrange(-n, n)) if n and self.chance(0.15) else self.cut(n) for n in x.shape
        ]
        return ", ".join(items) or "..."

    def fitting(self, shape, exactly=False):
        """An expression that broadcasts to `shape`."""
        for _ in range(6):
            name, x = self.pick()
            order = list(range(x.ndim))
            if self.chance(0.2):
                self.random.shuffle(order)
            lengths = [x.shape[axis] for axis in order]
            wanted = ([None] * x.ndim + list(shape))[len(shape) :]
            if 0 in lengths or any(m and n < m and n != 1 for n, m in zip(lengths, wanted, strict=True)):
                continue
            if order != sorted(order):
                name += f".transpose({order})"
            items = [
                str(self.random.randrange(n)) if m is None else self.cut(n, min(n, m))
                for n, m in zip(lengths, wanted, strict=True)
            ]
            text = name if set(items) <= {":"} else f"{name}[{', '.join(items)}]"
            break
        else:
            text = self.choice(["np.float64(2)", "np.float64(-1)"])
        return f"np.broadcast_to({text}, {tuple(shape)})" if exactly else text

    def formula(self, first, shape):
        template = self.choice(_SMOOTH_FORMULAS if self.smooth else _EXACT_FORMULAS)
        return template.format(a=first, b=self.fitting(shape), c=self.fitting(shape))

    def indices(self, n, count):
        if not n:
            raise _Unsuitable
        if not self.smooth and self.chance(0.5):
            return f"{self.fitting((count,), exactly=True)}.astype('i8') % {n} - {self.choice([0, n])}"
        return f"np.arange({count}) * {self.random.randint(0, 7)} % {2 * n} - {n}"

    def selection(self, x):
        count, axis = self.choice(self.lengths), self.random.randrange(x.ndim)
        items = [
            self.indices(n, count) if i == axis or self.chance(0.2) else self.cut(n)
            for i, n in enumerate(x.shape)
        ]
        return ", ".join(items)

    def evaluate(self, text):
        try:
            return eval(text, self.namespace)
        except _REFUSALS as error:
            raise _Unsuitable from error

    def check(self, value):
        if value.size > _MAX_SIZE or value.ndim > 5 or value.dtype == np.float16:
            raise _Unsuitable
        if value.size and np.abs(value * 1.0).max() > (30 if self.smooth else _MAX_MAGNITUDE):
            raise _Unsuitable

    def define(self, text):
        value = self.evaluate(text)
        self.check(value)
        name = f"v{len(self.names) - len(self.inputs)}"
        self.namespace[name] = value
        self.names.append(name)
        self.lines.append(f"{name} = {text}")

    def write(self, line, target):
        before = target.copy()
        try:
            exec(line, self.namespace)
            self.check(target)
        except (*_REFUSALS, _Unsuitable) as error:
            target[...] = before
            raise _Unsuitable from error
        self.lines.append(line)

    def update(self, region, operator, value, target):
        # NumPy's own assignment misses some overlaps between strided slices of one axis.
        place = self.evaluate(region)
        if operator == "=" and place.ndim == 1 and np.may_share_memory(place, self.evaluate(value)):
            value = f"({value}).copy()"
        self.write(f"{region} {operator} {value}", target)

    def value_for(self, target, shape):
        text = self.fitting(shape)
        if self.chance(0.5):
            text = self.formula(text, shape)
        value = self.evaluate(text)
        # What a negative or large float becomes in a small integer type is up to the platform.
        return f"({text}).astype('i8')" if value.dtype.kind == "f" and target.dtype.kind in "iu" else text

    def add_elementwise(self):
        name, x = self.pick()
        self.define(self.formula(name, x.shape))

    def add_outer(self):
        (a, x), (b, y) = self.pick_array(), self.pick(lambda y: y.ndim == 1)
        if x.size * y.size > _MAX_SIZE:
            raise _Unsuitable
        self.define(f"{a}[..., None] {self.choice('+-*')} {b}")

    def add_cast(self):
        name, x = self.pick(lambda x: x.dtype.kind != "c")
        dtype = self.dtype()
        self.define(f"{name}.astype({'i4' if x.dtype.kind == 'f' and dtype == 'u1' else dtype!r})")

    def add_copy(self):
        self.define(f"{self.pick()[0]}.copy()")

    def add_fresh(self):
        self.define(f"np.{self.choice(['zeros', 'ones'])}({self.shape()}, {self.dtype()!r})")

    def add_view(self):
        name, x = self.pick_array()
        axis = self.random.randrange(x.ndim)
        width = self.random.randint(1, max(min(x.shape[axis], 4), 1))
        views = [
            *[f"{name}[{self.region(x)}]"] * 3,
            *[f"{name}.transpose({self.random.sample(range(x.ndim), x.ndim)})"] * 2,
            f"np.expand_dims({name}, {axis})",
            f"np.broadcast_to({name}, {(self.choice(self.lengths), *x.shape)})",
            f"windows({name}, {width}, axis={axis})",
        ]
        self.define(self.choice(views))

    def add_reshape(self):
        name, x = self.pick(lambda x: x.ndim > 0 and x.size > 0)
        shape, left = [], x.size
        for _ in range(self.random.randint(0, 2)):
            shape.append(self.choice([n for n in (1, 2, 3, 4, *self.lengths, *x.shape) if left % n == 0]))
            left //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), left)
        # Whether it is a view hangs on the layout, which for a temporary is NumPy's own business.
        if x.flags.c_contiguous and any(x is array for array in self.inputs):
            self.define(f"{name}.reshape({tuple(shape)})")
        elif self.chance(0.5):
            self.define(f"{name}.reshape({tuple(shape)}).copy()")
        else:
            self.define(f"{name}.copy()")
            self.define(f"{self.names[-1]}.reshape({tuple(shape)})")

    def add_join(self):
        name, x = self.pick_array()
        pieces = [name, *(self.fitting(x.shape, exactly=True) for _ in range(self.random.randint(1, 2)))]
        self.random.shuffle(pieces)
        axis = self.random.randrange(x.ndim)
        joins = [f"np.{join}([{', '.join(pieces)}], {axis})" for join in ("concatenate", "stack")]
        self.define(self.choice([*joins, f"np.roll({name}, {self.random.randint(-2, 2)}, {axis})"]))

    def add_gather(self):
        name, x = self.pick_array()
        self.define(f"{name}[{self.selection(x)}]")

    def add_reduction(self):
        name, x = self.pick_array()
        axes = tuple(sorted(self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))))
        fold = self.choice(
            ["sum", "mean"] if self.smooth else ["sum", "sum", "sum", "max", "min", "any", "all"]
        )
        operand = f"({self.formula(name, x.shape)})" if self.chance(0.4) else name
        if fold == "sum" and not self.smooth and np.abs(self.evaluate(operand) * 1.0).sum() >= 2**24:
            raise _Unsuitable
        text = f"{operand}.{fold}({axes}, keepdims=True)"
        if fold == "sum" and not self.smooth and x.size > 1000:
            text = f"({text} % 11)"
        consumers = [f"{name} - {text}", f"{name} * {text}", text, f"np.squeeze({text}, {axes})"]
        self.define(self.choice(consumers))

    def add_ordering(self):
        name, x = self.pick_array()
        function = self.choice(["cumsum"] if self.smooth else ["cumsum", "sort", "argmax"])
        self.define(f"np.{function}({name}, {self.random.randrange(x.ndim)})")

    def add_matmul(self):
        name, x = self.pick(lambda x: x.ndim > 0 and x.size > 0)
        batch = x.shape[:-2] if self.chance(0.5) else ()
        columns = self.choice(self.lengths)
        other = self.fitting((*batch, x.shape[-1], columns), exactly=True)
        largest = [np.abs(y * 1.0).max() for y in (x, self.evaluate(other))]
        if x.size * columns > 20 * _MAX_SIZE or math.prod(largest) * x.shape[-1] >= 2**24:
            raise _Unsuitable
        self.define(f"{name} @ {other}")

    def add_assignment(self):
        name, x = self.pick_target()
        region = f"{name}[{self.region(x)}]"
        value = self.value_for(x, self.evaluate(region).shape)
        self.update(region, self.choice(["=", "=", "=", "+=", "-=", "*="]), value, x)

    def add_shift(self):
        name, x = self.pick_target()
        lengths = [max(n - self.random.randint(0, 2), min(n, 1)) for n in x.shape]
        target, source = (f"{name}[{', '.join(map(self.cut, x.shape, lengths)) or '...'}]" for _ in range(2))
        self.update(target, self.choice(["=", "+="]), source, x)

    def add_scatter(self):
        name, x = self.pick_target()
        if not x.ndim:
            raise _Unsuitable
        selection = self.selection(x)
        shape = self.evaluate(f"{name}[{selection}]").shape
        value = f"({self.value_for(x, shape)}).astype({x.dtype.str[1:]!r})"
        lines = [f"{name}[{selection}] {operator} {value}" for operator in ("=", "+=")]
        if x.ndim == 1:
            lines.append(f"np.add.at({name}, {selection}, {value})")
        self.write(self.choice(lines), x)

    def add_mask(self):
        if self.smooth:
            raise _Unsuitable
        if self.chance(0.4):
            name, x = self.pick_array()
            self.define(f"{name}[{self.fitting(x.shape, exactly=True)} > 0]")
        else:
            name, x = self.pick_target()
            mask = f"{self.fitting(x.shape, exactly=True)} > 0"
            self.write(f"{name}[{mask}] {self.choice(['=', '+='])} 1", x)

    def add_line(self):
        while True:
            try:
                return getattr(self, f"add_{self.choice(self.kinds)}")()
            except _Unsuitable:
                continue

    def result(self):
        names = [self.names[-1], *self.random.choices(self.names, k=self.random.randint(0, 3))]
        if self.smooth:
            return " + ".join(f"np.sum(np.sin({name} + {i}))" for i, name in enumerate(names))
        return f"[{', '.join(names)}]"


def generate(seed, lengths=SMALL, smooth=False):
    """The program for a seed. Its axes are drawn from `lengths`."""
    generator = _Generator(seed, lengths, smooth)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        for _ in range(generator.random.randint(2, 20)):
            generator.add_line()
    parameters = ", ".join(generator.names[: len(generator.inputs)])
    lines = [f"def program({parameters}):", *generator.lines, f"return {generator.result()}"]
    return RandomProgram("\n    ".join(lines) + "\n", generator.arguments, smooth)
