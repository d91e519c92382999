"""NumPy's functions as compositions of ops. Importing a family's module registers its functions."""

from megaops.trace.functions import (  # noqa: F401
    attributes,
    complex_parts,
    convolution,
    creation,
    differences,
    einsum,
    elementwise,
    folding,
    joining,
    linalg,
    norms,
    ordering,
    products,
    reductions,
    selection,
    shapes,
    statistics,
)
