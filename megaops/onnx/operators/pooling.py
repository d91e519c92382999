"""Pooling over windows of any number of axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import (
    aligned,
    along,
    arange,
    fold,
    items_of,
    known,
    length,
    lengths,
    product,
    reshape,
    widened,
)
from megaops.onnx.operators.convolution import Window
from megaops.onnx.operators.reductions import lowest, reduce
from megaops.onnx.operators.shapes import is_zero, padded
from megaops.onnx.operators.table import operator
from megaops.onnx.values import apply


class Pool(Window):
    def __init__(self, x: Any, kernel_shape: Sequence[int], ceil_mode: int = 0, **sliding: Any) -> None:
        super().__init__(kernel_shape, **sliding)
        self.fit_to(x)
        # What a last window that is rounded up reaches beyond the padding. It must start within the image.
        self.beyond: list[Any] = [0] * self.rank
        for axis in range(self.rank) if ceil_mode and not self.auto_pad.startswith("SAME") else ():
            room, stride = self.before[axis] + length(x, axis + 2), self.strides[axis]
            short = (self.spans[axis] - room - self.after[axis]) % stride
            self.beyond[axis] = known(short * (self.after[axis] + short < self.spans[axis]))

    def by_op(self, mode: str, x: Any) -> Any:
        """None unless `ops.Pooling` can do it."""
        is_even = all(map(is_zero, (*self.beyond, *(n for end in self.uneven_padding() for n in end))))
        fits = all(pad < taps for pad, taps in zip(self.even_padding(), self.taps, strict=True))
        if not (self.rank == 2 and self.dilations == [1, 1] and is_even and fits):
            return None
        parameters: list[Any] = [*self.even_padding(), *self.strides, *self.taps]
        return apply(ops.Pooling(mode, *parameters), x)

    def padded(self, x: Any, value: Any) -> Any:
        return padded(x, [0, 0, *self.before], [0, 0, *self.after], value)

    def windows(self, x: Any, value: Any) -> Any:
        """Of an array that has been padded. The taps are along new last axes."""
        x = padded(x, [0] * x.ndim, [0, 0, *self.beyond], value)
        for axis, (span, stride, dilation) in enumerate(
            zip(self.spans, self.strides, self.dilations, strict=True), 2
        ):
            every = apply(ops.Windows(axis, span), x)
            x = along(along(every, axis, slice(None, None, stride)), -1, slice(None, None, dilation))
        return x

    def combined(self, function: np.ufunc, windows: Any) -> Any:
        return arrays.squeeze(fold(function, windows, range(-self.rank, 0)), *range(-self.rank, 0))

    def sums(self, x: Any) -> Any:
        return self.combined(np.add, self.windows(x, 0))


def _positions(x: Any, is_by_columns: bool) -> Any:
    """Of each element in the flattened array."""
    batch, size = lengths(x, slice(2)), lengths(x, slice(2, None))
    counted = reshape(
        arange(product(batch) * product(size)), [*batch, *(size[::-1] if is_by_columns else size)]
    )
    return counted.transpose(0, 1, *range(x.ndim - 1, 1, -1)) if is_by_columns else counted


@operator("MaxPool")
def largest(x: Any, *, storage_order: int = 0, wanted: Sequence[bool], **sliding: Any) -> Any:
    pool, least = Pool(x, **sliding), arrays.as_value(lowest(x.dtype))
    y, has_places = pool.by_op("MAX", x), any(wanted[1:])
    if y is not None and not has_places:
        return y
    windows = pool.windows(pool.padded(x, least), least)
    y = pool.combined(np.maximum, windows)
    if not has_places:
        return y
    places, none = pool.windows(pool.padded(_positions(x, False), -1), -1), np.iinfo(np.int64).max
    is_top = ((windows == aligned(y, 0, windows.ndim)) | (windows != windows)) & (places >= 0)
    first = pool.combined(np.minimum, arrays.where(is_top, places, none))
    return y, arrays.flat(_positions(x, True))[first] if storage_order else first


@operator("AveragePool")
def average(x: Any, *, count_include_pad: int = 0, **sliding: Any) -> Any:
    pool = Pool(x, **sliding)
    if (y := pool.by_op("AVERAGE" if count_include_pad else "AVERAGE_COUNT_EXCLUDE_PADDING", x)) is not None:
        return y
    if count_include_pad and max(pool.dilations) > 1:
        fits = arrays.as_value(sum(pool.beyond)) == 0
        x = arrays.required(
            x, fits, "runtimes differ on how to count a dilated window that ceil_mode lets overhang"
        )
    ones = arrays.full([1, 1, *lengths(x, slice(2, None))], 1, np.float32)
    return (pool.sums(pool.padded(widened(x), 0)) / pool.sums(pool.padded(ones, count_include_pad))).astype(
        x.dtype
    )


@operator("LpPool")
def norm(x: Any, *, p: float, **sliding: Any) -> Any:
    pool = Pool(x, **sliding)
    return (pool.sums(pool.padded(abs(widened(x)) ** p, 0)) ** (1 / p)).astype(x.dtype)


def _of_images(name: str, x: Any) -> Any:
    return reduce(name, x, [*range(2, x.ndim)], noop_with_empty_axes=1)


@operator("GlobalAveragePool")
def global_average(x: Any) -> Any:
    return _of_images("Mean", x)


@operator("GlobalMaxPool")
def global_largest(x: Any) -> Any:
    return _of_images("Max", x)


@operator("GlobalLpPool")
def global_norm(x: Any, *, p: float) -> Any:
    return (_of_images("Sum", abs(widened(x)) ** p) ** (1 / p)).astype(x.dtype)


@operator("MaxUnpool")
def unpool(x: Any, places: Any, shape: Any = None, *, kernel_shape: Sequence[int], **sliding: Any) -> Any:
    window = Window(kernel_shape, **sliding)
    axes = zip(
        lengths(x, slice(2, None)), window.strides, window.spans, window.before, window.after, strict=True
    )
    own = [*lengths(x, slice(2)), *((n - 1) * stride + span - a - b for n, stride, span, a, b in axes)]
    whole = own if shape is None else items_of(shape)
    return reshape(arrays.with_items(arrays.full([product(whole)], 0, x.dtype), [places], x), whole)
