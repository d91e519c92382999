"""`np.pad`. It pads one axis after another, so the corners come from the margins before them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from megaops._opdef import Concat
from megaops.numpy_api.dispatch import implements
from megaops.numpy_api.functions.arguments import as_axis, as_shape, is_single
from megaops.numpy_api.functions.common import along, copied, counting
from megaops.numpy_api.functions.joining import with_length
from megaops.numpy_api.functions.shapes import stretched
from megaops.trace.array import Traced, apply, cast, layout_like, lift
from megaops.trace.refusals import refusal

_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
# By mode, its keyword argument and that one's default.
_OPTIONS: dict[str, tuple[str, Any]] = {
    **dict.fromkeys(("edge", "wrap", "empty"), ("", 0)),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
}


def _pairs(value: Any, rank: int, name: str) -> list[tuple[Any, ...]]:
    """A value for before and one for after each axis."""
    rows = [value] if is_single(value) else list(value)
    rows = [rows] if all(map(is_single, rows)) else rows
    if len(rows) not in (1, rank) or any(is_single(row) or len(row) not in (1, 2) for row in rows):
        raise ValueError(f"{name} must broadcast to shape ({rank}, 2)")
    return [(row[0], row[-1]) for row in rows] * (rank if len(rows) == 1 else 1)


def _mirrored(places: Any, period: Any, last: Any) -> Any:
    return np.minimum(places % period, last - places % period)


# For places before, in and after an axis of length n, where their values come from.
_SOURCES: dict[str, Callable[[Any, Any], Any]] = {
    "edge": lambda places, n: np.minimum(np.maximum(places, 0), n - 1),
    "wrap": lambda places, n: places % n,
    "symmetric": lambda places, n: _mirrored(places, 2 * n, 2 * n - 1),
    "reflect": lambda places, n: _mirrored(places, 2 * n - 2, 2 * n - 2),
}


def _repeated(x: Traced, axis: int, mode: str, start: Any, width: Any) -> Any:
    """The padding that fills `width` places from `start`, as a slice where it is one."""
    length = x.shape[axis]
    if Traced in map(type, (length, start, width)):
        return along(x, axis, _SOURCES[mode](counting(width) + start, length))
    if length == 0:
        raise ValueError(f"the empty axis {axis} cannot be extended in mode {mode!r}")
    sources = np.zeros(width, int) if length == 1 else _SOURCES[mode](np.arange(width) + start, length)
    low, high, steps = int(sources.min()), int(sources.max()), set(np.diff(sources).tolist())
    if len(steps) > 1:
        return along(x, axis, sources)
    run = along(x, axis, slice(low, high + 1))
    if steps == {-1}:
        return along(run, axis, slice(None, None, -1))
    return stretched(run, with_length(x.shape, axis, width)) if steps == {0} else run


def _odd_reflection(x: Any, axis: int, width: int, skipped: int) -> Any:
    """The margin after the end. `skipped` is 1 if the edge itself is not mirrored."""
    length = operator.index(x.shape[axis])
    if length <= 1:
        return _repeated(x, axis, "edge", length, width)
    for _ in range(-(-width // (length - skipped))):
        backwards = along(x, axis, slice(None, -length - 1, -1))
        mirrored = 2 * along(backwards, axis, slice(1)) - along(backwards, axis, slice(skipped, None))
        x = apply(Concat(axis), x, cast(mirrored, x.dtype))
    return along(x, axis, slice(length, length + width))


def _margin(x: Any, axis: int, is_after: bool, width: Any, mode: str, option: Any) -> Any:
    shape = with_length(x.shape, axis, width)
    if mode in ("constant", "empty"):
        return stretched(cast(option, x.dtype), shape)
    if mode in _SOURCES and option != "odd":
        return _repeated(x, axis, mode, x.shape[axis] if is_after else -width, width)
    if mode in _STATISTICS:
        if option is not None and (option := operator.index(option)) < 1:
            raise refusal("np.pad is traced with a stat_length of at least 1")
        part = x if option is None else along(x, axis, slice(-option, None) if is_after else slice(option))
        value = _STATISTICS[mode](part, axis, keepdims=True)
        return stretched(cast(np.round(value) if x.dtype.kind in "iu" else value, x.dtype), shape)
    if mode == "linear_ramp":
        edge = along(x, axis, -1 if is_after else 0)
        ramp = np.linspace(
            np.asarray(option)[()] if type(option) is not Traced else option,
            edge,
            width,
            False,
            dtype=x.dtype,
            axis=axis,
        )
        return np.flip(ramp, axis) if is_after else ramp
    margin = _odd_reflection(
        x if is_after else np.flip(x, axis), axis, operator.index(width), mode == "reflect"
    )
    return margin if is_after else np.flip(margin, axis)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Traced:
    if callable(mode) or mode not in _OPTIONS:
        raise refusal(f"np.pad cannot be traced in mode {mode!r}")
    name, option = _OPTIONS[mode]
    option = kwargs.pop(name, option)
    if kwargs:
        raise ValueError(f"np.pad in mode {mode!r} does not take {', '.join(kwargs)}")
    x = source = lift(array)
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, x.ndim): _pairs(pair, 1, "pad_width")[0] for axis, pair in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    widths = _pairs(pad_width, x.ndim, "pad_width")
    options = [(option, option)] * x.ndim if isinstance(option, str) else _pairs(option, x.ndim, name)
    for axis in range(x.ndim):
        pieces = [x]
        for side, width in enumerate(as_shape(widths[axis])):
            if type(width) is int and width < 0:
                raise ValueError(f"pad_width must not be negative, but it holds {width}")
            if type(width) is not int or width:
                pieces.insert(
                    side * len(pieces), _margin(x, axis, bool(side), width, mode, options[axis][side])
                )
        x = apply(Concat(axis), *pieces)
    return copied(x, layout_like([source]))
