"""Convolutions, and the padding that they share with pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops import ops
from megaops.onnx import arrays
from megaops.onnx.arrays import aligned, arange, is_known, items_of, known, length, lengths, product, reshape
from megaops.onnx.operators.shapes import padded
from megaops.onnx.operators.table import one_of, operator
from megaops.onnx.values import apply

_LETTERS = {1: "h", 2: "hw", 3: "dhw"}


class Window:
    """How a window slides, with an entry for each spatial axis."""

    def __init__(
        self,
        taps: Sequence[Any],
        auto_pad: str = "NOTSET",
        pads: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        kernel_shape: Sequence[int] | None = None,
    ) -> None:
        one_of(
            dict.fromkeys(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]), "auto_pad", auto_pad or "NOTSET"
        )
        self.rank, self.taps, self.auto_pad = len(taps), [*taps], auto_pad
        self.strides, self.dilations = [*(strides or [1] * self.rank)], [*(dilations or [1] * self.rank)]
        pads = [*pads] if pads and auto_pad != "VALID" else [0] * 2 * self.rank
        if (
            not len(self.strides) == len(self.dilations) == len(pads) / 2 == self.rank
            or min(self.strides) < 1
        ):
            raise ValueError(f"strides, dilations and pads must each be for {self.rank} axes")
        self.before: list[Any] = pads[: self.rank]
        self.after: list[Any] = pads[self.rank :]
        self.spans = [(n - 1) * dilation + 1 for n, dilation in zip(taps, self.dilations, strict=True)]

    def share_out(self, totals: Sequence[Any]) -> None:
        """Sets the padding from its amount for both ends."""
        lesser, greater = [known(n // 2) for n in totals], [known(n - n // 2) for n in totals]
        self.before, self.after = (lesser, greater) if self.auto_pad == "SAME_UPPER" else (greater, lesser)

    def fit_to(self, x: Any) -> Window:
        if x.ndim != self.rank + 2:
            raise ValueError(f"a window of {self.rank} axes needs an input of {self.rank + 2}, not {x.ndim}")
        if self.auto_pad.startswith("SAME"):
            pairs = enumerate(zip(self.spans, self.strides, strict=True), 2)
            lacking = [
                span - 1 - (0 if stride == 1 else (length(x, axis) - 1) % stride)
                for axis, (span, stride) in pairs
            ]
            self.share_out([(n + abs(n)) // 2 for n in lacking])
        return self

    def even_padding(self) -> list[int]:
        """The part that both ends have, which an op can add itself."""
        pairs = zip(self.before, self.after, strict=True)
        return [max(min(a, b), 0) if is_known(a) and is_known(b) else 0 for a, b in pairs]

    def uneven_padding(self, sign: int = 1) -> list[list[Any]]:
        even = self.even_padding()
        return [
            [0, 0, *(sign * (n - own) for n, own in zip(end, even, strict=True))]
            for end in (self.before, self.after)
        ]

    def parameters(self) -> dict[str, Any]:
        letters = one_of(_LETTERS, "the number of spatial axes", self.rank)
        parts = {"pad": self.even_padding(), "stride": self.strides, "dilate": self.dilations}
        return {
            f"{name}_{x}": n for name, values in parts.items() for x, n in zip(letters, values, strict=True)
        }


def _in_groups(w: Any, group: int) -> tuple[Any, dict[str, Any]]:
    if group == 1:
        return w, {}
    return reshape(w, [group, length(w, 0) // group, *lengths(w, slice(1, None))]), {"sparse": "GROUP"}


def _with_bias(y: Any, bias: Any) -> Any:
    return y if bias is None else y + aligned(bias, 1, y.ndim)


@operator("Conv")
def convolve(x: Any, w: Any, bias: Any = None, *, group: int, **sliding: Any) -> Any:
    window = Window(lengths(w, slice(2, None)), **sliding).fit_to(x)
    (w, grouping), kind = _in_groups(w, group), ops.Convolution3D if window.rank == 3 else ops.Convolution
    return _with_bias(
        apply(kind(**window.parameters(), **grouping), padded(x, *window.uneven_padding()), w), bias
    )


@operator("ConvTranspose")
def convolve_back(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    group: int,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    **sliding: Any,
) -> Any:
    window = Window(lengths(w, slice(2, None)), **sliding)
    extra = output_padding or [0] * window.rank
    if output_shape or window.auto_pad.startswith("SAME"):
        axes = [*zip(lengths(x, slice(2, None)), window.strides, window.spans, extra, strict=True)]
        sizes = output_shape[-window.rank :] if output_shape else [n * stride for n, stride, _, _ in axes]
        totals = [
            (n - 1) * stride + span + more - size
            for (n, stride, span, more), size in zip(axes, sizes, strict=True)
        ]
        window.share_out([(n + abs(n)) // 2 for n in totals])
        # What the windows do not reach is added at the end.
        extra = [more + (abs(n) - n) // 2 * bool(output_shape) for more, n in zip(extra, totals, strict=True)]
    window.after = [known(n - more) for n, more in zip(window.after, extra, strict=True)]
    w, grouping = _in_groups(w, group)
    kind = ops.Convolution3DBackwardData if window.rank == 3 else ops.ConvolutionBackwardData
    return _with_bias(
        padded(apply(kind(**window.parameters(), **grouping), w, x), *window.uneven_padding(-1)), bias
    )


@operator("DeformConv")
def convolve_deformed(
    x: Any,
    w: Any,
    offsets: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    group: int,
    offset_group: int,
    **sliding: Any,
) -> Any:
    window = Window(lengths(w, slice(2, None)), **sliding).fit_to(x)
    one_of({2: True}, "the number of spatial axes", window.rank)
    if mask is None:
        mask = arrays.full(
            [length(x, 0), offset_group * product(window.taps), *lengths(offsets, slice(2, None))], 1, x.dtype
        )
    (w, grouping), x = _in_groups(w, group), padded(x, *window.uneven_padding())
    return _with_bias(apply(ops.DeformableConv(**window.parameters(), **grouping), x, w, offsets, mask), bias)


@operator("Col2Im")
def add_blocks_up(blocks: Any, image_shape: Any, block_shape: Any, **sliding: Any) -> Any:
    sizes, window = items_of(image_shape), Window(items_of(block_shape), **sliding)
    rank, index, counts, whole = window.rank, [], [], []
    for axis, size in enumerate(sizes):
        whole.append(window.before[axis] + size + window.after[axis])
        counts.append((whole[-1] - window.spans[axis]) // window.strides[axis] + 1)
        taps = aligned(arange(window.taps[axis]) * window.dilations[axis], axis, 2 * rank)
        index.append(taps + aligned(arange(counts[-1]) * window.strides[axis], rank + axis, 2 * rank))
    batch = [length(blocks, 0), length(blocks, 1) // product(window.taps)]
    zeros, blocks = (
        arrays.full([*batch, *whole], 0, blocks.dtype),
        reshape(blocks, [*batch, *window.taps, *counts]),
    )
    total = arrays.with_items(zeros, [arrays.WHOLE, arrays.WHOLE, *index], blocks, np.add)
    return padded(total, *([0, 0, *(-n for n in end)] for end in (window.before, window.after)))
