"""YAML without its surprises, for the schema files.

An ordinary loader keeps the last of two equal keys, reads an unquoted NO as false and 010 as 8. This
one refuses them, and remembers where each entry stood so that later checks can point at it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

_TAG_PREFIX = "tag:yaml.org,2002:"
_PLAIN_SPELLINGS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "null": "null",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?[0-9]+\.[0-9]+([eE][-+][0-9]+)?",
}


class SchemaError(ValueError):
    """A fault in a schema file, worded as "file:line: entry: reason"."""


@dataclass(frozen=True)
class Place:
    file: Path
    line: int
    keys: tuple[str, ...] = ()

    def error(self, reason: str) -> SchemaError:
        return SchemaError(f"{self.file}:{self.line}: {'.'.join(self.keys) or 'top level'}: {reason}")


class Entry(dict[str, Any]):
    """A mapping that knows its own place in the file, and that of each key."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place
        self.places: dict[str, Place] = {}

    def check_keys(self, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> None:
        known = required + optional
        for key in self:
            if key not in known:
                raise self.places[key].error(f"unknown key; expected one of {', '.join(known)}")
        for key in required:
            if key not in self:
                raise self.place.error(f"the key '{key}' is missing")

    def entry(self, key: str) -> Entry:
        """The mapping under `key`, which is empty if the key is absent."""
        value = self.get(key, Entry(self.place))
        if not isinstance(value, Entry):
            raise self.places[key].error(f"must be a mapping, not {value!r}")
        return value

    def text(self, key: str, default: str = "") -> str:
        value = self.get(key, default)
        if key in self and not (isinstance(value, str) and value.strip()):
            raise self.places[key].error(f"must be text, not {value!r}")
        return " ".join(value.split())

    def flag(self, key: str) -> bool:
        value = self.get(key, False)
        if not isinstance(value, bool):
            raise self.places[key].error(f"must be true or false, not {value!r}")
        return value


def load(path: Path) -> Entry:
    """Read a file that holds one mapping, or raise SchemaError."""
    try:
        root = yaml.compose(path.read_bytes(), Loader=yaml.SafeLoader)
    except OSError as error:
        raise SchemaError(f"{path}: cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        reason = ", ".join(filter(None, [error.context, error.problem]))
        raise SchemaError(f"{path}:{line}: not valid YAML: {reason}") from None
    except yaml.reader.ReaderError as error:
        raise SchemaError(f"{path}: not UTF-8 text: {error.reason} at position {error.position}") from None
    if not isinstance(root, yaml.MappingNode):
        raise Place(path, 1).error("must be a mapping")
    return _read_mapping(root, Place(path, 1), set())


def _read(node: yaml.Node, place: Place, seen: set[yaml.Node]) -> Any:
    if node in seen:
        raise place.error("aliases are not supported; write the value out")
    seen.add(node)
    if isinstance(node, yaml.MappingNode):
        return _read_mapping(node, place, seen)
    if isinstance(node, yaml.SequenceNode):
        return [
            _read(item, Place(place.file, item.start_mark.line + 1, place.keys), seen) for item in node.value
        ]
    return _read_scalar(node, place)


def _read_mapping(node: yaml.MappingNode, place: Place, seen: set[yaml.Node]) -> Entry:
    entry = Entry(place)
    for key_node, value_node in node.value:
        line = key_node.start_mark.line + 1
        key = _read(key_node, Place(place.file, line, place.keys), seen)
        key_place = Place(place.file, line, (*place.keys, str(key)))
        if not isinstance(key, str):
            raise key_place.error(f"a key must be text, not {key!r}")
        if key in entry:
            raise key_place.error(f"duplicate key, first given on line {entry.places[key].line}")
        entry.places[key] = key_place
        entry[key] = _read(value_node, key_place, seen)
    return entry


def _read_scalar(node: yaml.Node, place: Place) -> Any:
    kind, text = node.tag.removeprefix(_TAG_PREFIX), node.value
    if kind == "str":
        return text
    if not text:
        raise place.error("has no value; if this is part of a text with a comma, put the text in quotes")
    if kind not in _PLAIN_SPELLINGS or not re.fullmatch(_PLAIN_SPELLINGS[kind], text):
        raise place.error(
            f"YAML reads {text} as {kind}; put it in quotes if it is text, "
            "or else write true, false, null or a plain decimal number"
        )
    return yaml.safe_load(text)
