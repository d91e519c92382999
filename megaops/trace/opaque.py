"""The mark of a stand-in for an object that megaops does not look inside, such as a library's."""

from __future__ import annotations

from typing import Any


class Opaque:
    """Whatever is done to one is a call that the graph makes on the real object."""

    __slots__ = ()


def is_opaque(value: Any) -> bool:
    return issubclass(type(value), Opaque)
