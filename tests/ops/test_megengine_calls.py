"""The inputs that MegEngine's own functions hand to its ops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import CompNode, InputSpec, ops
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform
from tests.support.levels import compile_op


def check_gradients(function, *args):
    for position in range(len(args)):
        assert_close(megaops.jacobian(function, position)(*args), numeric_jacobian(function, args, position))


@pytest.mark.parametrize("name", ["xpu0", "cpu0:1", "cpu:0", "xpux:0", "cpux:12"])
def test_a_device_may_have_a_stream(name):
    assert CompNode(name) is CompNode("cpu0") and ops.Copy(name) == ops.Copy("cpu0")


@pytest.mark.parametrize("name", ["gpu0:1", "cpu0:", "cpu0:x", "cpux0", "cpu0:1:2", "cpu\0", "cp", "cpu٣"])
def test_other_devices_are_refused(name):
    with pytest.raises(ValueError, match="CPUs"):
        CompNode(name)


@pytest.mark.parametrize("constants", [{}, {2: np.float32(5)}, {2: 5.0}])
def test_linspace_takes_a_whole_float(constants, level):
    op = compile_op(ops.Linspace(), 3, level, constants)
    assert_array_equal(op(0, 1, *[np.float32(5)] * (not constants)), [0, 0.25, 0.5, 0.75, 1])


def test_one_hot_states_the_rank_of_its_indices():
    op = ops.IndexingSetOneHot(axis=1, ndim=1)
    assert_array_equal(op(np.zeros((2, 3)), [2, 0], np.ones((2, 1))), np.eye(3)[[2, 0]])


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_convolution_of_signals(layout, groups):
    x, w = uniform(2, 4, 9), uniform(6, 4 // groups, 3, seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1)]), 3, 2)[:, :, ::2]
    expected = np.einsum(
        "ngclk,gock->ngol", windows.reshape(2, groups, -1, 5, 3), w.reshape(groups, 6 // groups, -1, 3)
    )
    expected, w = expected.reshape(2, 6, 5), w.reshape(2, 3, 2, 3) if groups > 1 else w
    if layout == "NHWC":
        x, w, expected = x.mT, w.mT, expected.mT
    op = ops.Convolution(pad_h=1, stride_h=2, sparse="GROUP" if groups > 1 else "DENSE", format=layout)
    assert_allclose(op(x, w), expected)
    check_gradients(op, x, w)
    check_gradients(megaops.grad(lambda x, w: np.sin(op(x, w)).sum(), 1), x, w)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4)])
def test_batch_norm_of_fewer_axes(shape):
    x, scale, bias = uniform(*shape), uniform(1, 3, 1, 1, seed=1), uniform(1, 3, 1, 1, seed=2)
    op, rows = ops.BatchNorm("DIM_1C11"), np.moveaxis(x, 1, -1).reshape(-1, 3)
    expected = (np.moveaxis(x, 1, -1) - rows.mean(0)) / np.sqrt(
        rows.var(0) + 1e-4
    ) * scale.ravel() + bias.ravel()
    mean, _, _, y = op(x, scale, bias)
    assert_allclose(y, np.moveaxis(expected, -1, 1))
    assert_allclose(mean, rows.mean(0).reshape(1, 3, 1, 1))
    check_gradients(lambda *args: op(*args)[-1], x, scale, bias)


def test_concat_takes_a_scalar():
    def joined(a, x, b):
        return ops.Concat()(a, x, b) ** 2

    def in_a_loop(a, x):
        for _ in range(len(x)):
            x = ops.Concat()(x, a)
        return x

    assert_array_equal(joined(np.array(1.0), np.array([2.0, 3.0]), np.array(4.0)), [1, 4, 9, 16])
    check_gradients(joined, np.array(1.0), uniform(2), np.array(4.0))
    static = megaops.to_static(in_a_loop, [InputSpec((), "float64"), InputSpec((None,), "float64")])
    assert_array_equal(static(np.array(1.0), np.zeros(2)), [0, 0, 1, 1])


def test_shuffling_a_scalar():
    value, rows = ops.ShuffleRNG()(np.float32(1.5))
    assert_array_equal(value, np.float32(1.5), strict=True)
    assert_array_equal(rows, np.int32([0]), strict=True)
    assert megaops.grad(lambda x: ops.ShuffleRNG()(x)[0] * 3)(1.5) == 3
