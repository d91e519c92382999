"""Pickles hold the module that each class and function was in. This finds those modules that have moved."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from megaops import locks

_MOVED = {
    "megaops.files.loaded_function": "megaops.files.functions.loaded",
    "megaops.files.replay": "megaops.files.functions.replay",
    "megaops.files.stand_ins": "megaops.files.functions.user_types",
    "megaops.trace.decorators": "megaops.static.pickling",
    "megaops.trace.function_spec": "megaops.capture.function_spec",
    "megaops.trace.static_function": "megaops.static.function",
    "megaops.trace.tracing": "megaops.static.entry",
}


class _MovedModules:
    """A finder and loader, which Python asks only when it has found no file."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        with locks.loading:
            sys.modules[module.__name__] = importlib.import_module(_MOVED[module.__name__])


def install() -> None:
    sys.meta_path.append(_MovedModules())
