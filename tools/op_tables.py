"""Writes the schema as the C tables that ext/opdef/opdef.h declares, docstrings included."""

from __future__ import annotations

import textwrap

from tools.op_schema import INT64_MIN, Enum, Op, Parameter, Schema


def render_tables(schema: Schema) -> str:
    lines = ["/* Generated from ops.yaml by tools/generate_ops.py. Do not edit. */", '#include "opdef.h"', ""]
    for enum in schema.enums:
        lines += _enum_table(enum, schema.qualname(enum))
    for op in schema.ops:
        lines += _op_table(op)
    enums = "".join(f"&enum_{enum.key}, " for enum in schema.enums)
    ops = "".join(f"&op_{op.name}, " for op in schema.ops)
    lines += [
        f"EnumSpec *const enum_specs[] = {{{enums}NULL}};",
        f"OpSpec *const op_specs[] = {{{ops}NULL}};",
        "",
    ]
    return "\n".join(lines)


def describe_op(op: Op) -> str:
    """The op's docstring, in NumPy's style."""
    parameters = [f"{parameter.name}\n{_wrap(parameter.doc, '    ')}" for parameter in op.parameters]
    sections = {
        "Parameters": "\n".join([*parameters, "scope\n    A label for error messages."]),
        "Inputs": _wrap(op.inputs),
        "Outputs": _wrap(op.outputs),
        "Differences from NumPy": _wrap(op.differs_from_numpy),
    }
    titled = [f"{title}\n{'-' * len(title)}\n{body}" for title, body in sections.items() if body]
    return "\n\n".join([_wrap(op.doc), *titled])


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 88, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def _string(text: str) -> str:
    # Octal escapes cover quotes, trigraphs and UTF-8 alike, and cannot swallow the next character.
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in text.encode())
    return '"' + "".join(escaped).replace("\\012", "\\n") + '"'


def _int64(number: int) -> str:
    return "INT64_MIN" if number == INT64_MIN else f"INT64_C({number})"


def _struct(fields: dict[str, object]) -> str:
    return "{" + ", ".join(f".{name} = {value}" for name, value in fields.items()) + "}"


def _enum_table(enum: Enum, qualname: str) -> list[str]:
    signature = f"{enum.name}(value=0)" if enum.bit_combined else f"{enum.name}(value)"
    fields: dict[str, object] = {
        "qualname": _string(qualname),
        "name": _string(enum.name),
        "doc": _string(f"{signature}\n--\n\n{_wrap(enum.doc)}"),
        "bit_combined": int(enum.bit_combined),
        "member_count": len(enum.members),
        "members": f"members_{enum.key}",
    }
    return [
        f"static const char *const members_{enum.key}[] = {{{', '.join(map(_string, enum.members))}}};",
        f"static EnumSpec enum_{enum.key} = {_struct(fields)};",
        "",
    ]


def _default(parameter: Parameter) -> dict[str, object]:
    value = parameter.default
    if parameter.required:
        return {"default_kind": "DEFAULT_REQUIRED"}
    if value is None or isinstance(value, bool):
        return {"default_kind": f"DEFAULT_{str(value).upper()}"}
    if value == []:
        return {"default_kind": "DEFAULT_EMPTY"}
    return {"default_kind": f"DEFAULT_{type(value).__name__.upper()}", "default_text": _string(str(value))}


def _field_row(index: int, parameter: Parameter) -> str:
    fields: dict[str, object] = {
        "name": _string(parameter.name),
        "doc": _string(_wrap(parameter.doc)),
        "index": index,
        "kind": f"FIELD_{parameter.kind.upper()}",
        **_default(parameter),
    }
    if parameter.kind in ("int", "int_list", "nested_list", "tuple_list"):
        fields |= {"min": _int64(parameter.minimum), "max": _int64(parameter.maximum)}
    if parameter.enum:
        fields["enumeration"] = f"&enum_{parameter.enum.key}"
    if parameter.columns:
        fields["columns"] = _string("".join(column[0] for column in parameter.columns))
    return f"    {_struct(fields)},"


def _op_table(op: Op) -> list[str]:
    # inspect.signature reads this first line, in which a default must be a literal.
    arguments = [p.name if p.required else f"{p.name}={p.default!r}" for p in op.parameters]
    signature = ", ".join([*arguments, "scope=''"])
    fields: dict[str, object] = {
        "type_name": _string(f"megaops.ops.{op.name}"),
        "doc": _string(f"{op.name}({signature})\n--\n\n{describe_op(op)}"),
        "internal": int(op.internal),
        "field_count": len(op.parameters),
    }
    lines = []
    if op.parameters:
        rows = [_field_row(index, parameter) for index, parameter in enumerate(op.parameters)]
        lines = [f"static FieldSpec fields_{op.name}[] = {{", *rows, "};"]
        fields["fields"] = f"fields_{op.name}"
    return [*lines, f"static OpSpec op_{op.name} = {_struct(fields)};", ""]
