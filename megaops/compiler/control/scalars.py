"""Elementwise functions on single elements. What has no opcode calls the loop that a sweep would use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megaops.compiler.control.affine import Affine, Int
from megaops.compiler.control.code import ZERO
from megaops.compiler.control.integers import LEAST, MOST, Integers
from megaops.compiler.cpu.inner_loops import InnerLoop, elementwise_loop, is_numpys
from megaops.core.node import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType, Function

COMPLEX128 = np.dtype(np.complex128)


class Pair:
    """The registers of a complex128."""

    __slots__ = ("imag", "real")

    def __init__(self, real: int, imag: int) -> None:
        self.real, self.imag = real, imag


# A register, or a Pair.
Scalar: TypeAlias = Any


class ScalarCall(NamedTuple):
    loop: InnerLoop
    registers: Sequence[int]
    itemsizes: Sequence[int]
    # It owns the loop. With the dtypes of its inputs, it tells machine code what to write in place of the
    # call.
    function: Function | None = None
    dtypes: Sequence[DType] = ()


def registers_of(x: Scalar) -> tuple[int, ...]:
    return (x.real, x.imag) if type(x) is Pair else (x,)


def _from_registers(registers: Sequence[int]) -> Scalar:
    return Pair(*registers) if len(registers) == 2 else registers[0]


_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_FLOAT_OPCODES = (
    "add subtract multiply divide minimum maximum negative absolute sqrt less less_equal equal not_equal"
)
_ON_BOOLS = {
    **dict.fromkeys(("logical_and", "bitwise_and", "multiply", "minimum"), "both"),
    **dict.fromkeys(("logical_or", "bitwise_or", "add", "maximum"), "either"),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), "not_equal"),
}


class Scalars(Integers):
    def __init__(self, isa: str) -> None:
        super().__init__()
        self._isa = isa

    def constant(self, value: Any, dtype: DType) -> Scalar:
        data = np.asarray(value, dtype).tobytes()
        return _from_registers(
            [self.word(int.from_bytes(data[n : n + 8], "little")) for n in range(0, len(data), 8)]
        )

    def value_of(self, x: Scalar, dtype: DType) -> Any:
        """None unless it is a constant."""
        if not all(register in self.constants for register in registers_of(x)):
            return None
        data = b"".join(self.constants[register].to_bytes(8, "little") for register in registers_of(x))
        return np.frombuffer(data, dtype, 1)[0]

    def variable(self, dtype: DType) -> Scalar:
        first = self.fresh(2 if dtype == COMPLEX128 else 1)
        if dtype == BOOL:
            self.within(first, 0, 1)
        return Pair(first, first + 1) if dtype == COMPLEX128 else first

    def private_word(self, value: float) -> int:
        """A register that starts with this, and that only the runtime uses."""
        self.words[register := self.fresh()] = int(np.float64(value).view(UINT64))
        return register

    def _address(self, offset: Int) -> tuple[int, int]:
        """Two registers that add up to it. The second has what changes most often."""
        if type(offset) is not Affine:
            return self.register(offset), ZERO
        last = Affine(offset.terms[-1:])
        return self.register(offset - last), self.register(last)

    def load(self, buffer: int, offset: Int, dtype: DType) -> Scalar:
        if dtype == BOOL:  # Any byte but 0 is true. Pillow's bitmaps have 255.
            return self.narrowed(self.integer(self.load(buffer, offset, np.dtype("u1"))), BOOL)
        result = self.variable(dtype)
        for position, register in enumerate(registers_of(result)):
            address = self._address(offset + 8 * position)
            self.emit(f"LOAD_{min(dtype.itemsize, 8)}", register, buffer, *address, is_essential=False)
        return result

    def store(self, x: Scalar, buffer: int, offset: Int, dtype: DType) -> None:
        for position, register in enumerate(registers_of(x)):
            self.emit(
                f"STORE_{min(dtype.itemsize, 8)}", register, buffer, *self._address(offset + 8 * position)
            )

    def widened(self, x: Scalar, dtype: DType) -> Int:
        """The value of a bool or an integer. A uint64 keeps its bits."""
        value, bits = self.integer(x), 8 * dtype.itemsize
        low, high = self.range_of(value)
        if dtype.kind != "i" or bits == 64 or (0 <= low and high < 1 << bits - 1):
            return value
        if type(value) is int:
            return value - (1 << bits)
        return self.within(
            self.compute("EXTEND", x, self.word(64 - bits)), -(1 << bits - 1), (1 << bits - 1) - 1
        )

    def narrowed(self, value: Int, dtype: DType) -> Scalar:
        if dtype == BOOL:
            low, high = self.range_of(value)
            return self.register(value if 0 <= low and high <= 1 else self.not_equal(value, 0))
        mask, (low, high) = (1 << 8 * dtype.itemsize) - 1, self.range_of(value)
        if dtype.itemsize == 8 or (0 <= low and high <= mask):
            return self.register(value)
        if type(value) is int:
            return self.word(value & mask)
        return self.register(self._computed("BITWISE_AND_I8", (value, mask), 0, mask))

    def cast(self, x: Scalar, source: DType, target: DType) -> Scalar:
        if source == target:
            return x
        if source.kind in "biu" and target.kind in "biu":
            return self.narrowed(self.widened(x, source), target)
        if target == COMPLEX128 and source.kind != "c":
            return Pair(self.cast(x, source, FLOAT64), ZERO)
        if target == FLOAT64 and source.kind in "biu" and source != UINT64:
            value = self.widened(x, source)
            return (
                self.constant(value, FLOAT64)
                if type(value) is int
                else self.compute("I8_TO_F8", self.register(value))
            )
        if {source, target} == {FLOAT32, FLOAT64}:
            return self.compute("F4_TO_F8" if source == FLOAT32 else "F8_TO_F4", x)
        if source == FLOAT64 and target == INT64:
            return self.compute("F8_TO_I8", x)
        if target == BOOL and source in (FLOAT32, FLOAT64):
            return self._on_floats("not_equal", source, x, ZERO)
        return self._call(Function("cast", (target,)), [source], [x])

    def apply(self, function: Function, dtypes: Sequence[DType], args: Sequence[Scalar]) -> Scalar:
        name, dtype, result = function.name, dtypes[0], None
        if function.ufunc is None:
            result = self._own_function(function, dtypes, args)
        elif is_numpys(function.ufunc) and len(set(dtypes)) == 1:
            name, ordered = (_MIRRORED[name], args[::-1]) if name in _MIRRORED else (name, args)
            name, ordered = ("multiply", [*args, *args]) if name == "square" else (name, ordered)
            if name == "positive" or (name == "conjugate" and dtype.kind != "c"):
                result = args[0]
            elif dtype.kind in "biu":
                value = self._on_integers(name, dtype, *(self.widened(x, dtype) for x in ordered))
                result = None if value is None else self.narrowed(value, function.results[0])
            elif dtype in (FLOAT32, FLOAT64):
                result = self._on_floats(name, dtype, *ordered)
            elif dtype == COMPLEX128:
                result = self._on_pairs(name, *ordered)
        return self._call(function, dtypes, args) if result is None else result

    def _own_function(self, function: Function, dtypes: Sequence[DType], args: Sequence[Scalar]) -> Scalar:
        if function.fault is not None:
            self.check(self.integer(args[1]), function.fault)
        if function.name in ("copy", "check"):
            return args[0]
        if function.name == "cast":
            return self.cast(args[0], dtypes[0], function.results[0])
        if function.name == "is_used":
            return self.register(
                self.not_equal(self.integer(args[0]), self.integer(self.constant(-0.0, dtypes[0])))
            )
        if function.name == "where":
            condition, pairs = self.integer(args[0]), zip(*map(registers_of, args[1:]), strict=True)
            chosen = [self.select(condition, self.integer(a), self.integer(b)) for a, b in pairs]
            return _from_registers([*map(self.register, chosen)])
        return getattr(args[0], function.name) if type(args[0]) is Pair else None

    def _on_integers(self, name: str, dtype: DType, a: Int, b: Int = None) -> Int:
        if dtype == BOOL and name in ("logical_not", "invert"):
            return self.equal(a, 0)
        if dtype == BOOL and name in _ON_BOOLS:
            return getattr(self, _ON_BOOLS[name])(a, b)
        modular: dict[str, Callable[[], Int]] = {
            "add": lambda: a + b,
            "subtract": lambda: a - b,
            "multiply": lambda: self.times(a, b),
            "negative": lambda: -a,
            "invert": lambda: -1 - a,
        }
        if name in modular:
            return modular[name]()
        if name in ("left_shift", "right_shift") or (name.startswith("bitwise_") and b is not None):
            return self._on_bits(name, dtype, a, b)
        if name in ("equal", "not_equal"):
            return getattr(self, name)(a, b)
        if name in ("less", "less_equal", "minimum", "maximum", "floor_divide", "remainder"):
            return self._on_unsigned(name, a, b) if dtype == UINT64 else getattr(self, name)(a, b)
        if name == "absolute" and dtype.kind == "i":
            return self.integer(self.compute("ABSOLUTE_I8", self.register(a)))
        return None

    def _on_bits(self, name: str, dtype: DType, a: Int, b: Int) -> Int:
        (low, high), (b_low, b_high) = self.range_of(a), self.range_of(b)
        if name == "bitwise_and" and max(low, b_low) >= 0:
            low, high = 0, min(high if low >= 0 else MOST, b_high if b_low >= 0 else MOST)
        elif name == "right_shift" and low >= 0:
            low = 0
        else:
            low, high = LEAST, MOST
        kind = "U8" if name == "right_shift" and dtype == UINT64 else "I8"
        return self._computed(f"{name.upper()}_{kind}", (a, b), low, high)

    def _on_unsigned(self, name: str, a: Int, b: Int) -> Int:
        if name in ("floor_divide", "remainder"):
            return self._computed(f"{name.upper()}_U8", (a, b), LEAST, MOST)
        # With the top bit turned over, they are in the order of signed numbers.
        x, y = (self._on_bits("bitwise_xor", INT64, n, LEAST) for n in (a, b))
        if name in ("minimum", "maximum"):
            return self.select(self.less(x, y), *((a, b) if name == "minimum" else (b, a)))
        return getattr(self, name)(x, y)

    def _on_floats(self, name: str, dtype: DType, *args: int) -> Scalar:
        if name == "isnan":
            return self._on_floats("not_equal", dtype, *args, *args)
        if name in ("isinf", "isfinite"):
            size, infinity = self._on_floats("absolute", dtype, *args), self.constant(np.inf, dtype)
            return self._on_floats("equal" if name == "isinf" else "less", dtype, size, infinity)
        if name == "power" and (exponent := self.value_of(args[1], dtype)) in (2, 3, 4):
            # As in sweeps.
            square = self._on_floats("multiply", dtype, args[0], args[0])
            other = args[0] if exponent == 3 else square
            return square if exponent == 2 else self._on_floats("multiply", dtype, square, other)
        if name not in _FLOAT_OPCODES.split():
            return None
        result = self.compute(f"{name.upper()}_F{dtype.itemsize}", *args)
        if "less" in name or "equal" in name:
            self.within(result, 0, 1)
        return result

    def _on_pairs(self, name: str, a: Pair, b: Any = None) -> Scalar:
        def do(name: str, *args: int) -> int:
            return self._on_floats(name, FLOAT64, *args)

        if name in ("add", "subtract"):
            return Pair(do(name, a.real, b.real), do(name, a.imag, b.imag))
        if name == "multiply":
            real = do("subtract", do(name, a.real, b.real), do(name, a.imag, b.imag))
            return Pair(real, do("add", do(name, a.real, b.imag), do(name, a.imag, b.real)))
        if name in ("negative", "conjugate"):
            return Pair(do(name, a.real) if name == "negative" else a.real, do("negative", a.imag))
        return None

    def _in_a_row(self, x: Scalar) -> int:
        if type(x) is not Pair:
            return x
        if x.imag == x.real + 1:
            return x.real
        first = self.fresh(2)
        self.move_all([(first, x.real), (first + 1, x.imag)])
        return first

    def _call(self, function: Function, dtypes: Sequence[DType], args: Sequence[Scalar]) -> Scalar:
        """A loop writes only an element's own bytes, and the rest of a register stays zero."""
        key = function._replace(pick=0), *dtypes, *map(registers_of, args)
        if (results := self.recall(key)) is None:
            results = self.remember(key, [*map(self.variable, function.results)])
            loop = elementwise_loop(function, tuple(dtypes), self._isa)  # type: ignore[arg-type]
            firsts = [*map(self._in_a_row, args)]
            reads = [
                first + n for first, x in zip(firsts, args, strict=True) for n in range(len(registers_of(x)))
            ]
            sizes = [dtype.itemsize for dtype in (*dtypes, *function.results)]
            call = ScalarCall(loop, [*firsts, *map(self._in_a_row, results)], sizes, function, dtypes)
            writes = [register for x in results for register in registers_of(x)]
            self.emit("CALL", call, reads=reads, writes=writes, is_essential=loop.may_raise)
        return results[function.pick]

    def combine(self, ufunc: np.ufunc, dtype: DType, a: Scalar, b: Scalar) -> Scalar:
        return self.apply(Function(ufunc.__name__, (dtype,), ufunc), (dtype, dtype), (a, b))

    def test(self, ufunc: np.ufunc, dtype: DType, *args: Scalar) -> Int:
        return self.integer(self.apply(Function(ufunc.__name__, (BOOL,), ufunc), [dtype] * len(args), args))

    def as_index(self, x: Scalar, dtype: DType) -> Int:
        """A huge unsigned one stays out of bounds, where a cast would make it count from the end."""
        if dtype == UINT64:
            x = self.combine(np.minimum, dtype, x, self.word(np.iinfo(INT64).max))
        return self.widened(x, dtype)
