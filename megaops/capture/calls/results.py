"""Chooses the form of a library call's result, and makes the stand-ins for it."""

from __future__ import annotations

import types
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from megaops._native import Echo
from megaops._opdef import OpDef
from megaops.capture.calls.foreign import ForeignHandler
from megaops.capture.proxies import is_proxy
from megaops.capture.values import SINGLETONS, is_exact_value, is_plain_array, is_told_by_text
from megaops.graph.input_spec import InputSpec
from megaops.python_ops import forms
from megaops.python_ops.forms import Form
from megaops.python_ops.journal import Outcome
from megaops.trace.array import ANY_ORDER, CONTIGUOUS, Storage, Traced, wrap, wrap_known
from megaops.trace.guards import fits_in_a_graph
from megaops.trace.numbers import as_python_number
from megaops.trace.opaque import is_opaque
from megaops.trace.refusals import refusal
from megaops.trace.scopes import Variable

if TYPE_CHECKING:
    from megaops.capture.captures import Captures

# A longer list or dict stays one object.
_MAX_ITEMS = 256


def _is_record(value: Any) -> bool:
    kind = type(value)
    return kind is tuple or (
        issubclass(kind, tuple) and hasattr(kind, "_make") and not getattr(value, "__dict__", None)
    )


def _is_code(value: Any) -> bool:
    return isinstance(value, (type, types.ModuleType, np.ufunc, OpDef))


class CallResults:
    """`place` names the call in the history. With `is_open`, all that can be left open is, from the start.

    `is_fresh` says that no one else holds the lists and dicts in the result, so that they can be taken apart.
    """

    def __init__(
        self, captures: Captures, place: Hashable, is_open: bool, is_fresh: bool, pinned: bool
    ) -> None:
        self._captures, self._place = captures, place
        self._is_open, self._is_fresh, self._pinned = is_open, is_fresh, pinned
        self.specs: list[InputSpec] = []
        self.has_objects = self._is_draw = self._is_in_region = False
        # Each array with what stands for it, and the handlers of the objects.
        self.arrays: list[tuple[Any, Traced]] = []
        self.handlers: list[ForeignHandler] = []

    def _is_left_open(self, path: tuple[Any, ...], value: Any, at_once: bool) -> bool:
        varies = self._captures.history.varies((self._place, path), value)
        is_open = (varies or at_once) and not self._pinned and self._captures.recorder.strategy.opens_results
        self._captures.calls.has_open_results |= is_open
        return is_open

    def _output(self, kind: str, detail: Any, shape: Any, dtype: Any) -> Form:
        self.specs.append(InputSpec(shape, dtype))
        return kind, detail, ()

    def form_of_call(self, outcome: Outcome, is_draw: bool, is_in_region: bool) -> Form:
        """A draw's ints and strings change, but not its shape. In a loop, even a bool must be left open."""
        self._is_draw, self._is_in_region = is_draw or is_in_region, is_in_region
        result = self.form_of(outcome.value, ())
        if not outcome.contents:
            return result
        self._is_fresh = self._is_draw = True
        contents = (self.form_of(value, ("written", n)) for n, value in enumerate(outcome.contents))
        return forms.SEQUENCE, tuple, (result, *contents)

    def form_of(self, value: Any, path: tuple[Any, ...]) -> Form:
        kind = type(value)
        if kind is Echo:
            return forms.ARGUMENT, value.position, ()
        if kind is np.ndarray and is_plain_array(value) and value.dtype.isnative:
            shape = tuple(
                None if self._is_left_open((*path, value.ndim, axis), n, self._is_open) else n
                for axis, n in enumerate(value.shape)
            )
            return self._output(forms.ARRAY, (value.dtype, shape), shape, value.dtype)
        if isinstance(value, np.generic) and is_exact_value(value) and is_plain_array(np.asarray(value)):
            return self._output(forms.SCALAR, kind, (), value.dtype)
        if (kind in (float, complex) or (kind is bool and self._is_in_region)) and not self._pinned:
            return self._output(forms.NUMBER, kind, (), kind)
        if kind in (int, str, bytes):
            if not self._is_left_open(path, value, self._is_open or self._is_draw):
                return forms.CONSTANT, value, ()
            if kind is int and fits_in_a_graph(value):
                return self._output(forms.NUMBER, kind, (), np.int64)
        elif self._pinned or issubclass(kind, (*SINGLETONS, np.dtype)) or _is_code(value):
            return forms.CONSTANT, value, ()
        elif self._takes_apart(value) and not self._is_left_open(path, len(value), False):
            items = value.values() if kind is dict else value
            parts = tuple(self.form_of(item, (*path, n)) for n, item in enumerate(items))
            return (forms.MAPPING, tuple(value), parts) if kind is dict else (forms.SEQUENCE, kind, parts)
        self.has_objects = True
        return forms.OBJECT, (kind, self._captures.calls.new_slot(value)), ()

    def _takes_apart(self, value: Any) -> bool:
        is_plain = type(value) is list or (type(value) is dict and all(map(is_exact_value, value)))
        return (_is_record(value) or (is_plain and self._is_fresh)) and len(value) <= _MAX_ITEMS

    def stand_in(self, form: Form, value: Any, variables: Iterator[Variable], given: Sequence[Any]) -> Any:
        """`given` has the stand-ins of the receiver and the arguments."""
        kind, detail, parts = form
        if kind == forms.ARRAY:
            x = Traced(
                Storage(next(variables)), np.ndarray, CONTIGUOUS if value.flags.c_contiguous else ANY_ORDER
            )
            self.arrays.append((value, x))
            return x
        if kind in (forms.SCALAR, forms.NUMBER):
            x = wrap(next(variables))
            return x if kind == forms.SCALAR else as_python_number(x)
        if kind == forms.CONSTANT:
            return self._captures.wrap_constant(value) if _is_code(value) else value
        if kind == forms.ARGUMENT:
            return given[detail]
        if kind == forms.OBJECT:
            self._check_is_not_traced(value)
            self.handlers.append(ForeignHandler(self._captures, value, slot=detail[1]))
            return self.handlers[-1].proxy
        items = value.values() if kind == forms.MAPPING else value
        made = [self.stand_in(part, item, variables, given) for part, item in zip(parts, items, strict=True)]
        if kind == forms.MAPPING:
            return dict(zip(value, made, strict=True))
        return detail._make(made) if hasattr(detail, "_make") else detail(made)

    def _check_is_not_traced(self, value: Any) -> None:
        seen = self._captures.stand_in_if_seen(value)
        if seen is not None and not is_opaque(seen) and (is_proxy(seen) or type(value).__hash__ is None):
            raise refusal(
                f"a library gave back this {type(value).__name__} of yours, and may give another next time; "
                "have it choose an index instead"
            )

    def folded(self, value: Any, given: Sequence[Any]) -> Any:
        """The stand-in for a result that is the same on every call."""
        kind = type(value)
        if kind is Echo:
            return given[value.position]
        if kind is np.ndarray and is_plain_array(value):
            return wrap_known(value.copy("K"))
        if _is_code(value):
            return self._captures.wrap_constant(value)
        if is_exact_value(value) or is_told_by_text(value) or issubclass(kind, SINGLETONS):
            return value
        if kind is dict:
            return {key: self.folded(item, given) for key, item in value.items()}
        if kind is list or _is_record(value):
            return getattr(kind, "_make", kind)([self.folded(item, given) for item in value])
        return ForeignHandler(self._captures, value, is_folded=True).proxy

    def holds_objects(self, value: Any) -> bool:
        if type(value) in (dict, list) or _is_record(value):
            return any(map(self.holds_objects, value.values() if type(value) is dict else value))
        return not (
            is_plain_array(value) or is_exact_value(value) or issubclass(type(value), (*SINGLETONS, OpDef))
        )
