"""Three published models, against ONNX Runtime. The tests download them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import megaops
from examples.minilm import QUERY, SENTENCES
from megaops.onnx import load
from tests.support.downloads import downloaded
from tools.bench import onnx_models as models


def check(model, batches, tolerance):
    op, reference = load(model), models.onnx_runtime(model)
    for inputs in batches:
        assert_allclose(op(*inputs), reference(*inputs), 0, tolerance, equal_nan=False, strict=True)
    return op


def test_minilm_at_changing_lengths(tmp_path):
    model, words = downloaded(models.load_minilm), " ".join(SENTENCES).split()
    batches = [[QUERY], SENTENCES, *([" ".join(words[:n]), "Hello."] for n in range(2, 22, 2))]
    op = check(model, map(models.minilm_inputs, batches), 1e-4)
    megaops.save(op, tmp_path / "op")
    inputs = models.minilm_inputs([QUERY])
    assert_allclose(megaops.load(tmp_path / "op")(*inputs), op(*inputs), 0, 1e-5)


def test_voice_at_changing_lengths():
    model = downloaded(models.load_voice)
    op = check(model, (models.voice_inputs(models.PHONEMES[:n]) for n in (12, 5, 9, 7, 14, 6, 11, 8)), 1e-3)
    first, second = (op(*models.voice_inputs(models.PHONEMES[:12], noise=1)) for _ in range(2))
    assert 0.1 < abs(first).max() <= 1 and not np.array_equal(first, second)


def test_resnet_and_its_gradient():
    model = downloaded(models.load_resnet)
    op, (image,) = check(model, map(models.resnet_inputs, (1, 3)), 1e-4), models.resnet_inputs(1)
    reference, best = models.onnx_runtime(model), op(image).argmax()
    gradient = megaops.grad(lambda x: op(x)[0, best])(image)
    step = 0.01 * gradient / np.linalg.norm(gradient)
    rise = reference(image + step)[0, best] - reference(image - step)[0, best]
    assert rise == pytest.approx(2 * np.vdot(gradient, step), rel=0.02)
