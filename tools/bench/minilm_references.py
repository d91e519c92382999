"""all-MiniLM-L6-v2 without megaops: in plain NumPy, and as exported to ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tools.bench.onnx_models import load_minilm, onnx_runtime

# From token ids and their mask to a unit vector for each sentence.
Encoder = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _pool(states: np.ndarray, mask: np.ndarray) -> np.ndarray:
    weights = mask[:, :, None].astype(np.float32)
    mean = (states * weights).sum(axis=1) / weights.sum(axis=1)
    return mean / np.linalg.norm(mean, axis=1, keepdims=True)


def _gelu(x: np.ndarray) -> np.ndarray:
    # NumPy has no erf. This is Abramowitz and Stegun's 7.1.26, good to 1.5e-7.
    size = np.abs(x)
    t = 1 / (1 + 0.3275911 * 0.5**0.5 * size)
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.maximum(x, 0) - 0.5 * size * series * np.exp(-0.5 * x * x)


def numpy_encoder(config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> Encoder:
    heads, width = config["num_attention_heads"], config["hidden_size"]
    # Laid out for the product beforehand, as in the subgraph.
    matrices = {name: w.T.copy() for name, w in weights.items() if name.startswith("encoder") and w.ndim == 2}

    def linear(x: np.ndarray, name: str) -> np.ndarray:
        return x @ matrices[f"{name}.weight"] + weights[f"{name}.bias"]

    def layer_norm(x: np.ndarray, name: str) -> np.ndarray:
        x = x - x.mean(axis=-1, keepdims=True)
        x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + config["layer_norm_eps"])
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def encode(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        batch, length = ids.shape
        penalty = np.where(mask, np.float32(0), np.float32(-np.inf))[:, None, None, :]
        x = weights["embeddings.word_embeddings.weight"][ids]
        x += weights["embeddings.position_embeddings.weight"][:length]
        x += weights["embeddings.token_type_embeddings.weight"][0]
        x = layer_norm(x, "embeddings.LayerNorm").reshape(-1, width)
        for index in range(config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            q, k, v = (
                linear(x, f"{layer}.attention.self.{name}").reshape(batch, length, heads, -1).swapaxes(1, 2)
                for name in ("query", "key", "value")
            )
            scores = q @ k.swapaxes(2, 3) * (width // heads) ** -0.5 + penalty
            scores = np.exp(scores - scores.max(axis=-1, keepdims=True))
            scores /= scores.sum(axis=-1, keepdims=True)
            mixed = (scores @ v).swapaxes(1, 2).reshape(-1, width)
            x = x + linear(mixed, f"{layer}.attention.output.dense")
            x = layer_norm(x, f"{layer}.attention.output.LayerNorm")
            x = x + linear(_gelu(linear(x, f"{layer}.intermediate.dense")), f"{layer}.output.dense")
            x = layer_norm(x, f"{layer}.output.LayerNorm")
        return _pool(x.reshape(batch, length, width), mask)

    return encode


def onnx_encoder() -> Encoder:
    run = onnx_runtime(load_minilm())
    return lambda ids, mask: _pool(run(ids, mask, np.zeros_like(ids)), mask)
