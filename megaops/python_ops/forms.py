"""The form of what a library call gives: all that the steps after it were recorded for.

A form is `(kind, detail, parts)`. That of `(np.ones(3), "done")` is
`("sequence", tuple, (("array", (float64, (3,)), ()), ("constant", "done", ())))`.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from megaops._native import are_alike
from megaops.core.dims import may_fit
from megaops.graph.arrays import as_array

Form: TypeAlias = tuple[str, Any, tuple[Any, ...]]

# The kinds, with their details. The first three are outputs of the step.
ARRAY = "array"  # the dtype, and the shape with None for an open length
SCALAR = "scalar"  # the type of a NumPy scalar
NUMBER = "number"  # int, float or complex
CONSTANT = "constant"  # the value
OBJECT = "object"  # the type, and the slot that keeps it for later calls
ARGUMENT = "argument"  # the position among the receiver and the arguments of the one that was given back
SEQUENCE = "sequence"  # the type: a list, a tuple or a named tuple
MAPPING = "mapping"  # the keys of a dict
ERROR = "error"  # the type and the text of what was raised
IGNORED = "ignored"


class Echo:
    """In place of a result that was one of the call's own arguments."""

    def __init__(self, position: int) -> None:
        self.position = position


def take_apart(form: Form, value: Any, arrays: list[Any], objects: list[Any]) -> bool:
    """Whether the value has the form. Its numbers go to `arrays`, and its objects to their slots."""
    kind, detail, parts = form
    if kind == ARRAY:
        if type(value) is not np.ndarray or value.dtype != detail[0]:
            return False
        arrays.append(value if value.flags.carray else as_array(value))
        return value.shape == detail[1] or may_fit(value.shape, detail[1])
    if kind in (SCALAR, NUMBER):
        if type(value) is not detail or (detail is int and abs(value) >= 1 << 62):
            return False
        arrays.append(np.asarray(value))
        return True
    if kind == CONSTANT:
        return are_alike(value, detail)
    if kind == OBJECT:
        objects[detail[1]] = value
        return type(value) is detail[0]
    if kind == ARGUMENT:
        return type(value) is Echo and value.position == detail
    if kind == SEQUENCE:
        items = value if type(value) is detail else None
    elif kind == MAPPING:
        items = value.values() if type(value) is dict and are_alike(tuple(value), detail) else None
    else:
        return kind == IGNORED
    if items is None or len(items) != len(parts):
        return False
    return all(take_apart(part, item, arrays, objects) for part, item in zip(parts, items, strict=True))


def of_error(error: Exception) -> Form:
    return ERROR, (type(error), str(error)), ()
