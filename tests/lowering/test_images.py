"""Convolution and pooling over random parameters. Small whole numbers make every sum exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import ops
from megaops._opdef import ConvolutionBackwardFilter
from tests.native.harness import fenced
from tests.support import image_references as references
from tests.support import torch_records
from tests.support.image_references import pairs
from tests.support.levels import ISAS, compile_op, using_isa
from tests.support.tiers import emitted_programs

# Groups, and the inputs and outputs of each: gathered and in place, several parts and panels, and depthwise.
CHANNELS = [
    *[(1, 1, 1), (1, 3, 20), (1, 16, 7), (1, 35, 33), (1, 64, 64), (1, 410, 9), (1, 5, 128)],
    *[(2, 17, 16), (3, 2, 5), (2, 3, 2), (5, 1, 1), (43, 1, 1), (64, 1, 2), (9, 4, 3)],
]
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, lambda x: np.flip(np.flip(x).copy())]


def whole_numbers(rng, shape, dtype="float32"):
    return LAYOUTS[rng.integers(len(LAYOUTS))](rng.integers(-3, 4, shape).astype(dtype))


def random_convolution(rng, groups, inputs, outputs):
    taps, stride, dilate, pad = rng.integers([[1], [1], [1], [0]], [[5], [4], [4], [4]], (4, 2))
    size = np.maximum((taps - 1) * dilate + 1 - 2 * pad, 1) + rng.integers(0, 20, 2)
    parameters = {
        **pairs(stride=stride, dilate=dilate, pad=pad),
        "mode": str(rng.choice(["CROSS_CORRELATION", "CONVOLUTION"])),
        "format": str(rng.choice(["NCHW", "NHWC"])),
        "sparse": "GROUP" if groups > 1 else "DENSE",
    }
    op, dtype = ops.Convolution(**parameters), rng.choice(["float32", "float64"])
    shapes = (rng.choice([1, 2, 9]), groups * inputs, *size), (groups, outputs, inputs, *taps)[groups == 1 :]
    x, w = (whole_numbers(rng, references.in_format(op, np.empty(shape)).shape, dtype) for shape in shapes)
    return parameters, x, w


def run_somehow(rng, op, *inputs, constant):
    """At a random level, and half of the time with one input as a constant."""
    constants = {constant: inputs[constant]} if rng.random() < 0.5 else {}
    compiled = compile_op(op, len(inputs), int(rng.choice([0, 2, 2, 2])), constants)
    return compiled(*(x for i, x in enumerate(inputs) if i not in constants))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("channels", CHANNELS, ids=str)
def test_convolution_and_its_transposes(isa, channels):
    rng = np.random.default_rng([*channels, ISAS.index(isa)])
    for _ in range(5):
        parameters, x, w = random_convolution(rng, *channels)
        op = ops.Convolution(**parameters)
        y = references.convolution(op, x, w)
        dy, how = whole_numbers(rng, y.shape, y.dtype), f"{op} on {x.shape} and {w.shape}"
        with using_isa(isa):
            assert_array_equal(run_somehow(rng, op, x, w, constant=1), y, how, strict=True)
            dx = run_somehow(rng, ops.ConvolutionBackwardData(**parameters), w, dy, x.shape, constant=0)
            dw = run_somehow(rng, ConvolutionBackwardFilter(**parameters), x, dy, w.shape, constant=1)
        assert_array_equal(dx, references.backward_data(op, w, dy, x.shape), how, strict=True)
        assert_array_equal(dw, references.backward_filter(op, x, dy, w.shape), how, strict=True)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("mode", ops.Pooling.Mode.__members__)
def test_pooling_and_its_gradient_match_torch(isa, mode):
    cases = zip(torch_records.poolings(mode), torch_records.recorded(mode), strict=True)
    for (op, x, dy), expected in cases:
        with using_isa(isa):
            y, pullback = megaops.vjp(op, references.in_format(op, x).copy())
            (dx,) = pullback(references.in_format(op, dy).copy())
        assert_allclose(y, references.pooling(op, references.in_format(op, x)), atol=1e-14, strict=True)
        found = [array if op.format == "NCHW" else np.moveaxis(array, -1, 1) for array in (y, dx)]
        assert_allclose(torch_records.digest(found), expected, rtol=0, atol=1e-11, err_msg=repr(op))


@pytest.mark.parametrize("mode", ops.Pooling.Mode.__members__)
def test_pooling_with_wide_padding_and_to_any_size(mode, level):
    rng = np.random.default_rng(level)
    for _ in range(8):
        window, stride = rng.integers(1, [[20], [5]], (2, 2))
        pad = rng.integers(0, window)
        size = np.maximum(window - 2 * pad, 1) + rng.integers(0, 9, 2)
        x = whole_numbers(rng, (2, rng.choice([1, 9]), *size), "float64")
        for op, reference in [
            (ops.Pooling(mode, **pairs(window=window, stride=stride, pad=pad)), references.pooling),
            (
                ops.AdaptivePooling(mode, shape=rng.integers(1, size + 1).tolist()),
                references.adaptive_pooling,
            ),
        ]:
            assert_array_equal(compile_op(op, 1, level)(x), reference(op, x), repr(op), strict=True)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(
    "w_shape", [(1, 19, 3, 3, 2), (1, 19, 3, 3, 17), (11, 1, 1, 1, 1), (11, 1, 3, 3, 1)], ids=str
)
def test_nothing_is_read_beyond_an_input(isa, at_end, w_shape):
    rng, op = np.random.default_rng(0), ops.Convolution(pad_h=3, pad_w=3, sparse="group", format="NHWC")
    x, w = (whole_numbers(rng, shape) for shape in ((2, 4, 5, w_shape[0] * w_shape[4]), w_shape))
    with using_isa(isa):
        assert_array_equal(op(fenced(x, 0, at_end), fenced(w, 1, at_end)), references.convolution(op, x, w))


@pytest.mark.parametrize("batch", torch_records.BATCHES)
def test_a_training_step_matches_torch(batch):
    """The layers share tiles, and pass on whatever layout suits them."""

    def ours(x, first, scale, depthwise, last):
        x = ops.BatchNorm("DIM_1C11", epsilon=1e-5)(
            ops.Convolution(pad_h=2, pad_w=2)(x, first), scale, -scale
        )[-1]
        x = ops.Pooling("max", 1, 1, 2, 2, 3, 3)(np.tanh(x))
        y = ops.Convolution(pad_h=1, pad_w=1, sparse="group")(x, depthwise)
        y = np.maximum(ops.Convolution(pad_h=1, pad_w=1)(y, last) + x, 0)
        return np.mean(ops.AdaptivePooling("average", shape=[2, 3])(y) ** 2)

    value, gradients = megaops.value_and_grad(ours, tuple(range(5)))(*torch_records.training_inputs(batch))
    expected = torch_records.recorded(f"batch of {batch}")
    assert_allclose(torch_records.digest([value, *gradients]), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("w_shape", [(1, 8, 8, 3, 3), (8, 1, 1, 3, 3)])
def test_long_float32_sums_stay_accurate(w_shape):
    op = ops.Convolution(sparse="group")
    x = np.random.default_rng(0).random((8, 8, 100, 100), "float32")
    dw = megaops.grad(lambda w: op(x, w).sum())(np.ones(w_shape, "float32"))
    assert_allclose(
        dw, references.backward_filter(op, x.astype(float), np.ones((8, 8, 98, 98)), w_shape), 5e-6
    )


@pytest.mark.parametrize("w_shape", [(1, 5, 2, 3, 3), (1, 5, 16, 3, 3), (4, 1, 1, 3, 3)])
def test_nan_reaches_only_the_windows_that_hold_it(w_shape):
    op = ops.Convolution(pad_h=1, pad_w=1, sparse="group")
    x, w = np.ones((2, w_shape[0] * w_shape[2], 6, 6)), np.ones(w_shape)
    x[0, 1, 5, 5], x[1, 0, 2, 0] = np.nan, np.inf
    assert_array_equal(op(x, w), references.convolution(op, x, w))


def test_an_image_does_not_depend_on_its_batch_or_on_packing():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((9, 64, 14, 14), "float32"), rng.standard_normal((64, 64, 3, 3), "float32")
    op = ops.Convolution(pad_h=1, pad_w=1)
    assert_array_equal(op(x, w)[4:5], compile_op(op, 2, 2, {1: w})(x[4:5]))


def test_ties_for_a_maximum_share_its_gradient_but_not_with_padding():
    op = ops.Pooling("max", 0, 1, 1, 2, 1, 2)
    x = np.array([-np.inf, 2, 2, 1, 3]).reshape(1, 1, 1, 5)
    assert_array_equal(megaops.grad(lambda x: op(x).sum())(x).ravel(), [1, 0.5, 0.5, 0, 1])


def summary_and_kernels(function, *args):
    with emitted_programs() as emitted:
        megaops.to_static(function)(*args)
    (only,) = emitted
    return only


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("w_shape", [(1, 32, 3, 5, 5), (1, 32, 32, 3, 3), (32, 1, 1, 3, 3)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("direction", ["forward", "data", "filter", "pooling"])
def test_working_memory_does_not_grow_with_the_batch(layout, w_shape, stride, direction):
    sliding = {**pairs(pad=[w_shape[3] // 2] * 2, stride=[stride] * 2), "format": layout}
    op = ops.Convolution(sparse="group", **sliding)
    function = {
        "forward": lambda x, w, dy: op(x, w),
        "data": lambda x, w, dy: ops.ConvolutionBackwardData(sparse="group", **sliding)(w, dy, x.shape),
        "filter": lambda x, w, dy: ConvolutionBackwardFilter(sparse="group", **sliding)(x, dy, w.shape),
        "pooling": lambda x, w, dy: ops.Pooling(window_h=3, window_w=3, **sliding)(x),
    }[direction]
    for batch in (32, 128):
        shapes = (batch, w_shape[0] * w_shape[2], 32, 32), w_shape, (batch, 32, 32 // stride, 32 // stride)
        summary, _ = summary_and_kernels(
            function, *(references.in_format(op, np.ones(s, "float32")).copy() for s in shapes)
        )
        # An image of 32 channels is 128 KiB.
        assert summary.arena_bytes + summary.scratch_bytes < 1 << 20


@pytest.mark.parametrize(("size", "channels"), [(56, 64), (7, 256)])
def test_one_image_is_shared_by_threads_and_stays_channels_last(size, channels):
    w, bias = np.ones((channels, channels, 3, 3), "float32"), np.ones((channels, 1, 1), "float32")
    w.flags.writeable = False

    def layers(x):
        for _ in range(3):
            x = np.maximum(ops.Convolution(pad_h=1, pad_w=1)(x, w) + bias, 0)
        return x

    _, kernels = summary_and_kernels(layers, np.ones((1, channels, size, size), "float32"))
    for kernel in kernels[1:3]:
        assert kernel.tile_count >= 4 and [task.routine is None for task in kernel.tasks] == [False, True]


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize("channels", [4, 20])
def test_each_element_of_a_map_may_have_its_own_filter(images, channels):
    rng, op = np.random.default_rng(0), ops.Convolution(pad_h=1, stride_h=2)
    x, w = rng.random((3, images, channels, 9, 5)), rng.random((3, 6, channels, 3, 2))
    expected = [op(*pair) for pair in zip(x, w, strict=True)]
    np.testing.assert_allclose(megaops.vmap(op)(x, w), expected)
    body, outer = compile_op(op, 2, 2), ops.SubgraphBuilder("constant filters")
    outer.outputs(outer.apply(ops.Map(body, [None, 0]), [outer.input(), outer.apply_const(w)]))
    np.testing.assert_allclose(outer.compile()(x[0]), [op(x[0], own) for own in w])
