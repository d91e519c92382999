"""Programs of the same three kinds, from other fields. They are a check on tuning, and not its aim."""

from __future__ import annotations

from typing import Any

from tools.bench.engines import case_for
from tools.bench.workloads import F32, F64, Workload, softmax

ENGINES = ("numpy", "jax", "torch", "inductor", "megaops2", "megaops3")


def lorenz_step(xp: Any, x: Any, y: Any, z: Any) -> Any:
    return x + 0.1 * (y - x), y + 0.01 * (x * (28 - z) - y), z + 0.01 * (x * y - 8 / 3 * z)


def negative_sharpe(xp: Any, logits: Any, returns: Any) -> Any:
    earned = returns @ softmax(xp, logits)
    return -xp.mean(earned) / xp.sqrt(xp.mean((earned - xp.mean(earned)) ** 2))


def decay_misfit(xp: Any, weights: Any, rates: Any, times: Any, seen: Any) -> Any:
    return xp.sum((xp.exp(times[:, None] * rates) @ weights - seen) ** 2)


def kernel_density(xp: Any, grid: Any, samples: Any) -> Any:
    return xp.mean(xp.exp(-50 * (grid[:, None] - samples) ** 2), axis=1)


def sobel(xp: Any, image: Any) -> Any:
    down, across = image[2:] - image[:-2], image[:, 2:] - image[:, :-2]
    vertical = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    horizontal = across[:-2] + 2 * across[1:-1] + across[2:]
    return xp.sqrt(vertical * vertical + horizontal * horizontal)


def lstm_gates(xp: Any, gates: Any, cell: Any) -> Any:
    enter, forget, leave = (1 / (1 + xp.exp(-gates[:, k])) for k in range(3))
    cell = forget * cell + enter * xp.tanh(gates[:, 3])
    return leave * xp.tanh(cell), cell


def cosine_similarity(xp: Any, a: Any, b: Any) -> Any:
    return xp.sum(a * b, axis=1) / xp.sqrt(xp.sum(a * a, axis=1) * xp.sum(b * b, axis=1))


def huber_loss(xp: Any, scale: Any, x: Any, target: Any) -> Any:
    error = xp.abs(x * scale - target)
    return xp.mean(xp.where(error < 0.5, error * error, error - 0.25))


def lennard_jones(xp: Any, a: Any, b: Any) -> Any:
    inverse = 1 / (xp.sum((a[:, None] - b) ** 2, axis=2) + 0.5)
    sixth = inverse * inverse * inverse
    return xp.mean(sixth * sixth - sixth)


def gated_unit(xp: Any, x: Any, gate: Any, up: Any, down: Any) -> Any:
    opened = 0.05 * (x @ gate)
    return (opened / (1 + xp.exp(-opened)) * (0.05 * (x @ up))) @ down


def factorisation_loss(xp: Any, users: Any, items: Any, ratings: Any) -> Any:
    return xp.mean(xp.where(ratings > 0, users @ items.T - ratings, 0.0) ** 2)


def soft_assignment(xp: Any, points: Any, centres: Any) -> Any:
    shares = softmax(xp, 2 * (points @ centres.T) - xp.sum(centres * centres, axis=1))
    return shares.T @ points / xp.sum(shares, axis=0)[:, None]


_WORKLOADS = {
    "lorenz_step": Workload(lorenz_step, ((24,),) * 3, F64, "small"),
    "sharpe_grad": Workload(negative_sharpe, ((10,), (60, 10)), F64, "small", (0,)),
    "decay_grad": Workload(decay_misfit, ((3,), (3,), (50,), (50,)), F64, "small", (0, 1), 2),
    "kernel_density": Workload(kernel_density, ((1000,), (4000,)), F64, "fused"),
    "sobel": Workload(sobel, ((1800, 2000),), F32, "fused"),
    "lstm_gates": Workload(lstm_gates, ((1024, 4, 512), (1024, 512)), F32, "fused"),
    "cosine_similarity": Workload(cosine_similarity, ((10_000, 300),) * 2, F32, "fused"),
    "huber_grad": Workload(huber_loss, ((500,), (4000, 500), (4000, 500)), F32, "fused", (0, 1), 1),
    "lennard_jones_grad": Workload(lennard_jones, ((900, 3), (1000, 3)), F64, "fused", (0,)),
    "gated_unit": Workload(gated_unit, ((256, 320), (320, 864), (320, 864), (864, 320)), F32, "matmul"),
    "factorisation_grad": Workload(
        factorisation_loss, ((1200, 32), (900, 32), (1200, 900)), F32, "matmul", (0, 1)
    ),
    "soft_assignment": Workload(soft_assignment, ((20_000, 48), (64, 48)), F32, "matmul"),
}
CASES = {name: case_for(workload) for name, workload in _WORKLOADS.items()}
