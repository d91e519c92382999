"""A stand-in for a list that a compiled loop or branch adds to. What is added there is kept as one array."""

from __future__ import annotations

import collections.abc
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from megaops._opdef import AddAxis, Concat
from megaops.capture.control.forms import EMPTY, leaf_form, measured
from megaops.core import Shape
from megaops.graph.control import Raise
from megaops.trace.array import Storage, Traced, apply, cast, lengths_of, lift, variable_of
from megaops.trace.bodies import add_branch
from megaops.trace.concrete import is_data
from megaops.trace.numbers import as_python_number
from megaops.trace.opaque import Stacked
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Variable
from megaops.trace.trees import branches, leaves, map_leaves

_LISTED = "this array is in a list that a compiled loop adds to, which holds a copy; append a copy yourself"


def refilled(like: Any, items: Sequence[Any]) -> Any:
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), like)


def _skeleton(item: Any) -> Any:
    found = branches(item)
    return found and (item.__class__, tuple(found[0]), tuple(map(_skeleton, found[1])))


def _mark_listed(item: Any) -> None:
    for part in leaves(item):
        if type(part) is Traced and part._kind is np.ndarray:
            part._storage.refusal_to_write = _LISTED
            part._storage.is_listed = True


def _row_of_both(heads: Traced, stack: Traced, key: Any) -> Traced:
    """Joining the two would cost a turn as much as all the turns before it."""
    position = np.where(key < 0, key + stack.shape[0], key - heads.shape[0])
    (row,) = add_branch(variable_of(position < 0), lambda side: [variable_of((heads, stack)[side][position])])
    return Traced(Storage(row), np.ndarray if stack.ndim > 1 else np.generic)


def _insist_on_items(array: Traced) -> None:
    """The call then falls back. Unlike a check of the array, this stays if only its shape is used."""

    def side(position: int) -> list[Variable]:
        if position:
            current_recorder().add_step(Raise(OverflowError, ("the list is empty",)), [], [])
        return []

    if is_data(has_items := array.shape[0] > 0):
        add_branch(variable_of(has_items), side)


def unstacked(kinds: Any, parts: Sequence[Any]) -> list[Any]:
    """The real list, from its first items and the arrays of the rest. `kinds` is nested as an item is."""
    first, *arrays = parts
    columns = [
        x.tolist() if kind == "number" else [*x] for kind, x in zip(leaves(kinds), arrays, strict=True)
    ]
    return [*first, *(refilled(kinds, row) for row in zip(*columns, strict=True))]


class GrowingList(Stacked):
    """Its items are `first`, and then the rows of `stacks`, which has an array for each leaf of an item."""

    def __init__(self, items: list[Any], is_outside: bool = False) -> None:
        self.first = items
        self.stacks: Any = EMPTY
        # Nested as an item is, with "array" or "number" for each leaf.
        self.kinds: Any = None
        self._region = None if is_outside else current_recorder().region

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def is_plain(self) -> bool:
        return self.stacks is EMPTY

    def append(self, item: Any) -> None:
        if self.is_plain and current_recorder().region is self._region:
            self.first.append(item)
            return
        kinds, parts = self._kinds_of(item), leaves(item)
        rows = [apply(AddAxis([0]), part if type(part) is Traced else np.asarray(part)) for part in parts]
        _mark_listed(item)
        if not self.is_plain:
            types = [[(x.dtype, lengths_of(x)[1:]) for x in arrays] for arrays in (rows, self.stacks)]
            if types[0] != types[1] or _skeleton(kinds) != _skeleton(self.kinds):
                raise refusal("a compiled loop can add to a list only items of one dtype and shape")
            rows = [apply(Concat(0), *pair) for pair in zip(self.stacks, rows, strict=True)]
        self.stacks, self.kinds = tuple(rows), kinds

    def _kinds_of(self, item: Any) -> Any:
        forms = [leaf_form(part, False) for part in leaves(item)]
        if not forms or not all(
            form and form.pattern and self._are_fixed(form.pattern.shape) for form in forms
        ):
            raise refusal("a compiled loop can keep in a list only numbers and arrays of one fixed shape")
        return refilled(
            item, ["array" if form and form.kind in (np.ndarray, np.generic) else "number" for form in forms]
        )

    def _are_fixed(self, lengths: Shape) -> bool:
        """Whether they are the same in each turn of every loop that the list is not made in."""
        region = current_recorder().region
        while region is not None and region.outer is not self._region:
            region = region.outer
        return all(measured(n, region) is not None for n in lengths)

    def extend(self, items: Any) -> None:
        for item in [*items] if items is self else items:
            self.append(item)

    def __iadd__(self, items: Any) -> GrowingList:
        self.extend(items)
        return self

    def length(self) -> Any:
        return len(self.first) + (0 if self.is_plain else self.stacks[0].shape[0])

    def __len__(self) -> int:
        return operator.index(self.length())

    def __bool__(self) -> bool:
        return bool(self.length() > 0)

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):
            yield self[position]
            position += 1

    def _heads(self, kinds: Any) -> list[Traced]:
        """An array for each leaf of the first items."""
        if any(_skeleton(item) != _skeleton(kinds) for item in self.first):
            raise refusal("the items of a list that a compiled loop adds to must all be alike")
        heads = []
        for position, parts in enumerate(zip(*map(leaves, self.first), strict=True)):
            rows = [apply(AddAxis([0]), lift(part)) for part in parts]
            others = [] if self.is_plain else [self.stacks[position]]
            if len({lengths_of(x)[1:] for x in (*rows, *others)}) > 1:
                raise refusal("the items of a list that a compiled loop adds to must have one shape")
            dtype = np.result_type(*(x.dtype for x in (*rows, *others)))
            heads.append(apply(Concat(0), *(cast(row, dtype) for row in rows)))
        return heads

    def columns(self) -> list[Traced]:
        """An array for each leaf of an item, with the first items too."""
        if not self.first:
            return [*self.stacks]
        pairs = zip(self._heads(self.kinds), self.stacks, strict=True)
        return [apply(Concat(0), heads, cast(stack, heads.dtype)) for heads, stack in pairs]

    def as_array(self, may_be_empty: bool = False) -> Any:
        if self.is_plain:
            return self.first
        if _skeleton(self.kinds) and any(map(branches, self.kinds)):
            raise refusal("a list that a compiled loop adds nested items to cannot become an array")
        columns = self.columns()
        array: Any = (
            Traced(Storage(variable_of(columns[0]))) if not _skeleton(self.kinds) else np.stack(columns, 1)
        )
        if not (may_be_empty or self.first or (array.ndim == 1 and array.dtype == np.float64)):
            _insist_on_items(array)  # Python goes on, though with another shape or dtype
        return array

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and 0 <= key < len(self.first):
            return self.first[key]
        if self.is_plain and not (self.first and type(key) is Traced and is_data(key)):
            return self.first[key]
        if type(key) is slice:
            part = GrowingList([])
            part.stacks, part.kinds = (
                tuple(cast(column[key], column.dtype) for column in self.columns()),
                self.kinds,
            )
            return part
        kinds = self._kinds_of(self.first[0]) if self.is_plain else self.kinds
        items = self._rows_at(key, kinds) if self.first else [stack[key] for stack in self.stacks]
        for item in items:
            item._storage.refusal_to_write, item._storage.is_chosen = _LISTED, True
        pairs = zip(leaves(kinds), items, strict=True)
        return refilled(kinds, [as_python_number(x) if kind == "number" else x for kind, x in pairs])

    def _rows_at(self, key: Any, kinds: Any) -> list[Traced]:
        _mark_listed(self.first)
        heads = self._heads(kinds)
        if self.is_plain:
            return [column[key] for column in heads]
        if any(x.dtype != y.dtype for x, y in zip(heads, self.stacks, strict=True)):
            raise refusal("the items of a list that a compiled loop adds to must have one dtype")
        return [_row_of_both(*pair, key) for pair in zip(heads, self.stacks, strict=True)]

    def __getattr__(self, name: str) -> Any:
        if not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        return self._as_list(name)

    def _as_list(self, name: str) -> Callable[..., Any]:
        if not self.is_plain:
            self._refuse(name)
        return getattr(self.first, name)

    def _refuse(self, name: str) -> NoReturn:
        raise refusal(
            f"`{name}` cannot be used on a list that a compiled loop has added to; make an array of it"
        )


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *args: self._as_list(name)(*args)


for _name in "setitem delitem contains reversed add mul rmul imul eq ne lt le gt ge repr".split():
    setattr(GrowingList, f"__{_name}__", _forward(f"__{_name}__"))
GrowingList.__radd__ = lambda self, other: other + self._as_list("copy")()  # type: ignore[attr-defined]
collections.abc.MutableSequence.register(GrowingList)
