"""Fits an orbit's eccentricity through SciPy's root finder, which megaops cannot trace.

Kepler's equation, E - e sin E = M, has no closed form for E. The op solves it with SciPy, and takes its
gradient from the equation itself, so the solver's iterations are never differentiated.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

import megaops


class EccentricAnomaly(megaops.ops.PyOpBase):
    def forward(self, mean_anomaly: Any, eccentricity: Any) -> Any:
        def residual(anomaly: Any) -> Any:
            return anomaly - eccentricity * np.sin(anomaly) - mean_anomaly

        return optimize.newton(
            residual, mean_anomaly.copy(), lambda x: 1 - eccentricity * np.cos(x), tol=1e-13
        )

    def backward(self, inputs: Any, outputs: Any, grads: Any) -> Any:
        (_, eccentricity), (anomaly,) = inputs, outputs
        by_mean_anomaly = grads[0] / (1 - eccentricity * np.cos(anomaly))
        return by_mean_anomaly, np.sum(by_mean_anomaly * np.sin(anomaly))


solve_kepler = EccentricAnomaly()


def distances(orbit: Any, times: Any) -> Any:
    """From the star, for an orbit of period 1 with this semi-major axis and eccentricity."""
    axis, eccentricity = orbit
    return axis * (1 - eccentricity * np.cos(solve_kepler(2 * np.pi * times, eccentricity)))


def misfit(orbit: Any, times: Any, observed: Any) -> Any:
    return np.mean((distances(orbit, times) - observed) ** 2)


def fit(times: Any, observed: Any) -> Any:
    objective, bounds = megaops.value_and_grad(misfit), [(0.1, 10), (0, 0.7)]
    return optimize.minimize(objective, [1.0, 0.1], (times, observed), jac=True, bounds=bounds, tol=1e-14).x


def main() -> None:
    rng, true = np.random.default_rng(0), np.array([1.5, 0.4])
    times = rng.uniform(0, 1, 200)
    found = fit(times, distances(true, times) + rng.normal(0, 0.01, 200))
    print(f"axis and eccentricity: {found.round(3)} fitted, {true} true")


if __name__ == "__main__":
    main()
