"""Traces one call, as often as it takes to find a way that works."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from megaops import _native
from megaops.autodiff.user_rules.speculate import SpeculationFailed, leaving_alone
from megaops.capture.callback_only import CallbackOnly, WithheldWasRead
from megaops.capture.captures import Captures
from megaops.capture.function_spec import FunctionSpec, Path, describe
from megaops.capture.inputs import NumberHistory
from megaops.capture.randomness import SomeThreadDrew
from megaops.static.entry import NumbersVary, effects_of, make_entry
from megaops.trace.guards import INSTANCE, KEYWORDS, POSITIONAL, Source
from megaops.trace.recorder import Recorder


class Call(NamedTuple):
    """A call with its arguments in their positions. `instance` is None unless it is a method's."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    instance: Any


def _call_stand_ins(captures: Captures, function: Callable[..., Any], spec: FunctionSpec, call: Call) -> Any:
    guards = captures.guards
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


def trace_call(
    function: Callable[..., Any],
    spec: FunctionSpec,
    call: Call,
    specs: Mapping[Path, Any],
    history: NumberHistory,
    level: int,
) -> _native.Entry:
    numbers_are_inputs, speculates, callback_only = True, True, CallbackOnly()
    suspects: dict[str, float] = {}
    name = getattr(function, "__name__", type(function).__name__)
    while True:
        recorder = Recorder()
        recorder.speculates = speculates
        callback_only.start_attempt()
        captures = Captures(recorder, function, specs, history if numbers_are_inputs else None, callback_only)
        try:
            with recorder.recording(), captures.generators.watching(suspects):
                returned = _call_stand_ins(captures, function, spec, call)
                if recorder.rules_to_graphs is not None:
                    with leaving_alone(returned):
                        recorder.steps = recorder.rules_to_graphs(tuple(recorder.steps))
                effects = effects_of(captures, returned)
            if callback_only.is_settled(len(recorder.steps)):
                return make_entry(name, captures, effects, level)
        except WithheldWasRead:
            pass
        except SomeThreadDrew as drew:
            suspects[drew.module] = drew.seconds
        except NumbersVary as vary:
            history.varying.update(vary.args[0])
        except (Exception, SpeculationFailed) as error:
            if isinstance(error, NameError) and callback_only.is_to_blame(error):
                continue
            has_numbers = any(given.traced._number is not None for given in captures.inputs)
            if isinstance(error, TypeError) and numbers_are_inputs and has_numbers:
                # The function may need a number's value in a way that a traced one cannot give.
                numbers_are_inputs = False
            elif recorder.has_speculated:
                numbers_are_inputs, speculates, callback_only = True, False, CallbackOnly()
            else:
                raise
        finally:
            captures.release()
