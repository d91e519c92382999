"""Images that are read at places from a map or from a matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from megaops import _opdef as ops
from megaops.autodiff.backward import Tape
from megaops.autodiff.cotangents import fresh_variable
from megaops.compounds.definition import compound, float_dtypes, integer_array, only, shaped, size_from
from megaops.compounds.sampling import BORDERS, as_floats, as_pixels, channels_last, in_format, sample
from megaops.compounds.windows import zeros
from megaops.numpy_api.functions.common import counting
from megaops.trace.array import cast, wrap
from megaops.trace.recorder import current_recorder

# The names that each op has for the border's mode and value.
_BORDER_NAMES = {ops.Remap: ("border_type", "scalar"), ops.WarpAffine: ("border_mode", "border_val")}


def _read(op: Any, images: Any, which: Any, y: Any, x: Any) -> Any:
    mode = "LINEAR" if op.imode.name == "AREA" else op.imode.name  # as in OpenCV
    border, fill = _BORDER_NAMES.get(type(op), ("bmode", "border_val"))
    found = sample(
        as_floats(images), which[:, None, None], y, x, mode, only(op, border, *BORDERS), getattr(op, fill)
    )
    return in_format(op, as_pixels(found, images.dtype))


def _as_places(x: Any, images: Any) -> Any:
    return cast(x, float_dtypes(x, as_floats(images))[1])


@compound(ops.Remap, inputs=2)
def remap(op: ops.Remap, x: Any, places: Any) -> Any:
    images = channels_last(op, x)
    places = _as_places(shaped(places, "the map", images.shape[0], None, None, 2), images)
    return _read(op, images, counting(images.shape[0]), places[..., 1], places[..., 0])


def _warped(op: Any, x: Any, matrices: Any, chosen: Sequence[Any], size: Sequence[Any]) -> Any:
    """`chosen` may hold the image that each matrix is for."""
    images, is_affine = channels_last(op, x), type(op) is ops.WarpAffine
    if chosen:
        which = shaped(integer_array(chosen[0], "the indices"), "the indices", None)
    else:
        which = counting(images.shape[0])
    matrices = _as_places(shaped(matrices, "the matrices", which.shape[0], 3 - is_affine, 3), images)
    down, across = (cast(counting(n), matrices.dtype) for n in size)

    def coordinate(row: int) -> Any:
        by_x, by_y, shift = (matrices[:, row, column, None, None] for column in range(3))
        return by_x * across + by_y * down[:, None] + shift

    if is_affine:
        return _read(op, images, which, coordinate(1), coordinate(0))
    depth = coordinate(2)
    return _read(op, images, which, coordinate(1) / depth, coordinate(0) / depth)


@compound(ops.WarpAffine, inputs=3)
@compound(ops.WarpPerspective, inputs=(3, 4))
def warp(op: Any, x: Any, matrices: Any, *rest: Any) -> Any:
    return _warped(op, x, matrices, rest[:-1], size_from(rest[-1], 2))


def _pulled_back(function: Callable[[Any], Any], x: Any, dy: Any) -> Any:
    recorder, x = current_recorder(), wrap(fresh_variable(cast(x, float_dtypes(x)[0])))
    start = recorder.bookmark()
    y = function(x)
    return Tape(recorder.since(start), [x], [y]).pull([cast(shaped(dy, "dy", *y.shape), y.dtype)])[0]


@compound(ops.WarpPerspectiveBackwardData, inputs=(3, 4))
def warp_by_images(op: Any, matrices: Any, *rest: Any) -> Any:
    *chosen, dy, x = rest
    size = channels_last(op, dy, "dy").shape[1:3]
    return _pulled_back(lambda x: _warped(op, x, matrices, chosen, size), zeros(x.shape, dy.dtype), dy)


@compound(ops.WarpPerspectiveBackwardMat, inputs=(3, 4))
def warp_by_matrices(op: Any, x: Any, matrices: Any, *rest: Any) -> Any:
    *chosen, dy = rest
    size = channels_last(op, dy, "dy").shape[1:3]
    return _pulled_back(lambda matrices: _warped(op, as_floats(x), matrices, chosen, size), matrices, dy)
