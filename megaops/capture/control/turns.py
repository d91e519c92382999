"""What a `for` goes over, as a count and a way to get each item. Both may be traced."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from megaops.capture.control.lists import GrowingList
from megaops.numpy_api.scalars import minimum
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, is_python_number, lengths_of, require
from megaops.trace.concrete import is_data, made_real
from megaops.trace.numbers import as_python_int, as_python_number
from megaops.trace.refusals import refusal

# A Python int, which may be traced.
Count = Any
_ENDLESS = 2**62


class Turns:
    """A `count` below zero is none. Unless it `may_roll`, its items are Python's objects.

    `lists` are those that it goes over, each with the contents that the count was taken from.
    """

    def __init__(self, count: Count, item: Callable[[Count], Any], may_roll: bool = True) -> None:
        self.count, self.item, self.may_roll = count, item, may_roll
        self.lists: list[tuple[GrowingList, Any]] = []

    @property
    def is_endless(self) -> bool:
        return self.count is _ENDLESS

    def check_has_not_grown(self) -> None:
        if any(items.stacks is not stacks for items, stacks in self.lists):
            raise refusal(
                "this loop adds to a list that it goes over; go over the list itself, or use `while`"
            )

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(self.count))


def _as_int(value: Any) -> Count:
    if type(value) is not Traced or value.dtype.kind not in "iu" or lengths_of(value):
        return operator.index(value)
    return value if is_python_number(value) else as_python_int(value)


def range_of(*args: Any) -> Turns:
    range(*[1] * len(args))
    start, stop, step = (*([0] if len(args) == 1 else []), *map(_as_int, args), 1)[:3]
    if is_data(step):
        step = as_python_number(require(step, step != 0, ValueError, "range() arg 3 must not be zero"))
    else:
        range(0, 0, step := operator.index(step))
    if type(step) is int and abs(step) == 1:
        count = (stop if type(start) is int and start == 0 else stop - start) if step == 1 else start - stop
    else:
        count = -((start - stop) // step)

    def item(turn: Count) -> Count:
        first = made_real(start) if type(turn) is int and not is_data(start) else start
        offset = turn if type(step) is int and step == 1 else turn * step
        return offset if type(first) is int and first == 0 else first + offset

    return Turns(count, item)


def as_turns(value: Any) -> Turns | None:
    kind = type(value)
    if kind is range:
        return range_of(value.start, value.stop, value.step)
    if kind is Traced and lengths_of(value):
        return Turns(value.shape[0], value.__getitem__)
    if kind is GrowingList and not value.is_plain:
        turns = Turns(value.length(), value.__getitem__)
        turns.lists.append((value, value.stacks))
        return turns
    if kind in (tuple, str):
        return Turns(len(value), value.__getitem__, may_roll=False)
    return value if kind is Turns else None


def _combined(parts: Sequence[Turns], count: Count, item: Callable[[Count], Any]) -> Turns:
    turns = Turns(count, item, all(part.may_roll for part in parts))
    turns.lists += [entry for part in parts for entry in part.lists]
    return turns


def _count(start: Any = 0, step: Any = 1) -> Turns | None:
    """Floats are summed, and so round otherwise than a product."""
    if start.__class__ is not int or step.__class__ is not int:
        return None
    return Turns(_ENDLESS, lambda turn: start + turn * step)


def _with_indices(array: Traced) -> Turns:
    indices = _product([*map(range_of, array.shape)])
    return Turns(indices.count, lambda turn: (index := indices.item(turn), array[index]))


def _enumerate(parts: Sequence[Turns], start: Any = 0) -> Turns:
    (part,), first = parts, _as_int(start)
    return _combined(
        parts,
        part.count,
        lambda turn: (turn if type(first) is int and not first else first + turn, part.item(turn)),
    )


def zip_of(parts: Sequence[Turns], strict: bool = False) -> Turns | None:
    counts = [part.count for part in parts]
    if strict and not any(map(is_data, counts)) and len({max(made_real(count), 0) for count in counts}) > 1:
        return None
    count = counts[0] if strict or len(counts) == 1 else minimum(counts)
    for other in counts[1:] if strict and any(map(is_data, counts)) else ():
        count = as_python_number(
            require(count, count == other, ValueError, "zip() arguments differ in length")
        )
    return _combined(parts, count, lambda turn: tuple(part.item(turn) for part in parts))


def _reversed(parts: Sequence[Turns]) -> Turns:
    (part,) = parts

    def item(turn: Count) -> Any:
        return part.item(
            (part.count if is_data(turn) or is_data(part.count) else made_real(part.count)) - 1 - turn
        )

    return _combined(parts, part.count, item)


def _product(parts: Sequence[Turns]) -> Turns:
    counts = [
        as_python_number(np.maximum(x.count, 0)) if is_data(x.count) else max(made_real(x.count), 0)
        for x in parts
    ]

    def item(turn: Count) -> tuple[Any, ...]:
        items = []
        for part, count in zip(parts[:0:-1], counts[:0:-1], strict=True):
            items.append(part.item(turn % count))
            turn //= count
        return parts[0].item(turn), *reversed(items)

    return _combined(parts, functools.reduce(operator.mul, counts), item)


def _turns_of(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Turns | None:
    if function is range:
        return None if kwargs else range_of(*args)
    if function is itertools.count:
        return _count(*args, **kwargs)
    if function is np.ndenumerate and len(args) == 1 and type(args[0]) is Traced and args[0].ndim:
        return _with_indices(args[0])
    if function is np.ndindex and not kwargs:
        shape = args[0] if len(args) == 1 and type(args[0]) is tuple else args
        return (
            _product([*map(range_of, shape)]) if shape and all(is_data(n) or n >= 0 for n in shape) else None
        )
    sequences, options = (args[:1], args[1:]) if function is enumerate else (args, ())
    parts: Any = [*map(as_turns, sequences)]
    is_bounded = function in (zip, enumerate) or not any(part and part.is_endless for part in parts)
    if not parts or None in parts or not is_bounded:
        return None
    if function is itertools.product:
        # It reads all of an array before the first turn.
        return None if kwargs or Traced in map(type, sequences) else _product(parts)
    makers: Any = {enumerate: _enumerate, zip: zip_of, reversed: _reversed}
    return (
        makers[function](parts, *options, **kwargs) if type(function) is type and function in makers else None
    )


def turns_of(function: Any) -> Callable[..., Any]:
    """What is called in place of `range`, `zip` and the like, when a `for` goes over the result."""

    def call(*args: Any, **kwargs: Any) -> Any:
        found = active_recorder() and _turns_of(function, args, kwargs)
        return found or function(
            *(list(arg) if type(arg) is Turns and function is reversed else arg for arg in args), **kwargs
        )

    return call
