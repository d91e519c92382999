"""Defines an op by a function on traced arrays::

    @compound(ops.Stack, inputs=(1, None))
    def stack(op, *pieces):
        return np.stack(pieces, op.axis)

The function is traced for the types that the op meets, and the steps that it records are its *expansion*.
Those are what is compiled and differentiated, so the op needs neither a kernel nor a gradient of its own. A
length may be open, and is then a traced int.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from megaops._opdef import OpDef, PythonArithmetic
from megaops.core import Dim, Length, Node, may_equal
from megaops.core.node import FLOAT32, DType
from megaops.graph.inline import flatten
from megaops.graph.slicing import extract
from megaops.graph.subgraph import Subgraph
from megaops.lowering.inference import lower_graph
from megaops.lowering.promotion import FLOAT16, real_float
from megaops.lowering.registry import Context, Count, Rule, register
from megaops.numpy_api import operators  # noqa: F401  (completes the traced array)
from megaops.trace.array import Traced, apply, cast, lengths_of, lift, require, variable_of, wrap
from megaops.trace.recorder import Recorder, current_recorder

Definition = TypeVar("Definition", bound=Callable[..., Any])
EVERY = slice(None)


def float_dtypes(*arrays: Any) -> tuple[DType, DType]:
    """The dtype that they promote to, and the one to compute in."""
    dtype = real_float(*(variable_of(x).node for x in arrays))
    return dtype, FLOAT32 if dtype == FLOAT16 else dtype


def _results_of(
    define: Callable[..., Any], floats: slice | None, op: OpDef, inputs: list[Any]
) -> list[Traced]:
    if floats is not None:
        dtype, working = float_dtypes(*inputs[floats])
        inputs[floats] = [cast(x, working) for x in inputs[floats]]
    returned = define(op, *inputs)
    results = [*map(lift, returned if isinstance(returned, (tuple, list)) else [returned])]
    return [cast(y, dtype) if floats is not None and y.dtype.kind == "f" else y for y in results]


def _expansion(
    define: Callable[..., Any], floats: slice | None, op: OpDef, nodes: Sequence[Node]
) -> Subgraph:
    recorder, name = Recorder(), type(op).__name__
    with recorder.recording(), recorder.attributed_to_line((name, 0)), np.errstate(all="ignore"):
        inputs = [*map(recorder.new_variable, nodes)]
        results = [variable_of(y).number for y in _results_of(define, floats, op, [*map(wrap, inputs)])]
    steps = [step._replace(source=None) for step in recorder.steps]
    return extract(name, steps, results, recorder.constants, [x.number for x in inputs])[0]


def compound(
    op_type: type[OpDef],
    *,
    inputs: Count | Callable[[Any], Count] = 1,
    outputs: int | Callable[[Any, int], int] = 1,
    floats: slice | None = None,
    effects: bool | Callable[[Any], bool] = False,
    loops: bool = False,
) -> Callable[[Definition], Definition]:
    """The inputs at `floats` are promoted to one float dtype, which the float results then have too."""

    def add(define: Definition) -> Definition:
        expand = functools.partial(_expansion, define, floats)

        def lower(op: OpDef, context: Context, *nodes: Node) -> list[Node]:
            return lower_graph(flatten(expand(op, nodes)), context, nodes)

        register(op_type, Rule(lower, inputs, outputs, effects, expand, loops))
        return define

    return add


def checked(x: Any, ok: Any, message: str) -> Any:
    """`x`, unless `ok` is false. Where that depends on an open length or on data, the call finds out."""
    if type(ok) is Traced:
        return require(x, ok, ValueError, message)
    if not ok:
        raise ValueError(message)
    return x


def _length_of(n: Any) -> Length:
    if type(n) is not Traced:
        return n
    known = current_recorder().context.known_integers(variable_of(n).node)
    return Dim() if known is None else known[0]


def shaped(x: Any, name: str, *wanted: Any) -> Any:
    """`x`, which must have these lengths. None stands for any."""
    found, lengths = lengths_of(x), tuple(Dim() if n is None else _length_of(n) for n in wanted)
    if len(found) != len(lengths):
        raise ValueError(f"{name} must have {len(lengths)} axes, not shape {found}")
    if not all(map(may_equal, found, lengths)):
        raise ValueError(f"{name} must have shape {lengths}, not {found}")
    for axis, n in enumerate(wanted):
        if n is not None and found[axis] != lengths[axis]:
            x = checked(x, x.shape[axis] == n, f"{name} has the wrong length along axis {axis}")
    return x


def with_rank(x: Any, name: str, rank: int) -> Any:
    return shaped(x, name, *[None] * rank)


def integer_array(x: Any, name: str) -> Any:
    if x.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {x.dtype}")
    return x


def size_from(x: Any, count: int) -> list[Any]:
    """The lengths that an input asks for, as ints or traced ints."""
    x = shaped(integer_array(x, "the size"), "the size", count)
    known = current_recorder().context.known_integers(variable_of(x).node) or [None] * count
    if any(type(n) is int and n < 1 for n in known):
        raise ValueError(f"the size must be at least 1 along each axis, not {known}")
    x = checked(
        x, all(type(n) is int for n in known) or (x >= 1).all(), "the size must be at least 1 along each axis"
    )
    return [n if type(n) is int else apply(PythonArithmetic(np.positive), x[i]) for i, n in enumerate(known)]


def only(op: Any, parameter: str, *members: str) -> str:
    """The name of the parameter's member, which must be one of these."""
    if (name := getattr(op, parameter).name) not in members:
        raise ValueError(f"{parameter} must be {' or '.join(members)}, not {name}")
    return name
