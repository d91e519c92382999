"""Makes an op of a function that `SubgraphBuilder.apply` is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops._opdef import Identity, OpDef, Ufunc
from megaops.capture.control.rows import with_rows
from megaops.custom.opaque import name_of
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph import Step, Subgraph, freeze_constant
from megaops.graph.subgraph_op import CompiledOp
from megaops.python_ops.base import InternalPythonOp
from megaops.static.function import StaticFunction
from megaops.static.transformed import Transformed, level_of
from megaops.trace.active import active_recorder, paused
from megaops.trace.array import apply, lift, variable_of, wrap
from megaops.trace.scopes import Variable
from megaops.trace.trees import leaves


def _results_of(function: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
    """A new array for each leaf of what it returns."""
    return [apply(Identity(), lift(y)) for y in leaves(with_rows(function(*args))) if y is not None]


class _Flattened(Transformed):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__("apply", function)
        self.__name__ = self.__qualname__ = name_of(function)
        vars(self).pop("__signature__", None)

    def __call__(self, *args: Any) -> list[Any]:
        return _results_of(self._stand_in(), args)


def _static(function: Callable[..., Any]) -> StaticFunction:
    with paused():
        return StaticFunction(_Flattened(function), None, level_of(function))


class FunctionCall(InternalPythonOp):
    """For inputs whose types are not known yet. It runs as a static function, and is inlined in a trace."""

    _never_changes = True
    _traced_attributes = ("function",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __getstate__(self) -> Any:
        return {"function": self.function}, {"scope": self.scope}

    def _compiled(self) -> StaticFunction:
        return vars(self).get("_cache") or vars(self).setdefault("_cache", _static(self.function))

    def _describe_op(self) -> str:
        return name_of(self.function)

    def __repr__(self) -> str:
        return f"<{self._describe_op()}>"

    def infer(self, *specs: InputSpec) -> list[InputSpec]:
        with paused():
            program = self._compiled().get_concrete_program(*specs)
        _refuse_changes(self.function, program._trace.changed_state)
        return program.outputs

    def forward(self, *arrays: Any) -> Any:
        return tuple(map(np.asarray, self._compiled()(*arrays)))

    def _expand(self, variables: Sequence[Variable]) -> list[Variable] | None:
        if (recorder := active_recorder()) is None:
            return None
        function = recorder.environment.wrap_constant(self.function)
        return [*map(variable_of, _results_of(function, [*map(wrap, variables)]))]


def _refuse_changes(function: Any, names: frozenset[str]) -> None:
    if names:
        raise TypeError(
            f"{name_of(function)} changes `{min(names)}`, which a subgraph cannot do; return the new value"
        )


def _traced(function: Callable[..., Any], operands: Sequence[Any]) -> CompiledOp:
    """What else the function reads becomes constants."""
    with paused():
        entry, args = _static(function)._trace_of_specs(tuple(operands), {})
        read = entry.match(*args)
    _refuse_changes(function, entry.trace.changed_state)
    own = [path[1] if path else None for path in entry.trace.paths]
    graph, count = entry.trace.op._graph, len(operands)
    constants = {count + n: freeze_constant(x) for n, x in enumerate(read) if own[n] is None}
    first = count + len(read)
    given = [count + n if position is None else position for n, position in enumerate(own)]
    constants.update(enumerate(graph.constants, first + graph.input_count))

    def renumbered(variables: Sequence[int]) -> tuple[int, ...]:
        return tuple(given[n] if n < graph.input_count else first + n for n in variables)

    steps = [Step(op, renumbered(ins), renumbered(outs), source) for op, ins, outs, source in graph.steps]
    whole = Subgraph.from_variables(graph.name, range(count), constants, steps, renumbered(graph.outputs))
    return CompiledOp(whole, entry.trace.op.gopt_level)


def op_for(function: Callable[..., Any], operands: Sequence[Any]) -> OpDef:
    """Each of the `operands` is a spec, a Python number, or None if its type is not known."""
    if isinstance(function, np.ufunc) and function.signature is None:
        return Ufunc(function)
    stated = function.function_spec.input_spec if isinstance(function, StaticFunction) else None
    specs = [entry if isinstance(entry, InputSpec) else None for entry in stated or ()]
    operands = [specs[n] if x is None and n < len(specs) else x for n, x in enumerate(operands)]
    return FunctionCall(function) if any(x is None for x in operands) else _traced(function, operands)
