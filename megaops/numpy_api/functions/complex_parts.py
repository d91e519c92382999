"""The real and imaginary parts of an array, which are views of it, and what is made from them."""

from __future__ import annotations

from typing import Any

import numpy as np

from megaops._opdef import ComplexPart, Where
from megaops.numpy_api.dispatch import ATTRIBUTES, SETTERS, implements
from megaops.numpy_api.functions.common import broadcast
from megaops.numpy_api.ufuncs import ufunc_op
from megaops.trace.array import (
    ANY_ORDER,
    IN_C_ORDER,
    Traced,
    View,
    apply,
    cast,
    is_python_number,
    lift,
    view_of,
)


def from_parts(real_part: Any, imaginary_part: Any) -> Traced:
    """`real_part + 1j * imaginary_part`, but keeping infinities, NaN and the signs of zeros apart."""
    dtype = np.result_type(real_part.dtype, np.complex64)
    size = np.absolute(imaginary_part)
    # Adding -0.0 changes no number, so each term has that for its other part.
    below = cast(-size, dtype) * 1j
    for found, value in ((size == 0, -0.0), (np.isinf(size), -np.inf), (np.isnan(size), np.nan)):
        below = apply(Where(), found, np.array(complex(-0.0, value), dtype), below)
    return apply(ufunc_op(np.conjugate), cast(real_part, dtype)) + apply(
        Where(), np.signbit(imaginary_part), below, np.conjugate(below)
    )


def _part(x: Traced, imaginary: bool) -> Traced:
    def read(base: Traced) -> Traced:
        return apply(ComplexPart(imaginary), base)

    def write(base: Traced, contents: Traced) -> Traced:
        other = apply(ComplexPart(not imaginary), base)
        return from_parts(other, contents) if imaginary else from_parts(contents, other)

    if x._kind is not np.ndarray:
        return read(x)
    layout = ANY_ORDER if x._layout == ANY_ORDER else IN_C_ORDER
    return view_of(x, View(read, write), np.imag if imaginary else np.real, layout)


@implements(np.real, aliases=True)
def real(val: Any) -> Any:
    x = val if type(val) is Traced else lift(val)
    if x.dtype.kind != "c":
        return x
    return val.real if is_python_number(x) else _part(x, False)


@implements(np.imag, aliases=True)
def imag(val: Any) -> Any:
    if is_python_number(val):
        return val.imag
    x = val if type(val) is Traced else lift(val)
    if x.dtype.kind == "c":
        return _part(x, True)
    zeros = broadcast(np.zeros((), x.dtype), x.shape)
    zeros._storage.refusal_to_write = "the imaginary part of a real array is read-only"
    return zeros


def _set_imag(x: Traced, values: Any) -> None:
    if x.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    imag(x)[...] = values


ATTRIBUTES.update(real=real, imag=imag)
SETTERS.update(real=lambda x, values: real(x).__setitem__(..., values), imag=_set_imag)


@implements(method="conj", aliases=True)
@implements(method="conjugate", aliases=True)
def conjugate(x: Traced) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = lift(z)
    radians = np.arctan2(imag(z), real(z)) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians
