"""The trapezoidal rule of `scipy.integrate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops.numpy_api.functions.arguments import as_axis
from megaops.numpy_api.functions.common import along
from megaops.numpy_api.functions.differences import trapezoid
from megaops.scipy_api.registry import implements
from megaops.trace.array import lift, reshaped
from megaops.trace.concrete import made_real

implements("integrate.trapezoid")(trapezoid)


@implements("integrate.cumulative_trapezoid")
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    y = lift(y)
    axis = as_axis(axis, y.ndim)
    if (y.shape[axis] == 0) is True or made_real(initial) not in (None, 0):
        raise ValueError("takes some points, and an `initial` of None or 0")
    if x is not None:
        x = lift(x)
        shape = [1] * y.ndim if x.ndim == 1 else [*x.shape]
        shape[axis] = y.shape[axis]
        dx = np.diff(reshaped(x, shape), axis=axis)  # type: ignore[call-overload]
    totals = np.cumsum(dx * (along(y, axis, slice(1, None)) + along(y, axis, slice(-1))) / 2.0, axis)
    return totals if initial is None else np.pad(totals, [(int(n == axis), 0) for n in range(y.ndim)])
