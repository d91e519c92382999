"""Turns the arrays and numbers from outside into inputs of the graph, and guards their types."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from megaops import core
from megaops._opdef import StopGradient
from megaops.capture.function_spec import as_specified, name_of
from megaops.capture.history import History
from megaops.core.dims import none_as_open
from megaops.core.node import supported_dtype
from megaops.graph.arrays import WEAK_TYPES, as_array
from megaops.graph.input_spec import InputSpec
from megaops.graph.lazy import is_dask_array, is_lazy, outline_of
from megaops.trace.array import ANY_ORDER, CONTIGUOUS, Storage, Traced, lengths_of, wrap_known
from megaops.trace.guarded_number import GuardedNumber
from megaops.trace.guards import Guards, Source, fits_in_a_graph
from megaops.trace.recorder import Recorder
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Variable


class Input:
    """An array or a number that the graph may take as an input."""

    def __init__(self, source: Source, spec: InputSpec, variable: Variable, traced: Traced) -> None:
        self.source, self.spec, self.variable, self.traced = source, spec, variable, traced

    @property
    def is_array(self) -> bool:
        return self.traced._kind is np.ndarray


def can_be_input(number: Any) -> bool:
    if isinstance(number, (np.number, np.bool_)):
        return number.dtype.char not in "mgG"
    return type(number) in WEAK_TYPES and fits_in_a_graph(number)


def can_steer(source: Source) -> bool:
    """Whether control flow may depend on a number. A NumPy float among the arguments is only data."""
    return type(source.value) in WEAK_TYPES or isinstance(source.value, np.integer) or not source.path


def _is_constant(array: Any) -> bool:
    return type(array) is np.ndarray and not array.flags.writeable and array.flags.owndata


def as_plain(value: Any) -> Any:
    """An object that held a NumPy array when it was traced may hold a Dask array in a later call."""
    return np.asarray(outline_of(value))


class Inputs:
    def __init__(self, recorder: Recorder, guards: Guards, history: History) -> None:
        self._recorder, self._guards, self._history = recorder, guards, history
        self._inputs: list[Input] = []
        self._specified: list[tuple[Source, InputSpec, Traced]] = []
        self.constant_arrays: list[Source] = []
        # Whether one is a Dask array, or has a distributed spec, so that the call gives Dask arrays.
        self.are_lazy = False

    def __iter__(self) -> Iterator[Input]:
        return iter(self._inputs)

    def number(self, source: Source) -> Traced:
        value = source.value
        self._guards.expect_number(source.register, type(value))
        kind = type(value) if type(value) in WEAK_TYPES else np.generic
        traced = self._add(source, InputSpec((), np.asarray(value).dtype), kind)
        if can_steer(source):
            traced._number = GuardedNumber(self._guards, value, source.register)
            if self._recorder.strategy.opens_lengths and (kind is int or isinstance(value, np.integer)):
                traced._number.keeps_changing = self._history.keeps_changing(source.name, int(value))
        return traced

    def array(self, source: Source) -> Any:
        if _is_constant(source.value) and not source.path and not source.is_derived:
            return self._constant(source)
        self.are_lazy |= is_lazy(source.value)
        try:
            if type(source.value) is not np.ndarray:
                as_array(outline_of(source.value))  # it refuses the subclasses that behave differently
            source = self._converted(source, as_plain)
            dtype = supported_dtype(source.value.dtype.newbyteorder("="))
        except TypeError as error:
            raise refusal(f"`{source.name}`: {error}") from None
        shape = source.value.shape
        if self._recorder.strategy.opens_lengths and not self.are_lazy:
            shape = self._history.opened(source.name, shape)
            self._recorder.has_opened |= None in shape
        traced = self._array(source, InputSpec(shape, dtype), shortest=2)
        self._recorder.guarded_lengths.add_array(self._guards, source, lengths_of(traced))
        return traced

    def specified(self, source: Source, spec: InputSpec) -> Traced:
        """The input for an argument that has a spec."""
        for earlier, earlier_spec, traced in self._specified:
            named_alike = spec.name is not None and spec.name == earlier_spec.name
            same = earlier.value is source.value
            if named_alike and not same:
                raise ValueError(
                    f"arguments {earlier.name!r} and {source.name!r} share the spec name {spec.name!r}, "
                    "so they must be the same array"
                )
            typed_alike = (spec.shape, spec.stop_gradient) == (earlier_spec.shape, earlier_spec.stop_gradient)
            if named_alike or (same and typed_alike and isinstance(source.value, np.ndarray)):
                self._guards.expect_same(source.register, earlier.register)
                return traced
        traced = self._array(self._converted(source, functools.partial(as_specified, dtype=spec.dtype)), spec)
        self._specified.append((source, spec, traced))
        return traced

    def release(self) -> None:
        self._inputs, self._specified, self.constant_arrays = [], [], []

    def _constant(self, source: Source) -> Any:
        guards = self._guards
        guards.expect_is(source.register, source.value)
        guards.expect_is(guards.call(operator.attrgetter("flags.writeable"), source.register), False)
        self.constant_arrays.append(source)
        return wrap_known(source.value) if source.value.dtype.kind in "biufc" else source.value

    def _converted(self, source: Source, convert: Callable[[Any], Any]) -> Source:
        if type(source.value) is np.ndarray:
            return source
        self._guards.expect_type(source.register, type(source.value))
        return source if is_dask_array(source.value) else source.converted(convert, self._guards)

    def _array(self, source: Source, spec: InputSpec, shortest: int = 0) -> Traced:
        """`shortest` is for the open lengths."""
        is_dask = is_dask_array(source.value)
        self.are_lazy |= is_dask or spec._is_distributed
        typed = self._guards.call(outline_of, source.register) if is_dask else source.register
        self._guards.expect_array(typed, spec.dtype, spec.shape, shortest)
        if source.from_call:
            self._guards.note_distinct(source)
        layout = CONTIGUOUS if is_dask or source.value.flags.c_contiguous else ANY_ORDER
        traced = self._add(source, spec, np.ndarray, layout)
        if not source.may_be_written:
            traced._storage.refusal_to_write = (
                f"`{source.name}` is a global or closure variable, which a static function cannot write to; "
                "pass it as an argument"
            )
        return traced

    def _add(self, source: Source, spec: InputSpec, kind: type, layout: int = CONTIGUOUS) -> Traced:
        shape = none_as_open(spec.shape)
        weak = kind if kind in WEAK_TYPES else None
        variable = self._recorder.new_variable(core.placeholder(shape, spec.dtype, weak), self._recorder.root)
        seen = self._recorder.emit(StopGradient(), [variable])[0] if spec.stop_gradient else variable
        traced = Traced(Storage(seen), kind, layout)
        traced._storage.scope = self._recorder.root
        name = spec.name or (name_of(source.path) if source.path else source.name.removeprefix("self."))
        self._inputs.append(Input(source, spec._named(name), variable, traced))
        return traced
