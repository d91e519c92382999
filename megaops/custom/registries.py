"""Where a primitive's implementation and gradient are found, if it has none of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from megaops.custom.opaque import check_callable

Factory = TypeVar("Factory", bound=Callable[..., Any])


class Registry:
    """Holds factories, each of which takes a primitive and returns a function."""

    def __init__(self) -> None:
        self._factories: dict[type | str, Callable[..., Any]] = {}

    def register(self, primitive: type | str) -> Callable[[Factory], Factory]:
        """A decorator. It serves a class and its subclasses, or every primitive with this name."""
        if not isinstance(primitive, (type, str)):
            raise TypeError(f"register takes a class of primitives or a name, not {type(primitive).__name__}")

        def add(factory: Factory) -> Factory:
            check_callable(factory, "a registered factory")
            self._factories[primitive] = factory
            return factory

        return add

    def find(self, primitive: Any) -> Callable[..., Any] | None:
        own, *inherited = type(primitive).__mro__
        return next(filter(None, map(self._factories.get, (own, primitive.name, *inherited))), None)


vm_impl_registry = Registry()
bprop_getters = Registry()
