"""Fits a Gaussian process to the Keeling curve by maximum likelihood, and forecasts ten years ahead.

The likelihood is plain SciPy. The kernel is that of Rasmussen and Williams, Gaussian Processes for Machine
Learning (2006), section 5.4.3. The data file names its source.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

import megaops

FIRST_UNSEEN_YEAR = 1992
# Sizes are in parts per million, and spans in years.
GUESS = {
    "trend size": 50.0,
    "trend span": 50.0,
    "season size": 2.0,
    "season span": 100.0,
    "season width": 1.0,
    "drift size": 0.5,
    "drift span": 1.0,
    "drift shape": 1.0,
    "noise size": 0.2,
}


def measurements() -> tuple[np.ndarray, np.ndarray]:
    table = np.genfromtxt(Path(__file__).with_name("mauna_loa_co2.csv"), delimiter=",")
    times, levels = table[:, :1] + (np.arange(12) + 0.5) / 12, table[:, 1:]
    return times[~np.isnan(levels)], levels[~np.isnan(levels)]


def kernel(parameters: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    trend, trend_span, season, season_span, width, drift, drift_span, shape, noise = parameters
    lag = first[:, None] - second
    return (
        trend**2 * np.exp(-((lag / trend_span) ** 2) / 2)
        + season**2 * np.exp(-((lag / season_span) ** 2) / 2 - 2 * (np.sin(np.pi * lag) / width) ** 2)
        + drift**2 * (1 + (lag / drift_span) ** 2 / (2 * shape)) ** -shape
        + noise**2 * (lag == 0)
    )


def negative_log_likelihood(logarithms: np.ndarray, times: np.ndarray, levels: np.ndarray) -> float:
    factor, centred = cho_factor(kernel(np.exp(logarithms), times, times)), levels - levels.mean()
    log_determinant = 2 * np.log(np.diag(factor[0])).sum()
    return (centred @ cho_solve(factor, centred) + log_determinant + len(times) * np.log(2 * np.pi)) / 2


def fit(times: np.ndarray, levels: np.ndarray) -> np.ndarray:
    objective, start = megaops.value_and_grad(negative_log_likelihood), np.log([*GUESS.values()])
    return np.exp(minimize(objective, start, (times, levels), "L-BFGS-B", jac=True).x)


@megaops.to_static
def forecast(
    parameters: np.ndarray, times: np.ndarray, levels: np.ndarray, later: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation."""
    across = kernel(parameters, times, later)
    weights = cho_solve(cho_factor(kernel(parameters, times, times)), across)
    variances = np.diag(kernel(parameters, later, later)) - np.sum(weights * across, axis=0)
    return levels.mean() + (levels - levels.mean()) @ weights, np.sqrt(variances)


def plot(parameters: np.ndarray, times: np.ndarray, levels: np.ndarray) -> Figure:
    seen = times < FIRST_UNSEEN_YEAR
    mean, deviation = forecast(parameters, times[seen], levels[seen], later := times[~seen])
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(times[seen], levels[seen], "k.", markersize=2, label="fitted to")
    axes.plot(later, levels[~seen], "C3.", markersize=2, label="held out")
    axes.plot(later, mean, "C0", linewidth=1, label="forecast")
    axes.fill_between(later, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3, label="two deviations")
    axes.set(xlabel="year", ylabel="carbon dioxide, ppm")
    figure.legend(loc="outside upper center", ncols=4, frameon=False, markerscale=4)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default="gaussian_process.png", help="where to plot")
    picture = parser.parse_args(argv).picture
    times, levels = measurements()
    parameters = fit(times[times < FIRST_UNSEEN_YEAR], levels[times < FIRST_UNSEEN_YEAR])
    for name, value in zip(GUESS, parameters, strict=True):
        print(f"{name:<14}{value:.3f}")
    plot(parameters, times, levels).savefig(picture)
    print(f"the forecast is plotted in {picture}")


if __name__ == "__main__":
    main()
