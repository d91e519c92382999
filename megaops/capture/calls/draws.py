"""Normal and uniform draws as arithmetic on standard ones, which gives their parameters a gradient.

NumPy and `random` compute them in just this way, so the numbers and the generator's state are the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from megaops.core.dims import may_fit
from megaops.trace.array import Traced, cast, lengths_of, lift, require
from megaops.trace.concrete import is_data, stand_ins_in
from megaops.trace.numbers import as_python_number
from megaops.trace.opaque import is_opaque

_PARAMETERS = {
    "normal": {"loc": 0.0, "scale": 1.0, "size": None},
    "uniform": {"low": 0.0, "high": 1.0, "size": None},
}
_PYTHONS_PARAMETERS = {"gauss": ("mu", "sigma"), "normalvariate": ("mu", "sigma"), "uniform": ("a", "b")}

Draw = Callable[[Sequence[Any], dict[str, Any]], Any]


def reparameterised(label: str, args: Sequence[Any], kwargs: dict[str, Any], draw: Draw) -> Any:
    """The result, or None if it is no such draw, or its parameters have no gradient to get."""
    name, is_pythons = label.rpartition(".")[2], label.startswith("random.")
    names = (_PYTHONS_PARAMETERS if is_pythons else _PARAMETERS).get(name)
    given = dict(zip(names or (), args, strict=False)) | kwargs
    if names is None or len(given) != len(args) + len(kwargs) or not given.keys() <= {*names}:
        return None
    parameters = [*stand_ins_in([value for key, value in given.items() if key != "size"])]
    if any(map(is_opaque, parameters)) or not any(is_data(x) and x.dtype.kind == "f" for x in parameters):
        return None
    if is_pythons:
        if len(given) != 2:
            return None
        first, second = (given[key] for key in names)
        return first + (second - first if name == "uniform" else second) * draw((0.0, 1.0), {})
    first, second, size = (_PARAMETERS[name] | given).values()
    offset, scale = (cast(x if type(x) is Traced else lift(x), np.float64) for x in (first, second))
    if name == "uniform":
        scale = scale - offset
        scale = require(scale, np.isfinite(scale), OverflowError, "the range exceeds valid bounds")
    # Of the uniform ones, only a Generator's refuses bounds in the wrong order.
    if name == "normal" or label.startswith("numpy.random.Generator"):
        message = "scale < 0" if name == "normal" else "high - low < 0"
        scale = require(scale, ~np.signbit(scale) | np.isnan(scale), ValueError, message)
    if size is None and not (lengths_of(offset) or lengths_of(scale)):
        return as_python_number(offset + scale * draw((0.0, 1.0), {}))
    standard = draw((0.0, 1.0, (offset + scale).shape if size is None else size), {})
    result = offset + scale * standard
    if not may_fit(lengths_of(result), lengths_of(standard)):
        raise ValueError(
            f"the parameters of shape {lengths_of(result)} do not fit the size {lengths_of(standard)}"
        )
    return result
