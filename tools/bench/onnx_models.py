"""Three real models as ONNX, with inputs for them, and ONNX Runtime to check and to race megaops against."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from examples import minilm, resnet18
from tools.bench.resnet_reference import EXPORTED

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "One decorator gives the same answer, faster, with gradients."
PHONEMES = "wˈʌn dˈɛkɚɹˌeɪɾɚ ɡˈɪvz ðə sˈeɪm ˈænsɚ, fˈæstɚ, wɪð ɡɹˈeɪdiənts."  # noqa: RUF001


def load_minilm() -> onnx.ModelProto:
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_inputs(sentences: Sequence[str]) -> list[np.ndarray]:
    ids, mask = minilm.tokenize(minilm.load_tokenizer(), sentences)
    return [ids, mask, np.zeros_like(ids)]


def load_voice() -> onnx.ModelProto:
    return onnx.load(hf_hub_download(*_VOICE))


def voice_inputs(phonemes: str, noise: float = 0) -> list[np.ndarray]:
    """With a `noise` of 1, the voice has its usual variety, and each call gives another length."""
    settings = json.loads(Path(hf_hub_download(_VOICE[0], f"{_VOICE[1]}.json")).read_bytes())
    ids = [n for letter in f"^{'_'.join(phonemes)}_$" for n in settings["phoneme_id_map"][letter]]
    usual = settings["inference"]
    scales = noise * usual["noise_scale"], usual["length_scale"], noise * usual["noise_w"]
    return [np.array([ids]), np.array([len(ids)]), np.array(scales, np.float32)]


def load_resnet() -> onnx.ModelProto:
    """PyTorch's export, with the weights put in."""
    model, weights = onnx.load(EXPORTED), resnet18.load_weights()
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(weights[x.name], x.name) for x in model.graph.input[1:]
    )
    del model.graph.input[1:]
    return model


def resnet_inputs(batch: int) -> list[np.ndarray]:
    return [resnet18.load_images((resnet18.sample_photographs() * batch)[:batch])]


def onnx_runtime(model: onnx.ModelProto) -> Callable[..., np.ndarray]:
    """It gives the first output."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if hasattr(os, "sched_getaffinity"):
        # Its default counts the machine's cores, and is slow when this process may use fewer.
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [described.name for described in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]
