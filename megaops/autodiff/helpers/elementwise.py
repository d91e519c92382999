"""Helpers for the gradients of elementwise ops."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from megaops._opdef import Elemwise, OpDef
from megaops.autodiff.helpers import Shaped
from megaops.graph.subgraph import describe_op
from megaops.trace.array import Traced, apply, cast, variable_of, wrap
from megaops.trace.recorder import current_recorder
from megaops.trace.refusals import NoGradient


def _constant(x: Traced) -> Any:
    """The value of a constant without axes, or else None."""
    return None if x.ndim else current_recorder().constants.get(variable_of(x).number)


def promoted(x: Traced, like: Shaped) -> Traced:
    """`x` as the forward op computed with it: a float, and never a Python number. A constant stays one."""
    value = _constant(x)
    if value is None:
        return cast(x, like.dtype)
    with np.errstate(over="ignore"):
        return wrap(current_recorder().constant(np.array(value, like.dtype)))


def refuse(op: OpDef, reason: str) -> NoReturn:
    raise NoGradient(f"cannot differentiate {describe_op(op)}: {reason}")


def only(condition: Any, g: Traced) -> Any:
    """`g` where the condition holds, and 0 elsewhere. Unlike with `Masked`, the condition ends here."""
    return np.where(condition, g, 0)


def share(g: Traced, wins: Traced, ties: Traced) -> Any:
    """One operand's part of the gradient of a maximum or a minimum."""
    return np.where(ties, g * 0.5, only(wins, g))


def nonzero(x: Traced) -> Any:
    """`x` with 1 in place of 0."""
    return np.where(x == 0, 1, x)


def sigmoid(x: Any) -> Any:
    return apply(Elemwise("sigmoid"), x)


def lead(x: Traced, y: Traced) -> Any:
    """`x - y`, but 0 between equal infinities."""
    return np.where((x == y) & np.isinf(x), 0, x - y)


def power_by_base(g: Traced, x: Traced, y: Traced) -> Any:
    exponent = _constant(y)
    if exponent is None or np.iscomplex(exponent):
        # x ** 0 is flat at 0 too, where y * x ** (y - 1) would be 0 * inf.
        return g * (y * x ** np.where((y == 0) & (x == 0), 1, y - 1))
    n = float(np.real(exponent))
    if n in (0, 1):
        return g if n else None
    return g * (n * (x if n == 2 else x ** (n - 1)))


def by_phase(turned: Any, z: Traced) -> Any:
    """For a factor exp(i angle(z)). `turned` is the result times its gradient."""
    return 1j * turned.imag / nonzero(z)
