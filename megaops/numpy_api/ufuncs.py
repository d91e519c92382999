"""Calls of elementwise ufuncs, and the `out=` convention that other functions share."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from megaops._opdef import Broadcast, Ufunc, Where
from megaops.core import broadcast_shapes, unify
from megaops.core.evaluate import Array
from megaops.numpy_api.dispatch import FUNCTIONS, UFUNC_METHODS, Implementation, dispatch
from megaops.trace.array import (
    Traced,
    apply,
    apply_all,
    assign,
    cast,
    known_array,
    lengths_of,
    lift,
    note_write,
    shape_operand,
    variable_of,
)
from megaops.trace.opaque import is_opaque
from megaops.trace.recorder import LARGE_BYTES, current_recorder
from megaops.trace.refusals import refusal

ufunc_op = functools.lru_cache(maxsize=512)(Ufunc)


def deliver(result: Traced, out: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    """Returns `result`, or writes it to `out` (where `where` is true) and returns that."""
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is None or out is Ellipsis:
        return result if out is None else lift(result)
    if type(out) is not Traced:
        raise refusal(
            "a traced value cannot be written into this array, which comes from an installed library; "
            "make a copy of it with np.array first, or write `a = a + b` for `a += b`"
        )
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"cannot cast the result from {result.dtype} to {out.dtype} with casting rule {casting!r}"
        )
    shape, wanted = lengths_of(result), lengths_of(out)
    if unify(broadcast_shapes(shape, wanted), wanted) is None:
        raise ValueError(f"an output of shape {wanted} does not match the result's shape {shape}")
    contents = cast(result, out.dtype)
    if where is not True:
        contents = apply(Where(), where, contents, out)
    if lengths_of(contents) != wanted:
        contents = apply(Broadcast(), contents, shape_operand(out.shape))
    assign(out, contents)
    return out


def _type_of(x: Any) -> Any:
    node = variable_of(x).node
    return node.weak or node.dtype


def _record(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    signature: Any = None,
    order: Any = "K",
    subok: bool = True,
) -> Any:
    if dtype is not None or signature is not None or casting != "same_kind":
        if dtype is not None:
            signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
        options = {} if signature is None else {"signature": signature}
        types = (*map(_type_of, inputs), *[None] * ufunc.nout)
        loop = ufunc.resolve_dtypes(types, casting=casting, **options)
        inputs = tuple(cast(x, loop_dtype) for x, loop_dtype in zip(inputs, loop, strict=False))
    results = apply_all(ufunc_op(ufunc), *inputs)
    if where is not True and variable_of(where).node.dtype != bool:
        raise TypeError("where= must be a bool array")
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    for position, (result, target) in enumerate(zip(results, outs, strict=True)):
        if target is None and where is not True:
            # NumPy leaves the other elements uninitialised.
            result = apply(Where(), where, result, np.zeros((), result.dtype))
        results[position] = deliver(result, target, casting, where)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _is_too_large_to_fold(known: Array) -> bool:
    return known.nbytes >= LARGE_BYTES and current_recorder().strategy.folds_large is False


def call_ufunc(ufunc: np.ufunc, *inputs: Any, **kwargs: Any) -> Any:
    if not kwargs and ufunc.nout == 1 and ufunc.signature is None:
        is_recorded = False
        for x in inputs:
            if type(x) is Traced:
                is_recorded = is_recorded or (known := known_array(x)) is None or _is_too_large_to_fold(known)
            elif is_opaque(x):
                break
        else:
            if is_recorded:
                return apply_all(ufunc_op(ufunc), *inputs)[0]
    return call_ufunc_method(ufunc, "__call__", inputs, kwargs)


def call_ufunc_method(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for target in inputs[:1] if method == "at" else kwargs.get("out") or ():
        if type(target) is Traced:
            note_write(target)
    if ufunc.signature is not None:
        found = FUNCTIONS.get(ufunc) if method == "__call__" else None
    else:
        function = _record if method == "__call__" else UFUNC_METHODS.get(method)
        found = function and Implementation(functools.partial(function, ufunc), aliases=False)
    name = f"numpy.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), found, name, inputs, kwargs)
