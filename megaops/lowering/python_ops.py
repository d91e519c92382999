"""Ops written in Python. The tracer has a way of its own to record them."""

from __future__ import annotations

from collections.abc import Sequence

from megaops._opdef import PyOpBase
from megaops.core import Node, placeholder, strong
from megaops.core.dims import none_as_open
from megaops.lowering.registry import Context, rule
from megaops.python_ops.base import InternalPythonOp, passes_through
from megaops.python_ops.declaration import Declaration, Invocation, operand_of
from megaops.python_ops.library_call import Invoker, LibraryCall


def _output_count(op: PyOpBase, input_count: int) -> int | None:
    if passes_through(op):
        return input_count
    return op._output_count() if isinstance(op, InternalPythonOp) else None


@rule(PyOpBase, inputs=(0, None), outputs=_output_count, effects=True)
def python_op(op: PyOpBase, context: Context, *inputs: Node) -> Sequence[Node]:
    if passes_through(op):
        return inputs
    declaration = Declaration(op, [operand_of(x, context.known(x)) for x in inputs])
    results = declaration.placeholders()
    if context.output_count not in (None, len(results)):
        raise ValueError(
            f"infer gives {len(results)} outputs, but the step has {context.output_count}; "
            "SubgraphBuilder.apply takes their number as nr_outputs"
        )
    return context.call_python(Invocation(declaration, len(results)).function(), inputs, results)


@rule(LibraryCall, inputs=(0, None), outputs=lambda op, input_count: len(op.specs), effects=True)
def library_call(op: LibraryCall, context: Context, *inputs: Node) -> Sequence[Node]:
    results = [placeholder(none_as_open(spec.shape), spec.dtype) for spec in op.specs]
    return context.call_python(Invoker(op), [*map(strong, inputs)], results)
