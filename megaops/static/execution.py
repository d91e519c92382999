"""Runs a trace's graph where that takes more than handing the inputs to a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from megaops import _native
from megaops._opdef import PyOpBase
from megaops.compiler.stages import Specialiser
from megaops.graph.arrays import as_input
from megaops.modes import is_debugging_nans
from megaops.python_ops.journal import Journal
from megaops.python_ops.library_call import Frame
from megaops.static.nans import check_for_nans
from megaops.static.op_attributes import watch_attributes


class Stopped(Exception):
    """A run has ended in `error`, after it did what `journal` holds."""

    def __init__(self, error: Exception, journal: Journal) -> None:
        self.error, self.journal = error, journal


class Execution:
    """It is given the graph's inputs, and then an outside object for each of `slots`."""

    def __init__(
        self,
        specialiser: Specialiser,
        slots: Sequence[int],
        slot_count: int,
        attributes: Sequence[tuple[PyOpBase, str]],
    ) -> None:
        self.runner, self._specialiser = _native.Runner(specialiser, opens=True), specialiser
        self._count, self._attributes = len(specialiser.graph.inputs), attributes
        self._slots, self._slot_count = tuple(enumerate(slots, self._count)), slot_count

    def frame_for(self, inputs: Sequence[Any], journal: Journal | None) -> Frame:
        objects = [None] * self._slot_count
        for position, slot in self._slots:
            objects[slot] = inputs[position]
        return Frame(objects, journal)

    def __call__(self, inputs: tuple[Any, ...], journal: Journal | None = None) -> tuple[Any, ...]:
        """The outputs, and then the list of the objects."""
        frame, values = self.frame_for(inputs, journal), inputs[: self._count]
        check = self._attributes and watch_attributes(self._attributes)
        try:
            if journal is not None and is_debugging_nans.get():
                graph, writes = self._specialiser.graph, self._specialiser.writes
                check_for_nans(graph, values, self.frame_for(inputs, journal), writes.values())
            outputs = self.runner.run(values, frame)
            if outputs is None:
                outputs = self._run_converted(values, frame)
        except Exception as error:
            raise Stopped(error, frame.journal) from None
        except BaseException as interrupt:
            frame.journal.leave_contexts(interrupt)
            raise
        if check:
            check()
        return (*outputs, frame.objects)

    def _run_converted(self, values: Sequence[Any], frame: Frame) -> Any:
        """For arrays that programs cannot read as they are, such as those in another byte order."""
        converted = tuple(map(as_input, values))
        outputs = self.runner.run(converted, frame)
        for position in self._specialiser.writes:
            if converted[position] is not values[position]:
                values[position][...] = converted[position]
        return outputs
