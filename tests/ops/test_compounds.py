"""Of the compound ops, what MegEngine cannot run or gets wrong, and bad input."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import megaops
from megaops import InputSpec, ops
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform
from tests.support.levels import compile_op
from tests.support.stress import run_script

X, W = uniform(2, 4, 5, 6), uniform(3, 4, 3, 2, seed=1)


def test_conv_bias_adds_both_arrays():
    y, bias, other = ops.Convolution()(X, W), uniform(1, 3, 1, 1), uniform(2, 3, 3, 5)
    assert_allclose(ops.ConvBias("RELU")(X, W, bias, other), np.maximum(y + bias + other, 0))


@pytest.mark.parametrize(("sparse", "shape"), [("DENSE", (3, 4)), ("GROUP", (2, 3, 2))])
def test_a_filter_for_each_image(sparse, shape):
    w, op = uniform(2, *shape, 3, 2), ops.BatchConvBias(pad_h=1, sparse=sparse)
    expected = [
        ops.Convolution(pad_h=1, sparse=sparse)(x[None], own)[0] + 2 for x, own in zip(X, w, strict=True)
    ]
    assert_allclose(op(X, w, 2.0), expected)
    assert_close(megaops.jacobian(op, 1)(X, w), numeric_jacobian(op, (X, w), 1))


def test_volumes_with_channels_last_and_a_flipped_filter():
    x, w = uniform(1, 2, 4, 3, 3), uniform(3, 2, 2, 2, 2, seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2, 2), (2, 3, 4))
    expected = np.einsum("ncdhwijk,ocijk->ndhwo", windows, w[..., ::-1, ::-1, ::-1])
    assert_allclose(
        ops.Convolution3D("CONVOLUTION", format="NDHWC")(np.moveaxis(x, 1, -1), np.moveaxis(w, 1, -1)),
        expected,
    )


def test_group_norm_with_channels_last():
    op, weight = ops.GroupNorm(group=2), uniform(4)
    last = ops.GroupNorm(group=2, format="NHWC")(np.moveaxis(X, 1, -1), weight, weight)[0]
    assert_allclose(np.moveaxis(last, -1, 1), op(X, weight, weight)[0])


def test_attention_with_what_megengine_refuses():
    q, k, last = uniform(2, 3, 4), uniform(2, 5, 4, seed=1), uniform(1, 1, 4, seed=2)
    flags = {
        "attn_mask_type": "DEFAULT_MASK",
        "tensor_combination_type": "ONLY_BIASKV",
        "add_zero_attn": True,
    }
    op = ops.MultiHeadAttn(1, 4, 4, 4, reslink=True, **flags)
    every = np.concatenate([k, last.repeat(2, 0), np.zeros((2, 1, 4))], 1)
    is_seen = np.c_[np.tri(3, 5), np.ones((3, 2))] > 0
    expected = special.softmax(np.where(is_seen, q @ every.mT, -np.inf), -1) @ every + q
    assert_allclose(op(q, k, k, np.zeros(0), last, last)[0], expected)


def test_attention_draws_once_for_its_result_and_its_gradient(level):
    x, none = np.ones((1, 8, 8)), np.zeros(0)
    op = compile_op(ops.MultiHeadAttn(1, 8, 8, 8, out_prob=0.5), 4, level)
    y, pullback = megaops.vjp(lambda v: op(x, x, v, none)[0], x)
    assert set(y.flat) == {0, 2} and not np.array_equal(y, op(x, x, x, none)[0])
    assert_allclose(pullback(x)[0], np.broadcast_to(y.mean(1, keepdims=True), y.shape))


def test_packed_parts_may_have_gaps():
    packed = ops.ParamPackConcat([0, 1, 4, 6])(np.ones(1), np.full((1, 2), 2.0), [0, 1, 4, 6])
    assert_array_equal(packed, [1, 0, 0, 0, 2, 2])
    op = ops.ParamPackSplit([0, 1, 4, 6], [(), (1, 2)])
    assert op.shapes == [[], [1, 2]] and pickle.loads(pickle.dumps(op)) == op
    assert [part.tolist() for part in op(packed)] == [1, [[2, 2]]]


def test_suppression_of_several_lines_and_of_none():
    boxes = np.array([[0, 0, 2, 2], [0, 0, 2, 1.5], [5, 5, 6, 6]])
    kept, counts = ops.NMSKeep(0.5, 3)(np.stack([boxes, boxes[::-1]]))
    assert (kept.tolist(), counts.tolist()) == ([[0, 2, 2], [0, 1, 1]], [2, 2])
    assert ops.NMSKeep(0.5, 2)(boxes[None, :0])[1] == 0 and ops.NMSKeep(0.5, 0)(boxes[None])[1] == 0


def test_a_subclass_can_be_the_first_compound_that_is_used():
    code = "from megaops import ops; assert type('Own', (ops.FillLike,), {})(2.0)([0.0]) == 2"
    run_script(code)


def test_half_precision_stays():
    half = X.astype("float16")
    y = ops.LRN()(half)
    assert y.dtype == np.float16 and ops.Resize(format="NCHW")(half, [3, 3]).dtype == np.float16
    assert_allclose(y, ops.LRN()(half.astype("float64")), rtol=1e-3)


def test_a_compound_in_a_loop_differentiates_and_saves(tmp_path):
    body = ops.SubgraphBuilder("body")
    _, x = body.input(), body.input()
    body.outputs([body.apply_const(True), *body.apply(ops.LRN(3, alpha=0.5), [x])])
    megaops.save(ops.Loop(body.get(), 1), tmp_path / "loop")
    loop, small = megaops.load(tmp_path / "loop"), X[:1, :, :2, :1]
    twice = lambda x: loop(2, True, x)[1]  # noqa: E731
    assert_allclose(twice(small), ops.LRN(3, alpha=0.5)(ops.LRN(3, alpha=0.5)(small)))
    assert_close(megaops.jacobian(twice)(small), numeric_jacobian(twice, [small]))


def test_open_lengths_are_checked_when_the_gradient_runs():
    specs = [InputSpec((None,), "float64")] * 2
    both = megaops.value_and_grad(
        megaops.to_static(lambda x, y: ops.InplaceAdd()(x, y, 2, 3).sum(), specs), 1
    )
    assert_array_equal(both(np.ones(3), np.ones(3))[1], 3)
    with pytest.raises(ValueError, match="delta has the wrong length"):
        both(np.ones(3), np.ones(1))


REGION = np.array([[2.0, 0, 0, 1, 1]])
BAD = [
    (ops.Fill(), [[2]], TypeError, "needs a dtype"),
    (ops.FillLike(300.0), [np.zeros(1, "int8")], OverflowError, "int8 cannot hold"),
    (ops.MaskedFill(), [X, X], TypeError, "must be bool"),
    (ops.Stack(), [X, X[:1]], ValueError, r"input 1 must have shape \(2, 4, 5, 6\)"),
    (ops.MeshGrid(), [[1]], ValueError, "'xy' or 'ij'"),
    (ops.PixelShuffle(3), [X], ValueError, "multiple of 9"),
    (ops.PixelShuffle(), [X], ValueError, "factor"),
    (ops.Images2Neibs(window_h=6), [X], ValueError, "does not fit"),
    (ops.ParamPackSplit([0, 9], [[9]]), [np.ones(8)], ValueError, "beyond the end"),
    (ops.MeshIndexing([(0, False, False, False, True)]), [X, [2]], IndexError, "out of bounds"),
    (ops.AssertEqual(), [X, X + 0.01], ValueError, "differ by more than 0.0001"),
    (ops.AssertEqual(), [np.nan, np.nan], ValueError, "differ"),
    (ops.GroupNorm(False, group=3), [X], ValueError, "multiple of 3"),
    (ops.GroupNorm(False), [X * 1j], TypeError, "real numbers"),
    (ops.GeneralNorm(False), [X], ValueError, "axes 0 up to 0"),
    (ops.LRN(4), [X], ValueError, "odd"),
    (ops.ConvBias(dtype="int8"), [X, W], TypeError, "quantised"),
    (ops.Resize(), [X, [0, 2]], ValueError, "at least 1"),
    (ops.Resize(), [X, [2.0, 2.0]], TypeError, "integers"),
    (ops.Resize(format="NCHW4"), [X, [2, 2]], ValueError, "NCHW or NHWC"),
    (ops.Remap(border_type="ISOLATED"), [X, np.ones((2, 1, 1, 2))], ValueError, "not ISOLATED"),
    (ops.ROIAlign(), [X, REGION], ValueError, "not in the batch"),
    (ops.CvtColor("YUV2RGB_NV12"), [X], TypeError, "uint8"),
    (ops.RNN(hidden_size=2), [X[0], np.ones((1, 5, 2)), np.ones(7)], ValueError, "the weights"),
    (ops.MultiHeadAttn(attn_mask_type="CUDNN_STYLE_MASK"), [X[0]] * 4, ValueError, "not CUDNN_STYLE_MASK"),
]


@pytest.mark.parametrize(("op", "inputs", "error", "words"), BAD, ids=[type(bad[0]).__name__ for bad in BAD])
def test_bad_input(op, inputs, error, words):
    with pytest.raises(error, match=f"{type(op).__name__}.*{words}"):
        op(*inputs)
