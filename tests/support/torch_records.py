"""Inputs, and what PyTorch gave for them, so that the tests need no PyTorch.

With the `bench` extra installed, `python -m tests.support.torch_records` records them again.
"""

import json

import numpy as np

from megaops import ops
from tests.support import DATA
from tests.support.image_references import pairs

RECORDS = DATA / "torch_records.json"
BATCHES = (1, 3, 16)


def digest(arrays):
    """Sums of each array under random signs. An error in any one element shows in each, undiminished."""
    signs = np.random.RandomState(0)
    return [(signs.choice([-1.0, 1.0], (3, np.size(x))) @ np.ravel(x)).tolist() for x in arrays]


def recorded(name):
    return json.loads(RECORDS.read_text())[name]


def poolings(mode):
    """An op, its input and its result's gradient, both as NCHW. RandomState's numbers never change."""
    rng = np.random.RandomState(0)
    for _ in range(24):
        window, stride = rng.randint(1, [[7], [4]], (2, 2))
        pad, layout = rng.randint(0, window // 2 + 1), str(rng.choice(["NCHW", "NHWC"]))
        op = ops.Pooling(mode, format=layout, **pairs(window=window, stride=stride, pad=pad))
        leading, size = rng.choice([1, 3, 17], 2), window + rng.randint(0, 25, 2)
        pooled = (size + 2 * pad - window) // stride + 1
        yield op, rng.normal(size=(*leading, *size)), rng.normal(size=(*leading, *pooled))


def training_inputs(batch):
    rng = np.random.RandomState(batch)
    shapes = (batch, 3, 36, 30), (32, 3, 5, 5), (1, 32, 1, 1), (32, 1, 1, 3, 3), (32, 32, 3, 3)
    return [rng.normal(size=shape) for shape in shapes]


def record():
    import torch
    from torch.nn import functional

    def pool(op, x, dy):
        x = torch.tensor(x, requires_grad=True)
        how = [[getattr(op, f"{name}_{side}") for side in "hw"] for name in ("window", "stride", "pad")]
        if op.mode == "MAX":
            y = functional.max_pool2d(x, *how)
        else:
            y = functional.avg_pool2d(x, *how, False, op.mode == "AVERAGE")
        y.backward(torch.tensor(dy))
        return digest([y.detach().numpy(), x.grad.numpy()])

    def train(batch):
        tensors = [torch.tensor(array, requires_grad=True) for array in training_inputs(batch)]
        x, first, scale, depthwise, last = tensors
        x = functional.conv2d(x, first, padding=2)
        x = functional.batch_norm(x, None, None, scale.flatten(), -scale.flatten(), training=True)
        x = functional.max_pool2d(x.tanh(), 3, 2, 1)
        y = functional.conv2d(x, depthwise[:, 0], padding=1, groups=32)
        y = (functional.conv2d(y, last, padding=1) + x).relu()
        loss = functional.adaptive_avg_pool2d(y, (2, 3)).square().mean()
        return digest([found.detach().numpy() for found in (loss, *torch.autograd.grad(loss, tensors))])

    records = {"torch": torch.__version__}
    records |= {mode: [pool(*case) for case in poolings(mode)] for mode in ops.Pooling.Mode.__members__}
    records |= {f"batch of {batch}": train(batch) for batch in BATCHES}
    RECORDS.write_text(json.dumps(records) + "\n")


if __name__ == "__main__":
    record()
