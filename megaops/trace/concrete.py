"""The real values behind traced ones, for code that cannot do without them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from megaops.trace.array import Traced, known_array
from megaops.trace.refusals import Reason, refusal

WAY_OUT = "compute it outside the static function and pass the result in, or call it through megaops.py_func"


def traced_in(value: Any) -> Iterator[Traced]:
    if type(value) is Traced:
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from traced_in(item)
    elif isinstance(value, dict):
        yield from traced_in(list(value.values()))
    elif type(value) is slice:
        yield from traced_in((value.start, value.stop, value.step))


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
        raise refusal(
            f"{purpose} needs the value of an open length; fix that length in the InputSpec",
            reason=Reason.NEEDS_VALUE,
        )
    raise refusal(
        f"{purpose} needs the value of a traced array, which is not known while tracing. To choose between "
        f"values use np.where; otherwise {WAY_OUT}. (An outside array is known if it is read-only and owns "
        "its data.)",
        reason=Reason.NEEDS_VALUE,
    )


def made_real(value: Any, purpose: str = "this call") -> Any:
    if type(value) is Traced:
        return real_value(value, purpose)
    if next(traced_in(value), None) is None:
        return value
    if type(value) is slice:
        return slice(*made_real((value.start, value.stop, value.step), purpose))
    if isinstance(value, dict):
        return {key: made_real(item, purpose) for key, item in value.items()}
    return (list if isinstance(value, list) else tuple)(made_real(item, purpose) for item in value)
