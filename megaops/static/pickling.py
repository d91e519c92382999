"""Pickling for an object that has taken the name of the function which it wraps."""

from __future__ import annotations

import functools
import sys
from typing import Any, SupportsIndex


def published_as(module: str, qualname: str) -> Any:
    """What an imported module has under a name."""
    published: Any = sys.modules.get(module)
    for part in qualname.split("."):
        published = getattr(published, part, None)
    return published


class Decorator:
    """pickle stores it by name. cloudpickle stores its attributes where another process could not import it.

    They make that choice only for functions, so a function named below this one carries the attributes.
    """

    __wrapped__: Any

    def _name_of_wrapped(self) -> tuple[str, str]:
        return getattr(self.__wrapped__, "__module__", ""), getattr(self.__wrapped__, "__qualname__", "")

    def _function_named(self, name: str) -> Any:
        def function() -> None: ...

        function.__module__, qualname = self._name_of_wrapped()
        function.__qualname__ = f"{qualname}.{name}"
        return function

    @functools.cached_property
    def _marker(self) -> Any:
        """It tells which choice was made. Unlike the carrier, it cannot lead back to this object."""
        return self._function_named("_marker")

    @functools.cached_property
    def _carrier(self) -> Any:
        return self._function_named("_carrier")

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        name = self._name_of_wrapped()
        attributes = {key: value for key, value in vars(self).items() if key not in ("_marker", "_carrier")}
        if "_made_in" in attributes:
            attributes["_made_in"] = None
        if published_as(*name) is not self:
            return _find, (type(self), None, None), attributes
        self._carrier.attributes = attributes
        return _find, (type(self), name, self._marker), self._carrier

    def __setstate__(self, state: Any) -> None:
        if type(state) is dict:
            vars(self).update(state)
        elif vars(self).get("_carrier") is not state:
            vars(self).update(state.attributes)


def _find(kind: type, name: tuple[str, str] | None, marker: Any) -> Any:
    published = name and published_as(*name)
    return (
        published
        if isinstance(published, Decorator) and published._marker is marker
        else object.__new__(kind)
    )
