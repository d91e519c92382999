"""Nested values as differentiation sees them: some leaves hold floats, and the rest take no part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from megaops.capture.control.rows import Rows
from megaops.core import Shape, unify
from megaops.core.node import DType
from megaops.graph.arrays import WEAK_TYPES, as_array
from megaops.graph.lazy import is_dask_array, outline_of
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced, cast, is_python_number, lengths_of, lift, variable_of, wrap
from megaops.trace.trees import branches, leaves, map_leaves


def is_numeric(value: Any) -> bool:
    return type(value) is Traced or isinstance(value, (np.ndarray, np.number, np.bool_, *WEAK_TYPES))


# A subclass of `ndarray` that has no more than these of its own computes as an array does.
_NEUTRAL = {"__new__", "__init__", "__array_finalize__", "__repr__", "__str__", "__reduce__", "__setstate__"}


def plain_array_of(leaf: Any, label: str) -> Traced:
    """The array of a library's object, which the function gets in its place."""
    kind = leaf.__class__
    if issubclass(kind, np.ndarray):
        own = {name for base in kind.__mro__ if not issubclass(np.ndarray, base) for name in vars(base)}
        if any(callable(getattr(np.ndarray, name, None)) for name in own - _NEUTRAL):
            raise TypeError(
                f"{label} is a {kind.__name__}, which would lose its own meaning here; "
                "pass plain arrays, and make it from those inside the function"
            )
    return lift(leaf)


class LeafType(NamedTuple):
    shape: Shape
    dtype: DType
    weak: bool


def type_of(leaf: Any) -> LeafType | None:
    """For an array or a number, traced or real."""
    if type(leaf) is Traced:
        return LeafType(lengths_of(leaf), leaf.dtype, is_python_number(leaf))
    if not is_numeric(leaf) and not is_dask_array(leaf):
        return None
    array = as_array(outline_of(leaf))
    return LeafType(array.shape, array.dtype.newbyteorder("="), is_python_number(leaf))


def holds_floats(leaf: Any) -> bool:
    found = type_of(leaf)
    return found is not None and found.dtype.kind in "fc"


def float_leaves(tree: Any) -> list[Traced]:
    """The leaves that hold floats, as they are now: later writes do not reach them."""
    return [wrap(variable_of(leaf)) for leaf in leaves(tree) if holds_floats(leaf)]


def refill(tree: Any, values: Iterable[Any]) -> Any:
    """A tree like `tree` with these leaves."""
    remaining, recorder = iter(values), active_recorder()

    def rebuilt(node: Any) -> Any:
        found = branches(node)
        if found is None:
            return next(remaining)
        made = found[2]([rebuilt(child) for child in found[1]])
        # Its methods must be traced as those of any other object are, or what they read would go stale.
        return made if recorder is None else recorder.environment.wrap_new_object(made)

    return rebuilt(tree)


class Nesting:
    """How a value is nested, and the types of its floating-point leaves. It holds none of the contents."""

    def __init__(self, value: Any) -> None:
        self.types = [type_of(leaf) if holds_floats(leaf) else None for leaf in leaves(value)]
        self._skeleton = map_leaves(lambda _: None, value)

    def fill(self, values: Iterable[Any]) -> Any:
        """Nests a value for each floating-point leaf. The other leaves are None."""
        remaining = iter(values)
        return refill(self._skeleton, (wanted and next(remaining) for wanted in self.types))

    def flatten(self, given: Any, name: str) -> list[Any]:
        """The reverse of `fill`, with checks. None may stand for any part, and means zeros."""
        found = zip(_leaves_like(given, self._skeleton, name), self.types, strict=True)
        return [_checked(leaf, wanted, label) for (label, leaf), wanted in found if wanted is not None]


def _leaves_like(given: Any, skeleton: Any, name: str) -> Iterator[tuple[str, Any]]:
    wanted = branches(skeleton)
    if wanted is None:
        yield name, given
        return
    if type(skeleton) is Rows and isinstance(given, (list, tuple)):
        given = Rows.of(given)
    found = (wanted[0], [None] * len(wanted[0])) if given is None else branches(given)
    if found is None or set(found[0]) != set(wanted[0]):
        came = f"a {given.__class__.__name__}" + (f" with {list(found[0])}" if found else "")
        raise TypeError(f"{name} must be a {type(skeleton).__name__} with {list(wanted[0])}, not {came}")
    children = dict(zip(found[0], found[1], strict=True))
    for key, child in zip(wanted[0], wanted[1], strict=True):
        yield from _leaves_like(children[key], child, f"{name}[{key!r}]")


def _checked(leaf: Any, wanted: LeafType, name: str) -> Any:
    if leaf is None:
        return None
    found = type_of(leaf)
    if found is None:
        raise TypeError(f"{name} must be an array or a number, not {leaf.__class__.__name__}")
    if unify(found.shape, wanted.shape) is None:
        raise ValueError(f"{name} must have shape {wanted.shape}, not {found.shape}")
    loses_a_part = found.dtype.kind == "c" != wanted.dtype.kind
    if found.dtype != wanted.dtype and (loses_a_part or not (found.weak or wanted.weak)):
        raise TypeError(f"{name} must be {wanted.dtype}, not {found.dtype}")
    if is_dask_array(leaf):
        return leaf.astype(wanted.dtype)
    return cast(leaf, wanted.dtype) if type(leaf) is Traced else np.asarray(leaf, wanted.dtype)
