"""Finds the steps that could fail while the user's code stands ready to catch the error.

No `except` sees an error that a compiled program raises. So after one, the call is made again undecorated.
And such a step must not be dropped just because nothing uses its result.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from megaops.capture.bytecode import is_protected
from megaops.compiler.cpu.inner_loops import is_numpys
from megaops.core import Node
from megaops.core.dims import is_concrete
from megaops.core.node import MAP, ROUTINE
from megaops.graph.subgraph import Step
from megaops.trace.recorder import Recorder
from megaops.trace.refusals import refusal


def _has_open_lengths(inputs: Sequence[Node], results: Sequence[Node]) -> bool:
    """If so, only a run can tell whether the shapes fit."""
    return not all(is_concrete(node.shape) for node in (*inputs, *results))


def _may_fail(inputs: Sequence[Node], results: Sequence[Node]) -> bool:
    seen, pending = {*inputs}, [*results]
    for node in pending:
        if node not in seen:
            seen.add(node)
            if node.kind in (MAP, ROUTINE) and node.attr.fault is not None:
                return True
            if node.kind == MAP and node.function.ufunc and not is_numpys(node.function.ufunc):
                return True  # SciPy's raise under its own errstate
            pending += node.args
    return False


class HandledSteps:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.found: list[Step] = []
        # That of an error which a side met while it was traced, and which Python itself might not meet.
        self.doubted_line: tuple[str, int] | None = None

    def start(self) -> None:
        """Most functions catch nothing, and pay nothing."""
        self._recorder.observer = self._observe

    def _observe(self, step: Step, inputs: Sequence[Node], results: Sequence[Node]) -> None:
        recorder = self._recorder
        if (
            recorder.runs_with_call
            and is_protected(sys._getframe(), by_except=True)
            and (
                _may_fail(inputs, results) or (recorder.region is None and _has_open_lengths(inputs, results))
            )
        ):
            if recorder.region is not None:
                raise refusal(
                    "this may fail inside a `try`, which a compiled loop or branch cannot catch; test "
                    "for the bad case instead"
                )
            self.found.append(step)
