"""`in_axes` and `out_axes`: an int or None, or these nested as the top of the values is."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from megaops.capture.control.rows import Rows
from megaops.trace.refusals import refusal
from megaops.trace.trees import branches, map_leaves


class Axes:
    """It compares by value, so that `vmap` can remember what it has made."""

    def __init__(self, name: str, tree: Any) -> None:
        try:
            self.name, self.tree = name, map_leaves(lambda n: n if n is None else operator.index(n), tree)
        except TypeError:
            raise TypeError(f"{name} must be an int, None, or a nesting of those, not {tree!r}") from None

    def __eq__(self, other: object) -> bool:
        return type(other) is Axes and (self.name, repr(self.tree)) == (other.name, repr(other.tree))

    def __hash__(self) -> int:
        return hash(repr(self.tree))


def axes_of_leaves(name: str, axes: Any, value: Any, label: str) -> Iterator[tuple[str, Any, int | None]]:
    """Each leaf of the value, with what to call it and its axis."""
    if type(value) is Rows:
        if branches(axes) is not None:
            raise refusal(f"{name} must have one axis for {label}, a list that a compiled loop adds to")
        yield from axes_of_leaves(name, axes if axes is None or axes < 0 else axes + 1, value.item, label)
        return
    wanted = branches(axes)
    if wanted is None:
        keys, children, _ = branches(value) or (None, (), None)
        if keys is None:
            yield label, value, axes
        for key, child in zip(keys or (), children, strict=True):
            yield from axes_of_leaves(name, axes, child, f"{label}[{key!r}]")
        return
    found = branches(value)
    is_by_position = (
        found is not None and isinstance(axes, (tuple, list)) and isinstance(value, (tuple, list))
    )
    if found is None or (len(found[0]) != len(wanted[0]) if is_by_position else {*found[0]} != {*wanted[0]}):
        came = f"a {value.__class__.__name__}" + (f" with {[*found[0]]}" if found else "")
        raise ValueError(f"{name} has {axes!r} for {label}, which is {came}")
    by_key = dict(zip(found[0] if is_by_position else wanted[0], wanted[1], strict=True))
    for key, child in zip(found[0], found[1], strict=True):
        yield from axes_of_leaves(name, by_key[key], child, f"{label}[{key!r}]")
