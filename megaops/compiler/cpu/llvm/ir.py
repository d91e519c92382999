"""Writes a loop body as one LLVM function with the signature of a ufunc's inner loop.

The IR is already in vector form, so LLVM only selects instructions and allocates registers. There are
no fast-math flags: every value has the bits that the interpreter's loops would give it. Only numbers
and names from the tables here enter the text.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from megaops.compiler.cpu.llvm.maths import FUNCTIONS, Maths

# Dtypes are spelled as in the runtime. A bool is i1 in a register and a byte in memory.
_TYPES = {"f4": "float", "f8": "double", "i4": "i32", "i8": "i64", "b1": "i1"}
_SUFFIXES = {"f4": "f32", "f8": "f64", "i4": "i32", "i8": "i64"}
_COMPARISONS = {
    "equal": ("oeq", "eq"),
    "not_equal": ("une", "ne"),
    "less": ("olt", "slt"),
    "less_equal": ("ole", "sle"),
    "greater": ("ogt", "sgt"),
    "greater_equal": ("oge", "sge"),
}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_INSTRUCTIONS = {
    "f": {
        "add": "fadd",
        "subtract": "fsub",
        "multiply": "fmul",
        "divide": "fdiv",
        **{name: f"fcmp {codes[0]}" for name, codes in _COMPARISONS.items()},
    },
    "i": {
        "add": "add",
        "subtract": "sub",
        "multiply": "mul",
        **_BITWISE,
        **{name: f"icmp {codes[1]}" for name, codes in _COMPARISONS.items()},
    },
    "b": {"logical_and": "and", "logical_or": "or", "logical_xor": "xor", **_BITWISE},
}
_INTRINSICS = {"sqrt": "sqrt", "absolute": "fabs", "copysign": "copysign"}
_COMPOSED = {
    "f": {"negative", "square", "reciprocal", "maximum", "minimum", "isnan", *_INTRINSICS},
    "i": {"negative", "square", "maximum", "minimum", "invert"},
    "b": {"logical_not", "invert"},
}
# A float out of an integer's range is poison to LLVM, so those casts are left to the runtime's loops.
_CASTS = {
    ("f4", "f8"): "fpext",
    ("f8", "f4"): "fptrunc",
    ("i4", "i8"): "sext",
    ("i8", "i4"): "trunc",
    **{(source, target): "sitofp" for source in ("i4", "i8") for target in ("f4", "f8")},
    **{("b1", target): "uitofp" if target[0] == "f" else "zext" for target in _SUFFIXES},
}


class Line(NamedTuple):
    """Values are numbered: first the inputs, then the lines."""

    name: str
    dtype: str
    args: tuple[int, ...]


# How an argument lies along a row: one value, or contiguous. A register's rows are also back to back.
SCALAR, OPERAND, REGISTER = range(3)


class LoopBody(NamedTuple):
    """Everything that the machine code depends on. The loop's arguments are inputs, outputs, then sums.

    The loop's `dims` are the block's elements, the mask of the dims under way, its rows and its columns.
    """

    # The dtype of each, and how it lies.
    inputs: tuple[tuple[str, int], ...]
    lines: tuple[Line, ...]
    # The value of each, and how it lies.
    outputs: tuple[tuple[int, int], ...]
    # The value that is added up, and the dtype of its total. The loop's `data` is the mask of the dims
    # that are folded, and a total starts afresh if none of them is under way.
    sums: tuple[tuple[int, str], ...]
    # The elements in a vector, and the vectors in a step of the main loop.
    lanes: int
    vectors: int
    # If so, the step of each argument but a register is from row to row. If not, the block is one long row.
    by_rows: bool
    has_fma: bool


def can_compile(name: str, inputs: list[str], result: str) -> bool:
    if result not in _TYPES or not all(dtype in _TYPES for dtype in inputs):
        return False
    if name == "cast":
        return (inputs[0], result) in _CASTS
    kind = inputs[0][0]
    return name == "where" or (
        len(set(inputs)) == 1 and (name in _INSTRUCTIONS[kind] or name in _COMPOSED[kind])
    )


class FunctionWriter:
    def __init__(self, body: LoopBody, declarations: set[str]) -> None:
        self.body, self.declarations = body, declarations
        self.dtypes = [dtype for dtype, _ in body.inputs] + [line.dtype for line in body.lines]
        self.text: list[str] = []
        self.lanes = 1

    def add(self, instruction: str) -> str:
        name = f"%v{len(self.text)}"
        self.text.append(f"{name} = {instruction}")
        return name

    def vector(self, scalar_type: str) -> str:
        return scalar_type if self.lanes == 1 else f"<{self.lanes} x {scalar_type}>"

    def type(self, dtype: str) -> str:
        return self.vector(_TYPES[dtype])

    def splat(self, dtype: str, scalar: str) -> str:
        if self.lanes == 1:
            return scalar
        kind = self.type(dtype)
        first = self.add(f"insertelement {kind} poison, {_TYPES[dtype]} {scalar}, i32 0")
        return self.add(f"shufflevector {kind} {first}, {kind} poison, {self.vector('i32')} zeroinitializer")

    def address(self, argument: int, dtype: str, position: str) -> str:
        element = "i8" if dtype == "b1" else _TYPES[dtype]
        return self.add(f"getelementptr {element}, ptr %arg{argument}, i64 {position}")

    def load(self, argument: int, dtype: str, position: str) -> str:
        address = self.address(argument, dtype, position)
        if dtype != "b1":
            return self.add(f"load {self.type(dtype)}, ptr {address}, align 1")
        loaded = self.add(f"load {self.vector('i8')}, ptr {address}, align 1")
        return self.add(f"icmp ne {self.vector('i8')} {loaded}, zeroinitializer")

    def store(self, argument: int, dtype: str, position: str, value: str) -> None:
        kind = self.type(dtype)
        if dtype == "b1":
            value, kind = self.add(f"zext {kind} {value} to {self.vector('i8')}"), self.vector("i8")
        self.text.append(f"store {kind} {value}, ptr {self.address(argument, dtype, position)}, align 1")

    def select(self, condition: str, dtype: str, yes: str, no: str) -> str:
        return self.add(
            f"select {self.type('b1')} {condition}, {self.type(dtype)} {yes}, {self.type(dtype)} {no}"
        )

    def either(self, mask: str, dtype: str, usual: Callable[[], str], general: Callable[[], str]) -> str:
        """Runs `usual` if the mask is true in every lane. Neither may branch."""
        name, bits = f"either{len(self.text)}", f"i{self.lanes}"
        everywhere = self.add(f"bitcast {self.type('b1')} {mask} to {bits}")
        everywhere = self.add(f"icmp eq {bits} {everywhere}, -1")
        self.text.append(f"br i1 {everywhere}, label %{name}.usual, label %{name}.general, !prof !0")
        results = []
        for side, write in (("usual", usual), ("general", general)):
            self.text.append(f"{name}.{side}:")
            results.append(f"[{write()}, %{name}.{side}]")
            self.text.append(f"br label %{name}")
        self.text.append(f"{name}:")
        return self.add(f"phi {self.type(dtype)} {', '.join(results)}")

    def intrinsic(self, name: str, dtype: str, args: list[str]) -> str:
        kind = self.type(dtype)
        function = f"@llvm.{name}.{f'v{self.lanes}' * (self.lanes > 1)}{_SUFFIXES[dtype]}"
        self.declarations.add(f"declare {kind} {function}({', '.join([kind] * len(args))})")
        return self.add(f"call {kind} {function}({', '.join(f'{kind} {arg}' for arg in args)})")

    def compute(self, name: str, dtype: str, result: str, args: list[str]) -> str:
        """`dtype` is that of the last argument."""
        kind, x, is_float = self.type(dtype), args[0], dtype[0] == "f"
        if name == "where":
            return self.select(x, dtype, *args[1:])
        if name == "cast":
            return self.add(f"{_CASTS[dtype, result]} {kind} {x} to {self.type(result)}")
        if instruction := _INSTRUCTIONS[dtype[0]].get(name):
            return self.add(f"{instruction} {kind} {x}, {args[1]}")
        if name in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[name], dtype, args)
        if maths := FUNCTIONS.get((name, dtype)):
            return maths(Maths(self, dtype, self.body.has_fma), x)
        if name in ("maximum", "minimum"):
            wins = self.compute("greater" if name == "maximum" else "less", dtype, "b1", args)
            best = self.select(wins, dtype, *args)
            return self.select(self.compute("isnan", dtype, "b1", [x]), dtype, x, best) if is_float else best
        if name == "negative":
            return self.add(f"fneg {kind} {x}" if is_float else f"sub {kind} zeroinitializer, {x}")
        if name == "square":
            return self.compute("multiply", dtype, dtype, [x, x])
        if name == "reciprocal":
            return self.compute("divide", dtype, dtype, [self.splat(dtype, "1.0"), x])
        if name == "isnan":
            return self.add(f"fcmp uno {kind} {x}, {x}")
        return self.add(f"xor {kind} {x}, {self.splat(dtype, '-1')}")

    def loop(self, label: str, start: str, end: str, scalars: dict[int, str], totals: list[str]) -> list[str]:
        """Runs the lines from `start` to `end`, `lanes` at a time. Returns the new totals."""
        body, position = self.body, f"%{label}.position"
        self.text += [f"br label %{label}.before", f"{label}.before:"]
        splats = {number: self.splat(self.dtypes[number], scalar) for number, scalar in scalars.items()}
        self.text.append(
            f"br i1 {self.add(f'icmp slt i64 {start}, {end}')}, label %{label}, label %{label}.after"
        )
        self.text += [
            f"{label}:",
            f"{position} = phi i64 [{start}, %{label}.before], [%{label}.next, %{label}.end]",
        ]
        merges = [
            f"phi {self.total_type(dtype)} [{total}, %{label}.before], [%{label}.sum{i}, %{label}.end]"
            for i, ((_, dtype), total) in enumerate(zip(body.sums, totals, strict=True))
        ]
        running = [self.add(merge) for merge in merges]
        # Every load comes before every store, so an output may lie over an input.
        values = [splats.get(i) or self.load(i, dtype, position) for i, (dtype, _) in enumerate(body.inputs)]
        for name, dtype, args in body.lines:
            values.append(self.compute(name, self.dtypes[args[-1]], dtype, [values[arg] for arg in args]))
        for argument, (value, _) in enumerate(body.outputs, len(body.inputs)):
            self.store(argument, self.dtypes[value], position, values[value])
        for i, (value, dtype) in enumerate(body.sums):
            own, kind, width = self.dtypes[value], self.total_type(dtype), min(self.lanes, body.lanes)
            term = self.folded(own, values[value], self.lanes, width)
            if own != dtype:
                term = self.add(f"fpext {self.total_type(own)} {term} to {kind}")
            self.text.append(f"%{label}.sum{i} = fadd {kind} {running[i]}, {term}")
        self.text += [f"br label %{label}.end", f"{label}.end:"]
        self.text.append(f"%{label}.next = add i64 {position}, {self.lanes}")
        more = self.add(f"icmp slt i64 %{label}.next, {end}")
        self.text += [f"br i1 {more}, label %{label}, label %{label}.after", f"{label}.after:"]
        return [self.add(merge) for merge in merges]

    def total_type(self, dtype: str) -> str:
        return _TYPES[dtype] if self.lanes == 1 else f"<{self.body.lanes} x {_TYPES[dtype]}>"

    def folded(self, dtype: str, vector: str, count: int, wanted: int) -> str:
        """Adds a vector's halves until it has `wanted` elements."""
        while count > wanted:
            whole, count = f"<{count} x {_TYPES[dtype]}>", count // 2
            low, high = (
                self.add(f"shufflevector {whole} {vector}, {whole} poison, <{count} x i32> <{lanes}>")
                for lanes in (", ".join(f"i32 {start + i}" for i in range(count)) for start in (0, count))
            )
            vector = self.add(f"fadd <{count} x {_TYPES[dtype]}> {low}, {high}")
        return vector

    def word(self, array: str, position: int) -> str:
        return self.add(f"load i64, ptr {self.add(f'getelementptr i64, ptr {array}, i64 {position}')}")

    def row(self, count: str, starts_afresh: list[str]) -> None:
        body = self.body
        scalars = {
            i: self.load(i, dtype, "0") for i, (dtype, kind) in enumerate(body.inputs) if kind == SCALAR
        }
        done, totals = "0", ["zeroinitializer"] * len(body.sums)
        for self.lanes in dict.fromkeys([body.lanes * body.vectors, body.lanes]):
            start, done = done, self.add(f"and i64 {count}, {-self.lanes}")
            totals = self.loop(f"by{self.lanes}", start, done, scalars, totals)
        totals = [
            self.add(
                f"extractelement <1 x {_TYPES[dtype]}> {self.folded(dtype, total, body.lanes, 1)}, i32 0"
            )
            for (_, dtype), total in zip(body.sums, totals, strict=True)
        ]
        self.lanes = 1
        totals = self.loop("tail", done, count, scalars, totals)
        for i, ((_, dtype), total) in enumerate(zip(body.sums, totals, strict=True)):
            argument = len(body.inputs) + len(body.outputs) + i
            earlier = self.select(starts_afresh[i], dtype, "0.0", self.load(argument, dtype, "0"))
            self.store(argument, dtype, "0", self.compute("add", dtype, dtype, [earlier, total]))

    def write(self) -> list[str]:
        body = self.body
        kinds = [kind for _, kind in (*body.inputs, *body.outputs)] + [SCALAR] * len(body.sums)
        rows, count = (
            (self.word("%dims", 2), self.word("%dims", 3)) if body.by_rows else ("1", self.word("%dims", 0))
        )
        under_way = self.add(f"and i64 {self.word('%dims', 1)}, {self.add('ptrtoint ptr %data to i64')}")
        is_first = self.add(f"icmp eq i64 {under_way}, 0")
        self.text += ["br label %start", "start:", "br label %row", "row:"]
        self.text.append("%r = phi i64 [0, %start], [%r.next, %tail.after]")
        steps = []
        for argument, kind in enumerate(kinds):
            base = self.add(f"load ptr, ptr {self.add(f'getelementptr ptr, ptr %args, i64 {argument}')}")
            step = self.word("%steps", argument) if body.by_rows else "0"
            steps.append(self.add(f"mul i64 {step}, {count}") if kind == REGISTER else step)
            offset = self.add(f"mul i64 {steps[-1]}, %r") if body.by_rows else "0"
            self.text.append(f"%arg{argument} = getelementptr i8, ptr {base}, i64 {offset}")
        # Rows that share a total go on from the one before.
        is_top, starts_afresh = self.add("icmp eq i64 %r, 0"), []
        for step in steps[len(kinds) - len(body.sums) :]:
            is_own = self.add(f"or i1 {is_top}, {self.add(f'icmp ne i64 {step}, 0')}")
            starts_afresh.append(self.add(f"and i1 {is_first}, {is_own}"))
        self.row(count, starts_afresh)
        self.text.append("%r.next = add i64 %r, 1")
        more = self.add(f"icmp slt i64 %r.next, {rows}") if body.by_rows else "false"
        return [*self.text, f"br i1 {more}, label %row, label %end", "end:"]


def write_module(bodies: list[LoopBody]) -> str:
    """A module with a function for each loop body, named `body0`, `body1` and so on."""
    declarations: set[str] = set()
    text = []
    for number, body in enumerate(bodies):
        text.append(f"define void @body{number}(ptr %args, ptr %dims, ptr %steps, ptr %data) #0 {{")
        text += [*FunctionWriter(body, declarations).write(), "ret void", "}"]
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
    return "\n".join([*text, *declarations, attributes, '!0 = !{!"branch_weights", i32 100, i32 1}'])
