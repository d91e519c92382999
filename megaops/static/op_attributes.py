"""Refuses a call in which a callback rebinds an attribute of its op that the trace had read.

Guards fetch before the program runs, so a `backward` would get what the previous `forward` had stored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from megaops._opdef import PyOpBase
from megaops.graph.subgraph import describe_op
from megaops.trace.refusals import TraceError


def attributes_read(handlers: Sequence[Any]) -> list[tuple[PyOpBase, str]]:
    return [
        (op, name)
        for handler in handlers
        if isinstance(op := handler.value, PyOpBase)
        for name in handler.read
        if not callable(getattr(type(op), name, None))
        and not isinstance(getattr(type(op), name, None), property)
    ]


def watch_attributes(attributes: Sequence[tuple[PyOpBase, str]]) -> Callable[[], None]:
    """Gives the check to make after the run."""
    before = [getattr(op, name, None) for op, name in attributes]

    def check() -> None:
        for (op, name), value in zip(attributes, before, strict=True):
            if getattr(op, name, None) is not value:
                raise TraceError(
                    f"{describe_op(op)}: `{name}` was set during the call, after the traced code had read "
                    "it; hand it over as a further output instead"
                )

    return check
