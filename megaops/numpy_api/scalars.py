"""Python's own functions of numbers, on traced scalars: `float`, `int`, `round`, `min`, `sum` and the like.

They give Python's types and raise Python's errors. A number from outside has a value while tracing, which
`trace.numbers` deals with. What has no short form in ops is left for the graph to call.
"""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops._opdef import Where
from megaops.numpy_api.functions.attributes import example_of
from megaops.numpy_api.functions.complex_parts import from_parts
from megaops.trace.array import Traced, apply, cast, is_python_number, lengths_of, require, variable_of
from megaops.trace.concrete import is_data, real_value
from megaops.trace.copies import without_gradient
from megaops.trace.numbers import as_guarded, as_python_number, decide, free_number
from megaops.trace.opaque import is_opaque, is_stacked
from megaops.trace.recorder import current_recorder

# Up to this many items, an array is taken apart as Python would.
_MAX_UNROLLED = 32


def called(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    module = function.__module__
    label = function.__name__ if module == "builtins" else f"{module}.{function.__name__}"
    return current_recorder().environment.call(label, function, args, kwargs)


def is_scalar(x: Any, kinds: str = "biuf") -> bool:
    """Whether it is one number of these kinds, traced or real."""
    if type(x) is Traced:
        return not lengths_of(x) and x.dtype.kind in kinds
    return (is_python_number(x) or isinstance(x, np.generic)) and np.asarray(x).dtype.kind in kinds


def _converting(kind: type, on_data: Callable[..., Any], kinds: str = "biuf") -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_opaque, args)):
            return called(kind, *args, **kwargs)
        if len(args) == 1 and type(x := args[0]) is Traced:
            if x._kind is kind:
                return x
            if kind is float and free_number(x):
                return x * 1.0 if x._kind is int else on_data(x) if is_scalar(x) else float(x)
        if not any(map(is_data, args)) or (kind in (int, bool) and free_number(args[0])):
            return kind(*args, **kwargs)
        if kwargs or len(args) > 1 + (kind is complex) or not all(is_scalar(x, kinds) for x in args):
            return called(kind, *args, **kwargs)
        return on_data(*args)

    return convert


def to_whole(x: Traced, name: str) -> Any:
    """`name` is that of a ufunc which rounds."""
    if free_number(x) or not is_data(x):
        return decide(round if name == "rint" else getattr(math, name), x, f"{name}()")
    if not is_scalar(x):
        raise TypeError(f"only a real scalar can be converted to an int, not {x!r}")
    if x.dtype.kind == "f":
        # The cast to an integer truncates by itself.
        x = cast(x, np.float64) if name == "trunc" else getattr(np, name)(cast(x, np.float64))
        x = require(x, ~np.isnan(x), ValueError, "cannot convert float NaN to integer")
        x = require(
            x, abs(x) < 2.0**63, OverflowError, "cannot convert float infinity, or past 64 bits, to integer"
        )
    return as_python_number(x if x.dtype.kind in "iu" else cast(x, np.int64))


def _to_complex(real: Any, imaginary: Any = None) -> Traced:
    if imaginary is not None and is_scalar(real) and is_scalar(imaginary):
        return as_python_number(from_parts(cast(real, np.float64), cast(imaginary, np.float64)))
    number = as_python_number(cast(real, np.complex128))
    return number if imaginary is None else number + 1j * _to_complex(imaginary)


to_float = _converting(float, lambda x: as_python_number(cast(x, np.float64)))
to_int = _converting(int, lambda x: to_whole(x, "trunc"))
to_bool = _converting(bool, lambda x: as_python_number(cast(x, bool)), "biufc")
to_complex = _converting(complex, _to_complex, "biufc")


def rounded(x: Traced, digits: Any = None) -> Any:
    if digits is None:
        return to_whole(x, "rint")
    if not is_python_number(x):
        return x.round(digits)
    if not is_data(x):
        return round(real_value(x, "round()"), digits)
    # Python rounds the exact decimal value, which NumPy does not. The result is flat, and has no gradient.
    return called(round, without_gradient(x), digits)


def attribute_of(x: Traced, name: str) -> Any:
    """For a Python number."""
    if not is_data(x):
        return getattr(real_value(x, f".{name}"), name)
    if name in ("real", "imag"):
        return as_python_number(getattr(np, name)(cast(x, np.int64 if x._kind is bool else x.dtype)))
    if name == "conjugate":
        return lambda: as_python_number(np.conjugate(x))
    label, call = f"{x._kind.__name__}.{name}", current_recorder().environment.call
    if callable(getattr(x._kind, name)):
        return lambda *args, **kwargs: call(label, x, args, kwargs, name)
    return call(label, x, (name,), {}, "__getattr__")


def _is_long_array(x: Any) -> bool:
    shape = lengths_of(x) if is_data(x) else ()
    return bool(shape) and not (isinstance(shape[0], int) and shape[0] <= _MAX_UNROLLED)


def _extreme(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Python keeps the earlier of two unless the later beats it, so a NaN wins only from the first place."""
    if any(map(is_opaque, args)):
        return called(function, *args, **kwargs)
    if len(args) == 1 and is_stacked(args[0]) and isinstance(args[0].kinds, str):
        if not kwargs or (kwargs.keys() == {"default"} and is_scalar(kwargs["default"])):
            return _extreme_of_rows(function, args[0], *kwargs.values())
    if len(args) == 1 and _is_long_array(x := args[0]) and x.ndim == 1 and x.dtype.kind != "c" and not kwargs:
        if x.dtype.kind != "f":
            return x.min() if function is min else x.max()
        rest = np.where(np.isnan(x), x[:1], x)
        return rest.min() if function is min else rest.max()
    if kwargs.get("key") is not None or not args:
        return function(*args, **kwargs)
    items = list(args[0] if len(args) == 1 else args)
    # Which of an int and a float wins decides the type, so the guards compare those if they can.
    is_guarded = len({x.__class__ for x in items}) > 1 and all(as_guarded(x) is not None for x in items)
    if (
        is_guarded
        or not any(is_data(x) and not free_number(x) for x in items)
        or not all(map(is_scalar, items))
    ):
        return function(items, **kwargs) if len(args) == 1 else function(*args, **kwargs)

    dtypes = {
        np.asarray(x).dtype if type(x) is not Traced else x.dtype for x in items if not is_python_number(x)
    }
    is_mixed = any(map(is_python_number, items)) and any(
        dtype.kind == "u" or dtype.itemsize < 4 for dtype in dtypes
    )
    if is_mixed or (len(dtypes) > 1 and not dtypes <= {np.dtype(float), np.dtype(int)}):
        return called(function, items)  # no one type would behave as each of them does

    def better(best: Any, item: Any) -> Any:
        beats = item < best if function is min else item > best
        if type(beats) is not Traced:
            return item if beats else best
        chosen = apply(Where(), beats, item, best)
        current_recorder().mixed_type_count += variable_of(item).node.dtype != variable_of(best).node.dtype
        return as_python_number(chosen) if is_python_number(item) and is_python_number(best) else chosen

    return functools.reduce(better, items)


def _extreme_of_rows(function: Callable[..., Any], items: Any, default: Any = None) -> Any:
    rows = items.as_array(may_be_empty=True)
    if default is None or rows.ndim > 1:
        result = _extreme(function, rows)
    else:
        padded = np.concatenate([rows, np.zeros(1, rows.dtype)])[: np.maximum(rows.shape[0], 1)]
        result = np.where(rows.shape[0] > 0, _extreme(function, padded), default)[()]
    return as_python_number(result) if items.kinds == "number" else result


minimum = functools.partial(_extreme, builtins.min)
maximum = functools.partial(_extreme, builtins.max)


def total(items: Any, /, start: Any = 0) -> Any:
    if is_opaque(items):
        return called(sum, items, start)
    if is_stacked(items):
        is_python = is_python_number(start) and items.kinds == "number"
        result = total(items.as_array(may_be_empty=items.stacks[0].ndim == 1), start)
        return as_python_number(result) if is_python else result
    if not _is_long_array(items) or not (type(start) is Traced or is_scalar(start, "biufc")):
        return sum(items, start)
    dtype = np.result_type(example_of(start), items.dtype)
    return start + items.sum(axis=0, dtype=dtype) if dtype.kind != "b" else sum(items, start)
