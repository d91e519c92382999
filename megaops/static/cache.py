"""What a static function does when its cache has no answer: trace the call, or else run it undecorated."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from megaops._native import MISSING, Entry, GuardCode, TidyDispatcher
from megaops.capture.function_spec import FunctionSpec, Path, as_specified
from megaops.capture.history import History
from megaops.graph.input_spec import InputSpec
from megaops.locks import ProcessLock
from megaops.modes import is_debugging_nans
from megaops.python_ops.journal import Journal, Surprise
from megaops.static.attempts import Call, Failure, Request, trace_call
from megaops.static.execution import Execution, Stopped
from megaops.static.nans import run_checking_for_nans
from megaops.static.resume import resume
from megaops.static.tracebacks import hide_our_frames, is_raised_by_us, last_line_of
from megaops.trace.refusals import FallbackWarning, TraceError, is_ours, located, refusal

_TRACES_BEFORE_WARNING = 8
# Another thread may change what a function reads between its trace and its run.
_ATTEMPTS = 4
# A trace adds 1 to a function's debt, or an eighth if only a shape is new, and so many hits pay 1 off.
_MAX_DEBT, _HITS_TO_PAY_FOR_A_TRACE = 32, 20
# After so many kinds of call have fallen back, any that is new does.
_MAX_FALLBACKS = 4


def _warn(message: str, category: type[Warning]) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and is_ours(frame.f_code.co_filename):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def _call_with_specs(
    function: Callable[..., Any], spec: FunctionSpec, skipped: int, /, *args: Any, **kwargs: Any
) -> Any:
    """A function that has fallen back still keeps to its input_spec. `skipped` counts its `self`."""
    specs, given = spec.specs_by_path(args[skipped:]), list(args)
    for position, value in enumerate(args[skipped:]):
        found = specs.get(spec.path_of(position))
        if isinstance(found, InputSpec) and not isinstance(value, np.ndarray):
            given[skipped + position] = as_specified(value, found.dtype)
    return function(*given, **kwargs)


def _can_start_again(entry: Entry, journal: Journal) -> bool:
    """Whether a run that has failed has done nothing that the journal would not replay."""
    has_written = entry.trace.written and not entry.trace.specialiser.writes_last
    return not (has_written or journal.results or journal.is_incomplete)


def _may_be_too_open(entry: Entry, journal: Journal) -> bool:
    """If so, a trace for the call's own lengths has the last word on its error."""
    return entry.trace.has_opened and _can_start_again(entry, journal)


class Cache(TidyDispatcher):
    """A function with the attribute `_needs_graph`, such as a gradient, cannot run undecorated."""

    _tidy_error = staticmethod(hide_our_frames)

    def __init__(self, function: Callable[..., Any], spec: FunctionSpec, level: int, fallback: bool) -> None:
        self._function, self.function_spec, self._level, self._fallback = function, spec, level, fallback
        self._needs_graph = hasattr(type(function), "_needs_graph")
        self._traced_count = self._hits_counted = 0
        self._debt, self._has_warned = 0.0, False
        self._history, self._lock = History(), ProcessLock()

    @property
    def _may_fall_back(self) -> bool:
        return self._fallback and not self._needs_graph

    def _traces(self) -> list[Any]:
        """Most recently used first. If every call has fallen back, this raises why."""
        entries = self._entries  # once, since another thread may replace them
        traces = [entry.trace for entry in entries if entry.plain is None]
        if entries and not traces:
            raise TraceError(f"{self!r} has no graph, since it runs undecorated: {entries[0].trace}")
        return traces

    def _forget(self, entry: Entry) -> None:
        """This may undo another thread's change to the entries, which costs a trace and no more."""
        self._entries = tuple(other for other in self._entries if other is not entry)

    def _is_lazy(self) -> bool:
        return any(entry.plain is None and type(entry.execute) is not Execution for entry in self._entries)

    # Calls

    def _call_missed(self, args: tuple[Any, ...], kwargs: dict[str, Any], instance: Any) -> Any:
        return self._carry_on(Call(args, kwargs, instance), Journal(), None, None)

    def _call_failed(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], instance: Any, entry: Entry, error: Exception
    ) -> Any:
        journal = error.journal if type(error) is Stopped else Journal()
        try:
            return self._carry_on(Call(args, kwargs, instance), journal, entry, error)
        finally:
            del error  # its traceback leads back here

    def _carry_on(self, call: Call, journal: Journal, entry: Entry | None, error: Exception | None) -> Any:
        """Takes a call to its end, from its start or from where `entry` has stopped with `error`."""
        found: Entry | Failure | None = entry
        surprised: list[Entry] = []
        may_open = True
        try:
            specs = self._complete_specs(call, self.function_spec.specs_by_path(call.args))
            for _ in range(len(self._entries) + _ATTEMPTS):
                if error is not None:
                    assert type(found) is Entry
                    error = error.error if type(error) is Stopped else error
                    if self._unrolls_after(error, found, journal):
                        self._forget(found)
                    elif not isinstance(error, Surprise):
                        if not _may_be_too_open(found, journal):
                            return self._after_error(call, journal, found, error)
                        may_open = False
                    surprised.append(found)
                    self._history.varying |= journal.surprising
                    if journal.is_incomplete:
                        self._forget(found)
                        raise error
                found, error = self._entry_for(call, specs, journal, surprised, may_open), None
                if isinstance(found, Failure):
                    return self._fall_back(call, journal, found)
                if found.plain is not None:
                    return self._run_plainly(call, journal)
                try:
                    result = found.run(*call, journal if journal or is_debugging_nans.get() else None)
                except Exception as stop:
                    error, journal = stop, stop.journal if type(stop) is Stopped else journal
                    continue
                if result is not MISSING:
                    self._remember(found)
                    return result
            assert type(found) is Entry
            if type(error) is Stopped and isinstance(error.error, Surprise):
                return self._fall_back(call, journal, self._give_up(str(error.error)))
            outcome = found.match(*call)
            reason = (
                found.trace.guards.explain(outcome) if isinstance(outcome, int) else "what it reads changes"
            )
            message = f"no trace of {self!r} holds even for the call that made it: {reason} on every read"
            return self._fall_back(call, journal, self._give_up(message))
        except BaseException as ending:
            journal.leave_contexts(ending)
            raise
        finally:
            error = found = None

    def _unrolls_after(self, error: Exception, entry: Entry, journal: Journal) -> bool:
        """Whether the call might go through, were its loops not rolled. If so, later traces unroll them."""
        if type(error) is not OverflowError or not _can_start_again(entry, journal):
            return False
        self._history.unroll(entry.trace.rolled_by_choice, "a Python int in it outgrows 64 bits")
        return bool(entry.trace.rolled_by_choice)

    def _after_error(self, call: Call, journal: Journal, entry: Entry, error: Exception) -> Any:
        """Python might have gone on where the program could not: in an `except`, or with a larger int."""
        trace = entry.trace
        may_go_on = trace.handled_line is not None or type(error) is OverflowError
        if may_go_on and self._may_fall_back and _can_start_again(entry, journal):
            result = self._run_plainly(call, journal)
            self._warn_once(
                located(f"the compiled program raised {error!r}", trace.handled_line), "such a call"
            )
            return result
        if (
            self._may_fall_back
            and trace.changed_state
            and not (journal.is_incomplete or any(x.label == "raise" for x in journal.outcomes.values()))
            and any(x.error is error for x in journal.outcomes.values())
        ):
            return self._run_plainly(call, journal)  # for what the function changes before the library fails
        try:
            raise error
        finally:
            del error

    # Tracing

    def _complete_specs(self, call: Call, specs: Mapping[Path, Any]) -> Mapping[Path, Any]:
        return specs

    def _entry_for(
        self,
        call: Call,
        specs: Mapping[Path, Any],
        journal: Journal,
        surprised: Collection[Entry],
        may_open: bool,
    ) -> Entry | Failure:
        with self._lock():
            for entry in self._entries:
                if entry not in surprised and not isinstance(entry.match(*call), int):
                    return entry
            if (reason := self._keeps_retracing(call)) is not None:
                return self._give_up(f"it keeps being traced again, because {reason}")
            return self._trace(call, specs, journal, self._may_fall_back, is_dry=False, may_open=may_open)

    def _graph_for(self, call: Call, specs: Mapping[Path, Any], exact: bool = False) -> Entry:
        """The compiled entry for a call that is not made. With `exact`, it must have these very specs."""
        specs = self._complete_specs(call, specs)
        with self._lock():
            for entry in self._entries:
                if (
                    entry.plain is None
                    and not entry.trace.has_opened
                    and not isinstance(entry.match(*call), int)
                ):
                    if not exact or entry.trace.specs == specs:
                        return entry
            journal = Journal()
            try:
                found = self._trace(call, specs, journal, may_fall_back=False, is_dry=True)
            finally:
                journal.rewind()
            assert type(found) is Entry
            return found

    def _trace(
        self,
        call: Call,
        specs: Mapping[Path, Any],
        journal: Journal,
        may_fall_back: bool,
        is_dry: bool,
        may_open: bool = False,
    ) -> Entry | Failure:
        reason = self._why_missed(call)[1] if self._traced_count + 1 == _TRACES_BEFORE_WARNING else None
        function, spec, history, level = self._function, self.function_spec, self._history, self._level
        try:
            found = trace_call(
                Request(function, spec, call, specs, history, level, journal, may_fall_back, is_dry, may_open)
            )
        except TraceError:
            journal.rewind()
            raise
        if type(found) is Entry:
            self._remember(found)
            self._traced_count += 1
            if reason is not None and not found.trace.has_opened:
                _warn(f"{self!r} keeps being traced again, because {reason}", RuntimeWarning)
        return found

    def _why_missed(self, call: Call) -> tuple[GuardCode | None, str | None]:
        """The kind of guard by which the latest trace rejects a call, and that in words."""
        for entry in self._entries:
            if entry.plain is None:
                if not isinstance(position := entry.match(*call), int):
                    return None, "what a library gives changes in type, shape or value"
                return entry.trace.guards.program[position].code, entry.trace.guards.explain(position)
        return None, None

    def _keeps_retracing(self, call: Call) -> str | None:
        code, reason = self._why_missed(call)
        paid, self._hits_counted = (self._hits - self._hits_counted) / _HITS_TO_PAY_FOR_A_TRACE, self._hits
        self._debt = max(self._debt - paid, 0) + (0.125 if code == GuardCode.EXPECT_ARRAY else 1)
        return reason if self._debt > _MAX_DEBT and not self._needs_graph and not self._is_lazy() else None

    # Falling back

    def _give_up(self, message: str) -> Failure:
        """On tracing this function at all."""
        code = getattr(self._function, "__code__", None)
        error = refusal(message, code and (code.co_filename, code.co_firstlineno))
        if not self._may_fall_back or self._is_lazy():
            raise error
        self._entries = ()
        return Failure(error)

    def _plain(self) -> Callable[..., Any]:
        spec, skipped = self.function_spec, self._instance_ref is not None
        return (
            functools.partial(_call_with_specs, self._function, spec, skipped)
            if spec.input_spec
            else self._function
        )

    def _run_plainly(self, call: Call, journal: Journal) -> Any:
        args = [*call.args] if call.instance is None else [call.instance, *call.args]
        run = functools.partial(resume, self._plain(), args, dict(call.kwargs), journal)
        return run_checking_for_nans(run) if is_debugging_nans.get() else run()

    def _warn_once(self, reason: str, what: str = "it") -> None:
        if not self._has_warned:
            # Where the warning is an error, each call raises it.
            _warn(f"{self!r} cannot be compiled, so {what} runs undecorated: {reason}", FallbackWarning)
            self._has_warned = True

    def _remember_fallback(self, guards: tuple[Any, ...], reason: str) -> None:
        """Its entry has the reason in place of a trace."""
        with self._lock():
            earlier = [entry for entry in self._entries if entry.plain is not None]
            compiled = [entry for entry in self._entries if entry.plain is None]
            if len(earlier) + 1 >= _MAX_FALLBACKS:
                earlier, guards = [], ()
            self._entries = (
                *compiled,
                *earlier,
                Entry(guards, (), None, None, (), (), reason, self._plain()),
            )

    def _fall_back(self, call: Call, journal: Journal, failure: Failure) -> Any:
        error, guards, checkpoint = failure
        if checkpoint is None:
            try:
                self._warn_once(str(error))
            except FallbackWarning:
                journal.rewind()
                raise
            self._remember_fallback(guards, str(error))
            return self._run_plainly(call, journal)
        # Only the function itself can tell whether the error is its own, or came of being traced.
        try:
            result = self._run_plainly(call, journal)
        except (type(error), TraceError):
            if not is_raised_by_us(error):
                raise
            checkpoint.restore()
        else:
            reason = f"tracing it raised {error!r}; move that code out of the function"
            self._warn_once(reason := located(reason, last_line_of(error)))
            self._remember_fallback(guards, reason)
            return result
        raise error  # it names the op and its operands
