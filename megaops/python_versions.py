"""What only some Pythons have. The differences in their bytecode are in `capture/bytecode.py`."""

from __future__ import annotations

import builtins
import inspect
import sys
import types
from typing import Any

# The tracer reads bytecode, which changes with each release.
NEWEST_KNOWN = (3, 15)
# Each is empty before 3.15.
FROZEN_DICTS: tuple[Any, ...] = (builtins.frozendict,) if sys.version_info >= (3, 15) else ()  # type: ignore[attr-defined]
_LAZY_IMPORTS: tuple[Any, ...] = (types.LazyImportType,) if sys.version_info >= (3, 15) else ()  # type: ignore[attr-defined]


def signature_of(function: Any, follow_wrapped: bool = True) -> inspect.Signature:
    """An annotation may name what is imported only for a type checker."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=annotationlib.Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def read_global(namespace: dict[str, Any], name: str, default: Any) -> Any:
    """As the interpreter does, this carries out a lazy import."""
    value = namespace.get(name, default)
    if type(value) in _LAZY_IMPORTS:
        value = namespace[name] = value.resolve()
    return value
