"""The short lists of what a trace takes at face value. Whatever is on none of them keeps its own meaning."""

from __future__ import annotations

import collections
import enum
import types
from typing import Any

import numpy as np

from megaops.graph.input_spec import InputSpec
from megaops.python_versions import FROZEN_DICTS

CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
MAPPINGS = (
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    collections.Counter,
    types.MappingProxyType,
    *FROZEN_DICTS,
)
# Since NumPy 2.5, `case [a, b]` matches an array. The flag is Py_TPFLAGS_SEQUENCE.
ARRAYS_MATCH_SEQUENCES = bool(np.ndarray.__flags__ & 1 << 5)
SINGLETONS = (type(None), bool, type(Ellipsis), type(NotImplemented), enum.Enum)
# The guards compare these exactly.
_EXACT = frozenset({int, float, complex, str, bytes, range})
# By name, as they are not worth importing. Equal ones may differ in a time zone or a digit, so text counts.
_BY_TEXT = frozenset(
    "fractions.Fraction decimal.Decimal datetime.date datetime.time datetime.datetime datetime.timedelta "
    "datetime.timezone".split()
)
_ARRAY_DTYPES = "?bBhHiIlLqQefdFD"


def is_exact_value(value: Any) -> bool:
    """Whether it never changes, and the guards can tell it from any other that behaves differently."""
    kind = type(value)
    if kind is slice:
        return all(part is None or is_exact_value(part) for part in (value.start, value.stop, value.step))
    if issubclass(kind, np.generic):
        return kind.__module__ == "numpy" and kind is not np.void and kind is not np.record
    return kind in _EXACT or issubclass(kind, (np.dtype, InputSpec))


def is_told_by_text(value: Any) -> bool:
    return f"{type(value).__module__}.{type(value).__name__}" in _BY_TEXT


def is_plain_array(value: Any) -> bool:
    """Whether it holds numbers and means what NumPy means."""
    return type(value) in (np.ndarray, np.memmap) and value.dtype.char in _ARRAY_DTYPES


def is_immutable(value: Any) -> bool:
    """For what the traced code made itself: whether each call can be given the very same one."""
    kind: Any = type(value)
    by_value = kind.__hash__ is not None and kind.__eq__ is not object.__eq__ and not callable(value)
    return by_value or is_exact_value(value) or issubclass(kind, (*SINGLETONS, type, np.ufunc))
