"""A list that a compiled loop has added to, as transformations see it: an array for each leaf of an item."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from megaops.capture.control.lists import GrowingList, refilled
from megaops.trace.opaque import is_stacked
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal
from megaops.trace.trees import branches, leaves, map_leaves


class Rows(NamedTuple):
    """`item` is nested as one of the list's, but each leaf has a first axis along the list."""

    item: Any

    @classmethod
    def of(cls, items: Any) -> Rows | None:
        """None for an empty list, whose items could be anything."""
        if is_stacked(items):
            return cls(refilled(items.kinds, items.columns()))
        if not items:
            return None
        columns = zip(*map(leaves, items), strict=True)
        return cls(
            refilled(items[0], [None if all(x is None for x in each) else np.stack(each) for each in columns])
        )

    def as_list(self) -> GrowingList | None:
        """None if no leaf has a value, as for the derivative of a list of ints."""
        stacks = leaves(self.item)
        if all(x is None for x in stacks):
            return None
        if any(x is None for x in stacks):
            raise refusal(
                "a list that a compiled loop adds to has a derivative only if its items are all floats"
            )
        made = GrowingList([])
        made.stacks, made.kinds = tuple(stacks), map_leaves(lambda _: "array", self.item)
        return made


def _replaced(tree: Any, is_wanted: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    """What holds nothing of the kind stays the same object."""
    if is_wanted(tree):
        return convert(tree)
    if (found := branches(tree)) is None:
        return tree
    children = [_replaced(child, is_wanted, convert) for child in found[1]]
    if all(new is old for new, old in zip(children, found[1], strict=True)):
        return tree
    return current_recorder().environment.wrap_new_object(found[2](children))


def with_rows(tree: Any) -> Any:
    return _replaced(tree, is_stacked, Rows.of)


def with_lists(tree: Any) -> Any:
    return _replaced(tree, lambda node: type(node) is Rows, Rows.as_list)
