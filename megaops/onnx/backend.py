"""The interface by which ONNX's own tools and tests run a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import megaops
from megaops.onnx.loading import load
from megaops.onnx.support import NEWEST_OPSET, unsupported_in


class Prepared(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self.op = load(model, **options)
        self._names = [spec.name for spec in self.op.graph.specs if spec is not None]
        self._outputs = base.namedtupledict("Outputs", [output.name for output in model.graph.output])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list, a dict by name, or the only array."""
        if isinstance(inputs, Mapping):
            if inputs.keys() != {*self._names}:
                raise ValueError(f"the model takes the inputs {self._names}, not {[*inputs]}")
            inputs = [inputs[name] for name in self._names]
        given = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        return self._outputs(*megaops.apply(self.op, *given))


class Backend(base.Backend):
    """Runs ONNX models on the CPU. `prepare` also takes `gopt_level`."""

    __module__ = "megaops.onnx"

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device) and not unsupported_in(model)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not cls.supports_device(device):
            raise ValueError(f"the device must be 'CPU', not {device!r}")
        return Prepared(model, gopt_level=kwargs.get("gopt_level", 2))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        arrays = dict(inputs) if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        typed = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.asarray(x).dtype), np.shape(x)
            )
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", NEWEST_OPSET))
        model = helper.make_model(
            helper.make_graph([node], node.op_type, typed, outputs), opset_imports=[opset]
        )
        return cls.run_model(model, arrays, device, **kwargs)
