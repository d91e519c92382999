"""Sequences and optional values, as far as they can be settled while loading: as Python lists, and None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import along, is_known, items_of
from megaops.onnx.operators.table import operator
from megaops.onnx.values import apply_all, as_value


def _position(position: Any, count: int, default: int) -> int:
    if not is_known(position):
        raise ValueError("a position in a sequence must be a constant")
    number = default if position is None else items_of(position)[0]
    if not -count <= number <= count:
        raise ValueError(f"position {number} is out of range for a sequence of {count}")
    return number


@operator("SequenceConstruct", "SequenceEmpty")
def construct(*items: Any, dtype: int = 1) -> list[Any]:
    return [*items]


@operator("SequenceLength")
def count(sequence: list[Any]) -> Any:
    return as_value(len(sequence))


@operator("SequenceAt")
def read(sequence: list[Any], position: Any) -> Any:
    return sequence[_position(position, len(sequence), 0)]


@operator("SequenceInsert")
def insert(sequence: list[Any], item: Any, position: Any = None) -> list[Any]:
    place = _position(position, len(sequence), len(sequence))
    return [*sequence[:place], item, *sequence[place:]]


@operator("SequenceErase")
def erase(sequence: list[Any], position: Any = None) -> list[Any]:
    rest = [*sequence]
    del rest[_position(position, len(sequence), -1)]
    return rest


@operator("SequenceMap")
def map_over(sequence: list[Any], *others: Any, body: Callable[..., list[Any]]) -> tuple[list[Any], ...]:
    results = [body(x, *(y[n] if isinstance(y, list) else y for y in others)) for n, x in enumerate(sequence)]
    return tuple(map(list, zip(*results, strict=True)))


@operator("SplitToSequence")
def cut(x: Any, split: Any = None, *, axis: int, keepdims: int) -> list[Any]:
    if split is not None and split.ndim:
        return apply_all(ops.Split(axis), x, *items_of(split))
    if x.shape[axis] is None or not is_known(split):
        raise ValueError("the length of a sequence must be known when the model is loaded")
    each = 1 if split is None else items_of(split)[0]
    starts = range(0, x.shape[axis], each)
    return [
        along(x, axis, start if split is None and not keepdims else slice(start, start + each))
        for start in starts
    ]


@operator("ConcatFromSequence")
def join(sequence: list[Any], *, axis: int, new_axis: int) -> Any:
    return (arrays.stack if new_axis else arrays.concatenate)(sequence, axis)


@operator("Optional", "OptionalGetElement")
def optional(x: Any = None, *, type: Any = None) -> Any:
    return x


@operator("OptionalHasElement")
def is_present(x: Any = None) -> Any:
    return as_value(x is not None)
