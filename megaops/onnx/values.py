"""A builder's variables, with some of an array's operators. Steps on constants are computed at once."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import megaops
from megaops import InputSpec, ops

_scope: contextvars.ContextVar[Scope] = contextvars.ContextVar("scope")
_label = contextvars.ContextVar("label", default="")
# A traced function gets a constant of up to this many elements as it is, so that it can steer Python.
_SMALL = 64


class Value(NDArrayOperatorsMixin):
    """`shape` has None for an open length. `constant` is None unless the contents are known."""

    def __init__(self, spec: InputSpec, constant: Any = None) -> None:
        self.shape: tuple[Any, ...] = spec.shape
        self.dtype, self.ndim, self.constant = spec.dtype, len(spec.shape), constant
        # For the shape of an array with open lengths, those that are fixed.
        self.known_items: tuple[int | None, ...] | None = None
        # Exporters spell log(sum(exp(x))) out, which loses small terms. So `exp(x)` remembers its `x`, and
        # their sum a better way to its logarithm.
        self.exponent: Value | None = None
        self.logarithm: Callable[[], Value] | None = None

    __hash__ = object.__hash__

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.shape, self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("an input that is only known when the model runs must be a constant here")

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any) -> Any:
        known = [x.constant if isinstance(x, Value) else x for x in operands]
        if not any(x is None for x in known):
            return as_value(function(*known))
        return apply(ops.MatrixMul() if function is np.matmul else ops.Ufunc(function), *operands)

    def astype(self, dtype: Any) -> Any:
        return self if self.dtype == dtype else apply(ops.TypeCvt(dtype), self)

    def transpose(self, *axes: int) -> Any:
        return self if [*axes] == [*range(self.ndim)] else apply(ops.Dimshuffle(axes), self)

    def __getitem__(self, index: Any) -> Any:
        """As NumPy's, for slices, integers and integer arrays, or else for None and whole slices."""
        items = index if isinstance(index, tuple) else (index,)
        if self.constant is not None and (known := _known_index(items)) is not None:
            return as_value(self.constant[known])
        if new := [axis for axis, item in enumerate(items) if item is None]:
            return apply(ops.AddAxis(new), self)
        flags, bounds = selection(items)
        is_basic = all(np.ndim(bound) == 0 for bound in bounds)
        return (
            apply((ops.Subtensor if is_basic else ops.IndexingMultiAxisVec)(flags), self, *bounds)
            if flags
            else self
        )


def _known_index(items: Sequence[Any]) -> tuple[Any, ...] | None:
    parts = [part for x in items for part in ((x.start, x.stop, x.step) if isinstance(x, slice) else (x,))]
    return None if any(isinstance(part, Value) for part in parts) else tuple(items)


def selection(items: Sequence[Any]) -> tuple[list[tuple[Any, ...]], list[Any]]:
    """An index as the indexing ops take it: their `items`, and their further inputs."""
    flags, bounds = [], []
    for axis, item in enumerate(items):
        parts = (
            [item.start, item.stop, item.step, None] if isinstance(item, slice) else [None, None, None, item]
        )
        if given := [part for part in parts if part is not None]:
            flags.append((axis, *(part is not None for part in parts)))
            bounds += given
    return flags, bounds


def as_value(x: Any) -> Any:
    return x if isinstance(x, Value) else Value(InputSpec.from_numpy(array := np.asarray(x)), array)


class Scope:
    """A graph that is being built. A value from outside becomes a further input when it is first used."""

    def __init__(self, name: str) -> None:
        self._builder = ops.SubgraphBuilder(name)
        # By id: the value, which keeps its id its own, and its variable.
        self._variables: dict[Any, tuple[Any, int]] = {}
        self.captured: list[Value] = []

    def __enter__(self) -> Scope:
        self._token = _scope.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _scope.reset(self._token)

    def _new(self, variable: int) -> Value:
        spec = self._builder.spec(variable)
        assert spec is not None
        value = Value(spec)
        self._variables[id(value)] = value, variable
        return value

    def input(self, spec: InputSpec) -> Any:
        return self._new(self._builder.input(spec))

    def variable_of(self, x: Any) -> int:
        known = x.constant if isinstance(x, Value) else x
        is_small = known is not None and np.size(known) <= _SMALL
        key = (
            (type(known), (array := np.asarray(known)).dtype, array.shape, array.tobytes())
            if is_small
            else id(x)
        )
        if key not in self._variables:
            self.captured += [x] * (known is None)
            self._variables[key] = (
                x,
                self._builder.input(x.spec) if known is None else self._builder.apply_const(known),
            )
        return self._variables[key][1]

    def apply(self, op: Any, operands: Sequence[Any]) -> list[Value]:
        if isinstance(op, ops.OpDef):
            op.scope = _label.get()
        return [*map(self._new, self._builder.apply(op, [*map(self.variable_of, operands)]))]

    def finished(self, outputs: Sequence[Any]) -> ops.SubgraphBuilder:
        self._builder.outputs([*map(self.variable_of, outputs)])
        return self._builder


@contextlib.contextmanager
def labelled(label: str) -> Iterator[None]:
    """Steps get this as their scope, which errors and reports show."""
    token = _label.set(label)
    try:
        yield
    finally:
        _label.reset(token)


def record(op: Any, *operands: Any) -> list[Any]:
    """Adds a step even if the operands are constants."""
    return _scope.get().apply(op, operands)


def apply_all(op: ops.OpDef, *operands: Any) -> list[Any]:
    known = [x.constant if isinstance(x, Value) else x for x in operands]
    return (
        record(op, *operands)
        if any(x is None for x in known)
        else [*map(as_value, megaops.apply(op, *known))]
    )


def apply(op: ops.OpDef, *operands: Any) -> Any:
    return apply_all(op, *operands)[0]


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a NumPy function take and give values. It is traced, unless they are all constants."""

    @functools.wraps(function)
    def on_values(*args: Any, **attributes: Any) -> Any:
        values = [x for x in args if isinstance(x, Value)]
        is_known = all(x.constant is not None for x in values)
        passed = [] if is_known else [x for x in values if x.constant is None or x.constant.size > _SMALL]

        @functools.wraps(function)
        def call(*arrays: Any) -> Any:
            by_id = dict(zip(map(id, passed), arrays, strict=True))
            return function(
                *[by_id.get(id(x), x.constant) if isinstance(x, Value) else x for x in args], **attributes
            )

        results = call() if is_known else record(call, *passed)
        results = [*map(as_value, results if isinstance(results, (list, tuple)) else [results])]
        return results[0] if len(results) == 1 else tuple(results)

    return on_values
