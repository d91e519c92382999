"""The real values behind traced ones, for code that cannot do without them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from megaops.trace.array import Traced, known_array
from megaops.trace.opaque import Opaque, Stacked, is_opaque, is_stacked
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import Reason, refusal


def stand_ins_in(value: Any) -> Iterator[Any]:
    """The traced values and opaque objects, through lists, tuples, dicts and slices."""
    kind = type(value)
    if kind is Traced or issubclass(kind, Opaque):
        yield value
    elif is_stacked(value):
        yield from value.stacks
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from stand_ins_in(item)
    elif isinstance(value, dict):
        yield from stand_ins_in(list(value.values()))
    elif kind is slice:
        yield from stand_ins_in((value.start, value.stop, value.step))


def traced_in(value: Any) -> Iterator[Traced]:
    return (x for x in stand_ins_in(value) if type(x) is Traced)


def can_be_real(x: Traced) -> bool:
    return x._number is not None or known_array(x) is not None


def real_value(x: Traced, purpose: str) -> Any:
    """The value itself. That of a number from outside then becomes part of the cache's key."""
    known = known_array(x)
    if known is not None:
        return known
    if x._number is not None:
        return x._number.specialise()
    if x._kind is int:
        problem = "an open length, or of an int that comes from an array; fix a length in the InputSpec"
    else:
        problem = (
            "a traced array or number, which is not known while tracing. To choose between values use "
            "np.where, or else compute it outside the static function and pass the result in. (An outside "
            "array is known if it is read-only and owns its data.)"
        )
    raise refusal(f"{purpose} needs the value of {problem}", reason=Reason.NEEDS_VALUE)


def made_real(value: Any, purpose: str = "this call") -> Any:
    if type(value) is Traced:
        return real_value(value, purpose)
    if next(traced_in(value), None) is None:
        return value
    if type(value) is slice:
        return slice(*made_real((value.start, value.stop, value.step), purpose))
    if isinstance(value, dict):
        return {key: made_real(item, purpose) for key, item in value.items()}
    make = list if isinstance(value, list) else getattr(value.__class__, "_make", tuple)
    return make(made_real(item, purpose) for item in value)


def is_data(x: Any) -> bool:
    """Whether it is traced, and Python cannot be given its value."""
    return type(x) is Traced and known_array(x) is None and (x._number is None or x._number.differentiated)


def with_arrays(value: Any) -> Any:
    """For where NumPy would convert an operand: opaque objects give way to their arrays."""
    if is_opaque(value):
        return current_recorder().environment.as_array(value)
    if issubclass(type(value), Stacked):
        return value.as_array()
    if type(value) in (list, tuple) and any(map(is_opaque, stand_ins_in(value))):
        return type(value)(map(with_arrays, value))
    return value
