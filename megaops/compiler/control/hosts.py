"""Steps that call Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from megaops import _native
from megaops.compiler.control.block import Block
from megaops.compiler.control.by_numpy import numpy_function_for
from megaops.compiler.control.integers import LONGEST
from megaops.compiler.control.unit import Host, Transfer
from megaops.compiler.control.values import Small, Value
from megaops.core import Dim, Node
from megaops.graph.control import Raise
from megaops.graph.inline import FlatGraph, FlatStep
from megaops.python_ops.library_call import Invoker, LibraryCall, Repeatable, caller_at


def _raise(error: type[Exception], args: tuple[Any, ...]) -> None:
    raise error(*args)


def _raiser(error: type[Exception], args: tuple[Any, ...], line: tuple[str, int] | None) -> Repeatable:
    caller = caller_at(line and (*line, "", "<compiled>"))
    return Repeatable(functools.partial(caller, _raise, (error, args), {}))


def emit_raise(
    block: Block, error: type[Exception], args: tuple[Any, ...], line: tuple[str, int] | None
) -> None:
    block.code.emit("HOST", Host(_raiser(error, args, line), (), (), block.code.origin))


def _function_for(block: Block, step: FlatStep, has_effects: bool) -> Callable[..., Any]:
    if type(step.op) is Raise:
        return _raiser(step.op.kind, step.op.args, step.source)
    if type(step.op) is LibraryCall:
        return Invoker(step.op)
    if (function := numpy_function_for(step.op)) is not None:
        return Repeatable(function)
    block.unit.recompiled += not has_effects
    count = len(step.inputs)
    inputs, outputs = tuple(range(count)), tuple(range(count, count + len(step.outputs)))
    graph = FlatGraph(inputs, {}, [step._replace(inputs=inputs, outputs=outputs)], outputs)
    runner = _native.Runner(block.unit.specialiser_for(graph))

    def run(*operands: Any) -> Any:
        return runner.run(operands)

    return run if has_effects else Repeatable(run)


def call_host(block: Block, step: FlatStep, results: Sequence[Node], has_effects: bool) -> list[Value]:
    code, elements = block.code, block.elements
    if has_effects:
        block.flush()  # an earlier step's error comes first
    operands = [*map(block.transfer, block.at_hand(step.inputs))]
    if type(step.op) is LibraryCall:
        operands = [operand._replace(weak=None) for operand in operands]
    taken = [
        Transfer(block.keep(code.new_buffer()), node.dtype, None, tuple(code.fresh() for _ in node.shape))
        for node in results
    ]
    host = Host(_function_for(block, step, has_effects), tuple(operands), tuple(taken), step)
    reads, writes = ([register for x in side for register in x.lengths] for side in (operands, taken))
    code.emit("HOST", host, reads=reads, writes=writes)
    values = []
    for node, transfer in zip(results, taken, strict=True):
        pairs = zip(node.shape, transfer.lengths, strict=True)
        shape = tuple(code.within(register, 0, LONGEST) if isinstance(n, Dim) else n for n, register in pairs)
        memory = elements.whole(transfer.buffer, shape, node.dtype)
        values.append(memory if shape else Small.of([elements.element(memory)], (), node.dtype, node.weak))
    return values
