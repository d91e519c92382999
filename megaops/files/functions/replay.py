"""The body of a loaded function. It is traced like any other, so it nests and differentiates like one.

A file describes a call as a list of values, each with its source and with what the saved trace assumed
of it. For `lambda x, n: x * n if n > 0 else x`, they are: the argument `x`, a float32 array of shape (3,);
the argument `n`, an int; the constant 0; `gt` of those two; and `bool` of that, which equals True. The body
finds and checks each value, applies the op to some of them, stores what the function wrote, and nests the
results.
"""

from __future__ import annotations

import inspect
import math
import operator
import reprlib
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from megaops._native import MISSING
from megaops.capture.control.lists import GrowingList
from megaops.core.dims import may_fit
from megaops.files import values
from megaops.files.errors import damaged, position, typed, unknown
from megaops.files.functions.user_types import USER_TYPE_TAGS, check_attribute_name, encode_user_type
from megaops.files.values import Convert, Extension, Json, as_text, look_up
from megaops.graph.arrays import WEAK_TYPES
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph_op import CompiledOp
from megaops.trace.applying import apply_op
from megaops.trace.array import CONTIGUOUS, Traced, cast, is_python_number, lengths_of, lift, variable_of
from megaops.trace.concrete import can_be_real, made_real
from megaops.trace.numbers import call_math
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import refusal
from megaops.trace.trees import attribute_branches, branches, leaves

_OPERATORS = "add sub mul truediv floordiv mod pow neg pos abs lt le gt ge eq ne".split()
# What a trace may have worked out from its numbers.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    **{function.__name__: function for function in (bool, int, float, complex, round, tuple)},
    **{f"math.{name}": member for name, member in vars(math).items() if name[0] != "_" and callable(member)},
}
# In the order that they are made. "converts" qualifies the others.
_CHECKS = (
    "default",
    "absent",
    "class",
    "fields",
    "length",
    "keys",
    "number",
    "array",
    "converts",
    "contiguous",
    "equal",
    "same",
)
_WAY_OUT = "a loaded function has only the trace that was saved"


class State(types.SimpleNamespace):
    """Holds arrays and numbers under their dotted names."""


class Output:
    """In a template, an output of the op, as an "array", a NumPy "scalar" or a Python "number"."""

    def __init__(self, number: int, form: str) -> None:
        self.number, self.form = number, form


class Reference:
    """In a template, one of the values."""

    def __init__(self, number: int) -> None:
        self.number = number


class Rows:
    """In a template, a list that a loop has added to. The parts are those of a `GrowingList`."""

    def __init__(self, kinds: Any, first: list[Any], stacks: list[Any]) -> None:
        self.kinds, self.first, self.stacks = kinds, first, stacks


def _read_rows(payload: Json, part: Convert) -> Rows:
    kinds, first, stacks = map(part, payload)
    names = leaves(kinds)
    if len(typed(stacks, list, "the rows")) != len(names) or not names or not {*names} <= {"array", "number"}:
        raise damaged("a list's rows do not fit its items")
    return Rows(kinds, typed(first, list, "the first items"), stacks)


def encode_template(value: Any, part: Convert) -> Json:
    if type(value) is Rows:
        return {"rows": [*map(part, (value.kinds, value.first, value.stacks))]}
    if type(value) is Output:
        return {"output": [value.number, value.form]}
    return {"value": value.number} if type(value) is Reference else encode_user_type(value, part)


class Value(NamedTuple):
    name: str
    # "argument", "state", "captured", "constant", "item", "attribute" or "call".
    source: str
    detail: Any
    parents: tuple[int, ...]
    checks: dict[str, Any]


def _plain(record: Json) -> Any:
    return values.decode(record, USER_TYPE_TAGS)


def _read_check(check: str, record: Json, earlier: int) -> Any:
    if check == "same":
        return [position(number, earlier, "value") for number in typed(record, list, "the same values")]
    kinds = {"class": str, "fields": list, "length": int, "keys": list, "number": type, "array": InputSpec}
    expected = _plain(record)
    return typed(expected, kinds[check], f"the check {check!r}") if check in kinds else expected


def _read_value(record: Json, earlier: int, signature: inspect.Signature) -> Value:
    source, detail, *parents = typed(record["source"], list, "a source")
    counts = {"argument": [0], "state": [0], "captured": [0], "constant": [0], "item": [1], "attribute": [1]}
    if len(parents) not in look_up({**counts, "call": [1, 2]}, source, "source"):
        raise damaged(f"the source {source!r} cannot have {len(parents)} operands")
    if source == "argument":
        look_up(signature.parameters, detail, "parameter")
    elif source == "call":
        look_up(FUNCTIONS, detail, "function")
    elif source in ("constant", "item"):
        detail = _plain(detail)
    elif (source, detail) != ("attribute", "__dict__"):
        check_attribute_name(detail)
    stored = typed(record["checks"], dict, "the checks")
    if surplus := stored.keys() - _CHECKS:
        raise unknown("check", min(surplus))
    checks = {check: _read_check(check, stored[check], earlier) for check in _CHECKS if check in stored}
    numbers = tuple(position(parent, earlier, "value") for parent in parents)
    return Value(typed(record["name"], str, "a name"), source, detail, numbers, checks)


def _text_of(value: Any) -> str | None:
    if type(value) is Traced and not can_be_real(value) and is_python_number(value):
        made_real(value, "a loaded function")  # it says why there is no value
    try:
        is_number = type(value) is Traced and value._number is not None
        return as_text(values.encode(made_real(value) if is_number else value, encode_user_type))
    except (TypeError, ValueError):
        return None


def _shown(value: Any) -> str:
    if type(value) is Traced and value._number is not None:
        value = value._number.value
    return "missing" if value is MISSING else reprlib.repr(value)


def _checked_array(name: str, value: Any, spec: InputSpec, converts: bool) -> Any:
    """What has an input_spec `converts` from lists and Python numbers, as it did before it was saved."""
    kind = value.__class__
    if converts and kind in WEAK_TYPES and np.result_type(kind(), spec.dtype) == spec.dtype:
        value = cast(value, spec.dtype)
    elif not (issubclass(kind, (np.ndarray, np.generic)) or converts):
        raise TypeError(f"`{name}` must be an array, not {_shown(value)}")
    array = lift(value)
    shape = lengths_of(array)
    if not may_fit(shape, spec.shape):
        raise ValueError(f"`{name}` must have shape {spec.shape}, not {shape}; {_WAY_OUT}")
    if array.dtype != spec.dtype:
        raise TypeError(f"`{name}` must be {spec.dtype}, not {array.dtype}; {_WAY_OUT}")
    return value


def _in_saved_form(value: Any, checks: dict[str, Any]) -> Any:
    """For an argument whose form made no difference to the saved trace."""
    kind, keys = value.__class__, checks.get("keys")
    if kind is int and checks.get("number") is float:
        return value * 1.0
    if (
        kind in (list, tuple)
        and checks.get("class") in ("list", "tuple")
        and kind.__name__ != checks["class"]
    ):
        return tuple(value) if kind is list else list(value)
    if kind is dict and keys is not None:
        order = {_text_of(key): number for number, key in enumerate(keys)}
        return dict(sorted(value.items(), key=lambda item: order.get(_text_of(item[0]), len(order))))
    return value


def _check_default(name: str, value: Any, default: Any) -> None:
    if value is not default and _text_of(value) != (_text_of(default) or ""):
        raise ValueError(f"`{name}` must be left at its default, not be {_shown(value)}; {_WAY_OUT}")


def _check(name: str, value: Any, check: str, expected: Any) -> None:
    error: type[Exception] = ValueError
    if check == "absent":
        holds, wanted, came = value is MISSING, "be missing", _shown(value)
    elif check in ("class", "number"):
        wanted = expected if check == "class" else expected.__name__
        error, came = TypeError, "missing" if value is MISSING else value.__class__.__name__
        holds = came == wanted if check == "class" else value.__class__ is expected
        wanted = f"be of type {wanted}"
    elif check == "length":
        holds, wanted, came = len(value) == expected, f"have {expected} items", str(len(value))
    elif check in ("fields", "keys"):
        found = list(value if check == "keys" else getattr(value.__class__, "_fields", ()))
        holds = _text_of(found) == _text_of(expected)
        wanted, came = f"have the {check} {expected}", str(found)
        if sorted(map(repr, found)) == sorted(map(repr, expected)):
            wanted += ", in that order"
    elif check == "contiguous":
        holds, wanted, came = lift(value)._layout == CONTIGUOUS, "be C-contiguous", "in another layout"
        current_recorder().needs_layout = True
    else:
        holds, wanted, came = _text_of(value) == _text_of(expected), f"be {expected!r}", _shown(value)
    if not holds:
        raise error(f"`{name}` must {wanted}, not {came}; {_WAY_OUT}")


class Replay:
    """Its first argument is the State of the instance. `captured` has what came from globals and closures."""

    _needs_graph = True

    def __init__(
        self, record: Json, op: CompiledOp, signature: inspect.Signature, captured: Mapping[str, Any]
    ) -> None:
        self.__name__ = self.__qualname__ = op.name
        self.captured = State(**captured)
        self._op, self._signature = op, signature
        # Longer than any of the function's own parameters.
        first = "self".ljust(max(map(len, signature.parameters), default=0) + 1, "_")
        instance = inspect.Parameter(first, inspect.Parameter.POSITIONAL_ONLY)
        self.__signature__ = signature.replace(parameters=[instance, *signature.parameters.values()])

        records = typed(record["values"], list, "the values")
        self._values = [_read_value(entry, number, signature) for number, entry in enumerate(records)]
        self._inputs = [position(n, len(records), "value") for n in typed(record["inputs"], list, "inputs")]
        self._written = [
            position(n, len(self._inputs), "input") for n in typed(record["writes"], list, "writes")
        ]
        self._result_count = len(op._graph.outputs) - len(self._written)
        if len(self._inputs) != op._graph.input_count or self._result_count < 0:
            raise damaged("the function and its graph disagree on the number of inputs or outputs")
        if any("array" not in self._values[self._inputs[n]].checks for n in self._written):
            raise damaged("the function writes to an input that is not an array")
        tags: dict[str, Extension] = {
            **USER_TYPE_TAGS,
            "output": self._read_output,
            "rows": _read_rows,
            "value": lambda number, _: Reference(position(number, len(records), "value")),
        }
        self._result = values.decode(record["result"], tags)
        self._assignments = [
            (self._read_owner(owner), check_attribute_name(name), values.decode(template, tags))
            for owner, name, template in typed(record["assignments"], list, "the assignments")
        ]

    def _read_output(self, payload: Json, part: Convert) -> Output:
        number, form = payload
        if form not in ("array", "scalar", "number"):
            raise unknown("form of output", form)
        return Output(position(number, self._result_count, "output"), form)

    def _read_owner(self, owner: Json) -> Any:
        return owner if owner in ("state", "captured") else position(owner, len(self._values), "value")

    def __call__(self, state: Any, /, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        holders = {"state": state, "captured": current_recorder().environment.wrap_constant(self.captured)}
        found = self._find_values(bound.arguments, holders)
        self._refuse_aliases(found)
        outputs = apply_op(self._op, [found[number] for number in self._inputs])
        for number, contents in zip(self._written, outputs[self._result_count :], strict=True):
            found[self._inputs[number]][...] = contents
        for owner, name, template in self._assignments:
            setattr(
                holders[owner] if owner in holders else found[owner], name, _fill(template, outputs, found)
            )
        return _fill(self._result, outputs, found)

    def _find_values(self, arguments: Mapping[str, Any], holders: Mapping[str, Any]) -> list[Any]:
        found: list[Any] = []
        children: dict[int, list[Any]] = {}
        for name, source, detail, parents, checks in self._values:
            operands = [found[parent] for parent in parents]
            if source == "argument":
                value = arguments[detail]
            elif source in holders:
                value = getattr(holders[source], detail, MISSING)
            elif source == "attribute":
                value = getattr(operands[0], detail, MISSING)
            elif source == "item":
                if parents[0] not in children:
                    is_mapping = isinstance(operands[0], Mapping)
                    children[parents[0]] = list(operands[0].values() if is_mapping else operands[0])
                value = children[parents[0]][detail]
            elif source == "call" and detail.startswith("math."):
                value = call_math(FUNCTIONS[detail], operands, {})
            else:
                value = FUNCTIONS[detail](*operands) if source == "call" else detail
            if "converts" in checks:
                value = _in_saved_form(value, checks)
            elif checks.get("class") in ("list", "tuple") or checks.get("number") is float:
                current_recorder().environment.note_type_test()
            for check, expected in checks.items():
                if check == "array":
                    value = _checked_array(name, value, expected, "converts" in checks)
                elif check == "default":
                    _check_default(name, value, self._signature.parameters[detail].default)
                elif check not in ("same", "converts"):
                    _check(name, value, check, expected)
                elif check == "same" and (
                    others := [self._values[n].name for n in expected if found[n] is not value]
                ):
                    raise ValueError(f"`{name}` and `{others[0]}` must be the same object; {_WAY_OUT}")
            found.append(value)
        return found

    def _refuse_aliases(self, found: list[Any]) -> None:
        """The graph takes whatever it changes to be seen under no other name."""
        changed = {self._inputs[number] for number in self._written}
        for number in changed:
            if type(found[number]) is not Traced or found[number]._kind is not np.ndarray:
                name = self._values[number].name
                raise refusal(
                    f"`{name}` is written to, so it must be an array that was passed in or made here"
                )
        changed.update(owner for owner, _, _ in self._assignments if type(owner) is int)
        by_storage: dict[int, int] = {}
        for number, value in enumerate(found):
            if "same" not in self._values[number].checks:
                first = by_storage.setdefault(id(value._storage if type(value) is Traced else value), number)
                if first != number and changed & {first, number}:
                    names = self._values[first].name, self._values[number].name
                    raise ValueError(
                        "`{}` and `{}` share memory, and one is written to; pass a copy".format(*names)
                    )


def _fill(template: Any, outputs: tuple[Traced, ...], found: list[Any]) -> Any:
    if type(template) is Reference:
        return found[template.number]
    if type(template) is Rows:
        items = GrowingList(_fill(template.first, outputs, found))
        items.kinds, items.stacks = template.kinds, tuple(_fill(template.stacks, outputs, found))
        if not all(type(stack) is Traced and stack.ndim for stack in items.stacks):
            raise damaged("a list's rows are not arrays")
        return items
    if type(template) is Output:
        output = outputs[template.number]
        if template.form == "array":
            return output
        if lengths_of(output):
            raise damaged(f"output {template.number} is not a {template.form}")
        node = variable_of(output).node
        python_type = node.weak or type(node.dtype.type().item())
        return Traced(output._storage, np.generic if template.form == "scalar" else python_type)
    is_namespace = type(template) is types.SimpleNamespace
    parts = attribute_branches(template, ()) if is_namespace else branches(template)
    return template if parts is None else parts[2]([_fill(part, outputs, found) for part in parts[1]])
