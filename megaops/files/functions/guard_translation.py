"""Turns a trace's guards into the values and checks that `Replay` reads.

A register is *known* if no argument decides it. Its guards hold at the time of saving, and are dropped,
unless it is *state*: an array or a number that the graph takes as an input, or that a call replaces. The
other registers come from the arguments, and each of their guards becomes a check or stops the save.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from megaops._native import MISSING, BuildCode, GuardCode
from megaops.capture.control.lists import unstacked
from megaops.capture.function_spec import as_specified, describe
from megaops.capture.inputs import as_plain, can_be_input
from megaops.capture.templates import Template
from megaops.files import values
from megaops.files.functions.replay import FUNCTIONS, Output, Reference, Rows, encode_template
from megaops.files.functions.user_types import check_attribute_name, encode_user_type, make_instance
from megaops.files.values import Json
from megaops.graph.input_spec import InputSpec
from megaops.static.effects import IS_CONTIGUOUS
from megaops.static.entry import Trace
from megaops.trace.guards import INSTANCE, KEYWORDS, POSITIONAL, Guard
from megaops.trace.trees import attribute_branches, branches, slots_of

_Parameter = inspect.Parameter
_FORMS = {BuildCode.BUILD_OUTPUT: "array", BuildCode.BUILD_SCALAR: "scalar", BuildCode.BUILD_NUMBER: "number"}
_FUNCTION_NAMES = {function: name for name, function in FUNCTIONS.items()}


def _makes_an_array(guard: Guard) -> bool:
    function = guard.key.func if type(guard.key) is functools.partial else guard.key
    return guard.code == GuardCode.FETCH_CALL and (function is as_plain or function is as_specified)


def _registers_in(template: Template) -> list[int]:
    if template[0] in (BuildCode.BUILD_TUPLE, BuildCode.BUILD_CALL):
        return [register for part in template[2] for register in _registers_in(part)]
    return [template[1]] if template[0] == BuildCode.BUILD_REGISTER else []


def _place(owner: Any, name: str) -> tuple[int, Any]:
    """The same for an attribute, and for its entry in `__dict__` or in a module's globals."""
    attributes = getattr(owner, "__dict__", None)
    return id(attributes if type(attributes) is dict else owner), name


def _is_state(value: Any) -> bool:
    return (
        value is None or type(value) in (bool, int) or can_be_input(value) or values.is_storable_array(value)
    )


def _encoded(value: Any) -> Json:
    return values.encode(value, encode_user_type)


class Translation:
    def __init__(
        self, trace: Trace, known: dict[int, Any], signature: inspect.Signature, unused: set[int]
    ) -> None:
        """The guards on the `unused` registers say nothing about the graph."""
        self._trace, self._known, self._parameters = trace, known, signature.parameters
        self._names, self._fetches = trace.guards.names, trace.guards.fetches()
        self._tests = [
            guard for guard in trace.guards.program if not guard.is_fetch and guard.first not in unused
        ]
        self._classes = {
            guard.first: guard.key for guard in self._tests if guard.code == GuardCode.EXPECT_TYPE
        }
        self._keys = {guard.first: guard.key for guard in self._tests if guard.code == GuardCode.EXPECT_KEYS}
        self._key_positions = {
            register: {key: n for n, key in enumerate(keys)} for register, keys in self._keys.items()
        }
        self._bound_methods = {
            guard.first
            for guard in self._fetches.values()
            if guard.code == GuardCode.FETCH_ATTRIBUTE and guard.key == "__func__"
        }
        self._of_instance = {INSTANCE}
        # An array that was converted from a subclass or a list is one value with its original.
        self._converted: dict[int, int] = {}
        for register, guard in self._fetches.items():
            parents = guard.registers_read
            if parents[:1] and parents[0] in self._of_instance:
                self._of_instance.add(register)
            if _makes_an_array(guard):
                self._converted[parents[0]] = register
        self._specified = {describe(path) for path, spec in trace.specs.items() if type(spec) is InputSpec}

        self.holders: dict[str, dict[str, Any]] = {"state": {}, "captured": {}}
        self._slots: dict[Any, tuple[str, str]] = {}
        self._taken: set[tuple[str, str]] = set()
        self._records: list[dict[str, Json]] = []
        # By register: its position among the values, and the array whose contiguity it holds.
        self._numbers: dict[int, int] = {}
        self._contiguity: dict[int, int] = {}
        # The registers with a method of an argument, or a part of one.
        self._methods: set[int] = set()
        self._translate()

    def _translate(self) -> None:
        trace = self._trace
        self._add_arguments()
        state = self._state_registers()
        for register, guard in self._fetches.items():
            parents = guard.registers_read
            if parents in ((POSITIONAL,), (KEYWORDS,)):
                self._add_argument(register, parents[0], guard.key)
            if register in state:
                self._add_state(register)
            elif any(self._is_live(parent) or parent in self._methods for parent in parents):
                self._add_fetch(register, guard, parents)
        for guard in self._tests:
            self._add_check(guard)
        assignments = [self._assignment(*entry) for entry in trace.assignments]
        inputs = [*map(self._number, trace.registers)]
        self.call = {
            "values": self._records,
            "inputs": inputs,
            "writes": list(trace.written),
            "assignments": assignments,
            "result": self._template(trace.template),
        }
        targets = [*(self._records[inputs[n]]["source"] for n in trace.written), *assignments]
        self.changed = list(dict.fromkeys(target[1] for target in targets if target[0] == "state"))
        self.frozen = {
            name.removeprefix("self."): self._known[register]
            for name, register in trace.state.items()
            if register not in self._numbers and values.is_storable_array(self._known.get(register))
        }

    def _add(self, name: str, *source: Json) -> int:
        self._records.append({"name": name, "source": list(source), "checks": {}})
        return len(self._records) - 1

    def _number(self, register: int) -> int:
        """A known register that is not state becomes a constant."""
        if register not in self._numbers:
            if register not in self._known:
                raise TypeError(f"`{self._names[register]}` comes from a method of an argument")
            value = self._known[register]
            try:
                self._numbers[register] = self._add(repr(value), "constant", _encoded(value))
            except TypeError as error:
                raise TypeError(f"it needs `{self._names[register]}` itself, but {error}") from None
        return self._numbers[register]

    # State

    def _place_of(self, register: int) -> Any:
        code, first, _, key, detail = self._fetches[register]
        if code == GuardCode.FETCH_ATTRIBUTE:
            return _place(self._known[first], key)
        if code == GuardCode.FETCH_ITEM and first in self._known:
            return id(self._known[first]), key
        return (id(detail), key) if code == GuardCode.FETCH_GLOBAL else register

    def _state_registers(self) -> set[int]:
        trace, known = self._trace, self._known
        outside = [register for register in self._fetches if register in known]
        places = {_place(known[owner], name) for owner, name, _ in trace.assignments if owner in known}
        assigned = {register for register in outside if self._place_of(register) in places}
        state = set(assigned)
        for guard in self._tests:
            if guard.code == GuardCode.EXPECT_SAME:
                # Two names for one array may part at an assignment, and an argument may be a parameter.
                pair = set(guard.registers_read)
                if pair & assigned or not pair <= known.keys():
                    state |= {n for n in pair if n in self._of_instance or (pair & assigned and n in known)}
        pending = [*trace.registers, *_registers_in(trace.template)]
        pending += [register for *_, template in trace.assignments for register in _registers_in(template)]
        visited = set()
        while pending:
            if (register := pending.pop()) in visited or register not in known or register == INSTANCE:
                continue
            visited.add(register)
            guard = self._fetches[register]
            if guard.code == GuardCode.FETCH_CALL:
                pending += guard.registers_read
            elif isinstance(self._current(register), np.ndarray) or guard.code != GuardCode.FETCH_CONSTANT:
                state.add(register)
        return state - {INSTANCE}

    def _current(self, register: int) -> Any:
        return self._known[self._converted.get(register, register)]

    def _slot(self, place: Any, name: str, of_instance: bool, value: Any) -> tuple[str, str]:
        if place not in self._slots:
            holder, name = ("state", name.removeprefix("self.")) if of_instance else ("captured", name)
            while (holder, name) in self._taken:
                name += "'"
            self._slots[place] = holder, name
            self._taken.add((holder, name))
            if _is_state(value):
                self.holders[holder][check_attribute_name(name)] = value
        return self._slots[place]

    def _add_state(self, register: int) -> None:
        name, value = self._names[register], self._current(register)
        if value is not MISSING and not _is_state(value):
            raise TypeError(f"it returns, replaces or is passed `{name}`, which is not an array or a number")
        slot = self._slot(self._place_of(register), name, register in self._of_instance, value)
        self._numbers[register] = self._add(name, *slot)

    def _assignment(self, owner: int, name: str, template: Template) -> Json:
        if owner not in self._known:
            return [self._numbers[owner], name, self._template(template)]
        holder = self._known[owner]
        value, full_name = getattr(holder, name, MISSING), f"{self._names[owner]}.{name}"
        slot = self._slot(_place(holder, name), full_name, owner in self._of_instance, value)
        return [*slot, self._template(template)]

    # Arguments

    def _add_arguments(self) -> None:
        """Whatever the traced call did not pass must stay as it was."""
        self._positional = [p.name for p in self._parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        count = next(g.second for g in self._tests if g[:2] == (GuardCode.EXPECT_LENGTH, POSITIONAL))
        passed = self._keys[KEYWORDS]
        named = [p.name for p in self._parameters.values() if p.kind == p.KEYWORD_ONLY]
        self._surplus_keywords = [key for key in passed if key not in named]
        self._rest: dict[int, int] = {}
        for name, parameter in self._parameters.items():
            if parameter.kind == _Parameter.VAR_POSITIONAL:
                self._rest[POSITIONAL] = self._add(name, "argument", name)
                self._records[-1]["checks"]["length"] = count - len(self._positional)
            elif parameter.kind == _Parameter.VAR_KEYWORD:
                self._rest[KEYWORDS] = self._add(name, "argument", name)
                self._records[-1]["checks"]["keys"] = self._surplus_keywords
            elif name in named and name not in passed:
                self._add_default(name)

    def _add_default(self, name: str) -> None:
        self._add(name, "argument", name)
        self._records[-1]["checks"]["default"] = True

    def _add_argument(self, register: int, root: int, key: Any) -> None:
        name = self._names[register]
        if root == POSITIONAL and key >= len(self._positional):
            self._numbers[register] = self._add(name, "item", key - len(self._positional), self._rest[root])
        elif root == KEYWORDS and key in self._surplus_keywords:
            self._numbers[register] = self._add(
                name, "item", self._surplus_keywords.index(key), self._rest[root]
            )
        elif register in self._known:
            self._add_default(name)
        else:
            self._numbers[register] = self._add(name, "argument", name)

    def _add_fetch(self, register: int, guard: Guard, parents: tuple[int, ...]) -> None:
        (code, first, _, key, _), name = guard, self._names[register]
        if first in self._methods:
            self._methods.add(register)
        elif _makes_an_array(guard):
            self._numbers[register] = self._numbers[first]
        elif code == GuardCode.FETCH_CALL:
            self._add_call(register, key, parents)
        elif code == GuardCode.FETCH_ITEM:
            index = self._key_positions[first][key] if first in self._keys else key
            self._numbers[register] = self._add(name, "item", index, self._numbers[first])
        elif register in self._bound_methods and self._is_method_of(first, key):
            self._methods.add(register)  # it is in the graph, and the class is checked by name
        elif key.startswith("__") and key.endswith("__") and key != "__dict__":
            raise TypeError(f"it looks inside the argument `{self._names[first]}`, which cannot be stored")
        else:
            self._numbers[register] = self._add(name, "attribute", key, self._numbers[first])

    def _is_method_of(self, owner: int, name: str) -> bool:
        kind = self._classes.get(owner)
        found = getattr(kind, name, None)
        is_field = name in getattr(kind, "__dataclass_fields__", ())
        return not is_field and (inspect.isfunction(found) or inspect.ismethod(found))

    def _add_call(self, register: int, function: Any, parents: tuple[int, ...]) -> None:
        if function is IS_CONTIGUOUS:
            self._contiguity[register] = parents[0]
            return
        if issubclass(self._classes.get(parents[0], object), (list, tuple)):
            function = tuple  # the items of a subclass
        if function not in _FUNCTION_NAMES:
            raise TypeError(f"what it assumed of `{self._names[register]}` cannot be stored")
        operands = [*map(self._number, parents)]
        names = [self._records[number]["name"] for number in operands]
        name = _FUNCTION_NAMES[function]
        label = names[0] if function is tuple else f"{name}({', '.join(names)})"[:200]
        self._numbers[register] = self._add(label, "call", name, *operands)

    # Checks

    def _is_live(self, register: int) -> bool:
        return register in self._numbers and self._records[self._numbers[register]]["source"][0] != "constant"

    def _add_check(self, guard: Guard) -> None:
        code, register, second, key, detail = guard
        if register in self._contiguity:
            self._records[self._numbers[self._contiguity[register]]]["checks"]["contiguous"] = True
            return
        # Loading refuses aliases wherever something is written, and they do no harm elsewhere.
        if code in (GuardCode.EXPECT_DISTINCT, GuardCode.EXPECT_APART) or register in self._methods:
            return
        if code == GuardCode.EXPECT_SAME:
            self._add_same(register, second)
            return
        if not self._is_live(register):
            return
        checks = self._records[self._numbers[register]]["checks"]
        if register in self._trace.convertible:
            checks["converts"] = True
        if code == GuardCode.EXPECT_TYPE:
            if register not in self._converted:
                checks["class"] = key.__name__
                if issubclass(key, tuple) and hasattr(key, "_fields"):
                    checks["fields"] = list(key._fields)
        elif code == GuardCode.EXPECT_LENGTH:
            checks["length"] = second
        elif code == GuardCode.EXPECT_ARRAY:
            checks["array"] = _encoded(InputSpec(detail, key))
            if self._names[register] in self._specified:
                checks["converts"] = True
        elif code == GuardCode.EXPECT_NUMBER:
            checks["number"] = _encoded(
                np.dtype(np.dtype(key).name).type if issubclass(key, np.generic) else key
            )
        elif key is MISSING:
            checks["absent"] = True
        else:
            try:
                checks["keys" if code == GuardCode.EXPECT_KEYS else "equal"] = _encoded(
                    list(key) if code == GuardCode.EXPECT_KEYS else key
                )
            except TypeError as error:
                raise TypeError(
                    f"the trace depends on the value of `{self._names[register]}`, and {error}"
                ) from None

    def _add_same(self, register: int, other: int) -> None:
        if self._is_live(register) and self._is_live(other):
            earlier, later = sorted((self._numbers[register], self._numbers[other]))
            self._records[later]["checks"].setdefault("same", []).append(earlier)
        elif not (register in self._known and other in self._known) and other not in self._methods:
            names = self._names[register], self._names[other]
            raise TypeError("it was traced with `{}` and `{}` as one object; pass a copy".format(*names))

    # Results

    def _template(self, template: Template) -> Json:
        return values.encode(self._sample(template), encode_template)

    def _sample(self, template: Template) -> Any:
        """The result, with a marker for each leaf that a call fills in."""
        code, what, *rest = template
        if code in _FORMS:
            return Output(what, _FORMS[code])
        if code == BuildCode.BUILD_REGISTER:
            return Reference(self._number(what))
        if code == BuildCode.BUILD_CONSTANT:
            return what
        samples = [*map(self._sample, rest[0])]
        if getattr(what, "func", None) is unstacked:
            return Rows(what.args[0], samples[0], samples[1:])
        built = what(samples)
        if branches(built) is not None:
            return built
        names, parts, _ = attribute_branches(built, slots_of(type(built)))
        return make_instance("record", type(built).__name__, [*zip(names, parts, strict=True)])
