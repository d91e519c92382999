"""Ops written in Python, as a name and attributes. The tables keep our private names out of the format."""

from __future__ import annotations

import enum
import inspect
import types
from collections.abc import Callable
from typing import Any

from megaops._opdef import PyOpBase
from megaops.capture.functions import Globals
from megaops.custom import hooks
from megaops.custom.functions import FunctionCall
from megaops.custom.hook_calls import HookCall
from megaops.custom.primitives import Primitive
from megaops.custom.py_func import PyFunc, PyFuncGradient, PyFuncWithGaps
from megaops.custom.signatures import Signature, make_sig
from megaops.files.errors import damaged, typed
from megaops.files.library_calls import decode_library_call, encode_library_call
from megaops.files.names import importable_name, named_like
from megaops.files.values import Convert, Json, look_up, refuse
from megaops.graph.subgraph import describe_op
from megaops.python_ops.library_call import LibraryCall
from megaops.trace.trees import slots_of


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_OF_PY_FUNC = {"backward_func": "backward_func", "specs": "_specs", "skipped": "_skipped"}
# By tag: the class, and for each name in a file, the attribute.
_LAYERS: dict[str, tuple[Any, dict[str, str]]] = {
    "py_func": (PyFunc, {"func": "forward", **_OF_PY_FUNC}),
    "py_func_with_gaps": (PyFuncWithGaps, {**_same("func", "gaps"), **_OF_PY_FUNC}),
    "function_call": (FunctionCall, _same("function", "known")),
    "py_func_gradient": (PyFuncGradient, _same("function", "label", "present", "specs")),
    "hook_call": (HookCall, _same("hook", "label", "cell_id", "shown")),
    "hook_entry": (hooks._Entry, _same("hook", "cell_id")),
    "hook_exit": (hooks._Exit, {}),
    "hooked_op": (hooks._HookedOp, _same("op", "hook", "cell_id")),
}
LAYER_TAGS = {kind: tag for tag, (kind, _) in _LAYERS.items()}
_PRIMITIVE_SETTINGS = {
    "attribute_names": "_attribute_names",
    "signatures": "_signatures",
    "const_input_indexes": "_constant_inputs",
    "const_prim": "_is_constant",
    "hooks": "_hooks",
}


def _outside_the_trace(function: Any) -> Any:
    """A trace holds copies of the user's functions."""
    if type(getattr(function, "__globals__", None)) is Globals and not function.__closure__:
        _, found = named_like(function)
        if getattr(found, "__code__", None) is function.__code__:
            return found
    return function


def encode_attribute(value: Any, part: Convert) -> Json:
    """The values that only a Python op may hold."""
    if type(value) is Signature:
        fields = value._asdict()
        if value.default is make_sig().default:
            del fields["default"]
        return {"signature": [[name, part(field)] for name, field in fields.items()]}
    if isinstance(value, enum.Enum) and value.name in type(value).__members__:
        module, qualname = importable_name(type(value))
        return {"import": [module, f"{qualname}.{value.name}"]}
    if callable(value):
        return {"import": importable_name(_outside_the_trace(value))}
    return refuse(value)


def decode_signature(payload: Json, part: Convert) -> Signature:
    return make_sig(**dict(part(payload)))


def _defines(op: Any, method: str) -> bool:
    return inspect.isfunction(getattr(type(op), method, None))


def encode_python_op(op: PyOpBase, encode: Convert) -> dict[str, Json]:
    def encoded(attributes: dict[str, Any]) -> dict[str, Json]:
        records = {}
        for name, value in sorted(attributes.items()):
            try:
                records[name] = encode(value)
            except TypeError as error:
                raise TypeError(f"{describe_op(op)}, attribute {name!r}: {error}") from None
        return records

    if type(op) is LibraryCall:
        return {"layer": "library_call", **encode_library_call(op, encode)}
    if tag := LAYER_TAGS.get(type(op)):
        names = _LAYERS[tag][1]
        return {"layer": tag, "attributes": encoded({key: getattr(op, names[key]) for key in names})}
    record: dict[str, Json] = {"class": importable_name(type(op))}
    slots = [name for name in slots_of(type(op)) if name not in ("scope", "__weakref__")]
    attributes = {name: getattr(op, name) for name in slots if hasattr(op, name)}
    attributes.update(getattr(op, "__dict__", {}))
    if _defines(op, "__getstate__"):
        state: Any = op.__getstate__()  # type: ignore[attr-defined,unused-ignore]
        if type(state) is not dict:
            raise TypeError(f"{describe_op(op)}: __getstate__ must return a dict, not {type(state).__name__}")
        attributes = dict(state)
    if isinstance(op, hooks.InsertGradientOf):
        attributes.pop("_made_in", None)  # its function is found by name, so it holds in any trace
    if isinstance(op, Primitive):
        settings = {
            key: attributes.pop(name) for key, name in _PRIMITIVE_SETTINGS.items() if name in attributes
        }
        record["primitive"] = encoded(settings)
    return {**record, "attributes": encoded(attributes)}


def decode_python_op(record: Json, decode: Convert, find: Callable[[Any, Any], Any]) -> PyOpBase:
    def decoded(records: Json) -> dict[str, Any]:
        return {name: decode(value) for name, value in typed(records, dict, "the attributes").items()}

    if record.get("layer") == "library_call":
        return decode_library_call(record, decode, find)
    if "layer" in record:
        kind, names = look_up(_LAYERS, record["layer"], "kind of Python op")
        stored = decoded(record["attributes"])
        attributes = {name: stored[key] for key, name in names.items()}
    else:
        kind = find(*record["class"])
        if not (isinstance(kind, type) and issubclass(kind, PyOpBase)):
            raise damaged(f"{'.'.join(record['class'])} is not a subclass of PyOpBase")
        attributes = decoded(record["attributes"])
        for key, value in decoded(record.get("primitive", {})).items():
            attributes[look_up(_PRIMITIVE_SETTINGS, key, "setting of a primitive")] = value
    # As with pickle, __init__ does not run.
    op: Any = PyOpBase.__new__(kind)
    if _defines(op, "__setstate__"):
        op.__setstate__(attributes)
        return op
    for name, value in attributes.items():
        if type(slot := getattr(kind, name, None)) is types.MemberDescriptorType:
            slot.__set__(op, value)
        else:
            vars(op)[name] = value
    return op
