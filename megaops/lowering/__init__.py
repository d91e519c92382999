"""What each op means: a rule checks its inputs and builds its outputs in the core language.

There is a module for each family of ops, and importing it registers its rules.
"""

from megaops.lowering import (  # noqa: F401
    batch_norm,
    control,
    convolution,
    draws,
    elementwise,
    folds,
    fourier,
    gradients,
    indexing,
    linalg,
    nested,
    ordering,
    padding,
    pooling,
    pooling_derivative,
    positions,
    products,
    python_ops,
    ranges,
    reductions,
    selection,
    shapes,
    sparse,
    traced_values,
)
from megaops.lowering.registry import Context, count_outputs, lower_op, rule_for

__all__ = ["Context", "count_outputs", "lower_op", "rule_for"]
