"""NumPy's functions as compositions of ops. Importing a family's module registers its functions."""

from megaops.trace.functions import (  # noqa: F401
    attributes,
    creation,
    elementwise,
    folding,
    joining,
    ordering,
    products,
    reductions,
    selection,
    shapes,
    statistics,
)
