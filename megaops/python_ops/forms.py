"""The form of what a library call gives: all that the steps after it were recorded for.

A form is `(kind, detail, parts)`, as ext/library_call.pxi reads it. That of `(np.ones(3), "done")` is
`("sequence", tuple, (("array", (float64, (3,)), ()), ("constant", "done", ())))`.
"""

from __future__ import annotations

from typing import Any, TypeAlias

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


def of_error(error: Exception) -> Form:
    return ERROR, (type(error), str(error)), ()


def may_steer(form: Form) -> bool:
    """Whether a trace can depend on such a result without reading it. Text is taken to be for display."""
    kind, detail, _ = form
    if kind == ARRAY:
        return any(n is not None for n in detail[1])
    return kind in (ARGUMENT, SEQUENCE, MAPPING) or (kind == CONSTANT and not isinstance(detail, str))
