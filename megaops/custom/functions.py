"""Makes an op of a function that `SubgraphBuilder.apply` is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from megaops._opdef import Identity, OpDef, Ufunc
from megaops.capture.control.rows import with_rows
from megaops.custom.opaque import name_of
from megaops.graph.arrays import WEAK_TYPES
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph import Step, Subgraph, all_steps_of, freeze_constant
from megaops.graph.subgraph_op import CompiledOp
from megaops.python_ops.base import InternalPythonOp
from megaops.python_ops.library_call import LibraryCall
from megaops.static.function import StaticFunction
from megaops.static.transformed import Transformed, level_of
from megaops.trace.active import active_recorder, paused
from megaops.trace.array import apply, lift, variable_of, wrap, wrap_known
from megaops.trace.scopes import Variable
from megaops.trace.trees import leaves

# Constants of up to this many integers may be shapes, axes or counts, so a function gets their values.
_MAX_KNOWN_SIZE = 64
# Each is a position among a function's arguments, with its value.
Known: TypeAlias = tuple[tuple[int, Any], ...]


def _results_of(function: Callable[..., Any], known: Known, others: Sequence[Any]) -> list[Any]:
    """A new array for each leaf of what it returns."""
    args = [*others]
    for position, value in known:
        args.insert(position, wrap_known(value.copy()) if type(value) is np.ndarray else value)
    return [apply(Identity(), lift(y)) for y in leaves(with_rows(function(*args))) if y is not None]


class _Flattened(Transformed):
    def __init__(self, function: Callable[..., Any], known: Known) -> None:
        super().__init__("apply", function)
        self.__name__ = self.__qualname__ = name_of(function)
        self._known = known
        vars(self).pop("__signature__", None)

    def __call__(self, *args: Any) -> list[Any]:
        return _results_of(self._stand_in(), self._known, args)


def _static(function: Callable[..., Any], known: Known) -> StaticFunction:
    with paused():
        return StaticFunction(_Flattened(function, known), None, level_of(function))


class FunctionCall(InternalPythonOp):
    """For inputs whose types are not known yet. It runs as a static function, and is inlined in a trace."""

    _never_changes = True
    _traced_attributes = ("function",)

    def __init__(self, function: Callable[..., Any], known: Known) -> None:
        self.function, self.known = function, known

    def __getstate__(self) -> Any:
        return {"function": self.function, "known": self.known}, {"scope": self.scope}

    def _compiled(self) -> StaticFunction:
        return vars(self).get("_cache") or vars(self).setdefault("_cache", _static(self.function, self.known))

    def _describe_op(self) -> str:
        return name_of(self.function)

    def __repr__(self) -> str:
        return f"<{self._describe_op()}>"

    def infer(self, *specs: InputSpec) -> list[InputSpec]:
        # A trace for exact specs would only crowd out those that calls use.
        with paused():
            program = _static(self.function, self.known).get_concrete_program(*specs)
        _refuse_changes(self.function, program._trace.changed_state)
        return program.outputs

    def forward(self, *arrays: Any) -> Any:
        return tuple(map(np.asarray, self._compiled()(*arrays)))

    def _expand(self, variables: Sequence[Variable]) -> list[Variable] | None:
        if (recorder := active_recorder()) is None:
            return None
        function = recorder.environment.wrap_constant(self.function)
        return [*map(variable_of, _results_of(function, self.known, [*map(wrap, variables)]))]


def _refuse_changes(function: Any, names: frozenset[str]) -> None:
    if names:
        raise TypeError(
            f"{name_of(function)} changes `{min(names)}`, which a subgraph cannot do; return the new value"
        )


def _traced(function: Callable[..., Any], known: Known, operands: Sequence[Any]) -> OpDef:
    """What else the function reads becomes constants."""
    with paused():
        entry, args = _static(function, known)._trace_of_specs(tuple(operands), {})
        read = entry.match(*args)
    _refuse_changes(function, entry.trace.changed_state)
    if any(
        type(step.op) is LibraryCall and step.op.needs_frame for step in all_steps_of(entry.trace.op._graph)
    ):
        return FunctionCall(function, known)  # no graph can hold a library's object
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


def _is_known(x: Any) -> bool:
    return type(x) in WEAK_TYPES or (
        type(x) is np.ndarray and x.dtype.kind in "iu" and x.size <= _MAX_KNOWN_SIZE
    )


def op_for(function: Callable[..., Any], operands: Sequence[Any]) -> tuple[OpDef, list[int]]:
    """The op, and which of the `operands` it takes. Each is a constant, a spec, or None if it has no type."""
    if isinstance(function, np.ufunc) and function.signature is None:
        return Ufunc(function), [*range(len(operands))]
    known = tuple((position, x) for position, x in enumerate(operands) if _is_known(x))
    stated = function.function_spec.input_spec if isinstance(function, StaticFunction) else None
    specs = {n: entry for n, entry in enumerate(stated or ()) if isinstance(entry, InputSpec)}
    taken = {
        n: specs.get(n) if x is None else x if isinstance(x, InputSpec) else InputSpec.from_numpy(x)
        for n, x in enumerate(operands)
        if not _is_known(x)
    }
    if any(x is None for x in taken.values()):
        return FunctionCall(function, known), [*taken]
    return _traced(function, known, [*taken.values()]), [*taken]
