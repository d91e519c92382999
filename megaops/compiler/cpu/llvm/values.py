"""Writes elementwise functions in LLVM's IR, on scalars or on vectors.

There are no fast-math flags: every value has the bits that the interpreter's loops would give it. Only
numbers and names from the tables here enter the text.
"""

from __future__ import annotations

from collections.abc import Callable

from megaops.compiler.cpu.llvm.maths import FUNCTIONS, Maths

VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64}
# What a module needs for a function with the attributes #0, and for the branches that are `LIKELY`.
FOOTER = (
    'attributes #0 = { nounwind "min-legal-vector-width"="512" }',
    '!0 = !{!"branch_weights", i32 2000, i32 1}',
)
LIKELY = "!prof !0"

# Dtypes are spelled as in the runtime. A bool is i1 in a register and a byte in memory.
TYPES = {"f4": "float", "f8": "double", "i4": "i32", "i8": "i64", "b1": "i1"}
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
    "f": {
        "negative",
        "square",
        "reciprocal",
        "maximum",
        "minimum",
        "isnan",
        "isinf",
        "isfinite",
        "is_used",
        *_INTRINSICS,
    },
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


def can_compile(name: str, inputs: list[str], result: str) -> bool:
    if result not in TYPES or not all(dtype in TYPES for dtype in inputs):
        return False
    if name == "cast":
        return (inputs[0], result) in _CASTS
    kind = inputs[0][0]
    return name == "where" or (
        len(set(inputs)) == 1 and (name in _INSTRUCTIONS[kind] or name in _COMPOSED[kind])
    )


class ValueWriter:
    """The lines of one function. Values have `lanes` elements."""

    def __init__(self, declarations: set[str], has_fma: bool) -> None:
        self.declarations, self.has_fma = declarations, has_fma
        self.text: list[str] = []
        self.lanes = 1

    def add(self, instruction: str) -> str:
        name = f"%v{len(self.text)}"
        self.text.append(f"{name} = {instruction}")
        return name

    def vector(self, scalar_type: str) -> str:
        return scalar_type if self.lanes == 1 else f"<{self.lanes} x {scalar_type}>"

    def type(self, dtype: str) -> str:
        return self.vector(TYPES[dtype])

    def splat(self, dtype: str, scalar: str) -> str:
        if self.lanes == 1:
            return scalar
        kind = self.type(dtype)
        first = self.add(f"insertelement {kind} poison, {TYPES[dtype]} {scalar}, i32 0")
        return self.add(f"shufflevector {kind} {first}, {kind} poison, {self.vector('i32')} zeroinitializer")

    def select(self, condition: str, dtype: str, yes: str, no: str) -> str:
        return self.add(
            f"select {self.type('b1')} {condition}, {self.type(dtype)} {yes}, {self.type(dtype)} {no}"
        )

    def either(self, mask: str, dtype: str, usual: Callable[[], str], general: Callable[[], str]) -> str:
        """Runs `usual` if the mask is true in every lane. Neither may branch."""
        name, bits = f"either{len(self.text)}", f"i{self.lanes}"
        everywhere = self.add(f"bitcast {self.type('b1')} {mask} to {bits}")
        everywhere = self.add(f"icmp eq {bits} {everywhere}, -1")
        self.text.append(f"br i1 {everywhere}, label %{name}.usual, label %{name}.general, {LIKELY}")
        results = []
        for side, write in (("usual", usual), ("general", general)):
            self.text.append(f"{name}.{side}:")
            results.append(f"[{write()}, %{name}.{side}]")
            self.text.append(f"br label %{name}")
        self.text.append(f"{name}:")
        return self.add(f"phi {self.type(dtype)} {', '.join(results)}")

    def suffix(self, dtype: str) -> str:
        """Of an intrinsic's name."""
        return f"v{self.lanes}" * (self.lanes > 1) + _SUFFIXES[dtype]

    def intrinsic(self, name: str, dtype: str, args: list[str]) -> str:
        kind, function = self.type(dtype), f"@llvm.{name}.{self.suffix(dtype)}"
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
            return maths(Maths(self, dtype, self.has_fma), x)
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
        if name == "is_used":
            integer, sign = f"i{dtype[1]}", str(-1 << 8 * int(dtype[1]) - 1)
            bits = self.add(f"bitcast {kind} {x} to {self.type(integer)}")
            return self.compute("not_equal", integer, "b1", [bits, self.splat(integer, sign)])
        if name in ("isinf", "isfinite"):
            args = [self.intrinsic("fabs", dtype, [x]), self.splat(dtype, "0x7FF0000000000000")]
            return self.compute("equal" if name == "isinf" else "less", dtype, "b1", args)
        if name == "isnan":
            return self.add(f"fcmp uno {kind} {x}, {x}")
        return self.add(f"xor {kind} {x}, {self.splat(dtype, '-1')}")
