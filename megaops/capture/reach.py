"""What a library could get at from the arguments of a call, and whether it changed any of it."""

from __future__ import annotations

import collections
import functools
import gc
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from megaops._native import MISSING, Dispatcher
from megaops.python_ops.snapshot import contents_of, names_in
from megaops.trace.trees import slots_of

# Past this many objects the search stops. A library's object can lead to all of a process.
_MAX_OBJECTS = 20_000
_LEAVES = (str, bytes, int, float, complex, type(None), np.generic, np.dtype, np.ufunc, types.CodeType, range)


class Holder:
    """Something of the user's that holds values, and can be made to hold others."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def items(self) -> list[tuple[Any, Any]]:
        raise NotImplementedError

    def put(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def restore(self, items: list[tuple[Any, Any]]) -> None:
        before = dict(items)
        for key, value in self.items():
            if before.setdefault(key, MISSING) is value:
                del before[key]
        for key, value in before.items():
            self.put(key, value)


class Entries(Holder):
    """A dict or, with `names`, those of a module's variables that some code names."""

    def __init__(self, target: dict[Any, Any], names: Collection[str] | None = None) -> None:
        self.target, self._names = target, names
        self._base: Any = collections.OrderedDict if isinstance(target, collections.OrderedDict) else dict

    def items(self) -> list[tuple[Any, Any]]:
        if self._names is None:
            return list(self._base.items(self.target))
        return [(name, self.target[name]) for name in self._names if name in self.target]

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            self._base.__delitem__(self.target, key)
        else:
            self._base.__setitem__(self.target, key, value)


class Items(Holder):
    """A list, a deque or a set."""

    def items(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self._base().__iter__(self.target)))

    def _base(self) -> Any:
        return next(kind for kind in (list, collections.deque, set) if isinstance(self.target, kind))

    def put(self, key: Any, value: Any) -> None:
        self.restore([(position, value if position == key else item) for position, item in self.items()])

    def restore(self, items: list[tuple[Any, Any]]) -> None:
        base = self._base()
        base.clear(self.target)
        (set.update if base is set else base.extend)(self.target, [item for _, item in items])


class Attributes(Holder):
    """The slots of an object, the contents of a cell, or the variables of a class."""

    def items(self) -> list[tuple[Any, Any]]:
        target = self.target
        if type(target) is types.CellType:
            return [("cell_contents", value)] if (value := contents_of(target)) is not MISSING else []
        if isinstance(target, type):
            return [
                item for item in vars(target).items() if item[0] not in ("__slotnames__", "__annotations__")
            ]
        names = [name for name in slots_of(type(target)) if name != "__weakref__"]
        return [(name, value) for name in names if (value := getattr(target, name, MISSING)) is not MISSING]

    def put(self, key: Any, value: Any) -> None:
        base: Any = type if isinstance(self.target, type) else object
        base.__delattr__(self.target, key) if value is MISSING else base.__setattr__(self.target, key, value)


def holders_of(value: Any) -> list[Holder]:
    """For a container or an instance."""
    found: list[Holder] = []
    if isinstance(value, dict):
        found.append(Entries(value))
    elif isinstance(value, (list, collections.deque, set)):
        found.append(Items(value))
    if type(attributes := getattr(value, "__dict__", None)) is dict:
        found.append(Entries(attributes))
    if hasattr(type(value), "__slots__") and not isinstance(value, tuple):
        found.append(Attributes(value))
    return found


def _parts_of_generator(generator: Any) -> list[Any]:
    """On Python 3.10 it holds no function, but a frame, which leads to all of its globals."""
    if sys.version_info >= (3, 11):
        return gc.get_referents(generator)
    frame, code = generator.gi_frame, generator.gi_code
    cells = tuple(types.CellType() for _ in code.co_freevars)
    own = [x for x in gc.get_referents(frame) if x is not frame.f_globals and x is not frame.f_builtins]
    return [types.FunctionType(code, frame.f_globals, closure=cells), *own]


class Reach:
    """`names` has those that the user's code mentions. What lies inside `opaque` objects is the library's."""

    def __init__(
        self, roots: Iterable[Any], is_users: Callable[[Any], bool], opaque: Iterable[Any] = ()
    ) -> None:
        self._is_users, self._opaque = is_users, {id(value) for value in opaque}
        self.arrays: list[Any] = []
        self.users_arrays: list[Any] = []
        self.holders: list[Holder] = []
        self.names: set[str] = set()
        self.has_users_code = False
        self.objects: dict[int, Any] = {}
        self.modules: list[dict[str, Any]] = []
        self._pending = collections.deque((root, True) for root in roots)
        while self._pending and len(self.objects) < _MAX_OBJECTS:
            while self._pending and len(self.objects) < _MAX_OBJECTS:
                value, is_held_by_user = self._pending.popleft()
                if not issubclass(type(value), _LEAVES) and id(value) not in self.objects:
                    self.objects[id(value)] = value
                    self._visit(value, is_held_by_user and id(value) not in self._opaque)
            found = [space[name] for space in self.modules for name in self.names & space.keys()]
            self._follow(value for value in found if id(value) not in self.objects)
        self.holders += [Entries(namespace, self.names) for namespace in self.modules]

    def _follow(self, values: Iterable[Any], is_held_by_user: bool = True) -> None:
        self._pending.extend(
            (value, is_held_by_user) for value in values if not issubclass(type(value), _LEAVES)
        )

    def _hold(self, holders: Iterable[Holder]) -> None:
        for holder in holders:
            self.holders.append(holder)
            self._follow(value for _, value in holder.items())

    def _add_module(self, namespace: dict[str, Any]) -> None:
        if not any(namespace is known for known in self.modules):
            self.modules.append(namespace)

    def _visit(self, value: Any, is_held_by_user: bool) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            self.arrays.append(value)
            self.users_arrays += [value] * is_held_by_user
        if issubclass(kind, (types.FunctionType, type, types.ModuleType)):
            if self._is_users(value):
                self._visit_code(value)
        elif issubclass(kind, Dispatcher):
            self._follow([value._function, value._instance_ref and value._instance_ref()])
        elif kind is types.GeneratorType and value.gi_frame is not None:
            self.names |= names_in(value.gi_code)
            self._follow(_parts_of_generator(value), False)
        elif kind in (
            tuple,
            frozenset,
            types.MethodType,
            functools.partial,
            property,
            classmethod,
            staticmethod,
        ):
            self._follow(gc.get_referents(value), is_held_by_user)
        elif is_held_by_user and (
            kind.__module__ in ("builtins", "collections", "types") or self._is_users(kind)
        ):
            self._hold(holders_of(value))
            self._follow(
                [kind, *value] if issubclass(kind, tuple) else [kind, getattr(value, "__self__", None)]
            )
        else:
            self._follow(gc.get_referents(value), False)

    def _visit_code(self, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            self._add_module(vars(value))
        elif isinstance(value, type):
            self._hold([Attributes(value)])
            self._follow(value.__mro__[1:])
        else:
            self.has_users_code = True
            self.names |= names_in(value.__code__)
            self._add_module(getattr(value.__globals__, "real", value.__globals__))
            self._hold([Entries(vars(value)), *map(Attributes, value.__closure__ or ())])
            self._follow([value.__defaults__, value.__kwdefaults__])


class Checkpoint:
    """What some holders and arrays have in them now."""

    def __init__(self, holders: Iterable[Holder], arrays: Iterable[Any] = ()) -> None:
        self._held = [(holder, holder.items()) for holder in holders]
        self._arrays = [(array, np.array(array)) for array in arrays if array.flags.writeable]

    def changed_holders(self) -> list[Holder]:
        return [holder for holder, before in self._held if not _is_same(holder.items(), before)]

    def has_changed_arrays(self) -> bool:
        return any(np.asarray(array).tobytes() != copy.tobytes() for array, copy in self._arrays)

    def restore(self) -> None:
        for holder, before in self._held:
            if not _is_same(holder.items(), before):
                holder.restore(before)
        for array, copy in self._arrays:
            np.asarray(array)[...] = copy


def _is_same(now: list[tuple[Any, Any]], before: list[tuple[Any, Any]]) -> bool:
    return len(now) == len(before) and all(
        value is earlier and (key is old_key or key == old_key)
        for (key, value), (old_key, earlier) in zip(now, before, strict=True)
    )


def watch_for_changes(is_users: Callable[[Any], bool], built: Any) -> Callable[[], Callable[[], None] | None]:
    """For each later call that runs the user's code. Arrays are compared only while tracing."""
    receiver, args, kwargs = built
    checkpoint = Checkpoint(Reach([receiver, *args, *kwargs.values()], is_users).holders)
    return lambda: checkpoint.restore if checkpoint.changed_holders() else None
