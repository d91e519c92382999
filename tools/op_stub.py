"""Writes the schema as the type stub of megaops._opdef."""

from __future__ import annotations

import textwrap

from tools.op_schema import Enum, Op, Parameter, Schema
from tools.op_tables import describe_op

_HAND_WRITTEN_TYPES = """\
# Generated from ops.yaml by tools/generate_ops.py. Do not edit.
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, SupportsIndex, TypeAlias, TypeVar, final

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Self

_Read = TypeVar("_Read")
_Written = TypeVar("_Written")
_RunnerFactory: TypeAlias = Callable[[Any], Callable[..., tuple[Any, ...]]]

class _Field(Generic[_Read, _Written]):
    def __get__(self, op: object, owner: type | None = None, /) -> _Read: ...
    def __set__(self, op: object, value: _Written, /) -> None: ...

class _Enum:
    __members__: ClassVar[Mapping[str, Self]]
    def __new__(cls, value: Self | str) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def value(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

class _BitEnum:
    __members__: ClassVar[Mapping[str, Self]]
    def __new__(cls, value: Self | str | int = 0) -> Self: ...
    @property
    def name(self) -> str | None: ...
    @property
    def value(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def __or__(self, other: Self, /) -> Self: ...
    def __and__(self, other: Self, /) -> Self: ...
    def __contains__(self, other: Self | str | int, /) -> bool: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...

@final
class CompNode:
    def __new__(cls, name: CompNode | str = "cpu0") -> Self: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

class OpDef:
    _fields: ClassVar[tuple[str, ...]]
    scope: str
    def __init__(self, scope: str = "") -> None: ...
    def __call__(self, *inputs: Any) -> Any: ...
    def infer(self, *specs: Any) -> Any: ...

class PyOpBase(OpDef):
    def _unwrapped(self) -> Self: ...
    # Subclasses name their own parameters.
    def infer(self, *specs: Any, **kwargs: Any) -> Any: ...
    def forward(self, *arrays: Any, **kwargs: Any) -> Any: ...

def log_reads(log: list[tuple[PyOpBase, str]] | None, /) -> list[tuple[PyOpBase, str]] | None: ...
def apply(op: OpDef, /, *inputs: Any) -> tuple[NDArray[Any], ...]: ...
def set_runner_factory(factory: _RunnerFactory, /) -> _RunnerFactory | None: ...

PUBLIC_OPS: list[str]
"""

# For each kind of parameter, the type that it reads back as and the type that it takes.
_ANNOTATIONS = {
    "int": ("int", "SupportsIndex"),
    "uint64": ("int", "SupportsIndex"),
    "float": ("float", "float | np.floating[Any] | np.integer[Any]"),
    "bool": ("bool", "bool | np.bool_"),
    "str": ("str", "str"),
    "dtype": ("np.dtype[Any] | None", "DTypeLike | None"),
    "comp_node": ("CompNode | None", "CompNode | str | None"),
    "int_list": ("list[int]", "Sequence[SupportsIndex] | NDArray[np.integer[Any]]"),
    "nested_list": ("list[list[int]]", "Sequence[Sequence[SupportsIndex]]"),
    "ufunc": ("np.ufunc", "np.ufunc"),
}


def render_stub(schema: Schema) -> str:
    names = ["OpDef", "PyOpBase", *(op.name for op in schema.ops)]
    return "\n".join(
        [_HAND_WRITTEN_TYPES, f"__all__ = {names!r}\n", *(_op_class(op, schema) for op in schema.ops)]
    )


def _annotations(parameter: Parameter, schema: Schema) -> tuple[str, str]:
    if parameter.enum:
        name = schema.qualname(parameter.enum)
        return name, f"{name} | str | int" if parameter.enum.bit_combined else f"{name} | str"
    if parameter.columns:
        return f"list[tuple[{', '.join(parameter.columns)}]]", "Sequence[Sequence[SupportsIndex]]"
    return _ANNOTATIONS[parameter.kind]


def _enum_class(enum: Enum, op: Op, schema: Schema) -> list[str]:
    qualname = schema.qualname(enum)
    if qualname != f"{op.name}.{enum.name}":
        return [f"{enum.name}: TypeAlias = {qualname}"]
    return [
        "@final",
        f"class {enum.name}({'_BitEnum' if enum.bit_combined else '_Enum'}):",
        *(f"    {member}: ClassVar[{qualname}]" for member in enum.members),
    ]


def _op_class(op: Op, schema: Schema) -> str:
    doc = describe_op(op).replace("\\", "\\\\").replace('"', '\\"')
    lines = [f'"""{doc}\n"""']
    for enum in op.enums:
        lines += _enum_class(enum, op, schema)
    arguments = ["self"]
    for parameter in op.parameters:
        read, written = _annotations(parameter, schema)
        lines.append(f"{parameter.name}: _Field[{read}, {written}]")
        arguments.append(
            f"{parameter.name}: {written}" + ("" if parameter.required else f" = {parameter.default!r}")
        )
    lines.append(f"def __init__({', '.join(arguments)}, scope: str = '') -> None: ...")
    return f"class {op.name}(OpDef):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
