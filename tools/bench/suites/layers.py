"""Compound ops, which have no kernels of their own, against PyTorch's kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import megaops
from megaops import ops
from tools.bench.suites import Call, Case

ENGINES = ("torch", "megaops2")
_IMAGES, _STATE = (8, 32, 64, 64), 128


def _case(ours: Callable[..., Any], theirs: Callable[..., Any], *shapes: tuple[int, ...]) -> Case:
    """`theirs` takes the torch module first."""

    def prepare(engine: str) -> Call:
        rng = np.random.default_rng(0)
        arrays = [rng.uniform(-0.2, 0.2, shape).astype("float32") for shape in shapes]
        if engine != "torch":
            return functools.partial(megaops.to_static(ours), *arrays)
        import torch

        return functools.partial(theirs, torch, *map(torch.from_numpy, arrays))

    return Case(prepare, lambda result: np.testing.assert_allclose(result, _expected(prepare), 0, 1e-4))


@functools.cache
def _expected(prepare: Callable[[str], Call]) -> np.ndarray:
    return np.asarray(prepare("torch")())


def _lstm(x: Any, state: Any, weights: Any) -> Any:
    return ops.LSTM(hidden_size=_STATE, bias=False)(x, state, state, weights.reshape(4 * _STATE, -1))[0]


def _torch_lstm(torch: Any, x: Any, state: Any, weights: Any) -> Any:
    return torch.lstm(x, (state, state), [*weights], False, 1, 0.0, False, False, False)[0]


CASES = {
    "group_norm": _case(
        lambda x, w, b: ops.GroupNorm(group=8)(x, w, b)[0],
        lambda torch, x, w, b: torch.group_norm(x, 8, w, b),
        *(_IMAGES, (32,), (32,)),
    ),
    "local_response": _case(
        lambda x: ops.LRN(5, 2.0, 0.1)(x),
        lambda torch, x: torch.nn.functional.local_response_norm(x, 5, 0.5, 0.75, 2.0),
        _IMAGES,
    ),
    "resize": _case(
        lambda x: ops.Resize("LINEAR", "NCHW")(x, (128, 128)),
        lambda torch, x: torch.nn.functional.interpolate(x, (128, 128), mode="bilinear"),
        _IMAGES,
    ),
    "remap": _case(
        lambda x, grid: ops.Remap(format="NCHW")(x, (grid * 5 + 1) * 31.5),
        lambda torch, x, grid: torch.nn.functional.grid_sample(x, grid * 5, "bilinear", "border", True),
        *(_IMAGES, (8, 64, 64, 2)),
    ),
    "pixel_shuffle": _case(
        lambda x: ops.PixelShuffle(2)(x), lambda torch, x: torch.pixel_shuffle(x, 2), _IMAGES
    ),
    "windows": _case(
        lambda x: ops.Images2Neibs()(x),
        lambda torch, x: x.unfold(2, 3, 1).unfold(3, 3, 1).contiguous(),
        _IMAGES,
    ),
    "convolution_3d": _case(
        lambda x, w: ops.Convolution3D(pad_d=1, pad_h=1, pad_w=1)(x, w),
        lambda torch, x, w: torch.conv3d(x, w, padding=1),
        *((2, 32, 16, 28, 28), (64, 32, 3, 3, 3)),
    ),
    "lstm": _case(_lstm, _torch_lstm, (100, 16, _STATE), (1, 16, _STATE), (2, 4 * _STATE, _STATE)),
}
