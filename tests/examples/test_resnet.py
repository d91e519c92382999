"""The ResNet-18 example, on real photographs. These tests download the model."""

import numpy as np
import pytest

from examples import resnet18
from tools.bench.resnet_reference import torch_classifier


@pytest.fixture(scope="module")
def weights():
    return resnet18.load_weights()


@pytest.mark.parametrize("level", [0, 2, 3])
def test_logits_match_torch(weights, level):
    images = resnet18.load_images(resnet18.sample_photographs())
    crops = np.concatenate([images[:, :, i : i + 100, i : i + 75] for i in range(0, 120, 15)])
    ours, theirs = resnet18.build_classifier(weights, level), torch_classifier(weights)
    for batch in (images[:1], images, crops):
        np.testing.assert_allclose(
            ours(batch), theirs(batch), rtol=0, atol=1e-3, equal_nan=False, strict=True
        )


def test_the_top_classes_are_sensible(capsys):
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
