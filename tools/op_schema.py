"""Loads and checks megaops/schema/ops.yaml, whose opening comment describes its format."""

from __future__ import annotations

import keyword
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools import strict_yaml
from tools.strict_yaml import Entry, Place

SCHEMA_PATH = Path(__file__).resolve().parent.parent / "megaops" / "schema" / "ops.yaml"

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
# These bound arrays in ext/opdef.
MAX_PARAMETERS = 32
MAX_NAME_LENGTH = 127
MAX_BITS = 8

_SIMPLE_KINDS = ("int", "uint64", "float", "bool", "str", "dtype", "comp_node", "ufunc")
LIST_TYPES = {"int_list": "list[int]", "nested_list": "list[list[int]]"}
_TUPLE_LIST = re.compile(r"list\[tuple\[((?:int|bool)(?:, ?(?:int|bool))*)\]\]")
_DTYPE_NAME = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_TYPE_NAME = "[A-Z][A-Za-z0-9]*"
_TAKEN_TYPE_NAMES = ("OpDef", "CompNode", "SubgraphBuilder", "SubgraphOp", "CompiledOp", "PyOpBase")


@dataclass(frozen=True)
class Enum:
    key: str  # What parameters call it in the schema.
    name: str  # What it is called as an attribute of an op type.
    doc: str
    bit_combined: bool
    members: tuple[str, ...]


@dataclass(frozen=True)
class Parameter:
    name: str
    doc: str
    kind: str  # "enum", "tuple_list", or one of _SIMPLE_KINDS or LIST_TYPES.
    required: bool
    default: Any
    minimum: int
    maximum: int
    enum: Enum | None
    columns: tuple[str, ...]  # "int" or "bool" for each item of a tuple.


@dataclass(frozen=True)
class Op:
    name: str
    doc: str
    inputs: str
    outputs: str
    differs_from_numpy: str
    internal: bool
    parameters: tuple[Parameter, ...]

    @property
    def enums(self) -> list[Enum]:
        return list(dict.fromkeys(parameter.enum for parameter in self.parameters if parameter.enum))


@dataclass(frozen=True)
class Schema:
    enums: tuple[Enum, ...]
    ops: tuple[Op, ...]

    def qualname(self, enum: Enum) -> str:
        """An enum is named after the first op that uses it."""
        return next(f"{op.name}.{enum.name}" for op in self.ops if enum in op.enums)


def load_schema(path: Path = SCHEMA_PATH) -> Schema:
    """Return the checked schema, or raise SchemaError with the file, entry and reason."""
    root = strict_yaml.load(path)
    root.check_keys(("ops",), ("enums",))
    enum_entries, op_entries = root.entry("enums"), root.entry("ops")
    enums = {key: _read_enum(key, enum_entries.entry(key)) for key in enum_entries}
    ops = tuple(_read_op(name, op_entries.entry(name), enums) for name in op_entries)
    for key, enum in enums.items():
        if not any(enum in op.enums for op in ops):
            raise enum_entries.places[key].error("no op uses this enum")
    return Schema(tuple(enums.values()), ops)


def _check_name(name: object, pattern: str, place: Place, taken: tuple[str, ...] = ()) -> None:
    if not isinstance(name, str) or not re.fullmatch(pattern, name):
        raise place.error(f"a name must match {pattern}, not {name!r}")
    if len(name) > MAX_NAME_LENGTH:
        raise place.error(f"a name may have {MAX_NAME_LENGTH} characters, not {len(name)}")
    if keyword.iskeyword(name) or name in taken:
        raise place.error(f"the name {name!r} is reserved")


def _read_enum(key: str, entry: Entry) -> Enum:
    entry.check_keys(("doc", "members"), ("name", "bit_combined"))
    name = entry.text("name", key)
    _check_name(key, _TYPE_NAME, entry.place)
    _check_name(name, _TYPE_NAME, entry.place)
    members, place = entry["members"], entry.places["members"]
    if not isinstance(members, list) or not members:
        raise place.error(f"must be a list of one or more names, not {members!r}")
    seen = set()
    for member in members:
        _check_name(member, "[A-Z][A-Za-z0-9_]*", place)
        if member.upper() in seen:
            raise place.error(f"duplicate member {member}; letter case does not tell members apart")
        seen.add(member.upper())
    if entry.flag("bit_combined") and len(members) > MAX_BITS:
        raise place.error(f"a bit-combined enum may have {MAX_BITS} members, not {len(members)}")
    return Enum(key, name, entry.text("doc"), entry.flag("bit_combined"), tuple(members))


def _read_op(name: str, entry: Entry, enums: dict[str, Enum]) -> Op:
    _check_name(name, _TYPE_NAME, entry.place, _TAKEN_TYPE_NAMES)
    entry.check_keys(("doc", "inputs", "outputs"), ("params", "differs_from_numpy", "internal"))
    entries = entry.entry("params")
    if len(entries) > MAX_PARAMETERS:
        raise entries.place.error(f"an op may have {MAX_PARAMETERS} parameters, not {len(entries)}")
    parameters: list[Parameter] = []
    nested: dict[str, Enum] = {}
    for key in entries:
        parameter, place = _read_parameter(key, entries.entry(key), enums), entries.places[key]
        if parameter.required and parameters and not parameters[-1].required:
            raise place.error("needs a default, since it follows a parameter that has one")
        if (enum := parameter.enum) and nested.setdefault(enum.name, enum) != enum:
            raise place.error(f"{nested[enum.name].key} and {enum.key} would both be {name}.{enum.name}")
        parameters.append(parameter)
    return Op(
        name=name,
        doc=entry.text("doc"),
        inputs=entry.text("inputs"),
        outputs=entry.text("outputs"),
        differs_from_numpy=entry.text("differs_from_numpy"),
        internal=entry.flag("internal"),
        parameters=tuple(parameters),
    )


def _read_parameter(name: str, entry: Entry, enums: dict[str, Enum]) -> Parameter:
    _check_name(name, "[a-z][A-Za-z0-9_]*", entry.place, ("scope", "self"))
    entry.check_keys(("type", "doc"), ("default", "min", "max"))
    kind, columns = _read_type(entry, enums)
    minimum, maximum = _read_bounds(entry, kind)
    parameter = Parameter(
        name=name,
        doc=entry.text("doc"),
        kind=kind,
        required="default" not in entry,
        default=entry.get("default"),
        minimum=minimum,
        maximum=maximum,
        enum=enums.get(entry.text("type")),
        columns=columns,
    )
    if not parameter.required:
        _check_default(parameter, entry.places["default"])
    return parameter


def _read_type(entry: Entry, enums: dict[str, Enum]) -> tuple[str, tuple[str, ...]]:
    text = entry.text("type")
    if text in _SIMPLE_KINDS:
        return text, ()
    if text in enums:
        return "enum", ()
    for kind, spelling in LIST_TYPES.items():
        if text == spelling:
            return kind, ()
    if match := _TUPLE_LIST.fullmatch(text):
        return "tuple_list", tuple(match[1].replace(" ", "").split(","))
    known = ", ".join([*_SIMPLE_KINDS, *LIST_TYPES.values(), "list[tuple[int, bool, ...]]", *enums])
    raise entry.places["type"].error(f"unknown type {text!r}; expected one of {known}")


def _read_bounds(entry: Entry, kind: str) -> tuple[int, int]:
    for key, lowest in (("min", INT64_MIN), ("max", 0)):
        if key not in entry:
            continue
        if kind not in ("int", "int_list"):
            raise entry.places[key].error("only int and list[int] take bounds")
        if type(entry[key]) is not int or not lowest <= entry[key] <= INT64_MAX:
            raise entry.places[key].error(f"must be an int from {lowest} to {INT64_MAX}, not {entry[key]!r}")
    if kind == "uint64":
        return 0, 2**64 - 1
    minimum, maximum = entry.get("min", INT64_MIN), entry.get("max", INT64_MAX)
    if minimum > maximum:
        raise entry.place.error(f"min {minimum} is above max {maximum}")
    return minimum, maximum


def _check_default(parameter: Parameter, place: Place) -> None:
    value = parameter.default
    if parameter.enum:
        valid, expected = value in parameter.enum.members, f"a member of {parameter.enum.key}"
    elif parameter.kind in ("int", "uint64"):
        valid = type(value) is int and parameter.minimum <= value <= parameter.maximum
        expected = f"an int from {parameter.minimum} to {parameter.maximum}"
    elif parameter.kind == "float":
        valid = type(value) is float and math.isfinite(value)
        expected = "a finite float written with a point, such as 1.0 or 1.0e-5"
    elif parameter.kind == "bool":
        valid, expected = type(value) is bool, "true or false"
    elif parameter.kind == "str":
        valid, expected = type(value) is str, "text"
    elif parameter.kind == "dtype":
        valid = value is None or (isinstance(value, str) and bool(_DTYPE_NAME.fullmatch(value)))
        expected = "null or the name of a supported dtype"
    elif parameter.kind == "comp_node":
        valid, expected = value is None, "null"
    elif parameter.kind == "ufunc":
        valid, expected = False, "left out for a ufunc"
    else:
        valid, expected = value == [], "[]"
    if not valid:
        raise place.error(f"must be {expected}, not {value!r}")
