"""An immutable graph of ops in SSA form, which knows no shapes or dtypes until it is called.

Variables count from 0: first the inputs, then the constants, then each step's outputs in order. Users see
their *labels* instead, which are the numbers that the builder gave out.
"""

from __future__ import annotations

import copy
import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops._opdef import Expect, OpDef, PyOpBase
from megaops.core.node import supported_dtype
from megaops.graph.arrays import WEAK_TYPES, as_array
from megaops.graph.input_spec import InputSpec

MAX_NESTING = 100
# Of the loops that users write. Each level doubles the time to trace a body, or to carry tangents through it.
MAX_LOOP_NESTING = 10
MAX_STEPS = 5_000_000


class BackwardLine(tuple[str, int]):
    """The source of a gradient's step: the file and line that it differentiates."""

    __slots__ = ()


class Step(NamedTuple):
    op: OpDef
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # The file and line that a traced step came from.
    source: tuple[str, int] | None = None


def snapshot_op(op: OpDef) -> OpDef:
    """An op that later changes to `op` do not reach, except that a graph holds a Python op itself."""
    return op._unwrapped() if isinstance(op, PyOpBase) else copy.copy(op)


def describe_op(op: OpDef) -> str:
    name = type(op).__name__
    if (graph := nested_graph(op)) is not None:
        name = f"subgraph {graph.name!r}"
    elif isinstance(op, PyOpBase):
        name = getattr(op, "_describe_op", lambda: name)()
    elif (detail := getattr(op, "mode", None) or getattr(op, "ufunc", None)) is not None:
        name += f"({getattr(detail, 'name', None) or detail.__name__})"
    return f"{name} (scope {op.scope!r})" if op.scope else name


def freeze_constant(value: Any, dtype: Any = None) -> Any:
    """A Python number as it is, or else a read-only copy in C order."""
    if dtype is None and type(value) in WEAK_TYPES:
        return value
    if dtype is not None:
        if type(value) not in (*WEAK_TYPES, list, tuple):
            value = as_array(value)
        with np.errstate(all="ignore"):
            array = np.array(value, supported_dtype(np.dtype(dtype)), order="C")
    else:
        array = np.array(as_array(value), order="C")
    array.flags.writeable = False
    return array


def same_constant(a: Any, b: Any) -> bool:
    """Compares bits, so that NaN equals itself and 0.0 differs from -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is not np.ndarray:
        return repr(a) == repr(b)
    return a.dtype == b.dtype and a.shape == b.shape and np.array_equal(_bytes_of(a), _bytes_of(b))


def _bytes_of(array: Any) -> Any:
    return array.reshape(-1).view(np.uint8)


def _hash_constant(value: Any) -> int:
    if type(value) is not np.ndarray:
        return hash(repr(value))
    return hash((value.shape, zlib.crc32(_bytes_of(value)[:256])))


class Subgraph:
    """Compares and hashes by structure; names, labels, scopes and source lines do not count."""

    __slots__ = (
        "_hash",
        "constant_bytes",
        "constants",
        "depth",
        "has_grad",
        "input_count",
        "labels",
        "loop_depth",
        "name",
        "outputs",
        "size",
        "steps",
    )

    def __init__(
        self,
        name: str,
        input_count: int,
        constants: Iterable[Any],
        steps: Iterable[Step],
        outputs: Iterable[int],
        has_grad: Iterable[bool] | None = None,
    ) -> None:
        self.name = name
        self.input_count = input_count
        self.constants = tuple(constants)
        self.steps = tuple(steps)
        self.outputs = tuple(outputs)
        self.has_grad = (True,) * len(self.outputs) if has_grad is None else tuple(has_grad)
        self.labels: tuple[int, ...] | None = None
        self._hash: int | None = None
        nested = [graph for step in self.steps for graph in inner_graphs(step.op)]
        self.depth: int = 1 + max((graph.depth for graph in nested), default=0)
        self.loop_depth: int = max(_loop_depth_of(step.op) for step in self.steps) if nested else 0
        self.size: int = len(self.steps) + sum(graph.size for graph in nested)
        self.constant_bytes: int = sum(getattr(value, "nbytes", 0) for value in self.constants)
        self.constant_bytes += sum(graph.constant_bytes for graph in nested)
        if self.depth > MAX_NESTING:
            raise ValueError(f"subgraph {name!r} nests more than {MAX_NESTING} deep")
        if self.size > MAX_STEPS:
            raise ValueError(
                f"subgraph {name!r} has {self.size} steps, nested ones included; the limit is {MAX_STEPS}"
            )

    @classmethod
    def from_variables(
        cls,
        name: str,
        inputs: Sequence[int],
        constants: Mapping[int, Any],
        steps: Sequence[Step],
        outputs: Iterable[int],
        has_grad: Iterable[bool] | None = None,
    ) -> Subgraph:
        """Builds a subgraph from variables that are numbered in any way."""
        defined = itertools.chain(inputs, constants, *(step.outputs for step in steps))
        number = {variable: i for i, variable in enumerate(defined)}.__getitem__
        renumbered = [
            Step(step.op, tuple(map(number, step.inputs)), tuple(map(number, step.outputs)), step.source)
            for step in steps
        ]
        return cls(name, len(inputs), constants.values(), renumbered, map(number, outputs), has_grad)

    def _structure(self) -> tuple[Any, ...]:
        return self.input_count, self.outputs, self.has_grad, tuple(step[:2] for step in self.steps)

    def with_steps(
        self, steps: Sequence[Step], outputs: Sequence[int], inputs: Sequence[int] | None = None
    ) -> Subgraph:
        """A graph of some of its steps, which keep their variables' numbers until here."""
        constants, inputs = (
            dict(enumerate(self.constants, self.input_count)),
            range(self.input_count) if inputs is None else inputs,
        )
        has_grad = self.has_grad if outputs is self.outputs else None
        return Subgraph.from_variables(self.name, inputs, constants, steps, outputs, has_grad)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Subgraph)
            and len(self.constants) == len(other.constants)
            and self._structure() == other._structure()
            and all(map(same_constant, self.constants, other.constants))
        )

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self._structure(), *map(_hash_constant, self.constants)))
        return self._hash

    def label_of(self, variable: int) -> int:
        return variable + 1 if self.labels is None else self.labels[variable]

    def specs_and_steps(self) -> tuple[tuple[InputSpec | None, ...], list[Step]]:
        """The spec that the builder was given for each input, and the steps that do not stand for those."""
        specs: dict[int, Any] = dict.fromkeys(map(self.label_of, range(self.input_count)))
        steps = []
        for step in self.steps:
            if not step.outputs or (label := self.label_of(step.outputs[0])) not in specs:
                steps.append(step)
            elif type(op := step.op) is Expect:
                specs[label] = InputSpec(op.shape, op.dtype, None if op.name == f"%{label}" else op.name)
            elif (spec := specs[label]) is not None:
                specs[label] = InputSpec(spec.shape, spec.dtype, spec.name, stop_gradient=True)
        return tuple(specs.values()), steps

    def __str__(self) -> str:
        def names(variables: Iterable[int]) -> str:
            return ", ".join(f"%{self.label_of(variable)}" for variable in variables)

        specs, steps = self.specs_and_steps()
        inputs = (
            names([variable]) + ("" if spec is None else f": {spec.dtype}{list(spec.shape)}")
            for variable, spec in enumerate(specs)
        )
        lines = [f"subgraph {self.name!r} ({', '.join(inputs)}):"]
        for variable, value in enumerate(self.constants, self.input_count):
            text = repr(value)
            if type(value) is np.ndarray:
                text = f"{value.dtype}{list(value.shape)}" + (f" {value.tolist()}" if value.size <= 8 else "")
            lines.append(f"  {names([variable])} = const {text}")
        for step in steps:
            lines.append(f"  {names(step.outputs) or '_'} = {step.op!r}({names(step.inputs)})")
            if isinstance(step.op, ControlOp):
                lines += [f"    {line}" for graph in step.op._graphs for line in str(graph).splitlines()]
        results = (
            names([variable]) + ("" if has_grad else " (no gradient)")
            for variable, has_grad in zip(self.outputs, self.has_grad, strict=True)
        )
        return "\n".join([*lines, f"  return {', '.join(results)}"])


class GraphHolder(OpDef):
    """An op that stands for a subgraph."""

    __slots__ = ("_graph",)
    _graph: Subgraph


def nested_graph(op: OpDef) -> Subgraph | None:
    return op._graph if isinstance(op, GraphHolder) else None


class ControlOp(OpDef):
    """An op that runs its subgraphs any number of times."""

    __slots__ = ("_graphs",)
    _graphs: tuple[Subgraph, ...]
    _is_loop = False

    @property
    def _running_graphs(self) -> tuple[Subgraph, ...]:
        """Those whose effects are its own."""
        return self._graphs


def inner_graphs(op: OpDef) -> tuple[Subgraph, ...]:
    return (op._graph,) if isinstance(op, GraphHolder) else op._graphs if isinstance(op, ControlOp) else ()


def _loop_depth_of(op: OpDef) -> int:
    graphs = inner_graphs(op)
    return max(graph.loop_depth for graph in graphs) + getattr(op, "_is_loop", False) if graphs else 0


def all_steps_of(graph: Subgraph) -> Iterator[Step]:
    """Those of the graphs inside it too."""
    for step in graph.steps:
        yield step
        for inner in inner_graphs(step.op):
            yield from all_steps_of(inner)
