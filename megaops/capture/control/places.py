"""Finds what a region changes besides arrays: variables, attributes, items and the lengths of growing lists.

Each is a *place*. The state that the region can reach is noted before it, and compared after it.
"""

from __future__ import annotations

import collections
import functools
import gc
import types
import weakref
import zlib
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from megaops._native import MISSING
from megaops.capture.calls.foreign import ForeignHandler
from megaops.capture.control.forms import (
    EMPTY,
    UNBOUND,
    Form,
    Marker,
    MaybeBound,
    impossible,
    leaf_form,
    optional_form,
)
from megaops.capture.control.lists import GrowingList
from megaops.capture.control.sites import Loops
from megaops.capture.copied_containers import Copied, is_copied
from megaops.capture.functions import Globals
from megaops.capture.handlers import OutsideHandler
from megaops.capture.logged_containers import LOGGED_TYPES, LoggedList, is_logged
from megaops.capture.proxies import handler_of, is_proxy
from megaops.capture.reach import Attributes, Entries, Holder, holders_of
from megaops.capture.values import is_immutable
from megaops.trace.array import Traced, known_array, variable_of
from megaops.trace.refusals import refusal
from megaops.trace.regions import Region
from megaops.trace.restarts import Switch
from megaops.trace.trees import attribute_branches, branches, is_made_of_attributes, slots_of

if TYPE_CHECKING:
    from megaops.capture.captures import Captures

_ATOMS = (
    Traced,
    Marker,
    str,
    bytes,
    int,
    float,
    complex,
    type(None),
    np.generic,
    types.ModuleType,
    range,
)
_WRAPPERS = (
    tuple,
    frozenset,
    slice,
    types.MethodType,
    types.BuiltinMethodType,
    types.MethodWrapperType,
    types.MappingProxyType,
    *map(type, ({}.keys(), {}.values(), {}.items())),
    functools.partial,
    classmethod,
    staticmethod,
    property,
)


class Place(NamedTuple):
    """`owner` is the id of what holds it, or None for a variable of the frame."""

    owner: int | None
    key: Hashable


class _Assigned(Holder):
    """The attributes of an outside object."""

    def items(self) -> list[tuple[Any, Any]]:
        self.target.collect()
        return list(self.target.assigned.items())

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING or self.target.read.get(key, MISSING) is value:
            self.target.assigned.pop(key, None)
        else:
            self.target.assigned[key] = value

    def unassigned(self, name: str) -> Any:
        handler = self.target
        if name not in handler.read:
            handler.read[name] = handler.captures.attribute(handler.source, name)
        return handler.read[name]


class _Stacks(Holder):
    def items(self) -> list[tuple[Any, Any]]:
        return [("items", self.target.stacks)]

    def put(self, key: Any, value: Any) -> None:
        self.target.stacks = value


class Places:
    """`variables` are those that the statement assigns, and `roots` what it reads.

    With `is_local`, outside state does not count.
    """

    def __init__(
        self, captures: Captures, variables: dict[str, Any], roots: Iterable[Any], is_local: bool = False
    ) -> None:
        self._captures, self.variables, self._is_local = captures, dict(variables), is_local
        self._holders: dict[int, tuple[Holder, dict[Any, Any]]] = {}
        self._seen: dict[int, Any] = {}
        self._checksums: list[tuple[Any, int]] = []
        self._logs: dict[int, tuple[Any, int]] = {}
        self._note_outside_state(is_late=False)
        self._visit([*roots, *variables.values()])

    def _hold(self, holder: Holder, items: Iterable[tuple[Any, Any]] | None = None) -> list[Any]:
        before = dict(holder.items() if items is None else items)
        self._holders[id(holder.target)] = holder, before
        return [*before, *before.values()] if isinstance(holder, Entries) else [*before.values()]

    def _note_outside_state(self, is_late: bool) -> None:
        """What is first reached inside the region was then as the function found it."""
        if self._is_local:
            return
        found = []
        for handler in self._captures.handlers:
            if id(handler) not in self._holders:
                found += self._hold(_Assigned(handler), () if is_late else None)
        for _, made in self._captures.containers:
            if id(made) in self._seen:
                continue
            self._seen[id(made)] = made
            if is_copied(made):
                members, half = made._members, len(made._members) // 2
                first = (
                    zip(members, members[half:], strict=False)
                    if isinstance(made, dict)
                    else enumerate(members)
                )
                found += self._hold(holders_of(made)[0], first if is_late else None)
            elif type(made) is LoggedList:
                self._hold(_Stacks(made._added), [("items", EMPTY)] if is_late else None)
            elif is_logged(made):
                self._logs[id(made)] = made, 0 if is_late else len(made._log)
                found += [] if is_late else made._log
        self._visit(found)

    def _visit(self, pending: list[Any]) -> None:
        while pending:
            value = pending.pop()
            if type(value) is MaybeBound:
                pending.append(value.value)
            elif not issubclass(type(value), _ATOMS) and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._parts_of(value)

    def _parts_of(self, value: Any) -> list[Any]:
        kind = type(value)
        if is_proxy(value):
            if isinstance(handler := handler_of(value), (OutsideHandler, ForeignHandler)):
                return []
            handler.collect()
            return [handler.value]
        if kind is GrowingList:
            self._hold(_Stacks(value))
            return [value.first]
        if kind is types.FunctionType and type(value.__globals__) is Globals:
            defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            return [*(value.__closure__ or ()), *defaults, vars(value)]
        if issubclass(kind, type):
            # Changes to a class from outside go through its stand-in.
            is_local = "<locals>" in value.__qualname__ and self._captures.is_users(value)
            return [*self._hold(Attributes(value)), *value.__bases__] if is_local else []
        if kind is types.CellType:
            return self._hold(Attributes(value))
        if kind is weakref.ref:
            return [value()]
        if issubclass(kind, _WRAPPERS):
            return gc.get_referents(value)
        if callable(value) and not self._captures.is_users(kind):
            inner = getattr(value, "__dict__", {}).get("__wrapped__")  # as in `grad(f)` or `lru_cache(0)(f)`
            return [inner] if _leads_to_traced_code(inner) else []
        factory = value.default_factory if issubclass(kind, collections.defaultdict) else None
        if issubclass(kind, Copied):
            return [factory, *self._hold(holders_of(value)[0])]
        if issubclass(kind, (np.ndarray, bytearray)):
            self._checksums.append((value, _checksum(value)))
        elif hasattr(kind, "__next__"):
            raise refusal(
                "an iterator cannot be used inside a compiled loop or branch; index a list or an array"
            )
        elif kind.__module__ in ("builtins", "collections", "types") or self._captures.is_users(kind):
            return [kind, factory, *(part for holder in holders_of(value) for part in self._hold(holder))]
        return []

    def among_copies(self, values: Iterable[Any]) -> Places:
        """For the containers in these values that stand for ones from before the region."""
        copies = Places(self._captures, {}, (), is_local=True)
        copies._seen = dict(self._seen)
        copies._visit([*values])
        return copies

    # Afterwards

    def before(self, place: Place) -> Any:
        if place.owner is None:
            return self.variables[place.key]  # type: ignore[index]
        holder, items = self._holders[place.owner]
        value = items.get(place.key, MISSING)
        if value is MISSING and isinstance(holder, _Assigned):
            value = holder.unassigned(place.key)  # type: ignore[arg-type]
        return UNBOUND if value is MISSING else value

    def name_of(self, place: Place) -> str:
        if place.owner is None:
            return "the result" if str(place.key).startswith(".") else f"`{place.key}`"
        if type(self._holders[place.owner][0].target) is types.CellType:
            return "a variable of an enclosing function"
        is_attribute = isinstance(self._holders[place.owner][0], (_Assigned, Attributes))
        return f"the {'attribute' if is_attribute else 'item'} {place.key!r}"

    def put(self, place: Place, value: Any) -> None:
        assert place.owner is not None
        holder = self._holders[place.owner][0]
        if value is not UNBOUND or any(key == place.key for key, _ in holder.items()):
            holder.put(place.key, MISSING if value is UNBOUND else value)

    def take_back(self, variables: dict[str, Any]) -> dict[Place, Any]:
        """Puts all but the `variables` back as they were, and gives what has changed."""
        self._note_outside_state(is_late=True)
        if any(_checksum(array) != checksum for array, checksum in self._checksums):
            raise refusal("a compiled loop or branch cannot write to an array of a library's; copy it first")
        for made, length in self._logs.values():
            if len(made._log) != length:
                made._read_whole()
        changes = {
            Place(None, name): value for name, value in variables.items() if value is not self.variables[name]
        }
        for owner, (holder, before) in self._holders.items():
            now = dict(holder.items())
            if len(now) != len(before) and not isinstance(holder, (Entries, Attributes, _Assigned)):
                self._refuse_growth(holder.target)
            for key in {**before, **now}:
                if (value := now.get(key, MISSING)) is not before.get(key, MISSING):
                    if isinstance(holder.target, set):
                        self._refuse_growth(holder.target)
                    if value is MISSING and isinstance(holder, _Assigned):
                        value = holder.unassigned(key)
                    changes[Place(owner, key)] = UNBOUND if value is MISSING else value
        for place in changes:
            if place.owner is not None:
                self.put(place, self.before(place))
        return changes

    def _refuse_growth(self, container: Any) -> None:
        recorder = self._captures.recorder
        strategy, made = recorder.strategy, recorder.state(Loops).lists.get(id(container))
        if made is not None:
            raise Switch(growing_lists=strategy.growing_lists | {made[1]})
        if is_copied(container) and LOGGED_TYPES.get(container.__class__) is LoggedList:
            if container._source.name not in strategy.logged:
                raise Switch(logged=strategy.logged | {container._source.name})
        raise refusal(
            f"this changes a {container.__class__.__name__} in a way that a compiled loop, a branch or vmap "
            "cannot; the first two can append to a list"
        )

    # Forms

    def _branches(self, value: Any) -> Any:
        if type(value) is slice:
            return range(3), (value.start, value.stop, value.step), lambda parts: slice(*parts)
        kind, real = value.__class__, handler_of(value).value if is_proxy(value) else value
        if is_copied(value) or is_logged(value) or type(value) is GrowingList:
            return None
        if is_proxy(value) and isinstance(handler_of(value), (OutsideHandler, ForeignHandler)):
            return None
        if issubclass(kind, (dict, list)) and kind not in (dict, list, collections.OrderedDict):
            return None
        found = branches(real)
        if found is None and (
            kind is types.SimpleNamespace or (self._captures.is_users(kind) and is_made_of_attributes(kind))
        ):
            found = attribute_branches(real, slots_of(kind))
        if found is not None and is_proxy(value):
            return *found[:2], lambda parts: self._captures.wrap_new_object(found[2](parts))
        return found

    def children_of(self, value: Any) -> Sequence[Any]:
        return self._branches(value)[1]

    def form_of(self, value: Any, region: Region | None, may_rebuild: bool = False) -> Form:
        """For a value at the end of the `region`.

        With `may_rebuild`, a list from before may give way to a copy.
        """
        return self._form_of(value, region, may_rebuild, set())

    def _form_of(self, value: Any, region: Region | None, may_rebuild: bool, met: set[int]) -> Form:
        kind = type(value)
        if kind is Marker:
            return Form(value)
        if kind is MaybeBound:
            return optional_form(
                *(self._form_of(x, region, may_rebuild, met) for x in (value.is_bound, value.value))
            )
        is_old = region is None or id(value) in self._seen
        if (
            leaf := leaf_form(value, _is_valid_outside(value, region) if kind is Traced else is_old)
        ) is not None:
            return leaf
        name, found = "None" if value is None else f"a {value.__class__.__name__}", self._branches(value)
        is_mutable = not issubclass(value.__class__, (tuple, slice))
        if found is None or (is_old and is_mutable and not may_rebuild):
            is_outside = is_old or self._is_from_outside(value)
            return Form(value, name=name) if is_outside else impossible(f"it is {name} that is made inside")
        if is_mutable and id(value) in met:
            return impossible(f"it holds {name} twice")
        met.add(id(value))
        parts = tuple(self._form_of(child, region, may_rebuild, met) for child in found[1])
        is_fixed = is_old or (not is_mutable and all(part.is_fixed and not part.problem for part in parts))
        return Form(
            value if is_fixed else MISSING,
            None,
            structure=(value.__class__, tuple(found[0])),
            parts=parts,
            rebuild=found[2],
            name=name,
        )

    def _is_from_outside(self, value: Any) -> bool:
        if is_proxy(value):
            handler = handler_of(value)
            return isinstance(handler, OutsideHandler) or getattr(handler, "slot", 0) is None
        return (
            is_immutable(value)
            or self._captures.source_of(value) is not None
            or getattr(value, "__closure__", 0) is None
        )


def _leads_to_traced_code(value: Any) -> bool:
    """A wrapper from outside holds a real function instead, whose changes will go through stand-ins."""
    if is_proxy(value):
        return True
    if any(type(getattr(x, "__globals__", None)) is Globals for x in (value, type(value).__call__)):
        return True
    inner = value.func if type(value) is functools.partial else getattr(value, "__wrapped__", None)
    return inner is not None and _leads_to_traced_code(inner)


def _checksum(array: Any) -> int:
    return zlib.crc32(array if type(array) is bytearray else np.asarray(array).tobytes())


def _is_valid_outside(x: Traced, region: Region | None) -> bool:
    if region is None:
        return True
    if x._kind is not np.ndarray:
        return not region.contains(variable_of(x).scope) if known_array(x) is None else True
    return not region.contains(x._storage.scope) and (x._views is None or not region.contains(x._scope))
