"""Nested lists, tuples, named tuples, dicts and dataclasses, as arguments and results use them."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Rebuild = Callable[[Sequence[Any]], Any]


def is_dataclass_instance(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def with_attributes(kind: Any, names: Sequence[str], values: Sequence[Any]) -> Any:
    """An instance that `__init__` and `__post_init__` do not run on a second time."""
    instance = kind.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance


def branches(value: Any) -> tuple[Sequence[Any], Sequence[Any], Rebuild] | None:
    """The keys and children of a container, and how to make another like it. None for a leaf."""
    kind = value.__class__
    if issubclass(kind, (list, tuple)):
        rebuild = getattr(
            kind, "_make", kind if kind in (list, tuple) else tuple if issubclass(kind, tuple) else list
        )
        return getattr(kind, "_fields", range(len(value))), list(value), rebuild
    if issubclass(kind, dict):
        keys, make = tuple(value), kind if kind is collections.OrderedDict else dict
        return keys, list(value.values()), lambda children: make(zip(keys, children, strict=True))
    if is_dataclass_instance(value):
        import dataclasses

        fields = [field.name for field in dataclasses.fields(kind)]
        names = [
            name for name in dict.fromkeys([*fields, *getattr(value, "__dict__", ())]) if hasattr(value, name)
        ]
        return (
            names,
            [getattr(value, name) for name in names],
            functools.partial(with_attributes, kind, names),
        )
    return None


def leaves_with_paths(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    found = branches(value)
    if found is None:
        yield path, value
    else:
        for key, child in zip(found[0], found[1], strict=True):
            yield from leaves_with_paths(child, (*path, key))


def leaves(value: Any) -> list[Any]:
    return [leaf for _, leaf in leaves_with_paths(value)]


def map_with_paths(
    function: Callable[[tuple[Any, ...], Any], Any], value: Any, path: tuple[Any, ...] = ()
) -> Any:
    found = branches(value)
    if found is None:
        return function(path, value)
    keys, children, rebuild = found
    return rebuild(
        [map_with_paths(function, child, (*path, key)) for key, child in zip(keys, children, strict=True)]
    )


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    return map_with_paths(lambda _, leaf: function(leaf), value)
