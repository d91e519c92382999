"""Tells the user's code, which is traced through, from installed libraries, which are called."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any

from megaops.trace.refusals import is_installed

_NEVER_THE_USERS = frozenset({"numpy", "scipy", "megaops", "builtins"})
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def is_written_in_python(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


class Ownership:
    """The package of the static function is the user's even if it is installed, as are `traced_packages`."""

    def __init__(self, function: Any, traced_packages: frozenset[str] = frozenset()) -> None:
        while isinstance(function, functools.partial):
            function = function.func
        self._packages = {
            str(getattr(function, "__module__", "")).partition(".")[0],
            "__main__",
            *traced_packages,
        }

    def is_users(self, value: Any) -> bool:
        """For a function, a class or a module. A library's wrapper of a user's function counts too."""
        if isinstance(value, types.FunctionType):
            wrapped = getattr(value, "__wrapped__", None)
            return self.is_users_namespace(value.__globals__) or self.is_users(wrapped)
        if isinstance(value, type):
            module = sys.modules.get(value.__module__)
            return is_written_in_python(value) and (module is None or self.is_users(module))
        return isinstance(value, types.ModuleType) and self.is_users_namespace(vars(value))

    def is_users_namespace(self, namespace: dict[str, Any]) -> bool:
        name, path = str(namespace.get("__name__")), namespace.get("__file__")
        package = name.partition(".")[0]
        if package in _NEVER_THE_USERS or name in sys.builtin_module_names:
            return False
        if package in self._packages or not isinstance(path, str):
            return True
        return not is_installed(path)
