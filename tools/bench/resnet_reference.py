"""ResNet-18 in torch.nn.functional, to check and to race the example against."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def torch_classifier(weights: Mapping[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    import torch
    from torch.nn import functional

    tensors = {name: torch.tensor(array) for name, array in weights.items()}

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

    def classify(images: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            x = functional.relu_(convolve_and_norm(torch.from_numpy(images), "conv1", "bn1", 2, 3))
            x = functional.max_pool2d(x, 3, 2, 1)
            for layer, stride in enumerate((1, 2, 2, 2), 1):
                x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
            features = functional.adaptive_avg_pool2d(x, 1).flatten(1)
            return functional.linear(features, tensors["fc.weight"], tensors["fc.bias"]).numpy()

    return classify
