"""The table of operators.

A function takes the inputs by position, with None for one that is left out, and the attributes by name. So
one parameter serves what an opset has turned from an attribute into an input. It may also ask for `version`,
the opset that last changed the operator, and for `wanted`, which says of each output whether the node has it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._parameters = function, inspect.signature(function).parameters

    def __call__(
        self, inputs: Sequence[Any], attributes: Mapping[str, Any], version: int, wanted: Sequence[bool]
    ) -> Sequence[Any]:
        facts = {
            name: x for name, x in (("version", version), ("wanted", wanted)) if name in self._parameters
        }
        returned = self._function(*inputs, **attributes, **facts)
        return returned if isinstance(returned, tuple) else (returned,)


OPERATORS: dict[str, Operator] = {}


def operator(*names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function)))
        return function

    return add


def one_of(choices: Mapping[Any, Any], name: str, choice: Any) -> Any:
    if choice not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {choice!r}")
    return choices[choice]
