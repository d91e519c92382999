"""Walks a graph's nodes, and calls each one's operator, or else the function that defines it."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from megaops.onnx.operators import OPERATORS
from megaops.onnx.tensors import array_of
from megaops.onnx.values import Value, as_value, labelled

# A value, a list of them for a sequence, or None for an optional input that is not there.
Names = MutableMapping[str, Any]
_MAX_NESTING = 40
# They tell a runtime how to work, or matter only for dtypes that megaops lacks.
_HINTS = ("consumed_inputs", "output_sequence", "saturate", "round_mode")


class NodeError(ValueError):
    """It names the innermost node already."""


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in owner.opset_import}


@functools.lru_cache(maxsize=1024)
def _schema(name: str, version: int, domain: str) -> OpSchema | None:
    with contextlib.suppress(onnx.defs.SchemaError, TypeError):
        return onnx.defs.get_schema(name, version, domain)
    return None


def schema_for(node: onnx.NodeProto, opsets: Mapping[str, int]) -> OpSchema | None:
    domain = "" if node.domain == "ai.onnx" else node.domain
    return _schema(node.op_type, opsets[domain], domain) if domain in opsets else None


@functools.lru_cache(maxsize=1024)
def _declared(schema: Any) -> tuple[dict[str, int], dict[str, AttributeProto]]:
    """The type of each attribute, and the defaults."""
    attributes = schema.attributes
    defaults = {name: x.default_value for name, x in attributes.items() if x.default_value.type}
    return {name: int(x.type) for name, x in attributes.items()}, defaults


def has_function(schema: Any) -> bool:
    """Whether ONNX defines the operator in terms of others."""
    return schema.has_function or schema.has_context_dependent_function


def _type_of(value: Any) -> bytes:
    if not isinstance(value, Value):
        return b""
    return helper.make_tensor_type_proto(
        helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
    ).SerializeToString()


def _standard_function(
    schema: Any, version: int, node: onnx.NodeProto, inputs: Sequence[Any]
) -> onnx.FunctionProto:
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    nearest = max((n for n in versions if n <= version), default=min(versions))
    if schema.has_context_dependent_function:
        types = [*map(_type_of, inputs)]
        body = schema.get_context_dependent_function_with_opset_version(
            nearest, node.SerializeToString(), types
        )
    else:
        body = schema.get_function_with_opset_version(nearest)
    if not (function := onnx.FunctionProto.FromString(body)).node:
        raise ValueError("ONNX defines it for no such attributes and inputs")
    return function


class Converter:
    """For the nodes of a model, or of one call of a function, whose attributes are the `arguments`."""

    def __init__(
        self,
        opsets: Mapping[str, int],
        functions: Iterable[onnx.FunctionProto],
        arguments: Mapping[str, AttributeProto] | None = None,
        depth: int = 0,
    ) -> None:
        if depth > _MAX_NESTING:
            raise ValueError(f"functions call each other more than {_MAX_NESTING} deep")
        self._functions = {
            (function.domain, function.name, function.overload): function for function in functions
        }
        self._opsets, self._arguments, self._depth = opsets, arguments or {}, depth

    def run(self, graph: onnx.GraphProto, inputs: Mapping[str, Any], outer: Names | None = None) -> list[Any]:
        names = collections.ChainMap(dict(inputs), outer or {})
        stored = (
            [(x.name, x) for x in graph.initializer],
            [(x.values.name, x) for x in graph.sparse_initializer],
        )
        names.update(
            (name, as_value(array_of(x))) for part in stored for name, x in part if name not in inputs
        )
        self._run_nodes(graph.node, names)
        return [_look_up(names, output.name) for output in graph.output]

    def _run_nodes(self, nodes: Iterable[onnx.NodeProto], names: Names) -> None:
        for node in nodes:
            label = node.name or node.op_type
            try:
                with labelled(label), np.errstate(all="ignore"):
                    outputs = self._outputs_of(node, [_look_up(names, name) for name in node.input], names)
                if any(node.output[len(outputs) :]):
                    raise ValueError(f"it has {len(outputs)} outputs, not {len(node.output)}")
            except NodeError as error:
                raise NodeError(f"{error}, in {label!r}") from error.__cause__
            except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
                raise NodeError(f"cannot load the {node.op_type} node {label!r}: {error}") from error
            names.update(zip(node.output, outputs, strict=False))

    def _attributes_of(self, node: onnx.NodeProto) -> dict[str, AttributeProto]:
        found = {
            x.name: self._arguments.get(x.ref_attr_name) if x.ref_attr_name else x for x in node.attribute
        }
        return {name: attribute for name, attribute in found.items() if attribute is not None}

    def _outputs_of(self, node: onnx.NodeProto, inputs: Sequence[Any], names: Names) -> Sequence[Any]:
        given = self._attributes_of(node)
        if (own := self._functions.get((node.domain, node.op_type, node.overload))) is not None:
            return self._call(own, inputs, {x.name: x for x in own.attribute_proto} | given)
        if (schema := schema_for(node, self._opsets)) is None:
            raise ValueError("megaops does not support this operator")
        types, defaults = _declared(schema)
        for name, attribute in given.items():
            if types.get(name) != attribute.type:
                raise ValueError(f"it has no attribute {name!r}, or none of that type")
        if not schema.min_input <= len(inputs) <= schema.max_input:
            raise ValueError(f"it cannot take {len(inputs)} inputs")
        if not schema.domain and (operator := OPERATORS.get(node.op_type)) is not None:
            attributes = {
                name: self._value_of(attribute, names)
                for name, attribute in (defaults | given).items()
                if name not in _HINTS
            }
            return operator(inputs, attributes, schema.since_version, [*map(bool, node.output)])
        if not has_function(schema):
            raise ValueError("megaops does not support this operator")
        whole = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        for name, attribute in given.items():
            whole.attribute.add().CopyFrom(attribute)
            whole.attribute[-1].name = name
        return self._call(
            _standard_function(schema, self._opsets[schema.domain], whole, inputs), inputs, defaults | given
        )

    def _call(
        self, function: onnx.FunctionProto, inputs: Sequence[Any], arguments: Mapping[str, AttributeProto]
    ) -> list[Any]:
        names: Names = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**self._opsets, **opsets_of(function)}
        Converter(opsets, self._functions.values(), arguments, self._depth + 1)._run_nodes(
            function.node, names
        )
        return [names.get(name) for name in function.output]

    def _value_of(self, attribute: AttributeProto, names: Names) -> Any:
        """A graph becomes a function of its inputs."""
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            formal = [described.name for described in value.input]
            return lambda *inputs: self.run(value, dict(zip(formal, inputs, strict=True)), names)
        if isinstance(value, (onnx.TensorProto, onnx.SparseTensorProto)):
            return array_of(value)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value


def _look_up(names: Names, name: str) -> Any:
    if name and name not in names:
        raise ValueError(f"no input, initializer or earlier node gives {name!r}")
    return names[name] if name else None
