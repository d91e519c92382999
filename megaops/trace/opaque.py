"""The marks of the stand-ins that are not arrays, but that NumPy may make an array of."""

from __future__ import annotations

from typing import Any


class Opaque:
    """Whatever is done to one is a call that the graph makes on the real object."""

    __slots__ = ()


def is_opaque(value: Any) -> bool:
    return issubclass(type(value), Opaque)


class Stacked:
    """A list whose length only a run can tell, unless it `is_plain`. `as_array()` gives its items as one."""

    __slots__ = ()


def is_stacked(value: Any) -> bool:
    return issubclass(type(value), Stacked) and not value.is_plain
