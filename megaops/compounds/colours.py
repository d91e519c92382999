"""Conversions between colour spaces. Bytes go by fixed-point formulas, so that they match to the bit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import _opdef as ops
from megaops.compounds.definition import checked, compound, float_dtypes, shaped
from megaops.compounds.sampling import total
from megaops.trace.array import cast

# The shares of red, green and blue in brightness, from ITU-R BT.601.
_LUMA = (0.299, 0.587, 0.114)
_FRACTION_BITS = 14


def _mixed(planes: Sequence[Any], shares: Sequence[float]) -> Any:
    if planes[0].dtype.kind == "f":
        return total(plane * share for plane, share in zip(planes, shares, strict=True))
    terms = (plane * round(share * 2**_FRACTION_BITS) for plane, share in zip(planes, shares, strict=True))
    return (total(terms) + (1 << _FRACTION_BITS - 1)) >> _FRACTION_BITS


def _converted(source: str, target: str, planes: Sequence[Any]) -> Sequence[Any]:
    middle = 0.5 if planes[0].dtype.kind == "f" else 128
    if source == "GRAY":
        return [planes[0]] * 3
    if source == "YUV":
        y, u, v = planes[0], planes[1] - middle, planes[2] - middle
        return y + _mixed([u], [2.032]), y + _mixed([u, v], [-0.395, -0.581]), y + _mixed([v], [1.14])
    if target == "YUV":
        # MegEngine takes the first channel for blue here, as old versions of OpenCV did.
        y = _mixed(planes, _LUMA[::-1])
        return y, _mixed([planes[0] - y], [0.492]) + middle, _mixed([planes[2] - y], [0.877]) + middle
    rgb = planes[2::-1] if source == "BGR" else planes[:3]
    return [_mixed(rgb, _LUMA)] if target == "GRAY" else rgb[::-1] if target == "BGR" else rgb


def _from_frames(x: Any, layout: str, target: str, is_limited: bool) -> Sequence[Any]:
    """A frame has its rows of brightness, and then two values of colour for each square of four pixels."""
    batch, rows, width, _ = (x := shaped(x, "x", None, None, None, 1)).shape
    x = checked(
        x, (rows % 3 == 0) & (width % 2 == 0), "a frame must have a multiple of 3 rows and of 2 columns"
    )
    down, across = rows // 3, width // 2
    y, colour = x[:, : 2 * down, :, 0], x[:, 2 * down :]
    if target == "GRAY":
        return [y]
    if layout.startswith("NV"):
        pair = colour.reshape(batch, down, 1, across, 2, 1).transpose(4, 0, 1, 2, 3, 5)
    else:
        pair = colour.reshape(batch, 2, down, 1, across, 1).swapaxes(0, 1)
    u, v = (pair[n] - 128 for n in ((0, 1) if layout in ("NV12", "YU12") else (1, 0)))
    y = y.reshape(batch, down, 2, across, 2)
    if is_limited:
        y = (y * (257 * 18997) >> 16) - 1160
        rgb = [(y + term) >> 6 for term in (102 * v, -25 * u - 52 * v, 128 * u)]
    else:
        rgb = [y + (359 * v >> 8), y - (88 * u + 183 * v >> 8), y + (454 * u >> 8)]
    return [plane.reshape(batch, 2 * down, width) for plane in (rgb if target == "RGB" else rgb[::-1])]


@compound(ops.CvtColor)
def convert(op: ops.CvtColor, x: Any) -> Any:
    conversion, _, layout = op.mode.name.removeprefix("BT601_").partition("_")
    source, target = conversion.split("2")
    is_frames, is_bytes = bool(layout) or source == "YCrCb", x.dtype == np.uint8
    if not is_bytes and (is_frames or x.dtype.kind != "f"):
        raise TypeError(f"takes uint8{'' if is_frames else ' or floats'}, not {x.dtype}")
    wide = cast(x, np.int32 if is_bytes else float_dtypes(x)[1])
    if is_frames:
        planes = _from_frames(wide, layout or "NV21", target, op.mode.name.startswith("BT601"))
    else:
        channels = 1 if source == "GRAY" else len(source)
        wide = shaped(wide, "x", None, None, None, channels)
        planes = _converted(source, target, [wide[..., n] for n in range(channels)])
    return np.stack([cast(np.clip(plane, 0, 255) if is_bytes else plane, x.dtype) for plane in planes], 3)
