"""Matrix, inner and outer products."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._opdef import MatrixMul
from megaops.trace.array import apply, cast, lift
from megaops.trace.dispatch import implements
from megaops.trace.ufuncs import deliver


@implements(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any, out: Any = None) -> Any:
    a, b = lift(a), lift(b)
    dtype = np.result_type(a.dtype, b.dtype)
    return deliver(apply(MatrixMul(), cast(a, dtype), cast(b, dtype)), out)
