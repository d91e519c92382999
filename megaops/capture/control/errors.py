"""An error in a side or a body that is being traced becomes a step, which raises it if a run gets there."""

from __future__ import annotations

import dis
import sys
import types
from collections.abc import Sequence
from typing import Any

from megaops.capture.bytecode import is_protected
from megaops.capture.control.sites import current_captures
from megaops.graph.control import Raise
from megaops.graph.subgraph import all_steps_of, inner_graphs
from megaops.trace.array import Traced
from megaops.trace.concrete import is_data, made_real, stand_ins_in
from megaops.trace.refusals import TraceError, is_ours
from megaops.trace.regions import Region

# What NumPy and Python raise for a bad shape or value. Anything else may well come of being traced.
_OF_VALUES = (ValueError, IndexError, ArithmeticError)


# Files refer to this function by its module and name, so it stays here for good.
def raise_again(kind: Any, args: Sequence[Any], attributes: dict[str, Any], texts: dict[int, Any]) -> None:
    """Its `__init__` has run once, while tracing.

    `texts` says how to make the arguments at some positions.
    """
    made = {position: function(*given, **named) for position, (function, given, named) in texts.items()}
    args = [made.get(position, arg) for position, arg in enumerate(args)]
    error = kind.__new__(kind, *args)
    (kind if kind.__module__ == "builtins" else BaseException).__init__(error, *args)
    vars(error).update(attributes)
    raise error


def _frames_of(error: BaseException) -> list[types.TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _users_last(error: BaseException) -> types.TracebackType:
    entries = _frames_of(error)
    return ([entry for entry in entries if not is_ours(entry.tb_frame.f_code.co_filename)] or entries)[-1]


def line_of(error: BaseException) -> tuple[str, int]:
    entry = _users_last(error)
    return entry.tb_frame.f_code.co_filename, entry.tb_lineno


def is_raised_by_user(error: BaseException) -> bool:
    """Whether it comes from a `raise` statement of the traced code."""
    last = _frames_of(error)[-1]
    return (
        last is _users_last(error)
        and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        and type(last.tb_frame.f_globals) is not dict
    )


def is_left_to_a_run(error: Exception) -> bool:
    """For one that has ended the trace: whether it holds data, or an earlier error may take its place."""
    captures = current_captures()
    if any(is_data(x) or id(x) in captures.calls.texts for x in stand_ins_in(error.args)):
        return True
    graphs = [graph for step in captures.recorder.steps for graph in inner_graphs(step.op)]
    ops = [step.op for graph in graphs for step in all_steps_of(graph)]
    return is_raised_by_user(error) and any(type(op) is Raise or getattr(op, "raises", False) for op in ops)


def record_raise(error: Exception, line: tuple[str, int] | None) -> None:
    captures, kind = current_captures(), type(error)
    recorder = captures.recorder
    is_constant = not any(type(x) is not Traced or is_data(x) for x in stand_ins_in(error.args))
    args = made_real(error.args) if is_constant else error.args
    with recorder.attributed_to_line(line):
        if Raise.can_hold(kind, args) and not vars(error):
            recorder.add_step(Raise(kind, args), [], [])
        else:
            known = captures.calls.texts
            texts = {position: known[id(arg)][1:] for position, arg in enumerate(args) if id(arg) in known}
            args = tuple(None if position in texts else arg for position, arg in enumerate(args))
            captures.calls.record_raise(raise_again, (kind, args, vars(error), texts), line)


def defers(region: Region | None, frame: types.FrameType) -> bool:
    """Whether the error that is being handled has been made the end of the region."""
    error = sys.exc_info()[1]
    if region is None or not isinstance(error, Exception) or isinstance(error, TraceError):
        return False
    captures = current_captures()
    if (
        captures.recorder.current_scope is not region
        or captures.recorder.failure
        or is_protected(frame, by_except=True)
    ):
        return False
    is_own = is_raised_by_user(error)
    if not is_own and not isinstance(error, _OF_VALUES):
        return False
    record_raise(error, line := line_of(error))
    if not is_own:
        captures.handled_steps.doubted_line = line
    region.raises = True
    return True
