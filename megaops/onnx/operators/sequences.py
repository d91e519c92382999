"""Sequences and optional values. They are Python lists and None, as far as loading can settle them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import along, is_known, items_of, known, length
from megaops.onnx.operators.table import operator
from megaops.onnx.values import Value, apply_all, as_value


class Rows:
    """A sequence whose length only a run knows. Its items have one shape, and lie along a first axis."""

    def __init__(self, array: Any) -> None:
        self.array = array


class Appended:
    """What one turn of a loop adds to a sequence."""

    def __init__(self, origin: int, items: Sequence[Any] = ()) -> None:
        self.origin, self.items = origin, items


def stacked(sequence: Any) -> Any:
    return sequence.array if type(sequence) is Rows else arrays.stack(_as_list(sequence), 0)


def extended(sequence: Any, rows: Any) -> Rows:
    return Rows(arrays.concatenate([stacked(sequence), rows], 0) if sequence else rows)


def _as_list(sequence: Any) -> list[Any]:
    if type(sequence) is Appended:
        raise ValueError("a loop can only append to a sequence that it carries")
    if type(sequence) is not list:
        raise ValueError("the length of the sequence must be known when the model is loaded")
    return sequence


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
def count(sequence: Any) -> Any:
    return as_value(length(sequence.array, 0) if type(sequence) is Rows else len(_as_list(sequence)))


@operator("SequenceAt")
def read(sequence: Any, position: Any) -> Any:
    if type(sequence) is list and is_known(position):
        return sequence[_position(position, len(sequence), 0)]
    return stacked(sequence)[arrays.scalar(position)]


@operator("SequenceInsert")
def insert(sequence: Any, item: Any, position: Any = None) -> Any:
    if position is None and type(sequence) is Appended:
        return Appended(sequence.origin, [*sequence.items, item])
    if position is None and type(sequence) is Rows:
        return extended(sequence, item[None])
    place = _position(position, len(_as_list(sequence)), len(sequence))
    return [*sequence[:place], item, *sequence[place:]]


@operator("SequenceErase")
def erase(sequence: Any, position: Any = None) -> list[Any]:
    rest = [*_as_list(sequence)]
    del rest[_position(position, len(sequence), -1)]
    return rest


@operator("SequenceMap")
def map_over(sequence: list[Any], *others: Any, body: Callable[..., list[Any]]) -> tuple[list[Any], ...]:
    results = [
        body(x, *(y if type(y) is Value else _as_list(y)[n] for y in others))
        for n, x in enumerate(_as_list(sequence))
    ]
    return tuple(map(list, zip(*results, strict=True)))


@operator("SplitToSequence")
def cut(x: Any, split: Any = None, *, axis: int, keepdims: int) -> Any:
    if split is not None and split.ndim:
        return apply_all(ops.Split(axis), x, *items_of(split))
    if x.shape[axis] is None and is_known(split) and known(split) in (None, 1):
        rows = arrays.move_axis(x, axis, 0)
        return Rows(rows if split is None and not keepdims else arrays.expand_dims(rows, axis % x.ndim + 1))
    if x.shape[axis] is None or not is_known(split):
        raise ValueError("the length of a sequence must be known when the model is loaded")
    each = 1 if split is None else items_of(split)[0]
    starts = range(0, x.shape[axis], each)
    return [
        along(x, axis, start if split is None and not keepdims else slice(start, start + each))
        for start in starts
    ]


@operator("ConcatFromSequence")
def join(sequence: Any, *, axis: int, new_axis: int) -> Any:
    if type(sequence) is not Rows:
        return (arrays.stack if new_axis else arrays.concatenate)(_as_list(sequence), axis)
    axis = arrays.as_axis(axis, sequence.array.ndim - 1 + new_axis)
    shape = arrays.lengths(x := arrays.move_axis(sequence.array, 0, axis))
    return (
        x
        if new_axis
        else arrays.reshape(x, [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]])
    )


@operator("Optional", "OptionalGetElement")
def optional(x: Any = None, *, type: Any = None) -> Any:
    return x


@operator("OptionalHasElement")
def is_present(x: Any = None) -> Any:
    return as_value(x is not None)
