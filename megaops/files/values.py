"""Python values as JSON.

None, bools, strs, lists and ordinary numbers are themselves. Anything else is an object with one key, its
tag: `(1, np.tanh)` is `{"tuple": [1, {"ufunc": ["numpy", "tanh"]}]}`. The tags here need no code of the
user's. Callers add their own.
"""

from __future__ import annotations

import collections
import functools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np

from megaops import _opdef
from megaops.files.errors import damaged, typed, unknown
from megaops.files.names import find_ufunc, ufunc_name
from megaops.graph.input_spec import InputSpec

Json: TypeAlias = Any
Convert: TypeAlias = Callable[[Any], Any]
# Each gets a value, or what follows a tag, and the function that converts the parts of that.
Extension: TypeAlias = Callable[[Any, Convert], Any]

MAX_DEPTH = 40
DTYPES = {np.dtype(code).name: np.dtype(np.dtype(code).name) for code in "?bBhHiIqQefdFD"}
OP_TYPES = {name: getattr(_opdef, name) for name in _opdef.__all__ if name not in ("OpDef", "PyOpBase")}
_ENUM_TYPES = {
    f"{op_name}.{name}": kind
    for op_name, op_type in OP_TYPES.items()
    for name, kind in vars(op_type).items()
    if hasattr(kind, "__members__")
}
_ENUM_NAMES = {kind: name for name, kind in reversed(_ENUM_TYPES.items())}
_TYPES = {kind.__name__: kind for kind in (bool, int, float, complex, str)} | {
    f"numpy.{name}": dtype.type for name, dtype in DTYPES.items()
}
_TYPE_NAMES = {kind: name for name, kind in _TYPES.items()}
_MAPPINGS = {dict: "dict", collections.OrderedDict: "ordered_dict"}


def as_text(record: Json) -> str:
    """Unlike the records themselves, their texts tell 1 from 1.0 and True, and 0.0 from -0.0."""
    return json.dumps(record, separators=(",", ":"), allow_nan=False)


def refuse(value: Any, part: Convert | None = None) -> NoReturn:
    if isinstance(value, np.ufunc):
        raise TypeError(f"the ufunc {value.__name__} cannot be stored: it is not in numpy or scipy.special")
    kind = f"array of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
    raise TypeError(f"a value of type {kind} cannot be stored")


def is_storable_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.name in DTYPES


def _is_bit_combined(kind: type) -> bool:
    return hasattr(kind, "__contains__")


def encode(value: Any, other: Extension = refuse, depth: int = 0) -> Json:
    kind: Any = type(value)
    if value is None or kind in (bool, str):
        return value
    if kind is int:
        return value if value.bit_length() <= 64 else {"int": hex(value)}
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if depth >= MAX_DEPTH:
        raise ValueError(f"a value is nested more than {MAX_DEPTH} deep, or contains itself")
    part = functools.partial(encode, other=other, depth=depth + 1)
    if kind is list:
        return [*map(part, value)]
    if kind is tuple:
        return {"tuple": [*map(part, value)]}
    if kind in _MAPPINGS:
        return {_MAPPINGS[kind]: [[part(key), part(entry)] for key, entry in value.items()]}
    if kind in (slice, range):
        return {kind.__name__: [part(value.start), part(value.stop), part(value.step)]}
    return _encode_leaf(value) or other(value, part)


def _encode_leaf(value: Any) -> Json:
    kind: Any = type(value)
    if kind in _ENUM_NAMES:
        names = (
            [name for name, member in kind.__members__.items() if member in value]
            if _is_bit_combined(kind)
            else [value.name]
        )
        return {"member": [_ENUM_NAMES[kind], *names]}
    if kind is np.ufunc and (name := ufunc_name(value)):
        return {"ufunc": name}
    if isinstance(value, np.dtype) and value.isnative and value.name in DTYPES:
        return {"dtype": value.name}
    if isinstance(value, np.generic) and value.dtype.name in DTYPES:
        return {"scalar": [value.dtype.name, encode(value.item())]}
    if kind is type and value in _TYPE_NAMES:
        return {"type": _TYPE_NAMES[value]}
    if kind is InputSpec:
        return {"spec": [list(value.shape), value.dtype.name, value.name, value.stop_gradient]}
    if kind is complex:
        return {"complex": [encode(value.real), encode(value.imag)]}
    if kind is _opdef.CompNode:
        return {"comp_node": str(value)}
    if kind is bytes:
        return {"bytes": value.hex()}
    return {"ellipsis": None} if value is Ellipsis else None


def look_up(table: Mapping[str, Any], name: Any, what: str) -> Any:
    if typed(name, str, f"the name of the {what}") not in table:
        raise unknown(what, name)
    return table[name]


def _member(payload: Json, part: Convert) -> Any:
    enum_name, *names = payload
    kind = look_up(_ENUM_TYPES, enum_name, "enum")
    members = [look_up(kind.__members__, name, f"member of {enum_name}") for name in names]
    if _is_bit_combined(kind):
        return functools.reduce(kind.__or__, members, kind())
    (member,) = members
    return member


def _scalar(payload: Json, part: Convert) -> Any:
    name, record = payload
    dtype = look_up(DTYPES, name, "dtype")
    with np.errstate(over="raise"):
        return dtype.type(typed(part(record), type(dtype.type().item()), f"a {name}"))


def _spec(payload: Json, part: Convert) -> InputSpec:
    shape, dtype, name, stop_gradient = payload
    return InputSpec(shape, look_up(DTYPES, dtype, "dtype"), name, stop_gradient)


def _parts(payload: Json, part: Convert) -> list[Any]:
    return part(typed(payload, list, "the parts of a value"))


_TAGS: dict[str, Extension] = {
    "int": lambda text, _: int(text, 16),
    "float": lambda text, _: float(text),
    "complex": lambda payload, part: complex(*_parts(payload, part)),
    "bytes": lambda text, _: bytes.fromhex(text),
    "ellipsis": lambda *_: Ellipsis,
    "tuple": lambda payload, part: tuple(_parts(payload, part)),
    "dict": lambda payload, part: dict(_parts(payload, part)),
    "ordered_dict": lambda payload, part: collections.OrderedDict(_parts(payload, part)),
    "slice": lambda payload, part: slice(*_parts(payload, part)),
    "range": lambda payload, part: range(*_parts(payload, part)),
    "dtype": lambda name, _: look_up(DTYPES, name, "dtype"),
    "type": lambda name, _: look_up(_TYPES, name, "type"),
    "scalar": _scalar,
    "spec": _spec,
    "ufunc": lambda payload, _: find_ufunc(*payload),
    "member": _member,
    "comp_node": lambda name, _: _opdef.CompNode(name),
}


def decode(record: Json, tags: Mapping[str, Extension]) -> Any:
    if type(record) not in (list, dict):
        return record
    part = functools.partial(decode, tags=tags)
    if type(record) is list:
        return [*map(part, record)]
    if len(record) != 1:
        raise damaged(f"a value must have one tag, not {len(record)}")
    ((tag, payload),) = record.items()
    return (tags.get(tag) or look_up(_TAGS, tag, "kind of value"))(payload, part)
