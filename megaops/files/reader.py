"""Builds and checks the ops and graphs of a document's definitions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops._opdef import OpDef
from megaops.core.evaluate import Array
from megaops.files import values
from megaops.files.errors import damaged, item, past_limit, reading, typed, unknown
from megaops.files.names import find_by_import, needs_import
from megaops.files.python_ops import decode_python_op, decode_signature
from megaops.files.values import OP_TYPES, Extension, Json, look_up
from megaops.graph.control import ERRORS, Branch, ControlGradient, Loop, Map, Raise
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.subgraph import MAX_STEPS, Step, Subgraph
from megaops.graph.subgraph_op import CompiledOp, SubgraphOp
from megaops.lowering.effects import is_repeatable
from megaops.lowering.verify import check_graph


def _positions(record: Json) -> list[int]:
    return [typed(number, int, "a position") for number in typed(record, list, "a list of positions")]


class Reader:
    def __init__(self, arrays: Sequence[Array], objects: Sequence[Any], allow_import: bool) -> None:
        self._allow_import = allow_import
        self._find = functools.partial(find_by_import, allowed=allow_import)
        self._defined: list[OpDef | Subgraph] = []
        self.tags: dict[str, Extension] = {
            "array": lambda number, _: item(arrays, number, "array"),
            "object": lambda number, _: item(objects, number, "object"),
        }

    def define(self, records: Json) -> None:
        for number, record in enumerate(typed(records, list, "the definitions")):
            with reading(f"definition {number}"):
                is_graph = "subgraph" in typed(record, dict, "a definition")
                self._defined.append(self._graph(record) if is_graph else self._op(record))

    def op(self, number: Json) -> OpDef:
        op = item(self._defined, number, "definition")
        if isinstance(op, Subgraph):
            raise damaged(f"definition {number} must be an op, not a graph")
        return op

    def constant(self, record: Json) -> Any:
        value = values.decode(record, self.tags)
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        return value

    def _defined_graph(self, number: Json, role: str) -> Subgraph:
        return typed(item(self._defined, number, "definition"), Subgraph, role)

    def _op(self, record: Json) -> OpDef:
        op: OpDef
        if "object" in record:
            return values.decode(record, self.tags)
        if "class" in record or "layer" in record:
            op = self._python_op(record)
        elif record["op"] in ("SubgraphOp", "CompiledOp"):
            graph = self._defined_graph(record["graph"], "an op's graph")
            op = SubgraphOp(graph) if record["op"] == "SubgraphOp" else CompiledOp(graph, record["level"])
        elif record["op"] == "CustomBackward":
            graph = self._defined_graph(record["backward"], "a backward graph")
            targets, captured = _positions(record["targets"]), _positions(record["captured"])
            op = CustomBackward(graph, typed(record["count"], int, "a count"), targets, captured)
        elif record["op"] == "Loop":
            op = Loop(self._defined_graph(record["body"], "a body"), typed(record["carried"], int, "a count"))
        elif record["op"] == "Branch":
            op = Branch(
                self._defined_graph(record["yes"], "a side"), self._defined_graph(record["no"], "a side")
            )
        elif record["op"] == "Map":
            axes = [
                n if n is None else typed(n, int, "an axis")
                for n in typed(record["in_axes"], list, "in_axes")
            ]
            op = Map(
                self._defined_graph(record["body"], "a body"), axes, typed(record["summed"], int, "a count")
            )
        elif record["op"] == "ControlGradient":
            graphs = [self._defined_graph(number, "a backward graph") for number in record["backward"]]
            reads, seeds, targets = map(_positions, record["reads"]), record["seeds"], record["targets"]
            forward: Any = self.op(record["forward"])
            op = ControlGradient(forward, graphs, [*reads], _positions(seeds), _positions(targets))
            if not is_repeatable(forward):
                raise damaged("a gradient would repeat the effects of its loop or branch")
        elif record["op"] == "Raise":
            args = [values.decode(arg, {}) for arg in typed(record["args"], list, "an error's arguments")]
            op = Raise(look_up(ERRORS, record["error"], "error"), tuple(args))
        else:
            kind, parameters = look_up(OP_TYPES, record["op"], "op"), record["parameters"]
            if surplus := parameters.keys() - kind._fields:
                raise unknown(f"parameter of {kind.__name__}", min(surplus))
            op = kind(**{name: values.decode(value, self.tags) for name, value in parameters.items()})
        op.scope = record.get("scope", "")
        return op

    def _python_op(self, record: Json) -> OpDef:
        if not self._allow_import:
            raise needs_import(str(record.get("layer") or ".".join(record["class"])))
        tags: dict[str, Extension] = {
            **self.tags,
            "op": lambda number, _: self.op(number),
            "import": lambda name, _: self._find(*name),
            "signature": decode_signature,
        }
        return decode_python_op(record, functools.partial(values.decode, tags=tags), self._find)

    def _graph(self, record: Json) -> Subgraph:
        def listed(value: Json) -> tuple[Any, ...]:
            return tuple(typed(value, list, "a part of a graph"))

        name, input_count = typed(record["subgraph"], str, "a name"), typed(record["inputs"], int, "a count")
        if max(input_count, len(record["steps"])) > MAX_STEPS:
            raise past_limit(f"subgraph {name!r} has more than {MAX_STEPS} inputs or steps")
        constants = [*map(self.constant, listed(record["constants"]))]
        steps = [Step(self.op(op), listed(ins), listed(outs)) for op, ins, outs in listed(record["steps"])]
        outputs, has_grad = listed(record["outputs"]), listed(record["has_grad"])
        try:
            graph = Subgraph(name, input_count, constants, steps, outputs, has_grad)
        except ValueError as error:
            raise past_limit(str(error)) from None
        graph.labels = listed(record["labels"]) if "labels" in record else None
        check_graph(graph)
        return graph
