"""InputSpec: the type of an array, with lengths that may be left open."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from megaops._opdef import Expect
from megaops.core.dims import check_shape
from megaops.core.node import DType, supported_dtype
from megaops.graph.arrays import as_array
from megaops.graph.lazy import outline_of


def _length(value: Any) -> int | None:
    # The second is an open length of a traced array, as in `InputSpec(x.shape, x.dtype)`.
    if value is None or getattr(value, "_is_open_length", False):
        return None
    if isinstance(value, (bool, np.bool_)) or not hasattr(value, "__index__"):
        raise TypeError(f"a length must be an int, or None or -1 to leave it open, not {value!r}")
    length = operator.index(value)
    if length < -1:
        raise ValueError(f"a length must not be negative, except -1 to leave it open, but it is {length}")
    return None if length == -1 else length


class InputSpec:
    """The shape, dtype and name of an array. A length of None or -1 is open, and reads back as None."""

    __slots__ = ("_fields",)
    __module__ = "megaops"
    _is_distributed = False

    def __init__(
        self,
        shape: Iterable[int | None],
        dtype: Any = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, (list, tuple, np.ndarray)):
            raise TypeError(f"shape must be a list or tuple of lengths, not {type(shape).__name__}")
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a str or None, not {type(name).__name__}")
        if dtype is None:
            raise TypeError("dtype must be a NumPy dtype or its name, not None")
        lengths = tuple(map(_length, shape))
        check_shape(tuple(n or 0 for n in lengths))
        self._fields = (lengths, supported_dtype(np.dtype(dtype)), name, bool(stop_gradient))

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self._fields[0]

    @property
    def dtype(self) -> DType:
        return self._fields[1]

    @property
    def name(self) -> str | None:
        return self._fields[2]

    @property
    def stop_gradient(self) -> bool:
        return self._fields[3]

    @classmethod
    def from_numpy(cls, array: Any, name: str | None = None) -> InputSpec:
        """The spec of exactly this array."""
        if not (hasattr(type(array), "_is_open_length") and hasattr(array, "shape")):  # unless it is traced
            array = as_array(outline_of(array))
        return cls(array.shape, array.dtype, name)

    def batch(self, n: int | None) -> InputSpec:
        """A spec with a new first axis of length `n`."""
        return InputSpec((n, *self.shape), *self._fields[1:])

    def unbatch(self) -> InputSpec:
        """A spec without the first axis."""
        if not self.shape:
            raise ValueError("a spec of shape () has no axis to remove")
        return InputSpec(self.shape[1:], *self._fields[1:])

    def _named(self, name: str) -> InputSpec:
        spec = copy.copy(self)
        spec._fields = (self.shape, self.dtype, name, self.stop_gradient)
        return spec

    def __eq__(self, other: object) -> bool:
        return self._fields == other._fields if isinstance(other, InputSpec) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return InputSpec, (self.shape, self.dtype.name, self.name, self.stop_gradient)

    def __repr__(self) -> str:
        shape, dtype, name, stop_gradient = self._fields
        return f"InputSpec({shape}, {dtype.name!r}, {name=}, {stop_gradient=})"


def expecting(spec: InputSpec, name: str, weak: bool = False) -> Expect:
    return Expect(name, [-1 if n is None else n for n in spec.shape], spec.dtype, weak)
