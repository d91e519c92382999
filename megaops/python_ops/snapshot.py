"""Notices when something has changed that the user's function read while an op was being declared.

These functions run on the real objects, since they may keep notes on them, so the tracer's guards do not see
what they read.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from megaops._native import MISSING
from megaops._opdef import log_reads

_MAX_DEPTH = 6
_SMALL_BYTES = 512
_BY_VALUE = (int, float, complex, str, bytes, np.generic)
CODE_TYPES = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)


class _Same:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Same and other.value is self.value


def _state_of(value: Any, contents: bool, depth: int = 0) -> Any:
    """Something that compares equal for as long as `value` stays as it is."""
    if isinstance(value, _BY_VALUE):
        return type(value), repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, (contents or value.nbytes <= _SMALL_BYTES) and value.tobytes()
    if isinstance(value, types.MethodType):
        return value.__func__
    if depth < _MAX_DEPTH and not isinstance(value, CODE_TYPES):
        if isinstance(value, (list, tuple, set, frozenset, dict)):
            # Copied first, since a callback on another thread may add to it.
            items = list(value.items() if isinstance(value, dict) else value)
            return [_state_of(item, contents, depth + 1) for item in items]
        if isinstance(attributes := getattr(value, "__dict__", None), dict) and not callable(value):
            return _Same(value), _state_of(attributes, contents, depth + 1)
    return _Same(value)


def _is_flat(value: Any) -> bool:
    """Whether it cannot change in place."""
    if isinstance(value, tuple):
        return all(map(_is_flat, value))
    return value is None or isinstance(value, (*_BY_VALUE, np.dtype, enum.Enum))


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> frozenset[str]:
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*inner)


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class Snapshot:
    """With `contents`, the elements of large arrays count too, and so do globals and closure variables."""

    def __init__(self) -> None:
        self._readers: list[Callable[[], Any]] = []
        self._flat: list[tuple[Callable[[], Any], Any]] = []
        self._deep: list[tuple[Callable[[], Any], Any]] = []
        self._contents = False

    def __bool__(self) -> bool:
        return bool(self._flat or self._deep)

    @contextlib.contextmanager
    def attributes_of_ops(self, originals: Mapping[int, Any] = types.MappingProxyType({})) -> Iterator[None]:
        """`originals` has, by the id of a copy, the op to watch in its place."""
        log: list[Any] = []
        outer = log_reads(log)
        try:
            yield
        finally:
            log_reads(outer)
        for op, name in {(id(op), name): (op, name) for op, name in log}.values():
            self.add(functools.partial(getattr, originals.get(id(op), op), name, MISSING))

    def add(self, read: Callable[[], Any]) -> None:
        self._readers.append(read)

    def start(self, contents: bool) -> None:
        """Takes things as they are now."""
        self._contents, followed = contents, set()
        for read in self._readers:
            value = read()
            function = getattr(value, "__func__", value)
            if isinstance(function, types.FunctionType) and contents and function not in followed:
                followed.add(function)
                self._follow(function)
            if _is_flat(value) or value is MISSING or isinstance(value, types.FunctionType):
                self._flat.append((read, value))
            elif not isinstance(value, (*CODE_TYPES, types.MethodType)):
                self._deep.append((read, _state_of(value, contents)))

    def _follow(self, function: types.FunctionType) -> None:
        namespace = function.__globals__
        if str(namespace.get("__name__")).partition(".")[0] in ("megaops", "numpy", "scipy"):
            return
        names = names_in(function.__code__)
        readers = [functools.partial(namespace.get, name, MISSING) for name in names if name in namespace]
        readers += [functools.partial(contents_of, cell) for cell in function.__closure__ or ()]
        for read in readers:
            self.add(read)
            # A class or a module may hold settings. Its functions could lead through all of a library.
            if isinstance(owner := read(), (type, types.ModuleType)):
                for name in names.intersection(dir(owner) if isinstance(owner, type) else [*vars(owner)]):
                    if not callable(getattr(owner, name, None)):
                        self.add(functools.partial(getattr, owner, name, MISSING))

    def holds(self) -> bool:
        for read, value in self._flat:
            if read() is not value:
                return False
        return all(_state_of(read(), self._contents) == state for read, state in self._deep)


def same_values(a: Any, b: Any) -> bool:
    return bool(_state_of(a, True) == _state_of(b, True))


class Derived:
    """What the user's code gave when it was run. It runs again only if something that it read changes."""

    snapshot: Snapshot

    def derive_again(self) -> Derived | None:
        """A fresh one, or None if that differs from this one."""
        raise NotImplementedError

    def still_holds(self) -> bool:
        if self.snapshot.holds():
            return True
        try:
            now = self.derive_again()
        except Exception:
            return False  # tracing again will raise it in its place
        if now is not None:
            self.snapshot = now.snapshot
        return now is not None
