"""Traces one call, as often as it takes to find a strategy that works."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from megaops import _native
from megaops.capture.callback_only import CallbackOnly, NotSettled
from megaops.capture.captures import Captures
from megaops.capture.function_spec import FunctionSpec, Path, describe
from megaops.capture.inputs import NumberHistory
from megaops.numpy_api import operators  # noqa: F401  (completes the traced array)
from megaops.static.entry import effects_of, make_entry
from megaops.trace.guards import INSTANCE, KEYWORDS, POSITIONAL, Source
from megaops.trace.recorder import Recorder
from megaops.trace.refusals import refusal
from megaops.trace.restarts import Restart, Strategy


class Call(NamedTuple):
    """A call with its arguments in their positions. `instance` is None unless it is a method's."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    instance: Any


class Request(NamedTuple):
    """What to trace. `specs` has the leaves of input_spec."""

    function: Callable[..., Any]
    spec: FunctionSpec
    call: Call
    specs: Mapping[Path, Any]
    history: NumberHistory
    level: int


class Attempt:
    def __init__(self, request: Request, strategy: Strategy) -> None:
        self._request, self._strategy = request, strategy
        self._recorder = Recorder(strategy.speculates)
        self._callback_only = CallbackOnly(strategy.withholding)
        request.history.varying |= strategy.varying_numbers
        history = request.history if strategy.symbolic_numbers else None
        self._captures = Captures(
            self._recorder, request.function, request.specs, history, self._callback_only
        )

    def run(self) -> _native.Entry:
        recorder, captures, function = self._recorder, self._captures, self._request.function
        with recorder.recording(), captures.generators.watching(dict(self._strategy.watched_generators)):
            returned = self._call_function()
            recorder.finish(returned)
            effects = effects_of(captures, returned)
        if not self._callback_only.is_settled(len(recorder.steps)):
            raise NotSettled
        name = getattr(function, "__name__", type(function).__name__)
        return make_entry(name, captures, effects, self._request.level)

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
        return captures.wrap_constant(function)(*args, **kwargs)

    def learned(self) -> Strategy:
        return self._strategy._replace(withholding=self._callback_only.learned())

    def strategy_after(self, error: Exception) -> Strategy | None:
        """Another way, if tracing may be to blame for the error."""
        if isinstance(error, NameError) and self._callback_only.is_to_blame(error):
            return self.learned()
        has_numbers = any(given.traced._number is not None for given in self._captures.inputs)
        if isinstance(error, TypeError) and self._strategy.symbolic_numbers and has_numbers:
            # The function may need a number's value in a way that a traced one cannot give.
            return self.learned()._replace(symbolic_numbers=False)
        return self.learned().without_speculation() if self._recorder.has_speculated else None

    def release(self) -> None:
        self._captures.release()


def trace_call(request: Request) -> _native.Entry:
    strategy, following = None, Strategy()
    while following != strategy:
        strategy, attempt = following, Attempt(request, following)
        try:
            return attempt.run()
        except Restart as restart:
            following = restart.next_strategy(attempt.learned())
        except Exception as error:
            if (other := attempt.strategy_after(error)) is None:
                raise
            following = other
        finally:
            attempt.release()
    raise refusal("tracing the function again would only end in the same way")
