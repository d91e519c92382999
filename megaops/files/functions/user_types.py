"""The user's named tuples, dataclasses and enums in a function's arguments and results.

Loading imports nothing, so it makes classes with the same names and fields. They have no methods.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import keyword
import types
from typing import Any

from megaops.files.errors import typed
from megaops.files.values import Convert, Extension, Json, encode, refuse
from megaops.trace.trees import branches, with_attributes

_MAX_FIELDS = 1000


class Unstorable:
    """A default that could not be stored. The function was traced with it, so it cannot be replaced."""

    def __init__(self, description: str) -> None:
        self.description = description

    def __repr__(self) -> str:
        return f"<{self.description}>"


def check_attribute_name(name: Any) -> str:
    """Special attributes would lead a file from an argument to the interpreter's own state."""
    if type(name) is not str or (name.startswith("__") and name.endswith("__")):
        raise ValueError(f"the attribute {name!r} cannot be stored")
    return name


def _reduce(self: Any) -> Any:
    tag = "named_tuple" if isinstance(self, tuple) else "record"
    names, values, _ = branches(self) or ((), (), None)
    return make_instance, (tag, type(self).__name__, [*zip(names, values, strict=True)])


@functools.lru_cache(1024)
def _make_class(tag: str, name: str, fields: tuple[str, ...]) -> Any:
    if len(fields) > _MAX_FIELDS:
        raise ValueError(f"{name} has more than {_MAX_FIELDS} fields")
    # Both makers below paste names into source code.
    for word in (name, *fields):
        if not check_attribute_name(word).isidentifier() or keyword.iskeyword(word):
            raise ValueError(f"{word!r} cannot be the name of a class or a field")
    named_tuple: Any = functools.partial(collections.namedtuple, rename=True)
    kind: Any = (named_tuple if tag == "named_tuple" else dataclasses.make_dataclass)(name, fields)
    kind.__module__, kind.__reduce__ = __name__, _reduce
    return kind


def make_instance(tag: str, name: str, pairs: list[Any]) -> Any:
    fields = dict(pairs)
    if tag == "record" and name == "SimpleNamespace":
        return types.SimpleNamespace(**{check_attribute_name(key): entry for key, entry in fields.items()})
    kind = _make_class(tag, name, tuple(fields))
    values = list(fields.values())
    return kind._make(values) if tag == "named_tuple" else with_attributes(kind, list(fields), values)


def encode_user_type(value: Any, part: Convert) -> Json:
    kind = type(value)
    if kind is Unstorable:
        return {"opaque": value.description}
    if isinstance(value, enum.Enum):
        try:
            content = encode(value.value)
        except TypeError:
            content = None
        return {"enum": [kind.__name__, str(value.name), content]}
    if kind is types.SimpleNamespace:
        pairs = list(vars(value).items())
    elif (found := branches(value)) and (hasattr(kind, "_fields") or dataclasses.is_dataclass(kind)):
        pairs = list(zip(found[0], found[1], strict=True))
    else:
        refuse(value)
    tag = "named_tuple" if isinstance(value, tuple) else "record"
    make_instance(tag, kind.__name__, pairs)  # what loading would refuse is refused now
    return {tag: [kind.__name__, [[name, part(entry)] for name, entry in pairs]]}


def _instance(tag: str, payload: Json, part: Convert) -> Any:
    name, pairs = payload
    return make_instance(tag, name, part(typed(pairs, list, "the fields")))


def _enum_member(payload: Json, part: Convert) -> Any:
    class_name, name, content = payload
    kind: Any = enum.Enum(class_name, {check_attribute_name(name): part(content)})  # type: ignore[misc]
    return kind[name]


USER_TYPE_TAGS: dict[str, Extension] = {
    "named_tuple": functools.partial(_instance, "named_tuple"),
    "record": functools.partial(_instance, "record"),
    "enum": _enum_member,
    "opaque": lambda text, _: Unstorable(typed(text, str, "a description")),
}


# Its name in the pickles of version 1.
Opaque = Unstorable
