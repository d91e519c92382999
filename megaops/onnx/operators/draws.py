"""Random numbers, which come from the global stream of megaops, whatever the node's seed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import scalar, shape_of
from megaops.onnx.operators.table import operator
from megaops.onnx.tensors import dtype_of
from megaops.onnx.values import record


@operator("RandomNormal", "RandomNormalLike")
def normal(
    like: Any = None, *, mean: float, scale: float, dtype: int = 0, shape: Sequence[int] = (), seed: float = 0
) -> Any:
    op = ops.GaussianRNG(mean=mean, std=scale, dtype=dtype_of(dtype) if dtype else like.dtype)
    return record(op, np.array(shape, np.int64) if like is None else shape_of(like))[0]


@operator("RandomUniform")
def uniform(*, low: float, high: float, dtype: int, shape: Sequence[int], seed: float = 0) -> Any:
    return low + (high - low) * record(ops.UniformRNG(dtype=dtype_of(dtype)), np.array(shape, np.int64))[0]


@operator("Dropout")
def dropout(
    x: Any, ratio: Any = None, training: Any = None, *, version: int, is_test: int = 1, seed: int = 0
) -> Any:
    if training is not None:
        drops = scalar(training) if ratio is None else scalar(training) & (scalar(ratio) != 0)
        x = arrays.required(x, ~drops, "megaops does not support Dropout in training mode")
    return x, arrays.full(shape_of(x), 1, bool if version >= 10 else x.dtype)
