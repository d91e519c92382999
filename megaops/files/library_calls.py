"""A library call as a record. Its template and its form are spelt with words that stay the same for good."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from megaops._native import BuildCode
from megaops.capture.calls.rules import public_name
from megaops.capture.templates import Template, constant, make_dict, make_slice
from megaops.files.values import Convert, Json, look_up
from megaops.python_ops.journal import Traits
from megaops.python_ops.library_call import LibraryCall

_OPERANDS = {
    "array": BuildCode.BUILD_OUTPUT,
    "scalar": BuildCode.BUILD_SCALAR,
    "number": BuildCode.BUILD_NUMBER,
}
_MAKERS: dict[str, Any] = {"tuple": tuple, "list": list, "dict": make_dict, "slice": make_slice}
_FIELDS = ("label", "method", "form", "specs", "gives_token", "errstate")


def _encode_template(template: Template, encode: Convert) -> Json:
    code, what, *parts = template
    if code == BuildCode.BUILD_CONSTANT:
        try:
            return ["constant", encode(what)]
        except TypeError:
            if (name := public_name(what)) is None:
                raise
            module, _, name = name.rpartition(".")
            return ["import", [module or "builtins", name]]
    for word, known in _OPERANDS.items():
        if code == known:
            return [word, what]
    for word, make in _MAKERS.items():
        if what is make:
            return [word, [_encode_template(part, encode) for part in parts[0]]]
    raise TypeError("it is given an object or a function that only a call of the static function has")


def _decode_template(record: Json, decode: Convert, find: Callable[[Any, Any], Any]) -> Template:
    word, payload = record
    if word in ("constant", "import"):
        return constant(decode(payload) if word == "constant" else find(*payload))
    if word in _OPERANDS:
        return _OPERANDS[word], int(payload)
    make = look_up(_MAKERS, word, "kind of argument")
    parts = tuple(_decode_template(part, decode, find) for part in payload)
    return BuildCode.BUILD_TUPLE if make is tuple else BuildCode.BUILD_CALL, make, parts


def encode_library_call(call: LibraryCall, encode: Convert) -> Json:
    try:
        if call.needs_frame:
            raise TypeError("it works on a library's object, which a file cannot hold; call it outside")
        record = {name: encode(getattr(call, name)) for name in _FIELDS}
        return {
            **record,
            **({"raises": True} if call.raises else {}),
            "traits": encode(call.traits._asdict()),
            "call": _encode_template(call.template, encode),
        }
    except TypeError as error:
        raise TypeError(f"the call of {call.label} cannot be saved: {error}") from None


def decode_library_call(record: Json, decode: Convert, find: Callable[[Any, Any], Any]) -> LibraryCall:
    label, method, form, specs, gives_token, errstate = (decode(record[name]) for name in _FIELDS)
    template, traits = _decode_template(record["call"], decode, find), Traits(**decode(record["traits"]))
    call = LibraryCall(label, method, template, form, specs, traits)
    call.gives_token, call.errstate, call.raises = gives_token, errstate, bool(record.get("raises"))
    return call
