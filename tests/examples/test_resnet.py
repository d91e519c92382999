"""The ResNet-18 example, on real photographs. These tests download the model."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from examples import resnet18
from tests.support.downloads import downloaded


@pytest.fixture(scope="module")
def weights():
    return downloaded(resnet18.load_weights)


def windows(x, size, stride, filling=0.0):
    padded = np.pad(x, [(0, 0)] * 2 + [(size // 2,) * 2] * 2, constant_values=filling)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def numpy_logits(weights, images):
    def convolve_and_norm(x, convolution, norm, stride):
        w = weights[f"{convolution}.weight"]
        y = np.tensordot(windows(x, w.shape[-1], stride), w, ([1, 4, 5], [1, 2, 3]))
        mean, variance, scale, bias = (
            weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        return np.moveaxis((y - mean) / np.sqrt(variance + 1e-5) * scale + bias, -1, 1)

    def block(x, name, stride):
        y = np.maximum(convolve_and_norm(x, f"{name}.conv1", f"{name}.bn1", stride), 0)
        if stride > 1:
            x = convolve_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return np.maximum(convolve_and_norm(y, f"{name}.conv2", f"{name}.bn2", 1) + x, 0)

    x = windows(np.maximum(convolve_and_norm(images, "conv1", "bn1", 2), 0), 3, 2, -np.inf).max(axis=(4, 5))
    for layer, stride in enumerate((1, 2, 2, 2), 1):
        x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
    return x.mean(axis=(2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


@pytest.fixture(scope="module")
def batches(weights):
    images = resnet18.load_images(resnet18.sample_photographs())
    crops = np.concatenate([images[:, :, i : i + 100, i : i + 75] for i in range(0, 120, 15)])
    return [(batch, numpy_logits(weights, batch)) for batch in (images[:1], images, crops)]


@pytest.mark.parametrize("level", [0, 2, 3])
def test_logits_match_numpy(weights, batches, level):
    classify = resnet18.build_classifier(weights, level)
    for batch, expected in batches:
        np.testing.assert_allclose(classify(batch), expected, rtol=0, atol=1e-3, equal_nan=False, strict=True)


def test_the_top_classes_are_sensible(capsys, weights):
    downloaded(resnet18.load_labels)
    resnet18.main([])
    lines = capsys.readouterr().out.splitlines()
    assert lines[::4] == ["china.jpg", "flower.jpg"]
    # The first shows a tower of the Summer Palace. The second is a dahlia, for which ImageNet has no class.
    buildings = ("bell cote", "castle", "monastery", "palace", "stupa")
    assert all(any(name in line for name in buildings) for line in lines[1:4])


def test_a_file_that_is_no_photograph_is_refused(capsys):
    with pytest.raises(SystemExit):
        resnet18.main([__file__])
    assert "cannot identify image file" in capsys.readouterr().err
