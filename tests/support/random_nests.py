"""Random nests of loops over arrays, with the dependences that vectors and threads must heed.

Every value stays a small whole number, so that no order of a sum changes it.
"""

import importlib.util
import random

import numpy as np

DTYPES = ("f8", "f8", "f4", "i8", "i4", "i2")


class Nest:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.side = self.random.choice((24, 75, 140))
        self.dtype = self.random.choice(DTYPES)
        self.lines = ["import numpy as np", "def function(a, b, u, v, picks, n):", "    total = 0"]
        self.lines.append("    c, w = a.copy(), np.zeros_like(u)")
        for _ in range(self.random.randint(1, 2)):
            self.loop([], 1)
        self.source = "\n".join([*self.lines, "    return c, w, total", ""])

    def pick(self, *choices):
        return self.random.choice(choices)

    def index(self, names, usual):
        """Mostly the `usual` counter, as in real programs."""
        name = usual if self.random.random() < 0.75 else self.pick(*names)
        other, last = self.pick(*names), self.side - 1
        if self.random.random() < 0.6:
            return name
        shifted = [f"{name} {shift}" for shift in ("- 1", "+ 1", "- 9", f"- {other}", f"+ n - {self.side}")]
        scattered = [f"picks[{name}]", f"{name} // 2", f"({name} + {other}) % n"]
        return self.pick(*shifted, *scattered, f"{last} - {name}", f"-{name}", "3", "n - 1")

    def element(self, names):
        if self.random.random() < 0.35:
            return f"{self.pick('u', 'v', 'w')}[{self.index(names, self.pick(names[0], names[-1]))}]"
        outer, inner = self.pick((names[0], names[-1]), (names[0], names[-1]), (names[-1], names[0]))
        return f"{self.pick('a', 'b', 'c', 'c')}[{self.index(names, outer)}, {self.index(names, inner)}]"

    def piece(self, names, length):
        start = self.pick("0", "0", "1", f"{self.side} - {length}")
        part, name = f"{start}:{start} + {length}", self.pick(*names)
        row = self.pick(
            f"a[{name}, {part}]", f"c[{name}, {part}]", f"c[{part}, {name}]", f"c[{name} - 1, {part}]"
        )
        return self.pick(row, row, f"w[{part}]", f"u[{part}][::-1]", f"b[{name}, {part}]")

    def expression(self, term):
        x, y = term(), term()
        forms = (x, f"({x} + {y}) % 7", f"{x} - {y}", f"np.maximum({x}, {y})", f"np.sign({x} * {y})", f"-{x}")
        return f"np.minimum(np.maximum({self.pick(*forms)}, -9), 9)"

    def statement(self, names, indent):
        kind, length = self.random.random(), self.pick(*names)
        value = self.expression(lambda: self.element(names))
        whole = self.expression(lambda: self.piece(names, length))
        if kind < 0.55:
            line = f"{self.element(names)} {self.pick('=', '=', '+=')} {value}"
        elif kind < 0.65:
            line = f"total {self.pick('+=', '-=')} {self.pick(f'float({value})', f'int({value})')}"
        elif kind < 0.72:
            line = f"if {self.element(names)} > 0: {self.element(names)} = {value}"
        elif len(names) > 1 and self.side > 24:
            line = f"{self.element(names)} = {value}"
        elif kind < 0.88:
            line = f"{self.piece(names, length)} = {whole}"
        else:
            line = f"{self.element(names)} = np.{self.pick('sum', 'max', 'min')}({whole}) % 5"
        self.lines.append("    " * indent + line)

    def loop(self, names, indent):
        name, end = "ijk"[len(names)], self.side - 1
        bounds = [f"1, {end}", f"1, {end}", "1, n - 1", f"{end - 1}, 0, -1", f"2, {end}, 2", f"1, {end + 1}"]
        bounds += [f"1, {outer}" for outer in names] + [f"{outer} + 1, {end}" for outer in names]
        self.lines.append("    " * indent + f"for {name} in range({self.pick(*bounds)}):")
        names = [*names, name]
        for _ in range(self.pick(1, 1, 1, 2, 3)):
            if len(names) < (3 if self.side == 24 else 2) and self.random.random() < 0.7 / len(names):
                self.loop(names, indent + 1)
            else:
                self.statement(names, indent + 1)

    def arguments(self):
        rng, side = np.random.default_rng(self.seed), self.side
        arrays = [rng.integers(-4, 5, shape).astype(self.dtype) for shape in [(side, side)] * 2 + [side] * 2]
        return *arrays, rng.integers(-side, side, side), np.int64(side)

    def load(self, folder):
        (path := folder / f"nest{self.seed}.py").write_text(self.source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.function
