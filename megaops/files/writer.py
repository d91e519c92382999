"""Turns ops and graphs into a document's definitions, each of which refers only to earlier ones.

Equal definitions and equal constants are stored once, so the result does not depend on which were one object.
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from megaops._opdef import OpDef, PyOpBase
from megaops.core.evaluate import Array
from megaops.files import values
from megaops.files.python_ops import LAYER_TAGS, encode_attribute, encode_python_op
from megaops.files.values import OP_TYPES, Convert, Json, as_text
from megaops.graph.control import Branch, ControlGradient, Loop, Map, Raise
from megaops.graph.custom_backward import CustomBackward
from megaops.graph.subgraph import Subgraph, describe_op, same_constant
from megaops.graph.subgraph_op import CompiledOp, SubgraphOp


def bytes_of(array: Array) -> Any:
    """The memory of an array in C order."""
    return array.reshape(-1).view(np.uint8).data


class Writer:
    """For a pickle, `objects` collects what a file would have to name or refuse."""

    def __init__(self, for_pickle: bool) -> None:
        self.definitions: list[Json] = []
        self.arrays: list[Array] = []
        self.objects: list[Any] = []
        self._for_pickle = for_pickle
        self._by_text: dict[str, int] = {}
        self._by_contents: dict[Any, list[int]] = {}
        # By role and id: the object, kept so that its id stays its own, and its position.
        self._seen: dict[tuple[str, int], tuple[Any, int]] = {}
        self._open: set[int] = set()

    def _once(self, role: str, value: Any, add: Convert) -> int:
        if (key := (role, id(value))) not in self._seen:
            self._seen[key] = value, add(value)
        return self._seen[key][1]

    def _appended(self, table: list[Any], entry: Any) -> int:
        table.append(entry)
        return len(table) - 1

    def _define(self, record: Json) -> int:
        if (text := as_text(record)) not in self._by_text:
            self._by_text[text] = self._appended(self.definitions, record)
        return self._by_text[text]

    def object(self, value: Any) -> Json:
        return {"object": self._once("object", value, lambda _: self._appended(self.objects, value))}

    def constant(self, value: Any) -> Json:
        """A number, or an array that nothing will write to."""
        if not isinstance(value, np.ndarray):
            return values.encode(value)
        return {"array": self._once("constant", value, self._add_constant)}

    def _add_constant(self, value: Array) -> int:
        array = np.asarray(value, values.DTYPES[value.dtype.name], order="C")
        similar = self._by_contents.setdefault((array.dtype, array.shape, zlib.crc32(bytes_of(array))), [])
        for position in similar:
            if same_constant(self.arrays[position], array):
                return position
        similar.append(self._appended(self.arrays, array))
        return similar[-1]

    def array(self, value: Array) -> Json:
        """An array that may change after loading, and so is shared only with itself."""
        if self._for_pickle:
            return self.object(value)
        return {"array": self._once("array", value, lambda _: self._appended(self.arrays, value))}

    def op(self, op: OpDef) -> int:
        return self._once("op", op, self._add_op)

    def _add_op(self, op: OpDef) -> int:
        kind: Any = type(op)
        record: dict[str, Json]
        if kind.__name__ in OP_TYPES and OP_TYPES[kind.__name__] is kind:
            other = (lambda value, _: self.object(value)) if self._for_pickle else values.refuse
            parameters = {name: values.encode(getattr(op, name), other) for name in kind._fields}
            record = {"op": kind.__name__, "parameters": parameters}
        elif type(op) is SubgraphOp or type(op) is CompiledOp:
            record = {"op": kind.__name__, "graph": self._graph(op._graph)}
            if isinstance(op, CompiledOp):
                record["level"] = op.gopt_level
        elif type(op) is CustomBackward:
            record = {"op": kind.__name__, "backward": self._graph(op.backward)}
            record.update(count=op.count, targets=op.targets, captured=op.captured)
        elif isinstance(op, Loop):
            record = {"op": "Loop", "body": self._graph(op._graphs[0]), "carried": op.carried}
        elif isinstance(op, Branch):
            record = {"op": "Branch", "yes": self._graph(op._graphs[0]), "no": self._graph(op._graphs[1])}
        elif isinstance(op, Map):
            record = {
                "op": "Map",
                "body": self._graph(op._graphs[0]),
                "in_axes": op.in_axes,
                "summed": op.summed,
            }
        elif type(op) is ControlGradient:
            record = {
                "op": "ControlGradient",
                "forward": self.op(op.forward),
                "backward": [*map(self._graph, op.backward)],
            }
            record.update(reads=op.reads, seeds=op.seeds, targets=op.targets)
        elif type(op) is Raise:
            record = {"op": "Raise", "error": op.kind.__name__, "args": [*map(values.encode, op.args)]}
        elif self._for_pickle and kind not in LAYER_TAGS:
            return self._define(self.object(op))
        elif isinstance(op, PyOpBase):
            record = self._python_op(op)
        else:
            raise TypeError(f"{describe_op(op)} cannot be stored: it is not a built-in op or a PyOpBase")
        if op.scope:
            record["scope"] = op.scope
        # Python ops that look alike are still two, each with its own state.
        return self._appended(self.definitions, record) if isinstance(op, PyOpBase) else self._define(record)

    def _python_op(self, op: PyOpBase) -> dict[str, Json]:
        if id(op) in self._open:
            raise TypeError(f"{describe_op(op)} holds itself")
        self._open.add(id(op))
        return encode_python_op(op, lambda value: values.encode(value, self._attribute))

    def _attribute(self, value: Any, part: Convert) -> Json:
        if self._for_pickle:
            return self.object(value)
        if values.is_storable_array(value):
            return self.array(value)
        return {"op": self.op(value)} if isinstance(value, OpDef) else encode_attribute(value, part)

    def _graph(self, graph: Subgraph) -> int:
        return self._once("graph", graph, self._add_graph)

    def _add_graph(self, graph: Subgraph) -> int:
        return self._define(
            {
                "subgraph": graph.name,
                "inputs": graph.input_count,
                "constants": [*map(self.constant, graph.constants)],
                "steps": [(self.op(step.op), step.inputs, step.outputs) for step in graph.steps],
                "outputs": graph.outputs,
                "has_grad": graph.has_grad,
                **({} if graph.labels is None else {"labels": graph.labels}),
            }
        )
