"""all-MiniLM-L6-v2 from token ids to sentence embeddings, against plain NumPy and ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from examples import minilm
from tools.bench.minilm_references import Encoder, numpy_encoder, onnx_encoder
from tools.bench.suites import Call, Case

ENGINES = ("numpy", "onnxruntime", "megaops2", "megaops3")

_model = functools.cache(minilm.load_model)


@functools.cache
def _encoder(engine: str) -> Encoder:
    if engine == "numpy":
        return numpy_encoder(*_model())
    if engine == "onnxruntime":
        return onnx_encoder()
    return minilm.build_encoder(*_model(), gopt_level=int(engine.removeprefix("megaops")))


def _case(sentences: Sequence[str]) -> Case:
    def tokens() -> tuple[np.ndarray, np.ndarray]:
        return minilm.tokenize(minilm.load_tokenizer(), sentences)

    @functools.cache
    def expected() -> np.ndarray:
        return _encoder("numpy")(*tokens())

    def prepare(engine: str) -> Call:
        return functools.partial(_encoder(engine), *tokens())

    def check(result: np.ndarray) -> None:
        np.testing.assert_allclose(result, expected(), rtol=0, atol=1e-4, equal_nan=False)

    return Case(prepare, check)


_PAIRS = [f"{first} {second}" for first in minilm.SENTENCES for second in minilm.SENTENCES]
CASES = {"minilm_1": _case([minilm.QUERY]), "minilm_32": _case(_PAIRS * 2)}
