"""ONNX's operators, as functions on values. Any other runs as the function that ONNX gives for it."""

from megaops.onnx.operators import (  # noqa: F401
    control,
    convolution,
    detection,
    draws,
    elementwise,
    indexing,
    norms,
    pooling,
    products,
    quantisation,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signals,
)
from megaops.onnx.operators.table import OPERATORS

__all__ = ["OPERATORS"]
