"""The table of SciPy's functions. It holds names, so that no part of SciPy is imported for it.

An implementation may raise for any argument that it does not take. The call then goes to SciPy itself.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# By name, and then by module.
FUNCTIONS: dict[str, dict[str, Callable[..., Any]]] = {}


def implements(*paths: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for path in paths:
            module, _, name = f"scipy.{path}".rpartition(".")
            FUNCTIONS.setdefault(name, {})[module] = function
        return function

    return register


def is_in(module: str, name: str, value: Any) -> bool:
    return getattr(sys.modules.get(module), name, None) is value


def implementation_of(function: Any) -> Callable[..., Any] | None:
    name = getattr(function, "__name__", "")
    return next(
        (own for module, own in FUNCTIONS.get(name, {}).items() if is_in(module, name, function)), None
    )
