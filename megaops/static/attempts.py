"""Traces one call, as often as it takes to find a strategy that works."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from megaops import _native
from megaops.capture.callback_only import NotSettled
from megaops.capture.captures import Captures
from megaops.capture.control.errors import is_left_to_a_run, line_of, record_raise
from megaops.capture.control.retries import with_less_rolled, with_more_rolled
from megaops.capture.function_spec import FunctionSpec, Path, describe
from megaops.capture.history import History
from megaops.capture.logged_containers import is_logged
from megaops.capture.reach import Checkpoint
from megaops.numpy_api import operators  # noqa: F401  (completes the traced array)
from megaops.python_ops.journal import Journal
from megaops.python_versions import NEWEST_KNOWN
from megaops.signals import comes_from_signal_handler
from megaops.static.effects import checkpoint_of, effects_of
from megaops.static.entry import make_entry
from megaops.trace.guards import INSTANCE, KEYWORDS, POSITIONAL, Source
from megaops.trace.recorder import Recorder
from megaops.trace.refusals import NoGradient, Reason, TraceError, refusal
from megaops.trace.restarts import Restart, Strategy

# The steps that a trace may record: as many as compile in a few seconds or, where the call has no other way
# to run, as many as are recorded in that time.
_BUDGET, _LARGE_BUDGET = 40_000, 200_000
_NO_SOURCE = (
    "Its loops and branches cannot be compiled as they stand, since its source is not to be had. Put it in a "
    "file, or use megaops.cond, while_loop, fori_loop and scan."
)


class Call(NamedTuple):
    """A call with its arguments in their positions. `instance` is None unless it is a method's."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    instance: Any


class Request(NamedTuple):
    """What to trace. `specs` has the leaves of input_spec. With `is_dry`, no run will follow."""

    function: Callable[..., Any]
    spec: FunctionSpec
    call: Call
    specs: Mapping[Path, Any]
    history: History
    level: int
    journal: Journal
    may_fall_back: bool
    is_dry: bool
    # Whether lengths that keep changing may be left open.
    may_open: bool = False


class Failure(NamedTuple):
    """Why a call that may fall back has no trace. Any other that passes `guards` would have none either."""

    error: Exception
    guards: tuple[Any, ...] = ()
    # Of what the function changed before an error that is no refusal.
    checkpoint: Checkpoint | None = None


class Attempt:
    def __init__(self, request: Request, strategy: Strategy) -> None:
        self._request = request
        self._recorder = Recorder(strategy, _BUDGET if request.may_fall_back else _LARGE_BUDGET)
        request.history.varying |= strategy.varying_numbers
        self._captures = Captures(
            self._recorder,
            request.function,
            request.specs,
            request.history,
            request.journal,
            request.may_fall_back,
            request.is_dry,
        )
        self._has_begun = False

    def run(self) -> _native.Entry:
        recorder, captures, function = self._recorder, self._captures, self._request.function
        with recorder.recording():
            if sys.version_info[:2] > NEWEST_KNOWN:
                raise refusal("this megaops knows Pythons up to {}.{}; upgrade it".format(*NEWEST_KNOWN))
            returned = self._call_function()
            recorder.finish(returned)
            effects = effects_of(captures, returned)
        if not captures.callback_only.is_settled(len(recorder.steps)):
            raise NotSettled
        name = getattr(function, "__name__", type(function).__name__)
        entry = make_entry(name, captures, effects, self._request.level)
        captures.history.logged, captures.history.read_whole = (
            recorder.strategy.logged,
            recorder.strategy.read_whole,
        )
        return entry

    def _call_function(self) -> Any:
        function, spec, call, *_ = self._request
        captures, guards = self._captures, self._captures.guards
        guards.expect_length(POSITIONAL, len(call.args))
        guards.expect_keys(KEYWORDS, tuple(call.kwargs))

        def argument(root: int, key: Any, value: Any, path: Path) -> Any:
            name = describe(path)
            return captures.wrap(Source(value, guards.item(root, key, name), name, path, from_call=True))

        args = [argument(POSITIONAL, i, value, spec.path_of(i)) for i, value in enumerate(call.args)]
        kwargs = {name: argument(KEYWORDS, name, value, (name,)) for name, value in call.kwargs.items()}
        if call.instance is not None:
            args.insert(0, captures.wrap(Source(call.instance, INSTANCE, "self", from_call=True)))
        self._has_begun = True
        try:
            return captures.wrap_constant(function)(*args, **kwargs)
        except Exception as error:
            # A call that may fall back gets its error from the undecorated function.
            if captures.may_fall_back or self._recorder.current_scope is not self._recorder.root:
                raise
            if not is_left_to_a_run(error) or comes_from_signal_handler(error):
                raise
            return record_raise(error, line_of(error))

    @property
    def has_opened(self) -> bool:
        return self._recorder.has_opened

    def learned(self) -> Strategy:
        return self._recorder.strategy._replace(withholding=self._captures.callback_only.learned())

    def strategy_after(self, error: Exception) -> Strategy | None:
        """Another way, if tracing may be to blame for the error."""
        strategy, captures = self.learned(), self._captures
        if isinstance(error, NameError) and captures.callback_only.is_to_blame(error):
            return self.learned()
        if isinstance(error, NoGradient) and error.package is not None:
            return strategy._replace(traced_packages=strategy.traced_packages | {error.package})
        if (other := with_more_rolled(self._recorder, strategy, error)) is not None:
            return other
        if isinstance(error, TraceError) and error._reason is Reason.TOO_LONG:
            return None
        if isinstance(error, TypeError):
            # The function may need a value in a way that a traced one cannot give.
            if logged := {source.name for source, made in captures.containers if is_logged(made)}:
                return strategy._replace(read_whole=strategy.read_whole | logged)
            if strategy.opens_results and captures.calls.has_open_results:
                return strategy._replace(opens_results=False)
            if self._recorder.has_large_fill:
                return strategy._replace(knows_large_fills=True)
            if strategy.folds_large is False:
                return strategy._replace(folds_large=True)
            if strategy.symbolic_numbers and any(
                given.traced._number is not None for given in captures.inputs
            ):
                return strategy._replace(symbolic_numbers=False)
        if self._recorder.has_speculated:
            return strategy.without_speculation()
        return with_less_rolled(self._recorder, strategy, error)

    def failure(self, error: Exception) -> Failure | None:
        """None if the error must be the call's."""
        captures, is_refusal = self._captures, isinstance(error, TraceError)
        if isinstance(error, TraceError) and error._reason in (Reason.NEEDS_VALUE, Reason.TOO_LONG):
            if captures.functions.without_source:
                error.args = (f"{error}\n{_NO_SOURCE}",)
        is_misuse = not is_refusal and (not self._has_begun or error is self._recorder.misuse)
        if captures.may_fall_back and not captures.is_lazy and not is_misuse:
            return Failure(error, captures.guards.finish(), None if is_refusal else checkpoint_of(captures))
        if not is_refusal and not self._request.is_dry:
            with contextlib.suppress(Exception):
                captures.calls.evaluator.run_sinks()  # what was printed before the error
        return None

    def release(self) -> None:
        self._captures.release()


def _without_last_resorts(strategy: Strategy) -> Strategy:
    return strategy._replace(symbolic_numbers=True, opens_results=True)


def trace_call(request: Request) -> _native.Entry | Failure:
    history, tried = request.history, set()
    strategy = Strategy(logged=history.logged, read_whole=history.read_whole, unrolled=history.unrolled)
    strategy = strategy._replace(opens_lengths=request.may_open and history.may_open)
    # Tracing a library's own code, or unrolling a long loop, is a long shot. If it fails, the first error
    # says more.
    no_gradient: NoGradient | None = None
    before_unrolling: Exception | None = None
    while True:
        if request.journal.has_effects:
            strategy = strategy._replace(reads_are_steps=True)
        tried.add(strategy)
        attempt = Attempt(request, strategy)
        try:
            try:
                return attempt.run()
            except Restart as restart:
                strategy = restart.next_strategy(attempt.learned())
            if strategy in tried:
                raise refusal("tracing the function again would only end in the same way")
        except Exception as error:
            if comes_from_signal_handler(error):
                raise
            if isinstance(error, NoGradient):
                no_gradient = no_gradient if no_gradient and error.package else error
            if (other := attempt.strategy_after(error)) is None or other in tried:
                if attempt.has_opened:
                    break
                is_too_long = isinstance(error, TraceError) and error._reason is Reason.TOO_LONG
                is_too_long |= isinstance(error, RecursionError)
                cause = no_gradient or (is_too_long and before_unrolling) or error
                if no_gradient is None and (failure := attempt.failure(cause)) is not None:
                    return failure
                if cause is error:
                    raise
                raise cause from None
            if len(other.unrolled) > len(strategy.unrolled):
                before_unrolling, other = before_unrolling or error, _without_last_resorts(other)
            strategy = other
        finally:
            attempt.release()
    found = trace_call(request._replace(may_open=False))
    # If this call is at fault itself, the open lengths may not have been.
    history.may_open = type(found) is not _native.Entry
    return found
