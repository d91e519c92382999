"""Models that are loaded from ONNX, against ONNX Runtime."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import megaops
from examples.minilm import QUERY, SENTENCES
from tools.bench import onnx_models as models
from tools.bench.suites import Call, Case

ENGINES = ("onnxruntime", "megaops2", "megaops3")
ISOLATED = True


def _runner(model: Any, engine: str) -> Callable[..., np.ndarray]:
    if engine == "onnxruntime":
        return models.onnx_runtime(model)
    return megaops.onnx.load(model, gopt_level=int(engine.removeprefix("megaops")))


def _fixed(load: Callable[[], Any], inputs: Callable[[], Sequence[np.ndarray]]) -> Case:
    @functools.cache
    def expected() -> np.ndarray:
        return models.onnx_runtime(load())(*inputs())

    def check(result: np.ndarray) -> None:
        np.testing.assert_allclose(result, expected(), rtol=0, atol=1e-3, equal_nan=False)

    return Case(lambda engine: functools.partial(_runner(load(), engine), *inputs()), check, "fixed")


def _changing(load: Callable[[], Any], inputs: Callable[[int], Sequence[np.ndarray]], lengths: range) -> Case:
    """A call takes each of the lengths in turn."""

    def prepare(engine: str) -> Call:
        run, batches = _runner(load(), engine), [*map(inputs, lengths)]
        for batch in itertools.islice(itertools.cycle(batches), _WARM_UP_CALLS):
            run(*batch)
        return lambda: [run(*batch) for batch in batches][-1]

    return Case(prepare, _fixed(load, lambda: inputs(lengths[-1])).check, "changing")


_WARM_UP_CALLS = 40
_PAIRS = [f"{first} {second}" for first in SENTENCES for second in SENTENCES]
_WORDS = " ".join(_PAIRS).split()
CASES = {
    "minilm_1": _fixed(models.load_minilm, lambda: models.minilm_inputs([QUERY])),
    "minilm_32": _fixed(models.load_minilm, lambda: models.minilm_inputs(_PAIRS * 2)),
    "voice": _fixed(models.load_voice, lambda: models.voice_inputs(models.PHONEMES)),
    "resnet18_1": _fixed(models.load_resnet, lambda: models.resnet_inputs(1)),
    "resnet18_16": _fixed(models.load_resnet, lambda: models.resnet_inputs(16)),
    "minilm_lengths": _changing(
        models.load_minilm, lambda n: models.minilm_inputs([" ".join(_WORDS[:n])]), range(6, 46)
    ),
    "voice_lengths": _changing(
        models.load_voice, lambda n: models.voice_inputs(models.PHONEMES[:n]), range(20, 36, 2)
    ),
}
