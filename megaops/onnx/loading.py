"""From a file to an op."""

from __future__ import annotations

import io
import os
from typing import IO, Any

import onnx
from google.protobuf.message import DecodeError

from megaops import InputSpec, ops
from megaops.onnx.converting import Converter, NodeError, opsets_of
from megaops.onnx.support import unsupported_in
from megaops.onnx.tensors import DTYPES
from megaops.onnx.values import Scope, Value


def _read(source: Any) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if not isinstance(source, (str, os.PathLike, bytes)) and not hasattr(source, "read"):
        raise TypeError(f"load takes a path, a file, bytes or a ModelProto, not {type(source).__name__}")
    if isinstance(source, io.TextIOBase):
        raise TypeError("the file is open as text; open it with 'rb'")
    name = repr(os.fspath(source)) if isinstance(source, (str, os.PathLike)) else "this file"
    try:
        return onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source, "protobuf")
    except DecodeError as error:
        raise ValueError(f"{name} is damaged, or is not an ONNX model: {error}") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ValueError(
            f"the external data of {name} must be whole, and in the model's folder: {error}"
        ) from None


def _spec_of(described: onnx.ValueInfoProto) -> InputSpec:
    tensor = described.type.tensor_type
    if not tensor.HasField("shape"):
        raise ValueError(
            f"input {described.name!r} has no rank; give it a shape, in which any length may be open"
        )
    lengths = [
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else None for n in tensor.shape.dim
    ]
    return InputSpec(lengths, DTYPES[tensor.elem_type], described.name)


def _checked_output(described: onnx.ValueInfoProto, value: Any) -> Value:
    if not isinstance(value, Value):
        raise ValueError(f"output {described.name!r} is not a tensor")
    if (stated := DTYPES.get(described.type.tensor_type.elem_type)) is not None and stated != value.dtype:
        raise ValueError(
            f"output {described.name!r} is said to be {stated}, but its nodes give {value.dtype}"
        )
    return value


def load(
    path_or_model: str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto, *, gopt_level: int = 2
) -> ops.CompiledOp:
    """The model as an op, which takes its inputs and gives its outputs in their order.

    Initializers become constants, and named dimensions stay open. What megaops cannot run is a ValueError
    that lists all of it.
    """
    model = _read(path_or_model)
    graph = model.graph
    if not graph.output or not model.opset_import:
        raise ValueError("the model is damaged, or is not an ONNX model: it has no outputs or no opset")
    # Protobuf gives bytes for a name that is not UTF-8.
    if any(isinstance(x.name, bytes) for x in (graph, *graph.input, *graph.output)):
        raise ValueError("the model is damaged: a name in it is not UTF-8")
    if problems := unsupported_in(model):
        raise ValueError(f"the model needs what megaops does not support: {'; '.join(problems)}")
    constants = {tensor.name for tensor in graph.initializer} | {
        x.values.name for x in graph.sparse_initializer
    }
    with Scope(graph.name or "model") as scope:
        inputs = {x.name: scope.input(_spec_of(x)) for x in graph.input if x.name not in constants}
        try:
            outputs = Converter(opsets_of(model), model.functions).run(graph, inputs)
        except NodeError as error:
            raise ValueError(*error.args) from error.__cause__
        return scope.finished([*map(_checked_output, graph.output, outputs)]).compile(gopt_level)
