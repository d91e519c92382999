"""Copies of traced values that later writes do not reach and, if asked, that gradients do not pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from megaops._opdef import StopGradient
from megaops.capture.function_spec import FunctionSpec
from megaops.trace.array import Memory, Traced, assign, known_array, variable_of, wrap_known
from megaops.trace.recorder import current_recorder
from megaops.trace.trees import branches


def as_it_is_now(leaf: Any) -> Any:
    """A copy of an array. Anything else is returned as it is."""
    if type(leaf) is not Traced:
        return leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf
    if leaf._kind is not np.ndarray:
        return leaf
    known = known_array(leaf)
    if known is not None:
        return wrap_known(known.copy("K"))
    return Traced(Memory(variable_of(leaf)), np.ndarray, leaf._layout)


def without_gradient(leaf: Any) -> Any:
    if type(leaf) is not Traced or known_array(leaf) is not None or leaf.dtype.kind not in "fc":
        return as_it_is_now(leaf)
    (variable,) = current_recorder().emit(StopGradient(), [variable_of(leaf)])
    copy = Traced(Memory(variable), leaf._kind, leaf._layout)
    copy._host = leaf._host and leaf._host.alias(differentiated=False)
    return copy


def call_with_stops(function: Callable[..., Any], spec: FunctionSpec, args: Any, kwargs: Any) -> Any:
    """Calls a static function's body in another's trace, and cuts the gradient where its specs say so."""
    if not any(getattr(leaf, "stop_gradient", False) for leaf in spec.flat_input_spec):
        return function(*args, **kwargs)
    copies: dict[int, tuple[Any, Any]] = {}

    def stopped(entry: Any, value: Any) -> Any:
        if getattr(entry, "stop_gradient", False) and type(value) is Traced:
            return copies.setdefault(id(value), (value, without_gradient(value)))[1]
        wanted, found = branches(entry), branches(value)
        if wanted is None or found is None:
            return value
        keys = found[0] if isinstance(value, (list, tuple)) else wanted[0]
        entries = dict(zip(keys, wanted[1], strict=False))
        return found[2]([stopped(entries.get(key), x) for key, x in zip(found[0], found[1], strict=True)])

    # A method that is reached through its class still has `self` among its parameters.
    entries = [*[None] * (spec.args_name[:1] == ["self"]), *(spec.input_spec or ())]
    by_name = dict(zip(spec.args_name, entries, strict=False))
    result = function(*stopped(entries, args), **stopped(by_name, kwargs))
    for original, copy in copies.values():
        if copy._memory is not original._memory and copy._memory.written:
            assign(original, copy)
    return result
