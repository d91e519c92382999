"""How a proxy reads and writes the attributes of an object, a class or a module.

Whatever of the user's code an access would run (a method, a property, `__getattr__`, `__setattr__`)
is run as a copy, on the proxy.
"""

from __future__ import annotations

import functools
import types
from typing import TYPE_CHECKING, Any

from megaops._native import MISSING, Dispatcher
from megaops._opdef import PyOpBase
from megaops.capture.copied_containers import is_copied
from megaops.capture.instance_dicts import InstanceDict
from megaops.capture.proxies import make_proxy, refuse_write
from megaops.capture.values import CONTAINERS
from megaops.trace.active import active_recorder
from megaops.trace.guards import Source
from megaops.trace.refusals import escaped, refusal
from megaops.trace.trees import is_made_of_attributes, slots_of, with_attributes

if TYPE_CHECKING:
    from megaops.capture.captures import Captures
_DESCRIPTORS = (property, functools.cached_property, classmethod)
_PLAIN_SETTERS = (object.__setattr__, types.SimpleNamespace.__setattr__)


def _class_attribute(classes: tuple[type, ...], name: str) -> tuple[type, Any]:
    return next(((kind, vars(kind)[name]) for kind in classes if name in vars(kind)), (object, MISSING))


def _found_in_class(name: str, kind: type) -> Any:
    return _class_attribute(kind.__mro__, name)[1]


def _has_own(name: str, value: Any) -> bool:
    return name in getattr(value, "__dict__", ())


class Handler:
    """For an object that the traced function made. What it holds is the trace's own; its class is not."""

    def __init__(self, captures: Captures, value: Any) -> None:
        self.captures, self.value = captures, value
        self.proxy = make_proxy(self)
        self._stored_on_proxy = object.__getattribute__(self.proxy, "__dict__")

    def _find(self, name: str) -> tuple[type, Any]:
        return _class_attribute(type(self.value).__mro__, name)

    def _is_users_descriptor(self, found: Any, method: str) -> bool:
        return self.captures.is_users(getattr(type(found), method, None)) and not isinstance(self.value, type)

    def _users_method(self, name: str) -> Any:
        owner, found = self._find(name)
        return self._bind(owner, name, found) if self.captures.is_users(found) else None

    def _bind(self, owner: type, name: str, found: Any) -> Any:
        """What an attribute of a class is for this instance. MISSING if Python can be left to say."""
        wrap_constant = self.captures.wrap_constant
        if isinstance(found, property):
            return wrap_constant(found.fget)(self.proxy)
        if isinstance(found, classmethod):
            kind = self.value if isinstance(self.value, type) else type(self.value)
            return types.MethodType(wrap_constant(found.__func__), wrap_constant(kind))
        if isinstance(found, (types.FunctionType, Dispatcher)):
            function = getattr(wrap_constant(owner), name)
            return function if isinstance(self.value, type) else types.MethodType(function, self.proxy)
        if self._is_users_descriptor(found, "__get__"):
            descriptor = self.captures.descriptor(owner, name, found)
            return descriptor.__get__(self.proxy, wrap_constant(type(self.value)))
        if isinstance(found, staticmethod) or not (found is MISSING or hasattr(found, "__get__")):
            return getattr(wrap_constant(owner), name)
        return MISSING

    def _note_class_attribute(self, name: str, found: Any) -> None:
        """A property or another descriptor is traced through, so the class must go on having that one."""
        if hasattr(type(found), "__get__") and (
            isinstance(found, _DESCRIPTORS) or self.captures.is_users(type(found))
        ):
            guards, kind = self.captures.guards, type(self.value)
            find = functools.partial(_found_in_class, name)
            guards.expect_is(guards.call(find, guards.constant(kind, f"{kind.__name__}.{name}")), found)

    def _reduce(self, protocol: int) -> Any:
        """For the copy module, which would otherwise copy the real object."""
        kind = type(self.value)
        if not is_made_of_attributes(kind):
            raise refusal(
                f"a {kind.__name__} cannot be copied while tracing; copy it outside the static function"
            )
        names = [*slots_of(kind), *(self.get("__dict__") if hasattr(self.value, "__dict__") else ())]
        names = [name for name in names if hasattr(self.proxy, name)]

        def rebuild(*values: Any) -> Any:
            return Handler(self.captures, with_attributes(kind, names, values)).proxy

        return rebuild, tuple(map(self.get, names))

    def collect(self) -> None:
        """Takes over what `object.__setattr__` has put on the proxy."""
        for name in list(self._stored_on_proxy):
            self.store(name, self._stored_on_proxy.pop(name))

    def get(self, name: str) -> Any:
        self.collect()
        if name == "__reduce_ex__":
            return self._reduce
        owner, found = self._find(name)
        if not _has_own(name, self.value) or hasattr(type(found), "__set__"):
            self._note_class_attribute(name, found)
            if isinstance(found, functools.cached_property):
                self.store(name, self.captures.wrap_constant(found.func)(self.proxy))
            elif found is MISSING and (fallback := self._users_method("__getattr__")):
                return fallback(name)
            elif (bound := self._bind(owner, name, found)) is not MISSING:
                return bound
        return getattr(self.value, name)

    def inherited(self, start: type, name: str) -> Any:
        """As `super(start, proxy).name`."""
        classes = (self.value if isinstance(self.value, type) else type(self.value)).__mro__
        owner, found = _class_attribute(classes[classes.index(start) + 1 :], name)
        if name == "__setattr__" and found in _PLAIN_SETTERS:
            return self._set_plainly
        bound = self._bind(owner, name, found)
        return self._built_in(start, owner, name) if bound is MISSING else bound

    def _built_in(self, start: type, owner: type, name: str) -> Any:
        return getattr(super(start, self.value), name)

    def set(self, name: str, value: Any) -> None:
        """A `value` of MISSING deletes."""
        if self.captures.recorder is not active_recorder():
            raise escaped()
        self.collect()
        if value is not MISSING and (setter := self._users_method("__setattr__")):
            setter(name, value)
        # From Python 3.13, a module has object's own __setattr__.
        elif type(self.value).__setattr__ in _PLAIN_SETTERS and not isinstance(self.value, types.ModuleType):
            self._set_plainly(name, value)
        else:
            self._set_by_library(name, value)

    def _set_plainly(self, name: str, value: Any) -> None:
        owner, found = self._find(name)
        self._note_class_attribute(name, found)
        if value is not MISSING and self._is_users_descriptor(found, "__set__"):
            self.captures.descriptor(owner, name, found).__set__(self.proxy, value)
        elif not isinstance(found, property) or value is MISSING:
            self.store(name, value)
        elif found.fset is None:
            raise AttributeError(f"property {name!r} of {type(self.value).__name__!r} object has no setter")
        else:
            self.captures.wrap_constant(found.fset)(self.proxy, value)

    def _set_by_library(self, name: str, value: Any) -> None:
        delattr(self.value, name) if value is MISSING else setattr(self.value, name, value)

    def store(self, name: str, value: Any) -> None:
        object.__delattr__(self.value, name) if value is MISSING else object.__setattr__(
            self.value, name, value
        )


class OutsideHandler(Handler):
    """For an object that was there before the call. Reads are guarded, and assignments are put off."""

    def __init__(self, captures: Captures, source: Source) -> None:
        super().__init__(captures, source.value)
        self.source = source
        self.read: dict[str, Any] = {}
        self.assigned: dict[str, Any] = {}
        # Those of the assigned names that must go past any descriptor.
        self.stored_in_dict: set[str] = set()

    def get(self, name: str) -> Any:
        self.collect()
        if name == "__reduce_ex__":
            return self._reduce
        if name == "__dict__" and type(getattr(self.value, name, None)) is dict and not self._is_module():
            return InstanceDict(self)
        if name in self.assigned and not hasattr(type(self._find(name)[1]), "__set__"):
            return self.assigned[name]
        if name not in self.read:
            owner, found = self._find(name)
            is_data = hasattr(type(found), "__set__")
            if (isinstance(found, property) and self.captures.is_users(found.fget)) or (
                self._is_users_descriptor(found, "__get__") and (is_data or self._lacks(name))
            ):
                self._note_class_attribute(name, found)
                return self._bind(owner, name, found)
            if isinstance(found, functools.cached_property) and self._lacks(name):
                self._note_class_attribute(name, found)
                self.store(name, self.captures.wrap_constant(found.func)(self.proxy))
                return self.assigned[name]
            if name in self.assigned:
                return self.assigned[name]
            if name == "_replace" and isinstance(self.value, tuple):
                return self._replaced
            if self._is_containers(owner) and callable(found):
                return getattr(self._contents(), name)
            if found is MISSING and (fallback := self._fallback_for(name)):
                return fallback(name)
            self.read[name] = self.captures.attribute(self.source, name)
        if name in self.assigned:
            return self.assigned[name]
        if self.read[name] is MISSING:
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        return self.read[name]

    def _is_module(self) -> bool:
        return isinstance(self.value, types.ModuleType)

    def _is_containers(self, owner: type) -> bool:
        return owner in CONTAINERS or (issubclass(owner, dict) and owner.__module__ == "collections")

    def _contents(self) -> Any:
        contents = self.captures.containers.contents(self.source)
        if is_copied(contents) and isinstance(self.value, dict):
            contents._missing = self._users_method("__missing__")
        return contents

    def _replaced(self, **changes: Any) -> Any:
        """A named tuple's `_replace`, which would be given a proxy where it needs a tuple."""
        fields = [changes.pop(name) if name in changes else self.get(name) for name in self.value._fields]
        if changes:
            raise TypeError(f"Got unexpected field names: {[*changes]!r}")
        return Handler(self.captures, tuple.__new__(type(self.value), fields)).proxy

    def _lacks(self, name: str) -> bool:
        """Whether the instance has no attribute of its own by this name. If so, that is guarded."""
        if _has_own(name, self.value):
            return False
        guards = self.captures.guards
        guards.expect_is(guards.call(functools.partial(_has_own, name), self.source.register), False)
        return True

    def _fallback_for(self, name: str) -> Any:
        fallback = self._users_method("__getattr__")
        return fallback if fallback is not None and self._lacks(name) else None

    def _built_in(self, start: type, owner: type, name: str) -> Any:
        if self._is_containers(owner):
            return getattr(self._contents(), name)
        if name in ("__getattribute__", "__delattr__"):
            raise refusal(f"super().{name} cannot be traced on `{self.source.name}`; use plain attributes")
        return super()._built_in(start, owner, name)

    def _set_by_library(self, name: str, value: Any) -> None:
        if self.read.get(name, MISSING) is value is not MISSING:
            return  # the end of `helpers.table += 1`, which the array itself has ruled on
        is_global = isinstance(self.value, (type, types.ModuleType))
        refuse_write(
            f"{self.source.name}.{name}", "a global" if is_global else "set by code that is not traced"
        )

    def store(self, name: str, value: Any) -> None:
        found = self._find(name)[1]
        is_own = _has_own(name, self.value) or hasattr(found, "__set__") or found is MISSING
        if is_own and self.read.get(name, MISSING) is value is not MISSING:
            self.assigned.pop(name, None)
        elif hasattr(found, "__set__") and type(found) is not types.MemberDescriptorType:
            self._set_by_library(name, value)
        elif value is MISSING:
            raise refusal(
                f"deleting `{self.source.name}.{name}` would happen only while tracing; set it to None"
            )
        elif getattr(self.value, "__dict__", None) is self.value or self._users_method("__getattribute__"):
            raise refusal(
                f"`{self.source.name}` can be read in ways that would miss an assignment to `{name}`; "
                "return the value instead"
            )
        elif not hasattr(self.value, "__dict__") and type(found) is not types.MemberDescriptorType:
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        else:
            self.assigned[name] = value

    def construct(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls the class that this stands for."""
        kind = self.value
        if self.captures.is_plain_record(kind):
            return kind(*args, **kwargs)
        makes_its_own = self.captures.is_users(kind.__new__) and not issubclass(kind, tuple)
        if (
            makes_its_own
            or self.captures.is_users(getattr(kind, "__del__", None))
            or type(kind).__call__ is not type.__call__
        ):
            raise refusal(
                f"{kind.__name__} has a __new__, a __del__ or a metaclass, which cannot be traced; "
                "make the object outside the static function"
            )
        value = (
            object.__new__(kind) if kind.__new__ is object.__new__ else kind.__new__(kind, *args, **kwargs)
        )
        if isinstance(value, PyOpBase):
            self.captures.unwrapper.made[id(value)] = value
        handler = Handler(self.captures, value)
        handler.get("__init__")(*args, **kwargs)
        return handler.proxy

    def release(self) -> None:
        vars(self).update(source=None, value=MISSING, read={}, assigned={})


class PythonOpHandler(OutsideHandler):
    """For an op written in Python. An assignment cannot be put off, as its callback would miss it."""

    def get(self, name: str) -> Any:
        return types.MappingProxyType(super().get(name)) if name == "__dict__" else super().get(name)

    def store(self, name: str, value: Any) -> None:
        raise refusal(
            f"`{self.source.name}.{name}` belongs to an op, which cannot be changed while tracing; set it "
            "outside the static function, or pass the value as an input"
        )
