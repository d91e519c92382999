"""The steps of control code that only compute, in LLVM's IR. They follow ext/runtime/steps.h, bit for bit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from megaops import _native
from megaops.compiler.control.affine import wrapped
from megaops.compiler.cpu.inner_loops import has_fma, is_numpys
from megaops.compiler.cpu.llvm.maths import FUNCTIONS
from megaops.compiler.cpu.llvm.values import TYPES, VECTOR_BYTES, ValueWriter, can_compile
from megaops.compiler.nests.kinds import types_of

_ROUNDINGS = ("floor", "ceil", "trunc", "rint")


class Typed(NamedTuple):
    """A value of the IR that stands for a register's word."""

    text: str
    dtype: str


class Arithmetic(ValueWriter):
    def __init__(self, declarations: set[str], isa: str) -> None:
        super().__init__(declarations, has_fma(isa))
        self.isa, self.has_vectors = isa, False

    def number(self, n: int) -> str:
        return str(wrapped(n)) if self.lanes == 1 else f"splat (i64 {wrapped(n)})"

    def on_words(self, instruction: str, a: str, b: str | int) -> str:
        return self.add(f"{instruction} {self.type('i8')} {a}, {self.number(b) if type(b) is int else b}")

    def pick(self, condition: str, yes: str | int, no: str | int) -> str:
        return self.select(
            condition, "i8", *(self.number(x) if type(x) is int else str(x) for x in (yes, no))
        )

    def both(self, a: str, b: str) -> str:
        return self.add(f"and {self.type('b1')} {a}, {b}")

    def convert(self, instruction: str, value: Typed, dtype: str) -> Typed:
        return Typed(
            self.add(f"{instruction} {self.type(value.dtype)} {value.text} to {self.type(dtype)}"), dtype
        )

    def viewed(self, value: Typed, dtype: str) -> str:
        """The same word as another type. As a bool, it is whether any bit is set."""
        if value.dtype == dtype:
            return value.text
        if value.dtype != "i8":
            value = self.convert("bitcast", value, "i4") if value.dtype == "f4" else value
            value = self.convert("bitcast" if value.dtype == "f8" else "zext", value, "i8")
        if dtype == "b1":
            return self.on_words("icmp ne", value.text, 0)
        value = self.convert("trunc", value, "i4") if dtype in ("i4", "f4") else value
        return (self.convert("bitcast", value, dtype) if dtype[0] == "f" else value).text

    def divided(self, name: str, x: str, y: str) -> str:
        """LLVM leaves a divisor of 0 undefined, and -1 too for the least integer."""
        if name.endswith("U8"):
            is_usual = self.on_words("icmp ne", y, 0)
            result = self.on_words("urem" if name == "REMAINDER_U8" else "udiv", x, self.pick(is_usual, y, 1))
            return self.pick(is_usual, result, 0)
        if y.isdigit() and int(y).bit_count() == 1:
            is_remainder = name == "REMAINDER_I8"
            return self.on_words(
                *(("and", x, int(y) - 1) if is_remainder else ("ashr", x, int(y).bit_length() - 1))
            )
        is_usual = self.on_words("icmp ugt", self.on_words("add", y, 1), 1)
        divisor = self.pick(is_usual, y, 1)
        rest = self.on_words("srem", x, divisor)
        is_past = self.both(
            self.on_words("icmp ne", rest, 0), self.on_words("icmp slt", self.on_words("xor", rest, y), 0)
        )
        if name == "REMAINDER_I8":
            return self.pick(is_past, self.on_words("add", rest, y), rest)
        quotient = self.on_words("sub", self.on_words("sdiv", x, divisor), self.pick(is_past, 1, 0))
        return self.pick(is_usual, quotient, self.on_words("mul", x, y))

    def on_integers(self, name: str, x: str, y: Any = None, z: Any = None) -> str | None:
        if name == "MULTIPLY_ADD_I8":
            return self.on_words("add", self.on_words("mul", x, y), z)
        if name.startswith(("FLOOR_DIVIDE", "REMAINDER")):
            return self.divided(name, x, y)
        if name == "ABSOLUTE_I8":
            return self.pick(self.on_words("icmp slt", x, 0), self.on_words("sub", self.number(0), x), x)
        if name == "RIGHT_SHIFT_I8":
            return self.on_words("ashr", x, self.intrinsic("umin", "i8", [y, self.number(63)]))
        if name in ("LEFT_SHIFT_I8", "RIGHT_SHIFT_U8"):
            shifted = self.on_words("shl" if name == "LEFT_SHIFT_I8" else "lshr", x, y)
            return self.pick(self.on_words("icmp ult", y, 64), shifted, 0)
        if name == "EXTEND":
            spare = self.on_words("and", y, 63)
            return self.on_words("ashr", self.on_words("shl", x, spare), spare)
        return None

    def operate(self, name: str, args: Sequence[str]) -> Typed:
        """For an opcode that has types, and cannot fail."""
        types = types_of(name)
        assert types is not None
        result, dtype = types
        if name == "F8_TO_I8":
            size, bound = self.compute("absolute", "f8", "f8", [*args]), self.splat("f8", f"{2.0**63:.1f}")
            whole = self.convert("fptosi", Typed(args[0], "f8"), "i8").text
            return Typed(self.pick(self.compute("less", "f8", "b1", [size, bound]), whole, 1 << 63), "i8")
        if dtype == "i8" and (found := self.on_integers(name, *args)) is not None:
            return Typed(found, "i8")
        function = "cast" if "_TO_" in name else name[:-3].lower()
        result = "b1" if "less" in function or "equal" in function else result
        return Typed(self.compute(function, dtype, result, [*args]), result)

    def checked(self, name: str, x: str, y: str) -> tuple[str, str]:
        """The result of a WRAP or of exact arithmetic, and whether it is valid."""
        if name == "WRAP":
            index = self.pick(self.on_words("icmp slt", x, 0), self.on_words("add", x, y), x)
            return index, self.on_words("icmp ult", index, y)
        word, flag = self.type("i8"), self.type("b1")
        function = f"@llvm.s{name[:3].lower()}.with.overflow.{self.suffix('i8')}"
        self.declarations.add(f"declare {{{word}, {flag}}} {function}({word}, {word})")
        pair = self.add(f"call {{{word}, {flag}}} {function}({word} {x}, {word} {y})")
        result, overflows = (self.add(f"extractvalue {{{word}, {flag}}} {pair}, {k}") for k in range(2))
        return result, self.compute("logical_not", "b1", "b1", [overflows])

    def shuffled(self, element: str, first: str, second: str, count: int, picks: Sequence[int]) -> str:
        whole, lanes = f"<{count} x {element}>", ", ".join(f"i32 {pick}" for pick in picks)
        return self.add(f"shufflevector {whole} {first}, {whole} {second}, <{len(picks)} x i32> <{lanes}>")

    def through_libmvec(self, address: int, dtype: str, args: Sequence[str]) -> str:
        """Its functions take one vector of the machine's width, and give each lane a result of its own."""
        element, lanes, width = TYPES[dtype], self.lanes, VECTOR_BYTES[self.isa] // int(dtype[1])
        kind, parts, self.has_vectors = f"<{width} x {element}>", [], True
        if lanes == 1:
            args = [self.add(f"insertelement <1 x {element}> poison, {element} {x}, i32 0") for x in args]
        for start in range(0, lanes, width):
            picks = [(start + k) % lanes for k in range(width)]
            given = ", ".join(f"{kind} {self.shuffled(element, x, 'poison', lanes, picks)}" for x in args)
            parts.append(
                self.add(f"call {kind} inttoptr (i64 {address} to ptr)({given}) nounwind memory(none)")
            )
        if lanes == 1:
            return self.add(f"extractelement {kind} {parts[0]}, i32 0")
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts, width = (
                [self.shuffled(element, *pair, width, range(2 * width)) for pair in pairs],
                2 * width,
            )
        return self.shuffled(element, parts[0], "poison", width, range(lanes))

    def in_place_of(self, call: Any) -> Callable[[list[str]], str] | None:
        """What writes out a scalar call, if something can."""
        function = call.function
        if (
            function is None
            or len(function.results) > 1
            or (function.ufunc and not is_numpys(function.ufunc))
        ):
            return None
        name, dtypes, result = function.name, [x.str[1:] for x in call.dtypes], function.results[0].str[1:]
        if (name, result) in FUNCTIONS or can_compile(name, dtypes, result):
            return lambda args: self.compute(name, dtypes[-1], result, args)
        if result not in ("f4", "f8") or {*dtypes} != {result}:
            return None
        if name in _ROUNDINGS:
            return lambda args: self.intrinsic(name, result, args)
        loop, address = _native.find_in_libmvec(f"{name}.{result}", self.isa)
        return (
            (lambda args: self.through_libmvec(address, result, args)) if loop == call.loop.address else None
        )
