"""Ranks sentences by similarity with all-MiniLM-L6-v2, a six-layer BERT, built as one subgraph.

    python examples/minilm.py "How do I bake bread?" "Knead the dough." "The train is late."

The graph reads the batch size and length from its input, so one compiled op serves them all.
It needs the `examples` extra, and downloads 90 MB of weights on first use.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer, Truncation

from megaops import ops

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256
QUERY = "How do I bake bread?"
SENTENCES = (
    "The train to Oslo leaves at nine.",
    "Knead the dough, let it rise, and put the loaf in a hot oven.",
    "A compiler turns source code into machine code.",
    "She made a chocolate cake for the party.",
)

Weights = Mapping[str, np.ndarray]


def load_model() -> tuple[dict[str, Any], Weights]:
    """The model's configuration and weights."""
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    return config, load_file(hf_hub_download(MODEL, "model.safetensors"))


def load_tokenizer() -> Any:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    # The file pads every sentence to 128 tokens; `tokenize` pads only to the longest.
    tokenizer.padding = None
    tokenizer.truncation = Truncation(max_length=MAX_TOKENS)
    return tokenizer.compile()


def tokenize(tokenizer: Any, sentences: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Token ids and a mask that is 0 at padding, both of shape (batch, length)."""
    rows = [tokenizer.encode(sentence).ids for sentence in sentences]
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for i, row in enumerate(rows):
        ids[i, : len(row)] = row
        mask[i, : len(row)] = 1
    return ids, mask


class _Encoder:
    """Adds the model's layers to a builder. Between them, states have shape (batch * length, width)."""

    def __init__(self, config: Mapping[str, Any], weights: Weights) -> None:
        self.config, self.weights = config, weights
        self.width = config["hidden_size"]
        self.builder = ops.SubgraphBuilder("minilm")
        self.const = self.builder.apply_const
        self.ids, mask = self.builder.input(), self.builder.input()
        self.scope = "mask"
        self.mask = self.apply(ops.TypeCvt("float32"), mask)
        # Added to attention scores: 0 at tokens, and at padding low enough for a weight of exactly 0.
        penalty = self.elemwise("mul", self.elemwise("sub", self.mask, self.const(1)), self.const(1e30))
        self.penalty = self.apply(ops.AddAxis([1, 2]), penalty)

    def apply_all(self, op: ops.OpDef, *inputs: int) -> list[int]:
        op.scope = self.scope
        return self.builder.apply(op, inputs)

    def apply(self, op: ops.OpDef, *inputs: int) -> int:
        return self.apply_all(op, *inputs)[0]

    def elemwise(self, mode: str, *inputs: int) -> int:
        return self.apply(ops.Elemwise(mode), *inputs)

    def flatten(self, x: int) -> int:
        return self.apply(ops.Reshape(shape=[-1, self.width]), x)

    def unflatten(self, x: int, *last: int) -> int:
        """`x` with shape (batch, length, *last)."""
        first = self.apply(ops.GetVarShape(), self.ids)
        return self.apply(ops.Reshape(), x, self.apply(ops.Concat(0), first, self.const(last, "int32")))

    def linear(self, x: int, *names: str) -> int:
        """The named layers' results side by side, from one product."""
        weight = np.concatenate([self.weights[f"{self.scope}.{name}.weight"] for name in names])
        bias = np.concatenate([self.weights[f"{self.scope}.{name}.bias"] for name in names])
        return self.elemwise("add", self.apply(ops.MatrixMul(), x, self.const(weight.T)), self.const(bias))

    def layer_norm(self, x: int, name: str) -> int:
        op = ops.LayerNorm(eps=self.config["layer_norm_eps"], normalized_size=self.width)
        weight, bias = (self.weights[f"{self.scope}.{name}.{part}"] for part in ("weight", "bias"))
        return self.apply(op, x, self.const(weight), self.const(bias))

    def add_and_norm(self, update: int, x: int) -> int:
        return self.layer_norm(
            self.elemwise("add", self.linear(update, "output.dense"), x), "output.LayerNorm"
        )

    def embeddings(self) -> int:
        self.scope = "embeddings"
        words, positions, types = (
            self.weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        # An item is an axis, then which of begin, end, step and index follow as inputs.
        pick_rows = ops.IndexingMultiAxisVec([(0, False, False, False, True)])
        first_rows = ops.Subtensor([(0, False, True, False, False)])
        length = self.apply(ops.GetVarShape(1), self.ids)
        what = self.apply(pick_rows, self.const(words), self.ids)
        # Every token of a single sentence has type 0.
        where = self.apply(first_rows, self.const(positions + types[0]), length)
        return self.flatten(self.layer_norm(self.elemwise("add", what, where), "LayerNorm"))

    def attention(self, x: int, layer: int) -> int:
        self.scope = f"encoder.layer.{layer}.attention"
        heads = self.config["num_attention_heads"]
        head_width = self.width // heads
        qkv = self.unflatten(self.linear(x, "self.query", "self.key", "self.value"), 3 * heads, head_width)
        q, k, v = self.apply_all(ops.Split(1, 3), self.apply(ops.Dimshuffle([0, 2, 1, 3]), qkv))
        scores = self.apply(ops.BatchedMatrixMul(transposeB=True), q, k)
        scores = self.elemwise(
            "add", self.elemwise("mul", scores, self.const(head_width**-0.5)), self.penalty
        )
        mixed = self.apply(ops.BatchedMatrixMul(), self.apply(ops.Softmax(-1), scores), v)
        return self.add_and_norm(self.flatten(self.apply(ops.Dimshuffle([0, 2, 1, 3]), mixed)), x)

    def feed_forward(self, x: int, layer: int) -> int:
        self.scope = f"encoder.layer.{layer}"
        return self.add_and_norm(self.elemwise("gelu", self.linear(x, "intermediate.dense")), x)

    def pool(self, x: int) -> int:
        """The mean over each sentence's tokens, scaled to unit length."""
        self.scope = "pooling"
        mask = self.apply(ops.AddAxis([2]), self.mask)
        total = ops.Reduce("sum", axis=1, keepdim=False)
        tokens = self.elemwise("mul", self.unflatten(x, self.width), mask)
        mean = self.elemwise("true_div", self.apply(total, tokens), self.apply(total, mask))
        norm = self.apply(ops.Ufunc(np.sqrt), self.apply(ops.Reduce("sum_sqr", axis=1), mean))
        return self.elemwise("true_div", mean, norm)


def build_encoder(config: Mapping[str, Any], weights: Weights, gopt_level: int = 2) -> ops.CompiledOp:
    """An op from the results of `tokenize` to one unit vector for each sentence."""
    encoder = _Encoder(config, weights)
    x = encoder.embeddings()
    for layer in range(config["num_hidden_layers"]):
        x = encoder.feed_forward(encoder.attention(x, layer), layer)
    encoder.builder.outputs([encoder.pool(x)])
    return encoder.builder.compile(gopt_level)


def rank(
    encoder: ops.CompiledOp, tokenizer: Any, query: str, sentences: Sequence[str]
) -> list[tuple[float, str]]:
    """Each sentence with its cosine similarity to `query`, the most similar first."""
    vectors = encoder(*tokenize(tokenizer, [query, *sentences]))
    return sorted(zip((vectors[1:] @ vectors[0]).tolist(), sentences, strict=True), reverse=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Ranks sentences by their similarity to a query.")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    options = parser.parse_args(argv)
    ranking = rank(build_encoder(*load_model()), load_tokenizer(), options.query, options.sentences)
    print(options.query)
    for similarity, sentence in ranking:
        print(f"{similarity:7.3f}  {sentence}")


if __name__ == "__main__":
    main()
