"""Windows that slide along axes, and the sums that put them back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from megaops._opdef import Padding, Windows
from megaops.compounds.definition import checked, shaped
from megaops.numpy_api.functions.common import along, broadcast, counting
from megaops.trace.array import apply


class Sliding(NamedTuple):
    """Along one axis, tap `k` of window `i` is at `i * stride + k * dilation - pad`."""

    taps: Any
    pad: int = 0
    stride: int = 1
    dilation: int = 1

    @property
    def span(self) -> Any:
        return (self.taps - 1) * self.dilation + 1

    def count_in(self, length: Any) -> Any:
        return (length + 2 * self.pad - self.span) // self.stride + 1

    def places(self, count: Any) -> Any:
        """Of shape (count, taps), in the padded axis."""
        return counting(count)[:, None] * self.stride + counting(self.taps) * self.dilation


def slidings_of(op: Any, taps: Sequence[Any], letters: str = "hw") -> list[Sliding]:
    return [
        Sliding(n, *(getattr(op, f"{name}_{letter}") for name in ("pad", "stride", "dilate")))
        for n, letter in zip(taps, letters, strict=True)
    ]


def zeros(shape: Sequence[Any], dtype: Any) -> Any:
    return broadcast(np.zeros((), dtype), shape)


def windows(x: Any, first_axis: int, slidings: Sequence[Sliding]) -> Any:
    """The axes from `first_axis` on count the windows, and new last axes run along them. Padding is 0."""
    pads: dict[str, Any] = {}
    for axis, sliding in enumerate(slidings, first_axis):
        fits = (sliding.taps >= 1) & (sliding.count_in(x.shape[axis]) >= 1)
        x = checked(x, fits, f"a window is empty, or does not fit in axis {axis} with padding {sliding.pad}")
        pads.update({f"{end}_offset_dim{axis}": sliding.pad for end in ("front", "back")})
    counts = [sliding.count_in(x.shape[axis]) for axis, sliding in enumerate(slidings, first_axis)]
    x = apply(Padding(**pads), x) if any(pads.values()) else x
    for axis, (sliding, count) in enumerate(zip(slidings, counts, strict=True), first_axis):
        if type(sliding.taps) is int:
            every = apply(Windows(axis, sliding.span), x)
            x = along(every, axis, slice(None, None, sliding.stride))[..., :: sliding.dilation]
        else:
            x = np.moveaxis(along(x, axis, sliding.places(count)), axis + 1, -1)
    return x


def added_back(x: Any, first_axis: int, slidings: Sequence[Sliding], lengths: Sequence[Any]) -> Any:
    """The transpose of `windows`, into axes of these lengths."""
    counts = [sliding.count_in(n) for sliding, n in zip(slidings, lengths, strict=True)]
    between = [None] * (x.ndim - first_axis - 2 * len(slidings))
    x = shaped(
        x, "the windows", *[None] * first_axis, *counts, *between, *(sliding.taps for sliding in slidings)
    )
    for axis in reversed(range(first_axis, first_axis + len(slidings))):
        sliding, length, count = (
            slidings[axis - first_axis],
            lengths[axis - first_axis],
            counts[axis - first_axis],
        )
        total = zeros((*x.shape[:axis], length + 2 * sliding.pad, *x.shape[axis + 1 : -1]), x.dtype)
        before: Any = (slice(None),) * axis
        if type(sliding.taps) is int:
            for tap in range(sliding.taps):
                start = tap * sliding.dilation
                total[(*before, slice(start, start + (count - 1) * sliding.stride + 1, sliding.stride))] += x[
                    ..., tap
                ]
        else:
            index: Any = (*before, sliding.places(count))
            np.add.at(total, index, np.moveaxis(x, -1, axis + 1))
        x = along(total, axis, slice(sliding.pad, sliding.pad + length))
    return x
