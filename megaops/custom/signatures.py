"""Names, defaults and promotion for a primitive's inputs."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops.core.node import DType
from megaops.python_ops.base import Operand


class sig_rw(enum.Enum):
    """Whether an input is only read, or is written back."""

    __module__ = "megaops.primitive"
    RW_READ = 0
    RW_WRITE = 1
    RW_REF = 2


class sig_dtype(enum.Enum):
    """Inputs with the same tag are promoted to one dtype. T_EMPTY_DEFAULT_VALUE is no tag."""

    __module__ = "megaops.primitive"
    T, T1, T2, T3, T4, T5, T6, T7, T8, T9, T_EMPTY_DEFAULT_VALUE = range(11)


class _Default(enum.Enum):
    REQUIRED = 0


class Signature(NamedTuple):
    name: str
    rw: sig_rw
    default: Any
    dtype: sig_dtype


def make_sig(
    name: str = "var",
    rw: sig_rw = sig_rw.RW_READ,
    default: Any = _Default.REQUIRED,
    dtype: sig_dtype = sig_dtype.T_EMPTY_DEFAULT_VALUE,
) -> Signature:
    """Describes one input, for `Primitive.set_signatures`."""
    for parameter, value, kind in (("name", name, str), ("rw", rw, sig_rw), ("dtype", dtype, sig_dtype)):
        if not isinstance(value, kind):
            raise TypeError(f"make_sig: {parameter} must be a {kind.__name__}, not {type(value).__name__}")
    return Signature(name, rw, default, dtype)


def as_signatures(entries: Iterable[Any], who: str) -> tuple[Signature, ...]:
    """A bare tag stands for an input with no name of its own."""
    found = tuple(make_sig(dtype=entry) if isinstance(entry, sig_dtype) else entry for entry in entries)
    for position, entry in enumerate(found):
        if not isinstance(entry, Signature):
            raise TypeError(
                f"{who}: signature {position} must come from make_sig, not be a {type(entry).__name__}"
            )
    return found


def bind(signatures: Sequence[Signature], args: Sequence[Any], kwargs: dict[str, Any], who: str) -> list[Any]:
    inputs, kwargs = list(args), dict(kwargs)
    for entry in signatures[len(args) :]:
        inputs.append(kwargs.pop(entry.name, entry.default))
        if inputs[-1] is _Default.REQUIRED:
            raise TypeError(f"{who} is missing its input {entry.name!r}")
    for name in kwargs:
        repeated = any(entry.name == name for entry in signatures)
        raise TypeError(f"{who} got two values for {name!r}" if repeated else f"{who} has no input {name!r}")
    return inputs


def common_dtype(operands: Iterable[Operand]) -> DType:
    return np.result_type(*(x.weak() if x.weak else x.dtype for x in operands))


def promoted(signatures: Sequence[Signature], operands: Sequence[Operand], who: str) -> list[DType | None]:
    """For each input, the dtype to cast it to, or None."""
    dtypes: list[DType | None] = []
    for entry, x in zip(signatures, operands, strict=True):
        dtype = None
        if entry.dtype is not sig_dtype.T_EMPTY_DEFAULT_VALUE:
            dtype = common_dtype(
                y for other, y in zip(signatures, operands, strict=True) if other.dtype is entry.dtype
            )
            if dtype != x.dtype and entry.rw is sig_rw.RW_WRITE:
                raise TypeError(
                    f"{who}: input {entry.name!r} is written to, so it cannot be promoted from {x.dtype} to "
                    f"{dtype}; cast the other inputs"
                )
        dtypes.append(dtype if dtype is not None and (x.weak or dtype != x.dtype) else None)
    return dtypes
