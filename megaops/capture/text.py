"""Text made from traced values. The graph makes it on each call, and the trace holds an opaque str."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from megaops.capture.proxies import handler_of, is_proxy
from megaops.trace.active import active_recorder
from megaops.trace.array import Traced
from megaops.trace.concrete import is_data, real_value, stand_ins_in
from megaops.trace.opaque import is_opaque
from megaops.trace.refusals import users_line
from megaops.trace.restarts import Switch

if TYPE_CHECKING:
    from megaops.capture.captures import Captures

_CONVERSIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda value: value,
    "s": str,
    "r": repr,
    "a": ascii,
}


def _may_change(captures: Captures, x: Any) -> bool:
    """A number from outside is formatted at once, as for a key of a dict, until it is seen to change."""
    if is_opaque(x):
        handler = handler_of(x)
        return handler.is_folded or not handler.is_constant
    if is_data(x):
        return True
    if x._number is None or x._number.is_specialised:
        return False
    place = users_line(), x._number.guards.names[x._number.locate()]
    return captures.history.varies(place, x._number.value)


def _captures_for(values: Any) -> Captures | None:
    """Those of the trace under way, if text made from these values must be left to its graph."""
    recorder = active_recorder()
    captures: Any = recorder and recorder.environment
    if not captures or captures.is_lazy or captures.recorder.current_scope.is_speculative:
        return None
    changing = [x for x in stand_ins_in(values) if _may_change(captures, x)]  # the history must see each
    return captures if changing else None


def made_by(function: Callable[..., str], /, *args: Any, **kwargs: Any) -> Any:
    captures = _captures_for((args, kwargs))
    if captures is None:
        return function(*args, **kwargs)
    text = captures.calls.record("text", function, args, kwargs, "__call__", is_open=True)
    captures.calls.texts[id(text)] = (
        text,
        function,
        [tuple(x) if type(x) is Field else x for x in args],
        kwargs,
    )
    return text


def real_text(captures: Captures, function: Callable[..., str], x: Any, *args: Any) -> str:
    """For Python's own formatting, which takes only a real str. Each run checks that it is still the same."""
    if not _may_change(captures, x):
        return function(handler_of(x).value if is_proxy(x) else real_value(x, "formatting"), *args)
    if _captures_for(x) is None:
        return repr(x) if type(x) is Traced else handler_of(x).label
    if not captures.recorder.strategy.rewrites_text:
        raise Switch(rewrites_text=True)
    return captures.calls.record("text", function, (x, *args), {}, "__call__", pinned=True)


class Field(NamedTuple):
    """What an f-string has in braces."""

    value: Any
    conversion: str | None
    spec: str


def _formatted(part: Any) -> str:
    if isinstance(part, str):
        return part
    value, conversion, spec = part
    return format(_CONVERSIONS[conversion](value), spec)


# Files refer to this function by its module and name, so it stays here for good.
def joined(*parts: Any) -> str:
    return "".join(map(_formatted, parts))


def join(*parts: Any) -> Any:
    # Whatever can be formatted now is, so that no object of the user's need be handed to the graph.
    is_fixed = [type(part) is str or _captures_for(tuple(part)) is None for part in parts]
    return made_by(
        joined,
        *(_formatted(part) if fixed else tuple(part) for part, fixed in zip(parts, is_fixed, strict=True)),
    )


def percent(left: Any, right: Any) -> Any:
    return made_by(operator.mod, left, right) if type(left) is str else left % right
