"""The compound ops, each of which is a NumPy function of other ops. Importing this registers their rules."""

from megaops.compounds import (  # noqa: F401
    arranging,
    attention,
    colours,
    convolutions,
    detection,
    norms,
    recurrent,
    resizing,
    training,
    warps,
)
