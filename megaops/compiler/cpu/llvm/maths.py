"""The runtime's maths functions in LLVM's IR, so that a compiled loop need not stop for them.

They follow ext/runtime/simd/maths.c step by step, which explains them, and give the same bits.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from megaops import _native

if TYPE_CHECKING:
    from megaops.compiler.cpu.llvm.values import ValueWriter


class _Format(NamedTuple):
    real: str
    integer: str
    suffix: str
    fraction_bits: int
    bias: int
    # Where exp gives 0 and infinity, and tanh gives 1.
    underflows: float
    overflows: float
    tanh_is_one: float


_FORMATS = {
    "f4": _Format("float", "i32", "f32", 23, 127, -104, 89, 10),
    "f8": _Format("double", "i64", "f64", 52, 1023, -746, 710, 20),
}


class Maths:
    """Values are IR operands, or Python numbers. `writer` is the function that they go into."""

    def __init__(self, writer: ValueWriter, dtype: str, has_fma: bool) -> None:
        self._writer, self._dtype, self._has_fma = writer, dtype, has_fma
        self._format = form = _FORMATS[dtype]
        self._real, self._integer = writer.vector(form.real), writer.vector(form.integer)
        self._constants = {
            name.removesuffix(f"_{form.suffix}"): value for name, value in _native.maths_constants().items()
        }

    def _operand(self, value: Any, is_real: bool = True) -> str:
        if isinstance(value, str):
            return value
        if is_real and self._dtype == "f4":
            (value,) = struct.unpack("f", struct.pack("f", value))
        text = f"0x{struct.pack('>d', value).hex()}" if is_real else str(value)
        element = self._format.real if is_real else self._format.integer
        return text if self._writer.lanes == 1 else f"splat ({element} {text})"

    def _float(self, instruction: str, a: Any, b: Any) -> str:
        return self._writer.add(f"{instruction} {self._real} {self._operand(a)}, {self._operand(b)}")

    def _int(self, instruction: str, a: str, b: Any) -> str:
        return self._writer.add(f"{instruction} {self._integer} {a}, {self._operand(b, False)}")

    def _to_int(self, x: str) -> str:
        return self._writer.add(f"bitcast {self._real} {x} to {self._integer}")

    def _to_real(self, x: str, instruction: str = "bitcast") -> str:
        return self._writer.add(f"{instruction} {self._integer} {x} to {self._real}")

    def _select(self, condition: str, yes: Any, no: Any) -> str:
        return self._writer.select(condition, self._dtype, self._operand(yes), self._operand(no))

    def _call(self, name: str, *args: Any) -> str:
        return self._writer.intrinsic(name, self._dtype, [*map(self._operand, args)])

    def _fma(self, a: Any, b: Any, c: Any) -> str:
        return (
            self._call("fma", a, b, c) if self._has_fma else self._float("fadd", self._float("fmul", a, b), c)
        )

    def _at_most(self, bound: float, x: str) -> str:
        return self._select(self._float("fcmp olt", bound, x), bound, x)

    def _power_of_two(self, biased: str) -> str:
        return self._to_real(self._int("shl", biased, self._format.fraction_bits))

    def _polynomial(self, x: str, coefficients: Sequence[float]) -> str:
        square = self._float("fmul", x, x)
        sums: dict[int, Any] = {}
        for k in range(len(coefficients) - 1, 0, -1):
            sums[k % 2] = (
                self._fma(sums[k % 2], square, coefficients[k]) if k % 2 in sums else coefficients[k]
            )
        return self._fma(self._fma(sums[0], x, sums[1]), x, coefficients[0])

    def _reduced_expm1(self, x: str, bias: int) -> tuple[str, str]:
        rounder, (high, low) = (3 << self._format.fraction_bits - 1) + bias, self._constants["ln2"]
        shifted = self._fma(x, math.log2(math.e), rounder)
        n = self._float("fsub", shifted, rounder)
        r = self._fma(n, -low, self._fma(n, -high, x))
        polynomial = self._polynomial(r, self._constants["expm1"])
        return self._fma(self._float("fmul", r, r), polynomial, r), self._to_int(shifted)

    def _moderate_expm1(self, x: str) -> str:
        reduced, exponent = self._reduced_expm1(x, self._format.bias)
        scale = self._power_of_two(exponent)
        return self._fma(reduced, scale, self._float("fsub", scale, 1))

    def exp(self, x: str) -> str:
        if self._writer.lanes == 1:
            return self._any_exp(x)
        bound = (self._format.bias - self._format.fraction_bits - 4) * math.log(2)
        is_moderate = self._float("fcmp olt", self._call("fabs", x), bound)
        return self._writer.either(
            is_moderate, self._dtype, lambda: self._moderate_exp(x), lambda: self._any_exp(x)
        )

    def _moderate_exp(self, x: str) -> str:
        reduced, biased = self._reduced_expm1(x, 2 * self._format.bias)
        scale = self._power_of_two(self._int("sub", biased, self._format.bias))
        return self._fma(reduced, scale, scale)

    def _any_exp(self, x: str) -> str:
        form = self._format
        vanishes = self._float("fcmp olt", x, form.underflows)
        x = self._select(vanishes, 0, self._at_most(form.overflows, x))
        reduced, exponent = self._reduced_expm1(x, 2 * form.bias)
        half = self._int("lshr", exponent, 1)
        scale, rest = self._power_of_two(half), self._power_of_two(self._int("sub", exponent, half))
        return self._float("fmul", self._fma(reduced, scale, scale), self._select(vanishes, 0, rest))

    def tanh(self, x: str) -> str:
        magnitude = self._at_most(self._format.tanh_is_one, self._call("fabs", x))
        e = self._moderate_expm1(self._float("fadd", magnitude, magnitude))
        return self._call("copysign", self._float("fdiv", e, self._float("fadd", e, 2)), x)

    def erf(self, x: str) -> str:
        magnitude = self._at_most(4, self._call("fabs", x))
        polynomial = self._polynomial(magnitude, self._constants["log_erfc"])
        logarithm = self._fma(magnitude, polynomial, self._writer.add(f"fneg {self._real} {magnitude}"))
        return self._call("copysign", self._moderate_expm1(logarithm), x)

    def log(self, x: str) -> str:
        root_half, fraction, (high, low) = 0x3F3504F3, 0x7FFFFF, self._constants["ln2"]
        subnormal = self._int("icmp sle", self._to_int(x), fraction)
        scaled = self._select(subnormal, self._to_real(self._to_int(x), "sitofp"), x)
        bits = self._int("sub", self._to_int(scaled), root_half)
        n = self._to_real(self._int("ashr", bits, 23), "sitofp")
        n = self._float("fsub", n, self._select(subnormal, 149, 0))
        f = self._float(
            "fsub", self._to_real(self._int("add", self._int("and", bits, fraction), root_half)), 1
        )
        polynomial = self._polynomial(f, self._constants["log1p"])
        small = self._fma(self._float("fmul", f, f), polynomial, self._float("fmul", n, low))
        result = self._fma(n, high, self._float("fadd", small, f))
        result = self._select(self._float("fcmp olt", x, math.inf), result, x)
        result = self._select(self._float("fcmp oeq", x, 0), -math.inf, result)
        return self._select(self._float("fcmp olt", x, 0), math.nan, result)


FUNCTIONS: dict[tuple[str, str], Callable[[Maths, str], str]] = {
    **{("exp", dtype): Maths.exp for dtype in _FORMATS},
    **{("tanh", dtype): Maths.tanh for dtype in _FORMATS},
    ("log", "f4"): Maths.log,
    ("erf", "f4"): Maths.erf,
}
