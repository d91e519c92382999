"""NumPy's functions as compositions of ops. Importing a family's module registers its functions."""

from megaops.numpy_api.functions import (  # noqa: F401
    attributes,
    axes,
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
    pieces,
    products,
    reductions,
    selection,
    shapes,
    stacks,
    statistics,
)
