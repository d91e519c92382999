"""Makes megaops's threads known to threadpoolctl, if and when the program imports that."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from megaops import _native
from megaops._version import __version__

_NAME = "threadpoolctl"


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # before version 3.2
        return

    class Controller(threadpoolctl.LibController):
        user_api = internal_api = "megaops"
        filename_prefixes, check_symbols = ("_native",), ("megaops_has_threads",)

        def get_num_threads(self) -> int:
            return _native.get_threads()

        def set_num_threads(self, num_threads: int) -> None:
            _native.set_threads(min(max(num_threads, 1), _native.MAX_THREADS))

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)


class _ImportWatcher:
    """A finder that lets the others find the module, and a loader that lets its own load it."""

    _is_asking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != _NAME or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None:
            self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


def install() -> None:
    if sys.modules.get(_NAME) is not None:
        _register(sys.modules[_NAME])
    else:
        sys.meta_path.insert(0, _ImportWatcher())
