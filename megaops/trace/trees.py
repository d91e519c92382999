"""Nested lists, tuples, named tuples, dicts and dataclasses, as arguments and results use them."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from megaops.python_versions import FROZEN_DICTS
from megaops.trace.opaque import is_opaque, is_stacked

Rebuild = Callable[[Sequence[Any]], Any]


def is_dataclass_instance(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def is_made_of_attributes(kind: Any) -> bool:
    return kind.__new__ in (object.__new__, types.SimpleNamespace.__new__)


def slots_of(kind: type) -> list[str]:
    members = [item for base in kind.__mro__ for item in vars(base).items()]
    return [
        name for name, member in members if type(member) is types.MemberDescriptorType and name != "__dict__"
    ]


def with_attributes(kind: Any, names: Sequence[str], values: Sequence[Any]) -> Any:
    """An instance that `__init__` and `__post_init__` do not run on a second time."""
    instance = kind.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance


def branches(value: Any) -> tuple[Sequence[Any], Sequence[Any], Rebuild] | None:
    """The keys and children of a container, and how to make another like it. None for a leaf."""
    if is_opaque(value) or is_stacked(value):
        return None
    kind = value.__class__
    if issubclass(kind, (list, tuple)):
        rebuild = getattr(kind, "_make", tuple if issubclass(kind, tuple) else list)
        return getattr(kind, "_fields", range(len(value))), list(value), rebuild
    if issubclass(kind, dict) or kind in FROZEN_DICTS:
        keys, make = tuple(value), kind if kind in (collections.OrderedDict, *FROZEN_DICTS) else dict
        return keys, list(value.values()), lambda children: make(zip(keys, children, strict=True))
    if is_dataclass_instance(value):
        import dataclasses

        fields = [field.name for field in dataclasses.fields(kind)]
        return attribute_branches(value, fields)
    return None


def attribute_branches(value: Any, declared: Sequence[str]) -> tuple[Sequence[Any], Sequence[Any], Rebuild]:
    """As `branches`, for an object: those `declared` attributes that it has, and then all in its dict."""
    names = [
        name for name in dict.fromkeys([*declared, *getattr(value, "__dict__", ())]) if hasattr(value, name)
    ]
    children = [getattr(value, name) for name in names]
    return names, children, functools.partial(with_attributes, value.__class__, names)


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
