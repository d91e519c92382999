"""Picks the trace of a static function to save, and finds what its guards read from outside the call."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from megaops import _native
from megaops._native import BuildCode, GuardCode
from megaops.capture.templates import Template
from megaops.files import values
from megaops.files.functions.guard_translation import Translation
from megaops.files.functions.loaded import SavedFunction
from megaops.files.functions.replay import Replay
from megaops.files.functions.user_types import Unstorable, encode_user_type
from megaops.graph.input_spec import InputSpec
from megaops.python_versions import signature_of
from megaops.static.entry import Trace
from megaops.static.function import StaticFunction
from megaops.static.transformed import innermost
from megaops.trace.guards import INSTANCE, KEYWORDS, POSITIONAL
from megaops.trace.trees import map_leaves

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


def _parameters_of(function: StaticFunction) -> list[inspect.Parameter]:
    try:
        parameters = list(signature_of(function._function, follow_wrapped=False).parameters.values())
    except (TypeError, ValueError):
        return [_Parameter("args", _VARIADIC[0]), _Parameter("kwargs", _VARIADIC[1])]
    takes_instance = function._instance_ref is not None and parameters[0].kind not in _VARIADIC
    return [parameter.replace(annotation=parameter.empty) for parameter in parameters[takes_instance:]]


def _or_unstorable(value: Any) -> Any:
    try:
        values.encode(
            value, lambda x, part: None if values.is_storable_array(x) else encode_user_type(x, part)
        )
    except (TypeError, ValueError):
        return Unstorable(str(getattr(value, "__name__", type(value).__name__)))
    return value


def _candidates(function: StaticFunction, parameters: list[inspect.Parameter]) -> list[Trace]:
    specs = function.function_spec.input_spec
    if specs is not None:
        positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        keywords = {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY}
        defaults = [*(p.default for p in positional[len(specs) :]), *keywords.values()]
        if all(default is not _Parameter.empty for default in defaults):
            return [function.get_concrete_program(**keywords)._trace]
    return function._traces()


def _tests_among(trace: Trace, known: dict[int, Any]) -> Iterator[tuple[Any, ...]]:
    for guard in trace.guards.program:
        code, first, second, key, detail = guard
        if code in (GuardCode.EXPECT_DISTINCT, GuardCode.EXPECT_APART):
            written = sum(register in known for register in key[: max(second, 0)])
            yield code, first, written, tuple(register for register in key if register in known), detail
        elif not guard.is_fetch and all(register in known for register in guard.registers_read):
            yield guard


def _outside_values(trace: Trace, instance: Any, defaults: dict[Any, Any]) -> dict[int, Any] | None:
    """The registers that no argument decides, as they are now. None if the trace no longer holds for them.

    `defaults` has the arguments that count as fixed, by root register and key.
    """
    known, fetches = {INSTANCE: instance}, trace.guards.fetches()
    for register, guard in fetches.items():
        parents = guard.registers_read
        if parents in ((POSITIONAL,), (KEYWORDS,)):
            if (parents[0], guard.key) in defaults:
                known[register] = defaults[parents[0], guard.key]
        elif all(parent in known for parent in parents):
            try:
                known[register] = guard.fetch(*(known[parent] for parent in parents))
            except Exception:
                return None  # as for a call, which would be traced again
    program = [(GuardCode.FETCH_CONSTANT, 0, -1, known.get(register), None) for register in fetches]
    probe = _native.Entry(
        (*program, *map(tuple, _tests_among(trace, known))), (), _native.Runner(None), None, (), (), None
    )
    return None if isinstance(probe.match((), {}, instance), int) else known


def _unused_defaults(function: StaticFunction, trace: Trace, known: dict[int, Any]) -> set[int]:
    """The registers with the function's own defaults for arguments that were passed.

    The tracer notes that such a default is the same array as its argument, though only the latter is read.
    """
    plain = innermost(function._function)
    own = [register for register, value in known.items() if value is plain]
    if len(own) != 1:
        return set()  # it may call itself, and leave arguments out
    passed = next(g.key for g in trace.guards.program if g[:2] == (GuardCode.EXPECT_KEYS, KEYWORDS))
    unused: set[int] = set()
    keyword_defaults = None
    for register, guard in trace.guards.fetches().items():
        parents = guard.registers_read
        if parents == (own[0],) and guard.key == "__kwdefaults__":
            keyword_defaults = register
        elif (
            (parents == (own[0],) and guard.key == "__defaults__")
            or (parents == (keyword_defaults,) and guard.key in passed)
            or unused.intersection(parents)
        ):
            unused.add(register)
    return unused


def _holds_objects(template: Template) -> bool:
    return template[0] == BuildCode.BUILD_OBJECT or any(map(_holds_objects, *template[2:] or [()]))


def saved_form_of(function: StaticFunction) -> SavedFunction:
    instance, originals = function._get_instance(), _parameters_of(function)
    parameters = [
        p if p.default is p.empty else p.replace(default=_or_unstorable(p.default)) for p in originals
    ]
    # A default that cannot be stored is folded into the trace, like a global.
    unstorable = {
        (KEYWORDS, old.name) if old.kind == old.KEYWORD_ONLY else (POSITIONAL, number): old.default
        for number, (old, new) in enumerate(zip(originals, parameters, strict=True))
        if new.default is not old.default
    }
    traces, current = _candidates(function, originals), []
    for trace in traces:
        if known := _outside_values(trace, instance, unstorable) or _outside_values(trace, instance, {}):
            current.append((trace, known))
    if len(current) != 1:
        found = (
            "what it reads has changed since its last call"
            if traces and not current
            else f"it has {len(current)}"
        )
        needs = "an input_spec for its arguments, or exactly one trace"
        raise ValueError(f"to be saved, {function!r} needs {needs}, but {found}")
    ((trace, known),) = current
    signature = inspect.Signature(parameters)
    try:
        if trace.containers:
            raise TypeError(
                f"it changes `{trace.containers[0]}`, which a file cannot hold; return the values"
            )
        if _holds_objects(trace.template) or any(_holds_objects(entry[2]) for entry in trace.assignments):
            raise TypeError("it gives text or a library's object, which a file cannot; return numbers")
        translation = Translation(trace, known, signature, _unused_defaults(function, trace, known))
        Replay(translation.call, trace.op, signature, {})  # what loading would refuse is refused now
    except (TypeError, ValueError) as error:
        raise TypeError(f"{function!r} cannot be saved: {error}") from None
    input_spec = function.function_spec.input_spec
    return SavedFunction(
        trace.op,
        signature,
        inspect.getdoc(function._function) if inspect.isfunction(function._function) else None,
        input_spec and map_leaves(_or_unstorable, input_spec),
        {path: spec for path, spec in trace.specs.items() if isinstance(spec, InputSpec)},
        translation.call,
        translation.holders["state"],
        translation.frozen,
        translation.holders["captured"],
        translation.changed,
    )
