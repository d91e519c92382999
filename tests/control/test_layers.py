"""Layers whose lengths keep changing share one program, which must agree with level 0."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from megaops import InputSpec, ops
from megaops.compiler import stages
from tests.support.finite_differences import uniform
from tests.support.levels import ISAS, using_isa


def convolving(channels, *filter_shape, rank=4, **parameters):
    op = ops.Convolution(**parameters)
    shape = (
        (None, *[None] * (rank - 2), channels)
        if op.format == "NHWC"
        else (None, channels, *[None] * (rank - 2))
    )
    return shape, filter_shape, lambda x, w: np.tanh(op(x, w)) + 1


def spreading(channels, *filter_shape, rank=4, **parameters):
    op = ops.ConvolutionBackwardData(**parameters)
    return (None, channels, *[None] * (rank - 2)), filter_shape, lambda x, w: op(w, x) * 2


def twice(x, w):
    y = np.sin(ops.Convolution(pad_h=1, pad_w=1)(x, w))
    return ops.Convolution(pad_h=1, pad_w=1)(y - y.mean(1, keepdims=True), w) + y


LAYERS = {
    "dense": convolving(16, 40, 16, 3, 3, pad_h=1, pad_w=2, stride_w=2),
    "few channels": convolving(3, 16, 3, 2, 7, pad_w=3, stride_h=2),
    "dilated": convolving(32, 5, 32, 2, 3, dilate_h=2, dilate_w=2, pad_w=1, mode="CONVOLUTION"),
    "channels last": convolving(8, 33, 3, 3, 8, format="NHWC"),
    "groups": convolving(16, 2, 8, 8, 3, 1, sparse="GROUP"),
    "depthwise": convolving(24, 24, 1, 1, 3, 3, sparse="GROUP", pad_h=1, pad_w=1),
    "tiny": convolving(2, 2, 2, 2, 1),
    "tiny in groups": convolving(2, 2, 5, 1, 1, 1, sparse="GROUP"),
    "narrow groups": convolving(4, 2, 1, 2, 1, 3, sparse="GROUP"),
    "narrow groups, channels last": convolving(30, 10, 1, 2, 3, 3, sparse="GROUP", format="NHWC"),
    "narrow groups, transposed": spreading(12, 4, 3, 1, 2, 2, sparse="GROUP"),
    "tiny transposed": spreading(3, 3, 1, 1, 2, 2, sparse="GROUP", stride_w=2),
    "tiny matrix": ((None, None, 3), (3, 5), lambda x, w: x @ w),
    "signal": convolving(20, 48, 20, 5, rank=3, pad_h=2),
    "transposed": spreading(16, 16, 12, 4, 3, stride_h=2, stride_w=2, pad_h=1),
    "transposed with gaps": spreading(8, 8, 9, 2, 1, stride_h=3, stride_w=2),
    "transposed signal": spreading(16, 16, 8, 8, rank=3, stride_h=4, pad_h=2),
    "stored between two": ((None, 16, None, None), (16, 16, 3, 3), twice),
    "softmax": ((None, 3, None), (3, 1), lambda x, w: ops.Softmax(0)(x * w) + ops.Softmax(-1)(x * 300)),
    "padding": (
        (None, 2, None),
        (2, 1),
        lambda x, w: ops.Padding(
            front_offset_dim0=1, back_offset_dim0=2, back_offset_dim2=3, padding_val=0.5
        )(x * w),
    ),
    "constant matrix": ((None, None, 24), (24, 70), lambda x, w: (x @ w) @ w.T),
    "stacks": ((None, None, 24), (24,), lambda x, w: (x * w) @ x.swapaxes(1, 2)),
}


@pytest.mark.parametrize(("dtype", "isa"), [("float64", ISAS[-1]), *(("float32", isa) for isa in ISAS)])
@pytest.mark.parametrize(("shape", "filter_shape", "layer"), LAYERS.values(), ids=LAYERS)
def test_changing_lengths(shape, filter_shape, layer, dtype, isa):
    b, rng = ops.SubgraphBuilder("layer"), np.random.default_rng(0)
    b.outputs(
        b.apply(layer, [b.input(InputSpec(shape, dtype)), b.apply_const(uniform(*filter_shape), dtype)])
    )
    inputs = [
        rng.normal(
            0, 0.3, [n or rng.integers(10, 30) // (1 if axis else 5) for axis, n in enumerate(shape)]
        ).astype(dtype)
        for _ in range(16)
    ]
    specialise, tolerance = stages.Specialiser.specialise, 1000 * np.finfo(dtype).eps
    with using_isa(isa):
        op, expected = b.compile(2), [*map(b.compile(0), inputs[10:])]
        for x in inputs[:10]:
            op(x)
        with mock.patch.object(
            stages.Specialiser, "specialise", autospec=True, side_effect=specialise
        ) as spy:
            for x, y in zip(inputs[10:], expected, strict=True):
                assert_allclose(op(x), y, tolerance, tolerance, equal_nan=False, strict=True)
    assert not spy.call_count
