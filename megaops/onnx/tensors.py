"""ONNX's tensors as arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE COMPLEX64 COMPLEX128"
DTYPES: dict[int, np.dtype[Any]] = {
    code: helper.tensor_dtype_to_np_dtype(code)
    for code in map(onnx.TensorProto.DataType.Value, _NAMES.split())
}


def name_of_dtype(code: int) -> str:
    return onnx.TensorProto.DataType.Name(code) if code in onnx.TensorProto.DataType.values() else str(code)


def dtype_of(code: int | str) -> np.dtype[Any]:
    """Opset 1 names it."""
    number = onnx.TensorProto.DataType.Value(code) if isinstance(code, str) else code
    if number not in DTYPES:
        raise ValueError(f"megaops does not support the dtype {name_of_dtype(number)}")
    return DTYPES[number]


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, places = array_of(tensor.values), array_of(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = (
            values
        )
        return dense
    if external_data_helper.uses_external_data(tensor):
        raise ValueError(f"tensor {tensor.name!r} is in a file of its own; load the model by its path")
    dtype_of(tensor.data_type)
    try:
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ValueError(f"tensor {tensor.name!r} is damaged: {error}") from None
