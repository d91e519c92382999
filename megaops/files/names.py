"""Finds the names under which ufuncs, classes and functions can be found again, and finds them."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from megaops.files.errors import FormatError, damaged, typed, unknown
from megaops.static.pickling import published_as

_UFUNC_MODULES = ("numpy", "scipy.special")


def ufunc_name(ufunc: np.ufunc) -> list[str] | None:
    for module in _UFUNC_MODULES:
        members = getattr(sys.modules.get(module), "__dict__", {})
        if members.get(ufunc.__name__) is ufunc:
            return [module, ufunc.__name__]
        # A copy, since another thread may import a submodule meanwhile.
        if aliases := [name for name, x in members.copy().items() if x is ufunc and name[0] != "_"]:
            return [module, min(aliases)]
    return None


def find_ufunc(module: Any, name: Any) -> np.ufunc:
    if module not in _UFUNC_MODULES:
        raise damaged(f"a ufunc must be from {' or '.join(_UFUNC_MODULES)}, not {module!r}")
    try:
        # getattr could import a submodule.
        found = vars(importlib.import_module(module)).get(typed(name, str, "a ufunc's name"))
    except ImportError as error:
        raise ImportError(f"the file uses {module}.{name}, so it needs SciPy") from error
    if not isinstance(found, np.ufunc):
        raise unknown("ufunc", f"{module}.{name}")
    return found


def named_like(value: Any) -> tuple[list[str], Any]:
    """The module and name that a class or function gives for itself, and what is found there."""
    module = str(getattr(value, "__module__", ""))
    qualname = str(getattr(value, "__qualname__", type(value).__name__))
    return [module, qualname], published_as(module, qualname)


def importable_name(value: Any) -> list[str]:
    name, found = named_like(value)
    if found is not value:
        raise TypeError(
            f"{'.'.join(name)} cannot be found again by its name; use a class or function that is defined at "
            "the top level of a module"
        )
    return name


def find_by_import(module: Any, qualname: Any, allowed: bool) -> Any:
    name = f"{typed(module, str, 'a module')}.{typed(qualname, str, 'a name')}"
    if not allowed:
        raise needs_import(name)
    importlib.import_module(module)
    if (found := published_as(module, qualname)) is None:
        raise ImportError(f"the file needs {name}, which is not in that module", name=module)
    return found


def needs_import(name: str) -> FormatError:
    return FormatError(
        f"the file needs the Python code {name!r}; if you trust the file, load it with allow_import=True"
    )
