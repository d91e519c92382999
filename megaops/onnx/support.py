"""Finds all that a model needs and megaops lacks, before any of it is converted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import onnx

from megaops.onnx.converting import has_function, opsets_of, schema_for
from megaops.onnx.operators import OPERATORS
from megaops.onnx.tensors import DTYPES, name_of_dtype

# A later opset may change what an operator means.
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


class _Needs:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.own_functions = {(function.domain, function.name) for function in model.functions}
        self.operators: set[str] = set()
        self.dtypes: set[int] = set()
        self.types: set[str] = set()
        self.opsets: set[int] = set()

    def add_graph(
        self, graph: onnx.GraphProto, opsets: Mapping[str, int], is_outermost: bool = False
    ) -> None:
        self.dtypes.update(tensor.data_type for tensor in graph.initializer)
        for described in (*graph.input, *graph.output):
            if (kind := described.type.WhichOneof("value")) == "tensor_type":
                self.dtypes.add(described.type.tensor_type.elem_type)
            elif kind is not None and is_outermost:
                self.types.add(f"{kind.removesuffix('_type')} ({described.name!r})")
        self.add_nodes(graph.node, opsets)

    def add_nodes(self, nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int]) -> None:
        if not 1 <= opsets.get("", 1) <= NEWEST_OPSET:
            self.opsets.add(opsets[""])
        for node in nodes:
            if (node.domain, node.op_type) not in self.own_functions and not _can_run(node, opsets):
                self.operators.add(f"{node.domain}.{node.op_type}".removeprefix("."))
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.add_graph(attribute.g, opsets)
                elif attribute.HasField("t"):
                    self.dtypes.add(attribute.t.data_type)
                elif attribute.name in _DTYPE_ATTRIBUTES and not node.domain:
                    self.dtypes.add(attribute.i)

    def unmet(self) -> Iterator[str]:
        dtypes = {name_of_dtype(code) for code in self.dtypes - DTYPES.keys() - {onnx.TensorProto.UNDEFINED}}
        parts = {"operators": self.operators, "dtypes": dtypes, "inputs or outputs of the types": self.types}
        yield from (f"the {title} {', '.join(sorted(names))}" for title, names in parts.items() if names)
        yield from (f"opset {version}, where {NEWEST_OPSET} is the newest" for version in sorted(self.opsets))


def _can_run(node: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    if (schema := schema_for(node, opsets)) is None:
        return False
    if not schema.domain and node.op_type in OPERATORS:
        return True
    # Its body needs RandomUniformLike.
    return node.op_type != "Bernoulli" and has_function(schema)


def unsupported_in(model: onnx.ModelProto) -> list[str]:
    needs = _Needs(model)
    needs.add_graph(model.graph, opsets_of(model), is_outermost=True)
    for function in model.functions:
        needs.add_nodes(function.node, opsets_of(model) | opsets_of(function))
    return [*needs.unmet()]
