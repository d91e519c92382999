"""Turns what users pass into arrays that a program can read."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from megaops.core.evaluate import Array
from megaops.core.node import supported_dtype

WEAK_TYPES = (int, float, complex)


class BuilderVariable(int):
    """A number that a SubgraphBuilder has given out, and knows again by identity."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __copy__(self) -> BuilderVariable:
        return self

    def __deepcopy__(self, memo: Any) -> BuilderVariable:
        return self


def refuse_builder_variable(value: Any) -> None:
    if type(value) is BuilderVariable:
        raise TypeError(
            f"%{value} is a builder's variable, not a number; give the op or the function to that builder's "
            "apply(), with ops.PyFunc in place of py_func"
        )


def as_array(value: Any) -> Array:
    """A plain, aligned array in native byte order; `value` itself if it is one."""
    if type(value) is not np.ndarray:
        refuse_builder_variable(value[0] if type(value) in (list, tuple) and value else value)
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(value, masked.MaskedArray):
            raise TypeError(
                "masked arrays are not supported, as the mask would be lost; pass array.filled(...)"
            )
        if isinstance(value, np.matrix):
            raise TypeError("np.matrix is not supported, as its operators differ; pass np.asarray(matrix)")
        value = np.asarray(value)
    kinds = {"O": "object", "S": "string", "U": "string", "T": "string", "M": "datetime", "m": "timedelta"}
    if value.dtype.kind in kinds:
        raise TypeError(f"{kinds[value.dtype.kind]} arrays are not supported (the dtype is {value.dtype})")
    dtype = supported_dtype(value.dtype)
    if (
        value.dtype.isnative
        and value.flags.aligned
        and not any(stride % dtype.itemsize for stride in value.strides)
    ):
        return value
    return value.astype(dtype, order="C")


def as_input(value: Any) -> Any:
    """As `as_array`, but Python numbers stay as they are, and so stay weak."""
    return value if type(value) in WEAK_TYPES else as_array(value)
