"""Further programs of the same three kinds, which show whether the speed comes from general mechanisms."""

from __future__ import annotations

from typing import Any

from tools.bench.engines import case_for
from tools.bench.workloads import F32, F64, Workload, gelu, normalize, softmax

ENGINES = ("numpy", "jax", "torch", "inductor", "megaops2", "megaops3")


def kalman_gain(xp: Any, p: Any, h: Any, x: Any, z: Any) -> Any:
    cross = p @ (p @ h)
    return x + cross * xp.sum(z - h @ x) / (xp.sum(cross * cross) + 1.0)


def logistic_loss(xp: Any, w: Any, x: Any, y: Any) -> Any:
    return xp.mean(xp.log1p(xp.exp(-y * (x @ w)))) + 0.01 * xp.sum(w * w)


def springs(xp: Any, position: Any) -> Any:
    bond = position[1:] - position[:-1]
    return xp.sum((xp.sqrt(xp.sum(bond * bond, axis=1)) - 1.0) ** 2)


def cross_entropy(xp: Any, logits: Any, target: Any) -> Any:
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    return -xp.mean(
        xp.sum(target * (shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))), axis=1)
    )


def standardize(xp: Any, x: Any) -> Any:
    return normalize(xp, x, 1.0, 0.0, axis=0)


def nearest(xp: Any, points: Any, centres: Any) -> Any:
    return xp.min(xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=2), axis=1)


def total_variation(xp: Any, u: Any) -> Any:
    down, right = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return xp.sum(xp.sqrt(down * down + right * right + 1e-2))


def symmetrize(xp: Any, a: Any, b: Any) -> Any:
    return xp.where(a > 0, 0.5 * (a + b.T), b)


def laplacian_3d(xp: Any, u: Any) -> Any:
    inner = slice(1, -1)
    sides = u[2:, inner, inner] + u[:-2, inner, inner] + u[inner, 2:, inner] + u[inner, :-2, inner]
    return sides + u[inner, inner, 2:] + u[inner, inner, :-2] - 6 * u[inner, inner, inner]


def swish_rms(xp: Any, x: Any, gate: Any, weight: Any) -> Any:
    y = x * gate / (1 + xp.exp(-gate))
    return y / xp.sqrt(xp.mean(y * y, axis=-1, keepdims=True) + 1e-6) * weight


def attention(xp: Any, q: Any, k: Any, v: Any) -> Any:
    return softmax(xp, q @ xp.swapaxes(k, 1, 2) * 0.125) @ v


def recurrent(xp: Any, h: Any, w: Any, bias: Any) -> Any:
    for _ in range(8):
        h = xp.tanh(0.05 * (h @ w) + bias)
    return h


def autoencoder_loss(xp: Any, x: Any, encode: Any, decode: Any) -> Any:
    return xp.mean((0.05 * (gelu(xp, 0.05 * (x @ encode)) @ decode) - x) ** 2)


_WORKLOADS = {
    "kalman_gain": Workload(kalman_gain, ((6, 6), (6,), (6,), (1,)), F64, "small"),
    "logistic_grad": Workload(logistic_loss, ((8,), (100, 8), (100,)), F64, "small", (0,), 1),
    "springs_grad": Workload(springs, ((20, 3),), F64, "small", (0,)),
    "cross_entropy_grad": Workload(cross_entropy, ((2048, 1000),) * 2, F32, "fused", (0,)),
    "standardize": Workload(standardize, ((50_000, 64),), F32, "fused"),
    "nearest": Workload(nearest, ((20_000, 8), (32, 8)), F32, "fused"),
    "total_variation_grad": Workload(total_variation, ((1500, 1400),), F32, "fused", (0,)),
    "symmetrize": Workload(symmetrize, ((1500, 1500),) * 2, F32, "fused"),
    "laplacian_3d": Workload(laplacian_3d, ((128, 130, 132),), F64, "fused"),
    "swish_rms": Workload(swish_rms, ((2048, 1024), (2048, 1024), (1024,)), F32, "fused"),
    "attention": Workload(attention, ((16, 256, 64),) * 3, F32, "matmul"),
    "recurrent": Workload(recurrent, ((32, 512), (512, 512), (512,)), F32, "matmul"),
    "autoencoder_grad": Workload(
        autoencoder_loss, ((1000, 256), (256, 64), (64, 256)), F64, "matmul", (1, 2)
    ),
}
CASES = {name: case_for(workload) for name, workload in _WORKLOADS.items()}
