"""Programs from other fields, to check that the gains on loop_workloads.py are general."""

import math
from typing import Any

import numpy as np

from tools.bench.loop_workloads import Loop


def common_subsequence(a: Any, b: Any) -> Any:
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


def knapsack(weights: Any, values: Any, capacity: Any) -> Any:
    best = np.zeros(capacity + 1)
    for k in range(len(weights)):
        for room in range(capacity, weights[k] - 1, -1):
            best[room] = max(best[room], best[room - weights[k]] + values[k])
    return best[-1]


def relax_by_elements(u: Any, sweeps: Any) -> Any:
    now, after = u.copy(), u.copy()
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                after[i, j] = 0.25 * (now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1])
        now, after = after, now
    return now


def pair_histogram(points: Any, width: Any) -> Any:
    counts = np.zeros(64, np.int64)
    for i in range(len(points)):
        for j in range(i):
            dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            slot = int(math.sqrt(dx * dx + dy * dy) / width)
            if slot < len(counts):
                counts[slot] += 1
    return counts


def checksum(data: Any) -> Any:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ (0xEDB88320 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def gravity(x: Any, y: Any, mass: Any) -> Any:
    pull = np.zeros((len(x), 2))
    for i in range(len(x)):
        ax = ay = 0.0
        for j in range(len(x)):
            dx, dy = x[j] - x[i], y[j] - y[i]
            strength = mass[j] * (dx * dx + dy * dy + 1e-3) ** -1.5
            ax += dx * strength
            ay += dy * strength
        pull[i, 0], pull[i, 1] = ax, ay
    return pull


def sparse_sweep(starts: Any, columns: Any, values: Any, b: Any) -> Any:
    x = np.zeros_like(b)
    for _ in range(4):
        for row in range(len(b)):
            rest = b[row]
            for k in range(starts[row], starts[row + 1]):
                rest -= values[k] * x[columns[k]]
            x[row] = rest / 40
    return x


def orthogonalise(a: Any) -> Any:
    q = a.copy()
    for k in range(len(q)):
        q[k] /= np.sqrt(q[k] @ q[k])
        for j in range(k + 1, len(q)):
            q[j] -= (q[k] @ q[j]) * q[k]
    return q


def likeliest_path(moves: Any, scores: Any) -> Any:
    best = scores[0].copy()
    for t in range(1, len(scores)):
        after = np.empty_like(best)
        for state in range(len(best)):
            after[state] = np.max(best + moves[state]) + scores[t, state]
        best = after
    return best.max()


def levinson(r: Any) -> Any:
    y, error = np.zeros(len(r) - 1), r[0]
    for k in range(len(y)):
        reflection = -(r[k + 1] + np.sum(r[k:0:-1] * y[:k])) / error
        y[:k] = y[:k] + reflection * y[:k][::-1]
        y[k] = reflection
        error *= 1 - reflection * reflection
    return y


def pendulums(angle: Any, steps: Any) -> Any:
    angle, speed = angle.copy(), np.zeros_like(angle)
    for _ in range(steps):
        speed = speed - 0.01 * (np.sin(angle) + 0.1 * (angle - angle[::-1]))
        angle = angle + 0.01 * speed
    return angle


def shortest_paths(distance: Any) -> Any:
    d = distance.copy()
    for k in range(len(d)):
        d = np.minimum(d, d[:, k : k + 1] + d[k : k + 1, :])
    return d


def heat_in_a_cube(u: Any, steps: Any) -> Any:
    u = u.copy()
    for _ in range(steps):
        sides = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        u[1:-1, 1:-1, 1:-1] = 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * (
            sides + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        )
    return u


def reflections(a: Any) -> Any:
    r = a.copy()
    for k in range(r.shape[1] - 1):
        v = r[k:, k].copy()
        v[0] += np.sign(v[0]) * np.sqrt(v @ v)
        r[k:, k:] -= np.outer(v, (2 / (v @ v)) * (v @ r[k:, k:]))
    return r


def volatility(p: Any, returns: Any) -> Any:
    variance, total = 1.0, 0.0
    for r in returns:
        total += np.log(variance) + r * r / variance
        variance = p[0] + p[1] * r * r + p[2] * variance
    return total / len(returns)


def volatility_scanned(xp: Any, lax: Any, p: Any, returns: Any) -> Any:
    def step(variance: Any, r: Any) -> Any:
        return p[0] + p[1] * r * r + p[2] * variance, xp.log(variance) + r * r / variance

    return lax.scan(step, xp.array(1.0), returns)[1].mean()


def rod_misfit(conduction: Any, start: Any, observed: Any) -> Any:
    u, total = start.copy(), 0.0
    for seen in observed:
        flow = conduction * (u[1:] - u[:-1])
        u[1:-1] += flow[1:] - flow[:-1]
        total += (u[100] - seen) ** 2
    return total


def rod_misfit_scanned(xp: Any, lax: Any, conduction: Any, start: Any, observed: Any) -> Any:
    def step(u: Any, seen: Any) -> Any:
        flow = conduction * (u[1:] - u[:-1])
        u = u.at[1:-1].add(flow[1:] - flow[:-1])
        return u, (u[100] - seen) ** 2

    return lax.scan(step, start, observed)[1].sum()


def _sparse(g: Any) -> Any:
    starts = np.concatenate([[0], np.cumsum(g.integers(0, 24, 10_000))])
    return starts, g.integers(0, 10_000, starts[-1]), g.normal(size=starts[-1]), g.normal(size=10_000)


def _rod(g: Any) -> Any:
    return g.uniform(0.1, 0.4, 499), g.normal(size=500), g.normal(size=2000)


LOOPS = {
    "common_subsequence": Loop(common_subsequence, lambda g: tuple(g.integers(0, 4, (2, 600))), "scalar"),
    "knapsack": Loop(knapsack, lambda g: (g.integers(1, 200, 100), g.random(100), 4000), "scalar"),
    "relax_by_elements": Loop(relax_by_elements, lambda g: (g.random((150, 150)), 40), "scalar"),
    "pair_histogram": Loop(pair_histogram, lambda g: (g.random((800, 2)), 0.02), "scalar"),
    "checksum": Loop(checksum, lambda g: (g.integers(0, 256, 100_000, np.uint8),), "scalar"),
    "gravity": Loop(gravity, lambda g: tuple(g.random((3, 500))), "scalar"),
    "sparse_sweep": Loop(sparse_sweep, _sparse, "scalar"),
    "orthogonalise": Loop(orthogonalise, lambda g: (g.normal(size=(120, 150)),), "small"),
    "likeliest_path": Loop(
        likeliest_path, lambda g: (g.normal(size=(24, 24)), g.normal(size=(1000, 24))), "small"
    ),
    "levinson": Loop(levinson, lambda g: (0.9 ** np.arange(1000) + 0.1 * np.cos(np.arange(1000)),), "small"),
    "pendulums": Loop(pendulums, lambda g: (g.normal(size=6), 20_000), "small"),
    "shortest_paths": Loop(shortest_paths, lambda g: (g.random((300, 300)),), "array"),
    "heat_in_a_cube": Loop(heat_in_a_cube, lambda g: (g.random((50, 50, 50)), 50), "array"),
    "reflections": Loop(reflections, lambda g: (g.normal(size=(300, 250)),), "array"),
    "volatility_grad": Loop(
        volatility,
        lambda g: (np.array([0.1, 0.1, 0.8]), g.normal(size=50_000)),
        "gradient",
        (0,),
        volatility_scanned,
    ),
    "rod_grad": Loop(rod_misfit, _rod, "gradient", (0,), rod_misfit_scanned),
}
