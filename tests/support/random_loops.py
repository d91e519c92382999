"""Random programs with loops, branches, early exits, views and writes, as source text.

Every value is a small whole number, so each sum is exact in any order, and results can be compared bit for
bit. A *tangled* program also gives its arrays second names, which megaops may refuse to follow.
"""

import random

import numpy as np

PRELUDE = """
import math
import numpy as np

class Box:
    def __init__(self, value): self.value = value

class Stop(Exception):
    pass

def clipped(x, limit):
    if x > limit:
        return limit
    elif x < -limit:
        return -limit
    return x

def first_above(values, limit):
    for position, value in enumerate(values):
        if value > limit:
            return position
    return -1

def bump(values, position):
    if values[position] < 3:
        values[position] += 1

def on_copies(u, v, a, counts, n):
    u, v, a = u.copy(), v.copy(), a.copy()
    return *function(u, v, a, counts, n), a

def loss(arrays, counts, n):
    total = 0.0
    for position, result in enumerate(on_copies(*arrays, counts, n)):
        total = total + np.sum(np.sin(result * 0.25 + position))
    return total

"""
NUMBERS, INTS, VECTORS = ("s", "t", "box.value", "state['x']"), ("k", "m"), ("u", "v", "w")


class Program:
    def __init__(self, seed, is_tangled):
        self.seed, self._random, self._is_tangled = seed, random.Random(seed), is_tangled
        self.length = self._pick(3, 5, 20, 37)
        self.dtype = self._pick("float64", "float64", "float32", "int64")
        # The loops' own variables, which are small ints.
        self._counters, self._loop_depth, self._serial = [], 0, 0
        self._compounds_left = self._random.randint(1, 6)
        body = self._block(0, self._random.randint(1, 3), must_loop=True)
        start = [
            "L, s, t, k, m = len(u), u[0], v[1], 0, 1",
            "w, out, box, state = u + v, [], Box(u[1]), {'x': v[0]}",
        ]
        self.source = "\n    ".join(
            ["def function(u, v, a, counts, n):", *start, *body, f"return {self._results()}"]
        )

    def arguments(self, turns):
        generator = np.random.default_rng([self._random.getrandbits(32), turns])
        shapes = [self.length, self.length, (self.length, self.length)]
        arrays = [generator.integers(-5, 6, shape).astype(self.dtype) for shape in shapes]
        return *arrays, np.array([turns, min(turns, 3), generator.integers(0, 3)]), turns

    def load(self, folder):
        """Its functions, by name. They need a file, for their source."""
        path = folder / f"program_{self.seed}.py"
        path.write_text(PRELUDE + self.source)
        namespace = {"__name__": "random_loop_program"}
        exec(compile(path.read_text(), str(path), "exec"), namespace)
        return namespace

    def _pick(self, *options):
        return self._random.choice(options)

    def _make(self, *makers):
        return self._pick(*makers)()

    def _results(self):
        return f"s, t, k, m, box.value, state['x'], u + 0, v + 0, w + 0, {self._listed()}"

    def _listed(self):
        return "len(out), sum(out)"

    # Expressions

    def _int(self, depth=1):
        if depth <= 0 or self._random.random() < 0.5:
            return self._pick(*INTS, *self._counters, *self._counters, "counts[2]", "1", "2", "-3")
        return self._make(
            lambda: f"({self._int(depth - 1)} {self._pick('+', '-', '*')} {self._int(depth - 1)})",
            lambda: f"({self._int(depth - 1)} {self._pick('//', '%')} {self._pick(2, 3, -2)})",
            lambda: f"int({self._number(depth - 1)})",
            lambda: f"{self._pick('min', 'max')}({self._int(depth - 1)}, {self._int(depth - 1)})",
            lambda: f"first_above({self._pick(*VECTORS)}, {self._number(depth - 1)})",
            lambda: f"np.argmax({self._vector(0)}[{self._index(0)} % L:])",
        )

    def _index(self, depth=1):
        return f"({self._int(depth)} % L{self._pick('', '', ' - L')})"

    def _slice(self):
        return self._make(
            lambda: f":{self._int()}",
            lambda: f"{self._int()}:",
            lambda: f"{self._int()}:{self._int()}",
            lambda: f"{self._int(0)}::{self._pick(2, -1, -2)}",
            lambda: self._pick("1:", ":-1", "::2", "1:3"),
        )

    def _number(self, depth=2):
        if depth <= 0 or self._random.random() < 0.25:
            return self._make(
                lambda: self._pick(*NUMBERS),
                lambda: f"{self._pick(*VECTORS)}[{self._index(0)}]",
                lambda: f"a[{self._index(0)}{self._pick(', ', '][')}{self._index(0)}]",
            )
        part = self._slice()
        return self._make(
            lambda: f"({self._number(depth - 1)} {self._pick('+', '-')} {self._number(depth - 1)})",
            lambda: f"({self._number(0)} * {self._pick(self._number(0), '2', '-1')})",
            lambda: f"abs({self._number(depth - 1)})",
            lambda: f"{self._pick('min', 'max')}({self._number(depth - 1)}, {self._number(depth - 1)})",
            lambda: f"({self._number(depth - 1)} if {self._test(depth - 1)} else {self._number(depth - 1)})",
            lambda: f"clipped({self._number(depth - 1)}, {self._number(0)})",
            lambda: f"{self._vector(depth - 1)}.{self._pick('sum', 'max', 'min')}()",
            lambda: f"{self._vector(depth - 1)}[{part}].sum()",
            lambda: f"({self._vector(0)}[{part}] @ {self._vector(0)}[{part}])",
            lambda: f"{self._vector(0)}[{self._vector(0)} > {self._number(0)}].sum()",
            lambda: f"a[{part}, {self._slice()}].sum()",
        )

    def _vector(self, depth=1):
        if depth <= 0:
            return self._make(
                *[lambda: self._pick(*VECTORS)] * 3,
                lambda: f"a[{self._pick('', ':, ')}{self._index(0)}]",
                lambda: f"{self._pick(*VECTORS)}[::-1]",
            )
        return self._make(
            lambda: f"({self._vector(depth - 1)} {self._pick('+', '-', '*')} {self._vector(depth - 1)})",
            lambda: f"({self._vector(depth - 1)} {self._pick('+', '*')} {self._number(0)})",
            lambda: f"np.where({self._vector(0)} > 0, {self._vector(0)}, {self._number(0)})",
            lambda: f"(a @ {self._vector(0)})",
            lambda: f"np.cumsum({self._vector(0)})",
            lambda: f"{self._vector(0)}[(np.arange(L) + {self._int(0)}) % L]",
        )

    def _test(self, depth=1):
        compare = self._pick("<", "<=", ">", ">=", "==", "!=")
        if depth <= 0 or self._random.random() < 0.6:
            return self._make(
                *[lambda: f"{self._number(depth)} {compare} {self._pick(self._number(0), '0', '2')}"] * 2,
                lambda: f"{self._int()} % 3 {compare} 1",
            )
        return self._make(
            lambda: f"({self._test(depth - 1)} {self._pick('and', 'or')} {self._test(depth - 1)})",
            lambda: f"(not {self._test(depth - 1)})",
            lambda: f"-2 {compare} {self._number(0)} < {self._number(0)}",
            lambda: f"({self._vector(0)} {compare} 4).{self._pick('any', 'all')}()",
            lambda: f"({self._int(0)} < L and {self._pick(*VECTORS)}[abs({self._int(0)}) % L] > 0)",
        )

    # Statements

    def _simple(self):
        vector, other, part = self._pick(*VECTORS), self._pick(*VECTORS), self._slice()
        number, values = f"{self._number()} % 11 - 5", f"{self._vector()} % 11 - 5"
        row, column = self._index(), self._index()
        line = self._pick("", ":, ") + self._pick(row, "1")
        options = [
            *[f"{self._pick(*NUMBERS)} = {number}"] * 4,
            *[f"{self._pick(*INTS)} = {self._int(2)} % 13"] * 2,
            *[f"{vector}[{row}] = {number}"] * 3,
            f"a[{row}{self._pick(', ', '][')}{column}] = {number}",
            f"{vector}[{row}] *= -1",
            f"{vector}[{row}], {other}[{column}] = {other}[{column}], {vector}[{row}]",
            f"{vector}[{part}] = {number}",
            f"{vector}[{part}] = ({values})[{part}]",
            f"{vector}[1:] = {other}[:-1]",
            f"{vector}[{other} > {self._number(0)}] = {number}",
            f"{vector}[:] = {values}",
            f"a[{self._pick('', ':, ')}{row}] = {values}",
            f"a[{part}, {self._slice()}] *= -1",
            f"{vector} += {self._vector(0)}; {vector} %= 5",
            f"view = {self._pick(f'a[{row}]', f'{vector}[::-1]')}; view[{column}] = {number}; t = view[0]",
            f"old = a[{line}].copy(); a[{self._pick(line, column)}] = {values}; {vector}[:] = old",
            f"old = {vector}[::-1].copy(); {vector}[:] = {values}; {other}[{part}] = old[{part}]",
            f"bump({vector}, {row})",
            f"out.append({number})",
            "s, t = t, s",
            f"w = {values}",
        ]
        if self._is_tangled:
            options += [
                f"{vector} = {values}",
                f"{vector}, {other} = {other}, {vector}",
                "u, v, w = v, w, u",
                f"{vector} = {self._vector(0)}",
                f"{vector} = {other}.copy()",
            ]
        return self._pick(*options)

    def _exit(self):
        in_loop = ["break", "break", "continue", "continue"] * (self._loop_depth > 0)
        errors = ["raise ValueError('stop')", f"raise Stop({self._int(0)})", f"assert {self._test(0)}"]
        return self._pick(*in_loop * 3, f"return {self._results()}", self._pick(*errors))

    def _head(self, counter):
        """The lines before a loop, its own, and its first ones."""
        many = self._loop_depth == 0
        count = self._pick("n", "counts[0]", "counts[0]") if many else self._pick("counts[1]", "2", "k % 4")
        # The loop would be a second name for the array that `w` had been.
        over = self._vector(0) if self._is_tangled else self._vector(0).replace("w", "v")
        heads = [
            *[f"for {counter} in range({count}):"] * 3,
            f"for {counter} in range({count} - 1, -1, -{self._pick(1, 2)}):",
            f"for {counter} in reversed(range(1, {count})):",
            f"for {counter}, t in enumerate({over}[:{count}]):",
            f"for s, {counter} in zip({over}, range({count})):",
            f"for {counter}, m in np.ndindex({count}, 2):",
        ]
        if self._random.random() < 0.75:
            return [], self._pick(*heads), []
        test = self._pick("", f" and {self._test()}")
        return [f"{counter} = 0"], f"while {counter} < {count}{test}:", [f"{counter} += 1"]

    def _loop(self, depth):
        self._serial += 1
        before, head, first = self._head(counter := f"i{self._serial}")
        self._counters.append(counter)
        self._loop_depth += 1
        body = self._block(depth + 1, self._random.randint(1, 4))
        self._loop_depth -= 1
        self._counters.pop()
        orelse = ["else:", *_indented(self._block(depth + 1, 1))] if self._random.random() < 0.15 else []
        return [*before, head, *_indented([*first, *body]), *orelse]

    def _branch(self, depth):
        lines = []
        for word in self._pick(["if"], ["if"], ["if", "else"], ["if", "elif"], ["if", "elif", "else"]):
            leaves = self._random.random() < 0.3 and word != "else"
            body = [*self._block(depth + 1, self._random.randint(not leaves, 2)), *[self._exit()] * leaves]
            lines += ["else:" if word == "else" else f"{word} {self._test()}:", *_indented(body)]
        return lines

    def _block(self, depth, count, must_loop=False):
        lines = []
        for position in range(count):
            chance = self._random.random() * (1 + depth / 2) if self._compounds_left > 0 else 1
            self._compounds_left -= chance < 0.6
            if (must_loop and position == count // 2) or (chance < 0.25 and self._loop_depth < 3):
                lines += self._loop(depth)
            else:
                lines += self._branch(depth) if chance < 0.6 else [self._simple()]
        return lines


def _indented(lines):
    return [f"    {line}" for line in lines]
