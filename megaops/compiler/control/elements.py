"""Views of values, and loops over their elements."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from megaops.compiler.control.affine import Int, is_fixed
from megaops.compiler.control.scalars import Scalar, Scalars
from megaops.compiler.control.values import (
    Formula,
    Lazy,
    Memory,
    Positions,
    Small,
    Value,
    covers_buffer,
    is_same_place,
    is_small,
    parts_of,
)
from megaops.core import Shape
from megaops.core.node import INT64, DType, Fault

_MISMATCH = Fault(
    ValueError, "operands could not be broadcast together: an axis has {value} and {limit} elements"
)


def _fills(view: Memory, whole: Memory) -> bool:
    """Whether it has each element once."""
    if not is_fixed((*view.shape, *view.strides, *whole.shape)):
        return False
    extent = view.dtype.itemsize
    for stride, n in sorted(
        (abs(stride), n) for stride, n in zip(view.strides, view.shape, strict=True) if n != 1
    ):
        extent = extent * n if stride == extent else 0
    return extent == math.prod(whole.shape) * whole.dtype.itemsize > 0


class Elements:
    """`take_buffer` gives one that nothing else is using."""

    def __init__(self, code: Scalars, take_buffer: Callable[[], int]) -> None:
        self.code, self._take_buffer = code, take_buffer

    def size_of(self, shape: Shape) -> Int:
        return functools.reduce(self.code.times, shape, 1)

    def whole(self, buffer: int, shape: Shape, dtype: DType) -> Memory:
        strides = [self.size_of(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
        return Memory(0, strides, tuple(shape), dtype, buffer, is_whole=True)

    def _byte_count(self, shape: Shape, dtype: DType) -> int:
        """The register with it."""
        fault, count = Fault(ValueError, "the array is too big"), dtype.itemsize
        for n in shape:
            count = self.code.exactly("MULTIPLY", count, n, fault)
        return self.code.register(count)

    def empty(self, shape: Shape, dtype: DType) -> Memory:
        self.code.emit("RESERVE", buffer := self._take_buffer(), self._byte_count(shape, dtype))
        return self.whole(buffer, shape, dtype)

    def grown(self, buffer: int, shape: Shape, dtype: DType) -> Memory:
        self.code.emit("GROW", buffer, self._byte_count(shape, dtype))
        return self.whole(buffer, shape, dtype)

    # Views

    def lazy(self, value: Value) -> Lazy:
        if type(value) is not Small:
            return value
        if len(set(value.scalars.flat)) == 1:
            scalar = value.scalars.flat[0]
            return Formula(lambda _: scalar, (), value.shape, value.dtype, None)
        return self.copied(value)

    def view(self, value: Value, shape: Shape, index_map: Any) -> Value:
        """The map is as in `core`, but its starts and steps may be known only at run time."""
        value = self.lazy(value)
        if type(value) is Formula:
            args = [self.view(arg, shape, index_map) for arg in value.args]
            return dataclasses.replace(value, args=args, shape=tuple(shape))
        offset, strides = value.offset, [0] * len(shape)
        for (start, terms), stride in zip(index_map, value.strides, strict=True):
            offset += self.code.times(start, stride)
            for axis, step in terms:
                strides[axis] += self.code.times(step, stride)
        if type(value) is Positions:
            return Positions(offset, strides, tuple(shape))
        found = Memory(offset, strides, tuple(shape), value.dtype, value.buffer)
        if covers_buffer(value) and _fills(found, value):
            found.is_whole = is_same_place(found, self.whole(found.buffer, shape, found.dtype))
            found.is_permuted = not found.is_whole
        return found

    def rearranged(self, value: Value, axes: Sequence[int | None]) -> Value:
        """With these of its axes, and a new one for each None. Those that are left out are read at 0."""
        if list(axes) == list(range(len(value.shape))):
            return value
        shape = tuple(1 if axis is None else value.shape[axis] for axis in axes)
        index_map = [
            (0, ((axes.index(axis), 1),) if axis in axes else ()) for axis in range(len(value.shape))
        ]
        return self.view(value, shape, index_map)

    def moved(self, value: Value, source: int, destination: int) -> Value:
        """As `np.moveaxis`."""
        axes = [*range(len(value.shape))]
        axes.insert(destination % len(axes), axes.pop(source))
        return self.rearranged(value, axes)

    def sliced(self, value: Value, axis: int, start: Int, length: Int) -> Value:
        index_map = [(start if other == axis else 0, ((other, 1),)) for other in range(len(value.shape))]
        return self.view(value, (*value.shape[:axis], length, *value.shape[axis + 1 :]), index_map)

    def at(self, value: Value, index: Int) -> Value:
        """Along its first axis."""
        rest = value.shape[1:]
        part = self.view(value, rest, [(index, ()), *((0, ((axis, 1),)) for axis in range(len(rest)))])
        return self._settled(part) if rest else part

    def _settled(self, value: Value) -> Value:
        if type(value) is Formula:
            return dataclasses.replace(value, args=[*map(self._settled, value.args)])
        return dataclasses.replace(value, offset=self.code.settled(value.offset))

    def merged(self, values: Sequence[Value], rank: int) -> tuple[list[Value], int]:
        """With their first `rank` axes, which they share, made as few as can be. It also gives how few."""
        times, shape = self.code.times, values[0].shape
        places = [part for value in values for part in parts_of(value) if type(part) is not Formula]
        runs: list[list[int]] = []
        for axis in (axis for axis in range(rank) if shape[axis] != 1):
            if runs and all(x.strides[runs[-1][-1]] == times(x.strides[axis], shape[axis]) for x in places):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        if len(runs) == rank:
            return [*values], rank
        lengths = [self.size_of(tuple(shape[axis] for axis in run)) for run in runs]
        moving = {run[-1]: ((position, 1),) for position, run in enumerate(runs)}
        leading = [(0, moving.get(axis, ())) for axis in range(rank)]
        found = []
        for x in values:
            rest = [(0, ((len(runs) + axis, 1),)) for axis in range(len(x.shape) - rank)]
            found.append(self.view(x, (*lengths, *x.shape[rank:]), [*leading, *rest]))
        return found, len(runs)

    def common_shape(self, shapes: Sequence[Shape]) -> Shape:
        """Broadcasting to it makes the checks."""
        rank, code = max(map(len, shapes)), self.code
        common = [1] * rank
        for shape in shapes:
            for axis, n in enumerate(shape, rank - len(shape)):
                m = common[axis]
                if m == 1 or (type(n) is int and n != 1):
                    common[axis] = n
                elif n not in (1, m):
                    common[axis] = code.select(code.equal(m, 1), n, m)
        return tuple(common)

    def broadcast(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        if type(value) is Formula and value.args:
            value = self.stored(value)  # or each element would be computed many times
        code, extra, index_map = self.code, len(shape) - len(value.shape), []
        for axis, n in enumerate(value.shape, extra):
            code.check(code.either(code.equal(n, shape[axis]), code.equal(n, 1)), _MISMATCH, n, shape[axis])
            index_map.append((0, ((axis, 1 if n == shape[axis] else code.not_equal(n, 1)),)))
        return self.view(value, shape, index_map)

    # Elements

    def element(self, value: Value) -> Scalar:
        """The first."""
        if type(value) is Small:
            return value.scalars.flat[0]
        if type(value) is Memory:
            return self.code.load(value.buffer, value.offset, value.dtype)
        if type(value) is Positions:
            return self.code.register(value.offset)
        args, outer = [*map(self.element, value.args)], self.code.origin
        self.code.origin = value.origin or outer
        result = value.compute(args)
        self.code.origin = outer
        return result

    def set_element(self, target: Memory, scalar: Scalar) -> None:
        self.code.store(scalar, target.buffer, target.offset, target.dtype)

    @contextlib.contextmanager
    def each(self, values: Sequence[Value], rank: int) -> Iterator[list[Value]]:
        """Loops over the first `rank` axes, which they share, and gives what is left of each."""
        values, rank = self.merged([*map(self.lazy, values)], rank)
        with contextlib.ExitStack() as loops:
            for _ in range(rank):
                index = loops.enter_context(self.code.counting(values[0].shape[0]))
                values = [self.at(value, index) for value in values]
            yield values

    def _parts(self, value: Value) -> Iterator[Value]:
        """For a small shape."""
        for index in np.ndindex(value.shape):
            yield self.view(value, (), [(n, ()) for n in index]) if index else value

    def small(self, value: Value) -> Small:
        if type(value) is Small:
            return value
        return Small.of([*map(self.element, self._parts(value))], value.shape, value.dtype)

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype == dtype:
            return value

        def convert(args: Sequence[Scalar]) -> Scalar:
            return self.code.cast(args[0], value.dtype, dtype)

        if type(value) is Small:
            return Small.of([convert([x]) for x in value.scalars.flat], value.shape, dtype)
        return Formula(convert, [value], value.shape, dtype, self.code.origin)

    def fill(self, target: Memory, value: Value) -> None:
        """`value` has the target's shape and dtype, and may read its memory."""
        if is_same_place(target, value):
            return
        if is_small(target.shape):
            for part, scalar in zip(self._parts(target), self.small(value).scalars.flat, strict=True):
                self.set_element(part, scalar)
            return
        with self.each([target, self._apart_from(target, value)], len(target.shape)) as (part, source):
            self.set_element(part, self.element(source))

    def copied(self, value: Value) -> Memory:
        self.fill(target := self.empty(value.shape, value.dtype), value)
        return target

    def stored(self, value: Value) -> Value:
        """As `copied`, but contiguous along the same axis as the arrays that it is computed from."""
        places = [x for x in parts_of(value) if type(x) is Memory]
        long_axes = [axis for axis, n in enumerate(value.shape) if n != 1]
        whole = [x for x in places if all(x.strides[axis] != 0 for axis in long_axes)]
        votes = [sum(x.strides[axis] == x.dtype.itemsize for x in whole) for axis in long_axes]
        if not votes or votes[-1] == max(votes):
            return self.copied(value)
        inner = long_axes[votes.index(max(votes))]
        return self.moved(self.copied(self.moved(value, inner, -1)), -1, inner)

    def _apart_from(self, target: Memory, value: Value) -> Value:
        """The same, but such that writing one element of the target changes no other of this."""
        if getattr(value, "buffer", None) == target.buffer and not is_same_place(target, value):
            if type(value) is Formula:
                return self.copied(value)
            # An axis that is only broadcast needs one element, unless it has none.
            axes = [*zip(value.shape, value.strides, strict=True)]
            compact = tuple(self.code.minimum(n, 1) if stride == 0 else n for n, stride in axes)
            copy = self.copied(dataclasses.replace(value, shape=compact))
            strides = [0 if old == 0 else new for old, new in zip(value.strides, copy.strides, strict=True)]
            return Memory(0, strides, value.shape, value.dtype, copy.buffer)
        if type(value) is Formula:
            return dataclasses.replace(value, args=[self._apart_from(target, arg) for arg in value.args])
        return value

    def constant(self, array: Any, weak: type | None = None) -> Small:
        return Small.of(
            [self.code.constant(x, array.dtype) for x in array.flat], array.shape, array.dtype, weak
        )

    def full(self, shape: Shape, value: Any, dtype: DType) -> Formula:
        scalar = self.code.constant(value, dtype)
        return Formula(lambda _: scalar, (), shape, dtype, None)

    def python_int(self, n: Int) -> Small:
        return Small.of([self.code.register(n)], (), INT64, int)

    def known(self, value: Value) -> Any:
        """The array, if it is a constant."""
        if type(value) is not Small:
            return getattr(value, "constant", None)
        numbers = [self.code.value_of(x, value.dtype) for x in value.scalars.flat]
        return (
            None if any(x is None for x in numbers) else np.array(numbers, value.dtype).reshape(value.shape)
        )

    def integers(self, value: Value) -> list[Int]:
        return [self.code.as_index(x, value.dtype) for x in self.small(value).scalars.flat]
