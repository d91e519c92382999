"""What a variable of the graph is, while control code is being written. A length may be an `Affine`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from megaops.compiler.control.affine import Int, is_fixed
from megaops.compiler.control.scalars import Scalar
from megaops.core import Node, Shape
from megaops.core.evaluate import Array
from megaops.core.node import INT64, DType, Origin

# A launch costs as much as a few dozen steps, so an array of up to this many elements lives in registers.
MAX_SMALL = 16

Key = TypeVar("Key")


def is_small(shape: Shape) -> bool:
    return is_fixed(shape) and math.prod(shape) <= MAX_SMALL


def is_large(shape: Shape) -> bool:
    return is_fixed(shape) and math.prod(shape) > MAX_SMALL


@dataclasses.dataclass(eq=False)
class Small:
    """`scalars` is an array of objects."""

    scalars: Array
    dtype: DType
    weak: type | None = None

    @property
    def shape(self) -> Shape:
        return self.scalars.shape

    @staticmethod
    def of(scalars: Sequence[Scalar], shape: Shape, dtype: DType, weak: type | None = None) -> Small:
        return Small(np.fromiter(scalars, object, len(scalars)).reshape(shape), dtype, weak)


@dataclasses.dataclass(eq=False)
class Positions:
    """Each element is `offset` plus its indices times the `strides`."""

    offset: Int
    strides: Sequence[Int]
    shape: Shape
    dtype: DType = INT64
    weak = None


@dataclasses.dataclass(eq=False)
class Memory:
    """Each element lies at that many bytes into a buffer.

    It is `whole` if it fills the buffer, in C order.
    """

    offset: Int
    strides: Sequence[Int]
    shape: Shape
    dtype: DType
    buffer: int
    is_whole: bool = False
    # If it is one of the graph's constants.
    constant: Array | None = None
    # Whether it fills the buffer in some other order.
    is_permuted: bool = False
    weak = None


@dataclasses.dataclass(eq=False)
class Formula:
    """Each element is computed where it is wanted, from the same one of each of `args`."""

    compute: Callable[[Sequence[Scalar]], Scalar]
    args: Sequence[Lazy]
    shape: Shape
    dtype: DType
    origin: Origin
    # A buffer that `compute` itself loads from.
    buffer: int | None = None
    weak = None


@dataclasses.dataclass(eq=False)
class Pending:
    """A program that has yet to be launched will compute it."""

    node: Node

    shape = property(lambda self: self.node.shape)
    dtype = property(lambda self: self.node.dtype)
    weak = property(lambda self: self.node.weak)


Lazy: TypeAlias = Positions | Memory | Formula
# Any of these classes. Which of them may come is up to the place, and the union would cost a cast at each.
Value: TypeAlias = Any


def covers_buffer(value: Value) -> bool:
    return type(value) is Memory and (value.is_whole or value.is_permuted)


def parts_of(value: Value) -> Iterator[Value]:
    yield value
    for arg in value.args if type(value) is Formula else ():
        yield from parts_of(arg)


def buffers_of(value: Value) -> set[int]:
    if type(value) is Small:
        return set()
    return {buffer for part in parts_of(value) if (buffer := getattr(part, "buffer", None)) is not None}


def is_same_place(a: Value, b: Value) -> bool:
    if (
        type(a) is not Memory
        or type(b) is not Memory
        or (a.buffer, a.offset, a.shape) != (b.buffer, b.offset, b.shape)
    ):
        return False
    return all(n == 1 or x == y for n, x, y in zip(a.shape, a.strides, b.strides, strict=True))


class Holdings(MutableMapping[Key, Value]):
    """Values by key, which can also be found by the buffers that they lie in or are computed from."""

    def __init__(self) -> None:
        self._values: dict[Key, Value] = {}
        # Ordered sets. Pending values are under None.
        self._holders: dict[int | None, dict[Key, None]] = {}

    def __getitem__(self, key: Key) -> Value:
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __setitem__(self, key: Key, value: Value) -> None:
        self.pop(key, None)
        self._values[key] = value
        for buffer in [None] if type(value) is Pending else buffers_of(value):
            self._holders.setdefault(buffer, {})[key] = None

    def __delitem__(self, key: Key) -> None:
        value = self._values.pop(key)
        for buffer in [None] if type(value) is Pending else buffers_of(value):
            del self._holders[buffer][key]
            if not self._holders[buffer]:
                del self._holders[buffer]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def buffers(self) -> Mapping[Any, Any]:
        return self._holders

    def holders_of(self, buffer: int | None) -> list[Key]:
        return [*self._holders.get(buffer, ())]
