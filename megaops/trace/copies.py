"""Copies of traced values that later writes do not reach and, if asked, that gradients do not pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._opdef import StopGradient
from megaops.trace.array import Storage, Traced, known_array, variable_of, wrap_known
from megaops.trace.recorder import current_recorder


def as_it_is_now(leaf: Any) -> Any:
    """A copy of an array. Anything else is returned as it is."""
    if type(leaf) is not Traced:
        return leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf
    if leaf._kind is not np.ndarray:
        return leaf
    known = known_array(leaf)
    if known is not None:
        return wrap_known(known.copy("K"))
    return Traced(Storage(variable_of(leaf)), np.ndarray, leaf._layout)


def without_gradient(leaf: Any) -> Any:
    if type(leaf) is not Traced or known_array(leaf) is not None or leaf.dtype.kind not in "fc":
        return as_it_is_now(leaf)
    (variable,) = current_recorder().emit(StopGradient(), [variable_of(leaf)])
    copy = Traced(Storage(variable), leaf._kind, leaf._layout)
    copy._number = leaf._number and leaf._number.alias(differentiated=False)
    return copy
