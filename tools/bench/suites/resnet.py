"""ResNet-18 from normalised 224 x 224 images to logits, against PyTorch's eager mode."""

from __future__ import annotations

import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from examples import resnet18
from tools.bench.resnet_reference import torch_classifier
from tools.bench.suites import Call, Case

ENGINES = ("torch", "megaops2", "megaops3")

_weights = functools.cache(resnet18.load_weights)


@functools.cache
def _classifier(engine: str) -> Callable[[np.ndarray], np.ndarray]:
    if engine == "torch":
        return torch_classifier(_weights())
    return resnet18.build_classifier(_weights(), gopt_level=int(engine.removeprefix("megaops")))


def _reference_logits(images: np.ndarray) -> np.ndarray:
    return _classifier("torch")(images)


def _case(batch: int) -> Case:
    @functools.cache
    def images() -> np.ndarray:
        return resnet18.load_images((resnet18.sample_photographs() * batch)[:batch])

    @functools.cache
    def expected() -> np.ndarray:
        # In a process of its own, so that PyTorch's threads and memory stay out of ours.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_reference_logits, images()).result()

    def prepare(engine: str) -> Call:
        return functools.partial(_classifier(engine), images())

    def check(result: np.ndarray) -> None:
        np.testing.assert_allclose(result, expected(), rtol=0, atol=1e-3, equal_nan=False)

    return Case(prepare, check)


CASES = {"resnet18_1": _case(1), "resnet18_16": _case(16)}
