"""Checks what the user's functions return, and says whose fault an exception is."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from megaops._opdef import OpDef
from megaops.core.dims import Shape, may_fit, open_as_none
from megaops.core.evaluate import Array
from megaops.core.node import DType
from megaops.graph.arrays import WEAK_TYPES, as_array
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph import describe_op

_NOTE = "in the Python op "


def annotate(error: BaseException, op: OpDef) -> None:
    note = _NOTE + describe_op(op)
    # The list is set by hand, as Python 3.10 has no add_note.
    notes = vars(error).setdefault("__notes__", [])
    if isinstance(notes, list) and note not in notes:
        notes.append(note)


def comes_from_python_op(error: BaseException) -> bool:
    return any(str(note).startswith(_NOTE) for note in getattr(error, "__notes__", ()))


@contextlib.contextmanager
def annotating(op: OpDef) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        annotate(error, op)
        raise


def counted(returned: Any, count: int, who: str, what: str) -> list[Any]:
    """The parts of a tuple or a list. Anything else stands for a tuple of one."""
    parts = list(returned) if isinstance(returned, (tuple, list)) else [returned]
    if len(parts) != count:
        came = "None" if returned is None else len(parts)
        raise ValueError(f"{who} must return {count} {what}{'' if count == 1 else 's'}, not {came}")
    return parts


def as_specs(declared: Any, who: str) -> tuple[InputSpec, ...]:
    specs = () if declared is None else declared if isinstance(declared, (tuple, list)) else (declared,)
    for position, spec in enumerate(specs):
        if not isinstance(spec, InputSpec):
            raise TypeError(
                f"{who} must give an InputSpec for output {position}, not {spec.__class__.__name__}"
            )
    return tuple(specs)


def check_type(shape: Shape, dtype: DType, wanted: Any, subject: str) -> None:
    """`wanted` has a shape, in which None matches any length, and a dtype."""
    found, expected = open_as_none(shape), open_as_none(wanted.shape)
    if not may_fit(found, expected):
        raise ValueError(f"{subject} must have shape {expected}, not {found}")
    if dtype != wanted.dtype:
        raise TypeError(f"{subject} must be {wanted.dtype}, not {dtype}")


def checked_array(value: Any, wanted: Any, subject: str) -> Array:
    if type(value) in (bool, *WEAK_TYPES):
        fits = type(value) is not bool and np.result_type(wanted.dtype, value) == wanted.dtype
        value = np.asarray(value, wanted.dtype if fits else None)
    elif not hasattr(type(value), "__array__"):
        raise TypeError(f"{subject} must be an array, not {type(value).__name__}")
    try:
        array = as_array(value)
    except TypeError as error:
        raise TypeError(f"{subject} must be a {wanted.dtype} array: {error}") from None
    check_type(array.shape, array.dtype, wanted, subject)
    return array


def checked_outputs(returned: Any, specs: Sequence[InputSpec], who: str) -> list[Array]:
    # A call such as `file.write(...)` returns something that nobody means as an output.
    if not specs and not isinstance(returned, (tuple, list, np.ndarray)):
        return []
    parts = counted(returned, len(specs), who, "output")
    return [
        checked_array(part, spec, f"{who}: output {position}")
        for position, (part, spec) in enumerate(zip(parts, specs, strict=True))
    ]
