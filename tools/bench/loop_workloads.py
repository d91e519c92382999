"""Programs with loops and branches, written as people write NumPy. megaops gets them unedited.

Numba compiles the same text. Where `wrt` is set, the work is the scalar value with its gradient, and the
peer is `scanned`: the same sums rewritten by hand for `jax.lax.scan`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Loop:
    fn: Callable[..., Any]
    make: Callable[..., Any]  # from a Generator to the arguments
    group: str  # "scalar": element by element; "small": short vectors; "array": whole arrays; "gradient"
    wrt: tuple[int, ...] = ()
    scanned: Callable[..., Any] | None = None  # takes jax.numpy and jax.lax first

    def args(self, seed: int = 0) -> tuple[Any, ...]:
        return self.make(np.random.default_rng(seed))


def reservoir(inflow: Any, capacity: Any) -> Any:
    level, spilled = np.empty_like(inflow), 0
    stored = 0
    for t in range(len(inflow)):
        stored = 0.99 * stored + inflow[t]
        if stored > capacity:
            spilled += stored - capacity
            stored = capacity
        elif stored < 0:
            stored = 0
        level[t] = stored
    return level, spilled


def time_warp(a: Any, b: Any) -> Any:
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


def turns_to_escape(c: Any, limit: Any) -> Any:
    z = 0j
    for turn in range(limit):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag > 4:
            return turn
    return limit


def escape_times(xs: Any, ys: Any, limit: Any) -> Any:
    image = np.zeros((len(ys), len(xs)), np.int64)
    for row, y in enumerate(ys):
        for column, x in enumerate(xs):
            image[row, column] = turns_to_escape(complex(x, y), limit)
    return image


def spin_flips(spins: Any, sites: Any, chances: Any, beta: Any) -> Any:
    n = spins.shape[0]
    for k in range(len(chances)):
        i, j = sites[k, 0], sites[k, 1]
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        change = 2 * spins[i, j] * around
        if change <= 0 or chances[k] < math.exp(-beta * change):
            spins[i, j] *= -1
    return spins.sum()


def sparse_product(starts: Any, columns: Any, values: Any, x: Any) -> Any:
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        part = slice(starts[row], starts[row + 1])
        y[row] = np.sum(values[part] * x[columns[part]])
    return y


def pair_forces(position: Any, reach: Any) -> Any:
    force = np.zeros_like(position)
    for i in range(len(position)):
        for j in range(i):
            d = position[i] - position[j]
            r2 = np.sum(d * d)
            if r2 > reach * reach:
                continue
            push = d * (reach - math.sqrt(r2))
            force[i] += push
            force[j] -= push
    return force


def growth(y: Any, p: Any) -> Any:
    return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


def ode_misfit(p: Any, observed: Any, dt: Any) -> Any:
    y, total = np.array([1.0, 0.5]), 0.0
    for t in range(len(observed)):
        k1 = growth(y, p)
        k2 = growth(y + dt / 2 * k1, p)
        k3 = growth(y + dt / 2 * k2, p)
        k4 = growth(y + dt * k3, p)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        total += np.sum((y - observed[t]) ** 2)
    return total / len(observed)


def ode_misfit_scanned(xp: Any, lax: Any, p: Any, observed: Any, dt: Any) -> Any:
    def f(y: Any) -> Any:
        return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    def step(y: Any, seen: Any) -> Any:
        k1 = f(y)
        k2 = f(y + dt / 2 * k1)
        k3 = f(y + dt / 2 * k2)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + f(y + dt * k3))
        return y, xp.sum((y - seen) ** 2)

    return lax.scan(step, xp.array([1.0, 0.5]), observed)[1].mean()


def filter_likelihood(move: Any, look: Any, noise: Any, readings: Any) -> Any:
    mean, spread, total = np.zeros(4), np.eye(4), 0.0
    for reading in readings:
        mean = move @ mean
        spread = move @ spread @ move.T + np.diag(noise**2)
        miss = reading - look @ mean
        s = look @ spread @ look.T + np.eye(2)
        gain = spread @ look.T @ np.linalg.inv(s)
        total -= 0.5 * (miss @ np.linalg.solve(s, miss) + np.log(np.linalg.det(s)))
        mean = mean + gain @ miss
        spread = spread - gain @ look @ spread
    return total


def filter_likelihood_scanned(xp: Any, lax: Any, move: Any, look: Any, noise: Any, readings: Any) -> Any:
    def step(state: Any, reading: Any) -> Any:
        mean, spread = move @ state[0], move @ state[1] @ move.T + xp.diag(noise**2)
        miss, s = reading - look @ mean, look @ spread @ look.T + xp.eye(2)
        gain = spread @ look.T @ xp.linalg.inv(s)
        term = -0.5 * (miss @ xp.linalg.solve(s, miss) + xp.log(xp.linalg.det(s)))
        return (mean + gain @ miss, spread - gain @ look @ spread), term

    return lax.scan(step, (xp.zeros(4), xp.eye(4)), readings)[1].sum()


def factor_by_rows(a: Any) -> Any:
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - lower[i, :i] @ lower[i, :i])
    return lower


def eliminate(a: Any, b: Any) -> Any:
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            row = a[k].copy()
            a[k] = a[pivot]
            a[pivot] = row
            b[k], b[pivot] = b[pivot], b[k]
        ratio = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(ratio, a[k, k:])
        b[k + 1 :] -= ratio * b[k]
    for k in range(n - 1, -1, -1):
        b[k] = (b[k] - a[k, k + 1 :] @ b[k + 1 :]) / a[k, k]
    return b


def screened_laplacian(u: Any) -> Any:
    out = 4.05 * u
    out[1:] -= u[:-1]
    out[:-1] -= u[1:]
    out[:, 1:] -= u[:, :-1]
    out[:, :-1] -= u[:, 1:]
    return out


def conjugate_gradient(source: Any, tolerance: Any) -> Any:
    x, r, p = np.zeros_like(source), source.copy(), source.copy()
    size = np.sum(r * r)
    while size > tolerance**2:
        q = screened_laplacian(p)
        step = size / np.sum(p * q)
        x += step * p
        r -= step * q
        size, before = np.sum(r * r), size
        p = r + size / before * p
    return x


def wave_misfit(speed: Any, start: Any, observed: Any) -> Any:
    before, now, total = start.copy(), start.copy(), 0.0
    for t in range(len(observed)):
        after = np.zeros_like(now)
        curve = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        after[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + speed**2 * curve
        before, now = now, after
        total += np.sum((now[5] - observed[t]) ** 2)
    return total


def wave_misfit_scanned(xp: Any, lax: Any, speed: Any, start: Any, observed: Any) -> Any:
    def step(state: Any, seen: Any) -> Any:
        before, now = state
        curve = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        after = xp.pad(2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + speed**2 * curve, 1)
        return (now, after), xp.sum((after[5] - seen) ** 2)

    return lax.scan(step, (start, start), observed)[1].sum()


def recurrent_loss(w_in: Any, w_state: Any, inputs: Any) -> Any:
    h, states = np.zeros((inputs.shape[1], len(w_state))), []
    for x in inputs:
        h = np.tanh(x @ w_in + h @ w_state)
        states.append(h)
    return np.mean(np.stack(states) ** 2)


def recurrent_loss_scanned(xp: Any, lax: Any, w_in: Any, w_state: Any, inputs: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        h = xp.tanh(x @ w_in + h @ w_state)
        return h, h

    return xp.mean(lax.scan(step, xp.zeros((inputs.shape[1], len(w_state))), inputs)[1] ** 2)


def _sparse(g: Any) -> Any:
    starts = np.concatenate([[0], np.cumsum(g.integers(0, 24, 20_000))])
    return starts, g.integers(0, 20_000, starts[-1]), g.normal(size=starts[-1]), g.normal(size=20_000)


def _ode(g: Any) -> Any:
    return np.array([1.1, 0.9, 0.8, 1.2]), g.uniform(0.5, 1.5, (10_000, 2)), 0.001


def _filter(g: Any) -> Any:
    return 0.3 * g.normal(size=(4, 4)), g.normal(size=(2, 4)), g.uniform(0.5, 1, 4), g.normal(size=(2000, 2))


def _wave(g: Any) -> Any:
    return g.uniform(0.3, 0.5, (254, 254)), g.normal(size=(256, 256)), g.normal(size=(300, 256))


LOOPS = {
    "reservoir": Loop(reservoir, lambda g: (g.normal(0.1, 1, 500_000), 12.0), "scalar"),
    "time_warp": Loop(time_warp, lambda g: (g.normal(size=500), g.normal(size=400)), "scalar"),
    "escape_times": Loop(
        escape_times, lambda g: (np.linspace(-2, 1, 150), np.linspace(-1, 1, 100), 100), "scalar"
    ),
    "spin_flips": Loop(
        spin_flips,
        lambda g: (g.choice([-1, 1], (64, 64)), g.integers(0, 64, (100_000, 2)), g.random(100_000), 0.4),
        "scalar",
    ),
    "sparse_product": Loop(sparse_product, _sparse, "small"),
    "pair_forces": Loop(pair_forces, lambda g: (g.random((300, 3)), 0.3), "small"),
    "ode": Loop(ode_misfit, _ode, "small", scanned=ode_misfit_scanned),
    "filter": Loop(filter_likelihood, _filter, "small", scanned=filter_likelihood_scanned),
    "factor_by_rows": Loop(factor_by_rows, lambda g: (np.cov(g.normal(size=(250, 1000))),), "small"),
    "eliminate": Loop(eliminate, lambda g: (g.normal(size=(300, 300)), g.normal(size=300)), "array"),
    "conjugate_gradient": Loop(conjugate_gradient, lambda g: (g.normal(size=(300, 300)), 1e-9), "array"),
    "wave": Loop(wave_misfit, _wave, "array", scanned=wave_misfit_scanned),
    "ode_grad": Loop(ode_misfit, _ode, "gradient", (0,), ode_misfit_scanned),
    "filter_grad": Loop(filter_likelihood, _filter, "gradient", (0, 1, 2), filter_likelihood_scanned),
    "wave_grad": Loop(wave_misfit, _wave, "gradient", (0,), wave_misfit_scanned),
    "recurrent_grad": Loop(
        recurrent_loss,
        lambda g: (
            0.2 * g.normal(size=(16, 48)),
            0.1 * g.normal(size=(48, 48)),
            g.normal(size=(1000, 8, 16)),
        ),
        "gradient",
        (0, 1),
        recurrent_loss_scanned,
    ),
}
