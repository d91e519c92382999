"""Classifies photographs with ResNet-18, built as one subgraph, on the weights of timm/resnet18.a1_in1k.

    python examples/resnet18.py [PHOTOGRAPH ...]

It needs the `examples` extra, and downloads 47 MB of weights on first use. By default it looks at the two
photographs that come with scikit-learn, both under CC BY 2.0 (https://creativecommons.org/licenses/by/2.0/):
china.jpg, https://www.flickr.com/photos/danielbuechele/6061409035/, and flower.jpg,
https://www.flickr.com/photos/vultilion/6056698931/. scikit-learn credits them to danielbuechele.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

from megaops import ops

MODEL = "timm/resnet18.a1_in1k"
# timm's configuration has no names for the ImageNet classes, so they come from another model's.
LABELS_FROM = "microsoft/resnet-50"
SIZE, CROP = 224, 0.95
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)

Weights = Mapping[str, np.ndarray]


def load_weights() -> Weights:
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def load_labels() -> list[str]:
    names = json.loads(Path(hf_hub_download(LABELS_FROM, "config.json")).read_text())["id2label"]
    return [names[str(number)] for number in range(len(names))]


def sample_photographs() -> list[Path]:
    folder = resources.files("sklearn.datasets.images")
    return [Path(str(folder / name)) for name in ("china.jpg", "flower.jpg")]


def load_images(paths: Sequence[Path]) -> np.ndarray:
    """The middle of each photograph, scaled and normalised, with shape (batch, 3, 224, 224)."""
    crops = []
    for path in paths:
        with Image.open(path) as photograph:
            upright = ImageOps.exif_transpose(photograph).convert("RGB")
        crops.append(ImageOps.fit(upright, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2))
    pixels = (np.array(crops, np.float32) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))


class _Network:
    """Adds the model's layers to a builder."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.builder = ops.SubgraphBuilder("resnet18")

    def apply(self, op: ops.OpDef, *inputs: int) -> int:
        """The op's last output, which for BatchNorm is the result."""
        return self.builder.apply(op, inputs)[-1]

    def convolve_and_norm(self, x: int, convolution: str, norm: str, stride: int = 1) -> int:
        weight = self.weights[f"{convolution}.weight"]
        pad = weight.shape[-1] // 2
        op = ops.Convolution(pad_h=pad, pad_w=pad, stride_h=stride, stride_w=stride, scope=convolution)
        x = self.apply(op, x, self.builder.apply_const(weight))
        parameters = [
            self.builder.apply_const(self.weights[f"{norm}.{name}"].reshape(1, -1, 1, 1))
            for name in ("weight", "bias", "running_mean", "running_var")
        ]
        return self.apply(ops.BatchNorm("DIM_1C11", "INFERENCE", epsilon=1e-5, scope=norm), x, *parameters)

    def stem(self, x: int) -> int:
        x = self.apply(ops.Elemwise("relu"), self.convolve_and_norm(x, "conv1", "bn1", stride=2))
        return self.apply(ops.Pooling("max", pad_h=1, pad_w=1, window_h=3, window_w=3), x)

    def block(self, x: int, name: str) -> int:
        shrinks = f"{name}.downsample.0.weight" in self.weights
        y = self.convolve_and_norm(x, f"{name}.conv1", f"{name}.bn1", stride=2 if shrinks else 1)
        if shrinks:
            x = self.convolve_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride=2)
        y = self.convolve_and_norm(self.apply(ops.Elemwise("relu"), y), f"{name}.conv2", f"{name}.bn2")
        return self.apply(ops.Elemwise("fuse_add_relu"), y, x)

    def head(self, x: int) -> int:
        features = self.apply(
            ops.RemoveAxis([3, 2]), self.apply(ops.AdaptivePooling("average", shape=[1, 1]), x)
        )
        weight, bias = (self.builder.apply_const(self.weights[f"fc.{name}"]) for name in ("weight", "bias"))
        return self.apply(
            ops.Elemwise("add"), self.apply(ops.MatrixMul(transposeB=True), features, weight), bias
        )


def build_classifier(weights: Weights, gopt_level: int = 2) -> ops.CompiledOp:
    """An op from the result of `load_images` to 1000 logits for each image."""
    network = _Network(weights)
    x = network.stem(network.builder.input())
    for layer in (1, 2, 3, 4):
        x = network.block(network.block(x, f"layer{layer}.0"), f"layer{layer}.1")
    network.builder.outputs([network.head(x)])
    return network.builder.compile(gopt_level)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description="Names the three likeliest ImageNet classes of each photograph."
    )
    parser.add_argument("photographs", nargs="*", type=Path)
    paths = parser.parse_args(argv).photographs or sample_photographs()
    try:
        images = load_images(paths)
    except OSError as error:
        parser.error(str(error))
    logits, labels = build_classifier(load_weights())(images), load_labels()
    for path, chances in zip(paths, ops.Softmax()(logits), strict=True):
        print(path.name)
        for number in np.argsort(-chances)[:3]:
            print(f"{chances[number]:7.1%}  {labels[number]}")


if __name__ == "__main__":
    main()
