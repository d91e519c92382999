"""Functions that work element by element but are not ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._opdef import Where
from megaops.trace.array import apply, lift
from megaops.trace.dispatch import implements
from megaops.trace.functions.folding import ABSENT


@implements(np.where)
def where(condition: Any, x: Any = ABSENT, y: Any = ABSENT, /) -> Any:
    if x is ABSENT and y is ABSENT:
        return np.nonzero(condition)
    if x is ABSENT or y is ABSENT:
        raise ValueError("either both or neither of x and y should be given")
    return lift(apply(Where(), condition, x, y))
