"""Refuses a call in which a callback rebinds an attribute of its op that the trace had read.

Guards fetch before the program runs, so a `backward` would get what the previous `forward` had stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megaops import _native
from megaops._opdef import PyOpBase
from megaops.graph.subgraph import describe_op
from megaops.trace.refusals import TraceError


class _Checked:
    def __init__(self, runner: _native.Runner, attributes: Sequence[tuple[PyOpBase, str]]) -> None:
        self.runner, self._attributes = runner, attributes

    def specialise(self, signature: Any) -> Any:
        return self._run

    def _run(self, values: tuple[Any, ...]) -> Any:
        before = [getattr(op, name, None) for op, name in self._attributes]
        results = self.runner.run(values)
        for (op, name), value in zip(self._attributes, before, strict=True):
            if getattr(op, name, None) is not value:
                raise TraceError(
                    f"{describe_op(op)}: `{name}` was set during the call, after the traced code had read "
                    "it; hand it over as a further output instead"
                )
        return results


def checking_attributes(runner: _native.Runner, handlers: Sequence[Any]) -> _native.Runner:
    attributes = [
        (op, name)
        for handler in handlers
        if isinstance(op := handler.value, PyOpBase)
        for name in handler.read
        if not callable(getattr(type(op), name, None))
        and not isinstance(getattr(type(op), name, None), property)
    ]
    return _native.Runner(_Checked(runner, attributes)) if attributes else runner
