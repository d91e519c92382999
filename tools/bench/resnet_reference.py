"""ResNet-18 in torch.nn.functional, to check and to race the example against.

`python -m tools.bench.resnet_reference` has PyTorch export it to ONNX, with its weights as further inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

EXPORTED = Path(__file__).with_name("resnet18.onnx")


def _logits(tensors: Mapping[str, Any], images: Any) -> Any:
    from torch.nn import functional

    def convolve_and_norm(x: Any, convolution: str, norm: str, stride: int, padding: int) -> Any:
        x = functional.conv2d(x, tensors[f"{convolution}.weight"], None, stride, padding)
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(tensors[f"{norm}.{name}"] for name in names))

    def block(x: Any, name: str, stride: int) -> Any:
        y = functional.relu_(convolve_and_norm(x, f"{name}.conv1", f"{name}.bn1", stride, 1))
        y = convolve_and_norm(y, f"{name}.conv2", f"{name}.bn2", 1, 1)
        if stride > 1:
            x = convolve_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride, 0)
        return functional.relu_(y.add_(x))

    x = functional.relu_(convolve_and_norm(images, "conv1", "bn1", 2, 3))
    x = functional.max_pool2d(x, 3, 2, 1)
    for layer, stride in enumerate((1, 2, 2, 2), 1):
        x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
    features = functional.adaptive_avg_pool2d(x, 1).flatten(1)
    return functional.linear(features, tensors["fc.weight"], tensors["fc.bias"])


def torch_classifier(weights: Mapping[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    import torch

    tensors = {name: torch.tensor(array) for name, array in weights.items()}

    def classify(images: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return _logits(tensors, torch.from_numpy(images)).numpy()

    return classify


def export(weights: Mapping[str, np.ndarray]) -> None:
    import torch

    names = [name for name, array in weights.items() if array.ndim]

    class Classifier(torch.nn.Module):
        def forward(self, images: Any, *tensors: Any) -> Any:
            return _logits(dict(zip(names, tensors, strict=True)), images)

    inputs = torch.zeros(1, 3, 224, 224), *(torch.tensor(weights[name]) for name in names)
    torch.onnx.export(
        Classifier(),
        inputs,
        EXPORTED,
        input_names=["images", *names],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
    )


if __name__ == "__main__":
    from examples.resnet18 import load_weights

    export(load_weights())
